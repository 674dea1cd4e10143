"""RBF kernel features: against the exact kernel and scikit-learn, and through every interface."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import streamlearn as sl
from streamlearn.cli import _dispatch as main
from streamlearn.errors import MergeError, SettingsError
from streamlearn.io.batch_arrays import compressed
from streamlearn.io.spool import Spool
from tests.common.command import run


def svm(**params):
    return sl.LinearClassifier(**{"kernel": "rbf", "loss": "hinge"} | params)


def ring(n_rows, seed=0):
    """Whether a point is near the centre; for the shape "hole", whether it is far from it."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, n_rows))
    shape = rng.choice(["disc", "hole"], n_rows)
    X = pd.DataFrame({"a": 1e6 + 50 * a, "b": b / 1000, "shape": shape})
    return X, np.where((a * a + b * b < 1.4) == (shape == "disc"), "in", "out")


@pytest.fixture(scope="module")
def fitted():
    return svm(landmarks=200).fit(*ring(1500))


def features(model, X):
    """What the linear learner is given, with a column for each hash that occurs."""
    state = model.learner
    [batch] = model.map_blocks(
        state, X, lambda block: state.kernel.features.of(state.encoder.encode(block))
    )
    values, hashes, starts = compressed(batch)
    return csr_array((values.astype(float), np.unique(hashes, return_inverse=True)[1], starts))


def gram(model, X):
    return ((z := features(model, X)) @ z.T).toarray()


def test_features_give_the_exact_kernel_on_numbers_categories_and_gaps():
    X, y = ring(301)
    X.loc[::9, "b"] = np.nan
    numbers = X[["a", "b"]]
    standard = ((numbers - numbers.mean()) / numbers.std(ddof=0)).fillna(0)
    points = np.c_[standard, X.b.isna(), pd.get_dummies(X["shape"])].astype(float)
    model = svm(gamma=0.7, passes=1).fit(X, y)
    # Each row is a landmark, or within 3e-5 of their span.
    assert_allclose(gram(model, X), rbf_kernel(points, gamma=0.7), atol=2e-4)


def test_more_landmarks_come_closer_to_the_kernel_of_new_rows():
    X, new = np.random.default_rng(0).normal(size=(2, 600, 5))
    exact = rbf_kernel(StandardScaler().fit(X).transform(new), gamma=0.2)
    models = [svm(gamma=0.2, landmarks=n, passes=1).fit(X, X[:, 0] > 0) for n in (20, 130, 500)]
    errors = [np.abs(gram(model, new) - exact).mean() for model in models]
    assert errors[0] > 3 * errors[1] > 9 * errors[2]
    assert errors[2] < 1e-3


def test_hashed_values_are_taken_as_they_are_even_far_from_zero():
    points = np.random.default_rng(0).integers(-20, 20, (150, 3)) / 8 + [1e5, 0, 0]
    lines = [f"{k % 2} | a:{a} b:{b} c:{c / 2} c:{c / 2}" for k, (a, b, c) in enumerate(points)]
    model = svm(passes=1).fit(lines)
    gamma = model.learner.kernel.gamma
    assert gamma == pytest.approx(1 / points.var(axis=0).sum(), rel=0.2)  # from 149 pairs
    assert_allclose(gram(model, lines), rbf_kernel(points - points[0], gamma=gamma), atol=2e-4)


def fifth(n_rows):
    return [np.arange(n_rows) % 5 == 4]


def wine(folder):
    table = pd.read_csv(folder / "wine.csv")
    X = table.drop(columns=["good", "quality", "color", "density"]).filter(regex="^(?!free|white)")
    assert X.shape[1] == 9
    return X, table.good.to_numpy(), fifth(len(X)), make_pipeline(StandardScaler(), SVC())


def digits(folder):
    table = pd.read_csv(folder / "mnist_5k.csv.gz", header=None).to_numpy()
    return table[:, :-1] / 255, table[:, -1], fifth(len(table)), SVC()


def chips(folder):
    table = np.loadtxt(folder / "ex2data2.txt", delimiter=",")
    return table[:, :2], table[:, 2], [np.arange(len(table)) % 5 == k for k in range(5)], SVC()


@pytest.mark.parametrize("data", [wine, digits, chips])
@pytest.mark.slow
def test_accuracy_is_within_three_points_of_an_exact_svm(data, shared):
    X, y, folds, peer = data(shared / "data")

    def accuracy(model):
        return np.mean([model.fit(X[~f], y[~f]).score(X[f], y[f]) for f in folds])

    ours, theirs = np.median([accuracy(svm(seed=seed)) for seed in range(5)]), accuracy(peer)
    print(f"{data.__name__}: {ours:.4f} against {theirs:.4f}")
    assert ours >= theirs - 0.03


@pytest.mark.parametrize("n_rows", [300, 4000])  # with an exact finish, and without
@pytest.mark.slow
def test_regression_is_close_to_exact_kernel_ridge(n_rows):
    X, y = make_friedman1(n_rows + 500, n_features=5, noise=1, random_state=0)
    X, tests, y, truth = X[500:], X[:500], y[500:], y[:500]
    peer = make_pipeline(StandardScaler(), KernelRidge(kernel="rbf", alpha=0.1)).fit(
        X[:1500], y[:1500]
    )
    ours = sl.LinearRegressor(kernel="rbf").fit(X, y).score(tests, truth)
    assert ours > peer.score(tests, truth) - 0.01


def test_columns_of_any_scale_and_kind_combine(fitted):
    X, y = ring(1000, seed=1)
    assert fitted.score(X, y) > 0.95 > 0.6 > sl.LinearClassifier().fit(*ring(1500)).score(X, y)


@pytest.mark.parametrize("form", [pd.DataFrame, np.array])
def test_a_wild_value_does_not_flatten_the_others(form):
    X = np.random.default_rng(0).normal(size=(1500, 2))
    y, wild = np.hypot(*X.T) < 1.2, X.copy()
    wild[7, 0] = 999_999_999
    assert svm().fit(form(wild), y).score(form(X), y) > 0.95


def test_rare_names_are_learnt_beside_the_kernel():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"user": rng.integers(3000, size=12_000), "x": rng.normal(size=12_000)})
    y = np.sin(2 * X.x) + X.user % 2
    model = sl.LinearRegressor(kernel="rbf", categorical=["user"], landmarks=64).fit(X, y)
    assert model.score(X, y) > 0.9  # the curve alone explains two thirds


def test_rows_batches_matrices_and_mapped_files_agree(fitted, tmp_path):
    X, y = ring(70, seed=2)
    expected = fitted.predict_proba(X)
    fitted.save(tmp_path / "m.sl")
    for model in fitted, sl.load(tmp_path / "m.sl", mmap=True):
        ones = [list(model.predict_proba_one(row).values()) for row in X.to_dict("records")]
        assert_array_equal(ones, expected)
        assert_array_equal(model.predict_proba(X[3:]), expected[3:])
    matrix = X[["a", "b"]].to_numpy()
    model = svm().fit(matrix, y)
    assert_array_equal([model.predict_one(row) for row in matrix], model.predict(matrix))


def test_learning_goes_on_alike_by_rows_and_by_batches(fitted, tmp_path):
    X, y = ring(333, seed=3)
    y[200:210] = "late"
    fitted.save(tmp_path / "m.sl")
    whole, single = (sl.load(tmp_path / "m.sl") for _ in range(2))
    whole.partial_fit(X[:200], y[:200]).partial_fit(X[200:], y[200:])
    for row, label in zip(X.to_dict("records"), y, strict=True):
        single.learn_one(row, label)
    assert_array_equal(whole.predict_proba(X), single.predict_proba(X))
    assert not np.array_equal(whole.decision_function(X)[:, -1], fitted.decision_function(X))


def write(path, n_rows, seed):
    X, y = ring(n_rows, seed)
    X.assign(y=y).to_csv(path, index=False)


TRAIN = ["train", "a.csv", "--label", "y", "--kernel", "rbf", "--loss", "hinge", "--quiet"]


def test_the_model_depends_on_neither_threads_nor_the_cpu(in_tmp):
    write("a.csv", 3000, 0)
    for cpu, threads in ("baseline", "1"), ("avx2", "2"), ("avx512", "3"):
        env = {"STREAMLEARN_CPU": cpu, "OPENBLAS_NUM_THREADS": threads}
        run(*TRAIN, "--passes", 2, "--threads", threads, "-o", f"{threads}.sl", env=env)
    assert len({path.read_bytes() for path in in_tmp.glob("*.sl")}) == 1


def test_commands_resume_share_merge_and_evaluate(in_tmp, capfd):
    for seed, name in enumerate(["a.csv", "b.csv", "test.csv"]):
        write(name, 1200, seed)
    main([*TRAIN, "-o", "a.sl"])
    main(["train", "b.csv", "--resume", "a.sl", "--quiet", "-o", "resumed.sl"])
    main(["train", "b.csv", "--schema-from", "a.sl", "--quiet", "-o", "b.sl"])
    main(["merge", "a.sl", "b.sl", "-o", "merged.sl"])
    for name in "a", "resumed", "b", "merged":
        capfd.readouterr()
        main(["evaluate", f"{name}.sl", "test.csv", "--json", "--report", "report.html"])
        assert json.loads(capfd.readouterr().out)["accuracy"] > 0.95


def test_models_with_other_landmarks_do_not_merge():
    with pytest.raises(MergeError, match="other landmarks"):
        sl.merge([svm(seed=seed, passes=1).fit(*ring(300)) for seed in (0, 1)])


def test_several_learners_learn_as_well_as_one():
    (X, y), tests = ring(70_000), ring(2000, seed=1)
    one, two = (svm(landmarks=64, passes=1, learners=n).fit(X, y) for n in (1, 2))
    assert not np.array_equal(one.predict_proba(tests[0]), two.predict_proba(tests[0]))
    assert two.score(*tests) > one.score(*tests) - 0.01


def test_the_spool_holds_rows_and_not_features(monkeypatch):
    sizes, close = [], Spool.__exit__
    monkeypatch.setattr(Spool, "__exit__", lambda s, *_: (sizes.append(s.n_bytes), close(s))[1])
    svm(passes=2).fit(*ring(2000))
    assert 0 < sum(sizes) < 64 * 2000


def test_tune_finds_a_narrower_kernel_by_default_and_in_a_grid(in_tmp, capfd):
    X = np.random.default_rng(0).uniform(size=(900, 2))
    y = (4 * X).astype(int).sum(axis=1) % 2  # a chessboard
    usual = svm(landmarks=128, passes=10).fit(X[:600], y[:600])
    best = sl.tune(usual, X[:600], y[:600], trials=8, folds=3)
    assert best.changes["gamma"] > 3 * usual.learner.kernel.gamma
    assert best.model.score(X[600:], y[600:]) > usual.score(X[600:], y[600:]) + 0.1
    pd.DataFrame(X, columns=["a", "b"]).assign(y=y).to_csv("a.csv", index=False)
    grid = ["--grid", "gamma=0.01,5", "--grid", "landmarks=8,128", "--report", "report.html"]
    main(["tune", *TRAIN[1:], *grid, "--passes", "5", "-o", "best.sl"])
    model = sl.load("best.sl")
    assert (model.learner.kernel.gamma, len(model.learner.kernel)) == (5, 128)
    assert "--gamma 5" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"kernel": "poly"}, "kernel must be rbf"),
        ({"kernel": None, "gamma": 1}, "need the kernel"),
        *[({"gamma": value}, "gamma must be") for value in (0, np.nan, np.inf, "scale")],
        *[({"landmarks": value}, "landmarks must be") for value in (0, 2.5, 10**6)],
        ({"cross": ["a:b"]}, "already combines"),
        ({"bins": True}, "already fits curves"),
        ({"names": False}, "would still hold data"),
        ({"bits": 8}, "a weight of its own"),
        *[({"optimizer": name, "loss": "logistic"}, "to disk") for name in ("lbfgs", "newton")],
    ],
)
def test_settings_that_cannot_work_are_refused(params, cause):
    with pytest.raises(SettingsError, match=cause):
        svm(**params).fit(*ring(50))


def test_calls_that_have_no_meaning_are_refused(fitted, tmp_path):
    X, y = ring(50)
    row = X.iloc[0].to_dict()
    fitted.save(path := tmp_path / "m.sl")
    for call, cause in [
        (lambda: fitted.coefficients("shape", ["disc"]), "does not split"),
        (lambda: svm().partial_fit(X, y), "call fit"),
        (lambda: svm().learn_one(row, "in"), "call fit"),
        (lambda: sl.load(path).set_params(gamma=3).partial_fit(X, y), "cannot change"),
        (lambda: sl.load(path).set_params(names=False).save(path), "would still hold data"),
        (lambda: sl.load(path, mmap=True).partial_fit(X, y), "cannot learn"),
        (lambda: sl.LinearClassifier().fit(X, y, schema_from=fitted), "kernel='rbf'"),
    ]:
        with pytest.raises(SettingsError, match=cause):
            call()
    assert not hasattr(fitted, "coef_")
    assert not hasattr(fitted, "intercept_")


def test_a_cluster_scores_with_a_kernel_but_does_not_learn_one(fitted, client, tmp_path):
    write(path := tmp_path / "a.csv", 300, 1)
    with pytest.raises(SettingsError, match="kernel does not work on a cluster"):
        svm().fit(path, label="y", client=client)
    assert sl.evaluate(fitted, path, label="y", client=client)["accuracy"] == pytest.approx(
        fitted.score(*ring(300, 1))
    )


def test_the_gaussian_process_is_scikit_learns_where_every_row_is_a_landmark(tmp_path):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(80, 4)), rng.normal(0, 1.5, (50, 4))
    y = 30 + 5 * np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=80)
    sl.LinearRegressor(kernel="rbf", gamma=0.3, encoding="plain").fit(X, y).save(tmp_path / "m.sl")
    model = sl.load(tmp_path / "m.sl")
    assert len(model.learner.kernel) == len(X)
    mean, amplitude, gamma, noise = model.gaussian_process_.values()
    X_scaled, new_scaled = ((each - X.mean(axis=0)) / X.std(axis=0) for each in (X, new))
    kernel = ConstantKernel(amplitude) * RBF((2 * gamma) ** -0.5, "fixed")
    exact = GaussianProcessRegressor(kernel, alpha=noise, optimizer=None).fit(X_scaled, y - mean)
    means, stds = model.predict_gaussian_process(new)
    expected = exact.predict(new_scaled, return_std=True)
    assert_allclose([means - mean, stds], expected, atol=0.01)  # a 400th of the labels' spread
    tuned = GaussianProcessRegressor(kernel + WhiteKernel()).fit(X_scaled, y - mean)
    assert_allclose([amplitude, noise], np.exp(tuned.kernel_.theta), rtol=0.2)  # the grid's step


def test_intervals_widen_far_from_the_data():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (600, 2))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.1, 600)
    lower, upper = sl.LinearRegressor(kernel="rbf").fit(X, y).predict_interval([[0, 0], [5, 5]])
    near, far = upper - lower
    assert near == pytest.approx(2 * 0.1645, rel=0.3)
    assert far > 10 * near
