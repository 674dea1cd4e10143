"""The function `streamlearn.describe`."""

from collections.abc import Callable, Sequence
from typing import Any

from streamlearn.atomic_write import StrPath
from streamlearn.inspection.describe.description import Description
from streamlearn.inspection.describe.page import description_page
from streamlearn.inspection.describe.scan import scan
from streamlearn.inspection.reports.page import report_file
from streamlearn.io.memory.source import table_source
from streamlearn.io.options import ReadOptions
from streamlearn.parameters import as_names
from streamlearn.training.job import Callbacks, Progress

Names = str | Sequence[str] | None


def describe(
    X: Any,
    label: str | None = None,
    *,
    report: StrPath | None = None,
    task: str | None = None,
    numeric: Names = None,
    categorical: Names = None,
    text: Names = None,
    date: Names = None,
    ignore: Names = None,
    progress: Callable[[Progress], object] | None = None,
    **reading: Any,
) -> Description:
    """Summarise each column in one pass and bounded memory, as `streamlearn describe` does.

    Parameters
    ----------
    X : path, list of paths, binary file or in-memory data
        In-memory data is a data frame, a matrix, a list of dicts, an Arrow stream, or an iterable
        of rows or batches.
    label : str, optional
        A column to measure each of the others against, which also reveals leaks.
    report : path, optional
        An HTML page to write.
    task : {"classify", "regress"}, optional
        Whether the label holds classes or numbers. By default, its values decide.
    numeric, categorical, text, date : str or list of str, optional
        Columns to read as that kind. The kinds of the others are inferred from a sample.
    ignore : str or list of str, optional
        Columns to leave out.
    progress : callable, optional
        It is called from time to time with the stage and the rows done so far.
    **reading
        The options of `ReadOptions`, such as `separator`.

    Returns
    -------
    Description
        A summary of each column, the balance of the classes, and notes. Print it for a table.

    Examples
    --------
    >>> found = describe([{"price": 1, "city": "Oslo"}, {"price": 4, "city": "Oslo"}])
    >>> found.columns["price"].mean, found.columns["city"].top
    (2.5, [('Oslo', 2)])
    """
    given = {"numeric": numeric, "categorical": categorical, "text": text, "date": date}
    kinds = {kind: as_names(names) for kind, names in (given | {"ignored": ignore}).items()}
    label = None if label is None else str(label)
    expected = [*filter(None, [label]), *(name for names in kinds.values() for name in names)]
    source = table_source(X, ReadOptions.for_call(describe, reading), expected)
    with report_file(report, [source]) as file:
        found = scan(source, label, task, kinds, Callbacks(progress))
        if file:
            file.write(description_page(found))
    return found
