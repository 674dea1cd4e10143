"""Checks on what a file holds. Its checksum rules out accidents, but anyone can compute one."""

import reprlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import UnionType
from typing import Any

from streamlearn.errors import StreamlearnError

COUNT = range(2**64)


@contextmanager
def refusing(error: Callable[[str], StreamlearnError]) -> Iterator[None]:
    """Around code that trusts a file: whatever it trips over becomes `error(cause)`."""
    try:
        yield
    except (StreamlearnError, OSError, MemoryError, ImportError):
        raise
    except Exception as cause:
        raise error(f"its contents are not valid: {repr(cause)[:200]}") from cause


def check_shape(value: Any, shape: Any, name: str = "") -> None:
    """Raise ValueError unless the JSON `value` has this shape, which is one of:

    a type or a range      an instance, or a whole number in it
    a function             a value for which it is true
    [shape]                a list of such
    {key: shape}           an object, whose keys may be absent; `...` stands for every key
    (shape, ...)           all of these; but if the first is None, null will also do
    """
    if isinstance(shape, type | UnionType):
        fits = isinstance(value, shape)
    elif isinstance(shape, range):
        fits = isinstance(value, int) and value in shape
    elif isinstance(shape, list):
        for item in value if (fits := isinstance(value, list)) else ():
            check_shape(item, shape[0], name)
    elif isinstance(shape, dict):
        for key in value if (fits := isinstance(value, dict)) else ():
            if inner := shape.get(key, shape.get(...)):
                check_shape(value[key], inner, key)
    elif fits := isinstance(shape, tuple):
        for each in () if value is None is shape[0] else filter(None, shape):
            check_shape(value, each, name)
    else:
        fits = shape(value)
    if not fits:
        raise ValueError(f"{name} holds {reprlib.repr(value)}")
