"""The learner of the anomaly detector: a sample of rows, counts of cells, and counts of scores."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta, Struct, convert
from numpy.typing import NDArray

from streamlearn._core.anomalies import SAMPLE_ROWS, SCORE_EDGES, Detector
from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing
from streamlearn._core.serving import HashedServer, Labeller
from streamlearn.features.online import OnlineEncoder
from streamlearn.features.targets import Target
from streamlearn.io.block import Block
from streamlearn.io.model_file import ModelFile
from streamlearn.io.output import Coded, Column
from streamlearn.io.schema import Field, Sample
from streamlearn.model_file_checks import require_valid
from streamlearn.training.learner import OnlineLearner, Params, State

STREAM_HALF_LIFE = 5000.0
MOST_REASONS = 3
LEAST_REASON = 0.5  # of the largest part of a score, for a column to be named


class Findings(NamedTuple):
    """What the detector says of some rows."""

    scores: NDArray[np.float32]
    shares: NDArray[np.float32]  # of the rows that are at least as strange
    parts: NDArray[np.float32]  # of each score, by column

    def rows(self, chosen: Any) -> "Findings":
        return Findings(*(array[chosen] for array in self))


class _SavedSettings(Struct):
    contamination: Annotated[float, Meta(gt=0, le=0.5)]
    half_life: Annotated[float, Meta(ge=1)] | None
    seed: Annotated[int, Meta(ge=0, lt=2**32)]


class AnomalyLearner(OnlineLearner):
    """Its columns are the fields of an online encoder, so it gains those that the encoder does."""

    encoder: OnlineEncoder

    def __init__(self, encoder: OnlineEncoder, target: Target, params: Params) -> None:
        super().__init__(encoder, target, params)
        self.has_order = True  # False within the fit of a file, whose rows all count alike
        self.reset()

    @property
    def names(self) -> list[str]:
        return self.encoder.schema.names()

    def reset(self) -> None:
        self.detector = Detector(self.encoder.n_fields)
        self.configure(self.params)

    def configure(self, params: Params) -> None:
        super().configure(params)
        usual = STREAM_HALF_LIFE if self.has_order else math.inf
        self.detector.configure(params["seed"], params["half_life"] or usual)

    def set_order(self, has_order: bool) -> None:
        self.has_order = has_order
        self.configure(self.params)

    def _current_detector(self) -> Detector:
        """Return the detector, with the columns that the encoder has just now."""
        if len(self.detector.columns) != self.encoder.n_fields:
            self.detector = Detector(self.encoder.n_fields, self.detector)
            self.configure(self.params)
            self.reset_server()
        return self.detector

    def add_late_columns(self, sample: Sample, fields: list[Field]) -> bool:
        return True  # the encoder takes them in

    def add_columns(self, block: Block) -> None:
        super().add_columns(block)
        self._current_detector()

    def scores(self, batch: Batch) -> Any:
        return self.detector.detect(batch, 1)[0].astype(float)

    def findings(self, batch: Batch) -> Findings:
        return Findings(*self._current_detector().detect(batch, 3))

    def update_unscored(self, batch: Batch) -> None:
        """A file's scores are counted afterwards, by `count_scores`."""
        self.detector.detect(batch, int(self.has_order), learns=True, counts=True)

    def learn_and_sample(self, batch: Batch, is_tested: bool) -> tuple[Any, int]:
        self.update_unscored(batch)
        self.rows_learnt += len(batch)
        return None, 1

    def learn(self, batch: Batch) -> Any:
        """Return the `Findings` from before each row was learnt."""
        self.rows_learnt += len(batch)
        return Findings(*self.detector.detect(batch, 3, learns=True, counts=True))

    def count_scores(self, batches: Iterable[Batch]) -> None:
        """Take the threshold from these rows, in place of any earlier ones."""
        self.detector.state["scores"] = self.detector.state["scored_weight"] = 0
        for batch in batches:
            self.detector.detect(batch, 1, counts=True)

    def threshold(self, contamination: float) -> float:
        """Return the least score whose share in `Findings` is no more than `contamination`."""
        [state] = self.detector.state
        shares = (state["scores"][::-1].cumsum()[::-1] + 1) / (state["scored_weight"] + 1)
        return float(SCORE_EDGES[is_anomaly(shares, contamination)].min(initial=math.inf))

    def columns(self, found: Findings, contamination: float) -> dict[str, Column]:
        """Return the columns that the commands write."""
        flags = Coded(is_anomaly(found.shares, contamination), ["false", "true"])
        return {"score": found.scores, "anomaly": flags, "columns": self.reasons(found.parts)}

    def reasons(self, parts: NDArray[np.float32]) -> Coded:
        """Name the columns with the largest parts of each row's score."""
        order = np.argsort(-parts, axis=1, kind="stable")[:, :MOST_REASONS]
        largest = np.take_along_axis(parts, order, axis=1)
        is_named = (largest > 0) & (largest >= LEAST_REASON * largest[:, :1])
        names = ["", *self.names]
        keys = ((order + 1) * is_named) @ len(names) ** np.arange(order.shape[1])
        _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
        lists = ("|".join(names[k + 1] for k in order[row][is_named[row]]) for row in firsts)
        return Coded(codes, list(lists))

    def make_server(self) -> HashedServer:
        no_crosses, no_label = Crossing([], False, False, b""), Labeller.quantity(0, 1, False, None)
        return HashedServer(self, self.detector, no_crosses, self.encoder.rows, no_label)

    def get_weights(self) -> State:
        detector = self._current_detector()
        slots = np.flatnonzero(detector.counts)
        arrays = {name: getattr(detector, name).view(np.uint8) for name in ("state", "columns")}
        arrays |= {"slots": slots.astype(np.uint32), "counts": detector.counts.flat[slots]}
        return {}, arrays

    def set_weights(self, about: dict[str, Any], file: ModelFile) -> None:
        convert(self.params, _SavedSettings)
        require_valid(self.encoder.whole_cells, "encoding")
        detector = self.detector
        for name in "state", "columns":
            array = getattr(detector, name)
            array.view(np.uint8)[:] = file.read(name)
            require_valid(all(np.isfinite(array[field]).all() for field in array.dtype.names), name)
        require_valid(detector.state["n_sampled"] <= SAMPLE_ROWS, "state")
        detector.counts.put(np.asarray(file.read("slots")), file.read("counts"))
        require_valid(np.isfinite(detector.counts).all(), "counts")


def is_anomaly(shares: Any, contamination: float) -> NDArray[np.bool_]:
    """Compare in single precision, in which the shares of rows are given."""
    return np.asarray(shares, np.float32) <= np.float32(contamination)
