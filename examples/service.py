"""A service that predicts, learns from labels that come later, and shows how it is doing.

    pip install fastapi 'uvicorn[standard]' httpx prometheus-client
    MODEL=model.sl LABEL_WAIT=30m DEFAULT_LABEL=no uvicorn service:app --app-dir examples

That is the trainer, which is enough on its own. Run only one, since each would learn its own model.
For more predictions, add workers, which follow its file and tell it what they have served:

    MODEL=model.sl TRAINER=http://127.0.0.1:8000 uvicorn service:worker --app-dir examples \
        --workers 2 --port 8001

Without TRAINER they only predict, as beside `streamlearn train -`.

There is no authentication, and whoever can send labels can steer the model.
"""

import asyncio
import logging
import os
from collections import deque
from contextlib import asynccontextmanager, suppress

import httpx
from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from pydantic import BaseModel, Field, JsonValue

import streamlearn as sl
from streamlearn.errors import DataError

PATH = os.environ.get("MODEL", "model.sl")
TRAINER = os.environ.get("TRAINER", "")
CHECKPOINT_SECONDS = float(os.environ.get("CHECKPOINT_SECONDS", "60"))
FOLLOW_SECONDS, SEND_SECONDS = 0.5, 0.1
MOST_UNSENT, MOST_SENT = 100_000, 1000  # rows that a worker holds, and that it sends at a time


class Query(BaseModel):
    features: dict[str, JsonValue]
    id: str | int | None = None  # by which its label will come


class Served(Query):
    probabilities: dict[str, float]


class Labelled(BaseModel):
    label: str = Field(min_length=1, coerce_numbers_to_str=True)  # so 1 is the class "1"


class Label(Labelled):
    id: str | int


class Feedback(Labelled):
    features: dict[str, JsonValue]


def bad_row(request, error):
    return JSONResponse({"detail": str(error)}, status_code=422)


@asynccontextmanager
async def repeating(call, seconds):
    """Make a blocking call at intervals, off the event loop, and once more at the end."""
    stopping = asyncio.Event()

    async def repeat():
        is_last = False
        while not is_last:
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), seconds)
            is_last = stopping.is_set()
            try:
                await asyncio.to_thread(call)
            except Exception as error:  # one failure must not end the checkpoints
                logging.error("%s failed: %r", call.__name__, error)

    task = asyncio.create_task(repeat())
    yield
    stopping.set()
    await task


# The trainer


class Figures:
    """Gives Prometheus the model's `metrics_`."""

    COUNTS = "rows", "labelled_rows", "skipped_rows", "changes"

    def collect(self):
        figures = vars(app.state.model.metrics_)
        for name, value in figures.items():
            if name != "time" and isinstance(value, int | float):
                family = CounterMetricFamily if name in self.COUNTS else GaugeMetricFamily
                yield family(f"streamlearn_{name}", name.replace("_", " "), value)
        drifted = GaugeMetricFamily(
            "streamlearn_drifted_column",
            "has moved away from training",
            labels=["column", "reason"],
        )
        for column, reason in figures["drifted_columns"].items():
            drifted.add_metric([column, reason], 1)
        yield drifted
        counts = figures["late_labels"]
        yield GaugeMetricFamily("streamlearn_waiting_rows", "waiting rows", counts.pop("waiting"))
        late = CounterMetricFamily("streamlearn_late_labels", "by outcome", labels=["outcome"])
        for outcome, count in counts.items():
            late.add_metric([outcome], count)
        yield late


@asynccontextmanager
async def training(app):
    model = sl.load(PATH) if os.path.exists(PATH) else sl.LinearClassifier()
    model.wait_for_labels(os.environ.get("LABEL_WAIT"), os.environ.get("DEFAULT_LABEL"))
    app.state.model = model.monitor()
    REGISTRY.register(Figures())
    checkpoint()  # so that workers can start
    async with repeating(checkpoint, CHECKPOINT_SECONDS):
        yield


app = FastAPI(lifespan=training, exception_handlers={DataError: bad_row})


@app.post("/predict")
def predict(query: Query):
    """Like the others, this runs in a thread, since it may have to wait for a checkpoint."""
    return {"probabilities": app.state.model.remember(query.id, query.features)}


@app.post("/label")
def label(late: Label):
    return {"outcome": app.state.model.learn_label(late.id, late.label)}


@app.post("/feedback", status_code=204)
def feedback(row: Feedback):
    """Learn a row that comes with its label."""
    app.state.model.learn_one(row.features, row.label)


@app.post("/served", status_code=204)
def served(rows: list[Served]):
    for row in rows:
        with suppress(DataError):  # which the metrics count
            app.state.model.remember(row.id, row.features, row.probabilities)


@app.post("/checkpoint", status_code=204)
def checkpoint():
    app.state.model.save(PATH)


@app.get("/metrics")
def metrics():
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


# The workers

unsent = deque()


@asynccontextmanager
async def following(worker):
    follower = worker.state.follower = sl.Follower(PATH, interval=float("inf"), mmap=True)
    trainer = httpx.Client(base_url=TRAINER, timeout=30, trust_env=False)

    def send():
        """Rows stay here until the trainer has them, so it can restart without losing any."""
        while n_rows := min(len(unsent), MOST_SENT):
            rows = ",".join(unsent[k] for k in range(n_rows))
            json = {"content-type": "application/json"}
            trainer.post("/served", content=f"[{rows}]", headers=json).raise_for_status()
            for _ in range(n_rows):
                unsent.popleft()

    with trainer:
        async with repeating(follower.refresh, FOLLOW_SECONDS), repeating(send, SEND_SECONDS):
            yield


worker = FastAPI(lifespan=following, exception_handlers={DataError: bad_row})


@worker.post("/predict")
async def predict_in_worker(query: Query):
    """It takes microseconds and never waits, so it needs no thread."""
    found = worker.state.follower.model.predict_proba_one(query.features)
    row = Served(**vars(query), probabilities={str(label): p for label, p in found.items()})
    if len(unsent) >= MOST_UNSENT:
        logging.error("the trainer is out of reach, so the row %r will not be learnt", query.id)
    elif TRAINER:
        unsent.append(row.model_dump_json())
    return JSONResponse({"probabilities": row.probabilities})
