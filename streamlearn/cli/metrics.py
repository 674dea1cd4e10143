"""The figures of `Metrics.report`, as text."""

from typing import Any

from streamlearn.inspection.reports.metrics import MOST_SHOWN_CLASSES, confusion_rows, metric_rows
from streamlearn.inspection.reports.text import aligned


def metric_lines(report: dict[str, Any]) -> list[str]:
    return aligned(metric_rows(report))


def confusion_lines(classes: list[str], confusion: list[list[float]]) -> list[str]:
    if len(classes) > MOST_SHOWN_CLASSES:
        return ["For the confusion matrix of so many classes, pass --json."]
    return aligned(confusion_rows(classes, confusion))
