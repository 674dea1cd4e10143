"""Evaluates any learner, by fitting a clone to some of the rows and scoring it on the others."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import DataError, DivergedError
from streamlearn.features.targets import Numeric, label_of
from streamlearn.io.batch_arrays import DenseBatch
from streamlearn.io.block import Block, Floats
from streamlearn.io.source import Source
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.training.examples import read_labelled
from streamlearn.training.job import Callbacks, Progress
from streamlearn.training.learner import Learner, Params
from streamlearn.training.splitters import FOLDS, MAX_HOLDOUT_ROWS, Splitter, holdout_draws
from streamlearn.tuning.candidates import key_of
from streamlearn.tuning.evaluator import (
    KEPT_SHARE,
    Evaluator,
    Result,
    too_few_rows,
)
from streamlearn.tuning.subsets import RowFilter, Subset, labelled

FEWEST_ROWS = 2_000  # that an early round learns; fewer would favour the smoothest settings


class Split(NamedTuple):
    is_held_out: RowFilter
    test: Source
    inner: Splitter  # for the holdout that a fit takes from the other rows


class RefittingEvaluator(Evaluator):
    """Each fit reads the source again, so it needs nothing of a learner but `fit_source`."""

    def prepare(self, candidates: list[Params], folds: int | None, files: ExitStack) -> None:
        self._label = label_of(self.source.sample(), self.job.label)
        self._n_rows = n_rows = self._count(self.source)
        self._results: dict[tuple[str, float], Result] = {}  # by candidate and share of the rows
        self._curves: dict[str, list[tuple[int, float]]] = {}
        if n_rows < (2 if self.job.valid else folds or FOLDS):
            raise too_few_rows(self.source, n_rows)
        if valid := self.job.valid:
            if not (n_tested := self._count(valid)):
                raise too_few_rows(valid, 0)
            nothing = partial(self._is_drawn, 0)
            self._splits = [Split(nothing, self._for_testing(valid, n_tested), self.splitter)]
            self.tested_on = valid.name
            return
        filters: list[RowFilter]
        if folds or self.takes_folds(n_rows):
            count = folds or FOLDS
            filters = [partial(self._is_in_fold, fold, count) for fold in range(count)]
            ranges = [(fold / count, (fold + 1) / count) for fold in range(count)]
            self.tested_on = f"{count} folds"
        else:
            share = min(self.holdout_share, MAX_HOLDOUT_ROWS / n_rows)
            filters, ranges = [partial(self._is_in_holdout, share)], [(0, share)]
            self.tested_on = self.splitter.name
        n_tested = n_rows if filters[1:] else 0  # one holdout is within the limit already
        self._splits = [
            Split(
                each,
                self._for_testing(Subset(self.source, self._label, each), n_tested),
                self.splitter.without(*held),
            )
            for each, held in zip(filters, ranges, strict=True)
        ]

    def _count(self, source: Source) -> int:
        return sum(source.map(lambda block: len(labelled(block, self._label))))

    def _is_in_fold(self, fold: int, n_folds: int, block: Block, first: int) -> NDArray[np.bool_]:
        folds = self.splitter.folds(self.splitter.draws(block), first, len(block), n_folds)
        return np.equal(folds, fold)

    def _is_in_holdout(self, share: float, block: Block, first: int) -> NDArray[np.bool_]:
        draws = self.splitter.draws(block)
        return self._is_drawn(share, block, first) if draws is None else draws < share

    def _is_drawn(
        self, share: float, block: Block, first: int, stream: int = 0
    ) -> NDArray[np.bool_]:
        """Each `stream` of draws is independent of the others. Stream 0 is that of the holdout."""
        return holdout_draws(self.seed + stream, first, len(block)) < share

    def _for_testing(self, source: Source, n_rows: int) -> Source:
        """Thin the test rows, as the loss of each is kept. `n_rows` counts those of all splits."""
        share = MAX_HOLDOUT_ROWS / max(n_rows, 1)
        return Subset(source, self._label, partial(self._is_drawn, share, stream=4))

    def _for_training(self, split: Split, share: float) -> Source:
        def is_learnt(block: Block, first: int) -> NDArray[np.bool_]:
            return self._is_drawn(share, block, first, stream=5) & ~split.is_held_out(block, first)

        return Subset(self.source, self._label, is_learnt)

    def evaluate(self, candidates: list[Params], number: int, n_rounds: int) -> list[Result]:
        share = min(max(KEPT_SHARE ** (n_rounds - number), FEWEST_ROWS / self._n_rows), 1)
        keys = [(key_of(changes), share) for changes in candidates]
        if not all(key in self._results for key in keys):  # small data is learnt whole only once
            results = [Result() for _ in candidates]
            stage, n_fits = f"{len(candidates)} settings", len(candidates) * len(self._splits)
            parts = (part for split in self._splits for part in self._run(candidates, split, share))
            for done, part in enumerate(parts):
                results[done % len(results)].extend(part)
                rows = sum(result.rows for result in results)
                self.job.callbacks.progressed(Progress(stage, rows, (done + 1) / n_fits))
            for key, result in zip(keys, results, strict=True):
                result.curve = self._curves[key[0]] = self._curves.get(key[0], []) + result.curve
                self._results[key] = result
        return [self._results[key] for key in keys]

    def _run(self, candidates: list[Params], split: Split, share: float) -> Iterator[Result]:
        """Yield each candidate's result on one split. The defaults' loss measures them all."""
        train = self._for_training(split, share)
        job = self.job._replace(valid=None, callbacks=Callbacks(), splitter=split.inner)
        scorer: Learner | None = None  # the first learner that does not diverge
        n_tested = None
        for changes in candidates:
            model = self.model.clone(changes)
            try:
                with np.errstate(all="ignore"):
                    summary = model.fit_source(train, job)
                    scorer = scorer or model.learner
                    score = partial(_row_losses, model.learner, scorer)
                    scored = split.test.map(score, model.learner.target.block_rows)
                    losses, weights = np.concatenate([np.empty((2, 0)), *scored], axis=1)
            except (DivergedError, DataError) as error:
                if not (changes or isinstance(error, DivergedError)):
                    raise  # the fault is in the data, not in a setting
                yield Result.failed()
                continue
            n_tested = len(losses) if n_tested is None else n_tested
            if len(losses) != n_tested:  # it skipped rows as bad, so it cannot be compared
                yield Result.failed()
                continue
            if isinstance(scorer, LinearLearner) and isinstance(scorer.target, Numeric):
                self.label_scale = scorer.target.scale  # its losses are of scaled labels
            result = Result([losses], [weights], rows=summary.rows * summary.passes)
            result.curve.append((result.rows, result.loss))
            yield result


def _row_losses(learner: Learner, scorer: Learner, block: Block) -> Floats:
    """Return the loss and the weight of each row, as `scorer` measures the learner's predictions.

    A row of a class that was never learnt has no weight, as no setting could predict it.
    """
    batch, labels, weights = read_labelled(block, learner.encoder, learner.target)
    numbers = learner.target.numbers(labels)
    is_known = numbers >= 0 if learner.target.n_classes else ~np.isnan(numbers)
    truth = DenseBatch(np.empty((len(numbers), 0)))
    truth.rows["label"] = scorer.target.scaled(np.where(is_known, numbers, 0))
    truth.rows["weight"] = weights * is_known
    return np.array(scorer.row_losses(truth, learner.predict(batch)), float)
