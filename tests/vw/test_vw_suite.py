"""The commands of Vowpal Wabbit's own test suite give the same predictions and loss."""

import csv
import os
import re
import shutil
from pathlib import Path

import pytest

from streamlearn.errors import BadRowError, SettingsError
from tests.common.oracle import as_vw, assert_same_text, split, summary, theirs

# Where streamlearn stops on purpose, and VW goes on.
REFUSED = {
    "204": (BadRowError, "found '1:1'"),  # a label with a cost, which VW reads as 1
    "233": (BadRowError, "overflow|so large"),  # values whose product is infinite
    "360": (BadRowError, "expected a class"),  # both 0 and 4 among four classes
    "575": (SettingsError, "-t needs a model"),
    "647": (BadRowError, "expected one of cat"),  # numbers, where the classes are named
}
# Under logistic loss we read the label 0 as -1, so VW is given that.
RELABELLED = {"725": "0001_25.dat"}


def cases():
    folder = os.environ.get("STREAMLEARN_TEST_DATA")
    if not folder:
        return {"none": {}}  # the `shared` fixture skips it
    with open(Path(folder, "vw-suite", "cases.tsv")) as file:
        return {case["id"]: case for case in csv.DictReader(file, delimiter="\t")}


CASES = cases()


def outcome(program, case, folder, suite):
    """The predictions and the summary, each program reading the models that it made itself."""
    shutil.copytree(suite / "train-sets", folder / "train-sets", copy_function=shutil.copyfile)
    os.chdir(folder)
    os.mkdir("models")
    if program is theirs and case["id"] in RELABELLED:
        data = Path("train-sets", RELABELLED[case["id"]])
        data.write_text(re.sub(r"(?m)^0 ", "-1 ", data.read_text()))
    if case["needs"] != "-":
        program(CASES[case["needs"]]["arguments"])
    log = program([*split(re.sub(r"-p \S+", "", case["arguments"])), "-p", "predicted.txt"])
    return Path("predicted.txt").read_text(), summary(log)


@pytest.mark.parametrize("name", CASES)
def test_case(name, shared, in_tmp):
    case, suite = CASES[name], shared / "vw-suite"
    if name in REFUSED:
        with pytest.raises(REFUSED[name][0], match=REFUSED[name][1]):
            outcome(as_vw, case, in_tmp / "ours", suite)
        return
    found, figures = outcome(as_vw, case, in_tmp / "ours", suite)
    expected, their_figures = outcome(theirs, case, in_tmp / "theirs", suite)
    assert_same_text(found, expected)
    assert_same_text(figures["average loss"], their_figures["average loss"])
