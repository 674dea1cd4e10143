"""The public face of naive Bayes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn.data.block import Block, Floats, quoted
from streamlearn.data.labels import Classes, label_of
from streamlearn.data.schema import Schema, infer_schema
from streamlearn.data.source import Source
from streamlearn.errors import DataError, NotFittedError, SettingsError
from streamlearn.models.bayes import fit
from streamlearn.models.bayes.columns import Columns
from streamlearn.models.bayes.settings import checked
from streamlearn.models.bayes.state import BayesState
from streamlearn.models.file import ModelFile
from streamlearn.models.linear_fit import KINDS, _classes, _names
from streamlearn.models.supervised import TableModel
from streamlearn.training.job import Job, Summary

Names = Sequence[str] | None
FIXED_AT_FIRST = (*KINDS, "likelihood", "ngrams")


class NaiveBayes(TableModel):
    """Naive Bayes in one pass, with a likelihood for each column that suits it.

    Parameters
    ----------
    likelihood : str, default="auto"
        By default numbers are Gaussian, columns of 0 and 1 are Bernoulli, names are categorical,
        and words, lists and sparse counts are multinomial. ``"gaussian"``, ``"multinomial"``,
        ``"bernoulli"``, ``"complement"`` or ``"categorical"`` applies to each column that can
        take it. Try ``"complement"`` for long texts.
    alpha : float, default=0.1
        Added to each count. More makes rare words and names count for less.
    var_smoothing : float, default=1e-9
        This share of a column's own variance is added to its variance in each class. Try 0.01
        where many columns are nearly constant, as pixels are.
    class_prior : "uniform" or dict, optional
        By default each class's share of the rows; for the complement likelihood, uniform.
    half_life : float, optional
        Rows after which a row's weight has halved, to follow drift. By default none is forgotten.
    numeric, categorical, mixed, text, date, lists, ignore : list of str, optional
        Columns whose kind is not to be inferred.
    ngrams : int, default=1
        Text gives runs of up to this many words.
    memory_mb : float, default=256
        For words, names and sparse features. Once they need more, some share their counts.
    warm_start : bool, default=False
        Whether `fit` goes on from what has been learnt.
    """

    _kind = "naive-bayes"
    _learnt: BayesState | None = None

    def __init__(
        self,
        *,
        likelihood: str = "auto",
        alpha: float = 0.1,
        var_smoothing: float = 1e-9,
        class_prior: Mapping[Any, float] | str | None = None,
        half_life: float | None = None,
        numeric: Names = None,
        categorical: Names = None,
        mixed: Names = None,
        text: Names = None,
        date: Names = None,
        lists: Names = None,
        ignore: Names = None,
        ngrams: int = 1,
        memory_mb: float = 256,
        warm_start: bool = False,
    ) -> None:
        given = locals()
        vars(self).update({name: given[name] for name in self._defaults()})

    @property
    def _fitted(self) -> BayesState:
        if self._learnt is None:
            raise NotFittedError("this NaiveBayes has not learnt anything yet")
        return self._learnt

    @property
    def _schema(self) -> Schema:
        return self._fitted.columns.schema

    @property
    def _classes(self) -> Classes:
        return self._fitted.classes

    def _fit_source(self, source: Source, job: Job) -> Summary:
        params, earlier = self.get_params(), self._learnt
        if earlier and params["warm_start"]:
            self._resume(state := earlier, params, job)
        else:
            state = _new_state(params, source, job)
        self._learnt, self._first_params = state, params
        try:
            job.watcher.started(state.columns.schema)
            summary = fit.learn(state, source, job)
        finally:
            if not state.statistics.weights.any():
                self._learnt = earlier
        return summary

    def _resume(self, state: BayesState, params: dict[str, Any], job: Job) -> None:
        for name in FIXED_AT_FIRST:
            if params[name] != self._first_params[name]:
                raise SettingsError(f"{name} cannot change in a model that is resumed")
        state.configure(checked(params))
        roles = state.columns.roles
        state.columns.roles = replace(
            roles, label=job.label or roles.label, weight=job.weight or roles.weight
        )
        vars(state.columns).pop("schema", None)

    def _predictions(self, block: Block) -> Floats:
        state = self._fitted
        return np.exp(state.log_probabilities(state.columns.read(block, state.statistics)))

    def _state(self) -> tuple[Any, dict[str, Any]]:
        return self._learnt.saved() if self._learnt else (None, {})

    def _restore(self, state: Any, file: ModelFile) -> None:
        if state is not None:
            self._first_params = self.get_params()
            self._learnt = BayesState.restored(state, file, checked(self._first_params))


def _new_state(params: dict[str, Any], source: Source, job: Job) -> BayesState:
    settings, sample = checked(params), source.sample()
    label = label_of(sample, job.label)
    kinds = {kind: _names(params[option]) for option, kind in KINDS.items()}
    schema = infer_schema(sample, label, job.weight, kinds)
    if not schema.names():
        why = "; ".join(schema.summary()) or "it has one column; is --separator needed?"
        raise DataError(f"{source.name}: there is nothing to predict {quoted(label)} from: {why}")
    columns = Columns.fitted(sample, schema, params["likelihood"], params["ngrams"])
    state = BayesState(columns, settings)
    state.add_classes(_classes(sample, label, source).names, source.name)
    return state
