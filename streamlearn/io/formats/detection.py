"""Detects a file's format from its name and its first bytes."""

import os
import re

from streamlearn.errors import DataError
from streamlearn.io.formats.decoding import HEAD_BYTES, NoRowsError, Text
from streamlearn.io.locations import Location
from streamlearn.io.options import ReadOptions
from streamlearn.messages import option

COLUMNAR = {"parquet": "Parquet", "arrow": "An Arrow file", "orc": "ORC"}
_SUFFIXES = {"csv": "csv", "tsv": "tsv", "tab": "tsv", "vw": "vw", "parquet": "parquet"}
_SUFFIXES |= dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl")
_SUFFIXES |= dict.fromkeys(["libsvm", "svm", "svmlight"], "libsvm")
_MAGIC = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1\0\0|FEA1\0|\xff\xff\xff\xff",
    "orc": rb"(?s)ORC.*\0",  # text may start with these letters too
}
_FIRST_LINES = {
    "jsonl": rb'\s*\{\s*"',
    # Above the first row with features may be comments, empty lines and rows with only a label.
    "libsvm": rb"(?:[ \t]*+(?:#.*+|[-+.,\deE]*+)\s*?\n)*+(?:[^\s,;]*|[-+.,\d]+)[ \t]*"
    rb"(qid:\d+[ \t]+)?\d+:[-+.\deE]+( |\t\d+:|\s*$)",
    "vw": rb"([-+.\d]+( [^\s,;|]+){0,3} ?|[^\s,;|]+ [^\s,;|]*)?\|[^\s,;|]* +[^\s|]",
}


def detected(location: Location, options: ReadOptions) -> tuple[Text, str]:
    """Open a file, and return it with its format. A workbook's sheet comes as the text of CSV."""
    text = Text(location, options.charset)
    if not text.magic.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        format = _format_of(text, options)
        if format in COLUMNAR and location.size is None:
            raise DataError(
                f"{location.name}: {COLUMNAR[format]} cannot be piped, so name the file"
            )
        return text, format
    if location.size is None:
        raise DataError(f"{location.name}: a workbook cannot be piped, so name the file")
    from streamlearn.io.formats.workbook import sheet_as_csv

    return Text(sheet_as_csv(location, options.sheet), "utf-8"), "sheet"


def _format_of(text: Text, options: ReadOptions) -> str:
    name = text.location.name
    stem = re.sub(r"\.(gz|zst|zstd|bz2|xz|lz4)$", "", name.lower())
    format = options.format or _SUFFIXES.get(os.path.splitext(stem)[1][1:])
    for columnar, magic in _MAGIC.items():
        if re.match(magic, text.magic):
            return columnar
    if format and format in COLUMNAR:
        return format
    start = text.start(HEAD_BYTES)
    if not start.strip():
        raise NoRowsError(f"{name}: it holds no rows")
    if start.count(b"\0") > len(start) // 8:
        raise DataError(
            f"{name}: this is not text or Parquet. If it is UTF-16 with no byte-order "
            f"mark, pass {option('charset', 'utf-16-le')}"
        )
    if format is None:
        shown = [name for name, line in _FIRST_LINES.items() if re.match(line, start, re.MULTILINE)]
        format = shown[0] if shown and not options.separator else "csv"
    return format
