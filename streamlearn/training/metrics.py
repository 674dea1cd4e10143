"""How good predictions are, in constant memory. Rows count by their weights."""

import math
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.features.targets import Classes, Target
from streamlearn.io.block import Floats
from streamlearn.training.intervals import HeldOut

MIN_PROBABILITY = 1e-15
RANKED_SCORES = 1 << 19  # kept exactly, over all classes, before close ones are merged
MOST_RANKED_CLASSES = 100
MOST_CONFUSED_CLASSES = 1000
CURVE_POINTS, CALIBRATION_GROUPS = 400, 10


class Metrics(Protocol):
    rows: int
    held_out: HeldOut | None  # some of the rows, if intervals are to be fitted to them

    def update(self, labels: Floats, predictions: Floats, weights: Floats) -> None: ...
    def add(self, other: Self) -> Self:
        """Take in the figures of other rows, with the same class numbers. Returns itself."""

    @property
    def loss(self) -> float:
        """Log loss, or root mean squared error."""

    def report(self) -> dict[str, Any]:
        """Every figure by name, and under "baseline" those of the best constant."""


class _Scores:
    """Weighted scores. Past `capacity`, each run of light neighbours becomes its mean."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._parts = [np.zeros((2, 0))]
        self.size = 0

    def add(self, scores: Floats, weights: Floats) -> None:
        self._parts.append(np.array([scores, weights])[:, weights > 0])
        self.size += len(scores)
        if self.size > self.capacity:
            scores, weights = self.distinct()
            shares = weights * (self.capacity / 4 / (weights.sum() or 1))
            starts = np.diff(np.floor(np.cumsum(shares)), prepend=-1) > 0
            starts[1:] |= shares[:-1] > 1  # a heavy tie keeps its exact score
            first, run = np.flatnonzero(starts), np.cumsum(starts) - 1
            totals = np.bincount(run, weights)
            offsets = np.bincount(run, weights * (scores - scores[first][run])) / totals
            self._parts, self.size = [np.array([scores[first] + offsets, totals])], len(first)

    def distinct(self) -> tuple[Floats, Floats]:
        """The scores in ascending order, and the weight at each."""
        scores, weights = np.concatenate(self._parts, axis=1)
        order = np.argsort(scores)
        starts = np.diff(scores[order], prepend=-np.inf) > 0
        return scores[order][starts], np.bincount(np.cumsum(starts) - 1, weights[order])  # type: ignore[return-value]


class Curves(NamedTuple):
    share: float  # of rows that are positive
    false_rates: Floats  # these three are by falling threshold
    recalls: Floats
    precisions: Floats
    predicted: Floats  # the mean score in each group of close scores
    observed: Floats  # and the share of the group that is positive


class Decision(NamedTuple):
    """How one of two classes is chosen, and what is asked about that choice.

    Attributes
    ----------
    positive : int
        The number of the positive class.
    name : str or None
        Its name, for the report.
    threshold : float or None
        The least probability at which it is chosen. None chooses the likelier class.
    precision, false_positive_rate : float or None
        The report gives the highest recall within each of these bounds, and its threshold.
    """

    positive: int = 1
    name: str | None = None
    threshold: float | None = None
    precision: float | None = None
    false_positive_rate: float | None = None

    def chosen(self, probabilities: Floats) -> NDArray[np.bool_]:
        """Return whether class number 1 is chosen for each row."""
        if self.threshold is None:
            return probabilities[:, 1] > probabilities[:, 0]
        return np.equal(probabilities[:, self.positive] >= self.threshold, self.positive == 1)


class Ranking:
    """AUC and average precision: exact up to `capacity` rows of each kind, and close after."""

    def __init__(self, capacity: int) -> None:
        self.positives, self.negatives = _Scores(capacity), _Scores(capacity)

    def update(self, scores: Floats, positive: NDArray[np.bool_], weights: Floats) -> None:
        self.positives.add(scores[positive], weights[positive])
        self.negatives.add(scores[~positive], weights[~positive])

    def result(self) -> tuple[float, float] | None:
        (scores, positives), (others, negatives) = (
            self.positives.distinct(),
            self.negatives.distinct(),
        )
        if not len(scores) or not len(others):
            return None
        sums = np.append(0, np.cumsum(negatives))
        below, up_to = sums[others.searchsorted(scores)], sums[others.searchsorted(scores, "right")]
        hits = np.cumsum(positives[::-1])[::-1]
        auc = (positives * (below + up_to) / 2).sum() / (hits[0] * sums[-1])
        precisions = hits / (hits + (sums[-1] - below))
        return float(auc), float((positives * precisions).sum() / hits[0])

    def _by_score(self) -> tuple[Floats, Floats, Floats] | None:
        """The scores in ascending order, and the weights of positives and of negatives at each."""
        kinds = self.positives.distinct(), self.negatives.distinct()
        if not all(len(scores) for scores, _ in kinds):
            return None
        scores = np.union1d(kinds[0][0], kinds[1][0])
        positives, negatives = (
            np.bincount(scores.searchsorted(s), w, len(scores)) for s, w in kinds
        )
        return scores, positives, negatives  # type: ignore[return-value]

    def best_recall(
        self, precision: float = 0, false_positive_rate: float = 1
    ) -> tuple[float, float | None] | None:
        """The highest recall within these bounds, and the highest threshold that gives it."""
        if not (found := self._by_score()):
            return None
        scores, positives, negatives = (each[::-1] for each in found)
        hits, misses = np.cumsum(positives), np.cumsum(negatives)
        is_within = hits / (hits + misses) >= precision
        is_within &= misses / misses[-1] <= false_positive_rate
        recalls = hits / hits[-1] * is_within
        best = recalls.argmax()
        return float(recalls[best]), float(scores[best]) if recalls[best] else None

    def curves(self) -> Curves | None:
        """ROC and precision at evenly spaced points of the ROC curve, and calibration."""
        if not (found := self._by_score()):
            return None
        scores, positives, negatives = found
        hits, misses = np.cumsum(positives[::-1]), np.cumsum(negatives[::-1])
        length = hits / hits[-1] + misses / misses[-1]
        ends = length.searchsorted(np.linspace(0, 2, CURVE_POINTS))
        at = np.union1d(ends, np.maximum(ends - 1, 0))  # both ends of a tie's straight line
        precisions = hits[at] / (hits + misses)[at]
        # Groups are cut along the same curve, so that rare positives get their share of them.
        groups = (np.append(0, length[:-1]) * CALIBRATION_GROUPS / 2).astype(np.intp)[::-1]
        weights = positives + negatives
        sums = np.array([np.bincount(groups, w) for w in (weights, weights * scores, positives)])
        totals, scored, observed = sums[:, sums[0] > 0]
        return Curves(
            float(hits[-1] / weights.sum()),
            np.append(0, misses[at] / misses[-1]),
            np.append(0, hits[at] / hits[-1]),
            np.append(precisions[0], precisions),
            scored / totals,
            observed / totals,
        )


class ClassMetrics:
    """Takes class numbers and a matrix of probabilities, whose width may grow.

    With two classes, precision, recall and ranking are of the positive one; with more, they are
    averages over the classes.
    """

    held_out: HeldOut | None = None

    def __init__(
        self, detailed: bool = True, decision: Decision | None = None, capacity: int = RANKED_SCORES
    ) -> None:
        self.rows, self._decision, self._capacity = 0, decision or Decision(), capacity
        self._detailed = detailed  # whether to pay for ranking and confusion
        self._log_loss = self._positive_sum = 0.0
        self._counts = np.zeros((3, 0))  # by class: true, predicted, and both
        self._confusion = np.zeros((0, 0))
        self.rankings: dict[int, Ranking] = {}

    def update(self, labels: Floats, predictions: Floats, weights: Floats) -> None:
        if not len(labels):
            return
        truth, width = labels.astype(np.intp), predictions.shape[1]
        chosen = self._decision.chosen(predictions) if width == 2 else predictions.argmax(axis=1)
        given = predictions[np.arange(len(truth)), truth]
        self.rows += len(truth)
        self._log_loss -= float((weights * np.log(np.maximum(given, MIN_PROBABILITY))).sum())
        if more := width - self._counts.shape[1]:
            self._counts = np.pad(self._counts, [(0, 0), (0, more)])
        self._counts[0] += np.bincount(truth, weights, width)
        self._counts[2] += np.bincount(truth, weights * (truth == chosen), width)
        if not self._detailed:
            return
        self._counts[1] += np.bincount(chosen, weights, width)
        if width <= MOST_CONFUSED_CLASSES:
            pairs = np.bincount(truth * width + chosen, weights, width**2).reshape(width, width)
            self._confusion = np.pad(self._confusion, (0, more)) + pairs
        ranked = range(width if width <= MOST_RANKED_CLASSES else 0)
        if width == 2:
            ranked = range(positive := self._decision.positive, positive + 1)
            self._positive_sum += float((weights * predictions[:, positive]).sum())
        for number in ranked:
            ranking = self.rankings.setdefault(
                number, Ranking(max(self._capacity // len(ranked), 1 << 14))
            )
            ranking.update(predictions[:, number], truth == number, weights)

    def add(self, other: Self) -> Self:
        self.rows, self._log_loss = self.rows + other.rows, self._log_loss + other._log_loss
        self._positive_sum += other._positive_sum
        self._counts = _padded_sum(self._counts, other._counts)
        self._confusion = _padded_sum(self._confusion, other._confusion)
        for number, theirs in other.rankings.items():
            ours = self.rankings.setdefault(number, Ranking(theirs.positives.capacity))
            ours.positives.add(*theirs.positives.distinct())
            ours.negatives.add(*theirs.negatives.distinct())
        return self

    @property
    def loss(self) -> float:
        return self._log_loss / (float(self._counts[0].sum()) or math.nan)

    def report(self) -> dict[str, Any]:
        true, predicted, both = self._counts
        shares = true[true > 0] / true.sum()
        report = {"rows": self.rows, "accuracy": both.sum() / true.sum(), "log_loss": self.loss}
        if self._detailed:
            results = [result for r in self.rankings.values() if (result := r.result())]
            auc, precision = np.mean(results, axis=0).tolist() if results else (None, None)
            counted = (
                [self._decision.positive] if len(true) == 2 else np.flatnonzero(true + predicted)
            )
            report |= {
                "auc": auc,
                "average_precision": precision,
                "precision": np.mean(both[counted] / np.maximum(predicted[counted], 1e-300)),
                "recall": np.mean(both[counted] / np.maximum(true[counted], 1e-300)),
                "confusion": [
                    [int(n) if n.is_integer() else n for n in row]
                    for row in self._confusion.tolist()
                ],
            }
            report |= self._of_positive() if len(true) == 2 else {}
        entropy = abs((shares * np.log(shares)).sum())
        return report | {"baseline": {"accuracy": shares.max(), "log_loss": entropy}}

    def _of_positive(self) -> dict[str, Any]:
        decision, true = self._decision, self._counts[0]
        report: dict[str, Any] = {
            "positive": decision.name,
            "mean_prediction": self._positive_sum / true.sum(),
            "mean_label": true[decision.positive] / true.sum(),
        }
        if decision.threshold is not None:
            report["threshold"] = decision.threshold
        ranking = self.rankings[decision.positive]
        for name in "precision", "false_positive_rate":
            if (value := getattr(decision, name)) is not None:
                recall, threshold = ranking.best_recall(**{name: value}) or (None, None)
                report[f"at_{name}"] = {name: value, "recall": recall, "threshold": threshold}
        return report


def _padded_sum(a: Floats, b: Floats) -> Floats:
    total = np.zeros(np.maximum(a.shape, b.shape))
    for part in a, b:
        total[: part.shape[0], : part.shape[1]] += part
    return total


class ErrorMetrics:
    """Errors of a regression. Sums are in units of the first labels, lest squares overflow.

    Predictions of a `quantile` also get their pinball loss, and the share of labels they cover.
    """

    held_out: HeldOut | None = None

    def __init__(self, quantile: float | None = None) -> None:
        self.rows, self._quantile = 0, quantile
        self._scale = 1.0
        self._weight = self._squared = self._absolute = self._mean = self._spread = 0.0
        self._signed = self._covered = 0.0

    def update(self, labels: Floats, predictions: Floats, weights: Floats) -> None:
        self.rows += len(labels)
        if not (weight := float(weights.sum())):
            return
        if not self._weight:
            self._scale = float(np.abs(labels).max()) or 1.0
        errors, labels = (predictions - labels) / self._scale, labels / self._scale
        self._squared += float((weights * errors**2).sum())
        self._absolute += float((weights * np.abs(errors)).sum())
        self._signed += float((weights * errors).sum())
        if self._quantile:
            self._covered += float(weights[errors >= 0].sum())
        mean = float((weights * labels).sum()) / weight
        self._pool(weight, mean, float((weights * (labels - mean) ** 2).sum()))

    def add(self, other: Self) -> Self:
        self.rows += other.rows
        if self.held_out and other.held_out:
            self.held_out.add(other.held_out)
        if other._weight:
            self._scale = self._scale if self._weight else other._scale
            unit = other._scale / self._scale
            self._squared += other._squared * unit * unit
            self._absolute += other._absolute * unit
            self._signed += other._signed * unit
            self._covered += other._covered
            self._pool(other._weight, other._mean * unit, other._spread * unit * unit)
        return self

    def _pool(self, weight: float, mean: float, spread: float) -> None:
        """Chan, Golub and LeVeque's update, which keeps its precision far from zero."""
        shift, total = mean - self._mean, self._weight + weight
        self._spread += spread
        self._spread += shift**2 * self._weight * weight / total
        self._mean, self._weight = self._mean + shift * weight / total, total

    @property
    def loss(self) -> float:
        return self._scale * math.sqrt(self._squared / (self._weight or math.nan))

    def report(self) -> dict[str, Any]:
        of_quantile = {}
        if self._quantile:
            pinball = self._absolute / 2 + (0.5 - self._quantile) * self._signed
            of_quantile["pinball_loss"] = self._scale * pinball / self._weight
            of_quantile["coverage"] = self._covered / self._weight
        return {
            "rows": self.rows,
            **of_quantile,
            "rmse": self.loss,
            "mae": self._scale * self._absolute / self._weight,
            "r2": 1 - self._squared / self._spread if self._spread else None,
            "mean_prediction": self._scale * (self._mean + self._signed / self._weight),
            "mean_label": self._scale * self._mean,
            "baseline": {"rmse": self._scale * math.sqrt(self._spread / self._weight)},
        }


def new_metrics(target: Target, detailed: bool = True, quantile: float | None = None) -> Metrics:
    if isinstance(target, Classes):
        return ClassMetrics(detailed, Decision(target.positive, target.positive_name))
    return ErrorMetrics(quantile)


def row_losses(labels: Floats, predictions: Floats) -> Floats:
    """Return each row's squared error or, given a probability for each class, its log loss."""
    if predictions.ndim == 1:
        return np.minimum(np.abs(predictions - labels), 1e140) ** 2
    given = predictions[np.arange(len(labels)), labels.astype(np.intp)]
    return -np.log(np.maximum(given, MIN_PROBABILITY))


def figures_of(metrics: Metrics) -> dict[str, Any] | None:
    """Its report, unless no row with a weight was measured."""
    return None if math.isnan(metrics.loss) else metrics.report()
