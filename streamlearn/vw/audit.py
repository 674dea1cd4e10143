"""--audit: each row's score, and the features and weights that made it."""

from array import array
from typing import BinaryIO

from streamlearn._core.linear import Crossing, Scores
from streamlearn._core.names import NamedBatch
from streamlearn._core.report import number_lines
from streamlearn.errors import BadRowError, DivergedError
from streamlearn.vw.model import Model
from streamlearn.vw.translate import class_shift

_ROWS_AT_A_TIME = 256
# A name must not be able to give a terminal orders.
_CONTROLS_SHOWN = bytes(b"?"[0] if c < 32 and c not in b"\t\n" else c for c in range(256))


class Audit:
    """Its `step` stands in for the learner's, to look at the weights before each row is learnt."""

    def __init__(self, model: Model, file: BinaryIO) -> None:
        self._model, self._file = model, file
        self._table = _CONTROLS_SHOWN if file.isatty() else None
        self._trial: Scores | None = None

    def step(self, crossing: Crossing, scores: Scores, stop: int, learning: bool) -> None:
        for row in range(scores.n_done, min(stop, scores.n_done + _ROWS_AT_A_TIME)):
            listings = self._listings(crossing, scores, learning)
            self._model.engine.learner.advance(crossing, scores, row + 1, learning)
            tag = number_lines(scores, row, scores.raw[: len(scores.batch)])[:-1].partition(b" ")
            for output, listing in enumerate(listings):
                score = scores.shown[row * scores.n_outputs + output]
                number = b"%.0f" % score if score.is_integer() else b"%f" % score
                lines = b"".join([number, *tag[1:], b"\n", listing, b"\n"])
                self._file.write(lines.translate(self._table))
        self._file.flush()

    def _is_sound(self, crossing: Crossing, scores: Scores) -> bool:
        """Scoring the next row first shows that its crosses are few enough to list."""
        if self._trial is None or self._trial.batch is not scores.batch:
            self._trial = Scores(scores.batch, scores.n_outputs)
        while self._trial.n_done < scores.n_done:
            self._trial.skip_row()
        try:
            self._model.engine.learner.advance(crossing, self._trial, scores.n_done + 1, False)
        except (BadRowError, DivergedError):
            return False
        return True

    def _listings(self, crossing: Crossing, scores: Scores, learning: bool) -> list[bytes]:
        """For each output, the next row's features, those of the largest effect first."""
        assert isinstance(scores.batch, NamedBatch)
        if not self._is_sound(crossing, scores):
            return []
        engine, shift = self._model.engine, class_shift(self._model.flags)
        settings, state = engine.settings, engine.learner.state
        names, hashes, values = scores.batch.features(crossing, scores.n_done)
        slots = array("I", [hash % (1 << settings.bits) for hash in hashes])
        stored = engine.learner.read_plane(0, slots)
        has_sums = learning and settings.rule == "gradient" and settings.adaptive
        sums = engine.learner.read_plane(1, slots) if has_sums else stored
        gravity, contraction = state["gravity"], state["contraction"]
        listings = []
        for c in range(n := settings.outputs):
            items = []
            for name, slot, x, w, G in zip(
                names, slots, values, stored[c::n], sums[c::n], strict=True
            ):
                weight = (w - max(min(w, gravity), -gravity)) * contraction
                item = b"\t%b:%d:%g:%g" % (name, (slot << shift) + c, x, weight)
                items.append((-abs(weight * x), b"%b@%g" % (item, G) if has_sums else item))
            items.sort(key=lambda item: item[0])
            listings.append(b"".join(item for _, item in items))
        return listings
