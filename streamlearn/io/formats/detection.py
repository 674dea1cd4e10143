"""Detects a file's format from its name and its first bytes."""

import os
import re

from streamlearn.errors import DataError
from streamlearn.io.formats.decoding import HEAD_BYTES, Text
from streamlearn.io.options import ReadOptions
from streamlearn.text import option

_SUFFIXES = {"csv": "csv", "tsv": "tsv", "tab": "tsv", "vw": "vw", "parquet": "parquet"}
_SUFFIXES |= dict.fromkeys(["jsonl", "ndjson", "json"], "jsonl")
_SUFFIXES |= dict.fromkeys(["libsvm", "svm", "svmlight"], "libsvm")
_FIRST_LINES = {
    "jsonl": rb'\s*\{\s*"',
    "libsvm": rb"(#.*\n)*[^\s,;]* *(qid:\d+ +)?\d+:[-+.\de]+( |\r?$)",
    "vw": rb"([-+.\d]+( [^\s,;|]+){0,3} ?|[^\s,;|]+ [^\s,;|]*)?\|[^\s,;|]* +[^\s|]",
}


def format_of(text: Text, options: ReadOptions) -> str:
    location = text.location
    stem = re.sub(r"\.(gz|zst|zstd|bz2|xz)$", "", location.name.lower())
    format = options.format or _SUFFIXES.get(os.path.splitext(stem)[1][1:])
    if text.magic.startswith(b"PAR1") or format == "parquet":
        return "parquet"
    if text.magic.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise DataError(f"{location.name}: this is a workbook or a zip archive; save it as CSV")
    start = text.start(HEAD_BYTES)
    if not start.strip():
        raise DataError(f"{location.name}: it holds no rows")
    if start.count(b"\0") > len(start) // 8:
        raise DataError(
            f"{location.name}: this is not text or Parquet. If it is UTF-16 with no byte-order "
            f"mark, pass {option('charset', 'utf-16-le')}"
        )
    if format is None:
        shown = [name for name, line in _FIRST_LINES.items() if re.match(line, start, re.MULTILINE)]
        format = shown[0] if shown and not options.separator else "csv"
    return format
