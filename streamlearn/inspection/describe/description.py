"""The result of `describe`, and its figures as text."""

from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Any

from streamlearn.inspection.reports.text import aligned, shortened
from streamlearn.text import counted, printable, quoted

QUANTILES = {"1%": 0.01, "5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95, "99%": 0.99}
BARS = " ▁▂▃▄▅▆▇█"
SHOWN_CLASSES = 20


@dataclass
class Column:
    """Dates are seconds since 1970 UTC. A figure that does not apply is None."""

    type: str
    missing: int
    distinct: int
    exact: bool  # if not, `distinct` and `quantiles` are estimates, and `top` has lower bounds
    top: list[tuple[Any, int]]
    misfits: int = 0  # cells that are not numbers, or not dates
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    quantiles: dict[str, float] | None = None
    histogram: dict[str, list[Any]] | None = None  # "edges", and one fewer "counts"
    correlation: float | None = None
    mutual_information: float | None = None  # in nats
    information_share: float | None = None  # of the label's entropy
    leaks: bool = False

    def shown(self, value: Any) -> str:
        """One of its values."""
        if value is None or isinstance(value, str):
            return printable(value or "")
        if self.type == "date" and -6e10 < value < 25e10:
            moment = datetime(1970, 1, 1) + timedelta(seconds=round(value))
            return str(moment).removesuffix(" 00:00:00")
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"

    def figures(self) -> dict[str, str]:
        quartiles = {key: (self.quantiles or {}).get(key) for key in ("25%", "50%", "75%")}
        values = {"mean": self.mean, "std": self.std, "min": self.min, **quartiles, "max": self.max}
        shown = {key: self.shown(value) for key, value in values.items()}
        if self.type == "date" and self.std is not None:
            is_long = self.std > 86400
            shown = {key: text[:10] if is_long else text for key, text in shown.items()}
            shown["std"] = f"{self.std / 86400:.4g} days"
        return shown

    def counts(self) -> list[str]:
        return [self.type, f"{self.missing:,}", f"{'~' * (not self.exact)}{self.distinct:,}"]

    def dependence(self) -> list[str]:
        correlation = "" if self.correlation is None else f"{self.correlation:.3f}"
        return [f"{self.mutual_information:.4f}", f"{self.information_share:.1%}", correlation]


@dataclass(repr=False)
class Description:
    """`print` it for the text that `streamlearn describe` shows."""

    source: str
    rows: int
    skipped_rows: int
    columns: dict[str, Column]
    label: str | None = None
    classes: dict[str, int] | None = None  # of two, correlations are with the second
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def title(self) -> str:
        rows, width = self.rows, len(self.columns)
        return f"{counted(rows, 'row')}, {counted(width, 'column')}"

    def balance(self) -> list[tuple[str, int, float]]:
        """The commonest classes, with their rows and their shares."""
        counts = self.classes or {}
        total, commonest = sum(counts.values()), sorted(counts, key=lambda name: -counts[name])
        return [(name, counts[name], counts[name] / total) for name in commonest[:SHOWN_CLASSES]]

    def ranked(self) -> list[tuple[str, Column]]:
        """The columns that tell most of the label first."""
        found = [(name, c) for name, c in self.columns.items() if c.mutual_information is not None]
        return sorted(found, key=lambda pair: -(pair[1].mutual_information or 0))

    def dependence_header(self) -> list[str]:
        names = list(self.classes or ())
        correlation = (
            f"correlation with {quoted(names[1], 20)}" if len(names) == 2 else "correlation"
        )
        return ["column", "mutual information", "of the label's entropy", correlation]

    def __repr__(self) -> str:
        columns = self.columns.items()
        overview = [[name, *c.counts(), _commonest(c, self.rows)] for name, c in columns]
        parts = [
            [self.title()],
            aligned([["column", "type", "missing", "distinct", "commonest"], *overview], (1, 4)),
        ]
        for of_dates in False, True:
            if some := [
                (n, c) for n, c in columns if c.histogram and (c.type == "date") == of_dates
            ]:
                rows = [[name, *c.figures().values(), _sparkline(c)] for name, c in some]
                parts.append(aligned([["column", *some[0][1].figures(), "histogram"], *rows], (8,)))
        if self.classes:
            rows = [[name, f"{count:,}", f"{share:.2%}"] for name, count, share in self.balance()]
            title = counted(len(self.classes), "class", "es")
            parts.append(aligned([[title, "rows", "share"], *rows]))
        if ranked := self.ranked():
            rows = [[name, *column.dependence()] for name, column in ranked]
            parts.append(aligned([self.dependence_header(), *rows]))
        parts.append([f"note: {printable(note)}" for note in self.notes])
        return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _commonest(column: Column, rows: int) -> str:
    repeated = [(column.shown(value), count) for value, count in column.top[:3] if count > 1]
    return ", ".join(f"{shortened(text, 21)} ({count / rows:.1%})" for text, count in repeated)


def _sparkline(column: Column) -> str:
    counts = (column.histogram or {})["counts"]
    if len(counts) > 16:
        counts = [sum(counts[i : i + 2]) for i in range(0, len(counts), 2)]
    return "".join(BARS[-(-8 * count // max(counts))] for count in counts)
