"""What a user can say about how files are to be read. None means: work it out."""

import codecs
from typing import NamedTuple

from streamlearn.errors import SettingsError

FORMATS = ("csv", "tsv", "jsonl", "parquet", "libsvm", "vw")


class _Fields(NamedTuple):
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


class ReadOptions(_Fields):
    """Not a dataclass, as importing that module takes longer than a small command's work."""

    def __init__(self, *_: object, **__: object) -> None:
        choices = {"format": FORMATS, "decimal": (".", ","), "date_order": ("dmy", "mdy")}
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise SettingsError(f"{name} must be one of {', '.join(map(repr, allowed))}")
        if self.separator is not None and (
            len(self.separator.encode()) != 1 or self.separator in '"\n\r\0'
        ):
            raise SettingsError("separator must be one ASCII character, not a quote or line end")
        if self.threads is not None and not 1 <= self.threads <= 256:
            raise SettingsError("threads must be from 1 to 256")
        if (self.skip_lines or 0) < 0:
            raise SettingsError("skip_lines cannot be negative")
        try:
            "".encode(codecs.lookup(self.charset or "utf-8").name)
        except LookupError:
            raise SettingsError(f"unknown charset {self.charset!r}") from None
