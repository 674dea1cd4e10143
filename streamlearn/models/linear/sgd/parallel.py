"""Several threads that learn one linear model, each on a table of its own.

They take the batches in turn, and their tables are pooled at fixed points. So the model depends on
how many they are, but never on timing. Each of n copies holds 1/n of every sum, and steps as if a
row stood for n rows. The mean of their weights then follows the path of a single learner, which
the mean of n ordinary learners lags behind.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from typing import TypeVar

from streamlearn._core.batch import Batch
from streamlearn.errors import SettingsError
from streamlearn.io.machine import machine_bytes
from streamlearn.models.linear.sgd.engine import Engine, Settings

Result = TypeVar("Result")

MOST_LEARNERS = 256
_BATCHES_AHEAD = 6  # for each thread, so that none waits while the caller reads or reports
_FEWEST_ROWS = 1 << 21  # for each thread between poolings; with more slots, a row for each


class ParallelSGD:
    def __init__(self, size: int) -> None:
        if size > MOST_LEARNERS:
            raise SettingsError(f"learners must be at most {MOST_LEARNERS}")
        self._threads = [ThreadPoolExecutor(1) for _ in range(size)]  # each keeps its tasks' order
        self._copies: list[Engine] = []
        self._rows = 0  # given out since the copies were made equal

    def map(
        self,
        engine: Engine,
        learn: Callable[[Engine, Batch], Result],
        batches: Iterable[Batch],
        changing: Callable[[int], AbstractContextManager[None]] = lambda _: nullcontext(),
    ) -> Generator[Result, None, None]:
        """Call `learn` with each batch and a copy of `engine`; give the results in order.

        At the end `engine` holds all that was learnt; to get it sooner, or after a failure, call
        `pool`. `changing(rows)` surrounds each stretch of work in which that is not allowed.
        """
        self._engine, self._rows, size = engine, 0, len(self._threads)
        start = list(islice(batches := iter(batches), 2 * size))
        if len(start) < 2 * size:  # an idle copy would hold the mean back
            for batch in start:
                with changing(len(batch)):
                    result = learn(engine, batch)
                yield result
            return
        rows_between_poolings = size * max(1 << engine.settings.bits, _FEWEST_ROWS)
        pending: deque[Future[Result]] = deque()

        def oldest() -> Result:
            with changing(0):  # waiting holds a lock that the threads need
                return pending.popleft().result()

        try:
            for number, batch in enumerate(chain(start, batches)):
                with changing(len(batch)):
                    if self._rows >= rows_between_poolings:
                        self._gather()
                    if not self._rows:
                        self._hand_out()
                    self._rows += len(batch)
                    copy = self._copies[number % size]
                    pending.append(self._threads[number % size].submit(learn, copy, batch))
                if len(pending) >= size * _BATCHES_AHEAD:
                    yield oldest()
            while pending:
                yield oldest()
        finally:
            for unwanted in reversed(pending):
                unwanted.cancel()
        with changing(0):
            self._gather()

    def _gather(self) -> None:
        self.pool()
        self._rows = 0

    def pool(self) -> None:
        """Bring the engine up to date with every batch that has been drawn.

        The copies go on as they were, so that a checkpoint does not change the run. They only
        apply their pending penalties sooner.
        """
        if not self._rows:
            return
        engine, learners = self._engine, [copy.learner for copy in self._copies]
        self._each(lambda index: learners[index].settle())
        self._each(lambda index: engine.learner.pool(learners, _roles(engine), index))
        states = [learner.state for learner in learners]
        engine.update_state(
            t=sum(state["t"] for state in states),
            low=min(state["low"] for state in states),
            high=max(state["high"] for state in states),
        )
        for index in range(len(engine.learner.norms)):
            engine.learner.norms[index] = sum(learner.norms[index] for learner in learners)
        engine.restart_drift()

    def _hand_out(self) -> None:
        engine, size = self._engine, len(self._threads)
        settings = _for_a_copy(engine.settings, size)
        if not self._copies or self._copies[0].settings != settings:
            if (needed := (size + 1) * engine.n_bytes) > machine_bytes():
                raise MemoryError(
                    f"{size} learners need {needed / 2**30:.1f} GiB of memory, more than is "
                    "available; use fewer learners or fewer bits"
                )
            self._copies.clear()
            self._copies += [Engine(settings) for _ in range(size)]
        engine.learner.settle()
        state = engine.learner.state
        # Steps fall as t^-power_t, so their sum over t/n rows, at this rate, is that over t rows.
        state |= {"t": state["t"] / size, "rate": state["rate"] * size ** (1 - settings.power_t)}
        norms = [norm / size for norm in engine.learner.norms]
        for copy in self._copies:
            copy.take_progress({"state": state, "norms": norms})
        self._each(lambda i: engine.learner.hand_out(self._copies[i].learner, size, _roles(engine)))

    def _each(self, task: Callable[[int], None]) -> None:
        """Run the task on every thread, once that has finished its batches."""
        tasks = [thread.submit(task, index) for index, thread in enumerate(self._threads)]
        for done in wait(tasks).done:
            done.result()


def _for_a_copy(whole: Settings, n: int) -> Settings:
    """FTRL derives a weight from z and n; these give the same weight from 1/n of each."""
    if whole.rule != "ftrl":
        return whole
    root = n**0.5
    return whole._replace(
        alpha=whole.alpha * root, beta=whole.beta / root, l1=whole.l1 / n, l2=whole.l2 / n
    )


def _roles(engine: Engine) -> list[str]:
    """How each plane is pooled. Coin betting has no rate to scale, so its sums are averaged."""
    sums = () if engine.settings.rule == "coin" else ("G", "z", "n")
    roles = {"s": "scale", "X": "largest", "L": "largest"} | dict.fromkeys(sums, "sum")
    return [roles.get(plane, "mean") for plane in engine.planes]
