"""Users' text and names, as they are matched and as messages show them."""

import re
from collections.abc import Iterable
from unicodedata import normalize

_NEEDS_NO_QUOTES = r"[\w.,:/=+-]+"  # in a shell
_on_command_line = False


def folded(name: str) -> str:
    """Normalise a name for matching: lower case, with underscores for spaces and hyphens."""
    if name.isidentifier() and name.isascii():
        return name.lower()
    return "_".join(normalize("NFKC", name).casefold().replace("-", " ").split())


def quoted(text: str, limit: int = 60) -> str:
    """Quote a user's text for a message, shortening it and escaping control characters."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def listed(names: Iterable[str], limit: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quoted, names[:limit])) + more


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot move or hide other text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\xa0" else repr(c)[1:-1] for c in text)


def without_controls(text: str) -> str:
    """As `printable`, for whole messages: it keeps line ends, tabs and all that is no command."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: printable(found[0]), text)


def without_secrets(text: str) -> str:
    """Remove the keys and settings from any URIs in `text`."""
    return re.sub(r"(?<=://)(?:[^/\s]*@)?([^?\n]*)(?:\?\S*)?", r"\1", text)


def with_article(name: str) -> str:
    return f"{'an' if name[0] in 'AEIO' else 'a'} {name}"


def counted(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def flag_of(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def speak_of_flags(on_command_line: bool = True) -> None:
    """From now on, have this process's messages name flags and not Python's parameters."""
    global _on_command_line
    _on_command_line = on_command_line


def is_command_line() -> bool:
    return _on_command_line


def either(*, python: str, command: str) -> str:
    """Return the advice that suits the caller, for a remedy that differs by interface."""
    return command if _on_command_line else python


def option(parameter: str, value: object = ...) -> str:
    """Spell a parameter, and perhaps a value, as the caller would write them.

    >>> option("skip_bad_rows", True), option("loss", "hinge"), option("bits")
    ('skip_bad_rows=True', "loss='hinge'", 'bits')

    On the command line these are --skip-bad-rows, --loss hinge and --bits.
    """
    if not _on_command_line:
        return parameter if value is ... else f"{parameter}={value!r}"
    if value is False:
        return flag_of(f"no_{parameter}")
    if value is ... or value is True:
        return flag_of(parameter)
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return f"{flag_of(parameter)} {text if re.fullmatch(_NEEDS_NO_QUOTES, text) else repr(text)}"
