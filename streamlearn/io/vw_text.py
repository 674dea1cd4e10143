"""Batches from Vowpal Wabbit's text and JSON formats."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from streamlearn._core.batch import Batch
from streamlearn._core.text import TextParser
from streamlearn.atomic_write import StrPath
from streamlearn.errors import BadRowError, DataError
from streamlearn.io import streams
from streamlearn.io.pipeline import ordered_map

COUNTED = ("skipped_rows", "missing_values", "zero_labels", "negative_weights", "save_commands")
MAX_EVENT_BYTES = 1 << 24
_SAMPLE_BYTES = 1 << 16
_TO_LAST_BLANK_LINE = re.compile(rb".*\n[ \t\r]*\n", re.DOTALL)
_COST_LABELS = {
    "logged action": "action:cost:probability, such as 2:-1:0.25",
    "action lines": "nothing, `shared`, or action:cost:probability, such as 0:-1:0.25",
    "class costs": "class:cost, such as 2:0.5",
}

_CAUSES = {
    "label": "expected {labels} as the label, found {found}",
    "label range": "expected {labels} as the label, found {found}",
    "label or tag": "{found} touches the bar, which makes it a tag, and the row has no label\n"
    "Put a space after a label, or a ' before a tag",
    "weight": "expected a number as the importance or base, found {found}\n"
    "If it is a tag, put a ' before it",
    "extra word": "expected the bar after the label, importance and base, found {found}",
    "no bar": "expected a line such as `1 | price:3 red`, found {found}\n"
    "Use `streamlearn train` for CSV, JSON Lines or libsvm",
    "scale": "expected a namespace and its scale, such as |user:0.5, found {found}",
    "value": "expected only a number after the colon, found {found}\n"
    "Write numbers as 12.5, and keep colons out of names",
    "no value": "expected a value after the colon of {found}\nLeave out a feature that is missing",
    "too large": "{found} is infinite, or so large that its square is\nScale it below 1e19",
    "lone CR": "found a carriage return inside a line\nSave the file with LF or CRLF line ends",
    "cost": "expected {cost_labels}, found {found}",
    "probability": "expected action:cost:probability with a probability above 0 and at most 1, "
    "found {found}",
    "action": "expected {actions}, found {found}",
    "second cost": "{found} is one cost too many: a class has one, and so has a bandit's event\n"
    "With --cb_adf or --cb_explore_adf, end each event with a blank line",
    "some costs": "expected a cost for every listed class or for none, found {found}",
    "late shared": "{found} must be alone on its label and first in its event\n"
    "End each event with a blank line",
    "no actions": "this event has no actions\nList them after the shared line, or under _multi",
    "not JSON": "expected a line of one JSON object, nested at most 32 deep, found {found}",
    "field": "the key {found} cannot have this value, or is not for these flags\n"
    "Costs are numbers, pdrop is below 1, arrays hold no strings, and _multi needs --cb_adf; "
    "correct it",
    "other reduction": "the key {found} belongs to a reduction that is not supported",
    "label index": "expected a _labelIndex that counts the actions from 0, found {found}",
}


class TextOptions(NamedTuple):
    """Every setting that affects how a text is parsed into batches."""

    hash_seed: int = 0
    hash_all: bool = False
    training: bool = False
    skip_bad_rows: bool = False
    zero_is_negative: bool = False
    min_label: float = -math.inf
    max_label: float = math.inf
    ignored: str = ""  # a character per group, by its code
    label_names: tuple[str, ...] = ()  # if any, a label is one of these and reads as its index
    classes: bool = False  # a label is a whole number, or -1 for none
    max_lines: int | None = None
    events: str = ""  # a key of _COST_LABELS; a batch then holds the events of csrc/vw/events.h
    n_actions: int = 0  # or classes, unless each event lists its own
    first_action: int = 1
    json: str = ""  # "json" or "dsjson" for those formats; csrc/vw/json_rows.h describes them
    chain_hash: bool = False
    # Derived features; csrc/features/derive.h describes them.
    affixes: tuple[tuple[str, int], ...] = ()  # group, length; a suffix's length is negative
    copies: tuple[tuple[str, str], ...] = ()  # a namespace (a character per byte), its own group
    sort_bits: int = 0
    grams: tuple[tuple[str, int, int], ...] = ()  # group, length, skips
    feature_names: bool = False  # if so, each batch is a NamedBatch


class Parsed(NamedTuple):
    batch: Batch
    report: dict[str, Any]
    culprit: bytes = b""  # the text at fault in the first bad line
    column: int = 0
    start: bytes = b""  # of the text, as a sample


class TextReader:
    """Reads texts on several threads, and counts the events of `COUNTED` in `counts`."""

    def __init__(
        self, options: TextOptions, threads: int = 1, chunk_bytes: int = streams.CHUNK_BYTES
    ) -> None:
        self.options, self.threads, self.chunk_bytes = options, threads, chunk_bytes
        self.counts: Counter[str] = Counter()
        self.first_skipped = ""
        self.sample = ""  # the start of the input, a character per byte
        self._parser = TextParser(options)

    def batches(
        self, paths: Sequence[StrPath], on_save: Callable[[], None] | None = None
    ) -> Iterator[Batch]:
        """Yield the rows in order. The rows before a bad line are yielded before its error.

        `on_save` is called after each batch whose lines included a save command.
        """
        lines_before = 0
        for path in paths:
            name = streams.source_name(path)
            # Not closed here: another thread may still be reading it, and closing would wait.
            file = streams.from_utf16(streams.decompressed(streams.open_binary(path), name), name)
            chunks = streams.line_chunks(file, name, self.chunk_bytes)
            if self.options.max_lines is not None:
                chunks = _first_lines(chunks, self.options.max_lines - lines_before)
            if self.options.events == "action lines" and not self.options.json:
                chunks = _whole_events(chunks, name)
            blocking = not streams.is_plain_file(file)
            lines = 0
            with closing(ordered_map(self._read, chunks, self.threads, blocking)) as results:
                for parsed in results:
                    batch = parsed.batch
                    batch.source, batch.first_line, batch.lines_before = name, lines, lines_before
                    lines, lines_before = lines + batch.n_lines, lines_before + batch.n_lines
                    self.sample = self.sample or parsed.start.decode("latin-1")
                    yield batch
                    self.account(parsed)
                    if on_save and parsed.report["save_commands"]:
                        on_save()
            file.close()

    def _read(self, chunk: streams.LineChunk) -> Parsed:
        text = chunk()
        parsed = self.parse(text)
        return parsed if self.sample else parsed._replace(start=text[:_SAMPLE_BYTES])

    def sampled_namespaces(self) -> set[str]:
        """Return the namespaces near the start of the input, with one character per byte."""
        return set(re.findall(r"\|([^ \t\r\n:|]+)(?=[ \t:])", self.sample))

    def parse(self, text: bytes | memoryview) -> Parsed:
        """Parse whole lines. Pass the result to `account` once its batch knows its place."""
        batch, report = self._parser.parse(text)
        if not report["status"]:
            return Parsed(batch, report)
        start, end = report["bad_start"], report["bad_end"]
        column = start - bytes(text[:start]).rfind(b"\n")
        return Parsed(batch, report, bytes(text[start : min(end, start + 200)]), column)

    def account(self, parsed: Parsed) -> None:
        """Add to `counts`, and raise an error for a bad line unless bad lines are skipped."""
        for name in COUNTED:
            self.counts[name] += parsed.report[name]
        if not parsed.report["status"]:
            return
        message = self.describe(parsed)
        if not self.options.skip_bad_rows:
            advice = ", or pass" if "\n" in message else "\nCorrect it, or pass"
            raise BadRowError(f"{message}{advice} --skip-bad-rows to drop and count such lines.")
        self.first_skipped = self.first_skipped or message.partition("\n")[0]

    def describe(self, parsed: Parsed) -> str:
        """Return the `cause`, prefixed with the file, line and column."""
        line = parsed.batch.first_line + parsed.report["bad_line"] + 1
        return f"{parsed.batch.source}:{line}:{parsed.column}: {self.cause(parsed)}"

    def cause(self, parsed: Parsed) -> str:
        """Say what is wrong with the first bad line. A second line may give the remedy."""
        text = parsed.culprit.decode(errors="replace").strip()
        found = repr(text[:60]) + ("..." if len(text) > 60 else "")
        return _CAUSES[parsed.report["status"]].format(
            found=found,
            labels=self._valid_labels(),
            cost_labels=_COST_LABELS.get(self.options.events),
            actions=self._valid_actions(),
        )

    def _valid_actions(self) -> str:
        if names := self.options.label_names:
            return f"one of {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"
        first, last = (
            self.options.first_action,
            self.options.first_action + self.options.n_actions - 1,
        )
        if self.options.events == "logged action":
            return f"an action from {first} to {last}"
        return f"a class from {first} to {last} (--indexing sets the first)"

    def _valid_labels(self) -> str:
        low, high = self.options.min_label, self.options.max_label
        if self.options.label_names and not self.options.events:
            return self._valid_actions()
        if high < math.inf:
            return f"a {'class' if self.options.classes else 'number'} from {low:g} to {high:g}"
        return f"a number of at least {low:g}" if low > -math.inf else "a finite number"


def _whole_events(chunks: Iterator[streams.LineChunk], name: str) -> Iterator[streams.LineChunk]:
    """Cut the text at blank lines instead."""

    def events_end(text: bytes) -> int:
        return match.end() if (match := _TO_LAST_BLANK_LINE.match(text)) else 0

    def check_size(event: bytearray) -> None:
        if len(event) > MAX_EVENT_BYTES:
            raise DataError(
                f"{name}: an event is longer than the limit of {MAX_EVENT_BYTES >> 20} MiB; "
                "end each event with a blank line"
            )

    texts = streams.whole_rows((chunk() for chunk in chunks), check_size, rows_end=events_end)
    return map(streams.LineChunk.of, texts)


def _first_lines(chunks: Iterator[streams.LineChunk], count: int) -> Iterator[streams.LineChunk]:
    while count > 0 and (chunk := next(chunks, None)):
        text = chunk()
        if (n_lines := text.count(b"\n")) >= count:
            text = text[: len(text) - len(text.split(b"\n", count)[-1])]
        count -= n_lines
        yield streams.LineChunk.of(text)
