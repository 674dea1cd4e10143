"""Every way to take rows down trees gives what a plain loop does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamlearn as sl
from streamlearn._core.trees import FIXED_SETS, LEAF, Trees
from streamlearn.errors import DataError

N_SETS = 20


def random_trees(rng, n_trees, most_leaves, n_columns, n_outputs, width, share_of_sets):
    roots, nodes = [], []
    for _ in range(n_trees):
        roots.append(len(nodes))
        leaves = [len(nodes)]
        nodes.append([len(nodes), 0, LEAF])
        for _ in range(rng.integers(most_leaves)):
            test = rng.choice([0, 1, 100, 254, 256, 257, 400, 511])
            if rng.random() < share_of_sets:
                test = len(FIXED_SETS) + rng.integers(N_SETS)
            left = len(nodes)
            nodes[leaves.pop(rng.integers(len(leaves)))] = [left, rng.integers(n_columns), test]
            nodes += [[left, 0, LEAF], [left + 1, 0, LEAF]]
            leaves += [left, left + 1]
    sets = rng.integers(256, size=(N_SETS, 32), dtype=np.uint8)
    values = rng.normal(size=(len(nodes), width)).astype(np.float32)
    roots, nodes = np.array(roots, np.uint32), np.array(nodes, np.uint32)
    return Trees(roots, nodes, sets, values, n_columns, n_outputs)


def plain_sums(trees, bins, n_outputs):
    goes_right = np.unpackbits(trees.sets, axis=1, bitorder="little")
    sums, width = np.zeros((len(bins), n_outputs)), trees.values.shape[1]
    for number, root in enumerate(trees.roots):
        at = np.full(len(bins), root)
        while (trees.nodes[at, 2] != LEAF).any():
            left, column, test = trees.nodes[at].T
            at = left + goes_right[test, bins[np.arange(len(bins)), column]]
        first = number * width % n_outputs
        sums[:, first : first + width] += trees.values[at]
    return sums


@pytest.mark.parametrize(
    ("n_trees", "most_leaves", "n_columns", "n_outputs", "width", "share_of_sets"),
    [
        (130, 32, 5, 1, 1, 0),
        (70, 40, 40, 1, 1, 0.3),
        (66, 60, 300, 3, 1, 1),
        (9, 256, 17, 3, 3, 0.1),
        (6, 600, 8, 1, 1, 0.1),
        (1, 20, 270, 4, 4, 0.1),
    ],
)
def test_blocks_and_single_rows_reach_the_leaves_of_a_plain_loop(
    n_trees, most_leaves, n_columns, n_outputs, width, share_of_sets
):
    rng = np.random.default_rng(0)
    trees = random_trees(rng, n_trees, most_leaves, n_columns, n_outputs, width, share_of_sets)
    bins = rng.integers(256, size=(300, n_columns), dtype=np.uint8)
    bins[::2] = rng.choice([0, 1, 2, 100, 101, 254, 255], bins[::2].shape)
    expected = plain_sums(trees, bins, n_outputs)
    assert_array_equal(trees.sums(bins), expected)
    assert_array_equal(np.concatenate([trees.sums(row[None]) for row in bins]), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model",
    [
        sl.BoostingRegressor(trees=10),
        sl.BoostingRegressor(trees=10, loss="poisson"),
        sl.BoostingClassifier(trees=10),
        sl.ForestClassifier(trees=3),
        sl.AutoRegressor(),
    ],
    ids=repr,
)
def test_a_matrix_its_rows_and_their_dicts_are_predicted_as_a_frame_is(model, dtype):
    rng = np.random.default_rng(0)
    X = (rng.integers(-3, 4, size=(1500, 4)) * [1, 0.1, 1, 1] + [0, 0, 1e6, 0]).astype(dtype)
    y = (X[:, 0] * X[:, 1] > 0) * 1 + (X[:, 2] > 1e6)
    X[rng.random(X.shape) < 0.1] = np.nan
    model.fit(X, y)
    X[:5, 3], frame = 1e9, pd.DataFrame(X).rename(columns=str)
    frame.iloc[:5, 3] = 1e9
    many = model.predict_proba if model.is_classifier else model.predict
    one = model.predict_proba_one if model.is_classifier else model.predict_one
    expected = many(frame)
    close = {"rtol": 1e-5, "atol": 1e-6} if isinstance(model, sl.AutoRegressor) else {"rtol": 1e-14}
    for matrix in X, np.asfortranarray(X), X[:1], X[:20]:
        assert_allclose(many(matrix), expected[: len(matrix)], **close)
    for rows in X[:50], np.asfortranarray(X)[:50], frame[:50].to_dict("records"):
        found = [list(each.values()) if model.is_classifier else each for each in map(one, rows)]
        assert_allclose(found, expected[:50], **close)
    X[1, 2] = np.inf
    for call, rows in (many, X), (many, X[:2]), (one, X[1]), (one, X[0, :3]), (many, X[:1, :3]):
        with pytest.raises((DataError, ValueError)):
            call(rows)
