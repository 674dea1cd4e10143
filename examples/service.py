"""A service that predicts, learns from feedback and checkpoints.

    pip install fastapi uvicorn
    MODEL=model.sl uvicorn service:app --app-dir examples

Run one worker, since each would learn a model of its own. It has no authentication, and whoever
can send feedback can steer the model.
"""

import asyncio
import logging
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from pydantic import BaseModel, JsonValue

import streamlearn as sl
from streamlearn.errors import DataError

PATH = os.environ.get("MODEL", "model.sl")
CHECKPOINT_SECONDS = float(os.environ.get("CHECKPOINT_SECONDS", "60"))

model = sl.load(PATH) if os.path.exists(PATH) else sl.LinearClassifier()


async def keep_saving():
    while True:
        await asyncio.sleep(CHECKPOINT_SECONDS)
        try:
            await asyncio.to_thread(model.save, PATH)
        except OSError:
            logging.exception("the checkpoint failed; the last one is intact")


@asynccontextmanager
async def lifespan(app):
    saver = asyncio.create_task(keep_saving())
    yield
    saver.cancel()
    model.save(PATH)


app = FastAPI(lifespan=lifespan)


class Query(BaseModel):
    features: dict[str, JsonValue]


class Feedback(Query):
    label: str


@app.exception_handler(DataError)
def bad_row(request, error):
    return JSONResponse({"detail": str(error)}, status_code=422)


@app.post("/predict")
async def predict(query: Query):
    """It takes microseconds and never waits for a save, so it needs no thread."""
    return {"probabilities": model.predict_proba_one(query.features)}


@app.post("/feedback", status_code=204)
def feedback(row: Feedback):
    model.learn_one(row.features, row.label)


@app.post("/checkpoint", status_code=204)
def checkpoint():
    model.save(PATH)
