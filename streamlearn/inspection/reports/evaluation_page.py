"""The page of `evaluate --report`."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import Any, Self

import numpy as np

from streamlearn.errors import SettingsError
from streamlearn.inspection.reports.charts import COLOURS, histogram, line_chart
from streamlearn.inspection.reports.metrics import (
    MOST_SHOWN_CLASSES,
    confusion_rows,
    group_rows,
    metric_rows,
    rows_measured,
)
from streamlearn.inspection.reports.page import (
    Html,
    bar,
    card,
    grid,
    page,
    paragraph,
    shaded,
    table,
)
from streamlearn.io.block import Floats
from streamlearn.messages import quoted
from streamlearn.models.base.estimator import Estimator
from streamlearn.models.base.explaining import Explainable, Explanation, Feature
from streamlearn.models.base.table import TableEstimator
from streamlearn.training.curve import Curve
from streamlearn.training.metrics import ClassMetrics, ErrorMetrics, Metrics

SAMPLED_ROWS, DRAWN_ROWS, TOP_FEATURES = 20_000, 1000, 20
DIAGONAL = [(0, 0), (1, 1)]


def evaluation_page(
    model: Estimator, source_name: str, metrics: Metrics, figures: dict[str, Any]
) -> bytes:
    header, *rows = metric_rows(figures)
    cards, wide = [card("Figures", table(header, rows))], list[Html]()
    if "groups" in figures:
        header, *rows = group_rows(figures)
        wide.append(card(f"By {figures['by']}", table(header, rows)))
    if isinstance(metrics, ClassMetrics):
        classes = figures["classes"]
        cards += _rankings(metrics, classes, figures["log_loss"] is not None)
        (cards if len(classes) <= 3 else wide).append(_confusion(classes, figures["confusion"]))
    if isinstance(metrics, Residuals):
        cards += metrics.cards()
    if isinstance(model, Explainable):
        cards += _learning(model.learner.curve, "log loss" if model.is_classifier else "RMSE")
        with suppress(SettingsError):  # it kept no names
            wide += _importance(model.explanation(model.explainer(), TOP_FEATURES))
    about = type(model).__name__
    if isinstance(model, TableEstimator):
        about += f" for {quoted(model.schema_.label or '')}"
    about += f": {rows_measured(figures)}"
    if figures["skipped_rows"]:
        about += f"; {figures['skipped_rows']:,} bad rows were skipped"
    title = f"Evaluation on {PurePath(source_name).name}"
    return page(title, paragraph(about), grid(cards), *wide)


class Residuals(ErrorMetrics):
    """Also keeps a random sample of the rows, drawn by weight (Efraimidis and Spirakis 2006)."""

    def __init__(self, quantile: float | None = None) -> None:
        super().__init__(quantile)
        self._random, self._sample = np.random.default_rng(0), np.zeros((3, 0))

    def update(self, labels: Floats, predictions: Floats, weights: Floats) -> None:
        super().update(labels, predictions, weights)
        with np.errstate(all="ignore"):
            rows = np.array(
                [self._random.exponential(size=len(labels)) / weights, predictions, labels]
            )
        self._draw_from(rows)

    def add(self, other: Self) -> Self:
        self._draw_from(other._sample)
        return super().add(other)

    def _draw_from(self, rows: Floats) -> None:
        worst = self._sample[0, -1] if self._sample.shape[1] == SAMPLED_ROWS else np.inf
        rows = np.c_[self._sample, rows[:, (rows[0] < worst) & np.isfinite(rows[1])]]
        self._sample = rows[:, np.argsort(rows[0], kind="stable")[:SAMPLED_ROWS]]

    def cards(self) -> Iterator[Html]:
        def drawn(most: int) -> Html:
            return paragraph(f"A random {most:,} of the rows." * (self.rows > most))

        _, predicted, actual = self._sample[:, :DRAWN_ROWS]
        ends = predicted.min(), predicted.max()
        for title, name, values, guide in (
            ("Predictions", "actual", actual, [(end, end) for end in ends]),
            ("Residuals", "actual - predicted", actual - predicted, [(end, 0) for end in ends]),
        ):
            dots = {name: (predicted, values)}
            chart = line_chart(dots, "predicted", name, guide=guide, joined=False)
            yield card(title, chart, drawn(DRAWN_ROWS))
        residuals = self._sample[2] - self._sample[1]
        margin = 1e-6 * np.abs(residuals).max() or 0.5  # so that equal residuals have a range
        counts, edges = np.histogram(
            residuals, 30, (min(residuals) - margin, max(residuals) + margin)
        )
        chart = histogram(edges.tolist(), counts.tolist(), "actual - predicted", height=250)
        yield card("Spread of residuals", chart, drawn(SAMPLED_ROWS))


def _rankings(metrics: ClassMetrics, classes: list[str], are_probabilities: bool) -> Iterator[Html]:
    found = {k: curves for k, ranking in metrics.rankings.items() if (curves := ranking.curves())}
    commonest = sorted(found, key=lambda k: -found[k].share)[:COLOURS]
    if not (each := {classes[k]: found[k] for k in sorted(commonest)}):
        return
    note = "Each class against the rest." * (len(classes) > 2)
    note += f" The {COLOURS} commonest are drawn." * (len(found) > COLOURS)
    roc = {name: (c.false_rates, c.recalls) for name, c in each.items()}
    chart = line_chart(roc, "false positive rate", "recall", guide=DIAGONAL, limits=DIAGONAL)
    yield card("ROC", chart, paragraph(note))
    precisions = {name: (c.recalls, c.precisions) for name, c in each.items()}
    chance = [(x, c.share) for c in each.values() for x in (0, 1) if len(each) == 1]
    chart = line_chart(precisions, "recall", "precision", guide=chance, limits=DIAGONAL)
    yield card("Precision and recall", chart)
    if not are_probabilities:
        return
    calibration = {name: (c.predicted, c.observed) for name, c in each.items()}
    top = max(max(*c.predicted, *c.observed) for c in each.values())
    chart = line_chart(calibration, "predicted probability", "observed", guide=[(0, 0), (top, top)])
    yield card("Calibration", chart, paragraph("Each point is a group of rows with close scores."))


def _confusion(classes: list[str], confusion: list[list[float]]) -> Html:
    if len(classes) <= MOST_SHOWN_CLASSES:
        header, *rows = confusion_rows(classes, confusion)
        for row, counts in zip(rows, confusion, strict=True):
            row[1:] = map(shaded, row[1:], np.divide(counts, sum(counts) or 1))
        return card("Confusion matrix", table(header, rows))
    mistakes = np.array(confusion or [[0]], float)
    np.fill_diagonal(mistakes, 0)
    worst = np.divmod(np.argsort(-mistakes, None, "stable")[:MOST_SHOWN_CLASSES], len(mistakes))
    pairs = [(a, b) for a, b in zip(*worst, strict=True) if mistakes[a, b]]
    rows = [[classes[a], classes[b], f"{mistakes[a, b]:,.0f}"] for a, b in pairs]
    shown = table(["true", "predicted", "rows"], rows, left=[1])
    return card("Commonest mistakes", shown if confusion else paragraph("Too many classes."))


def _learning(curve: Curve, loss: str) -> Iterator[Html]:
    if len(curve.descent) > 1:
        line = {"objective": (np.arange(len(curve.descent)) + 1, np.array(curve.descent))}
        note = paragraph("From training: the mean loss and the penalties, after each pass.")
        yield card("Learning curve", line_chart(line, "passes", "objective", log_x=True), note)
    if len(curve.rounds) > 1:
        line = {"held-out rows": (np.arange(len(curve.rounds)) + 1, np.array(curve.rounds))}
        note = paragraph("From training: the loss after each round of boosting.")
        yield card("Learning curve", line_chart(line, "rounds", loss), note)
    if not curve.spans:
        return
    rows, sums, weights = np.array(curve.spans).T
    losses = np.sqrt(sums / weights) if loss == "RMSE" else sums / weights
    split = max(int(rows.searchsorted(curve.repeats_after or np.inf, "right")), 1)
    lines = {"new rows": (rows[:split], losses[:split])}
    if split < len(rows):
        lines["rows seen before"] = rows[split - 1 :], losses[split - 1 :]
    note = paragraph("From training: each row was scored just before it was learnt.")
    yield card("Learning curve", line_chart(lines, "rows learnt", loss, log_x=True), note)


def _importance(explanation: Explanation) -> Iterator[Html]:
    note = "Importance is the standard deviation of what a feature or a column adds to the score."
    if explanation.features:
        yield card("Top features", _features(explanation.features), paragraph(note))
    if columns := list(explanation.columns.items())[:TOP_FEATURES]:
        rows = [[name, f"{v:.4g}", bar(v / (columns[0][1] or 1))] for name, v in columns]
        shown = table(["column", "importance", ""], rows)
        yield card("Top columns", shown, paragraph(note * (not explanation.features)))


def _features(features: list[Feature]) -> Html:
    features = sorted(features, key=lambda feature: -feature.importance)[:TOP_FEATURES]
    most, has_classes = features[0].importance or 1, features[0].label is not None
    rows = [
        [
            f.name,
            *[f.label or ""] * has_classes,
            f"{f.weight:.4g}",
            f"{f.importance:.4g}",
            bar(np.sign(f.weight) * f.importance / most),
        ]
        for f in features
    ]
    header = ["feature", *["class"] * has_classes, "weight", "importance", ""]
    return table(header, rows)
