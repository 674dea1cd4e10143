"""A sheet of an Excel or OpenDocument workbook, as the CSV that a spreadsheet would save.

A sheet's cells have types, but its columns have none, and it may have titles and totals. So it
goes through the reader of CSV.
"""

import csv
import gzip
import io
from datetime import timedelta
from functools import partial
from typing import Any

from streamlearn.errors import DataError
from streamlearn.io.locations import Location
from streamlearn.messages import listed, option, quoted


def sheet_as_csv(location: Location, sheet: str | None) -> Location:
    packed = io.BytesIO()
    with gzip.open(packed, "wt", compresslevel=1, encoding="utf-8", newline="") as text:
        rows, note = _rows(location, sheet)
        csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    data = packed.getvalue()
    return location._replace(open=partial(_opened, data), size=len(data), note=note)


def _opened(data: bytes) -> io.BufferedReader:
    return io.BufferedReader(io.BytesIO(data))


def _rows(location: Location, sheet: str | None) -> tuple[Any, str]:
    """Return the rows, and a note on the other sheets unless the user chose this one."""
    name = location.name
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise DataError(
            f"{name}: this is a workbook or a zip archive\n"
            "Save it as CSV, or to read workbooks, run: pip install 'streamlearn[excel]'"
        ) from None
    try:
        with location.open() as file:
            book = CalamineWorkbook.from_filelike(file)
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(
                f"{name}: it has no sheet {quoted(sheet)}; "
                f"give {option('sheet')} one of {listed(book.sheet_names)}"
            )
        chosen, *others = [sheet] if sheet else shown or book.sheet_names
        found = book.get_sheet_by_name(chosen, load_merged_cells=False)
        note = f"read the sheet {quoted(chosen)} and not {listed(others)}; see {option('sheet')}"
        return found.iter_rows() if found.start else [], note if others else ""
    except CalamineError as error:
        raise DataError(
            f"{name}: this is a zip archive or a damaged workbook ({error}); save it as CSV"
        ) from None


def _cell(value: Any) -> Any:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return int(value) if isinstance(value, float) and value.is_integer() else value
