"""Models that earlier releases saved must load, and answer as they did.

Beside tests/saved/models/NAME.sl, NAME.txt holds a command and then what it printed at that time.
To add a model, write both from that folder, and never write them again:

    streamlearn train ... -o trees-0.2.sl
    (echo predict MODEL rows.csv; streamlearn predict trees-0.2.sl rows.csv) > trees-0.2.txt

A release's folder, such as models/0.2, holds pickles and model files as Python sees them.
Beside FILE, FILE.json maps expressions to the values that they had, where `it` is the loaded
object. Those under "answers" came first, and those under "then" after the statement "learn".
"""

import gzip
import json
import pickle
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import streamlearn as sl
from streamlearn.cli import _dispatch as main
from streamlearn.registry import KINDS
from tests.common.command import ROOT

OWN_KINDS = {kind for kind, entry in KINDS.items() if entry.module.startswith("streamlearn.")}
FOLDER = ROOT / "tests/saved/models"
RECORDS = sorted(FOLDER.glob("*.txt"))
STORED = sorted(record.with_suffix("") for record in FOLDER.glob("*/*.json"))
INPUTS = {
    "row": {"size": 52.5, "city": "Oslo", "visits": 4},
    "point": {"size": 52.5, "visits": 4},
    "matrix": [[51.1, 6], [44.0, 1], [57.5, 3]],
    "line": "|a size:1.1 Oslo |b fine day",
}


def cells(text, read=float):
    found = re.split(r"[,\s]+", text.strip())
    for place, cell in enumerate(found):
        with suppress(ValueError):
            found[place] = read(float(cell))
    return found


def nearly(number):
    """Seven digits are printed, and the last may differ between maths libraries."""
    return pytest.approx(number, rel=2e-6, abs=1e-6)


def test_every_kind_has_a_saved_model():
    assert {sl.load(record.with_suffix(".sl")).kind() for record in RECORDS} == OWN_KINDS


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.stem)
def test_a_model_answers_as_it_did_even_when_saved_again(record, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(FOLDER)
    command, _, expected = record.read_text().partition("\n")
    sl.load(record.with_suffix(".sl")).save(tmp_path / "again.sl")
    for model in record.with_suffix(".sl"), tmp_path / "again.sl":
        main([str(model) if word == "MODEL" else word for word in command.split()])
        assert cells(capfd.readouterr().out) == cells(expected, nearly)


def opened(path, tmp_path):
    if path.suffix == ".pickle":
        return pickle.loads(path.read_bytes())
    if path.suffix == ".gz":  # the counts for tf-idf are a large table of mostly zeros
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
        return sl.load(tmp_path / path.stem)
    return sl.load(path)


def assert_same(found, expected, tolerance, where):
    """JSON has a dict for a mapping or an object's fields, and a list for any sequence."""
    if isinstance(found, np.ndarray | np.generic):
        found = found.tolist()
    if isinstance(expected, dict):
        if isinstance(found, Mapping):
            found = {str(key): value for key, value in found.items()}
            assert found.keys() == expected.keys(), where
        for key, value in expected.items():
            part = found[key] if isinstance(found, dict) else getattr(found, key)
            assert_same(part, value, tolerance, f"{where}, {key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for place, value in enumerate(expected):
            assert_same(found[place], value, tolerance, f"{where}, {place}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=tolerance, abs=1e-6, nan_ok=True), where
    else:
        assert (type(found), found) == (type(expected), expected), where


def assert_answers(stored, answers, tolerance):
    for expression, expected in answers.items():
        assert_same(eval(expression, {**INPUTS, "it": stored}), expected, tolerance, expression)


def test_every_kind_has_a_pickle():
    stored = [pickle.loads(path.read_bytes()) for path in STORED if path.suffix == ".pickle"]
    assert {each.kind() for each in stored if hasattr(each, "get_params")} == OWN_KINDS


@pytest.mark.parametrize("is_stored_again", [False, True], ids=["as it was", "stored again"])
@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_object_opens_whole_and_goes_on_learning(
    path, is_stored_again, tmp_path, monkeypatch
):
    monkeypatch.chdir(FOLDER)
    record = json.loads(Path(f"{path}.json").read_text())
    stored = opened(path, tmp_path)
    if is_stored_again and path.suffix == ".pickle":
        stored = pickle.loads(pickle.dumps(stored))
    elif is_stored_again:
        stored.save(tmp_path / "again.sl")
        stored = sl.load(tmp_path / "again.sl")
    assert_answers(stored, record["answers"], 1e-5)
    if "learn" in record:
        exec(record["learn"], {**INPUTS, "it": stored})
        assert_answers(stored, record["then"], 1e-4)  # steps round differently by processor


@pytest.mark.parametrize("name", ["LinearClassifier", "LinearRegressor"])
def test_a_pickle_finds_the_two_classes_that_were_elsewhere_in_the_first_release(name):
    reference = pickle.GLOBAL + f"streamlearn.models.linear\n{name}\n".encode() + pickle.STOP
    assert pickle.loads(reference) is getattr(sl, name)
