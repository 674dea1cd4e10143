"""All that a linear model has learnt: its encoding, its target and its weights."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any, BinaryIO, Self

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.linear import table_bytes
from streamlearn._core.serving import Server, probabilities
from streamlearn.errors import BadRowError, DivergedError, SettingsError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.name_index import NameIndex, terms_of
from streamlearn.features.online import OnlineEncoder, restored_moments
from streamlearn.features.targets import Classes
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Block, Floats
from streamlearn.io.model_file import ModelFile, write_model
from streamlearn.models.linear.calibration import fit_intercepts
from streamlearn.models.linear.kernel import HOLDS_ROWS, Kernel
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH, Engine, Settings
from streamlearn.models.linear.sgd.parallel import ParallelSGD
from streamlearn.models.linear.sgd.shared_memory import shared_engine
from streamlearn.models.linear.sgd.weights import Weights
from streamlearn.training.curve import Curve
from streamlearn.training.examples import Numeric, outputs_of, rows_per_block
from streamlearn.training.job import Callbacks
from streamlearn.training.metrics import MIN_PROBABILITY, ClassMetrics, ErrorMetrics, Metrics

MOST_TABLE_BYTES = 512 << 20  # unless the user chose the bits
LATE_CLASS_SCORE = -4.0  # a class that has not been seen so far starts as an unlikely one


class LinearState:
    """The `Learner` of training/learner.py. Two classes share one output; more get one each."""

    is_linear = True  # whether the score is, in a batch's features

    def __init__(
        self,
        encoding: HashingEncoder,
        target: Classes | Numeric,
        settings: Settings,
        fixed_bits: bool = False,
        class_weight: Mapping[str, float] | str | None = None,
        kernel: Kernel | None = None,
    ) -> None:
        self.kernel = kernel  # between the batches and the engine
        self.kernel_threads = 1  # more only within a fit that has no other use for them
        self.encoding, self._target, self.settings = encoding, target, settings
        self.label_moments: Floats | None = (
            None  # as in csrc/features/moments.h, if there is no sample
        )
        self.label_sums = np.zeros(3)  # of w, w y and w y², over the quantities that `fit` has read
        self.is_shared = False  # with other processes, so that it cannot learn
        self.fixed_bits, self.class_weight = fixed_bits, class_weight
        self.rows_learnt, self.curve = 0, Curve()
        self.horizon = math.inf  # of the rows that `learn` is given; see csrc/linear/drift.h
        # Least squares converges; on classes that can be told apart, confidence grows for ever.
        self.most_passes = 50 if isinstance(target, Classes) else 1000
        self.engine: Engine | None = None  # made when the number of classes is best known
        self.name_index = NameIndex()
        self._crew: ParallelSGD | None = None  # while it is in the middle of a pass

    @property
    def target(self) -> Classes | Numeric:
        if self.label_moments is None or isinstance(self._target, Classes):
            return self._target
        _, mean, variance = self.label_moments[:3].tolist()
        if self._target.is_count:
            return Numeric(0.0, mean or 1e-9, is_count=True)
        return Numeric(mean, math.sqrt(variance) or 1.0)

    @property
    def batch_rows(self) -> int:
        return rows_per_block(self.target)

    @property
    def added_row_bytes(self) -> int:
        return self.kernel.row_bytes if self.kernel else 0

    def see(self, block: Block, is_online: bool = False) -> None:
        """Note the names of features, from a block that is to be learnt."""
        if not self.kernel:
            self.name_index.see(block, self.encoding, self.weights, is_online)

    def follow(self, server: Server) -> None:
        """Likewise, from the rows that the server learns."""
        if not self.kernel:
            server.keep_names(self.name_index.name_table, terms_of(self.encoding))

    def weights(self) -> Weights | None:
        return Weights(self.engine) if self.engine else None

    def learn(self, batch: Batch) -> Floats:
        return self._counted(*self._learnt_by(self.ready_engine(), batch))

    def learn_in_parallel(
        self, crew: ParallelSGD, batches: Iterable[Batch], callbacks: Callbacks
    ) -> Iterator[tuple[Batch, Floats]]:
        self._crew = crew
        try:
            for learnt in crew.map(
                self.ready_engine(), self._learnt_by, batches, callbacks.changing
            ):
                yield learnt[0], self._counted(*learnt)
        finally:
            crew.pool()
            self._crew = None

    def _learnt_by(self, engine: Engine, batch: Batch) -> tuple[Batch, Floats]:
        rows = rows_of(batch)
        labels, weights = rows["label"].copy(), rows["weight"].copy()
        rows["weight"] = self.importance(labels, weights)
        if isinstance(self.target, Classes) and engine.settings.outputs == 1:
            rows["label"] = 2 * labels - 1
        engine.learner.set_horizon(self.horizon)
        try:
            return batch, self.predictions(self._scores(engine, batch, learning=True))
        except (BadRowError, DivergedError):
            self.rows_learnt += len(batch)  # of which the first few have changed the model
            raise
        finally:
            engine.learner.set_horizon(0)
            rows["label"], rows["weight"] = labels, weights

    def _counted(self, batch: Batch, predictions: Floats) -> Floats:
        rows = rows_of(batch)
        truth = self.truth(rows["label"].astype(float))
        self.curve.add(self.rows_learnt, truth, predictions, rows["weight"].copy())
        self.rows_learnt += len(batch)
        return predictions

    def predict(self, batch: Batch) -> Floats:
        return self.predictions(self.scores(batch))

    def scores(self, batch: Batch) -> Any:
        """A raw score for each row and output."""
        return self._scores(self.engine or self.ready_engine(), batch)

    def _scores(self, engine: Engine, batch: Batch, learning: bool = False) -> Any:
        if self.kernel:
            raw = self.kernel.scores(engine, batch, learning, self.kernel_threads)
        else:
            raw = (engine.learn(batch) if learning else engine.score(batch)).raw
        return np.asarray(raw).reshape(-1, engine.settings.outputs)

    def predictions(self, raw: Any) -> Floats:
        if isinstance(target := self.target, Classes):
            return probabilities(raw.ravel(), raw.shape[1], len(target))
        values = raw[:, 0].astype(float)
        return self.truth(np.exp(values) if target.is_count else values)

    def truth(self, labels: Floats) -> Floats:
        target = self.target
        return labels * target.scale + target.centre if isinstance(target, Numeric) else labels

    def new_metrics(self, detailed: bool) -> Metrics:
        return ClassMetrics(detailed) if isinstance(self.target, Classes) else ErrorMetrics()

    def loss(self, batch: Batch, predictions: Floats) -> tuple[float, float]:
        losses, weights = self.row_losses(batch, predictions)
        return float((weights * losses).sum()), float(weights.sum(dtype=float))

    def row_losses(self, batch: Batch, predictions: Floats) -> tuple[Floats, Floats]:
        """Each row's loss, and its importance."""
        rows = rows_of(batch)
        labels, weights = rows["label"], self.importance(rows["label"], rows["weight"])
        if isinstance(self.target, Numeric):
            predictions = (predictions - self.target.centre) / self.target.scale
            errors, tau = labels - predictions, self.settings.tau
            if self.settings.loss == "poisson":
                ratios = np.maximum(labels, 1e-30) / np.maximum(predictions, 1e-30)
                losses = labels * np.log(ratios) - errors
            else:
                is_squared = self.settings.loss == "squared"
                losses = errors**2 if is_squared else np.maximum(tau * errors, (tau - 1) * errors)
        else:
            given = predictions[np.arange(len(labels)), labels.astype(np.intp)]
            losses = -np.log(np.maximum(given, MIN_PROBABILITY))
        return losses, weights

    def importance(self, labels: Any, weights: Any) -> Any:
        if self.class_weight is None or not isinstance(self.target, Classes):
            return weights
        counts = self.target.counts
        if isinstance(self.class_weight, str):
            by_class = counts.sum() / np.count_nonzero(counts) / np.where(counts, counts, np.inf)
        else:
            by_class = np.array([self.class_weight.get(name, 1) for name in self.target.names])
        return weights * by_class[np.nan_to_num(labels).astype(np.intp)]

    def ready_engine(self) -> Engine:
        """The engine, with room for every class so far."""
        outputs = outputs_of(self.target)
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
            self.engine.learner.set_cycles(self.encoding.cycles)
        return self.engine

    def configure(self, settings: Settings) -> None:
        """Go on with another rate or other penalties."""
        self.settings = settings
        self.ready_engine().configure(self.settings)
        self.ready_engine().update_state(rate=settings.rate)

    def calibrate(self, batches: Callable[[], Iterable[Batch]]) -> None:
        fit_intercepts(self, batches)

    def shift_intercepts(self, steps: Floats) -> None:
        learner = self.ready_engine().learner
        if self.settings.l1 or self.settings.l2:
            learner.settle()
        slot = np.array([CONSTANT_HASH % (1 << self.settings.bits)], np.uint32)
        intercepts = np.asarray(learner.read_plane(0, slot)) + steps
        learner.write_plane(0, slot, intercepts.astype(np.float32))

    def forget(self) -> None:
        self.engine, self.rows_learnt, self.curve = None, 0, Curve()

    def keep(self, file: BinaryIO) -> None:
        file.truncate(file.seek(0))
        write_model(file, "engine", *self.ready_engine().saved())

    def go_back(self, file: BinaryIO) -> None:
        kept = ModelFile(file, "the best pass")
        self.engine = None  # so that two tables never take up memory at once
        self.engine = self._restored_engine(kept.meta, kept)

    @staticmethod
    def _restored_engine(meta: dict[str, Any], file: ModelFile) -> Engine:
        return (shared_engine if file.shares else Engine.restored)(meta, file)

    def saved(self, names: bool = True) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.kernel and not names:
            raise SettingsError(f"a model with a kernel cannot go without names: {HOLDS_ROWS}")
        if self._crew:
            self._crew.pool()
        encoding, arrays = self.encoding.state()
        engine, weights = self.ready_engine().saved()
        target = self.target
        about = {
            "encoding": encoding,
            "engine": engine,
            "fixed_bits": self.fixed_bits,
            "curve": asdict(self.curve),
            "rows_learnt": self.rows_learnt,
        }
        if isinstance(target, Classes):
            about["classes"] = {"names": target.names, "counts": target.counts.tolist()}
        else:
            about["quantity"], about["label_sums"] = target._asdict(), self.label_sums.tolist()
        if self.label_moments is not None:
            about["label_moments"] = self.label_moments.tolist()
        if self.kernel:
            about["kernel"], landmarks = self.kernel.saved()
            arrays |= landmarks
        if names and self.name_index.rows:
            about["glossary"], listed = self.name_index.saved(Weights(self.ready_engine()))
            arrays |= listed
        return about, arrays | weights

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        encoding = (OnlineEncoder if "open" in about["encoding"] else HashingEncoder).from_state(
            about["encoding"], file.read("idf") if "idf" in file else None
        )
        target = Classes(**about["classes"]) if "classes" in about else Numeric(**about["quantity"])
        engine = cls._restored_engine(about["engine"], file)
        state = cls(encoding, target, engine.settings, about["fixed_bits"])
        state.engine, state.rows_learnt = engine, about["rows_learnt"]
        state.is_shared, state.curve = file.shares, Curve(**about.get("curve", {}))
        state.label_sums += about.get("label_sums", 0)
        if "label_moments" in about:
            state.label_moments = restored_moments(about["label_moments"])
        if "kernel" in about:
            state.kernel = Kernel.restored(about["kernel"], file)
        if "glossary" in about:
            state.name_index = NameIndex.restored(about["glossary"], file)
        return state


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
                    wide[:, 0] *= -1  # the first class against the second
                new.learner.write_plane(plane, slots & mask, wide.ravel())
    intercepts = np.array(new.learner.read_plane(0, constant))
    intercepts[known:] = LATE_CLASS_SCORE
    new.learner.write_plane(0, constant, intercepts)
    progress = old.progress()
    new.take_progress(progress | {"norms": progress["norms"] * (known // old.settings.outputs)})
    return new
