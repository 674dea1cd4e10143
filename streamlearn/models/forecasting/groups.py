"""Learns each series of a table: row by row as they come, or series by series on every core."""

import math
import os
import signal
import threading
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from streamlearn.errors import DataError
from streamlearn.io.block import Floats
from streamlearn.io.spill import SpillBuffer
from streamlearn.messages import option
from streamlearn.models.forecasting.base import SeriesEstimator
from streamlearn.models.forecasting.series import TableSeries
from streamlearn.models.forecasting.table import REGRESSORS, Key, RowLayout, SeriesReader

Result = TypeVar("Result")
MAX_SERIES = 100_000
SORTED_ROWS = 1 << 17  # that are sorted by series at a time
ROWS_IN_MEMORY = 8 << 20  # bytes; the rest wait in a temporary file
SERIES_FOR_PROCESSES, ROWS_FOR_PROCESSES = 32, 20_000  # less work is not worth starting them


class SeriesGroup:
    """The series of a table, numbered in the order in which they first occur.

    `models` are those that were saved, which come first. The first `n_shown` series keep their
    last `n_recent` values.
    """

    def __init__(
        self,
        template: SeriesEstimator,
        models: Mapping[Key, SeriesEstimator],
        reader: SeriesReader | None,
        n_recent: int = 0,
        n_shown: int = 0,
    ) -> None:
        self.template, self.models, self.reader = template, models, reader
        self.layout = reader.layout if reader else RowLayout("")
        self.keys = list(models)
        self.live: dict[int, TableSeries] = {}  # by number, for `follow`
        self._numbers = {key: number for number, key in enumerate(self.keys)}
        self._n_recent, self._n_shown = n_recent, n_shown

    def number(self, key: Key) -> int:
        if key not in self._numbers:
            if len(self.keys) == MAX_SERIES:
                raise DataError(
                    f"the limit is {MAX_SERIES:,} series; split the table, or check {option('by')}"
                )
            self._numbers[key] = len(self.keys)
            self.keys.append(key)
        return self._numbers[key]

    def _blocks(self) -> Iterator[tuple[Floats, np.ndarray]]:
        """Yield the rows of each block, and the number of each row's series."""
        for rows, keys, codes in self.reader or ():
            numbers = np.empty(len(keys), np.int64)
            for code in np.argsort(np.unique(codes, return_index=True)[1]).tolist():
                numbers[code] = self.number(keys[code])
            yield rows, numbers[codes]

    def open(self, number: int) -> TableSeries:
        key = self.keys[number]
        series = TableSeries(self.models.get(key, self.template), self.layout, key)
        series.n_recent = self._n_recent if number < self._n_shown else 0
        return series

    def follow(self) -> Iterator[tuple[TableSeries, float] | None]:
        """Learn row by row. Yield each one's series and surprise, and None when none is waiting."""
        self.live = {number: self.open(number) for number in range(len(self.keys))}
        for rows, numbers in self._blocks():
            for at, number in enumerate(numbers.tolist()):
                if number not in self.live:
                    self.live[number] = self.open(number)
                yield self.live[number], self.live[number].add_live(rows[at : at + 1])
            yield None

    def learn(self, result_of: Callable[[TableSeries], Result], n_workers: int) -> list[Result]:
        """Learn all the rows, and return a result for each series.

        The rows are first sorted into partitions of a few series each. So only the models of the
        partitions in progress are in memory, whatever the order of the rows.
        """
        if not (self.reader and self.reader.by) and len(self.keys) < 2:
            series = self.open(self.number(self.keys[0] if self.keys else ()))
            for rows, _, _ in self.reader or ():
                series.add(rows)
            series.finish()
            return [result_of(series)]
        with SpillBuffer(ROWS_IN_MEMORY, None) as buffer:
            pieces = self._partitioned(buffer)
            width = 1 + REGRESSORS + len(self.layout.regressors)

            def run(numbers: Sequence[int]) -> list[Result]:
                group = {number: self.open(number) for number in numbers}
                for piece in map(buffer.read, pieces[_partition(numbers[0])]):
                    rows = np.frombuffer(piece).reshape(-1, width)
                    for own in np.split(rows, np.flatnonzero(np.diff(rows[:, 0])) + 1):
                        group[int(own[0, 0])].add(own[:, 1:])
                for series in group.values():
                    series.finish()
                return list(map(result_of, group.values()))

            tasks = defaultdict(list)
            for number in range(len(self.keys)):
                tasks[_partition(number)].append(number)
            is_small = len(self.keys) < SERIES_FOR_PROCESSES
            if is_small and buffer.n_bytes < 8 * width * ROWS_FOR_PROCESSES:
                n_workers = 1
            done = _map_in_processes(run, list(tasks.values()), n_workers)
            return [result for results in done for result in results]

    def _partitioned(self, buffer: SpillBuffer) -> Mapping[int, Iterable[int]]:
        """Store the rows, each after its series' number. Returns each partition's items."""
        pieces: dict[int, array[int]] = defaultdict(lambda: array("Q"))
        waiting: list[Floats] = []

        def store() -> None:
            rows = np.concatenate(waiting)
            waiting.clear()
            rows = rows[np.argsort(rows[:, 0], kind="stable")]
            numbers, starts = np.unique(rows[:, 0], return_index=True)
            partitions, firsts = np.unique(list(map(_partition, numbers)), return_index=True)
            for partition, own in zip(partitions, np.split(rows, starts[firsts[1:]]), strict=True):
                pieces[int(partition)].append(buffer.add(own.tobytes()))

        for rows, numbers in self._blocks():
            waiting.append(np.column_stack([numbers, rows]))
            if sum(map(len, waiting)) >= SORTED_ROWS:
                store()
        if waiting:
            store()
        return pieces


def _partition(number: float) -> int:
    """The first 64 series have one each, so that a few long ones use every core too."""
    return int(min(number, 8 * math.sqrt(number)))


_task: Callable[[Any], Any]  # in a worker process


def _map_in_processes(
    function: Callable[[Any], Result], items: Sequence[Any], n_workers: int
) -> list[Result]:
    """Like `map`. Much of a fit holds the GIL, so threads would not do.

    The workers are forked, so they share the caller's rows and models without a copy.
    """
    if min(n_workers, len(items)) < 2:
        return list(map(function, items))
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import get_context

    n_workers = min(n_workers, len(items))
    pool = ProcessPoolExecutor(n_workers, get_context("fork"), _start_worker, (function,))
    try:
        results = list(pool.map(_run_task, items))
        pool.shutdown()
        return results
    except BrokenProcessPool:
        raise MemoryError(f"a worker was killed; try {option('threads', 1)}") from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # after an error or a signal


def _start_worker(function: Callable[[Any], Any]) -> None:
    from multiprocessing import parent_process

    def exit_with_parent() -> None:
        parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    global _task
    _task = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent deals with Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run_task(item: Any) -> Any:
    return _task(item)
