"""Charts as inline SVG."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from streamlearn.inspection.reports.page import Html, tag

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 340, 54, 22, 8, 36
COLOURS = 8
Series = Mapping[str, tuple[Iterable[float], Iterable[float]]]


class _Axis:
    """Maps the range of `values` to the pixels from `start` to `end`."""

    def __init__(self, values: Sequence[float], start: float, end: float, log: bool = False):
        low, high = min(values, default=1), max(values, default=1)
        if high - low <= 1e-12 * abs(high):
            low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2
        self._warp: Callable[[float], float] = math.log10 if log else float
        self._low, self._high = self._warp(low), self._warp(high)
        self._start, self._end = start, end
        if log and high > 20 * low:
            powers = range(math.ceil(self._low), math.floor(self._high) + 1)
            self.ticks = [10.0**power for power in powers[:: len(powers) // 6 + 1]]
        else:
            unit = 10.0 ** math.floor(math.log10((high - low) / 5))
            step = next(unit * k for k in (1, 2, 5, 10) if (high - low) / (unit * k) <= 5)
            self.ticks = [i * step for i in range(math.ceil(low / step), int(high // step) + 2)]
            self.ticks = [tick for tick in self.ticks if tick <= high + step * 1e-6]

    def __call__(self, value: float) -> float:
        share = (self._warp(value) - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)


def _tick(value: float) -> str:
    for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if size <= abs(value) < 1e12 and value % (size / 10) == 0:
            return f"{value / size:.12g}{suffix}"
    return f"{value:.12g}"


def _frame(x: _Axis, y: _Axis, names: tuple[str, str], height: int, marks: list[Html]) -> Html:
    rules = "".join(f"M{LEFT} {y(tick)}H{WIDTH - RIGHT}" for tick in y.ticks)
    base, centred = height - BOTTOM, {"text_anchor": "middle"}
    step = 1 + max(map(len, map(_tick, x.ticks))) * len(x.ticks) // 36  # so that labels fit
    return tag(
        "svg",
        tag("path", d=rules, stroke="var(--rule)"),
        *(tag("text", _tick(t), x=x(t), y=base + 15, **centred) for t in x.ticks[::step]),
        *(tag("text", _tick(t), x=LEFT - 5, y=y(t) + 4, text_anchor="end") for t in y.ticks),
        tag("text", names[0], x=(LEFT + WIDTH - RIGHT) / 2, y=height - 4, **centred),
        tag("text", names[1], transform=f"translate(10 {base / 2}) rotate(-90)", **centred),
        *marks,
        viewBox=f"0 0 {WIDTH} {height}",
        role="img",
        aria_label=f"{names[1]} by {names[0]}",
    )


def line_chart(
    series: Series,
    x_name: str,
    y_name: str,
    log_x: bool = False,
    guide: Sequence[tuple[float, float]] = (),
    joined: bool = True,
    limits: Sequence[tuple[float, float]] = (),
) -> Html:
    """Draw series, each given as (xs, ys). The `guide` is a dashed line to compare them with.

    The axes reach as far as the `limits`, at least.
    """
    lines = {
        name: [(a, b) for a, b in zip(xs, ys, strict=True) if math.isfinite(a + b)]
        for name, (xs, ys) in series.items()
    }
    points, height = [*guide, *limits, *(point for line in lines.values() for point in line)], 250
    x = _Axis([a for a, _ in points], LEFT, WIDTH - RIGHT, log_x)
    y = _Axis([b for _, b in points], height - BOTTOM, TOP)

    def stroke(line: Sequence[tuple[float, float]], colour: str, **style: object) -> Html:
        path = " ".join(f"{x(a)},{y(b)}" for a, b in line)
        return tag("polyline", points=path, fill="none", stroke=colour, **style)

    marks, keys = [stroke(guide, "var(--faint)", stroke_dasharray="4 4")], []
    for number, (name, line) in enumerate(lines.items()):
        colour = f"var(--{number % COLOURS})"
        if joined:
            marks.append(stroke(line, colour, stroke_width=1.8, stroke_linejoin="round"))
        if not joined or len(line) <= 12:
            dots = (tag("circle", cx=x(a), cy=y(b), r=2.5 if joined else 1.8) for a, b in line)
            marks.append(tag("g", *dots, fill=colour, fill_opacity=1 if joined else 0.45))
        keys.append(tag("small", tag("span", "\u25cf ", style=f"color:{colour}"), name))
    legend = keys if len(keys) > 1 else []
    return tag("div", _frame(x, y, (x_name, y_name), height, marks), *legend)


def histogram(
    edges: Sequence[float], counts: Sequence[float], x_name: str = "", height: int = 150
) -> Html:
    x = _Axis(edges, LEFT, WIDTH - RIGHT)
    y = _Axis([0, max(counts) or 1], height - BOTTOM, TOP)
    bars = [
        tag(
            "path",
            tag("title", f"{low:.6g} to {high:.6g}: {count:,.0f}"),
            d=f"M{x(low) + 0.5} {y(0)}V{min(y(count), y(0) - 1)}H{x(high) - 0.5}V{y(0)}",
            fill="var(--0)",
        )
        for low, high, count in zip(edges, edges[1:], counts, strict=False)
        if count
    ]
    return _frame(x, y, (x_name, "rows"), height, bars)
