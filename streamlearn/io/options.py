"""The options that say how files are read."""

import codecs
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

from streamlearn.io.pipeline import MAX_THREADS
from streamlearn.parameters import Boolean, Choice, Domain, Integer, refuse_unknown

FORMATS = ("csv", "tsv", "jsonl", "parquet", "arrow", "orc", "libsvm", "vw")


class _Character(Domain):
    def __init__(self, allowed: set[str], description: str) -> None:
        self.allowed, self.description = allowed, description

    def accept(self, value: Any) -> str | None:
        return value if isinstance(value, str) and value in self.allowed else None


class _Charset(Domain):
    description = "the name of a character set, such as utf-8"

    def accept(self, value: Any) -> str | None:
        try:
            "".encode(codecs.lookup(value).name)
        except (LookupError, TypeError):
            return None
        return str(value)


class _Sheet(Domain):
    description = "the name of a sheet"

    def accept(self, value: Any) -> str | None:
        return value if isinstance(value, str) else None


_DOMAINS: dict[str, Domain] = {
    "format": Choice(*FORMATS),
    "separator": _Character(
        {*map(chr, range(1, 128))} - {*'"\n\r'}, "one ASCII character, not a quote or line end"
    ),
    "header": Boolean(),
    "skip_lines": Integer(0),
    "quotes": Boolean(),
    "charset": _Charset(),
    "decimal": _Character({".", ","}, "'.' or ','"),
    "date_order": Choice("dmy", "mdy"),
    "skip_bad_rows": Boolean(),
    "threads": Integer(1, MAX_THREADS),
    "check_columns": Boolean(),
    "sheet": _Sheet(),
    "list_files": Boolean(),
}


# This is not a dataclass, because importing that module takes longer than a small command's work.
class _ReadFields(NamedTuple):
    format: str | None = None
    separator: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    quotes: bool = True
    charset: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    skip_bad_rows: bool = False
    threads: int | None = None
    check_columns: bool = True
    sheet: str | None = None
    list_files: bool = False


class ReadOptions(_ReadFields):
    """How to read files. Every function that reads them takes these options as keywords.

    An option that is left out is detected from the file.

    Parameters
    ----------
    format : {"csv", "tsv", "jsonl", "parquet", "arrow", "orc", "libsvm", "vw"}, optional
        The format of the rows. By default, the file's name and first bytes decide.
    separator : str, optional
        The one ASCII character between the cells of a row.
    header : bool, optional
        Whether the first row holds the names of the columns.
    skip_lines : int, optional
        The number of lines above the table, such as titles and notes.
    quotes : bool, default=True
        Whether double quotes enclose cells. If false, they are ordinary characters.
    charset : str, optional
        The character set, such as "shift-jis". UTF-8, UTF-16 and Windows-1252 are detected.
    decimal : {".", ","}, optional
        The decimal mark.
    date_order : {"dmy", "mdy"}, optional
        Whether the day or the month comes first in a date such as 01/02/2024.
    skip_bad_rows : bool, default=False
        Whether to drop and count rows that cannot be read, instead of raising an error.
    threads : int, optional
        The number of threads that read. Results do not depend on it. By default, there is one
        for each core, up to 8.
    check_columns : bool, default=True
        Whether to raise an error for a column that a model cannot use as it comes, such as one
        whose categories are all new.
    sheet : str, optional
        The sheet to read from a workbook. By default, it is the first that is not hidden.
    list_files : bool, default=False
        Whether to print, to standard error, each file that is read and each that is skipped.

    Attributes
    ----------
    format, separator, header, skip_lines, quotes, charset, decimal, date_order, skip_bad_rows, \
threads, check_columns, sheet, list_files
        The parameters, checked and converted to plain Python values.
    """

    def __new__(cls, *values: Any, **keywords: Any) -> Self:
        given = dict(zip(cls._fields, values, strict=False), **keywords)
        refuse_unknown(given, cls._fields, "reading")
        checked = {
            name: _DOMAINS[name].check(name, value)
            for name, value in given.items()
            if value is not None
        }
        return super().__new__(cls, **checked)

    @classmethod
    def for_call(cls, function: Callable[..., Any], keywords: Mapping[str, Any]) -> Self:
        """Make the options from the keywords that a function did not take for itself.

        Parameters
        ----------
        function : function or method
            The error for a misspelt keyword may suggest one of its own parameters.
        keywords : mapping
            Its ``**reading``.

        Returns
        -------
        ReadOptions
        """
        if not keywords.keys() <= _DOMAINS.keys():
            from inspect import signature

            parameters = signature(function).parameters.values()
            own = [each.name for each in parameters if each.default is not each.empty]
            refuse_unknown(keywords, [*own, *cls._fields], function.__name__)
        return cls(**keywords)


# A model of `streamlearn vw` reads rows by its own flags, so it takes only these.
VW_READ_OPTIONS = ReadOptions(), ReadOptions(format="vw")
