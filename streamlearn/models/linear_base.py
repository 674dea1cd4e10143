"""What the linear estimators share below their public methods: state, saving and the commands."""

from typing import Any, ClassVar

from streamlearn.data.block import Block, Floats
from streamlearn.data.labels import Classes
from streamlearn.data.schema import Schema
from streamlearn.data.source import Source
from streamlearn.errors import NotFittedError
from streamlearn.models import linear_fit
from streamlearn.models.file import ModelFile
from streamlearn.models.linear_state import LinearState
from streamlearn.models.predictor import Predictor
from streamlearn.training.job import Job, Summary


class LinearModel(Predictor):
    _classifies: ClassVar[bool]
    _learnt: LinearState | None = None
    _first_params: dict[str, Any]  # those that made `_learnt`

    @property
    def _fitted(self) -> LinearState:
        if self._learnt is None:
            raise NotFittedError(f"this {type(self).__name__} has not learnt anything yet")
        return self._learnt

    @property
    def _schema(self) -> Schema:
        return self._fitted.encoding.schema

    @property
    def _classes(self) -> Classes | None:
        target = self._fitted.target
        return target if isinstance(target, Classes) else None

    def _expected(self) -> list[str]:
        return linear_fit.named_columns(self.get_params())

    def _fit_source(self, source: Source, job: Job) -> Summary:
        params, earlier = self.get_params(), self._learnt
        linear_fit.check(params, self._classifies)
        if earlier and params["warm_start"]:
            linear_fit.resume(state := earlier, params, self._first_params, job)
        else:
            state = linear_fit.new_state(params, self._classifies, source, job)
        self._learnt, self._first_params = state, params
        try:
            return linear_fit.fit(state, params, source, job)
        finally:
            if not state.rows_learnt:
                self._learnt = earlier

    def _predictions(self, block: Block) -> Floats:
        state = self._fitted
        return state.predict(state.encoding.encode(block))

    def _state(self) -> tuple[Any, dict[str, Any]]:
        return self._learnt.saved() if self._learnt else (None, {})

    def _restore(self, state: Any, file: ModelFile) -> None:
        if state is not None:
            self._learnt, self._first_params = LinearState.restored(state, file), self.get_params()
