"""What every estimator gets from the declarations of its parameters."""

import inspect
import re

import numpy as np
import pytest

import streamlearn as sl
from streamlearn.errors import SettingsError
from streamlearn.parameters import Integer, Real
from streamlearn.registry import families
from tests.common.command import ROOT, run

CUSTOMERS = ROOT / "examples/customers.csv"
ESTIMATORS = [each for name in sl.__all__ if hasattr(each := getattr(sl, name), "get_params")]
NUMBERS = [
    pytest.param(cls, name, id=f"{cls.__name__}-{name}")
    for cls in ESTIMATORS
    for name, declared in cls.parameters.items()
    if isinstance(declared.domain, Integer | Real)
]


@pytest.mark.parametrize(("cls", "name"), NUMBERS)
def test_a_number_is_checked_by_type_and_range(cls, name):
    declared = cls.parameters[name]
    good = max(declared.domain.low, 0) + 1
    if isinstance(declared.domain, Integer):
        assert type(declared.check(name, np.int64(good))) is int
    for bad in True, "1", np.nan, declared.domain.low - 1, [good]:
        with pytest.raises(SettingsError, match=f"^{name} must be"):
            cls(**{name: bad}).checked_params()


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_the_docstring_has_every_parameter_and_the_attributes(cls):
    parameters, _, attributes = cls.__doc__.partition("Attributes\n---")
    assert set(re.findall(r"(?m)^(\w+) : ", parameters)) == set(inspect.signature(cls).parameters)
    assert re.search(r"(?m)^\w+_\b.* : ", attributes)


def test_a_misspelt_keyword_names_the_nearest():
    for call, meant in [
        (lambda: sl.LinearClassifier(learning_rte=1), "learning_rate"),
        (lambda: sl.NaiveBayes().set_params(alfa=1), "alpha"),
        (lambda: sl.TreeClassifier().fit(CUSTOMERS, lable="left"), "label"),
        (lambda: sl.NaiveBayes().partial_fit(CUSTOMERS, seperator=","), "separator"),
    ]:
        with pytest.raises(SettingsError, match=f"did you mean '{meant}'"):
            call()


def test_an_error_speaks_as_the_caller_does(tmp_path):
    with pytest.raises(SettingsError, match=r"^max_leaves must be a whole number from 2"):
        sl.TreeClassifier(max_leaves=1).fit(CUSTOMERS, label="left")
    options = ["--label", "left", "--model", "tree", "--max-leaves", "1", "-o"]
    done = run("train", CUSTOMERS, *options, tmp_path / "m.sl", status=2)
    assert "--max-leaves must be a whole number from 2" in done.stderr


def test_a_parameter_that_is_assigned_takes_effect_at_the_next_row():
    models = [sl.LinearRegressor(bits=10) for _ in range(3)]
    for model in models:
        model.learn_one({"a": "x"}, 1)
        model.learn_one({"a": "y"}, 2)
    models[0].learning_rate = 0.01
    models[1].set_params(learning_rate=0.01)
    for model in models:
        model.learn_one({"a": "x"}, 5)
    assigned, set_by_call, unchanged = (model.predict_one({"a": "x"}) for model in models)
    assert assigned == set_by_call != unchanged


@pytest.mark.parametrize(("label", "n_rows"), [("left", 1500), ("monthly_bill", 700)])
def test_all_learners_are_measured_on_the_same_rows(label, n_rows, tmp_path):
    data = tmp_path / "rows.csv"
    data.write_text("".join(CUSTOMERS.read_text().splitlines(True)[: n_rows + 1]))
    classes = (entry.load() for entries in families().values() for entry in entries)
    models = [cls() for cls in classes if cls.is_classifier == (label == "left")]
    own = [model for model in models if type(model).__name__ in sl.__all__]
    first, *others = (model.fit(data, label=label).summary_.figures for model in own)
    assert 0.05 * n_rows < first["rows"] < 0.15 * n_rows
    assert len(others) >= 4
    for figures in others:
        assert figures["rows"] == first["rows"]
        assert figures["baseline"] == pytest.approx(first["baseline"])
