"""The figures of `Metrics.report`, as text."""

from typing import Any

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


def figure_lines(report: dict[str, Any]) -> list[str]:
    """Each figure, beside that of always giving the same answer."""

    def shown(key: str, value: float | None) -> str:
        return "" if value is None else f"{value:.6g}" if key in ("rmse", "mae") else f"{value:.4f}"

    rows = [
        [title, shown(key, report[key]), shown(key, report["baseline"].get(key))]
        for key, title in TITLES.items()
        if report.get(key) is not None
    ]
    return _aligned([["", "model", "constant"], *rows])


def confusion_lines(classes: list[str], confusion: list[list[float]]) -> list[str]:
    if len(classes) > MOST_SHOWN_CLASSES:
        return ["For the confusion matrix of so many classes, pass --json."]
    names = [name[:40] if name.isprintable() else repr(name[:40]) for name in classes]
    numbered = sum(map(len, names)) > 60
    tops = [f"({number})" for number in range(1, len(names) + 1)] if numbered else names
    sides = [f"{top} {name}" for top, name in zip(tops, names, strict=True)] if numbered else names
    rows = [[s, *(f"{n:,.0f}" for n in row)] for s, row in zip(sides, confusion, strict=True)]
    return _aligned([["true \\ predicted", *tops], *rows])


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([title.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for title, *cells in rows
    ]
