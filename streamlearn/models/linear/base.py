"""What the linear estimators share below their public methods: state, saving and the commands."""

from dataclasses import replace
from typing import Any, ClassVar

from streamlearn.errors import SettingsError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.online import OnlineEncoder
from streamlearn.features.targets import Classes
from streamlearn.io.block import Block, Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.models.base.columns import named_columns
from streamlearn.models.base.explaining import Explained, Explainer
from streamlearn.models.linear import fit as linear_fit
from streamlearn.models.linear.explaining import LinearExplainer
from streamlearn.models.linear.online import bits_for_width, open_state
from streamlearn.models.linear.state import LinearState
from streamlearn.training.job import Job, Summary


class LinearModel(Explained):
    _classifies: ClassVar[bool]
    _state_class: ClassVar[type[LinearState]] = LinearState
    _learnt: LinearState | None = None
    _first_params: dict[str, Any]  # those that made `_learnt`

    @property
    def _fitted(self) -> LinearState:
        if self._learnt is None:
            raise self._not_fitted()
        return self._learnt

    @property
    def _schema(self) -> Schema:
        return self._fitted.encoding.schema

    @property
    def _classes(self) -> Classes | None:
        target = self._fitted.target
        return target if isinstance(target, Classes) else None

    def _params(self) -> dict[str, Any]:
        """All that `linear_fit` reads, of which a subclass may offer only some."""
        return self.get_params()

    def _check(self, params: dict[str, Any]) -> None:
        linear_fit.check(params, self._classifies)

    def _explainer(self) -> Explainer:
        self._require_additive()
        return LinearExplainer(self._fitted)

    def _require_additive(self, error: type[Exception] = SettingsError) -> None:
        if self._fitted.kernel:
            raise error(
                "this model has a kernel: its weights belong to landmarks, so its score does not "
                "split into columns\nCompare its predictions for changed rows, or train without one"
            )

    def _expected(self) -> list[str]:
        return named_columns(self._params())

    def _is_open(self) -> bool:
        return not self._learnt or isinstance(self._learnt.encoding, OnlineEncoder)

    def _fit_source(self, source: Source, job: Job) -> Summary:
        params, earlier = self._params(), self._learnt
        self._check(params)
        if earlier and (params["warm_start"] or not earlier.rows_learnt):
            linear_fit.resume(state := earlier, params, self._first_params, job)
            if isinstance(state.encoding, OnlineEncoder):
                for block in source.sample().blocks:
                    state.encoding.take_columns(block)
                    state.encoding.encode(block.part(0, len(block)), learning=True)
        else:
            state = self._new_state(params, source, job)
        self._take(state)
        try:
            return linear_fit.fit(state, params, source, job)
        finally:
            if not state.rows_learnt:
                self._learnt = None if earlier is state else earlier

    def _fit_cluster(self, source: Any, job: Job) -> Summary:
        from streamlearn.models.linear.distributed.fit import fit

        return fit(self, source, job)

    def _new_state(self, params: dict[str, Any], source: Source, job: Job) -> LinearState:
        if self._width:
            return matrix_state(params, self._classifies, source, job, self._width)
        return linear_fit.new_state(params, self._classifies, source, job)

    def _open_state(self, params: dict[str, Any], schema: Schema, bits: int) -> LinearState:
        return open_state(params, self._classifies, schema, bits)

    def _take(self, state: LinearState) -> None:
        self._changed()
        self._learnt, self._first_params = state, self._params()

    def _predictions(self, block: Block) -> Floats:
        state = self._fitted
        return state.predict(state.encoding.encode(block))

    def _state(self) -> tuple[Any, dict[str, Any]]:
        return self._learnt.saved(self._params()["names"]) if self._learnt else (None, {})

    def _restore(self, state: Any, file: ModelFile) -> None:
        if state is None:
            return
        self._learnt = learnt = self._state_class.restored(state, file)
        self._first_params = params = self._params()
        if "detects_change" not in state["engine"]["settings"]:  # formats 1 and 2
            new = linear_fit.settings_for(params, learnt.settings.weight_unit)
            rule: dict[str, Any] = {"rate": new.rate, "detects_change": new.detects_change}
            learnt.configure(learnt.settings._replace(**rule))
            learnt.ready_engine().restart_drift()


def matrix_state(
    params: dict[str, Any], classify: bool, source: Source, job: Job, width: int
) -> LinearState:
    """A matrix holds features that its maker has chosen, so by default the model is linear in
    them: no bins, and no clipping."""
    state = linear_fit.new_state(params | {"bins": bool(params["bins"])}, classify, source, job)
    old = state.encoding
    if not params["bins"] and not state.kernel:
        codings = [replace(coding, limit=0.0) for coding in old.codings]
        state.encoding = HashingEncoder(old.schema, codings, old.crosses, old.idf)
    if not state.fixed_bits:
        bits = max(state.settings.bits, bits_for_width(width))
        state.settings = state.settings._replace(bits=bits)
    return state
