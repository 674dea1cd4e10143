"""What all trials share: the encoding, the rows, and the way that they are tested."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from streamlearn._core.linear import table_bytes
from streamlearn.errors import DataError
from streamlearn.features.targets import Classes, Numeric
from streamlearn.io.source import Source
from streamlearn.io.spool import Spool
from streamlearn.models.linear import kernel as rbf
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.parameters import as_names
from streamlearn.training.examples import Examples
from streamlearn.training.job import Job
from streamlearn.training.learner import Params
from streamlearn.training.loop import PassSearch
from streamlearn.training.splitters import FOLDS, holdout_share
from streamlearn.tuning.successive_halving import (
    FEWEST_TEST_ROWS,
    Result,
    Split,
    TrialRunner,
    dealt,
    read,
    with_holdout,
)

MOST_FOLDED_ROWS = 10_000  # by default; more rows are tested on one fold only
TABLES_BYTES = 512 << 20  # of the trials' weights, at any time


class Finalist(NamedTuple):
    changes: Params
    state: LinearLearner
    tried: PassSearch


class SearchContext:
    """One encoding that serves every trial, and a learner for each."""

    def __init__(
        self,
        params: Params,
        base: LinearLearner,
        new_state: Callable[[Params], LinearLearner],
        field: list[Params],
        source: Source,
        job: Job,
    ) -> None:
        self.params, self.base, self.source, self.job = params, base, source, job
        self.crosses = list(dict.fromkeys(c for each in field for c in self._crosses(each)))
        self.all = base
        if self.crosses != self._crosses({}):
            self.all = new_state(params | {"cross": self.crosses})
        self.all.class_to_thin(source)  # which checks the names in `class_weight`
        self.examples = Examples(source, self.all, records_names=True)
        self.finalists: list[Finalist] = []
        self._kernels = {self._kernel_key({}): base.kernel}
        for changes in field:
            if (key := self._kernel_key(changes)) not in self._kernels:
                self._kernels[key] = new_state(params | changes).kernel

    def _kernel_key(self, changes: Params) -> tuple[object, ...]:
        return tuple(map((self.params | changes).get, rbf.PARAMETERS))

    def _crosses(self, changes: Params) -> list[str]:
        return as_names((self.params | changes)["cross"])

    def splits(self, folds: int | None, files: ExitStack) -> tuple[list[Split], str]:
        job, state, seed = self.job, self.all, self.params["seed"]
        spools = self._dealt(self.examples, folds or 1, files)
        if not (folds or job.valid) and len(spools[0]) <= MOST_FOLDED_ROWS:
            batches = (read_batch()[0] for read_batch in spools[0].batches(None))
            spools = dealt(batches, FOLDS, seed, job, files)
            _require_rows(spools, self.examples)
        if isinstance(state.target, Classes) and len(state.target) < 2:
            raise DataError(f"{self.source.name}: it has one class, so there is nothing to learn")
        if job.valid:
            tests = Examples(job.valid, state, is_test=True)
            return [Split(spools, self._dealt(tests, 1, files)[0])], job.valid.name
        if len(spools) == 1:
            return [with_holdout(spools[0], 1 / FOLDS, seed, job, files)], "held-out rows"
        splits = [Split([s for s in spools if s is not tested], tested) for tested in spools]
        return splits, f"{len(spools)} folds"

    def _dealt(self, examples: Examples, count: int, files: ExitStack) -> list[Spool]:
        spools = dealt(read(examples, self.job), count, self.params["seed"], self.job, files)
        _require_rows(spools, examples)
        return spools

    def can_train(self, race: TrialRunner, field: list[Params]) -> bool:
        """Whether a round can be `train` itself: by its own schedule, with enough rows to test."""
        split, params = race.splits[0], self.params
        is_usual = params["passes"] is None and params["shuffle"] in (None, True)
        n_rows = len(split.learnt[0])
        return (
            bool(split.held)
            and is_usual
            and params.get("negative_rate", 1) == params["learners"] == 1
            and n_rows * holdout_share(n_rows) >= FEWEST_TEST_ROWS
            and sum(map(self.table_bytes, field)) <= TABLES_BYTES
        )

    def train(self, race: TrialRunner, field: list[Params], files: ExitStack) -> list[Result]:
        """Run such a round, and keep its `finalists`."""
        states = [self.learner(changes) for changes in field]
        outcomes = list(race.train(states, self.examples, files))
        for changes, state, (_, tried) in zip(field, states, outcomes, strict=True):
            state.name_index = self.all.name_index
            self.finalists += [Finalist(changes, state, tried)] if tried else []
        return [result for result, _ in outcomes]

    def learner(self, changes: Params) -> LinearLearner:
        params, crosses, shared = self.params | changes, self._crosses(changes), self.all
        terms = tuple(shared.settings.terms[self.crosses.index(cross)] for cross in crosses)
        bits = params["bits"] or (shared if terms else self.base).settings.bits
        settings = shared.settings_for(params, shared.settings.weight_unit)
        settings = settings._replace(bits=int(bits), terms=terms)
        is_fixed, kernel = params["bits"] is not None, self._kernels[self._kernel_key(changes)]
        return LinearLearner(shared.encoder, shared.target, params, settings, is_fixed, kernel)

    def table_bytes(self, changes: Params) -> int:
        settings, target = self.learner(changes).settings, self.all.target
        outputs = target.n_outputs
        return table_bytes(1 << settings.bits, outputs, len(settings.planes))

    def shown(self, loss: float) -> float:
        """A loss in the units of the labels."""
        if not isinstance(target := self.all.target, Numeric):
            return loss
        return target.scale * (math.sqrt(loss) if self.params["loss"] == "squared" else loss)


def _require_rows(spools: list[Spool], examples: Examples) -> None:
    if not all(map(len, spools)):
        rows = f"{examples.n_labelled:,} rows with a label"
        raise DataError(f"{examples.source.name}: {rows} are too few to compare settings on")
