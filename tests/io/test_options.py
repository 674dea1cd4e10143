"""Reading options are checked as every other parameter is."""

import pickle
from functools import partial

import numpy as np
import pytest

import streamlearn as sl
from streamlearn.errors import SettingsError, UnknownParameterError
from streamlearn.io.options import ReadOptions
from streamlearn.messages import option, speak_of_flags


def test_numpy_values_become_plain_ones():
    options = ReadOptions(threads=np.int64(2), header=np.False_, skip_lines=np.uint8(1))
    assert options.header is False
    assert (type(options.threads), type(options.skip_lines)) == (int, int)
    assert pickle.loads(pickle.dumps(options)) == options


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("threads", 0),
        ("threads", "2"),
        ("skip_lines", 1.5),
        ("separator", ";;"),
        ("charset", "rot13"),
        ("date_order", "ymd"),
        ("header", "infer"),
    ],
)
def test_a_wrong_value_is_refused_in_the_callers_terms(name, value):
    with pytest.raises(SettingsError, match=f"^{name} must be"):
        ReadOptions(**{name: value})
    speak_of_flags()
    with pytest.raises(SettingsError, match=f"^--{name.replace('_', '-')} must be"):
        ReadOptions(**{name: value})


@pytest.mark.parametrize(
    ("call", "typed", "meant"),
    [
        (sl.LinearClassifier().fit, "lable", "label"),
        (sl.LinearClassifier().partial_fit, "seperator", "separator"),
        (sl.describe, "ingore", "ignore"),
        (sl.rules, "suport", "support"),
    ],
)
def test_a_misspelt_keyword_names_the_nearest_one(call, typed, meant):
    with pytest.raises(UnknownParameterError, match=f"did you mean '{meant}'"):
        call("examples/customers.csv", **{typed: "left"})


def test_a_flags_value_is_quoted_where_a_shell_needs_that():
    speak_of_flags()
    shown = list(map(partial(option, "item"), ["sku", "unit price", ";"]))
    assert shown == ["--item sku", "--item 'unit price'", "--item ';'"]
