"""Gradient boosting by Newton steps (Friedman 2001; Chen and Guestrin 2016)."""

import math

import numpy as np

from streamlearn._core.grower import VALID
from streamlearn._core.trees import Trees
from streamlearn.features.targets import Numeric
from streamlearn.io.block import Floats
from streamlearn.messages import option
from streamlearn.models.trees.binning import Bins
from streamlearn.models.trees.builder import Builder, Growth, Loss, Objective, Part
from streamlearn.models.trees.cache import NO_FOLD
from streamlearn.models.trees.task import Task
from streamlearn.training.early_stopping import EarlyStopping
from streamlearn.training.job import Progress

STOPPING_ROWS, MOST_FOLDS = 1000, 3
MOST_REFITTED_ROWS = 20_000  # with more, the held-out tenth adds too little to pay for a second run
REFIT_FACTOR = 1.15  # more rows bear more rounds, and too many cost less than too few
# Unless the user sets the rounds. Where classes can be told apart, the loss falls for ever.
MOST_TREES, UNTESTED_ROUNDS = 5000, 100
FEW_ROWS, COLUMN_SHARE, FEWEST_COLUMNS = 20_000, 0.5, 3
FULL_ROWS = 25_000  # beyond these, a tree's rows grow as the square root of the table's
FEW_THRESHOLDS, MORE_THRESHOLDS = 2, 8  # many rows have less noise to smooth
CATEGORY_SMOOTHING = 10
LEAST_GAIN_SHARE = 0.5  # as accurate as growing best first, in a third of the passes
LARGEST_STEP = 10  # in a logit or a logarithm, where a leaf has next to no curvature
MOST_QUANTILE_ROWS, TAIL_ROWS = 100_000, 2
SPREAD_STEPS = 8  # for the spread of quantile loss to settle, before the first tree


def fit_boosting(task: Task) -> None:
    booster = Booster(task, task.cache.test_folds(STOPPING_ROWS, MOST_FOLDS))
    rounds = booster.fit()
    if booster.folds:
        hint = f"; the held-out loss was still falling, so more {option('trees')} may help"
        task.callbacks.note(f"rounds: {rounds:,}{hint if rounds == booster.most_rounds else ''}")


class Booster:
    """Finds the number of rounds on held-out folds, and then gives the task's ensemble its trees.

    Attributes
    ----------
    curvatures : ndarray
        After `fit`, the sum of the loss's second derivatives in each node, when it was grown.
    """

    def __init__(self, task: Task, folds: list[int]) -> None:
        self._task, params, cache = task, task.params, task.cache
        self.loss = Loss(params.get("loss", "logistic"), params.get("quantile", 0.5))
        self.learning_rate = params["learning_rate"]
        self._tested_trees: dict[int, Trees] = {}  # by the fold that they did not learn
        self._subsample = params["subsample"] or min(math.sqrt(FULL_ROWS / cache.n_rows), 1)
        self.folds = folds if params["patience"] or folds == [VALID] else []
        stops = self.folds and params["patience"]
        rounds = MOST_TREES // task.ensemble.n_outputs if stops else 0
        self.most_rounds = params["trees"] or max(rounds, UNTESTED_ROUNDS)

    def fit(self) -> int:
        """Return the number of rounds that it kept."""
        task, ensemble, cache, folds = self._task, self._task.ensemble, self._task.cache, self.folds
        self._start = ensemble.base = self._best_constant()
        growth = self._growth()
        with Builder(cache, growth, ensemble.n_outputs, task.threads) as self._builder:
            lengths, residuals = [], []
            for fold in folds:
                lengths.append(self._run(self.most_rounds, fold))
                residuals += self._residuals(fold) if self.loss.name == "quantile" else []
                self._tested_trees[fold] = ensemble.trees
            rounds = math.ceil(np.mean(lengths or self.most_rounds))
            refits = cache.n_rows <= MOST_REFITTED_ROWS or cache.splitter.is_by_time
            if not folds or (folds != [VALID] and refits):
                more = math.ceil(rounds * REFIT_FACTOR)
                rounds = self._run(min(more, self.most_rounds), NO_FOLD)
        if residuals:  # a quantile of the rows that trees have learnt covers too few new ones
            ensemble.base = self._start + self._quantile(*np.concatenate(residuals, axis=1))
        for fold in folds:  # the summary is of the first, and intervals gain from them all
            record = task.record if fold == folds[0] else task.keep_errors
            for rows in cache.fold(fold):
                record(rows, self.tested_scores(rows.bins, fold))
        return rounds

    def tested_scores(self, bins: Bins, fold: int) -> Floats:
        """Return the scores by the trees that did not learn this fold."""
        return self._task.ensemble.base + self._tested_trees[fold].sums(bins)

    def _growth(self) -> Growth:
        """Few rows need columns to be drawn. Many gain more from threads, which need them all."""
        task, n_rows = self._task, self._task.cache.n_rows
        share = max(COLUMN_SHARE, FEWEST_COLUMNS / task.n_columns) if n_rows <= FEW_ROWS else 1
        min_rows = min(3 + n_rows // 2000, 20)
        if self.loss.name == "quantile":  # a leaf should have rows on both sides of it
            tail = min(self.loss.quantile, 1 - self.loss.quantile)
            min_rows = max(min_rows, round(TAIL_ROWS / max(tail, 0.01)))
        min_rows = min(min_rows, n_rows // 20 + 1)
        growth = task.growth(min_rows, min(share, 1), CATEGORY_SMOOTHING)
        thresholds = task.params["thresholds"]
        if thresholds is None:
            thresholds = FEW_THRESHOLDS if n_rows <= FEW_ROWS else MORE_THRESHOLDS
        # A quantile's gains tell little about its loss, and following them overfits.
        least_share = 0 if self.loss.name == "quantile" else LEAST_GAIN_SHARE
        return growth._replace(n_thresholds=thresholds, least_share=least_share)

    def _best_constant(self) -> Floats:
        cache, n_outputs = self._task.cache, self._task.ensemble.n_outputs
        if self.loss.name == "logistic":
            totals = cache.class_totals(max(n_outputs, 2))
            logs: Floats = np.log(np.maximum(totals / totals.sum(), 1e-12))
            return logs if n_outputs > 1 else logs[1:] - logs[0]
        if self.loss.name == "quantile":
            _, rows = cache.some(MOST_QUANTILE_ROWS)
            return np.array([self._quantile(rows.labels, rows.weights)])
        mean = cache.label_sums[1] / cache.label_sums[0]
        return np.array([math.log(max(mean, 1e-12)) if self.loss.name == "poisson" else mean])

    def _quantile(self, values: Floats, weights: Floats) -> float:
        order = np.argsort(values)
        sums = np.cumsum(weights[order])
        return float(values[order[sums.searchsorted(self.loss.quantile * sums[-1])]])

    def _residuals(self, fold: int) -> list[Floats]:
        """Return those of some of the fold's rows, each above its weight."""
        cache, trees = self._task.cache, self._task.ensemble.trees
        step = int(cache.counts[fold]) // MOST_QUANTILE_ROWS + 1
        return [
            np.array([labels - self._start - trees.sums(bins)[:, 0], weights])[:, ::step].copy()
            for bins, labels, weights in cache.fold(fold)
        ]

    def _run(self, n_rounds: int, fold: int) -> int:
        """A round adds a tree for each output. Returns the fold's best round, which is the last
        that the ensemble gets."""
        task, n_outputs, parts = self._task, self._task.ensemble.n_outputs, list[Part]()
        stopping, losses = EarlyStopping(task.params["patience"]), []
        builder, grower, n_rows = self._builder, self._builder.grower, task.cache.n_rows
        objective = task.objective(fold)._replace(loss=self.loss._replace(spread=1.0))
        objective = objective._replace(subsample=self._subsample)
        largest = LARGEST_STEP if self.loss.name in ("logistic", "poisson") else math.inf
        weight = float(task.cache.weights[fold] * objective.weight_scale) or 1
        for _ in range(SPREAD_STEPS if self.loss.name == "quantile" else 1):
            _, learnt = grower.start_scores(objective, self._start.astype(np.float32))
            objective = self._with_spread(objective, learnt / n_rows)
        for done in range(1, n_rounds + 1):
            for output in range(n_outputs):
                tree = builder.grow(task.seed(len(parts)))
                parts.append(tree.part(steps := grower.steps(self.learning_rate, largest)))
                held_out, learnt = grower.add_tree(objective, steps, output)
                objective = self._with_spread(objective, learnt / n_rows)
            loss = None if fold == NO_FOLD else self._reported(held_out / weight)
            share = None if stopping.patience and loss is not None else done / n_rounds
            task.callbacks.progressed(Progress("boosting", done * n_rows, share, loss))
            stopping.record(loss)
            losses += [] if loss is None else [loss]
            if stopping.should_stop:
                break
        task.ensemble.curve.rounds = task.ensemble.curve.rounds or losses
        parts = parts[: n_outputs * stopping.best_pass] if losses and stopping.patience else parts
        task.ensemble.trees = task.joined(parts)
        self.curvatures = np.concatenate([part.curvatures for part in parts])
        return len(parts) // n_outputs

    def _reported(self, mean: float) -> float:
        """Return the mean loss in the label's units; of squared error, its root."""
        target = self._task.ensemble.target
        mean = math.sqrt(mean) if self.loss.name == "squared" else mean
        return target.scale * mean if isinstance(target, Numeric) else mean

    def _with_spread(self, objective: Objective, mean_loss: float) -> Objective:
        """The steps of quantile loss follow its mean on the rows that are learnt."""
        if self.loss.name != "quantile":
            return objective
        self.loss = self.loss._replace(spread=max(mean_loss, 1e-12))
        return objective._replace(loss=self.loss)
