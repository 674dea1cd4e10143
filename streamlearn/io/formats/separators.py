"""Detects the separator of delimited text. `rules` uses this without loading NumPy."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice

# If several of these fit a file equally well, the earlier one is more likely its separator.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
SNIFFED_ROWS = 40
_QUOTED = r'(?m)(?:^|(?<=[\t;|, ]))"(?:[^"]|"")*+"(?=[\t;|, \r]|$)'


def mask_quoted(text: str) -> str:
    """Replace each quoted cell by one letter, so that the separators in it are not counted."""
    return re.sub(_QUOTED, "q", text) if '"' in text else text


def list_separator(lines: Sequence[str], marks: str = "".join(SEPARATORS)) -> str | None:
    """Return the mark that most lines contain, for masked lines of any number of cells."""
    counts = {mark: sum(mark in line for line in lines) for mark in marks}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else None


def table_separator(start: bytes, max_columns: int) -> str | None:
    """Return the mark that splits the first rows into equal numbers of cells."""
    text = start.decode(errors="replace")
    if declared := re.match(r'"?sep=(.)"?\r?\n', text):  # for Excel
        return declared[1]
    lines = list(islice(filter(str.strip, mask_quoted(text).splitlines()), SNIFFED_ROWS))
    # The sniffer counts every character of every line, so give it only those that matter.
    marks = [
        "".join(mark * min(line.count(mark), max_columns) for mark in SEPARATORS) + "x" * (i + 1)
        for i, line in enumerate(lines)
    ]
    for below_titles in (0, len(marks) // 2):
        if found := _sniffed("\n".join(marks[below_titles:])):
            return found
    last = lines[-1] if lines else ""
    if re.fullmatch(r"(?: +-?[.\d]++(?:[eE][-+]?\d+)?){2,} *", f" {last}"):
        return " "
    # The rows differ in width, which the splitter will report.
    return max(SEPARATORS, key=marks[0].count) if marks and len(marks[0]) > 1 else None


@lru_cache(maxsize=4)  # the files of a folder mostly have the same marks
def _sniffed(marks: str) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(SEPARATORS)
    with suppress(csv.Error):
        return sniffer.sniff(marks, "".join(SEPARATORS)).delimiter
    return None
