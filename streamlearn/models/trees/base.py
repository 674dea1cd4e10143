"""What the estimators of trees share."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NoReturn

import numpy as np

from streamlearn.errors import SettingsError
from streamlearn.features.targets import Classes
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.containers import Matrix, batch_of_one, is_sparse
from streamlearn.io.memory.source import MemorySource
from streamlearn.io.model_file import ModelFile
from streamlearn.io.pipeline import default_threads
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.models.base.columns import named_columns
from streamlearn.models.base.explaining import Explained, Explanation
from streamlearn.models.base.predictor import Classifier, Regressor, Row
from streamlearn.models.trees import reading, settings
from streamlearn.models.trees.cache import spill_buffer
from streamlearn.models.trees.explaining import TreeExplainer
from streamlearn.models.trees.state import TreeState
from streamlearn.training.job import Job, Summary
from streamlearn.training.metrics import figures_of

MEASURED_ROWS = 2000  # for the importance of columns, shared among the classes
WHY_ALL_AT_ONCE = "trees choose each split from all the rows at once"


class TreeModel(Explained):
    """A subclass stores its parameters, and names the function that grows its trees."""

    _grow: ClassVar[Callable[[settings.Task], None]]
    _is_boosted = _has_weights = False
    _refusals: ClassVar[Mapping[str, str]] = dict.fromkeys(["merge", "resume"], WHY_ALL_AT_ONCE)
    _learnt: TreeState | None = None
    names: bool

    @property
    def partial_fit(self) -> NoReturn:
        """Not a method, since scikit-learn calls any that it finds."""
        raise AttributeError(f"{WHY_ALL_AT_ONCE}; call fit, which takes data of any size")

    learn_one = partial_fit

    @property
    def _fitted(self) -> TreeState:
        if self._learnt is None:
            raise self._not_fitted()
        return self._learnt

    @property
    def _schema(self) -> Schema:
        return self._fitted.encoding.schema

    @property
    def _classes(self) -> Classes | None:
        return target if isinstance(target := self._fitted.target, Classes) else None

    @property
    def n_trees_(self) -> int:
        return len(self._fitted.trees.roots)

    @property
    def feature_importances_(self) -> Floats:
        """Each input column's share of the importance that `explain` gives."""
        names = [field.name for field in self._schema.fields]
        if self._schema.names("hashed", "pairs"):
            if not self._width:
                raise AttributeError("these features have no positions; see explain")
            names = list(map(str, range(self._width)))
        found = np.array([self._fitted.importance.get(name, 0.0) for name in names])
        return found / (found.sum() or 1)  # type: ignore[no-any-return]

    def _expected(self) -> list[str]:
        return named_columns(self.get_params())

    def _is_open(self) -> bool:
        return not self._learnt

    def _takes_features(self, rows: Matrix) -> bool:
        return rows.is_wide and is_sparse(rows.matrix)

    def _fit_source(self, source: Source, job: Job) -> Summary:
        settings.check(params := self.get_params())
        classify = isinstance(self, Classifier)
        state = self._learnt = reading.new_state(params, source, job, classify, self._is_boosted)
        asked = None if isinstance(source, MemorySource) else source.options.threads
        threads = params["threads"] or asked or default_threads()
        try:
            job.callbacks.started(self._schema)
            with spill_buffer(job.temp_dir) as store:
                cache, examples = reading.fill_cache(state, source, job, store, params["seed"])
                state.base = np.zeros(state.n_outputs)
                type(self)._grow(
                    task := settings.Task(params, state, cache, threads, job.callbacks)
                )
                _, rows = cache.some(max(MEASURED_ROWS // state.n_outputs, 200))
            (explainer := self._explainer()).measure(rows.bins, rows.weights)
            state.importance = explainer.columns()
        except BaseException:
            self._learnt = None
            raise
        figures = figures_of(task.metrics)
        tested_on = job.valid.name if job.valid else task.tested_on
        return Summary(examples.n_labelled, examples.n_unlabelled, 1, figures, tested_on)

    def _fit_cluster(self, source: Any, job: Job) -> Summary:
        raise SettingsError(f"{WHY_ALL_AT_ONCE}, on one machine; leave out the cluster")

    def _predictions(self, block: Block) -> Floats:
        state = self._fitted
        return state.predictions(state.binning.bins(state.encoding.encode(block)))

    def _quick_prediction(self, x: Row) -> Any:
        """For a dict; other rows need a table made of them."""
        if type(x) is not dict or not (state := self._fitted).encoding.codings:
            return None
        return state.predictions(state.binning.bins(state.encoding.rows.encode_one(x)))[0]

    def _explainer(self) -> TreeExplainer:
        return TreeExplainer(self._fitted)

    def explain(
        self, top: int = 20, by: str = "importance", label: Any = None, rows: Any = None
    ) -> Explanation:
        """The importance of all `columns`, in training or in `rows`. There are no `features`."""
        found = super().explain(top, by, label)
        if rows is None:
            return found
        explainer = self._explainer()
        for block in self._map(rows, lambda block: block):
            explainer.see(block)
        return self._explanation(explainer, top)

    def _state(self) -> tuple[Any, dict[str, Any]]:
        return self._learnt.saved(self.names) if self._learnt else (None, {})

    def _restore(self, state: Any, file: ModelFile) -> None:
        self._learnt = None if state is None else TreeState.restored(state, file)


class TreeModelClassifier(TreeModel, Classifier):
    _ranked: tuple[list[int], list[Any]] | None = None

    def _changed(self) -> None:
        self._ranked = None

    def predict_proba_one(self, x: Row) -> dict[Any, float]:
        with self.lock.reading():
            if self._learnt and (shares := self._quick_prediction(x)) is not None:
                if not self._ranked:
                    self._ranked = self._ranking()
                order, labels = self._ranked
                return dict(zip(labels, shares[order].tolist(), strict=True))
        return super().predict_proba_one(x)


class TreeModelRegressor(TreeModel, Regressor):
    def predict_one(self, x: Row) -> float:
        """The value for one row; 0 until something has been learnt."""
        if not self._learnt:
            return 0.0
        value = self._quick_prediction(x)
        return float(self.predict(batch_of_one(x))[0] if value is None else value)
