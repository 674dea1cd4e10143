"""The metrics of `Metrics.report`, as the cells of a table."""

from typing import Any

from streamlearn.text import quoted

TITLES = {
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "auc": "AUC",
    "average_precision": "average precision",
    "precision": "precision",
    "recall": "recall",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}
MOST_SHOWN_CLASSES = 20


def metric_rows(report: dict[str, Any]) -> list[list[str]]:
    """Return a header, and a row for each metric beside that of a constant prediction."""

    def shown(key: str, value: float | None) -> str:
        return "" if value is None else f"{value:.6g}" if key in ("rmse", "mae") else f"{value:.4f}"

    rows = [
        [title, shown(key, report[key]), shown(key, report["baseline"].get(key))]
        for key, title in TITLES.items()
        if report.get(key) is not None
    ]
    return [["", "model", "constant"], *rows]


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
    if classes := report.get("classes"):
        two = len(classes) == 2
        title += f"; the positive class is {quoted(classes[1])}" if two else "; means over classes"
    return title
