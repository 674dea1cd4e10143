"""Checks on what a file holds. Its checksum rules out accidents, but anyone can compute one.

model_file_types.py has typed checks. These plain ones are for `streamlearn vw`, whose start would
be measurably slower if it imported msgspec.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from streamlearn.errors import StreamlearnError


@contextmanager
def refusing(error: Callable[[str], StreamlearnError]) -> Iterator[None]:
    """Turn any exception from code that reads a file's contents into `error(cause)`."""
    try:
        yield
    except (StreamlearnError, OSError, MemoryError, ImportError):
        raise
    except Exception as cause:
        raise error(f"its contents are not valid: {repr(cause)[:200]}") from cause


def require_valid(is_valid: object, name: str) -> None:
    """Raise ValueError unless `is_valid`. Use it within `refusing`, which names the file."""
    if not is_valid:
        raise ValueError(f"invalid {name}")


def is_list_of(values: object, kind: type) -> bool:
    return isinstance(values, list) and all(isinstance(value, kind) for value in values)
