"""Trains on a stream whose sample is slow to fill, and ends with the model of a fast one.

Until the sample is full, a provisional model answers the rows. Each time the lines have doubled, a
new one takes its columns from all of them and learns them again. So the model depends only on the
lines that have come, and not on when they came.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from streamlearn.errors import DataError
from streamlearn.io.block import Block
from streamlearn.io.formats.decoding import SAMPLE_PATIENCE
from streamlearn.io.formats.part import SAMPLE_BYTES
from streamlearn.io.locations import Location
from streamlearn.io.source import Source
from streamlearn.io.stream_reader import (
    OutgrownError,
    SampleFullError,
    StreamReader,
    StreamStart,
    first_lines,
)
from streamlearn.messages import folded, listed, quoted
from streamlearn.training.arrivals import Arrivals
from streamlearn.training.checkpoint import Checkpoint
from streamlearn.training.job import Summary


class SlowStart:
    """The start of a source whose first input is a stream.

    Rows may lack the `label` at first. With a `command`, checkpoints keep the rows until
    the sample is full, and a restart of that same command goes on filling it.
    """

    def __init__(self, source: Source, label: str | None, command: Sequence[str] | None) -> None:
        self._label = label
        self._source, self._reader = source, StreamReader(source.files[0])
        self._command = xxh3_64_hexdigest(ascii(list(command)).encode()) if command else ""
        self._n_restored = 0  # lines
        self.arrivals = Arrivals()

    def restore(self, earlier: Checkpoint) -> int:
        """Put a checkpoint's rows before the stream's, if they go together. Returns their lines."""
        if not earlier.first_rows or earlier.command != self._command:
            return 0
        n_lines, reader = earlier.first_rows.count(b"\n"), self._reader
        header = first_lines(earlier.first_rows, max(n_lines - earlier.rows, 0))
        start = reader.peek(len(header), 0, header.count(b"\n"))
        if start.startswith(header):
            reader.ahead[:] = filter(None, [earlier.first_rows, start[len(header) :]])
            self._n_restored, self.arrivals = n_lines, Arrivals(earlier.arrivals)
        return self._n_restored

    def record(self, source: Source, n_lines: int) -> dict[str, Any]:
        """Return the fields that a checkpoint has of the start, after these lines of `source`."""
        is_provisional = isinstance(source.files[0].reader, StreamStart)
        if not (is_provisional and self._command):
            return {"is_provisional": is_provisional}
        rows = first_lines(b"".join(self._reader.ahead), n_lines)
        is_cut_at_lines = b"\0" not in rows[:4] and rows.count(b"\n") == n_lines  # unlike UTF-16
        kept = {"command": self._command, "first_rows": rows, "arrivals": (*self.arrivals.marks,)}
        return {"is_provisional": True, **(kept if is_cut_at_lines else {})}

    def whole(self) -> Source:
        """Return the source, from its first row."""
        first, *others = self._source.files
        return self._source.with_files([self._located(first, self._reader), *others])

    def _start(self, n_sampled: int, most_lines: float) -> Source:
        """This one is read on one thread, so that no other is left waiting when it is outgrown."""
        start = StreamStart(self._reader, n_sampled, most_lines, SAMPLE_BYTES)
        return self._source.with_files([self._located(self._source.files[0], start)], threads=1)

    def _located(self, stream: Location, reader: StreamReader | StreamStart) -> Location:
        return stream._replace(reader=reader, awaited=(self._label,) if self._label else ())

    def fit(
        self, fit: Callable[[Source], Summary], pass_over: Callable[[Block], None] | None
    ) -> Summary:
        """Call `fit` for each provisional model, and then for the one that stays.

        If no model can be made without a label, `pass_over` gets the blocks before the first.
        """
        if not self._n_restored:
            self._reader.peek(SAMPLE_BYTES, SAMPLE_PATIENCE, lines=1)
        if self._n_restored or not self._is_full():
            with suppress(SampleFullError):
                first = self._first_labelled_line(pass_over) if pass_over else 0
                n_lines = max((self._n_restored or self._n_lines()) - first, 1)
                for power in itertools.count(n_lines.bit_length() - 1):
                    self._fit_provisional(fit, first + 2**power, first + 2 ** (power + 1))
        source, self.arrivals.is_recording = self.whole(), False
        if pass_over:
            self._require_labels(source)
        return fit(source)

    def _fit_provisional(
        self, fit: Callable[[Source], Summary], n_sampled: int, most_lines: int
    ) -> None:
        try:
            fit(self._start(n_sampled, most_lines))
        except SampleFullError:
            raise
        except OutgrownError:
            return
        except DataError:  # a row may be bad only by what fewer rows have suggested
            if self._is_full():
                raise SampleFullError from None
            if n_sampled >= self._n_lines():
                raise
        self._fit_provisional(fit, self._n_lines(), max(most_lines, self._n_lines()))

    def _first_labelled_line(self, pass_over: Callable[[Block], None]) -> int:
        for block in self._start(self._n_lines(), math.inf).blocks():
            if len(labelled := np.flatnonzero(block.categories(self._label or "")[0] >= 0)):
                return int(block.line_numbers()[labelled[0]])
            self.arrivals.time_of(block)
            pass_over(block)
        raise SampleFullError

    def _require_labels(self, source: Source) -> None:
        sample, label = source.sample(), self._label or ""
        if not sample.counts(sample.resolve(label)):
            others = [name for name in sample.names if folded(name) != folded(label)]
            raise DataError(
                f"{source.name}: it has no row with a label {quoted(label)} among its first "
                f"{len(sample):,}, whose columns are {listed(others)}\nIf labels come later, name "
                "them with --classes, or resume a model that has learnt some"
            )

    def _n_lines(self) -> int:
        return sum(data.count(b"\n") for data in self._reader.ahead)

    def _is_full(self) -> bool:
        return self._reader.has_ended or sum(map(len, self._reader.ahead)) >= SAMPLE_BYTES
