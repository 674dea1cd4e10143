"""Completes an estimator's numpydoc docstring from its declared parameters and its base classes."""

import inspect
import re
from collections.abc import Mapping

from streamlearn.parameters import Parameter

_HEADING = re.compile(r"\n\n(\w[\w ]*)\n-{3,}\n")
_OWN_ATTRIBUTES: dict[type, str] = {}


def with_shared_sections(cls: type, parameters: Mapping[str, Parameter]) -> str | None:
    """Return the class's docstring with a Parameters section, and its bases' Attributes."""
    if not cls.__doc__:
        return None
    summary, *rest = _HEADING.split(inspect.cleandoc(cls.__doc__))
    sections = dict(zip(rest[::2], rest[1::2], strict=True))
    _OWN_ATTRIBUTES[cls] = sections.pop("Attributes", "")
    entries = (declared.docstring(name) for name, declared in parameters.items())
    attributes = filter(None, map(_OWN_ATTRIBUTES.get, cls.__mro__))
    sections = {"Parameters": "\n".join(entries), "Attributes": "\n".join(attributes)} | sections
    written = (f"{name}\n{'-' * len(name)}\n{text}" for name, text in sections.items() if text)
    return "\n\n".join([summary, *written]) + "\n"
