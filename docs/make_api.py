"""Writes docs/api.md from the signatures and numpydoc docstrings of the public names.

python docs/make_api.py
"""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from textwrap import dedent, fill
from typing import Any, get_args

import streamlearn
from streamlearn import errors
from streamlearn.models.base.estimator import Estimator
from streamlearn.training.job import Summary
from streamlearn.vw.estimator import VWModel

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """<!-- Generated from the docstrings by `python docs/make_api.py`. Do not edit. -->
# API reference

After `import streamlearn as sl`, each function and class is `sl.NAME`. Results are what they
return, and errors are in `streamlearn.errors`. A parameter or method that several classes share is
described under the first of them. [Python](python.md) is the guide."""

# No return annotation names these: `load` returns the first, and `summary_` is the second.
UNANNOTATED = VWModel, Summary
INTERNAL = {"Block"}
PROPERTY = property | cached_property
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
LIST_SECTIONS = {"Parameters", "Other Parameters", "Attributes", "Returns", "Yields", "Raises"}


def link(name: str, text: str = "") -> str:
    anchor = name.lower().replace(".", "")
    if anchor != name and anchor in streamlearn.__all__:
        anchor += "-1"  # GitHub numbers a repeated anchor, as that of Rules after rules.
    return f"[`{text or name}`](#{anchor})"


def markdown(text: str) -> str:
    """Convert the inline markup of reStructuredText."""
    return re.sub(r":\w+:`~?", "`", text).replace("``", "`").strip()


def call(name: str, function: Any) -> str:
    """Return the signature without annotations, as the docstring gives the types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = f"{name}{inspect.Signature(parameters)}"
    return f"```text\n{fill(text, 96, subsequent_indent='    ', break_long_words=False)}\n```"


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield the public methods and properties that streamlearn defines."""
    is_estimator = issubclass(cls, Estimator)
    for name in dir(cls):
        owner = next((base for base in cls.__mro__ if name in vars(base)), object)
        if not name.startswith("_") and owner.__module__.startswith("streamlearn"):
            member = getattr(cls, name, None)
            is_member = inspect.isroutine(member) or isinstance(member, PROPERTY)
            # An estimator's other members are for those who write learners.
            is_for_users = name.endswith("_") or "Returns\n" in (inspect.getdoc(member) or "")
            if is_member and (is_for_users or not is_estimator):
                yield name, member


def fields(cls: type) -> dict[str, Any]:
    """Return the types of a record's public fields, by name."""
    is_record = dataclasses.is_dataclass(cls) or hasattr(cls, "_fields")
    annotations = inspect.get_annotations(cls) if is_record else {}
    return {name: kind for name, kind in annotations.items() if not name.startswith("_")}


def classes_in(annotation: Any) -> Iterator[type]:
    if inspect.isclass(annotation) and annotation.__module__.startswith("streamlearn"):
        yield annotation
    for argument in get_args(annotation):
        yield from classes_in(argument)


def result_types(exports: list[Any]) -> list[type]:
    """Return the classes that the exports return, and those that these hold or return in turn."""
    found = list(exports)
    for item in found:  # The list grows as it is read.
        is_class = inspect.isclass(item)
        functions = [member for _, member in members(item)] if is_class else [item]
        annotations = [getattr(each, "__annotations__", {}).get("return") for each in functions]
        for annotation in [*annotations, *(fields(item).values() if is_class else [])]:
            for cls in classes_in(annotation):
                if not any(inspect.isclass(known) and issubclass(known, cls) for known in found):
                    found.append(cls)
    return [cls for cls in found[len(exports) :] if cls.__name__ not in INTERNAL]


class Writer:
    """Renders each name, and links to the first place of anything that it has rendered before."""

    def __init__(self) -> None:
        self.first_place: dict[str, str] = {}

    def entries(self, text: str, place: str) -> Iterator[str]:
        """Render a numpydoc list, whose entries are `name : type` over an indented description."""
        new, shared = [], {}
        for head, body in re.findall(r"^(\S.*)\n?((?:(?: .*)?\n)*)", text + "\n", re.MULTILINE):
            name, _, kind = head.partition(" : ")
            title = f"`{name}` ({kind})" if kind else f"`{name}`"
            entry = markdown(": ".join(filter(None, [f"- {title}", " ".join(body.split())])))
            first = self.first_place.setdefault(entry, place) if place else place
            if first == place:
                new.append(entry)
            else:
                shared.setdefault(first, []).append(f"`{name}`")
        new += [f"- As in {link(first)}: {', '.join(names)}" for first, names in shared.items()]
        yield "\n".join(new)

    def docstring(self, item: Any, place: str = "") -> Iterator[str]:
        """Render a docstring. With a `place`, entries that an earlier place has become links."""
        summary, *sections = SECTION.split(inspect.getdoc(item) or "")
        if not (place and summary.startswith(f"{place}(")):  # A record's default is its signature.
            yield markdown(summary)
        for title, text in zip(sections[::2], sections[1::2], strict=True):
            yield f"**{title}**"
            if title in LIST_SECTIONS:
                yield from self.entries(text, place)
            elif title == "Examples":
                yield f"```pycon\n{dedent(text).strip()}\n```"
            else:
                yield markdown(text)

    def export(self, item: Any, show_call: bool) -> Iterator[str]:
        place = item.__name__
        yield f"### {place}"
        if show_call:
            yield call(f"sl.{place}", item)
        if not inspect.isclass(item):
            yield from self.docstring(item)
            return
        yield from self.docstring(item, place)
        if fields(item) and "\nAttributes\n" not in (inspect.getdoc(item) or ""):
            yield f"Fields: {', '.join(f'`{name}`' for name in fields(item))}."
        yield from self.methods(item)

    def methods(self, cls: type) -> Iterator[str]:
        links, described = [], []
        for name, member in members(cls):
            if isinstance(member, PROPERTY) and name.endswith("_") and name in (cls.__doc__ or ""):
                continue  # The Attributes section has it.
            place = f"{cls.__name__}.{name}"
            signature = [] if isinstance(member, PROPERTY) else [call(name, member)]
            parts = [*signature, *self.docstring(member)]
            first = self.first_place.setdefault(name + "".join(parts), place)
            links.append(link(first, name))
            if first == place:
                described += [f"#### {place}", *parts]
        if links:
            yield f"**Methods and properties:** {', '.join(links)}"
        yield from described


def error_table() -> str:
    rows = ["| Error | Subclass of | Meaning |", "|---|---|---|"]
    for name, error in vars(errors).items():
        if inspect.isclass(error) and error.__module__ == errors.__name__ and name[0] != "_":
            bases = ", ".join(f"`{base.__name__}`" for base in error.__bases__)
            meaning = " ".join(SECTION.split(inspect.getdoc(error) or "")[0].split())
            rows.append(f"| `{name}` | {bases} | {markdown(meaning)} |")
    return "\n".join(rows)


def page() -> str:
    # The linear models come first, so that shared methods are described under them.
    names = sorted(streamlearn.__all__, key=lambda name: (not name.startswith("Linear"), name))
    exports = [getattr(streamlearn, name) for name in names]
    groups = {
        "Functions": [item for item in exports if not inspect.isclass(item)],
        "Classes": [item for item in exports if inspect.isclass(item)],
        "Results": [*UNANNOTATED, *result_types([*exports, *UNANNOTATED])],
    }
    contents = [
        f"- **{title}:** {', '.join(link(item.__name__) for item in items)}"
        for title, items in groups.items()
    ]
    parts, writer = [INTRODUCTION, "\n".join([*contents, "- **[Errors](#errors)**"])], Writer()
    for title, items in groups.items():
        parts.append(f"## {title}")
        for item in items:
            parts += writer.export(item, show_call=title != "Results")
    return "\n\n".join(filter(None, [*parts, "## Errors", error_table()])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
