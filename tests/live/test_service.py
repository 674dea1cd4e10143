"""The example service as a trainer and its workers."""

import asyncio

import pytest

import streamlearn as sl
from benchmarks.service import load, scraped, server
from tests.common.command import ENV


@pytest.mark.slow
def test_workers_drop_no_request_and_the_trainer_learns_what_they_served(tmp_path):
    path = tmp_path / "model.sl"
    env = ENV | {"MODEL": str(path), "CHECKPOINT_SECONDS": "0.3"}
    with server("app", env | {"LABEL_WAIT": "20", "DEFAULT_LABEL": "0"}) as trainer:
        with server("worker", env | {"TRAINER": f"http://127.0.0.1:{trainer}"}) as workers:
            latencies, n_failed, n_models = asyncio.run(load(workers, trainer, 2, 3, path))
        found = scraped(trainer)
    assert (n_failed, found["streamlearn_rows_total"]) == (0, len(latencies))
    assert n_models > 1
    assert found["streamlearn_late_labels_total defaulted"] > 0
    assert len(sl.load(path).waiting_) == found["streamlearn_waiting_rows"] == 21
