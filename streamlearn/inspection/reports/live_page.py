"""The page of `train --report`: the figures of a live run, against time."""

from collections import deque
from datetime import UTC, datetime

from streamlearn.inspection.reports.charts import line_chart
from streamlearn.inspection.reports.page import Html, card, grid, page, paragraph, table
from streamlearn.training.monitor import LiveMetrics

MOST_POINTS, MOST_EVENTS = 400, 100
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_CHARTS = {
    "Loss": {"recent": "recent_loss", "a constant's": "recent_baseline_loss", "overall": "loss"},
    "AUC and accuracy": {"AUC": "recent_auc", "accuracy": "recent_accuracy"},
    "Means": {"prediction": "recent_mean_prediction", "label": "recent_mean_label"},
    "Rows a second": {"rows a second": "rows_per_second"},
    "Skipped rows": {"skipped": "skipped_rows"},
}


class History:
    """Evenly thinned figures of a run of any length, and its latest events.

    Attributes
    ----------
    points : list of LiveMetrics
        The last is the latest.
    events : deque of (LiveMetrics, str)
    """

    def __init__(self) -> None:
        self.points: list[LiveMetrics] = []
        self.events: deque[tuple[LiveMetrics, str]] = deque(maxlen=MOST_EVENTS)
        self._n_added, self._step = 0, 1

    def add(self, figures: LiveMetrics) -> None:
        if self.points:
            self.events.extend((figures, text) for text in _events(self.points[-1], figures))
            if (self._n_added - 1) % self._step:  # it was kept only as the latest
                self.points.pop()
        if len(self.points) >= MOST_POINTS:
            self.points, self._step = self.points[::2], 2 * self._step
        self.points.append(figures)
        self._n_added += 1


def _events(before: LiveMetrics, after: LiveMetrics) -> list[str]:
    if after.rows < before.rows:
        return ["A new run began"]
    was, now = before.drifted_columns, after.drifted_columns
    return [
        *["The loss rose"] * (after.changes > before.changes),
        *(f"{name} moved: {why.replace('_', ' ')}" for name, why in now.items() if name not in was),
        *(f"{name} is back as in training" for name in was if name not in now),
    ]


def _clock(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")


def _charts(points: list[LiveMetrics]) -> list[Html]:
    span = points[-1].time - points[0].time
    unit = next((name for name, length in _UNITS.items() if span >= 2 * length), "seconds")
    cards = []
    for title, names in _CHARTS.items():
        series = {}
        for shown, name in names.items():
            if known := [point for point in points if getattr(point, name) is not None]:
                times = [(point.time - points[0].time) / _UNITS[unit] for point in known]
                series[shown] = times, [getattr(point, name) for point in known]
        if any(any(values) for _, values in series.values()):
            cards.append(card(title, line_chart(series, unit, title)))
    return cards


def live_page(history: History) -> bytes:
    first, last = history.points[0], history.points[-1]
    now = [
        (name.replace("_", " "), f"{value:,}" if isinstance(value, int) else f"{value:,.5g}")
        for name, value in (vars(last) | (last.late_labels or {})).items()
        if isinstance(value, int | float) and name != "time"
    ]
    events = [(_clock(at.time), f"{at.rows:,}", text) for at, text in reversed(history.events)]
    happened = table(["Time", "Row", "Event"], events, [2]) if events else paragraph("None.")
    return page(
        "A live run",
        paragraph(f"From {_clock(first.time)} to {_clock(last.time)}."),
        grid([*_charts(history.points), card("Now", table([], now))]),
        card("Changes", happened),
    )
