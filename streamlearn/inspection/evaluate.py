"""`streamlearn.evaluate`, which the command of that name shares."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from streamlearn.errors import DataError
from streamlearn.features.targets import rename_classes
from streamlearn.files import StrPath
from streamlearn.inspection.reports.evaluation_page import Residuals, evaluation_page
from streamlearn.inspection.reports.page import report_file
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.models.base.predictors import Classifier, Regressor, require_supervised
from streamlearn.models.base.sources import source_factory
from streamlearn.training.evaluation import score_rows
from streamlearn.training.metrics import new_metrics


def evaluate(
    model: Classifier | Regressor,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    label: str | None = None,
    relabel: Mapping[Any, Any] | None = None,
    report: StrPath | None = None,
    client: Any = None,
    shards: int | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Measure a model on labelled rows, as `streamlearn evaluate` does.

    Parameters
    ----------
    model : estimator
        A fitted classifier or regressor.
    X, y, sample_weight
        The rows, in any form that `fit` takes.
    label : str, optional
        The column of the labels, if it is not named as in training.
    relabel : dict, optional
        New names for classes, such as ``{"Y": "yes"}``.
    report : path, optional
        An HTML page to write, with charts.
    client, shards, **reading
        As for `fit`.

    Returns
    -------
    dict
        The metrics that ``streamlearn evaluate --json`` prints.
    """
    require_supervised(model)
    if model.learner_ is None:
        raise model.not_fitted_error()
    with ExitStack() as stack:
        options = ReadOptions.for_call(evaluate, reading)
        sources = source_factory(client, shards, stack, model, label, None, options)
        source = sources.source(X, y, sample_weight)
        # Workers get a pickle, and making one takes the lock.
        lock = model.lock.reading() if client is None else model.lock.steady()
        with report_file(report, source.names) as file, lock:
            return measure(model, source, sources.label, sources.weight, relabel or {}, file)


def measure(
    model: Classifier | Regressor,
    source: Any,
    label: str | None,
    weight: str | None,
    relabel: Mapping[Any, Any],
    file: BinaryIO | None,
) -> dict[str, Any]:
    """Return the metrics, and write their page to `file`. The source may be on a cluster."""
    metrics = Residuals() if file and not model.is_classifier else new_metrics(model.is_classifier)
    if relabel:
        rename_classes(source, label or model.schema_.label or "label", relabel)
    if isinstance(source, Source):
        n_unlabelled = score_rows(model.learner, source, metrics, label, weight)
    else:
        from streamlearn.distributed.evaluation import score_shards

        n_unlabelled = score_shards(model, source, metrics, label, weight)
    if np.isnan(metrics.loss):
        raise DataError(f"{source.name}: it has no row with a label and a weight")
    figures = metrics.report() | {"unlabelled_rows": n_unlabelled, "skipped_rows": source.n_skipped}
    if model.is_classifier:
        target = model.learner.target
        figures["classes"] = [target.names[number] for number in target.order()]
    if file is not None:
        file.write(evaluation_page(model, source, metrics, figures))
    return figures
