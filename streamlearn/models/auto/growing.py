"""The second stage of an automatic fit: trees on a sample, and their share by the holdout."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.grower import VALID
from streamlearn._core.records import uniform
from streamlearn._core.trees import SHARE_MEMORY
from streamlearn.errors import DataError
from streamlearn.features.hashing import OUTLIER_DEVIATIONS
from streamlearn.features.targets import Numeric
from streamlearn.io.batch_arrays import rows_of, taken
from streamlearn.io.block import Floats
from streamlearn.io.source import Source
from streamlearn.io.spool import Spool
from streamlearn.models.auto.learner import MOST_CLASSES, AutoLearner
from streamlearn.models.auto.mixture import Mixture
from streamlearn.models.linear.calibration import MOST_STEPS
from streamlearn.models.trees.bin_selection import BinSelector
from streamlearn.models.trees.binning import Binning
from streamlearn.models.trees.boosting import STOPPING_ROWS, Booster
from streamlearn.models.trees.cache import HOLDOUT_FOLD, N_FOLDS, Cache, spill_buffer
from streamlearn.models.trees.estimators import BoostingClassifier
from streamlearn.models.trees.learners import BoostingLearner, growing_threads
from streamlearn.models.trees.task import Task
from streamlearn.training.examples import Examples
from streamlearn.training.loop import Run
from streamlearn.training.metrics import Metrics, figures_of
from streamlearn.training.pass_search import PassSearch, Tested
from streamlearn.training.splitters import MIN_HOLDOUT_ROWS, holdout_share

MOST_ROWS, MOST_CELLS = 250_000, 5_000_000  # of the sample that trees are grown on
MOST_VISITS = 1.5e9  # of cells, over all trees: a few seconds
MOST_ROUNDS, MOST_TREES = 1000, 3000
MOST_TESTED_ROWS = 20_000
MOST_SPARSE = 200  # the linear model has the rarer words
SHARES = np.linspace(0, 1, 41)
LEAST_SHARE = 0.2  # below this, trees gain too little to pay for their time


@dataclass
class AutoRun(Run):
    """The linear model's run, which also grows trees on the rows that it has spooled."""

    learner: AutoLearner
    # Some of the held-out rows, and the linear model's predictions for them in each of its tests.
    _tests: dict[Metrics, list[Floats]] = field(default_factory=dict)
    _tested: Batch = field(default_factory=Batch)
    _step = 1

    def try_passes(self, spool: Spool) -> PassSearch:
        share = 0.0 if self.valid else holdout_share(len(spool))
        n_tests = len(self.valid.source.sample()) if self.valid else int(share * len(spool))
        self._step, self.on_test = n_tests // MOST_TESTED_ROWS + 1, self._keep_test
        search, learner = super().try_passes(spool), self.learner
        has_outputs = learner.target.n_classes != 1 and learner.target.n_classes <= MOST_CLASSES
        tested = search.cross_validated or self._holdout(search.metrics)
        binning = self._binning() if n_tests >= MIN_HOLDOUT_ROWS and has_outputs else None
        if not (tested and binning):
            self.job.callbacks.note("model: linear")
            return search
        linear = _scores_of(learner, tested.predictions)
        others = [] if search.cross_validated else self._sample(spool, share, binning)
        mixture, by_trees = self._grown(binning, tested, others)
        mixture.share_state[:] = _weighed(learner, tested.batch, linear, by_trees)
        if mixture.share < LEAST_SHARE:
            self.job.callbacks.note("model: linear, as boosted trees did not help")
            return search
        offsets = _offsets(learner, tested.batch, linear, by_trees, mixture.share)
        predictions = _mixed(learner, linear + offsets, by_trees + offsets, mixture.share)
        metrics = tested._replace(predictions=predictions).metrics(learner)
        trees = f"{mixture.share:.0%} boosted trees ({len(mixture.trees.roots):,})"
        self.job.callbacks.note(f"model: {trees}, {1 - mixture.share:.0%} linear")

        def finish() -> None:
            search.finish()
            with self.job.callbacks.changing():
                learner.set_mixture(mixture)
                learner.shift_intercepts(offsets)

        summary = search.summary._replace(figures=figures_of(metrics))
        return search._replace(summary=summary, metrics=metrics, finish=finish)

    def _keep_test(self, metrics: Metrics, batch: Batch, predictions: Floats) -> None:
        """The test that the summary reports has the same rows as the last, in the same order."""
        if metrics not in self._tests:
            self._tests[metrics], self._tested = [], Batch()
        kept = self._tests[metrics]
        rows = np.flatnonzero(_weights(self.learner, batch) > 0)[:: self._step]
        rows = rows[: max(2 * MOST_TESTED_ROWS - sum(map(len, kept)), 0)]
        kept.append(predictions[rows])
        self._tested.extend(batch, rows.astype(np.uint32))

    def _holdout(self, metrics: Metrics) -> Tested | None:
        """Return the rows of a test, if they were held out."""
        if metrics not in self._tests or not (n_rows := len(self._tested)):
            return None
        predictions = np.concatenate(self._tests[metrics])
        folds = np.full(n_rows, VALID if self.valid else HOLDOUT_FOLD)
        return Tested(self._tested, predictions, folds, np.arange(n_rows))

    def _binning(self) -> Binning | None:
        """Return None if there is only text, or nothing that trees can split."""
        learner, source = self.learner, self.examples.source
        schema = learner.encoder.schema
        if learner.shared_binning or schema.names() == schema.names("text"):
            return learner.shared_binning
        selector = BinSelector(learner.encoder, MOST_SPARSE)
        sample = Source(source.sample(), source.options._replace(skip_bad_rows=True))
        sample.renamers = source.renamers
        reader = BoostingLearner(learner.encoder, learner.target.blank(), {})
        for block, batch in Examples(sample, reader):
            selector.see(block, block.rows[rows_of(batch)["weight"] > 0])
        try:
            return selector.binning(source.name)
        except DataError:
            return None

    def _grown(
        self, binning: Binning, tested: Tested, others: Iterable[tuple[Batch, Floats]]
    ) -> tuple[Mixture, Floats]:
        """Return the trees, and the tested rows' scores by trees that have not learnt them."""
        learner, n_columns = self.learner, len(binning.columns)
        with spill_buffer(self.job.temp_dir) as buffer:
            cache = Cache(buffer, n_columns, self.splitter)
            for batch, draws in others:
                cache.add(binning.bins(batch), *_facts(learner, batch), draws)
            bins, draws = binning.bins(tested.batch), (tested.folds + 0.5) / N_FOLDS
            cache.add(bins, *_facts(learner, tested.batch), draws)
            cache.seal()
            if isinstance(learner.target, Numeric) and not self.valid:
                cache.clip_outliers(OUTLIER_DEVIATIONS**2)
            shared = learner.params.keys() & {"loss", "quantile", "seed", "names"}
            params = BoostingClassifier.default_params() | {
                name: learner.params[name] for name in shared
            }
            params |= _budget(cache.n_rows * n_columns, learner.target.n_outputs)
            ensemble = BoostingLearner(learner.encoder, learner.target, params)
            ensemble.binning = binning
            threads = growing_threads(self.examples.source)
            task = Task(params, ensemble, cache, threads, self.job.callbacks)
            # Beyond the tested folds, rows fall at random, which not every splitter allows.
            more = cache.test_folds(STOPPING_ROWS, 2) if self.splitter.is_random else []
            booster = Booster(task, sorted({*tested.folds.tolist(), *more}))
            booster.fit()
            ensemble.measure(cache)
        rate, scale = booster.learning_rate, task.objective().weight_scale
        precisions = (booster.curvatures + params["l2"]) / np.float32(rate)
        mixture = Mixture(ensemble, precisions, np.zeros(2), booster.loss, rate, scale)
        scores = np.empty((len(bins), learner.target.n_outputs))
        for fold in booster.folds:
            rows = tested.folds == fold
            scores[rows] = booster.tested_scores(bins[rows], fold)
        return mixture, scores

    def _sample(
        self, spool: Spool, held_share: float, binning: Binning
    ) -> Iterator[tuple[Batch, Floats]]:
        """Yield some of the rows that are not held out, with draws outside the first fold."""
        first, share = 0, min(MOST_ROWS, MOST_CELLS // len(binning.columns)) / len(spool)
        for read in spool.batches(None, held_share):
            batch, _ = read()
            draws, first = uniform(self.schedule.seed + 3, first, len(batch)), first + len(batch)
            chosen = np.flatnonzero(draws < share)
            folds = 1 + (N_FOLDS - 1) * draws[chosen] / min(share, 1)
            yield taken(batch, chosen), folds / N_FOLDS


def _weights(learner: AutoLearner, batch: Batch) -> Floats:
    rows = rows_of(batch)
    return learner.importance(rows["label"], rows["weight"])  # type: ignore[no-any-return]


def _facts(learner: AutoLearner, batch: Batch) -> tuple[Floats, Floats]:
    return rows_of(batch)["label"], _weights(learner, batch)


def _budget(n_cells: int, n_outputs: int) -> dict[str, Any]:
    """Where there is time for few rounds, each takes a larger step."""
    rounds = int(min(MOST_ROUNDS, min(MOST_TREES, MOST_VISITS / n_cells) / n_outputs))
    return {"trees": rounds, "learning_rate": min(max(40 / rounds, 0.06), 0.3), "patience": 40}


def _scores_of(learner: AutoLearner, predictions: Floats) -> Floats:
    """Undo the learner's link."""
    if isinstance(target := learner.target, Numeric):
        values = target.scaled(predictions)[:, None]
        return np.log(np.maximum(values, 1e-30)) if target.is_count else values
    logs: Floats = np.log(np.maximum(predictions, 1e-30))
    return logs if target.n_outputs > 1 else logs[:, 1:] - logs[:, :1]


def _mixed(learner: AutoLearner, linear: Floats, by_trees: Floats, share: float) -> Floats:
    return learner.link((linear + share * (by_trees - linear)).astype(np.float32))


def _offsets(
    learner: AutoLearner, batch: Batch, linear: Floats, by_trees: Floats, share: float
) -> Floats:
    """Return what to add to the mixed scores, for their mean prediction to be the two models'.

    A mean of logarithms or of log odds predicts too little of what is rare, wherever they differ.
    """
    weights = _weights(learner, batch)

    def mean(share: float, offsets: Floats) -> Floats:
        predictions = _mixed(learner, linear + offsets, by_trees + offsets, share)
        return np.average(predictions, 0, weights, keepdims=True)

    offsets = np.zeros(linear.shape[1])
    wanted = _scores_of(learner, (1 - share) * mean(0, offsets) + share * mean(1, offsets))
    for _ in range(MOST_STEPS):  # of iterative scaling
        offsets += (wanted - _scores_of(learner, mean(share, offsets)))[0]
    return offsets


def _weighed(
    learner: AutoLearner, batch: Batch, linear: Floats, by_trees: Floats
) -> tuple[float, float]:
    """Return the mean and the precision of the trees' share, given the held-out rows.

    The best share of a small holdout is mostly noise. So each share counts by its likelihood, and
    the mean stays near a half until the rows say otherwise.
    """
    totals = []
    for share in SHARES:
        losses, weights = learner.row_losses(batch, _mixed(learner, linear, by_trees, share))
        totals.append(np.average(losses, weights=weights))
    excess = np.array(totals) - min(totals)
    # A regression's loss is a log likelihood only once the size of the errors is known.
    unit = 1.0 if learner.target.n_classes else 2 * min(totals) + 1e-30
    likelihoods = np.exp(-np.count_nonzero(weights) * excess / unit)
    mean = np.average(SHARES, weights=likelihoods)
    # The steps of later rows begin at the size that they keep; see csrc/trees/mixture.c.
    gaps = by_trees - linear
    gaps -= gaps.mean(axis=1, keepdims=True) if gaps.shape[1] > 1 else 0
    return float(mean), float(SHARE_MEMORY * np.mean(np.square(gaps)))
