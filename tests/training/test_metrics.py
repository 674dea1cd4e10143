import numpy as np
import pytest
from sklearn import metrics as exact

from streamlearn.training.metrics import ClassMetrics, ErrorMetrics, Ranking


def report(metrics, *arrays):
    for rows in np.array_split(np.arange(len(arrays[0])), 7):
        metrics.update(*(array[rows] for array in arrays))
    return metrics.report()


@pytest.mark.parametrize("n_classes", [2, 4])
def test_class_figures_equal_scikit_learns(n_classes):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.ones(n_classes), 40)[rng.integers(40, size=2000)]  # with ties
    y = (rng.random((2000, 1)) > probabilities.cumsum(axis=1)).sum(axis=1)
    weights = rng.random(2000)
    ours = report(ClassMetrics(), y.astype(float), probabilities, weights)
    chosen, weighted = probabilities.argmax(axis=1), {"sample_weight": weights}
    ranked = (y, probabilities[:, 1]) if n_classes == 2 else (np.eye(n_classes)[y], probabilities)
    average = "binary" if n_classes == 2 else "macro"
    expected = {
        "accuracy": exact.accuracy_score(y, chosen, **weighted),
        "log_loss": exact.log_loss(y, probabilities, **weighted),
        "auc": exact.roc_auc_score(*ranked, **weighted),
        "average_precision": exact.average_precision_score(*ranked, **weighted),
        "precision": exact.precision_score(y, chosen, average=average, **weighted),
        "recall": exact.recall_score(y, chosen, average=average, **weighted),
    }
    assert {key: ours[key] for key in expected} == pytest.approx(expected)
    np.testing.assert_allclose(ours["confusion"], exact.confusion_matrix(y, chosen, **weighted))


@pytest.mark.parametrize("shape", ["spread", "narrow", "sorted", "rare", "tied"])
def test_auc_stays_within_1e_4_when_scores_are_merged(shape):
    rng = np.random.default_rng(1)
    scores = rng.normal(size=300_000)
    positive = rng.logistic(size=len(scores)) < scores - (7 if shape == "rare" else 0)
    if shape == "narrow":
        scores = 0.5 + 1e-9 * scores
    elif shape == "tied":
        scores[np.abs(scores) < 0.5] = 0
    elif shape == "sorted":
        scores, positive = scores[np.argsort(positive)], np.sort(positive)
    ranking = Ranking(capacity=1 << 14)  # the least that any class gets
    for rows in np.array_split(np.arange(len(scores)), 60):
        ranking.update(scores[rows], positive[rows], np.ones(len(rows)))
    assert ranking.result()[0] == pytest.approx(exact.roc_auc_score(positive, scores), abs=1e-4)
    assert ranking.negatives.size <= 1 << 14


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e200)])
def test_error_figures_equal_scikit_learns_at_any_scale(offset, scale):
    y, noise, weights = np.random.default_rng(2).random((3, 1000))
    ours = report(ErrorMetrics(), offset + scale * y, offset + scale * (y + noise / 9), weights)
    arrays, weighted = (y, y + noise / 9), {"sample_weight": weights}
    assert [ours["rmse"] / scale, ours["mae"] / scale, ours["r2"]] == pytest.approx(
        [
            exact.root_mean_squared_error(*arrays, **weighted),
            exact.mean_absolute_error(*arrays, **weighted),
            exact.r2_score(*arrays, **weighted),
        ],
        rel=1e-5,  # the offset leaves seven digits
    )


@pytest.mark.parametrize("classify", [True, False])
def test_metrics_of_parts_add_up_to_those_of_the_whole(classify):
    rng = np.random.default_rng(0)
    labels = np.sort(rng.integers(3, size=900)).astype(float)
    predictions = rng.dirichlet([1, 1, 1], 900) if classify else rng.normal(size=900)
    weights, new = rng.random(900), ClassMetrics if classify else ErrorMetrics
    whole, total = new(), new()
    whole.update(labels, predictions, weights)
    for rows in np.split(np.arange(900), [0, 200, 700]):
        part = new()
        part.update(labels[rows], predictions[rows], weights[rows])
        total.add(part)
    expected = whole.report()
    for name, value in total.report().items():
        assert value == pytest.approx(
            np.array(expected[name]) if name == "confusion" else expected[name]
        )
