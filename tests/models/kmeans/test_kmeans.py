"""K-means finds the right centres, in any order and any batches."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import cluster

import streamlearn as sl
from streamlearn._core import cpu
from streamlearn._core.kmeans import Centres, Points
from streamlearn.errors import DataError
from streamlearn.models.kmeans.elbow import find_elbow
from streamlearn.models.kmeans.sample import WeightedSample, assign
from tests.common.command import ENV
from tests.models.kmeans.data import blobs, in_order, inertia, shuffled, streamed


@pytest.mark.parametrize("form", ["float32", "float64", "sparse", "gaps"])
@pytest.mark.parametrize(("k", "d"), [(2, 1), (8, 4), (17, 9), (33, 32), (100, 70)])
def test_nearest_centres_equal_a_plain_comparison(form, k, d):
    rng = np.random.default_rng(k)
    X, C, scale = rng.normal(size=(211, d)), rng.normal(size=(k, d)), rng.uniform(0.1, 9, d)
    X[rng.random(X.shape) < 0.3] = np.nan if form == "gaps" else 0
    X = X.astype(np.float32) if form == "float32" else X
    expected = np.nansum(((X[:, None] - C) * scale) ** 2, axis=2)
    centres = Centres(C, scale, form == "sparse")
    points = Points(sparse.csr_array(X) if form == "sparse" else X)
    labels, distances = assign(centres, points)
    assert_array_equal(labels, expected.argmin(axis=1))
    assert_allclose(distances, expected.min(axis=1), atol=1e-10)
    second, _ = assign(centres, points, barred=labels)
    assert_array_equal(second, expected.argsort(axis=1, kind="stable")[:, 1])
    for n in range(1, 70):  # a few rows are labelled one by one, and more in tiles with gaps
        assert_array_equal(assign(centres, points.part(0, n), measures=False)[0], labels[:n])


@pytest.mark.parametrize("unit", [1e-60, 1e-22, 1, 1e12, 1e17, 1e60])
def test_labels_are_exact_where_floats_cannot_tell_the_centres_apart(unit):
    rng = np.random.default_rng(0)
    places = rng.normal(size=(4, 3)) * 1e7
    X, C = ((places[rng.integers(4, size=n)] + rng.normal(size=(n, 3))) * unit for n in (500, 40))
    labels, _ = assign(Centres(C, np.ones(3), False), Points(X))
    assert_array_equal(labels, cdist(X, C, "sqeuclidean").argmin(axis=1))
    centres = Centres(C, np.ones(3), False)
    assert_array_equal([centres.label(Points(row[None])) for row in X], labels)


def test_every_cpu_path_gives_the_same_bits():
    script = """if True:
        import numpy as np, streamlearn as sl
        X = np.random.default_rng(0).random((9000, 21)) + 1000
        X[::7, 3] = np.nan
        model = sl.KMeans(19, standardize=True, sample_size=1000).partial_fit(X)
        print(model.cluster_centers_.tobytes().hex(), model.inertia_)"""
    results = {
        subprocess.check_output([sys.executable, "-c", script], env=ENV | {"STREAMLEARN_CPU": path})
        for path in cpu.supported()
    }
    assert len(results) == 1


@pytest.mark.parametrize(
    ("name", "standardize", "k"),
    [("diamonds.csv.gz", False, 8), ("wine.csv", True, 12), ("weather.csv", True, 3)],
)
def test_one_pass_is_within_two_percent_of_batch_kmeans(shared, name, standardize, k):
    X = pd.read_csv(shared / "data" / name).select_dtypes("number").to_numpy(float)
    unit = X.std(axis=0, ddof=1) if standardize else 1
    batch = cluster.KMeans(k, n_init=10, random_state=0).fit(X / unit)
    by_cluster = X[batch.labels_.argsort(kind="stable")]
    for method, rows in ("fit", by_cluster), ("partial_fit", X), ("partial_fit", by_cluster):
        models = (sl.KMeans(k, standardize=standardize, seed=seed) for seed in range(5))
        found = [getattr(model, method)(rows).cluster_centers_ for model in models]
        assert np.median([inertia(X / unit, C / unit) for C in found]) < 1.02 * batch.inertia_


def test_a_small_table_gets_its_best_split_with_any_seed(shared):
    X = pd.read_csv(shared / "data" / "mtcars.csv").select_dtypes("number")
    best = cluster.KMeans(2, n_init=50, random_state=0).fit(X).inertia_
    assert_allclose([sl.KMeans(2, seed=seed).fit(X).inertia_ for seed in range(12)], best)


@pytest.mark.parametrize("order", [shuffled, np.asarray])
@pytest.mark.parametrize("separation", [10, 1e6])
def test_a_stream_far_longer_than_its_sample_finds_every_cluster(order, separation):
    X, means = blobs(100_000, 20, 6, separation)
    model = streamed(sl.KMeans(20, sample_size=2000), order(X), 777)
    assert inertia(X, model.cluster_centers_) < 1.02 * inertia(X, means)
    assert not model.is_exact_
    assert model.inertia_ == pytest.approx(inertia(X, means), rel=0.05)
    assert_allclose(model.cluster_sizes_, np.bincount(model.predict(X)), rtol=0.1)


def test_centres_use_all_the_rows_and_not_only_the_sample():
    X, means = blobs(200_000, 4, 10)
    model = sl.KMeans(4, sample_size=256).partial_fit(shuffled(X))
    # A mean of the 64 sampled rows of a cluster would be off by 0.125 in each column.
    assert_allclose(in_order(model.cluster_centers_), in_order(means), atol=0.002)


@pytest.mark.parametrize("place", [0, 30_000, 60_000])
def test_a_few_far_rows_get_a_centre_wherever_they_come(place):
    X = np.insert(np.random.default_rng(0).normal(size=(60_000, 2)), place, [[900, 900]] * 3, 0)
    centres = sl.KMeans(3, sample_size=500).partial_fit(X).cluster_centers_
    assert_allclose(in_order(centres)[-1], [900, 900])


@pytest.mark.parametrize("settings", [{}, {"standardize": True, "half_life": 900}])
def test_the_result_does_not_depend_on_the_batches(settings):
    X, _ = blobs(9000, 5, 3, separation=2)
    whole, sevens, ones = (sl.KMeans(5, sample_size=400, **settings) for _ in range(3))
    for row in X:
        ones.learn_one(row)
    assert_array_equal(ones.cluster_centers_, whole.partial_fit(X).cluster_centers_)
    assert_array_equal(ones.cluster_centers_, streamed(sevens, X, 7).cluster_centers_)


def test_the_result_does_not_depend_on_the_threads():
    X, _ = blobs(20_000, 40, 60, separation=0.5)
    one, three = (sl.KMeans(40, threads=threads).partial_fit(X) for threads in (1, 3))
    assert_array_equal(one.cluster_centers_, three.cluster_centers_)


@pytest.mark.parametrize("half_life", [None, 1, 50])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_with_fewer_distinct_rows_than_clusters_each_is_a_centre(form, half_life):
    distinct = np.zeros((3, 70))
    distinct[:, :2] = [[0.1, 0.7], [0.2, 1e3], [0.3, -0.1]]
    model = sl.KMeans(5, sample_size=100, half_life=half_life)
    model.partial_fit(form(np.tile(distinct, (700, 1))))
    assert_allclose(in_order(model.cluster_centers_), distinct)
    assert model.inertia_ == 0


def test_a_first_batch_smaller_than_k_is_usable_at_once_and_later_rows_fill_the_rest():
    model = sl.KMeans(3).partial_fit([[5.0]] * 1000)
    assert model.predict_one([7]) == 0
    for row, expected in ([6], [5, 6]), ([9], [5, 6, 9]), ([9.5], [5, 6, 9.25]):
        model.learn_one(row)
        assert sorted(model.cluster_centers_.ravel()) == expected


def test_weights_are_not_rescaled_within_each_batch():
    model = sl.KMeans(1).partial_fit([[0], [0]], sample_weight=[1, 1])
    assert model.cluster_centers_ == 0
    assert model.partial_fit([[10], [10]], sample_weight=[9, 9]).cluster_centers_ == 9


def test_a_weight_is_so_many_copies():
    X, _ = blobs(300, 4, 5)
    X[0], weights = 1e6, np.arange(300) % 4
    weighted = sl.KMeans(4).fit(X, sample_weight=weights)
    copies = sl.KMeans(4).fit(X.repeat(weights, axis=0))
    assert_allclose(in_order(weighted.cluster_centers_), in_order(copies.cluster_centers_))
    assert weighted.inertia_ == pytest.approx(copies.inertia_)
    assert weighted.score(X, sample_weight=weights) == pytest.approx(-copies.inertia_)
    with pytest.raises(DataError, match="weight above zero"):
        sl.KMeans(2).fit(X, sample_weight=np.zeros(300))


def test_standardising_makes_the_units_irrelevant():
    X = np.column_stack([blobs(5000, 4, 3)[0], np.full(5000, 0.1)])
    units, offsets = np.array([1e-9, 1, 1e7, 1]), np.array([0, 1.7e9, 0, 0])
    plain = sl.KMeans(4, standardize=True, sample_size=500).fit(X)
    other = sl.KMeans(4, standardize=True, sample_size=500).fit(X * units + offsets)
    assert_array_equal(plain.labels_, other.labels_)
    assert_allclose((other.cluster_centers_ - offsets) / units, plain.cluster_centers_, atol=0.2)
    assert_allclose(plain.scale_, [*X[:, :3].std(axis=0, ddof=1), 1])


def test_forgetting_weights_rows_by_their_age():
    X = np.random.default_rng(0).normal(size=(30_000, 2)).cumsum(axis=0)
    weights = 0.5 ** (np.arange(30_000)[::-1] / 100)
    model = sl.KMeans(1, half_life=100, sample_size=300).partial_fit(X)
    assert_allclose(model.cluster_centers_[0], np.average(X, 0, weights))
    assert model.cluster_sizes_ == pytest.approx(weights.sum())


def test_centres_at_rest_stay_the_means_of_their_rows_under_forgetting_and_gaps():
    X = shuffled(blobs(30_000, 2, 3, separation=100)[0])
    X[::3, 0] = np.nan
    model = sl.KMeans(2, half_life=5000, sample_size=300).partial_fit(X)
    weights = 0.5 ** (np.arange(30_000)[::-1] / 5000)[:, None] * np.eye(2)[model.predict(X)]
    means = weights.T @ np.nan_to_num(X) / (weights.T @ ~np.isnan(X))
    assert_allclose(model.cluster_centers_, means, atol=0.01)
    assert_allclose(model.cluster_sizes_, weights.sum(axis=0), rtol=1e-3)


def test_with_forgetting_the_centres_follow_a_change():
    (old, _), (new, means) = blobs(20_000, 4, 3), blobs(20_000, 4, 3, seed=1)
    model = sl.KMeans(4, half_life=500).partial_fit(shuffled(old)).partial_fit(shuffled(new))
    assert inertia(new, model.cluster_centers_) < 1.02 * inertia(new, means)


def test_clusters_keep_their_numbers_as_the_stream_goes_on():
    X, means = blobs(30_000, 6, 4)
    model = sl.KMeans(6, sample_size=500)
    numbers = {tuple(model.partial_fit(part).predict(means)) for part in np.split(shuffled(X), 30)}
    assert len(numbers | {tuple(model.finish().predict(means))}) == 1


def test_missing_values_are_left_out_of_distances_and_means():
    X, means = blobs(30_000, 3, 8)
    X = shuffled(X)
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    X[:20_000, 0] = np.nan
    model = sl.KMeans(3, sample_size=2000).partial_fit(X)
    assert_allclose(model.cluster_centers_[model.predict(means)], means, atol=0.15)
    assert sl.KMeans(1).fit([[1, None], [3, 8]]).cluster_centers_.tolist() == [[2, 8]]


def test_a_row_with_no_value_is_in_no_cluster():
    model = sl.KMeans(2).fit([[None, None], [1, 2], [1, 3], [9, 9]])
    assert (model.labels_.tolist(), model.cluster_sizes_.tolist()) == ([-1, 0, 0, 1], [2, 1])
    model.learn_one([np.nan, np.nan])
    assert (model.predict_one([np.nan, None]), model.cluster_sizes_.tolist()) == (-1, [2, 1])
    assert np.isnan(model.transform([[None, None]])).all()


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("d", [10, 100])
def test_sparse_and_dense_forms_give_one_model(d, standardize):
    X, _ = blobs(3000, 4, d, separation=3)
    X[X < 2] = 0
    dense, csr, coo = (
        sl.KMeans(4, standardize=standardize, sample_size=1000).fit(form(X))
        for form in (np.asarray, sparse.csr_matrix, sparse.coo_array)
    )
    assert_allclose(csr.cluster_centers_, dense.cluster_centers_, atol=1e-9)
    assert_array_equal(coo.predict(X), dense.predict(sparse.csc_array(X)))


def test_a_column_that_was_empty_so_far_does_not_count_as_zeros():
    model = sl.KMeans(1).fit([[1, None]] * 10).partial_fit([[1, 100]] * 10)
    assert model.cluster_centers_.tolist() == [[1, 100]]


def test_a_fitted_model_holds_no_rows_and_can_still_move_its_centres_to_new_clusters():
    X, means = blobs(8000, 8, 3)
    first = sl.KMeans(8).fit(X[:4000])
    saved = pickle.dumps(first)
    assert not any(row.tobytes() in saved for row in X[:4000])
    model = pickle.loads(saved)
    assert (model.inertia_, model.is_exact_) == (first.inertia_, True)
    model.partial_fit(X[4000:])
    assert inertia(X, model.cluster_centers_) < 1.01 * inertia(X, means)
    assert model.inertia_ == pytest.approx(inertia(X, means), rel=0.01)


def test_thinning_is_unbiased():
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=2000)
    sample, labels = (
        WeightedSample(Points(values[:, None]), np.ones(2000)),
        np.zeros(2000, np.int32),
    )
    thinned = [sample.thinned(100, labels, values**2, 1, rng) for _ in range(400)]
    assert {len(kept) for _, kept, _ in thinned} == {100}
    sums = [smaller.total(values[kept]) for smaller, kept, _ in thinned]
    assert np.mean(sums) == pytest.approx(values.sum(), rel=0.01)


@pytest.mark.parametrize(("k", "d"), [(2, 2), (5, 3), (9, 30)])
def test_the_elbow_is_at_the_true_number_of_clusters(k, d):
    models = sl.KMeans().fit_each(blobs(600, k, d, separation=30)[0], range(1, 12))
    assert find_elbow({k: m.inertia_ for k, m in models.items()}, range(2, 11)) == (k, True)
