"""Merges linear models that have the same features and have learnt from similar rows."""

from dataclasses import asdict
from typing import Any

import numpy as np

from streamlearn.errors import MergeError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.name_index import NameIndex
from streamlearn.features.targets import Classes, Numeric, RunningNumeric
from streamlearn.messages import quoted
from streamlearn.models.base.merger import (
    SHARE_SETTINGS,
    PredictorMerger,
    class_numbers,
    columns_of,
)
from streamlearn.models.linear.label_shift import ClassMix, NumericMix
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.sgd.averaging import Average

_SPELLINGS = {
    "folds": "matching of upper and lower case",
    "plain_spaces": "matching of no-break spaces, which is new in version 0.3",
}
_STATISTICS = ("centre", "scale", "limit", "sparse", "coarse", "fine")


class LinearMerger(PredictorMerger):
    settings = ("loss", "quantile", "optimizer", "l1", "l2", "class_weight")

    def __init__(self, first: Any, name: str) -> None:
        super().__init__(first, name)
        learner: LinearLearner = first.learner
        target = Classes() if isinstance(learner.target, Classes) else learner.target.blank()
        self._learner = type(learner)(
            learner.encoder,
            target,
            learner.params,
            learner.settings,
            learner.fixed_bits,
            learner.kernel,
        )
        self._mix = ClassMix() if isinstance(target, Classes) else NumericMix()
        self._average: Average | None = None

    def absorb(self, model: Any) -> None:
        learner: LinearLearner = model.learner
        self._check(learner)
        self.take_roles(model)
        merged, engine = self._learner, learner.ready_engine()
        if isinstance(merged.target, Classes) and isinstance(learner.target, Classes):
            known, totals = len(merged.target), learner.target.counts
            merged.target.add(learner.target.names, self.name)
            numbers = class_numbers(merged.target, learner.target)
            merged.target.counts[numbers] += totals
            average = Average.of(engine, totals.sum()).renumbered(numbers, len(merged.target))
            if self._average:
                self._average = self._average.renumbered(range(known), len(merged.target))
            totals = np.bincount(numbers, totals, len(merged.target)).astype(float)
        else:
            assert isinstance(learner.target, Numeric)
            assert isinstance(merged.target, Numeric)
            totals = learner.target.sums
            merged.target.sums += totals
            average = Average.of(engine, totals[0] or learner.rows_learnt)
        self._average = self._average + average if self._average else average
        rows = learner.curve.repeats_after or learner.rows_learnt
        self._mix.add(self.name, totals, rows)
        merged.rows_learnt += rows
        merged.name_index.add(learner.name_index, scorer=learner.weights())
        self.params["names"] &= model.names

    def _check(self, learner: LinearLearner) -> None:
        if learner.encoder.is_online or isinstance(learner.target, RunningNumeric):
            raise MergeError(
                f"{self.name}: it began with partial_fit or learn_one, so it scales numbers by "
                "running statistics of its own\nBegin every shard with fit(..., schema_from=) "
                "one and the same model"
            )
        if learner.is_shared:
            raise MergeError(f"{self.name}: it was loaded with mmap=True; give its path instead")
        ours = self._learner
        self.require_same(columns_of(learner.encoder.schema), columns_of(ours.encoder.schema))
        if learner.kernel != ours.kernel:
            both = learner.kernel and ours.kernel
            self.refuse("its kernel has other landmarks" if both else "only one has a kernel")
        if cause := _difference(learner.encoder, ours.encoder):
            self.refuse(cause)
        if learner.target.get_state().get("quantity") != ours.target.get_state().get("quantity"):
            self.refuse("its label was centred and scaled by another sample")
        self.require_same({"bits": learner.settings.bits}, {"bits": ours.settings.bits})
        self.require_same(_rule(learner), _rule(ours), SHARE_SETTINGS)

    def merged(self) -> Any:
        learner = self._learner
        assert self._average is not None
        self._mix.check(learner.target)
        learner.engine = self._average.engine()
        learner.settings = learner.engine.settings
        if not self.params["names"]:
            learner.name_index = NameIndex()
        return self.new_model(learner)


def _rule(learner: LinearLearner) -> dict[str, Any]:
    settings = learner.settings._replace(outputs=1)._asdict()
    rate = settings["rate" if settings["rule"] == "gradient" else "alpha"]
    return {"the learning rate": rate} | settings


def _difference(theirs: HashingEncoder, ours: HashingEncoder) -> str | None:
    """Why the same row would give other features, if it would. The columns are the same."""
    crossed = [
        ([list(term) for term in each.crosses], {c.name: c.group for c in each.codings})
        for each in (theirs, ours)
    ]
    if crossed[0] != crossed[1]:
        return "it crosses other columns"
    for found, wanted in zip(theirs.codings, ours.codings, strict=True):
        a, b = asdict(found), asdict(wanted)
        if differing := [key for key in a if not np.array_equal(a[key], b[key])]:
            if set(differing) & set(_STATISTICS):
                return f"column {quoted(found.name)} was scaled and binned by another sample"
            what = _SPELLINGS.get(differing[0], differing[0])
            return f"column {quoted(found.name)} differs in its {what}"
    if not np.array_equal(theirs.idf, ours.idf):  # type: ignore[arg-type]
        return "its words were weighted (tf-idf) by another sample"
    return None
