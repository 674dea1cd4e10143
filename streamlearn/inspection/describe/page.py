"""The page of `describe --report`."""

from pathlib import PurePath

from streamlearn.inspection.describe.description import ColumnSummary, Description
from streamlearn.inspection.reports.charts import histogram
from streamlearn.inspection.reports.page import Html, bar, card, grid, page, paragraph, table
from streamlearn.inspection.reports.text import shortened
from streamlearn.messages import quoted

MOST_CARDS = 300
DRAWN_RANGE = 1e-290, 1e300  # beyond which the ticks of an axis underflow or overflow


def description_page(found: Description) -> bytes:
    skipped = f"; {found.skipped_rows:,} bad rows were skipped" if found.skipped_rows else ""
    parts = [paragraph(found.title() + skipped)]
    if found.notes:
        parts.append(card("Notes", *map(paragraph, found.notes)))
    if found.classes:
        rows = [[name, f"{n:,}", f"{share:.2%}", bar(share)] for name, n, share in found.balance()]
        title = f"{len(found.classes):,} classes of {quoted(found.label or '')}"
        parts.append(card(title, table(["class", "rows", "share", ""], rows)))
    if ranked := found.ranked():
        rows = [[name, *c.dependence(), bar(c.information_share or 0)] for name, c in ranked]
        title = f"What each column tells of {quoted(found.label or '')}"
        parts.append(card(title, table([*found.dependence_header(), ""], rows)))
    columns = list(found.columns.items())
    header = ["column", "type", "missing", "distinct", *columns[0][1].statistics()]
    rows = [[name, *column.counts(), *column.statistics().values()] for name, column in columns]
    parts.append(card("Columns", table(header, rows, left=[1])))
    parts.append(grid(_card(name, column, found.rows) for name, column in columns[:MOST_CARDS]))
    if len(columns) > MOST_CARDS:
        parts.append(paragraph(f"Only the first {MOST_CARDS} columns are drawn."))
    return page(f"Description of {PurePath(found.source).name}", *parts)


def _card(name: str, column: ColumnSummary, rows: int) -> Html:
    parts = [paragraph("{}, {} missing, {} distinct".format(*column.counts()))]
    if column.histogram and DRAWN_RANGE[0] < (column.max or 0) - (column.min or 0) < DRAWN_RANGE[1]:
        edges, axis = column.histogram["edges"], ""
        if column.type == "date":
            midnight = (column.min or 0) // 86400 * 86400
            edges = [(edge - midnight) / 86400 for edge in edges]
            axis = f"days from {column.shown(midnight)}"
        parts.append(histogram(edges, column.histogram["counts"], axis))
    top = [pair for pair in column.top[: 3 if column.histogram else None] if pair[1] > 1]
    if top:
        cells = [
            [shortened(column.shown(value), 60), f"{n:,}", f"{n / rows:.1%}", bar(n / rows)]
            for value, n in top
        ]
        parts.append(table(["commonest", "rows" if column.exact else "at least", "", ""], cells))
    return card(name, *parts)
