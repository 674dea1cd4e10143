"""Which spellings of a category are one name, as "Basic" and "basic." are."""

from collections.abc import Callable, Iterable, Mapping
from unicodedata import normalize

MOST_WORDS = 250  # among a thousand cells


def are_words(cells: Iterable[str]) -> bool:
    """Whether "Basic" and "basic" would be one name. Among ids and short codes they are two."""
    names = set(cells)
    codes = {name for name in names if len(name) <= 2 and name.lower() != "no"}
    return len(names) <= MOST_WORDS and len({code.lower() for code in codes}) == len(codes)


def folded_word(name: str) -> str:
    """Drop what does not tell words apart: letter case, width and a final full stop."""
    return normalize("NFKC", name).casefold().removesuffix(".")


def usual_spelling(counts: Mapping[str, int]) -> Callable[[str], str]:
    """Return a function that spells each of these categories in its commonest way."""
    if not are_words(counts):
        return str
    usual = {folded_word(name): name for name in sorted(counts, key=lambda n: (counts[n], n))}
    return lambda name: usual.get(folded_word(name), name)
