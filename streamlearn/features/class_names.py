"""What the names of classes tell: their order, which is positive, and whether two are one word."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

from streamlearn.errors import SettingsError
from streamlearn.io.memory.labels import NUMBER, class_name
from streamlearn.io.source import Source
from streamlearn.messages import folded, listed, option

_AFFIRMATIVE = {"yes", "y", "true", "t", "1", "positive", "pos", "+", "spam"}
_NEGATIVE = {"no", "n", "false", "f", "0", "negative", "neg", "-", "none"}


def rename_classes(source: Source, label: str, relabel: Mapping[Any, Any]) -> None:
    """From now on, the source gives each label in `relabel` its new name."""
    new_names = {class_name(old): class_name(new) for old, new in relabel.items()}
    source.renamers[folded(label)] = lambda name: new_names.get(class_name(name), name)


def in_order(names: Iterable[str]) -> list[str]:
    """Numbers by value, or else names by spelling."""
    names = sorted(names)
    return sorted(names, key=float) if all(map(NUMBER.fullmatch, names)) else names


def positive_by_name(names: Sequence[str]) -> str | None:
    """Return the one of two classes that their names make positive, if they do.

    >>> [positive_by_name(pair.split("/")) for pair in ("no/Yes", "2/1", "paid/unpaid", "bad/good")]
    ['Yes', '2', 'paid', None]
    """
    if all(map(NUMBER.fullmatch, names)):
        return max(names, key=float)
    for name, other in names, names[::-1]:
        word, opposite = name.casefold(), other.casefold()
        is_denied = re.fullmatch(rf"(not?|non|un|dis)[ _-]?{re.escape(word)}", opposite)
        # One letter alone tells nothing, as F may be female.
        says_yes, says_no = word in _AFFIRMATIVE, opposite in _NEGATIVE
        is_word = (says_yes and len(word) > 1) or (says_no and len(opposite) > 1)
        if is_denied or (says_yes and says_no) or is_word:
            return name
    return None


class Sides(NamedTuple):
    """What settles the positive class of two. It is fixed when a model begins."""

    positive: str | None = None  # as the user has set it
    commonest: str | None = None  # in the sample


def twins(names: Iterable[str], n_accepted: int = 0) -> tuple[str, str] | None:
    """Two spellings of a word, as "Yes" and "yes." are, of which the later is not among the first
    `n_accepted`. Codes such as "a" and "A" are no words."""
    firsts: dict[str, str] = {}
    for number, name in enumerate(names):
        narrow = normalize("NFKC", name)  # without full-width letters and digits
        if firsts.setdefault(f" {narrow}", name) != name and number >= n_accepted:
            return firsts[f" {narrow}"], name
        word = narrow.removesuffix(".").casefold()
        word = {"1": "true", "0": "false"}.get(word, word)
        is_twin = (len(word) > 2 or word == "no") and firsts.setdefault(word, name) != name
        if is_twin and number >= n_accepted:
            return firsts[word], name
    return None


def require_two_classes(names: Sequence[str], parameter: str) -> None:
    if len(names) != 2:
        has = f"this one has {len(names):,}" if names else "this is a regression"
        raise SettingsError(f"{option(parameter)} is for a model of two classes, and {has}")


def positive_among(names: Sequence[str], label: object) -> int:
    """Return the place, among two classes, of the one that the user calls positive."""
    require_two_classes(names, "positive")
    name = class_name(label)
    for spelling in name, {"1": "true", "true": "1", "0": "false", "false": "0"}.get(name):
        if spelling in names:
            return names.index(spelling)
    raise SettingsError(f"{option('positive', name)} is not a class; there are {listed(names)}")
