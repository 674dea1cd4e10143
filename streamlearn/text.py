"""Users' text and names, as they are matched and as messages show them."""

from collections.abc import Iterable
from unicodedata import normalize


def folded(name: str) -> str:
    return "_".join(normalize("NFKC", name).casefold().replace("-", " ").split())


def quoted(text: str, limit: int = 60) -> str:
    """A user's text for a message: short, and with no control characters."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def listed(names: Iterable[str], limit: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + more


def printable(text: str) -> str:
    """Text with its control characters spelt out, so that it cannot move or hide other text."""
    return "".join(c if c.isprintable() or c == "\xa0" else repr(c)[1:-1] for c in text)


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"


def flag_of(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")
