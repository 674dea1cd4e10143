"""The search against scikit-learn and a plain sort, and the models against a plain window."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import streamlearn as sl
from streamlearn.cli.neighbors import main
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.batch_arrays import rows_of

pytestmark = pytest.mark.usefixtures("in_tmp")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("width", "n_queries", "k"), [(2, 1, 1), (7, 30, 5), (40, 700, 33)])
def test_the_neighbours_are_scikit_learns(metric, width, n_queries, k):
    rng = np.random.default_rng(width)
    data, queries = rng.normal(size=(3001, width)), rng.normal(size=(n_queries, width))
    distances, indices = NearestNeighbors(metric=metric).fit(data).kneighbors(queries, k)
    for threads in 1, 3:
        found = sl.neighbors(data, queries, k, metric=metric, threads=threads)
        assert_array_equal(found.indices, indices)
        assert_allclose(found.distances, distances, atol=1e-9)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-25), (0, 1e40)])
def test_ties_go_to_the_first_row_at_any_offset_and_scale(offset, unit):
    rng = np.random.default_rng(0)
    data, queries = rng.integers(4, size=(900, 3)), rng.integers(4, size=(20, 3))
    unit = 2.0 ** round(np.log2(unit))
    found = sl.neighbors(offset + unit * data, offset + unit * queries, 25)
    assert_array_equal(found.indices, cdist(queries, data).argsort(kind="stable")[:, :25])


def test_a_row_of_zeros_is_at_right_angles_to_everything():
    found = sl.neighbors([[0, 0], [1, 0], [-1, 0]], [[2, 0], [0, 0]], 5, metric="cosine")
    assert_allclose(found.distances, [[0, 1, 2], [1, 1, 1]])


def test_the_command_matches_columns_by_name_and_keeps_cells(capfd):
    rng = np.random.default_rng(0)
    items = pd.DataFrame(rng.normal(size=(80_000, 2)), columns=["x", "y"]).round(6)
    items = items.assign(item_id=range(80_000), title=[f"=item {i}" for i in range(80_000)])
    queries = pd.DataFrame({"y": [0.5, -1], "who": ["a", "b"], "x": [1, 0.25]})
    items.to_parquet("items.parquet")
    queries.to_csv("q.csv", index=False)
    line = "items.parquet --queries q.csv -k 3 --keep title --keep-query who -o n.csv"
    main(line.split())
    found, nearest = pd.read_csv("n.csv"), cdist(queries[["x", "y"]], items[["x", "y"]]).argsort()
    assert found.row.tolist() == (nearest[:, :3].ravel() + 1).tolist()
    assert found.title.tolist() == [f"'=item {row - 1}" for row in found.row]
    assert found.query_who.tolist() == list("aaabbb")
    assert "columns: 'x', 'y'" in capfd.readouterr().err
    assert_array_equal(sl.neighbors(items, queries, 3).indices, nearest[:, :3])


def test_rows_without_a_distance_are_refused():
    table = [{"a": 1.5, "b": 2.5}, {"a": 2.5, "b": None}, {"a": 0.5, "b": 1.0}]
    for data, queries, cause in [
        (table, table[:1], "column 'b' is empty"),
        ([[1, np.nan]], [[1, 2]], "data:row 1: it has a gap"),
        ([[1, 2]], [[1, 2, 3]], "3 columns"),
        (csr_array(np.eye(3)), [[1, 2, 3]], "sparse"),
    ]:
        with pytest.raises(DataError, match=cause):
            sl.neighbors(data, queries)


def test_digits_are_within_a_point_of_a_tuned_peer():
    X, y = load_digits(return_X_y=True)
    grid = {"n_neighbors": [1, 3, 5, 9], "weights": ["uniform", "distance"]}
    peer = GridSearchCV(KNeighborsClassifier(), grid).fit(X[::2], y[::2])
    model = sl.NeighborsClassifier().fit(X[::2], y[::2])
    assert model.score(X[1::2], y[1::2]) > peer.score(X[1::2], y[1::2]) - 0.01


def test_noise_gets_many_neighbours_and_a_sorted_file_a_fair_sample():
    rng = np.random.default_rng(0)
    X = np.sort(rng.uniform(0, 1, (40_000, 1)), axis=0)
    model = sl.NeighborsRegressor(sample_size=2000).fit(X, 3 * X[:, 0] + rng.normal(size=len(X)))
    assert model.k_ >= 24
    assert len(model.learner.memory) == 2000
    grid = np.linspace(0, 1, 200)[:, None]
    assert np.abs(model.predict(grid) - 3 * grid[:, 0]).mean() < 0.2


def test_online_each_row_is_scored_by_the_window_before_it():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(1300, 3)), rng.normal(size=1300)
    model = sl.NeighborsRegressor(k=4, window=50, sample_size=50).fit(X[:50], y[:50])
    learner = model.learner
    learner.by_distance = True
    [batch] = model.map_blocks(learner, X[50:], learner.encoder.encode)
    points = np.vstack([learner.memory.matrix, learner.columns.matrix(batch)])
    points[:, : len(learner.scales)] *= learner.scales
    rows_of(batch)["label"] = learner.target.scaled(y[50:])
    expected = []
    for row in range(50, 1300):
        distances = cdist(points[[row]], points[row - 50 : row])[0]
        near = distances.argsort()[:4]
        expected.append(np.average(y[row - 50 + near], weights=distances[near] ** -2))
    assert_allclose(learner.update(batch), expected, atol=1e-5)


def test_it_cannot_be_saved_as_if_it_held_no_data():
    model = sl.NeighborsClassifier().partial_fit([{"a": 1}, {"a": 2}], ["x", "y"])
    with pytest.raises(SettingsError, match="holds rows"):
        model.set_params(names=False).save("m.sl")


def test_a_wild_first_label_does_not_blur_the_later_ones():
    X = np.random.default_rng(0).normal(size=(600, 1))
    model = sl.NeighborsRegressor(window=500).partial_fit(X, np.r_[1e9, X[1:, 0]])
    assert model.score(X, X[:, 0]) > 0.9
