"""Gradient boosting by Newton steps (Friedman 2001; Chen and Guestrin 2016)."""

import math
from contextlib import closing

import numpy as np

from streamlearn._core.trees import VALID, gradient_stats
from streamlearn.features.targets import Classes, Numeric
from streamlearn.io.block import Floats
from streamlearn.models.trees.builder import Builder, Part
from streamlearn.models.trees.cache import NO_FOLD
from streamlearn.models.trees.task import Task
from streamlearn.text import option
from streamlearn.training.early_stopping import EarlyStopping
from streamlearn.training.job import Progress

STOPPING_ROWS, MOST_FOLDS = 1000, 3
MOST_REFITTED_ROWS = 20_000  # with more, the held-out tenth adds too little to pay for a second run
CATEGORY_SMOOTHING = 10
LARGEST_STEP = 10  # in a logit, where a leaf has next to no curvature


def fit_boosting(task: Task) -> None:
    ensemble, cache, n_rounds = task.ensemble, task.cache, task.params["trees"]
    ensemble.base = _base(task)
    folds = cache.test_folds(STOPPING_ROWS, MOST_FOLDS)
    folds = folds if task.params["patience"] or folds == [VALID] else []
    growth = task.growth(min(20, cache.n_rows // 20 + 1), category_smoothing=CATEGORY_SMOOTHING)
    with closing(Builder(cache, growth, task.threads)) as builder:
        booster, lengths = _Booster(task, builder), []
        for fold in folds:
            ensemble.trees = task.joined(booster.run(n_rounds, fold))
            lengths.append(len(ensemble.trees.roots) // ensemble.n_outputs)
            for rows in cache.fold(fold) if fold == folds[0] else ():  # the holdout
                task.record(rows, ensemble.base + ensemble.trees.sums(rows.bins))
        chosen = math.ceil(np.mean(lengths or n_rounds))
        refits = cache.n_rows <= MOST_REFITTED_ROWS or cache.splitter.is_by_time
        if not folds or (folds != [VALID] and refits):
            ensemble.trees = task.joined(booster.run(chosen, NO_FOLD))
    if folds:
        hint = f"; the held-out loss was still falling, so more {option('trees')} may help"
        task.callbacks.note(f"rounds: {chosen:,}{hint if chosen == n_rounds else ''}")


def _base(task: Task) -> Floats:
    """The scores of the best constant."""
    if not isinstance(target := task.ensemble.target, Classes):
        return np.array([task.cache.label_sums[1] / task.cache.label_sums[0]])
    logs: Floats = np.log(np.maximum(np.append(target.counts, 0) / target.counts.sum(), 1e-12))
    return logs[:-1] if task.ensemble.n_outputs > 1 else logs[1:2] - logs[0]


class _Booster:
    def __init__(self, task: Task, builder: Builder) -> None:
        self._task, self._builder, self._store = task, builder, task.cache.store
        self._scores = task.cache.new_state(np.float32, task.ensemble.n_outputs, -1)

    def run(self, n_rounds: int, fold: int) -> list[Part]:
        """A round adds a tree for each output. Those after the fold's best round are dropped."""
        task, n_outputs, parts = self._task, self._task.ensemble.n_outputs, list[Part]()
        stopping, losses = EarlyStopping(task.params["patience"]), []
        self._update(fold, -1, None)
        for done in range(1, n_rounds + 1):
            for output in range(n_outputs):
                tree = self._builder.grow(task.seed(len(parts)))
                steps = tree.means(l2=task.params["l2"])
                steps = steps.clip(-LARGEST_STEP, LARGEST_STEP) if task.has_classes else steps
                parts.append(tree.part(task.params["learning_rate"] * steps))
                total = self._update(fold, output, parts[-1])
            loss = None if fold == NO_FOLD else self._reported(total, fold)
            task.callbacks.progressed(
                Progress("boosting", done * task.cache.n_rows, done / n_rounds, loss)
            )
            stopping.record(loss)
            losses += [] if loss is None else [loss]
            if stopping.should_stop:
                break
        task.ensemble.curve.rounds = task.ensemble.curve.rounds or losses
        return parts[: n_outputs * stopping.best_pass] if losses and stopping.patience else parts

    def _reported(self, total: float, fold: int) -> float:
        """Log loss, or root mean squared error."""
        task, target = self._task, self._task.ensemble.target
        mean = float(total / (task.cache.weights[fold] * task.objective().weight_scale))
        return target.scale * math.sqrt(mean) if isinstance(target, Numeric) else mean

    def _update(self, fold: int, output: int, part: Part | None) -> float:
        """Add the new tree to the scores, or start them; then set the next output's stats.

        Returns the fold's summed loss.
        """
        task, builder, store = self._task, self._builder, self._store
        objective, losses = task.objective(fold), np.zeros(len(task.cache.chunks))
        following = (output + 1) % objective.n_outputs

        def visit(index: int, _: int) -> None:
            chunk, scores = task.cache.chunks[index], store.read(self._scores[index])
            if part is None:
                scores[:] = task.ensemble.base[:, None]
            else:
                bins, nodes = store.read(chunk.bins), store.read(builder.nodes[index])
                builder.grower.add(bins, nodes, part.values[:, 0], scores[output])
            facts, stats = store.read(chunk.facts), store.read(builder.stats[index])
            losses[index] = gradient_stats(objective, facts, stats, scores, following)
            store.write(self._scores[index], scores)
            store.write(builder.stats[index], stats)

        builder.each_chunk(visit)
        return float(losses.sum())
