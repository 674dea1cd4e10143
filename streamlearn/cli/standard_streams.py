"""Standard output and error, made safe: they may be closed, be terminals, or go away in mid-run."""

import io
import os
import sys
from contextlib import suppress
from typing import Any, TextIO

from streamlearn.messages import without_controls

_NAMES = "standard input", "standard output", "standard error"


class Escaping:
    """A text file that escapes control characters, which a file's name, say, may hold."""

    def __init__(self, file: Any) -> None:
        self.unescaped = file

    def write(self, text: str) -> int:
        self.unescaped.write(without_controls(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unescaped, name)


class _Forgiving:
    """A text file for messages. A run goes on, and saves its model, if nobody is left to read."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._file.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._file.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def prepare_standard_streams() -> list[str]:
    """Wrap `sys.stdout` and `sys.stderr`, and return the names of the streams that are closed."""
    closed = []
    for number, name in enumerate(_NAMES):
        try:
            os.fstat(number)
        except OSError:
            # The next file to be opened would take this number. Opened the wrong way round, the
            # null device holds it, and fails as a closed stream does.
            os.open(os.devnull, os.O_RDONLY if number else os.O_WRONLY)
            closed.append(name)
    sys.stdout = sys.stdout or open(1, "w", closefd=False)  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # names from the data may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stdout.isatty():
        os.environ["PYTHON_COLORS"] = "0"  # or the colours of --help would be escaped
        sys.stdout = Escaping(sys.stdout)
    sys.stderr = Escaping(_Forgiving(sys.stderr or open(os.devnull, "w")))  # noqa: SIM115
    return closed
