"""The base of every estimator that learns from a table: making a learner, and `fit`."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from streamlearn.atomic_write import StrPath
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.class_names import rename_classes
from streamlearn.features.column_checks import ColumnGuard
from streamlearn.features.encoder import Encoder
from streamlearn.features.hashing import fit_encoder
from streamlearn.features.inference import infer_schema
from streamlearn.features.online import online_encoder, online_schema
from streamlearn.features.row_weights import without_zero_weights
from streamlearn.features.targets import Target, label_of
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.messages import folded, option, with_article
from streamlearn.models.base.columns import KINDS, declared_kinds
from streamlearn.models.base.fit_warnings import WORSE, fit_warnings
from streamlearn.models.base.fitted import FittedTable
from streamlearn.models.base.loading import load
from streamlearn.models.base.sources import source_factory
from streamlearn.parameters import as_names
from streamlearn.training.job import Callbacks, Job, Progress, Summary
from streamlearn.training.learner import BatchLearner, Learner, OnlineLearner, Params, Setup
from streamlearn.training.loop import train


class TableEstimator(FittedTable):
    """An estimator is parameters, an encoder, a target and a learner. This class owns the rest.

    A subclass declares its parameters and its `learner_class`, and inherits `Classifier` or
    `Regressor` for its target. The `make_` methods have defaults that suit a hashed learner.

    Attributes
    ----------
    schema_ : Schema
        What each column was taken to be.
    summary_ : Summary
        After `fit`, the counts of rows and the metrics on held-out rows. It is not saved.
    checkpoint_ : Checkpoint or None
        If `streamlearn train` saved it from a stream or a folder: its `rows`, `time` and `files`.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of str
        Their names, if the input had any.
    """

    def make_schema(self, setup: Setup) -> Schema:
        """Infer the kind of each column. For an online start, columns join later."""
        sample, job = setup.sample, setup.job
        label = label_of(sample, job.label)
        if setup.is_online:
            return online_schema(sample, label, job.weight)
        kinds = declared_kinds(setup.params)
        kinds["ignored"] = [*kinds["ignored"], *job.ignore]
        schema = infer_schema(sample, label, job.weight, kinds)
        schema.require_inputs(setup.source.name)
        return schema

    def make_target(self, schema: Schema, setup: Setup) -> Target:
        raise NotImplementedError

    def make_encoder(self, schema: Schema, setup: Setup) -> Encoder:
        """Return a hashing encoder, fitted to the sample or, for an online start, running."""
        params, ngrams = setup.params, setup.params.get("ngrams", 1)
        if setup.is_online:
            return online_encoder(schema, declared_kinds(params), [], ngrams, self.is_classifier)
        return fit_encoder(setup.sample, schema, ngrams=ngrams, clip=self.is_classifier)

    def make_learner(self, encoder: Encoder, target: Target, setup: Setup) -> Learner:
        return self.learner_class(encoder, target, setup.params)

    def new_learner(self, setup: Setup) -> Learner:
        """Return a learner that has learnt nothing, made by the four `make_` methods."""
        schema = self.make_schema(setup)
        if not setup.is_online:
            setup = setup._replace(sample=without_zero_weights(setup.sample, schema.weight))
        target = self.make_target(schema, setup)
        learner = self.make_learner(self.make_encoder(schema, setup), target, setup)
        learner.matrix_width = setup.job.matrix_width
        if not setup.is_online:
            learner.guard = ColumnGuard.from_sample(setup.sample, learner.encoder.schema)
        if setup.job.class_labels is not None:
            learner.target.labels = setup.job.class_labels
        if not setup.is_online:
            self._add_named_classes(learner, setup.job)
        if setup.job.positive is not None:
            learner.target.set_positive(setup.job.positive)
        return learner

    def _add_named_classes(self, learner: Learner, job: Job) -> None:
        if job.classes and not self.is_classifier:
            raise SettingsError(f"{option('classes')} names classes, and a regression has none")
        learner.add_classes(map(self.class_name, job.classes), option("classes"))
        learner.target.is_closed = job.only_classes

    def set_params(self, **params: Any) -> Self:
        with self.lock.changing():
            self.set_learner(self.learner_)
            return super().set_params(**params)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self.parameters and self.learner_:
            self.set_learner(self.learner_)  # so that the next row takes up the new value

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        label: str | None = None,
        weight: str | None = None,
        relabel: Mapping[Any, Any] | None = None,
        positive: Any = None,
        valid: Any = None,
        time: str | Literal[False] | None = None,
        group: str | None = None,
        schema_from: Any = None,
        classes: Any = None,
        add_columns: bool = False,
        client: Any = None,
        shards: int | None = None,
        temp_dir: StrPath | None = None,
        progress: Callable[[Progress], object] | None = None,
        **reading: Any,
    ) -> Self:
        """Learn a new model, as `streamlearn train` does. Until it ends, the old one serves.

        Parameters
        ----------
        X : table
            A matrix, a data frame, a list of dicts or of strings, a path, several paths, a binary
            file, an Arrow stream, or an iterable of rows, of batches or of (x, y) pairs.
        y : array-like of shape (n_rows,), optional
            The labels, unless they are a column of X.
        sample_weight : array-like of shape (n_rows,), optional
            Each row's importance, unless that is a column of X.
        label, weight : str, optional
            The columns of X that hold the labels and the weights.
        relabel : dict, optional
            New names for classes, such as ``{"Y": "yes"}``.
        positive : label, optional
            The positive class of two, for metrics, thresholds and explanations. By default, the
            one that the names tell, such as "yes" or 1, or else the rarer.
        valid : table or (X, y), optional
            Rows to test and stop on, in place of a holdout.
        time : str or False, optional
            A column of dates or numbers, whose latest rows are the holdout. By default, one that
            the rows are sorted by. False holds out random rows even then.
        group : str, optional
            A column, such as a customer's id. Rows that agree in it are held out together.
        schema_from : estimator or path, optional
            A model whose columns, encoding and label are taken, so that the two can be merged.
        classes : array-like, optional
            Classes to know of before their first rows come.
        add_columns : bool, default=False
            With `warm_start`, learn the columns that the model lacks. Those that a parameter such
            as `categorical` names are always added.
        client : distributed.Client, optional
            A Dask cluster that does the work. X is then paths, globs or a Dask DataFrame.
        shards : int, optional
            The pieces that the cluster cuts X into. By default, one for each worker thread.
        temp_dir : path, optional
            The folder for rows that are kept for shuffling and for later passes.
        progress : callable, optional
            Is called with a `Progress` from time to time.
        **reading
            How to read files: the fields of `ReadOptions`, such as `skip_bad_rows`.

        Returns
        -------
        self
        """
        is_warm = getattr(self, "warm_start", False) and self.learner_ is not None
        new = deepcopy(self) if is_warm else type(self)(**self.get_params())
        if schema_from is not None:
            new.take_schema(schema_from)
        with ExitStack() as stack:
            options = ReadOptions.for_call(self.fit, reading)
            sources = source_factory(client, shards, stack, new, label, weight, options)
            source = sources.source(X, y, sample_weight)
            if client is None:
                source.wait_for_sample()
            if sample_weight is not None and client is None and not np.asarray(sample_weight).any():
                raise DataError("sample_weight: every weight is zero, so there is nothing to learn")
            tests = sources.validation(valid)
            if relabel:
                new.relabel_sources([source, *filter(None, [tests])], sources.label, relabel)
            job = sources.job(valid=tests, temp_dir=temp_dir, callbacks=Callbacks(progress))
            job = job._replace(time=time, group=group, positive=positive, add_columns=add_columns)
            job = job._replace(classes=() if classes is None else tuple(classes))
            try:
                summary = new.fit_source(source, job)
            except KeyboardInterrupt:  # what was learnt is kept, unless it would replace a model
                if new.learner_ and (is_warm or not self.learner_):
                    self.set_learner(new.learner_)
                raise
        self.set_learner(new.learner_)
        self.summary_ = summary
        if not is_warm:
            self.refitted()
        for warning in fit_warnings(self.learner, summary):
            if WORSE in warning:  # the others are common, and plain from the metrics
                warnings.warn(warning, stacklevel=2)
        return self

    def refitted(self) -> None:
        """Drop whatever belonged to the learner that `fit` has just replaced."""

    def set_learner(self, learner: Learner | None) -> None:
        with self.lock.changing():
            for each in filter(None, [self.learner_, learner]):
                each.reset_server()
            self.learner_ = learner

    def reuses_learner(self) -> bool:
        """Return whether `fit_source` would go on with the present learner."""
        learner = self.learner_
        return bool(learner and (getattr(self, "warm_start", False) or not learner.has_learnt))

    def fit_source(self, source: Any, job: Job) -> Summary:
        """Learn in place, so that the job's callbacks can save the model as it goes.

        The source may be on a cluster. A failure before any row is learnt leaves the old learner.
        """
        params, earlier = self.checked_params(), self.learner_
        job.check_split()
        if not isinstance(source, Source):
            if job.time and job.group:
                both = f"{option('time')} or by {option('group')}"
                raise SettingsError(f"a cluster can hold out rows by {both}, but not by both")
            return self.fit_distributed(source, job)
        if self.reuses_learner():
            self._declare_new_columns(params)
            self.resume(params, job)
            self._add_named_classes(self.learner, job)
            if (
                self.is_supervised
                and self.learner.has_learnt
                and not self.learner.encoder.is_online
            ):
                schema = self.schema_
                known = [schema.label, schema.weight, *job.ignore, *(f.name for f in schema.fields)]
                self.learner.sampled_columns = set(map(folded, filter(None, known)))
        else:
            self.set_learner(self.new_learner(Setup(params, source.sample(), source, job)))
            self.learner.sampled_columns = set(map(folded, source.sample().names))
        learner = self.learner
        try:
            job.callbacks.started(learner.encoder.schema)
            return self.fit_learner(learner, source, job)
        finally:
            learner.sampled_columns = None
            learner.reset_server()
            if not learner.has_learnt:
                self.set_learner(None if earlier is learner else earlier)

    def _declare_new_columns(self, params: Params) -> None:
        """Let the parameters that name kinds of column gain columns that the model lacks."""
        learner, kinds = self.learner, {folded(f.name): f.kind for f in self.schema_.fields}
        for name in KINDS.keys() & params.keys():
            old, new = (set(map(folded, as_names(each[name]))) for each in (learner.params, params))
            are_new = all(kinds.get(column, KINDS[name]) == KINDS[name] for column in new - old)
            if old <= new and are_new and self.is_supervised and not learner.encoder.is_online:
                learner.params = learner.params | {name: params[name]}
                learner.declared_kinds[KINDS[name]] = as_names(params[name])

    def fit_learner(self, learner: Any, source: Source, job: Job) -> Summary:
        """Take a learner that is ready through the rows."""
        if isinstance(learner, BatchLearner):
            return learner.fit(source, job)
        return train(learner, source, learner.schedule(source, job), job)

    def fit_distributed(self, source: Any, job: Job) -> Summary:
        """As `fit_source`, on a cluster. If there is a `job.valid`, it is on the cluster too."""
        raise self.refusal("cluster", "cannot learn on a cluster")

    def refusal(self, feature: str, message: str) -> SettingsError:
        reason = f": {self.refusals[feature]}" if feature in self.refusals else ""
        return SettingsError(f"{with_article(type(self).__name__)} {message}{reason}")

    def resume(self, params: Params, job: Job) -> None:
        """Give the learner the job's label and weight, and the parameters that can change."""
        learner: OnlineLearner = self.learner
        if params != learner.params:
            for name, declared in self.parameters.items():
                is_same = _setting(params[name]) == _setting(learner.params[name])
                if declared.scope in ("schema", "model") and not is_same:
                    raise SettingsError(f"{option(name)} cannot change in a model that has learnt")
            learner.configure(params)
            learner.reset_server()
        if job.positive is not None:
            learner.target.set_positive(job.positive)
        old = learner.encoder.schema
        label, weight = job.label or old.label, job.weight or old.weight
        if (label, weight) != (old.label, old.weight):
            learner.encoder = learner.encoder.with_schema(replace(old, label=label, weight=weight))
            learner.reset_server()

    def take_schema(self, origin: Any, name: str | None = None) -> None:
        """Give a new model the columns, encoding and classes of `origin`, a model or a path."""
        if isinstance(origin, str | os.PathLike):
            origin, name = load(origin), os.fspath(origin)
        name, own_class = name or option("schema_from"), type(self).__name__
        if self.learner_:
            raise SettingsError(
                f"a model that goes on learning keeps its schema; leave out {option('schema_from')}"
            )
        if not isinstance(origin, TableEstimator) or origin.kind() != self.kind():
            raise SettingsError(
                f"{name}: a {own_class} cannot take its schema from a {type(origin).__name__}"
            )
        if "merge" in self.refusals:
            raise self.refusal("merge", "cannot share a schema")
        params, defaults = self.checked_params(), self.default_params()
        with origin.lock.steady():
            if (learner := origin.learner_) is None:
                raise SettingsError(f"{name}: it has learnt nothing, so it has no schema yet")
            try:
                for key, theirs in origin.schema_params().items():
                    if params[key] != defaults[key] and params[key] != theirs:
                        made = f"{key}={theirs!r}, not {params[key]!r}"
                        raise SettingsError(f"its schema was made with {made}")
                blank = learner.blank(params)
            except SettingsError as error:
                raise SettingsError(f"{name}: {error}") from None
            blank.target.sides, blank.matrix_width = learner.target.sides, learner.matrix_width
            blank.target.labels = learner.target.known_labels()
        self.set_learner(blank)

    def schema_params(self) -> Params:
        """Return the parameters that a model which shares this one's schema cannot differ in."""
        scopes = {name: declared.scope for name, declared in self.parameters.items()}
        return {name: self.learner.params[name] for name in scopes if scopes[name] == "schema"}

    def relabel_sources(
        self, sources: Sequence[Source], label: str | None, relabel: Mapping[Any, Any]
    ) -> None:
        """Have the sources, which it is about to learn from and test on, rename classes."""
        if not self.is_classifier:
            raise SettingsError(f"{option('relabel')} renames classes, and a regression has none")
        label = label or (self.schema_.label if self.learner_ else None)
        label = sources[0].on_sample(_label_of, label)
        for source in sources:
            rename_classes(source, label, relabel)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        accepted = InputTags(sparse=True, categorical=True, string=True, allow_nan=True)
        return Tags(None, TargetTags(required=True), input_tags=accepted)


def _label_of(source: Source, label: str | None) -> str:
    return label_of(source.sample(), label)


def _setting(value: Any) -> Any:
    """An empty list means what None does, but False turns off what None leaves to the model."""
    return value if value is False else value or None
