"""The declaration of a parameter, which gives its check, its option, its help and its search space.

Nothing here loads NumPy, so commands that start without it can use these checks too.
"""

import argparse
import csv
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from streamlearn.errors import SettingsError, UnknownParameterError
from streamlearn.messages import option


class Domain:
    """The values that a parameter may take."""

    description: str  # completes "x must be ..."
    type_name: str  # for the docstring
    hint = ""  # for a value that is refused

    def accept(self, value: Any) -> Any:
        """Return the value as a plain Python object, or None if it is not in the domain."""
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        """Read a value from the command line. Raises ValueError if it has the wrong form."""
        return text

    def argument(self) -> dict[str, Any]:
        """Return the keywords that declare such an option to argparse."""
        return {"type": self._parse_argument}

    def _parse_argument(self, text: str) -> Any:
        try:
            return self.parse(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {self.description}, not {text!r}") from None

    def check(self, name: str, value: Any) -> Any:
        """Return the value as a plain Python object, or raise an error that names it."""
        accepted = self.accept(value)
        if accepted is None:
            refusal = f"{option(name)} must be {self.description}, not {value!r}"
            raise SettingsError(f"{refusal}; {self.hint}" if self.hint else refusal)
        return accepted


class Integer(Domain):
    type_name = "int"

    def __init__(self, low: int, high: float = math.inf) -> None:
        self.low, self.high = low, high
        bounds = f" from {low:,} to {high:,}" if high < math.inf else f", {low:,} or more"
        self.description = f"a whole number{bounds}"

    def accept(self, value: Any) -> int | None:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral):
            return None
        return int(value) if self.low <= int(value) <= self.high else None

    def parse(self, text: str) -> int:
        return int(text)

    def argument(self) -> dict[str, Any]:
        return super().argument() | {"metavar": "N"}


class Real(Domain):
    """Numbers from `low` to `high`. With `above`, `low` itself is left out."""

    type_name = "float"

    def __init__(self, low: float, high: float = math.inf, above: bool = False) -> None:
        self.low, self.high, self.above = low, high, above
        if above:
            bounds = f"above {low:g}" + (f" and at most {high:g}" if high < math.inf else "")
        else:
            bounds = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
        self.description = f"a number {bounds}"

    def accept(self, value: Any) -> float | None:
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            return None
        is_inside = not value < self.low and value <= self.high
        return float(value) if is_inside and not (self.above and value == self.low) else None

    def parse(self, text: str) -> float:
        return float(text)

    def argument(self) -> dict[str, Any]:
        return super().argument() | {"metavar": "X"}


class Choice(Domain):
    def __init__(self, *choices: str, hint: str = "") -> None:
        self.choices, self.hint = choices, hint
        self.description = f"one of {', '.join(choices)}" if choices[1:] else choices[0]
        self.type_name = "{" + ", ".join(f'"{choice}"' for choice in choices) + "}"

    def accept(self, value: Any) -> str | None:
        return str(value) if isinstance(value, str) and value in self.choices else None

    def argument(self) -> dict[str, Any]:
        return {"metavar": "NAME"}


class Boolean(Domain):
    description, type_name = "True or False", "bool"

    def accept(self, value: Any) -> bool | None:
        value = value.item() if getattr(value, "ndim", None) == 0 else value  # a NumPy scalar
        return bool(value) if isinstance(value, int) and value in (0, 1) else None

    def parse(self, text: str) -> bool:
        return bool(("no", "yes", "false", "true").index(text.lower()) % 2)

    def argument(self) -> dict[str, Any]:
        return {"action": argparse.BooleanOptionalAction}


class Name(Domain):
    """A column, by its name or, in a table without names, by its number."""

    description, type_name = "the name of a column", "str"

    def accept(self, value: Any) -> Any:
        if isinstance(value, str):
            return value
        return int(value) if isinstance(value, numbers.Integral) else None

    def argument(self) -> dict[str, Any]:
        return {"metavar": "COLUMN"}


class Names(Domain):
    """Columns. One name stands for a list of one. On the command line, commas separate them."""

    description, type_name = "a list of names", "list of str"

    def accept(self, value: Any) -> list[str] | None:
        return as_names(value) if isinstance(value, Iterable) else None

    def parse(self, text: str) -> list[str]:
        return [name.strip() for name in next(csv.reader([text]), []) if name.strip()]

    def argument(self) -> dict[str, Any]:
        return super().argument() | {"action": "extend", "metavar": "COLUMNS"}


class ByClass(Domain):
    """A number for each class. On the command line, pairs such as ``yes=10,no=1``."""

    type_name = "dict"

    def __init__(self, values: Real) -> None:
        self.values = values
        self.description = f"{values.description} for each class"

    def accept(self, value: Any) -> dict[Any, Any] | None:
        if not isinstance(value, Mapping):
            return None
        accepted = {label: self.values.accept(number) for label, number in value.items()}
        return None if None in accepted.values() else accepted

    def parse(self, text: str) -> dict[str, float]:
        pairs = (pair.rsplit("=", 1) for pair in text.split(","))
        return {name: float(number) for name, number in pairs}

    def argument(self) -> dict[str, Any]:
        return {"metavar": "CLASS=X,..."}


class OrWord(Domain):
    """Another domain, and one word beside it, such as "balanced"."""

    def __init__(self, domain: Domain, word: str) -> None:
        self.domain, self.word = domain, word
        self.description = f"{word}, or {domain.description}"
        self.type_name = f'{domain.type_name} or "{word}"'

    def accept(self, value: Any) -> Any:
        is_word = isinstance(value, str) and value == self.word
        return self.word if is_word else self.domain.accept(value)

    def parse(self, text: str) -> Any:
        return text if text == self.word else self.domain.parse(text)

    def argument(self) -> dict[str, Any]:
        return self.domain.argument() | super().argument()


Scope = Literal["schema", "model", "learning", "run"]


class Parameter(NamedTuple):
    """One parameter of an estimator. Declare it with `parameter`."""

    default: Any
    domain: Domain
    doc: str
    otherwise: str
    search: Sequence[Any]
    scope: Scope
    positional: bool

    def check(self, name: str, value: Any) -> Any:
        """Return the value as a plain Python object. None passes where it is the default."""
        return None if value is None and self.default is None else self.domain.check(name, value)

    def docstring(self, name: str) -> str:
        """Return its entry in the Parameters section of a numpydoc docstring."""
        shown = f'"{self.default}"' if isinstance(self.default, str) else repr(self.default)
        default = "optional" if self.default is None else f"default={shown}"
        fallback = f" By default, {self.otherwise}." if self.otherwise else ""
        return f"{name} : {self.domain.type_name}, {default}\n    {self.doc}{fallback}"

    def help(self) -> tuple[str, str]:
        """Return the help of its option, which is the first sentence, and its default as text."""
        text = self.doc.split(". ")[0].removesuffix(".").replace("`", "").replace("%", "%%")
        choices = f": {', '.join(self.domain.choices)}" if isinstance(self.domain, Choice) else ""
        default = self.otherwise.replace("`", "") if self.default is None else self.default
        if isinstance(default, bool):
            default = "yes" if default else "no"
        shown = f"{default:g}" if isinstance(default, float) else str(default)
        return f"{text[0].lower()}{text[1:]}{choices}", shown


def parameter(
    domain: Domain,
    doc: str,
    *,
    default: Any,
    otherwise: str = "",
    search: Sequence[Any] = (),
    scope: Scope = "learning",
    kw_only: bool = True,
) -> Any:
    """Declare a parameter, as an annotated attribute of an estimator's class.

    Parameters
    ----------
    domain : Domain
        The values that it may take.
    doc : str
        What it does and which way to move it. The first sentence is the help of its option.
    default : object
        If it is None, then None is allowed too.
    otherwise : str, optional
        What a default of None stands for, such as "one for each core".
    search : sequence, optional
        The values that `tune` tries, the most promising first.
    scope : {"schema", "model", "learning", "run"}, default="learning"
        A "schema" parameter decides how rows are read, so models that share a schema agree on it.
        Neither that nor a "model" parameter can change once a model has learnt. A "run" parameter
        concerns one call of `fit`, and is not taken over with a schema.
    kw_only : bool, default=True
        If false, the constructor takes it by position too.

    Returns
    -------
    Parameter
    """
    return Parameter(default, domain, " ".join(doc.split()), otherwise, search, scope, not kw_only)


def as_names(value: Any) -> list[str]:
    """Return a parameter that names columns as a list."""
    if isinstance(value, set | frozenset):  # in the order in which it is saved
        value = sorted(value)
    return [value] if isinstance(value, str) else list(map(str, () if value is None else value))


def refuse_unknown(given: Iterable[str], known: Iterable[str], owner: str) -> None:
    """Raise if a keyword is not among the `known` ones, and name the nearest of them."""
    known = list(known)
    for name in given:
        if name not in known:
            from difflib import get_close_matches

            close = get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
            raise UnknownParameterError(f"unknown parameter {name!r} for {owner}; {hint}")
