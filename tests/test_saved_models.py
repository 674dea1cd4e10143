"""Models that earlier releases saved must load, and answer as they did.

Beside tests/models/NAME.sl, NAME.txt holds a command and then what it printed at that time.
To add a model, write both from that folder, and never write them again:

    streamlearn train ... -o trees-0.2.sl
    (echo predict MODEL rows.csv; streamlearn predict trees-0.2.sl rows.csv) > trees-0.2.txt
"""

import re
from contextlib import suppress
from pathlib import Path

import pytest

import streamlearn as sl
from streamlearn.cli import _dispatch as main
from streamlearn.models.base import KINDS

FOLDER = Path(__file__).parent / "models"
RECORDS = sorted(FOLDER.glob("*.txt"))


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
    assert {sl.load(record.with_suffix(".sl"))._kind for record in RECORDS} == set(KINDS)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.stem)
def test_a_model_answers_as_it_did_even_when_saved_again(record, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(FOLDER)
    command, _, expected = record.read_text().partition("\n")
    sl.load(record.with_suffix(".sl")).save(tmp_path / "again.sl")
    for model in record.with_suffix(".sl"), tmp_path / "again.sl":
        main([str(model) if word == "MODEL" else word for word in command.split()])
        assert cells(capfd.readouterr().out) == cells(expected, nearly)
