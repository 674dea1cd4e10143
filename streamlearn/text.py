"""Users' text and names, as they are matched and as messages show them."""

from collections.abc import Iterable
from unicodedata import normalize

_on_command_line = False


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
    return f"{flag_of(parameter)} {','.join(map(str, value)) if isinstance(value, list) else value}"
