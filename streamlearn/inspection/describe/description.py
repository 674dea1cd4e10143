"""The result of `describe`, and its statistics as text."""

from dataclasses import asdict, dataclass, field
from datetime import datetime, timedelta
from typing import Any

from streamlearn.inspection.reports.text import aligned, shortened
from streamlearn.messages import counted, printable, quoted

QUANTILES = {"1%": 0.01, "5%": 0.05, "25%": 0.25, "50%": 0.5, "75%": 0.75, "95%": 0.95, "99%": 0.99}
BARS = " ▁▂▃▄▅▆▇█"
SHOWN_CLASSES = 20


@dataclass
class ColumnSummary:
    """The summary of one column. A statistic that does not apply to it is None.

    Dates are given as seconds since 1970 UTC.

    Attributes
    ----------
    type : str
        The kind of column, such as "numeric", "categorical", "text", "date" or "identifier".
    missing : int
        The number of missing cells.
    distinct : int
        The number of distinct values.
    exact : bool
        If false, `distinct` and `quantiles` are estimates, and `top` has lower bounds.
    top : list of (value, int)
        The ten commonest values at most, with their counts.
    misfits : int
        The number of cells that cannot be parsed as numbers, or as dates in a column of dates.
    mean, std, min, max : float or None
        The mean, the sample standard deviation and the range.
    quantiles : dict or None
        The quantiles, by keys from "1%" to "99%".
    histogram : dict or None
        The "edges" of the bins, and their "counts", which are one fewer.
    correlation : float or None
        Pearson's correlation with the label. Of two classes, the second counts as 1.
    mutual_information : float or None
        The mutual information with the label, in nats, less what chance alone would give.
    information_share : float or None
        The mutual information as a fraction of the label's entropy.
    leaks : bool
        Whether this column alone all but determines the label.
    """

    type: str
    missing: int
    distinct: int
    exact: bool
    top: list[tuple[Any, int]]
    misfits: int = 0
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    quantiles: dict[str, float] | None = None
    histogram: dict[str, list[Any]] | None = None
    correlation: float | None = None
    mutual_information: float | None = None
    information_share: float | None = None
    leaks: bool = False

    def shown(self, value: Any) -> str:
        """Format one of the column's values for a table."""
        if value is None or isinstance(value, str):
            return printable(value or "")
        if self.type == "date" and -6e10 < value < 25e10:
            moment = datetime(1970, 1, 1) + timedelta(seconds=round(value))
            return str(moment).removesuffix(" 00:00:00")
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.5g}"

    def statistics(self) -> dict[str, str]:
        """Format the mean, the standard deviation, the range and the quartiles, by their titles."""
        quartiles = {key: (self.quantiles or {}).get(key) for key in ("25%", "50%", "75%")}
        values = {"mean": self.mean, "std": self.std, "min": self.min, **quartiles, "max": self.max}
        shown = {key: self.shown(value) for key, value in values.items()}
        if self.type == "date" and self.std is not None:
            is_long = self.std > 86400
            shown = {key: text[:10] if is_long else text for key, text in shown.items()}
            shown["std"] = f"{self.std / 86400:.4g} days"
        return shown

    def counts(self) -> list[str]:
        """Format the type and the numbers of missing cells and distinct values."""
        return [self.type, f"{self.missing:,}", f"{'' if self.exact else '~'}{self.distinct:,}"]

    def dependence(self) -> list[str]:
        """Format the mutual information, its share and the correlation."""
        correlation = "" if self.correlation is None else f"{self.correlation:.3f}"
        return [f"{self.mutual_information:.4f}", f"{self.information_share:.1%}", correlation]


@dataclass(repr=False)
class Description:
    """The result of `describe`. Printing it gives the text that `streamlearn describe` shows.

    Attributes
    ----------
    source : str
        The name of the input.
    rows : int
        The number of rows that were read.
    skipped_rows : int
        The number of bad rows that were skipped.
    columns : dict of str to ColumnSummary
        The summary of each column, in the input's order.
    label : str or None
        The column that the others were measured against.
    classes : dict of str to int, or None
        The number of rows in each class, if the label has classes.
    notes : list of str
        Findings that deserve attention, such as leaks and cells that cannot be parsed.
    """

    source: str
    rows: int
    skipped_rows: int
    columns: dict[str, ColumnSummary]
    label: str | None = None
    classes: dict[str, int] | None = None
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        """Convert the description to what `streamlearn describe --json` prints.

        Returns
        -------
        dict
            The attributes as plain Python values, which `json.dumps` takes.
        """
        return asdict(self)

    def title(self) -> str:
        """Return the numbers of rows and columns, as text."""
        return f"{counted(self.rows, 'row')}, {counted(len(self.columns), 'column')}"

    def balance(self) -> list[tuple[str, int, float]]:
        """Return the commonest classes, each with its number and fraction of rows."""
        counts = self.classes or {}
        total, commonest = sum(counts.values()), sorted(counts, key=lambda name: -counts[name])
        return [(name, counts[name], counts[name] / total) for name in commonest[:SHOWN_CLASSES]]

    def ranked(self) -> list[tuple[str, ColumnSummary]]:
        """Return the columns in order of falling mutual information with the label."""
        found = [(name, c) for name, c in self.columns.items() if c.mutual_information is not None]
        return sorted(found, key=lambda pair: -(pair[1].mutual_information or 0))

    def dependence_header(self) -> list[str]:
        """Return the header of the table of `ColumnSummary.dependence`."""
        names = list(self.classes or ())
        positive = f" with {quoted(names[1], 20)}" if len(names) == 2 else ""
        return ["column", "mutual information", "of the label's entropy", f"correlation{positive}"]

    def __repr__(self) -> str:
        columns = self.columns.items()
        overview = [[name, *c.counts(), _commonest(c, self.rows)] for name, c in columns]
        parts = [
            [self.title()],
            aligned([["column", "type", "missing", "distinct", "commonest"], *overview], (1, 4)),
        ]
        for of_dates in False, True:
            some = [(n, c) for n, c in columns if c.histogram and (c.type == "date") == of_dates]
            if some:
                rows = [[name, *c.statistics().values(), _sparkline(c)] for name, c in some]
                parts.append(
                    aligned([["column", *some[0][1].statistics(), "histogram"], *rows], (8,))
                )
        if self.classes:
            rows = [[name, f"{count:,}", f"{share:.2%}"] for name, count, share in self.balance()]
            title = counted(len(self.classes), "class", "es")
            parts.append(aligned([[title, "rows", "share"], *rows]))
        if ranked := self.ranked():
            rows = [[name, *column.dependence()] for name, column in ranked]
            parts.append(aligned([self.dependence_header(), *rows]))
        parts.append([f"note: {printable(note)}" for note in self.notes])
        return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _commonest(column: ColumnSummary, rows: int) -> str:
    repeated = [(column.shown(value), count) for value, count in column.top[:3] if count > 1]
    return ", ".join(f"{shortened(text, 21)} ({count / rows:.1%})" for text, count in repeated)


def _sparkline(column: ColumnSummary) -> str:
    counts = (column.histogram or {})["counts"]
    if len(counts) > 16:
        counts = [sum(counts[i : i + 2]) for i in range(0, len(counts), 2)]
    most = max(counts)
    return "".join([BARS[-(-8 * count // most)] for count in counts])
