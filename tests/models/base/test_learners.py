"""The promises that every learner keeps. tests/common/learners.py lists the learners."""

import copy
import json
import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_matrix

import streamlearn as sl
from streamlearn.errors import DataError, NotFittedError
from streamlearn.models.base.predictors import Regressor
from streamlearn.registry import KINDS
from tests.common.learners import CLASSES, LEARNERS, NOT_LEARNERS, QUANTITIES, TWO_CLASSES
from tests.common.memory import allocated_bytes

N_ROWS = 300


def each(*methods, where=lambda entry: True):
    """Run a test for each learner, with each of these ways to learn that it has."""
    cases = [
        pytest.param(entry, method, id=f"{name}-{method}")
        for name, entry in LEARNERS.items()
        for method in methods
        if entry.has(method) and where(entry)
    ]
    return pytest.mark.parametrize(("entry", "method"), cases)


def new(entry):
    return type(entry.model)(**entry.model.get_params())


def rows(entry, first=0, end=N_ROWS):
    return [column[first:end] for column in entry.task.data(N_ROWS, 0)]


def learn(model, method, data):
    if method == "learn_one":
        for row in zip(*data, strict=True):
            model.learn_one(*row)
    else:
        getattr(model, method)(*data)
    return model


def answers(entry, model):
    found = entry.task.answers(model, *entry.task.data(20, 1))
    assert np.isfinite(found).all()
    return found


def reloaded(model, folder):
    model.save(folder / "model.sl")
    return sl.load(folder / "model.sl")


def pickled(model):
    return pickle.loads(pickle.dumps(model))


def test_every_kind_of_model_is_checked():
    assert {entry.model.kind() for entry in LEARNERS.values()} | NOT_LEARNERS == set(KINDS)


@each("partial_fit", "learn_one")
def test_any_batching_gives_the_same_model(entry, method):
    whole, model = learn(new(entry), "partial_fit", rows(entry)), new(entry)
    for first, end in pairwise([0, 1, 2, 9, 99, 101, 250, N_ROWS]):
        learn(model, method, rows(entry, first, end))
    assert_allclose(answers(entry, model), answers(entry, whole), 0, 0)


def test_learn_one_reads_the_weight_column_as_partial_fit_does():
    data = [{"x": i % 5, "y": i % 2, "w": i % 3 * 2.0} for i in range(60)]
    one, many = (sl.LinearClassifier().fit(data, label="y", weight="w") for _ in range(2))
    for row in data:
        one.learn_one(row)
    assert_allclose(one.predict_proba(data), many.partial_fit(data).predict_proba(data), atol=1e-6)


def test_false_is_another_setting_than_none():
    X, y = np.arange(200.0).reshape(-1, 2), np.arange(100) % 2
    model = sl.LinearClassifier().fit(X, y).set_params(bins=False)
    with pytest.raises(ValueError, match="bins cannot change"):
        model.partial_fit(X, y)


@pytest.mark.filterwarnings("ignore")
def test_a_pass_that_starts_again_counts_each_label_once(tmp_path, monkeypatch):
    monkeypatch.setattr("streamlearn.io.formats.text.SEEK_FROM_BYTES", 0)
    lines = [f"{i % 7},a,{i % 2}" for i in range(400_000)]
    lines.insert(300_000, "1,a,too many,0")
    (tmp_path / "rows.csv").write_text("\n".join(["x,note,y", *lines]))
    model = sl.LinearClassifier(passes=1).fit(tmp_path / "rows.csv", label="y", skip_bad_rows=True)
    assert model.learner.target.counts.tolist() == [200_000, 200_000]


def test_classes_named_ahead_are_those_of_equal_labels():
    model = sl.LinearClassifier().partial_fit([[1.0], [2.0]], [0, 1], classes=[False, True])
    assert model.classes_.tolist() == [0, 1]


@pytest.mark.parametrize("ahead", [None, [9, 3, 5]])
@pytest.mark.parametrize("form", ["matrix", "sparse", "dicts", "some of weight 0"])
def test_classes_that_come_late_join_at_their_own_row(form, ahead):
    rng = np.random.default_rng(0)
    y = 7 - rng.integers(1 + np.arange(N_ROWS) // 50)
    X = rng.normal(size=(N_ROWS, 300 if form == "sparse" else 3)) + y[:, None] / 7
    w = rng.integers(form != "some of weight 0", 3, size=N_ROWS)
    if form != "matrix":
        X = csr_matrix(X) if form == "sparse" else [dict(zip("abc", x, strict=True)) for x in X]
    found = []
    for size in N_ROWS, 70, 1:
        model = sl.LinearClassifier(bits=12, class_weight="balanced")
        for first in range(0, N_ROWS, size):
            some = slice(first, first + size)
            model.partial_fit(X[some], y[some], ahead, w[some])
        assert model.classes_.tolist() == sorted({*y, *(ahead or ())})
        found.append(model.predict_proba(X))
    assert_array_equal(found[0], found[1])
    assert_array_equal(found[0], found[2])


@each("predict_one", where=lambda entry: entry.has("predict"))
def test_one_row_is_answered_as_in_a_batch(entry, method):
    model = learn(new(entry), "fit" if entry.has("fit") else "partial_fit", rows(entry))
    X = entry.task.data(20, 1)[0]
    expected = [y if isinstance(y, str) else pytest.approx(y) for y in model.predict(X).tolist()]
    assert list(map(model.predict_one, X)) == expected


@each("fit", where=lambda entry: entry.task in (TWO_CLASSES, CLASSES, QUANTITIES))
def test_a_small_matrix_is_answered_as_a_large_one(entry, method):
    """A few rows go to the one-row server instead."""
    X, y = rows(entry)
    X = pd.DataFrame(X).eval("c = c == 'up'").to_numpy(float).copy(order="C")
    model = new(entry)
    model.set_params(**dict.fromkeys({"cross"} & model.get_params().keys(), ())).fit(X, y)
    for form in X, X.astype(np.float32), np.asfortranarray(X), np.nan_to_num(X).astype(int):
        few, many = (entry.task.answers(model, form[:n_rows]) for n_rows in (8, N_ROWS))
        assert_allclose(few, many[:8], rtol=1e-5, atol=1e-7)  # float32 sums in another order
    for bad in X[:2, :2], np.array([[np.inf, 0, 0]]):
        with pytest.raises(DataError):
            model.predict(bad)


def forms_of(table, folder):
    """The rows of a list of dicts, in every other form that has named columns."""
    frame = pd.DataFrame(table)
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_parquet(folder / "rows.parquet")
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in table))
    files = {name: folder / f"rows.{name}" for name in ("csv", "parquet", "jsonl")}
    return files | {
        "pandas": frame,
        "polars": pl.DataFrame(table),
        "arrow": pa.Table.from_pylist(table),
    }


@each("fit", "partial_fit", where=lambda entry: entry.task.is_table)
def test_every_form_of_input_gives_the_same_model(entry, method, tmp_path):
    X, *y = rows(entry)
    table = [row if isinstance(row, dict) else dict(zip("ab", row, strict=True)) for row in X]
    roles = {"label": "y"} if y else {}
    for number, row in enumerate(table):
        row |= {"y": y[0][number]} if y else {}
        row |= {"id": number} if method == "fit" else {}
    expected = answers(entry, getattr(new(entry), method)(table, **roles))
    for name, form in forms_of(table, tmp_path).items():
        found = answers(entry, getattr(new(entry), method)(form, **roles))
        assert_allclose(found, expected, rtol=1e-5, atol=1e-7, err_msg=name)


@each("fit")
def test_fit_starts_afresh(entry, method):
    used = learn(new(entry), method, entry.task.data(200, 2))
    expected = answers(entry, learn(new(entry), method, rows(entry)))
    assert_array_equal(answers(entry, learn(used, method, rows(entry))), expected)


@each("fit", "partial_fit")
def test_copies_answer_and_go_on_as_the_original_does(entry, method, tmp_path):
    model = learn(new(entry), method, rows(entry, 0, 150))
    copies = [(reloaded(model, tmp_path), entry.resuming)]
    copies += [(pickled(model), 0), (copy.deepcopy(model), 0)]
    for other, _ in copies:
        assert (type(other), repr(other)) == (type(model), repr(model))
        assert_array_equal(answers(entry, other), answers(entry, model))
    if entry.has("partial_fit"):
        answers(entry, unbroken := learn(new(entry), method, rows(entry, 0, 150)))
        unbroken.partial_fit(*rows(entry, 150))
        for other, tolerance in (model, 0), *copies:
            found = answers(entry, other.partial_fit(*rows(entry, 150)))
            assert_allclose(found, answers(entry, unbroken), tolerance, tolerance)


@pytest.mark.parametrize("name", LEARNERS)
def test_a_model_that_has_learnt_nothing_can_be_copied_and_says_so(name, tmp_path):
    model = new(entry := LEARNERS[name])
    for other in model, pickled(model), reloaded(model, tmp_path):
        assert repr(other) == repr(model)
        with pytest.raises(NotFittedError):
            answers(entry, other)


@each("fit", "partial_fit")
def test_no_rows_teach_nothing(entry, method):
    """They may be refused, and by `fit` they must be."""
    fresh, used = new(entry), learn(new(entry), method, rows(entry))
    before = answers(entry, used)
    for model in fresh, used:
        try:
            learn(model, method, rows(entry, 0, 0))
        except DataError:
            continue
        assert method != "fit"
    assert_array_equal(answers(entry, used), before)
    with pytest.raises(NotFittedError):
        answers(entry, fresh)
    assert_array_equal(answers(entry, learn(fresh, method, rows(entry))), before)


@pytest.mark.parametrize("n_rows", [1, 30])
@each("fit", "partial_fit", "learn_one")
def test_one_row_or_one_label_gives_that_label_or_is_refused(entry, method, n_rows, tmp_path):
    *features, last = rows(entry, 0, n_rows)
    data, model = [*features, last[:1] * n_rows], new(entry)
    try:
        learn(model, method, data)
    except DataError:
        assert method == "fit"
        assert n_rows == 1 or not entry.fits_one_class
        with pytest.raises(NotFittedError):
            answers(entry, model)
        return
    assert_array_equal(answers(entry, reloaded(model, tmp_path)), answers(entry, model))
    if features:
        label = last[0] if isinstance(last[0], str) else pytest.approx(last[0], rel=0.05)
        assert model.predict(*features).tolist() == [label] * n_rows


@pytest.mark.parametrize("n_learnt", [0, 200])
@each("fit", "partial_fit", "learn_one")
def test_a_failed_call_changes_nothing(entry, method, n_learnt):
    model = learn(new(entry), method, rows(entry, 0, n_learnt)) if n_learnt else new(entry)
    before = pickle.dumps(model)
    n_good = 0 if method == "learn_one" or entry.keeps_rows_before_a_bad_one else 40
    data = zip(rows(entry, 200, 200 + n_good), entry.task.bad_row, strict=True)
    with pytest.raises(DataError):
        learn(model, method, [[*column, bad] for column, bad in data])
    assert pickle.dumps(model) == before


@each("partial_fit", "learn_one")
def test_memory_is_flat(entry, method):
    model, data, probe = new(entry), entry.task.data(1000, 0), rows(entry, 0, 2)

    def sizes_after(n_calls):
        for _ in range(n_calls):
            entry.task.answers(learn(model, method, data), *probe)
        return np.array([len(pickle.dumps(model)), allocated_bytes()])

    before = sizes_after(8)  # bounded buffers have filled by then
    saved, allocated = sizes_after(12) - before
    assert saved < before[0] / 2  # samples and curves fill up, and are halved
    assert allocated < 8 * 12_000  # half of the smallest allocation, for each row


@each("fit")
def test_a_fitted_model_does_not_grow_with_the_rows(entry, method, monkeypatch):
    # The automatic model has no parameter for its cap, which so few rows would not reach.
    monkeypatch.setattr("streamlearn.models.auto.growing.MOST_TREES", 24)
    models = (learn(new(entry), method, entry.task.data(n, 0)) for n in (4000, 12_000))
    small, large = (len(pickle.dumps(model)) for model in models)
    assert large < 1.5 * small


def is_regressor(entry):
    return isinstance(entry.model, Regressor)


def uneven_noise(n_rows, seed):
    """The mean depends on one column, and the noise is six times greater for half of another."""
    a, b, noise = np.random.default_rng(seed).normal(size=(3, n_rows))
    X = [{"a": a, "b": b} for a, b in zip(a.tolist(), b.tolist(), strict=True)]
    return X, (100 + 5 * a + np.where(b > 0, 12, 2) * noise).tolist()


@each("fit", "partial_fit", "learn_one", where=is_regressor)
def test_intervals_cover_what_they_say_and_widen_with_the_noise(entry, method, tmp_path):
    model = learn(new(entry), method, uneven_noise(4000, 0))
    X, y = uneven_noise(2000, 1)
    for level in 0.6, 0.9:
        lower, upper = model.predict_interval(X, level)
        standard_error = np.sqrt(level * (1 - level) / 330)  # of 400 held-out rows and 2,000 new
        assert abs(np.mean((lower <= y) & (y <= upper)) - level) < 3 * standard_error
    widths, is_noisy = upper - lower, np.array([row["b"] > 0 for row in X])
    assert widths[is_noisy].mean() > 1.3 * widths[~is_noisy].mean()
    for other in reloaded(model, tmp_path), pickled(model):
        assert_array_equal(other.predict_interval(X), (lower, upper))
