"""The metrics of `Metrics.report`, as the cells of a table."""

from decimal import ROUND_FLOOR, Context
from typing import Any

from streamlearn.messages import printable, quoted

TITLES = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "pinball_loss": "pinball loss",
    "coverage": "coverage",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "mean_prediction": "mean prediction",
    "mean_label": "mean label",
}
MOST_SHOWN_CLASSES = 20
_SIX_DIGITS_DOWN = Context(6, ROUND_FLOOR)
BOUNDS = {"precision": "precision", "false_positive_rate": "false positive rate"}


def _shown(key: str, value: float | None) -> str:
    has_units = key in ("pinball_loss", "rmse", "mae", "mean_prediction", "mean_label")
    return "" if value is None else f"{value:.6g}" if has_units else f"{value:.4f}"


def metric_rows(report: dict[str, Any]) -> list[list[str]]:
    """Return a header, and a row for each metric beside that of a constant prediction."""
    rows = [
        [title, _shown(key, report[key]), _shown(key, report["baseline"].get(key))]
        for key, title in TITLES.items()
        if report.get(key) is not None
    ]
    for key, title in BOUNDS.items():
        if (found := report.get(f"at_{key}")) and found["recall"] is not None:
            # Rounded down, so that the row with this very score is still chosen.
            least = (
                found["threshold"] and f"{_SIX_DIGITS_DOWN.create_decimal(found['threshold']):g}"
            )
            rows.append(
                [f"recall at {title} {found[key]:g}", _shown("recall", found["recall"]), ""]
            )
            rows.append(["  its threshold", "none" if least is None else str(least), ""])
    return [["", "model", "constant"], *rows]


def group_rows(report: dict[str, Any]) -> list[list[str]]:
    """Return a header, and a row of metrics for each value of the column that `by` names."""
    groups = report["groups"]
    keys = [key for key in TITLES if any(each.get(key) is not None for each in groups.values())]
    rows = [
        [printable(name[:40]) or "(missing)", f"{each['rows']:,}"]
        + [_shown(key, each.get(key)) for key in keys]
        for name, each in groups.items()
    ]
    return [[printable(report["by"]), "rows", *map(TITLES.__getitem__, keys)], *rows]


def confusion_rows(classes: list[str], confusion: list[list[float]]) -> list[list[str]]:
    names = [name[:40] for name in classes]
    numbered = sum(map(len, names)) > 60
    tops = [f"({number})" for number in range(1, len(names) + 1)] if numbered else names
    sides = [f"{top} {name}" for top, name in zip(tops, names, strict=True)] if numbered else names
    rows = [[s, *(f"{n:,.0f}" for n in row)] for s, row in zip(sides, confusion, strict=True)]
    return [["true \\ predicted", *tops], *rows]


def rows_measured(report: dict[str, Any]) -> str:
    title = f"{report['rows']:,} rows"
    if report["unlabelled_rows"]:
        title += f", and {report['unlabelled_rows']:,} without a label"
    if positive := report.get("positive"):
        title += f"; the positive class is {quoted(positive)}"
    elif report.get("classes"):
        title += "; means over classes"
    if "threshold" in report:
        title += f", chosen from a probability of {report['threshold']:g}"
    return title
