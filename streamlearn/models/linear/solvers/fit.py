"""An exact fit of a linear model: from labelled batches to its weights and its coefficients."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn.atomic_write import scratch_file
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.crosses import resolve_terms
from streamlearn.features.names import INTERCEPT
from streamlearn.features.targets import Classes, regress_instead
from streamlearn.io.batch_arrays import hashes_of, rows_of, taken
from streamlearn.io.block import Floats
from streamlearn.io.source import Source
from streamlearn.io.spool import Spool
from streamlearn.messages import option
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH, Engine
from streamlearn.models.linear.solvers import lbfgs, newton
from streamlearn.models.linear.solvers import regularization_path as path
from streamlearn.models.linear.solvers.design import Design, Problem, Sums
from streamlearn.models.linear.solvers.terms import Terms, Units, in_file_order, number_terms
from streamlearn.training.curve import Curve
from streamlearn.training.examples import Examples
from streamlearn.training.intervals import HeldOut
from streamlearn.training.job import ExactFit, Job, Progress, Summary
from streamlearn.training.loop import require_labels
from streamlearn.training.metrics import figures_of
from streamlearn.training.scoring import tested
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import FOLDS

TOLERANCE, FOLD_TOLERANCE = 1e-8, 1e-3  # see lbfgs.minimise
SMALL_TOLERANCE, SMALL_BYTES = 1e-12, 1 << 20  # for a design on which passes cost nothing
MOST_PASSES = 3000
FEWEST_FOLDED_ROWS, ONE_FOLD_SCORES = 20, 20_000
PLAIN_BITS, NEWTON_BITS = range(22, 26), 28
MOST_LISTED = 10_000
AMPLE_ROWS = 50  # for each column; errors on new rows are then within 2% of those on learnt ones
MAX_CROSS_VALIDATED_ROWS = 5_000


def fit(
    learner: LinearLearner,
    params: dict[str, Any],
    examples: Examples,
    valid: Examples | None,
    job: Job,
) -> Summary:
    source, is_newton = examples.source, params["optimizer"] == "newton"
    terms = Terms(learner.encoder) if is_newton else None
    if params["encoding"] == "plain" and not is_newton:
        avoid_collisions(learner, source)
    bits = learner.ready_engine().settings.bits
    sample = HeldOut() if learner.intervals and not valid else None
    with scratch_file(job.temp_dir) as file, ExitStack() as files:
        examples.keep_unthinned(lambda: files.enter_context(Spool(job.temp_dir)))
        threads = source.threads
        design = Design(NEWTON_BITS if is_newton else bits, file, threads)
        fill(design, examples, learner, params["seed"], job, terms, sample=sample)
        require_labels(examples)
        run = Fit(learner, design, params, examples.n_labelled, source.name, job)
        result = run.by_newton(terms) if terms else run.by_lbfgs(examples.unthinned)
        passes = design.passes
        if sample:
            run.fit_intervals(sample.shuffled()[0], result)
    tests = valid or Examples(Source(source.sample()), learner, is_test=True)
    metrics = tested(learner, tests)
    require_labels(valid or examples)
    if valid:
        learner.fit_intervals(metrics)
    tested_on = valid.source.name if valid else "rows that were learnt"
    counts = examples.n_labelled, examples.n_unlabelled, passes
    return Summary(*counts, figures_of(metrics), tested_on, result)


def avoid_collisions(learner: LinearLearner, source: Source) -> None:
    """Choose bits at which each of the sample's features has a coefficient of its own."""
    if not learner.fixed_bits:
        hashes = (hashes_of(learner.encoder.encode(block)) for block in source.sample().blocks)
        learner.settings = learner.settings._replace(bits=_bits_apart(hashes))


def _bits_apart(parts: Iterable[Any]) -> int:
    """Bits at which no two of the hashes share a slot, if a table of modest size can have them."""
    hashes = np.array([CONSTANT_HASH], np.uint32)
    for part in parts:
        if len(hashes := np.union1d(hashes, part)) > 20_000:
            return PLAIN_BITS[0]
    shared = {bits: len(hashes) - len(np.unique(hashes % (1 << bits))) for bits in PLAIN_BITS}
    return min(PLAIN_BITS, key=lambda bits: shared[bits] > 0)


def fill(
    design: Design,
    examples: Examples,
    learner: LinearLearner,
    seed: int,
    job: Job,
    terms: Terms | None = None,
    first: int = 0,
    sample: HeldOut | None = None,
) -> None:
    """`first` is the number of the first row, which decides the folds. `sample` gets some rows."""
    engine, source = Engine(learner.settings._replace(bits=0)), examples.source
    splitter = splitter_for(source, learner.encoder.schema, job, int(seed))
    for block, batch in examples:
        rows = rows_of(batch)
        rows["weight"][rows["held_out"] > 0] = 0  # those that `negative_rate` leaves out
        rows["held_out"] = splitter.folds(splitter.draws(block), first, len(rows))
        first += len(rows)
        design.append(batch, engine.crossing(batch))
        if sample:
            sample.update(batch, np.zeros(len(batch)))
        if terms:
            terms.see(block, design.width)
        share = source.share_read(block)
        job.callbacks.progressed(Progress("reading", examples.n_labelled, share))
    design.finish()


def problem_of(learner: LinearLearner, design: Design, name: str) -> Problem:
    problem, has_weight = Problem(learner.settings.loss), bool(design.width)
    if isinstance(target := learner.target, Classes):
        if len(target) < 2:
            raise DataError(f"{name}: there is one class, so there is nothing to learn")
        numbers = np.arange(len(target))
        importance = learner.importance(numbers, np.ones(len(target)))
        has_weight &= bool((importance * target.counts).any())
        softmax = learner.settings.softmax and len(target) > 2
        problem = Problem("logistic", len(target), softmax, importance=importance)
    if not has_weight:
        raise DataError(f"{name}: every row has the weight 0")
    return problem


def is_far_from_overfitting(design: Design) -> bool:
    return design.n_rows >= AMPLE_ROWS * design.width


class Fit:
    def __init__(
        self,
        learner: LinearLearner,
        design: Design,
        params: dict[str, Any],
        rows: int,
        name: str,
        job: Job,
    ) -> None:
        self._learner, self._design, self._params = learner, design, params
        self._callbacks, self._rows = job.callbacks, rows
        self._units = Units(design, learner.encoder, learner.target)
        self._problem = problem_of(learner, design, name)
        # Plain penalties are on coefficients in the data's units, beside the loss in its units.
        is_plain = params["encoding"] == "plain"
        self._loss_unit = self._units.of_loss if is_plain else 1
        self._penalised = ~design.is_constant() * (self._units.of_weights if is_plain else 1.0)

    def _sums(self, problem: Problem, weights: Floats, curvature: int) -> Sums:
        sums, passes = self._design.sums(problem, weights, curvature), self._design.passes
        self._callbacks.progressed(Progress("fitting", passes * self._rows, None))
        return sums

    def _minimised(
        self, l1: float, l2: float, start: Floats, holdout_fold: int = -1
    ) -> lbfgs.Point:
        """The optimum without the fold `holdout_fold`. Its weights have a row for each output."""
        unit, most = np.tile(self._penalised, len(start)), self._params["passes"] or MOST_PASSES
        penalties = l1 / self._loss_unit * unit, l2 / self._loss_unit * unit**2
        tolerance = SMALL_TOLERANCE if self._design.n_bytes < SMALL_BYTES else TOLERANCE
        self._converged, self._descent = True, list[float]()
        summing = partial(self._sums, self._problem._replace(holdout_fold=holdout_fold))
        search = lbfgs.minimise(
            summing, start.ravel(), *penalties, tolerance if holdout_fold < 0 else FOLD_TOLERANCE
        )
        for passes, point in enumerate(search, 1):
            self._descent.append(min([point.objective * self._loss_unit, *self._descent[-1:]]))
            if passes == most:
                self._converged = False
                break
        return point._replace(weights=point.weights.reshape(start.shape))

    def by_lbfgs(self, unthinned: Spool | None = None) -> ExactFit:
        params, design, engine = self._params, self._design, self._learner.ready_engine()
        l1, l2, trials = params["l1"], params["l2"], []
        if l2 is None and not l1 and params["encoding"] != "plain":
            l2 = "cv" if self._rows >= FEWEST_FOLDED_ROWS else 0.01 / self._rows
        l2 = l2 or 0.0
        earlier = np.asarray(engine.learner.read_plane(0, design.slots))
        start = np.array(earlier.reshape(design.width, -1).T, float, order="C")
        if "cv" in (l1, l2) and self._rows < FEWEST_FOLDED_ROWS:
            raise DataError(f"cross-validation needs at least {FEWEST_FOLDED_ROWS} rows")
        if l1 == "cv":
            trials = self._lasso_path(l2)
            l1 = path.sparsest(trials).penalty
        elif l2 == "cv":
            trials = self._ridge_path(l1)
            l2 = path.best(trials).penalty
        weights, objective, _ = self._minimised(l1, l2, start)
        if not (l1 or l2) and objective < 1e-6 and self._classes:
            advice = "the classes are separable, so the weights have no optimum"
            warnings.warn(f"{advice}; pass {option('l2', 'cv')}", RuntimeWarning, stacklevel=2)
        elif not (self._converged or params["passes"]):
            advice = f"no optimum was reached in {MOST_PASSES:,} passes; "
            advice += f"raise {option('l2')} or {option('passes')}"
            warnings.warn(advice, RuntimeWarning, stacklevel=2)
        if self._problem.softmax:  # only differences between classes count, so centre what is free
            weights -= weights.mean(axis=0) * (design.is_constant() | (not l1))
        self._publish(design.bits, design.slots, weights)
        if unthinned:
            weights[:, design.is_constant()] = self._calibrated_intercepts(unthinned)[:, None]
        self._learner.curve = Curve(descent=[float(each) for each in self._descent[:MOST_PASSES]])
        statistics = {"objective": objective * self._loss_unit, "l1": l1, "l2": l2}
        statistics |= {"features": int(np.count_nonzero(weights.any(axis=0) * self._penalised))}
        table = self._listed(weights) if l1 or params["encoding"] == "plain" else {}
        columns = dict(
            zip(path.PathPoint._fields, map(list, zip(*trials, strict=True)), strict=False)
        )
        return ExactFit(statistics | {"converged": self._converged}, table, columns)

    def fit_intervals(self, batch: Batch, result: ExactFit) -> None:
        """Measure errors on some rows, whose `held_out` is their fold, by fits that lack them."""
        learner, design, folds = self._learner, self._design, rows_of(batch)["held_out"].copy()
        rows_of(batch)["held_out"], predictions = 0, learner.predict(batch)
        if not is_far_from_overfitting(design):
            engine, n_folds = (
                Engine(learner.settings),
                FOLDS if self._rows <= MAX_CROSS_VALIDATED_ROWS else 1,
            )
            l1, l2 = (result.statistics.get(name, 0.0) for name in ("l1", "l2"))
            slots = design.slots % (1 << engine.settings.bits)
            for fold in np.unique(folds[folds < n_folds]).tolist() if len(set(folds)) > 1 else ():
                weights = self._minimised(l1, l2, self._zeros(), fold).weights
                engine.learner.write_plane(0, slots, weights.astype(np.float32).ravel())
                scores = np.reshape(engine.score(batch).raw, (-1, 1))
                predictions[folds == fold] = learner.link(scores[folds == fold])
            tested = np.flatnonzero((folds < n_folds) & (len(set(folds)) > 1))
            batch, predictions = taken(batch, tested), predictions[tested]
        if len(batch):
            with self._callbacks.changing():
                learner.take_holdout(batch, learner.target.scaled(predictions))

    def _calibrated_intercepts(self, rows: Spool) -> Floats:
        learner, design = self._learner, self._design
        with self._callbacks.changing():
            learner.calibrate(lambda: (read()[0] for read in rows.batches(None)))
        slot = design.slots[design.is_constant()]
        return np.asarray(learner.ready_engine().learner.read_plane(0, slot), float)

    def _fold(self, l1: float, l2: float, fold: int, start: Floats) -> tuple[Floats, float]:
        weights, _, sums = self._minimised(l1, l2, start, fold)
        return weights, sums.holdout_loss / (sums.holdout_weight or 1) * self._loss_unit

    def _zeros(self) -> Floats:
        return np.zeros((self._problem.n_outputs, self._design.width))

    def _lasso_path(self, l2: float) -> list[path.PathPoint]:
        """It starts at the weakest penalty that keeps every weight at zero."""
        (start, _, sums), used = self._minimised(1e100, l2, self._zeros()), self._penalised > 0
        slopes = np.abs(sums.gradient.reshape(start.shape)[:, used]) / sums.weight
        first = float((slopes / self._penalised[used]).max(initial=1e-30)) * self._loss_unit
        penalties = (first * 10 ** (-k / 6) for k in range(43))
        return path.follow(
            lambda fold, l1, start: self._fold(l1, l2, fold, start),
            penalties,
            start,
            FOLDS,
            6,
        )

    def _ridge_path(self, l1: float) -> list[path.PathPoint]:
        is_large = self._rows * self._problem.n_outputs > ONE_FOLD_SCORES
        penalties = (10 ** (2 - k / 2) / self._rows for k in range(15))
        return path.follow(
            lambda fold, l2, start: self._fold(l1, l2, fold, start),
            penalties,
            self._zeros(),
            1 if is_large else FOLDS,
            1 if is_large else 2,
        )

    @property
    def _classes(self) -> list[str]:
        """The class that each output stands for."""
        target = self._learner.target
        if not isinstance(target, Classes):
            return []
        return target.names if len(target) > 2 else target.names[1:]

    def _publish(self, bits: int, slots: Any, weights: Floats) -> None:
        learner = self._learner
        with self._callbacks.changing(self._rows):
            learner.forget()
            learner.settings, learner.fixed_bits = learner.settings._replace(bits=bits), True
            values = np.ascontiguousarray(weights.T, np.float32).ravel()
            learner.ready_engine().learner.write_plane(0, slots % (1 << bits), values)
            learner.rows_learnt = self._rows

    def _listed(self, weights: Floats) -> dict[str, Any]:
        """The intercept, the numeric columns in order, and then the rest, largest first."""
        learner, design = self._learner, self._design
        numbers = [c for c in in_file_order(learner.encoder) if c.kind in ("numeric", "mixed")]
        leading = {CONSTANT_HASH: INTERCEPT}
        leading |= {term.hash: term.name for coding in numbers for term in number_terms(coding)}
        known = learner.name_index.names(learner.encoder) | leading
        names = dict(zip(design.columns(known).tolist(), known.values(), strict=True))
        first = design.columns(leading)
        first = first[first >= 0]
        table: dict[str, Any] = {"class": [], "term": [], "coefficient": []}
        for label, own in zip(self._classes or [""], weights, strict=True):
            coefficients = self._units.coefficients(own)
            own = own.copy()
            own[first] = 0
            rest = np.flatnonzero(own)
            rest = rest[np.argsort(-np.abs(own[rest]), kind="stable")[:MOST_LISTED]]
            columns = [*first[coefficients[first] != 0].tolist(), *rest.tolist()]
            table["class"] += [label] * len(columns)
            table["term"] += [names.get(k) or f"slot {design.slots[k]}" for k in columns]
            table["coefficient"] += coefficients[columns].tolist()
        table["coefficient"] = np.array(table["coefficient"])
        if len(weights) == 1:
            del table["class"]
        return table

    def by_newton(self, gathered: Terms) -> ExactFit:
        learner, design, problem = self._learner, self._design, self._problem
        if problem.n_outputs > 1:
            raise SettingsError(
                f"Newton's method takes two classes, not {problem.n_classes}; "
                f"use {option('optimizer', 'lbfgs')}\nIf the label is a number, {regress_instead()}"
            )
        crosses = resolve_terms(map(bytes, learner.encoder.crosses), b"", keep_duplicates=False)
        names, hashes = zip(*gathered.listed(design, crosses), strict=True)
        bits = learner.settings.bits if learner.fixed_bits else _bits_apart([design.slots])
        if len(set((design.slots % (1 << bits)).tolist())) < design.width:
            raise SettingsError(f"two terms share a slot at {bits} bits; raise {option('bits')}")
        if (degrees := design.n_rows - len(names)) < 1:
            raise DataError(f"{len(names)} terms need more rows than {design.n_rows}")
        columns, summing = design.columns(hashes), partial(self._sums, problem)
        optimum = newton.solve(summing, design.width, columns, names, problem.loss)
        self._publish(bits, design.slots[columns], optimum.weights[None])

        weights = np.zeros(design.width)
        weights[columns] = optimum.weights
        coefficients = self._units.coefficients(weights)[columns]
        variances = self._units.variances(optimum.inverse_hessian, columns) / self._loss_unit
        deviance, is_squared = 2 * optimum.sums.loss * self._loss_unit, problem.loss == "squared"
        variances *= deviance / degrees if is_squared else 1
        table = {"term": list(names), "coefficient": coefficients}
        table |= newton.inference(coefficients, variances, degrees if is_squared else None)
        null = newton.solve(summing, design.width, columns[:1], names[:1], problem.loss).sums.loss
        statistics = {
            "deviance": deviance,
            "null_deviance": 2 * null * self._loss_unit,
            "degrees_of_freedom": degrees,
            "reference_levels": gathered.references,
        }
        return ExactFit(statistics, table, {})
