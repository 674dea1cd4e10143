"""The values that flags take. Each function checks a word of the command line and converts it."""

import math
import os
import re
from argparse import ArgumentTypeError
from collections.abc import Callable


def real(word: str) -> float:
    if not math.isfinite(value := float(word)):
        raise ValueError(word)
    return value


def size(word: str) -> float:
    if not 0 <= (value := real(word)) <= 1e18:
        raise ValueError(word)
    return value


def share(word: str) -> float:
    if not 0 <= (value := real(word)) <= 1:
        raise ArgumentTypeError(f"expected a number from 0 to 1, found {word!r}")
    return value


def class_weights(word: str) -> dict[int, float]:
    try:
        pairs = (item.split(":") for item in word.split(","))
        return {_within(label, -(2**24), 2**24): size(weight) for label, weight in pairs}
    except ValueError:
        expected = "whole numbers with their weights, as in 1:5,-1:0.5"
        raise ArgumentTypeError(f"expected {expected}, found {word!r}") from None


def _within(word: str, least: int, most: int) -> int:
    if not least <= (value := int(word)) <= most:
        raise ValueError(word)
    return value


def count(word: str) -> int:
    return _within(word, 0, 2**63 - 1)


def positive(word: str) -> int:
    return _within(word, 1, 2**63 - 1)


def seed(word: str) -> int:
    return _within(word, 0, 2**32 - 1)


def port(word: str) -> int:
    return _within(word, 0, 2**16 - 1)


def interval(word: str) -> float:
    """A step as an int, or a factor above 1 as a float."""
    if "." not in word:
        return positive(word)
    if (factor := real(word)) <= 0:
        raise ValueError(word)
    return factor + (factor <= 1)


def text(word: str) -> str:
    return word


def names(word: str) -> str:
    listed = word.split(",")
    if len(set(listed)) < len(listed) or not all(re.fullmatch(r"[^ \t\r\n|]+", n) for n in listed):
        raise ArgumentTypeError(f"expected different names with commas between, found {word!r}")
    return word


def groups(word: str) -> str:
    """A character for each byte, which `\\xHH` can spell."""
    spelled = os.fsencode(word).decode("latin-1")
    return re.sub(r"\\x([0-9a-fA-F]{2})", lambda match: chr(int(match[1], 16)), spelled)


def _matching(pattern: str, expected: str) -> Callable[[str], str]:
    def convert(word: str) -> str:
        if not re.fullmatch(pattern, letters := groups(word), re.DOTALL):
            raise ArgumentTypeError(f"expected {expected}, found {word!r}")
        return letters

    return convert


def term(n_groups: int) -> Callable[[str], str]:
    return _matching(
        rf"[^|]{{{n_groups}}}|[^|]+(\|[^|]+){{{n_groups - 1}}}",
        f"the first letters of {n_groups} namespaces, or their names as in 'user|item'",
    )


factor_pair = _matching(r"[^:]{2}[1-9][0-9]{0,3}", "two first letters and a rank, such as ab4")
group_count = _matching(r"[^0-9]?[0-9]{1,2}", "a number below 100, perhaps after a first letter")
affixes = _matching(
    r"[-+]?[1-7][^,]?(,[-+]?[1-7][^,]?)*", "lengths from 1 to 7 with first letters, as in +2a,-3b"
)
