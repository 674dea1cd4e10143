"""The learner of linear models: the hashed engine, between an encoder and a target."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from msgspec import convert

from streamlearn._core.batch import Batch
from streamlearn._core.linear import RowLearner, table_bytes
from streamlearn._core.serving import HashedServer, probabilities
from streamlearn.errors import BadRowError, DivergedError, SettingsError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.name_index import NameIndex, terms_of
from streamlearn.features.online import load_encoder
from streamlearn.features.targets import Classes, Numeric, Target, load_target
from streamlearn.io.batch_arrays import in_pieces, rows_of
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.containers import Matrix
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Field, Sample
from streamlearn.io.source import Source
from streamlearn.messages import option
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Count
from streamlearn.models.linear import serving
from streamlearn.models.linear.calibration import fit_intercepts, fit_quantile
from streamlearn.models.linear.rbf import HOLDS_ROWS, SAMPLED_ROWS, Kernel
from streamlearn.models.linear.settings import is_plain, settings_for
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH, Engine, Settings
from streamlearn.models.linear.sgd.parallel import ParallelSGD
from streamlearn.models.linear.sgd.shared_memory import shared_engine
from streamlearn.models.linear.sgd.weights import Weights
from streamlearn.training.class_weights import class_costs, class_to_thin, class_weight_of
from streamlearn.training.curve import Curve
from streamlearn.training.job import Callbacks, Job
from streamlearn.training.learner import OnlineLearner, Params, Schedule, Solver, State

MOST_TABLE_BYTES = 512 << 20  # unless the user chose the bits
LATE_CLASS_SCORE = -4.0  # a class that has not been seen so far starts as an unlikely one


class LinearLearner(OnlineLearner):
    """Two classes share one output. More get one each, and softmax gives their probabilities."""

    is_linear = True  # whether the score is, in a batch's features
    encoder: HashingEncoder
    server: HashedServer | None

    def __init__(
        self,
        encoder: HashingEncoder,
        target: Target,
        params: Params,
        settings: Settings,
        fixed_bits: bool = False,
        kernel: Kernel | None = None,
    ) -> None:
        super().__init__(encoder, target, params)
        self.settings, self.fixed_bits = settings, fixed_bits
        self.kernel = kernel  # between the batches and the engine
        self.kernel_threads = 1  # more only within a fit that has no other use for them
        self.is_shared = False  # with other processes, so that it cannot learn
        self.horizon = math.inf  # of the rows that `learn` is given; see csrc/linear/drift.h
        self._is_late = False
        # Least squares converges; on classes that can be told apart, confidence grows for ever.
        self.max_passes = 50 if isinstance(target, Classes) else 1000
        self.engine: Engine | None = None  # made when the number of classes is best known
        self.name_index = NameIndex()
        self._parallel: ParallelSGD | None = None  # while it is in the middle of a pass

    @staticmethod
    def settings_for(params: Params, weight_unit: float = 1) -> Settings:
        return settings_for(params, weight_unit)

    @property
    def is_in_parallel(self) -> bool:
        return self._parallel is not None

    @property
    def added_row_bytes(self) -> int:
        return self.kernel.row_bytes if self.kernel else 0

    @property
    def class_weight(self) -> dict[str, float] | str | None:
        """A weight by the name of a class, "balanced", or None."""
        return class_weight_of(self)

    def record_names(self, block: Block, is_online: bool = False) -> None:
        if self.params["names"] and not self.kernel:
            self.name_index.see(block, self.encoder, self.weights, is_online)

    def weights(self) -> Weights | None:
        return Weights(self.engine) if self.engine else None

    def schedule(self, source: Source, job: Job) -> Schedule:
        params, wants_predictions = self.params, job.callbacks.wants_predictions
        if wants_predictions and (params["shuffle"] or params["passes"] not in (None, 1)):
            raise SettingsError(
                "--predictions means one pass in order, so it cannot shuffle or repeat"
            )
        schedule = replace(
            super().schedule(source, job),
            thinned=class_to_thin(self, source),
            solver=self.solver(job),
            added_row_bytes=self.added_row_bytes,
        )
        if params.get("learners", 1) == 1:
            return schedule
        if wants_predictions or (
            source.is_stream and schedule.passes == 1 and not schedule.shuffle
        ):
            raise SettingsError(
                "learners share out rows that are kept, so they cannot follow a stream or write "
                f"--predictions; to keep a stream's rows, pass {option('shuffle', True)}"
            )
        in_parallel = partial(self._learn_in_parallel, ParallelSGD(params["learners"]))
        return replace(schedule, in_parallel=in_parallel)

    def solver(self, job: Job) -> Solver | None:
        """Only the default rule has one: other rules are the user's wish."""
        chosen = self.settings
        is_default = (
            chosen.rule == "gradient" and chosen.normalized and not (chosen.l1 or chosen.l2)
        )
        if not is_default or chosen.factors or not self.is_linear:
            return None
        from streamlearn.models.linear.solvers.ridge import LogisticRidge, Ridge

        if chosen.loss == "logistic" and self.params.get("negative_rate", 1) == 1:
            return LogisticRidge(self, job.temp_dir)
        return Ridge(self, job.temp_dir) if chosen.loss == "squared" else None

    def update(self, batch: Batch) -> Floats:
        return self._learnt_by(self.ready_engine(), batch)[1]

    def _learn_in_parallel(
        self, parallel: ParallelSGD, batches: Iterable[Batch], callbacks: Callbacks
    ) -> Iterator[tuple[Batch, Floats]]:
        self._parallel = parallel
        try:
            engine = self.ready_engine()
            for learnt in parallel.map(engine, self._learnt_by, batches, callbacks.changing):
                self.count_rows(*learnt)
                yield learnt
        finally:
            parallel.pool()
            self._parallel = None

    def _learnt_by(self, engine: Engine, batch: Batch) -> tuple[Batch, Floats]:
        rows = rows_of(batch)
        labels, weights = rows["label"].copy(), rows["weight"].copy()
        rows["weight"] = self.importance(labels, weights)
        if isinstance(self.target, Classes) and engine.settings.outputs == 1:
            rows["label"] = 2 * labels - 1
        engine.learner.set_horizon(-1 if self._is_late else self.horizon)
        try:
            return batch, self.link(self.raw_scores(engine, batch, learning=True))
        except (BadRowError, DivergedError):
            self.rows_learnt += len(batch)  # of which the first few have changed the model
            raise
        finally:
            engine.learner.set_horizon(0)
            rows["label"], rows["weight"] = labels, weights

    def set_late(self, is_late: bool) -> None:
        self._is_late = is_late
        if self.engine:  # for the one-row calls
            self.engine.learner.set_horizon(-is_late)

    def learn_online(self, batch: Batch, labels: Floats, weights: Floats) -> None:
        """The server labels row by row, as counts and moments move within a batch too."""
        self.get_server().learn_batch(batch, labels, weights)

    def add_columns(self, block: Block) -> None:
        super().add_columns(block)
        if self.engine and self.encoder.is_online:
            self.ready_engine()  # for any new column of dates

    def add_late_columns(self, sample: Sample, fields: list[Field]) -> bool:
        if self.kernel:  # whose landmarks lack them
            return False
        self.encoder = self.encoder.extended(sample, fields)
        self.reset_server()
        if self.engine:
            self.ready_engine()
        return True

    def prepare_row(self, row: Any) -> bool:
        self.name_index.make_room(self.weights)
        is_ready = super().prepare_row(row)
        if self.engine:
            self.ready_engine()  # likewise
        return is_ready

    def row_learner(self, engine: Engine) -> RowLearner:
        return self.kernel.before(engine) if self.kernel else engine.learner

    def make_server(self) -> HashedServer:
        engine = self.ready_engine()
        maths = self.row_learner(engine)
        rows = None if self.encoder.schema.names("hashed") else self.encoder.rows
        labeller = serving.labeller(self.target, self.class_weight, engine.settings.is_softmax)
        server = HashedServer(self, maths, engine.crossing(Batch()), rows, labeller)
        if layout := serving.matrix_layout(self.encoder, self.matrix_width):
            server.take_matrices(*layout)
        if self.params["names"] and self.is_linear and not self.kernel:
            server.keep_names(self.name_index.name_table, terms_of(self.encoder))
        return server

    def takes_matrix(self, rows: Matrix, is_learning: bool = False) -> bool:
        if is_learning:
            serving.check_matrix(rows)
        if server := self.server:
            return server.takes_matrices
        return serving.matrix_layout(self.encoder, self.matrix_width) is not None

    def matrix_scores(self, rows: Matrix, first: int, end: int) -> Any:
        return serving.process_matrix(self.get_server(), rows, first, end)

    def learn_matrix(
        self, rows: Matrix, first: int, end: int, labels: Floats, weights: Floats | None
    ) -> None:
        serving.process_matrix(self.get_server(), rows, first, end, labels, weights)
        self.name_index.make_room(self.weights)

    def scores(self, batch: Batch) -> Any:
        """A raw score for each row and output."""
        return self.raw_scores(self.engine or self.ready_engine(), batch)

    def raw_scores(self, engine: Engine, batch: Batch, learning: bool = False) -> Any:
        if self.kernel:
            raw = self.kernel.scores(engine, batch, learning, self.kernel_threads)
        else:
            raw = (engine.learn(batch) if learning else engine.score(batch)).raw
        return np.asarray(raw).reshape(-1, engine.settings.outputs)

    def link(self, scores: Any) -> Floats:
        if not isinstance(target := self.target, Numeric):
            is_softmax = self.settings.is_softmax
            return probabilities(scores.ravel(), scores.shape[1], target.n_classes, is_softmax)
        values = scores[:, 0].astype(float)
        return target.truth(np.exp(values) if target.is_count else values)

    @property
    def quantile(self) -> float | None:
        return self.settings.tau if self.settings.loss == "quantile" else None

    def row_losses(self, batch: Batch, predictions: Floats) -> tuple[Floats, Floats]:
        rows = rows_of(batch)
        labels, weights = rows["label"], self.importance(rows["label"], rows["weight"])
        if not isinstance(self.target, Numeric):
            return super().row_losses(batch, predictions)[0], weights
        predictions = self.target.scaled(predictions)
        errors, tau = labels - predictions, self.settings.tau
        if self.settings.loss == "poisson":
            ratios = np.maximum(labels, 1e-30) / np.maximum(predictions, 1e-30)
            return labels * np.log(ratios) - errors, weights
        if self.settings.loss == "quantile":
            return np.maximum(tau * errors, (tau - 1) * errors), weights
        return errors**2, weights

    def importance(self, labels: Any, weights: Any) -> Any:
        costs = class_costs(self)
        return weights if costs is None else weights * costs[np.nan_to_num(labels).astype(np.intp)]

    def ready_engine(self) -> Engine:
        """The engine, with room for every class so far."""
        outputs = self.target.n_outputs
        if self.engine is None or self.engine.settings.outputs != outputs:
            bits, planes = self.settings.bits, len(self.settings.planes)
            while (
                not self.fixed_bits and table_bytes(1 << bits, outputs, planes) > MOST_TABLE_BYTES
            ):
                bits -= 1
            self.settings = self.settings._replace(bits=bits, outputs=outputs)
            self.engine = (
                _grown(self.engine, self.settings) if self.engine else Engine(self.settings)
            )
        if not self.kernel:
            self.engine.learner.set_cycles(self.encoder.cycles)
        return self.engine

    def configure(self, params: Params) -> None:
        new = self.settings_for(params, self.settings.weight_unit)
        names = ["l1", "l2", "tau", "detects_change", "half_life"]
        if params["learning_rate"] != self.params["learning_rate"]:
            names += ["rate", "alpha"]
        self.params = params
        self.set_settings(self.settings._replace(**{name: getattr(new, name) for name in names}))

    def set_settings(self, settings: Settings) -> None:
        """Go on with another rate or other penalties."""
        self.settings = settings
        self.ready_engine().configure(self.settings)
        self.ready_engine().update_state(rate=settings.rate)

    def calibrate(self, batches: Callable[[], Iterable[Batch]]) -> None:
        if self.quantile:
            fit_quantile(self, batches(), self.quantile)
        else:
            fit_intercepts(self, batches)

    def take_holdout(self, batch: Batch, predictions: Floats) -> None:
        super().take_holdout(batch, predictions)
        if self.kernel and (process := self.kernel.process):
            z = self.kernel.dense(next(in_pieces(batch, SAMPLED_ROWS)))
            self.kernel = replace(self.kernel, process=process.with_usual_rows(z))

    def half_widths(self, batch: Batch, predictions: Floats, level: float) -> Floats:
        """A kernel adds the variance that a row has beyond that of the held-out rows."""
        half = super().half_widths(batch, predictions, level)
        if not (self.kernel and self.kernel.process and isinstance(self.target, Numeric)):
            return half
        excess = (self.kernel.posterior(batch)[1] - self.kernel.process.usual_variance).clip(0)
        sigmas = NormalDist().inv_cdf((1 + level) / 2)
        return np.hypot(half, sigmas * self.target.scale * np.sqrt(excess))  # type: ignore[no-any-return]

    def shift_predictions(self, step: float) -> None:
        self.shift_intercepts(np.array([step]))

    def shift_intercepts(self, steps: Floats) -> None:
        learner = self.ready_engine().learner
        if self.settings.l1 or self.settings.l2:
            learner.settle()
        slot = np.array([CONSTANT_HASH % (1 << self.settings.bits)], np.uint32)
        intercepts = np.asarray(learner.read_plane(0, slot)) + steps
        learner.write_plane(0, slot, intercepts.astype(np.float32))

    def reset(self) -> None:
        self.engine = None

    def mark_first_pass(self, last_row: int) -> None:
        """Tell the curve where the rows began to repeat, if they did."""
        if self.rows_learnt > last_row and not self.curve.repeats_after:
            self.curve.repeats_after = last_row

    def blank(self, params: Params) -> Self:
        if self.encoder.is_online:
            raise SettingsError(
                "it began with partial_fit or learn_one, so its schema is still changing; "
                "take the schema from a model that fit has made"
            )
        for name in "encoding", "kernel":  # which also decide the penalties and the optimizers
            if params[name] != self.params[name]:
                made = f"{name}={self.params[name]!r}, not {params[name]!r}"
                raise SettingsError(f"its schema was made with {made}")
        for what, differs in {
            "poisson loss": (params["loss"] == "poisson") != (self.params["loss"] == "poisson"),
            "newton's method": is_plain(params) != is_plain(self.params),
        }.items():
            if differs:
                raise SettingsError(f"{what} needs a schema of its own; use it for both or neither")
        settings = self.settings_for(params, self.settings.weight_unit)
        shared = {name: getattr(self.settings, name) for name in ("bits", "terms", "softmax")}
        settings = settings._replace(**shared)
        return type(self)(self.encoder, self.target.blank(), params, settings, True, self.kernel)

    def get_weights(self) -> State:
        if self._parallel:
            self._parallel.pool()
        about, arrays = self.ready_engine().saved()
        return {"engine": about}, arrays

    def set_weights(self, about: dict[str, Any], file: ModelFile) -> None:
        self.engine = None  # so that two tables never take up memory at once
        self.engine = self.load_engine(about["engine"], file)

    @staticmethod
    def load_engine(about: dict[str, Any], file: ModelFile) -> Engine:
        return (shared_engine if file.shares else Engine.restored)(about, file)

    def get_state(self) -> State:
        if self.kernel and not self.params["names"]:
            raise SettingsError(f"a model with a kernel cannot go without names: {HOLDS_ROWS}")
        about, arrays = super().get_state()
        about["fixed_bits"] = self.fixed_bits
        if self.kernel:
            about["kernel"], landmarks = self.kernel.saved()
            arrays |= landmarks
        if self.params["names"] and self.name_index.rows:
            about["glossary"], names = self.name_index.saved(
                self.encoder, Weights(self.ready_engine())
            )
            arrays |= names
        return about, arrays

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        encoder, engine = (
            load_encoder(about["encoding"], file),
            cls.load_engine(about["engine"], file),
        )
        learner = cls(encoder, load_target(about), params, engine.settings, about["fixed_bits"])
        require_valid(engine.settings.outputs == learner.target.n_outputs, "outputs")
        learner.engine, learner.rows_learnt = engine, convert(about["rows_learnt"], Count)
        learner.is_shared, learner.curve = file.shares, Curve.from_state(about)
        if "kernel" in about:
            learner.kernel = Kernel.restored(about["kernel"], file)
        if "glossary" in about:
            learner.name_index = NameIndex.restored(about["glossary"], file)
        if "detects_change" not in about["engine"]["settings"]:  # formats 1 and 2
            new = cls.settings_for(params, learner.settings.weight_unit)
            rule = learner.settings._replace(rate=new.rate, detects_change=new.detects_change)
            learner.set_settings(rule)
            engine.restart_drift()
        return learner


def _grown(old: Engine, settings: Settings) -> Engine:
    """An engine with more outputs. If it has fewer bits, slots that now collide keep one weight."""
    new, mask, known = Engine(settings), (1 << settings.bits) - 1, max(old.settings.outputs, 2)
    constant = np.array([CONSTANT_HASH & mask], np.uint32)
    old.learner.settle()
    for piece in old.used_slots()[1]():
        for slots in np.array_split(np.asarray(piece), math.ceil(settings.outputs / known)):
            for plane, name in enumerate(old.planes):
                values = np.asarray(old.learner.read_plane(plane, slots))
                wide = np.zeros((len(slots), settings.outputs), np.float32)
                wide[:, :known] = values.reshape(-1, old.settings.outputs)
                if old.settings.outputs == 1 and name in ("weight", "z"):
                    wide[:, :2] *= settings.split_factors
                new.learner.write_plane(plane, slots & mask, wide.ravel())
    intercepts = np.array(new.learner.read_plane(0, constant))
    intercepts[known:] = LATE_CLASS_SCORE
    new.learner.write_plane(0, constant, intercepts)
    progress = old.progress()
    new.take_progress(progress | {"norms": progress["norms"] * (known // old.settings.outputs)})
    return new
