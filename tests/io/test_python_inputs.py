"""Inputs that are easy to take wrongly, for each classifier."""

import datetime
import pickle
from collections import namedtuple
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError

X = np.random.default_rng(0).normal(size=(300, 3)) * [1, 100, 0.01] + [0, 1000, 5]
y = (X[:, 0] + (X[:, 1] - 1000) / 100 > 0).astype(int)
FRAME = pd.DataFrame(X, columns=list("abc"))
ROWS = FRAME.to_dict("records")
WIDE = sparse.random(300, 400, 0.05, format="csr", random_state=0)


@pytest.fixture(params=[sl.LinearClassifier, sl.NaiveBayes])
def new(request):
    return request.param


def taught(model, rows, labels):
    for x, label in zip(rows, labels, strict=True):
        model.learn_one(x, label)
    return model


def one_by_one(model, rows):
    return [list(model.predict_proba_one(x).values()) for x in rows]


def test_a_stream_may_reuse_its_dict(new):
    def reusing(row):
        for values, label in zip(ROWS, y, strict=True):
            row.update(values)
            yield row, label

    expected = new().fit(zip(ROWS, y, strict=True)).predict_proba(FRAME)
    assert_allclose(new().fit(reusing({})).predict_proba(FRAME), expected)


def test_a_stream_may_reuse_its_arrays_and_batches_may_be_in_a_list(new):
    batches = list(zip(np.split(X, 6), np.split(y, 6), strict=True))

    def reusing(rows, labels):
        for rows[:], labels[:] in batches:
            yield rows, labels

    model = new().fit(reusing(np.empty((50, 3)), np.empty(50, int)))
    assert_allclose(model.predict_proba(X), new().fit(batches).predict_proba(X))


def test_named_tuples_match_by_name(new):
    model = new().fit(FRAME, y)
    rows = [namedtuple("Row", "c b a")(**row) for row in ROWS[:5]]
    assert_allclose(model.predict_proba(rows), model.predict_proba(ROWS[:5]))
    assert_allclose(one_by_one(model, rows), model.predict_proba(ROWS[:5]))


def test_dicts_with_no_known_key_are_refused(new):
    model = new().fit(FRAME, y)
    for call in model.predict_one, lambda x: model.predict([x]), lambda x: model.learn_one(x, 1):
        with pytest.raises(BadRowError, match="expected some of the keys"):
            call({"other": 1})


def test_columns_that_joined_in_no_fixed_order_have_no_positions(new):
    model = taught(new(), [ROWS[0] | {"a": None}, *ROWS[1:]], y)
    for call in lambda: model.predict(X), lambda: model.predict_one(X[0]):
        with pytest.raises(DataError, match="by name"):
            call()


def test_a_first_row_with_a_gap_keeps_the_positions(new):
    model = taught(new(), [[None, 1000, 5], *X[1:].tolist()], y)
    assert model.score(X, y) > 0.9
    assert_allclose(one_by_one(model, X[:5]), model.predict_proba(X[:5]), atol=1e-6)


def test_keys_that_differ_in_case_are_two_columns_if_they_come_together(new):
    rows = [{"T": a, "t": b} for a, b, _ in X]
    model = taught(new(), rows, y)
    assert model.score(rows, y) > 0.9
    assert_allclose(one_by_one(deepcopy(model), rows), model.predict_proba(rows), atol=1e-6)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_array])
def test_sparse_rows_one_at_a_time(new, form):
    rows = list(form(WIDE[:40]))
    expected = new().partial_fit(WIDE[:40], y[:40]).predict_proba(WIDE[:40])
    assert_allclose(one_by_one(taught(new(), rows, y[:40]), rows), expected, atol=1e-6)


def test_a_model_of_a_wide_matrix_takes_it_as_a_frame(new):
    model = new().fit(WIDE, y)
    assert_allclose(model.predict_proba(pd.DataFrame(WIDE.toarray())), model.predict_proba(WIDE))


def test_a_first_text_of_one_word_is_text(new):
    model = taught(new(), ["ok", "a fine day", "an awful night"] * 9, [0, 0, 1] * 9)
    assert model.predict_proba_one("awful")[1] > 0.5


def test_a_bad_row_keeps_its_batch_out(new):
    model = new().partial_fit(FRAME, y)
    before = pickle.dumps(model)
    with pytest.raises(BadRowError, match="column 'a'"):
        model.partial_fit([ROWS[0] | {"late": 3}, ROWS[1] | {"a": "x"}], [0, 1])
    assert pickle.dumps(model) == before


def test_classes_named_ahead_have_columns(new):
    assert new().partial_fit(X, y, classes=np.arange(3)).predict_proba(X).shape == (300, 3)


def test_labels_past_64_signed_bits(new):
    labels = y.astype(np.uint64) + 2**63
    assert new().fit(X, labels).classes_.tolist() == [2**63, 2**63 + 1]


def test_a_copy_keeps_its_class_and_its_labels(new):
    days = [datetime.date(2020, 1, 1 + label) for label in y]
    model = type("Own", (new,), {})(ignore=FRAME.columns[2:], numeric={"a"}).fit(FRAME, days)
    assert type(twin := deepcopy(model)) is type(model)
    assert twin.predict(FRAME).tolist() == model.predict(FRAME).tolist()


@pytest.mark.parametrize("rows", [X, ROWS], ids=["matrix", "dicts"])
def test_a_row_of_no_weight_changes_no_prediction(rows):
    model = sl.LinearRegressor().partial_fit(rows, X[:, 0])
    before = model.predict(rows)
    model.learn_one(rows[0], 1e9, 0)
    model.partial_fit(rows[:2], [1e9, 1e9], sample_weight=[0, 0])
    assert_allclose(model.predict(rows), before)


def test_shared_weights_serve_one_row(tmp_path):
    model = taught(sl.LinearClassifier(), ROWS, y)
    model.save(tmp_path / "m.sl")
    shared = sl.load(tmp_path / "m.sl", mmap=True)
    assert shared.predict_proba_one(ROWS[0]) == model.predict_proba_one(ROWS[0])


@pytest.mark.parametrize(
    ("cells", "w"), [({"late": 1, "a": "x"}, 1), ({"late": np.inf}, 1), ({"late": 1}, -1)]
)
def test_a_bad_row_brings_no_column(cells, w):
    model = sl.NaiveBayes(numeric=["late"]).partial_fit(FRAME, y)
    with pytest.raises(BadRowError):
        model.learn_one(ROWS[0] | cells | {"other": 1}, 1, w)
    assert model.schema_.names() == list("abc")


def test_a_row_of_no_weight_sets_no_scale_in_fit():
    rows, values = np.r_[X, X[:1] * 1e5], np.r_[X[:, 1], 1e9]
    model = sl.LinearRegressor().fit(rows, values, np.r_[np.ones(len(X)), 0])
    assert model.score(X, X[:, 1]) > 0.99


@pytest.mark.parametrize("nothing", ["None", [], "?", " "])
def test_a_new_key_that_holds_nothing_does_not_lose_its_row(new, nothing):
    rows = [row | {"late": nothing} for row in ROWS[:40]]
    expected = new().partial_fit(rows, y[:40]).predict_proba(ROWS)
    assert_allclose(taught(new(), rows, y[:40]).predict_proba(ROWS), expected, atol=1e-5)
