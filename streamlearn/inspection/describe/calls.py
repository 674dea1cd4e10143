"""`streamlearn.describe`."""

from collections.abc import Callable, Sequence
from typing import Any

from streamlearn.files import StrPath
from streamlearn.inspection.describe.description import Description
from streamlearn.inspection.describe.page import description_page
from streamlearn.inspection.describe.scan import scan
from streamlearn.inspection.reports.page import report_file
from streamlearn.io.memory.source import table_source
from streamlearn.io.options import ReadOptions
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

    X is a path, several paths, a binary file, a data frame, a matrix, a list of dicts, an Arrow
    stream, or an iterable of rows or batches. With `label`, each column is also measured against
    that one; `task` ("classify" or "regress") overrides what its values suggest. `report` names
    an HTML page to write. `reading` takes the fields of `ReadOptions`, such as `separator`.

    >>> found = describe([{"price": 1, "city": "Oslo"}, {"price": 4, "city": "Oslo"}])
    >>> found.columns["price"].mean, found.columns["city"].top
    (2.5, [('Oslo', 2)])
    """
    given = {"numeric": numeric, "categorical": categorical, "text": text, "date": date}
    kinds = {
        kind: [names] if isinstance(names, str) else list(map(str, names or ()))
        for kind, names in (given | {"ignored": ignore}).items()
    }
    label = None if label is None else str(label)
    expected = [*filter(None, [label]), *(name for names in kinds.values() for name in names)]
    source = table_source(X, ReadOptions(**reading), expected)
    with report_file(report, source.names) as file:
        found = scan(source, label, task, kinds, Callbacks(progress))
        if file:
            file.write(description_page(found))
    return found
