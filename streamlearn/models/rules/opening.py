"""Opens any supported input as baskets. NumPy is loaded only for tables."""

import os
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import Any

from streamlearn.atomic_write import StrPath
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.formats.decoding import NoRowsError
from streamlearn.io.formats.detection import COLUMNAR, detected
from streamlearn.io.locations import Listing, Location
from streamlearn.io.options import ReadOptions
from streamlearn.messages import option
from streamlearn.models.rules.baskets import BasketLists, Baskets, is_basket
from streamlearn.models.rules.lines import BasketFile, BasketFiles
from streamlearn.models.rules.settings import BasketLayout


def open_baskets(
    X: Any, layout: BasketLayout, options: ReadOptions, temp_dir: StrPath | None
) -> Baskets:
    several = list(X) if isinstance(X, list | tuple) and X and _is_file(X[0]) else [X]
    if _is_file(several[0]):
        return _from_files(several, layout, options, temp_dir)
    if hasattr(type(X), "tocsr") and layout.kind in (None, "one-hot") and not layout.columns:
        flags = (X > 0).tocsr()
        return BasketLists(flags.indices[a:b].tolist() for a, b in pairwise(flags.indptr))
    if getattr(X, "ndim", 1) == 1 and is_basket(X) and not hasattr(X, "read_next_batch"):
        rows = iter(X)
        first = list(islice(rows, 1))
        rows = chain(first, rows)
        is_listed = layout.kind == "baskets" or not (layout.kind or _is_one_hot(X))
        if not first or (is_basket(first[0]) and is_listed):
            if layout.columns:
                raise SettingsError('lists have no named columns; for rows, pass layout="table"')
            return BasketLists(rows)
        X = X if hasattr(X, "__getitem__") else rows
    from streamlearn.io.memory.source import table_source
    from streamlearn.models.rules.tables import table_baskets

    return table_baskets(table_source(X, options, layout.columns), layout, temp_dir)


def _is_one_hot(X: Any) -> bool:
    """Whether it is a list of equally long lists of flags, which are too many to be items."""
    rows = X[:50] if isinstance(X, list | tuple) else []
    if not all(isinstance(row, list | tuple) or hasattr(row, "dtype") for row in rows):
        return False
    if not all(map(is_basket, rows)) or len(set(map(len, rows))) != 1 or len(rows[0]) < 3:
        return False
    flags = "0", "1", "0.0", "1.0", "False", "True"
    return all(str(cell) in flags for row in rows for cell in row)


def _is_file(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) or hasattr(type(X), "readable")


def _from_files(
    sources: list[Any], layout: BasketLayout, options: ReadOptions, temp_dir: StrPath | None
) -> Baskets:
    listing = Listing(sources, layout.columns)
    if options.list_files:
        listing.show()
    notes, options = listing.notes(), options._replace(list_files=False)
    baskets = _from_locations(listing.files, layout, options, temp_dir, notes)
    baskets.notes, baskets.paths = notes, listing.paths
    return baskets


def _from_locations(
    files: list[Location],
    layout: BasketLayout,
    options: ReadOptions,
    temp_dir: StrPath | None,
    notes: list[str],
) -> Baskets:
    for index, first in enumerate(files):
        with suppress(NoRowsError):
            (text, format), others = detected(first, options), files[index + 1 :]
            break
    else:
        raise DataError(f"{files[0].name}: it holds no rows")
    notes += filter(None, [text.location.note])
    is_plain = format in ("csv", "tsv", "sheet") or (
        format == "jsonl" and text.magic.startswith(b"[")
    )
    is_plain |= layout.kind == "baskets" and format not in COLUMNAR
    if is_plain and layout.kind in (None, "baskets") and not layout.columns:
        lines = BasketFile(text, options)
        if not layout.kind:
            lines.refuse_ids()
        if layout.kind or not lines.is_table():
            return BasketFiles(lines, others, options)
    if format == "vw":
        raise DataError(
            f"{first.name}: VW text has no items to find rules among\n"
            f"If its lines are baskets, pass {option('layout', 'baskets')}"
        )
    from streamlearn.io.source import Source, opened_part
    from streamlearn.models.rules.tables import table_baskets

    parts = [opened_part(first, options, layout.columns, (text, format)), *others]
    return table_baskets(Source(parts, options, layout.columns), layout, temp_dir)
