"""The table of learners that the shared checks run on. A new learner adds a line or two."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import streamlearn as sl
from streamlearn.vw.estimator import VWModel
from tests.common.toy_learner import SoftmaxClassifier

ONLINE_METHODS = ("partial_fit", "learn_one")


@dataclass(frozen=True)
class Task:
    data: Callable  # of a number of rows and a seed: the arguments of `fit`, each a list
    answers: Callable  # of a model and such arguments: an array
    bad_row: tuple  # an item for each argument
    is_table: bool = True


@dataclass(frozen=True)
class Entry:
    """Checks of a method that the model lacks, such as `partial_fit`, are left out."""

    model: object  # not fitted, and small enough to stop growing within 4,000 rows
    task: Task
    resuming: float = 0  # how far they move when it is saved and loaded on the way
    fits_one_class: bool = True  # else `fit` refuses it
    keeps_rows_before_a_bad_one: bool = False
    only_fits: bool = False  # it has the online methods, but with these parameters refuses them

    def has(self, method):
        return hasattr(self.model, method) and not (self.only_fits and method in ONLINE_METHODS)


def table(n_rows, seed):
    """Numbers of unlike scales, with gaps, and a category; and a score that depends on them."""
    a, b, c, noise = np.random.default_rng(seed).normal(size=(4, n_rows))
    rows = [
        {"a": 500 + 10 * a, "b": b / 100 if i % 7 < 6 else None, "c": "up" if c > 0 else "down"}
        for i, (a, b, c) in enumerate(zip(a.tolist(), b.tolist(), c, strict=True))
    ]
    return rows, a - b + (c > 0) + noise / 4


def labelled(label_of):
    def data(n_rows, seed):
        rows, scores = table(n_rows, seed)
        return rows, label_of(scores).tolist()

    return data


def points(n_rows, seed):
    rng = np.random.default_rng(seed)
    return ((rng.normal(size=(n_rows, 2)) + 6 * rng.integers(3, size=(n_rows, 1))).tolist(),)


def lines(label_of):
    def data(n_rows, seed):
        each = zip(*labelled(label_of)(n_rows, seed), strict=True)
        return ([f"{y} |n a:{x['a'] / 10 - 50} b:{x['b'] or 0} |c {x['c']}" for x, y in each],)

    return data


def series(n_rows, seed):
    noise = np.random.default_rng(seed).normal(size=n_rows + 2)
    return ((20 + noise[2:] + 0.6 * noise[1:-1] + 0.3 * noise[:-2]).tolist(),)


def probabilities(model, X, *_):
    return model.predict_proba(X)


def predictions(model, X, *_):
    return model.predict(X)


BAD = {"a": np.inf, "b": 0.0, "c": "new"}
TWO_CLASSES = Task(labelled(lambda s: np.where(s > 0.5, "yes", "no")), probabilities, (BAD, "new"))
CLASSES = Task(labelled(lambda s: np.digitize(s, [0, 1])), probabilities, (BAD, 7))
QUANTITIES = Task(labelled(lambda s: 100 + 20 * s), predictions, (BAD, 1e4))
COUNTS = Task(labelled(lambda s: np.exp(1 + s / 2).round()), predictions, (BAD, 1e4))
POINTS = Task(points, lambda model, X: model.transform(X), ([np.inf, 0.0],))
ROWS = Task(lambda *args: table(*args)[:1], lambda model, X: model.anomaly_score(X), (BAD,))
LINES = Task(lines(lambda s: s), predictions, ("1 |n a:1,5",), False)
CLASS_LINES = Task(lines(lambda s: 1 + np.digitize(s, [0, 1])), probabilities, ("4 |n a:1",), False)
SERIES = Task(series, lambda model, _: model.forecast(3).mean, (np.inf,), False)

ONLINE, EXACT = ("adaptive", "sgd", "ftrl", "coin"), ("lbfgs", "newton")


def needs_sample(model):
    return model.optimizer in EXACT or bool(model.kernel)


def classifier(task=TWO_CLASSES, **params):
    model = sl.LinearClassifier(bits=12, **params)
    return Entry(model, task, fits_one_class=False, only_fits=needs_sample(model))


def regressor(task=QUANTITIES, **params):
    model = sl.LinearRegressor(bits=12, **params)
    return Entry(model, task, only_fits=needs_sample(model))


def vw(task, flags):
    return Entry(VWModel(f"-b 12 {flags}"), task, keeps_rows_before_a_bad_one=True)


def trees(kind, task, **params):
    return Entry(kind(max_leaves=8, **params), task)


LEARNERS = {
    **{f"classifier-{name}": classifier(optimizer=name) for name in ONLINE + EXACT},
    **{f"regressor-{name}": regressor(optimizer=name) for name in ("adaptive", *EXACT)},
    **{f"regressor-{name}": regressor(optimizer=name, passes=20) for name in ONLINE[1:]},
    "classifier-balanced": classifier(class_weight="balanced", cross=["c:a"]),
    "multiclass": classifier(CLASSES),
    "regressor-penalised": regressor(l1=1e-4, l2=1e-4, passes=3),
    "regressor-poisson": regressor(COUNTS, loss="poisson", passes=20),
    "classifier-kernel": classifier(CLASSES, kernel="rbf", loss="hinge", landmarks=70),
    "regressor-kernel": regressor(kernel="rbf", landmarks=70),
    "auto-classifier": Entry(sl.AutoClassifier(), CLASSES, fits_one_class=False),
    "auto-regressor": Entry(sl.AutoRegressor(), QUANTITIES),
    "vw": vw(LINES, "-q nc"),
    "vw-penalised": vw(LINES, "--sgd --l1 1e-4 --l2 1e-4"),
    "vw-oaa": vw(CLASS_LINES, "--oaa 3 --loss_function logistic --coin"),
    "factor-classifier": Entry(sl.FactorClassifier(rank=4), TWO_CLASSES, fits_one_class=False),
    "factor-regressor": Entry(sl.FactorRegressor(rank=20), QUANTITIES),
    "neural-classifier": Entry(sl.NeuralClassifier(units=8), CLASSES, fits_one_class=False),
    "neural-regressor": Entry(sl.NeuralRegressor(units=20, layers=3, rank=4), QUANTITIES),
    "bayes": Entry(sl.NaiveBayes(), CLASSES),
    "bayes-forgetting": Entry(sl.NaiveBayes(half_life=50), TWO_CLASSES),
    "tree-classifier": trees(sl.TreeClassifier, CLASSES),
    "tree-regressor": trees(sl.TreeRegressor, QUANTITIES),
    "forest-classifier": trees(sl.ForestClassifier, TWO_CLASSES, trees=5),
    "forest-regressor": trees(sl.ForestRegressor, QUANTITIES, trees=5),
    "boosting-classifier": trees(sl.BoostingClassifier, CLASSES, trees=8),
    "boosting-regressor": trees(sl.BoostingRegressor, QUANTITIES, trees=8),
    "neighbors-classifier": Entry(sl.NeighborsClassifier(window=300, sample_size=500), CLASSES),
    "neighbors-regressor": Entry(sl.NeighborsRegressor(window=300, sample_size=500), QUANTITIES),
    "online-forest-classifier": Entry(sl.OnlineForestClassifier(memory_mb=0.1), CLASSES),
    "online-forest-regressor": Entry(sl.OnlineForestRegressor(memory_mb=0.1), QUANTITIES),
    # Its file holds the means of groups of rows, in place of the rows.
    "kmeans": Entry(sl.KMeans(3, sample_size=200), POINTS, resuming=0.05),
    "kmeans-forgetting": Entry(
        sl.KMeans(3, sample_size=200, standardize=True, half_life=900), POINTS, resuming=0.05
    ),
    "anomalies": Entry(sl.AnomalyDetector(half_life=500), ROWS),
    "toy": Entry(SoftmaxClassifier(passes=1), CLASSES),
    "forecaster": Entry(sl.Forecaster(buffer_size=100), SERIES),
    "arima": Entry(sl.ARIMA((1, 0, 1), buffer_size=100), SERIES),
}
# One kind of file only holds other models, and a bandit has rewards in place of labels.
NOT_LEARNERS = {"arima-panel", "bandit"}
