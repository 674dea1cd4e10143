"""`streamlearn.evaluate`, which the command of that name shares."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, BinaryIO

from streamlearn.errors import SettingsError
from streamlearn.features.targets import rename_classes
from streamlearn.files import StrPath
from streamlearn.inspection.reports.evaluation_page import Residuals, evaluation_page
from streamlearn.inspection.reports.page import (
    report_file,
)
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.models.base.distributed_sources import source_factory
from streamlearn.models.base.predictor import Predictor
from streamlearn.models.base.supervised import TableModel
from streamlearn.training.metrics import ClassMetrics, ErrorMetrics


def evaluate(
    model: Predictor,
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
    """Measure a model on labelled rows; returns what `streamlearn evaluate --json` prints.

    X, y, `client`, `shards` and `reading` are as for `fit`. `label` is needed only if the column is
    not named as in training, and `relabel` renames classes. `report` names an HTML page to write.
    """
    if not isinstance(model, Predictor):
        raise SettingsError(f"a {type(model).__name__} does not predict a label from a table")
    model._require_fitted()
    with ExitStack() as stack:
        feed = source_factory(
            client, shards, stack, model, label, None, ReadOptions.for_call(evaluate, reading)
        )
        source = feed.source(X, y, sample_weight)
        # Workers get a pickle, and making one takes the guard.
        guard = model.lock.reading() if client is None else model.lock.steady()
        with report_file(report, source.names) as file, guard:
            return measure(model, source, feed.label, feed.weight, relabel or {}, file)


def measure(
    model: TableModel,
    source: Source,
    label: str | None,
    weight: str | None,
    relabel: Mapping[Any, Any],
    file: BinaryIO | None,
) -> dict[str, Any]:
    """The figures. Their page goes to `file`."""
    metrics = ClassMetrics() if model._classes else Residuals() if file else ErrorMetrics()
    if relabel:
        rename_classes(source, label or model._schema.label or "label", relabel)
    figures = model._evaluate(source, metrics, label, weight)
    if file is not None:
        file.write(evaluation_page(model, source, metrics, figures))
    return figures
