"""A self-contained HTML page without scripts. Every string is escaped, unless it is `Html`."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from html import escape
from typing import BinaryIO

from streamlearn.atomic_write import HasPaths, StrPath, refuse_overlap, replacing
from streamlearn.messages import printable

POLICY = "default-src 'none'; style-src 'unsafe-inline'"
STYLE = """
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2330; --faint: #5d6879;
  --rule: #dfe3ea; --0: #2f6fd0; --1: #d9661f; --2: #1f9470; --3: #b8479b; --4: #8a7a12;
  --5: #6f5bd6; --6: #c93d4b; --7: #3b97b0 }
@media (prefers-color-scheme: dark) {
  :root { --paper: #14181f; --ink: #e4e8ef; --faint: #9aa5b5; --rule: #2d3542; --0: #5b96ee } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1120px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.6em } h2 { font-size: 1.05em; margin: 0 0 .5em }
p, th, small { color: var(--faint) } p { margin: .5em 0 }
.grid { display: grid; gap: 1em; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)) }
section { border: 1px solid var(--rule); border-radius: 8px; padding: 1em; overflow-x: auto }
body > section, .grid { margin: 1em 0 } section p { font-size: .87em }
table { border-collapse: collapse; width: 100%; font-size: .9em; overflow-wrap: normal;
  font-variant-numeric: tabular-nums }
th, td { padding: .25em .5em; text-align: right; border-bottom: 1px solid var(--rule) }
th { font-weight: 500 } th:first-child, td:first-child, .left { text-align: left }
td:first-child { overflow-wrap: anywhere; min-width: 7em } td { unicode-bidi: isolate }
.bar { display: block; height: .8em; min-width: 1px; border-radius: 2px }
td:has(.bar) { width: 30% } .shade { display: block; margin: -.25em -.5em; padding: .25em .5em }
svg { width: 100%; max-width: 640px; display: block } text { fill: var(--faint); font-size: 11px }
small { margin-right: 1em; display: inline-block }
"""


class Html(str):
    """Markup that `tag` made."""


def tag(name: str, /, *children: str, **attributes: object) -> Html:
    """Make an element. In an attribute's name `_` stands for `-`, and is dropped at the end."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(str(value)))}"'
        for key, value in attributes.items()
    )
    inside = "".join(c if isinstance(c, Html) else escape(printable(c)) for c in children)
    return Html(f"<{name}{pairs}>{inside}</{name}>")


def paragraph(text: str) -> Html:
    return tag("p", text)


def card(title: str, *parts: str) -> Html:
    return tag("section", tag("h2", title), *parts)


def grid(cards: Iterable[Html]) -> Html:
    """Lay out cards side by side, as many as fit."""
    return tag("div", *cards, class_="grid")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int] = ()) -> Html:
    """The first column, and those numbered in `left`, are aligned as text; the rest as numbers."""

    def line(kind: str, cells: Sequence[str]) -> Html:
        sides = ({"class_": "left"} if i in left else {} for i in range(len(cells)))
        return tag("tr", *(tag(kind, c, **side) for c, side in zip(cells, sides, strict=True)))

    head = [line("th", header)] if header else []
    return tag("table", *head, *(line("td", row) for row in rows))


def bar(share: float) -> Html:
    """Draw a value from -1 to 1 as a bar in a table's cell. Its colour shows the sign."""
    style = f"width:{abs(share):.1%};background:var(--{int(share < 0)})"
    return tag("span", class_="bar", style=style)


def shaded(text: str, share: float) -> Html:
    """Put the text of a table's cell on a tint whose strength is from 0 to 1."""
    return tag("span", text, class_="shade", style=f"background:rgb(70 130 220/{0.6 * share:.2f})")


def report_file(
    path: StrPath | None, inputs: Iterable[StrPath | HasPaths]
) -> AbstractContextManager[BinaryIO | None]:
    """Open the report, if any. Enter this before the work, so that a bad path fails at once."""
    if path is None:
        return nullcontext()
    refuse_overlap(inputs, [path])
    return replacing(path)


def page(title: str, *parts: str) -> bytes:
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width">'
        f"{tag('title', title)}<style>{STYLE}</style>\n"
        f"{tag('body', tag('h1', title), *parts)}</html>\n"
    ).encode()
