"""`streamlearn.evaluate`, which the command of that name shares."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from streamlearn.atomic_write import StrPath
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.class_names import rename_classes
from streamlearn.inspection.reports.evaluation_page import Residuals, evaluation_page
from streamlearn.inspection.reports.page import report_file
from streamlearn.io.options import VW_READ_OPTIONS, ReadOptions
from streamlearn.io.source import Source
from streamlearn.io.streams import source_name
from streamlearn.messages import option
from streamlearn.models.base.estimator import Estimator
from streamlearn.models.base.predictors import Classifier, Regressor, require_supervised
from streamlearn.models.base.sources import source_factory
from streamlearn.training.evaluation import Breakdown, decision_for, score_rows
from streamlearn.training.metrics import ClassMetrics, Decision, ErrorMetrics, Metrics

GROUP_SCORES = 1 << 14  # that are ranked exactly in each group of a breakdown


def evaluate(
    model: Estimator,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    label: str | None = None,
    relabel: Mapping[Any, Any] | None = None,
    by: str | None = None,
    positive: Any = None,
    threshold: float | None = None,
    precision: float | None = None,
    false_positive_rate: float | None = None,
    report: StrPath | None = None,
    action: str | None = None,
    probability: str | float | None = None,
    actions: str | None = None,
    client: Any = None,
    shards: int | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Measure a model on labelled rows, as `streamlearn evaluate` does.

    Parameters
    ----------
    model : estimator
        A fitted classifier or regressor, or a `VWModel`; or a `Bandit`, for which X is a log.
    X, y, sample_weight
        The rows, in any form that `fit` takes. A `VWModel` takes only X, as a path or as lines.
    label : str, optional
        The column of the labels, if it is not named as in training.
    relabel : dict, optional
        New names for classes, such as ``{"Y": "yes"}``.
    by : str, optional
        A column of X. The result's "groups" has the metrics of the rows with each of its values.
    positive : label, optional
        The positive class of two, if it is not to be the model's own.
    threshold : float, optional
        The least probability at which the positive class is chosen. By default, the likelier is.
    precision, false_positive_rate : float, optional
        Also give the highest recall with at least this precision, or with at most this rate, and
        the threshold that gives it.
    report : path, optional
        An HTML page to write, with charts.
    action, probability, actions : str, optional
        For a `Bandit`, the log's columns, if they are not named as in its `fit`. The reward's is
        `label`.
    client, shards, **reading
        As for `fit`.

    Returns
    -------
    dict
        The metrics that ``streamlearn evaluate --json`` prints.
    """
    options = ReadOptions.for_call(evaluate, reading)
    asked = {"positive": positive, "threshold": threshold, "precision": precision}
    asked["false_positive_rate"] = false_positive_rate
    columns = {"action": action, "probability": probability, "actions": actions}
    if is_policy(
        model, columns, y, sample_weight, relabel, by, report, client, shards, *asked.values()
    ):
        return model.estimate(X, options, reward=label, **columns)  # type: ignore[attr-defined, no-any-return]
    if is_vw(model):
        refuse_for_vw(options, y, sample_weight, label, relabel, by, client, shards)
        with report_file(report, [X] if isinstance(X, str | os.PathLike) else []) as file:
            return measure_lines(model, [X], file, asked)
    require_supervised(model)
    assert isinstance(model, Classifier | Regressor)
    if model.learner_ is None:
        raise model.not_fitted_error()
    with ExitStack() as stack:
        sources = source_factory(client, shards, stack, model, label, None, options)
        source = sources.source(X, y, sample_weight)
        # Workers get a pickle, and making one takes the lock.
        lock = model.lock.reading() if client is None else model.lock.steady()
        with report_file(report, [source]) as file, lock:
            return measure(
                model, source, sources.label, sources.weight, relabel or {}, file, by, asked
            )


def is_policy(
    model: Any, columns: Mapping[str, Any], *other_options: Any, name: str = "the model"
) -> bool:
    """Return whether the model is a bandit, or raise if it is given the other kind's options."""
    if not hasattr(model, "estimate"):
        if given := [name for name, column in columns.items() if column]:
            raise SettingsError(
                f"{option(given[0])} is for the log of a bandit, which {name} is not"
            )
        return False
    if any(value is not None for value in other_options):
        raise SettingsError("a bandit takes only its log, the log's columns and reading options")
    return True


def measure(
    model: Classifier | Regressor,
    source: Any,
    label: str | None,
    weight: str | None,
    relabel: Mapping[Any, Any],
    file: BinaryIO | None,
    by: str | None,
    asked: Mapping[str, Any],
) -> dict[str, Any]:
    """Return the metrics, and write their page to `file`. The source may be on a cluster.

    `asked` has the options of `decision_for`.
    """
    target = model.learner.target
    classes = [target.names[number] for number in target.order()]
    decision = decision_for(classes, target.positive_name, **asked)
    metrics = _metrics_for(model, file, decision)
    breakdown = None if by is None else Breakdown(by, _group_metrics(model, classes, decision))
    if relabel:
        rename_classes(source, label or model.schema_.label or "label", relabel)
    if isinstance(source, Source):
        n_unlabelled = score_rows(model.learner, source, metrics, label, weight, breakdown)
    else:
        from streamlearn.distributed.evaluation import score_shards

        n_unlabelled = score_shards(model, source, metrics, label, weight, breakdown=breakdown)
    results = _results(metrics, source.name, n_unlabelled, source.n_skipped)
    if model.is_classifier:
        results["classes"] = classes
    if breakdown:
        results |= breakdown.report()
    if file is not None:
        file.write(evaluation_page(model, source.name, metrics, results))
    return results


def is_vw(model: object) -> bool:
    return hasattr(model, "labelled_predictions")


def refuse_for_vw(options: ReadOptions, *arguments: object) -> None:
    """Raise if a call for a `VWModel` has reading options, or any of these other arguments."""
    if options not in VW_READ_OPTIONS or any(value is not None for value in arguments):
        raise SettingsError(
            "a vw model reads rows, labels and weights from VW text by its own flags, on this "
            "machine\nGive it only the rows"
        )


def measure_lines(
    model: Any, inputs: Sequence[Any], file: BinaryIO | None, asked: Mapping[str, Any]
) -> dict[str, Any]:
    """As `measure`, for a `VWModel`. Each input is a path, or an iterable of lines."""
    classes = list(map(str, model.classes_)) if model.is_classifier else []
    decision = decision_for(classes, classes[1] if len(classes) == 2 else None, **asked)
    if decision.threshold is not None and not model.has_probabilities:
        raise SettingsError(f"{option('threshold')} needs probabilities, and so logistic loss")
    metrics, n_unlabelled = _metrics_for(model, file, decision), 0
    for lines in inputs:
        for labels, predictions, weights in model.labelled_predictions(lines):
            known = ~np.isnan(labels)
            n_unlabelled += len(known) - int(known.sum())
            metrics.update(labels[known], predictions[known], weights[known])
    name = ", ".join(
        source_name(x) if isinstance(x, str | os.PathLike) else "lines" for x in inputs
    )
    results = _results(metrics, name, n_unlabelled, 0)
    if model.is_classifier:
        results["classes"] = classes
        if not model.has_probabilities:
            results |= dict.fromkeys(results.keys() & {"log_loss", "mean_prediction"})
    if file is not None:
        file.write(evaluation_page(model, name, metrics, results))
    return results


def _metrics_for(model: Any, file: BinaryIO | None, decision: Decision) -> Metrics:
    if model.is_classifier:
        return ClassMetrics(decision=decision)
    quantile = None if is_vw(model) else model.learner.quantile
    return Residuals(quantile) if file else ErrorMetrics(quantile)


def _group_metrics(model: Any, classes: list[str], decision: Decision) -> Metrics:
    """Rankings and confusions of many classes would take too much memory in every group."""
    if classes:
        return ClassMetrics(len(classes) == 2, decision, GROUP_SCORES)
    return _metrics_for(model, None, decision)


def _results(metrics: Metrics, name: str, n_unlabelled: int, n_skipped: int) -> dict[str, Any]:
    if np.isnan(metrics.loss):
        raise DataError(f"{name}: it has no row with a label and a weight")
    return metrics.report() | {"unlabelled_rows": n_unlabelled, "skipped_rows": n_skipped}
