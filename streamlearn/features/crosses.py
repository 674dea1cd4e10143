"""Which groups of features are crossed. A term is the bytes of its groups, such as b"ab"."""

import itertools
import math
from collections.abc import Iterable, Iterator

from streamlearn.errors import SettingsError

WILDCARD = ord(":")
MAX_TERMS = 1_000_000


def has_wildcard(patterns: Iterable[bytes]) -> bool:
    return any(WILDCARD in pattern for pattern in patterns)


def resolve_terms(patterns: Iterable[bytes], groups: bytes, keep_duplicates: bool) -> list[bytes]:
    """Return the terms of `patterns` for rows that have only `groups`, in VW's order and spelling.

    The spelling matters: "ab" and "ba" hash to different slots.
    """
    printable = bytes(group for group in groups if 0x20 <= group <= 0x7E)
    patterns = _sorted_terms(patterns, keep_duplicates)
    if not has_wildcard(patterns):
        return patterns
    terms = [term for pattern in patterns for term in _expand(pattern, printable, keep_duplicates)]
    return _sorted_terms(terms, keep_duplicates)


def _expand(pattern: bytes, groups: bytes, every_order: bool) -> Iterator[bytes]:
    count, n = pattern.count(WILDCARD), len(groups)
    if count and (n**count if every_order else math.comb(n + count - 1, count)) > MAX_TERMS:
        raise SettingsError(
            f"{pattern.decode(errors='replace')} over {n} namespaces makes more than "
            f"{MAX_TERMS:,} terms, which is the limit; name the namespaces to cross"
        )
    choices: Iterable[tuple[int, ...]]
    if every_order:
        choices = itertools.product(groups, repeat=count)
    else:  # VW counts up for one or two wildcards, and down for more
        choices = itertools.combinations_with_replacement(groups[:: -1 if count > 2 else 1], count)
    for choice in map(iter, choices):
        yield bytes(next(choice) if group == WILDCARD else group for group in pattern)


def _sorted_terms(terms: Iterable[bytes], keep_duplicates: bool) -> list[bytes]:
    kept, seen = [], set()
    for term in sorted(terms, key=lambda term: (len(term), term)):
        ordered = bytes(sorted(term))
        if keep_duplicates or ordered not in seen:
            seen.add(ordered)
            # Equal groups must be neighbours for their combinations to be taken once.
            kept.append(ordered if len(set(term)) < len(term) else term)
    return kept
