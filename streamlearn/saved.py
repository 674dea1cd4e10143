"""Checks on what a file holds. Its checksum rules out accidents, but anyone can compute one."""

import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from streamlearn.errors import StreamlearnError

_SCALARS = {float: (int, float), int: int, bool: int, str: str, type(None): type(None)}


@contextmanager
def refusing(error: Callable[[str], StreamlearnError]) -> Iterator[None]:
    """Around code that trusts a file: whatever it trips over becomes `error(cause)`."""
    try:
        yield
    except (StreamlearnError, OSError, MemoryError, ImportError):
        raise
    except Exception as cause:
        raise error(f"its contents are not valid ({repr(cause)[:200]})") from cause


def check_type(value: Any, hint: Any) -> None:
    """Raise unless `value` fits the annotation, as JSON can: a list will do for a tuple."""
    if not _test_for(hint)(value):
        raise TypeError(f"unexpected {reprlib.repr(value)}")


def check_records(*records: Any) -> None:
    """Raise unless the fields of these dataclasses or named tuples fit their annotations."""
    for record in records:
        for name, hint in _hints(type(record)).items():
            check_type(getattr(record, name), hint)


_hints = cache(get_type_hints)


@cache
def _test_for(hint: Any) -> Callable[[Any], bool]:
    origin, tests = get_origin(hint), [_test_for(a) for a in get_args(hint) if a is not ...]
    if hint in _SCALARS:
        return lambda value: isinstance(value, _SCALARS[hint])
    if origin in (Union, UnionType):
        return lambda value: any(test(value) for test in tests)
    if origin in (dict, Mapping):
        return lambda value: isinstance(value, Mapping) and all(map(tests[1], value.values()))
    if origin in (list, tuple, Sequence) and len(tests) == 1:
        return lambda value: isinstance(value, list | tuple) and all(map(tests[0], value))
    return lambda _: True
