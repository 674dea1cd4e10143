"""K-means on a cluster: one pass in which each shard is clustered, and then a merge."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from streamlearn.distributed.opening import cluster_source
from streamlearn.distributed.source import ClusterSource, Skipped
from streamlearn.distributed.tasks import Shard
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.models.kmeans.inputs import Layout
from streamlearn.models.kmeans.settings import FIT_SAMPLE_FACTOR, Settings
from streamlearn.models.kmeans.tables import Reader, Table
from streamlearn.models.merging import gathered
from streamlearn.training.job import Progress

if TYPE_CHECKING:
    from streamlearn.models.kmeans.estimator import KMeans


def fit_each(
    blank: KMeans,
    X: Any,
    counts: Sequence[int],
    sample_weight: Any,
    client: Any = None,
    shards: int | None = None,
    weight: str | None = None,
    ignore: Sequence[str] = (),
    progress: Callable[[Progress], object] | None = None,
    **options: Any,
) -> dict[int, Any]:
    """`blank` has the largest of the `counts`, and perhaps columns. X may be a `ClusterSource`."""
    Settings.checked(vars(blank))
    if sample_weight is not None:
        raise SettingsError("sample_weight is for rows in memory; on a cluster, pass weight=NAME")
    if blank.half_life is not None:
        raise SettingsError("half_life needs the rows in order, so it cannot be used on a cluster")
    layout = blank._learnt[1] if blank._learnt else None
    ignore = [ignore] if isinstance(ignore, str) else ignore
    source = X
    if not isinstance(X, ClusterSource):
        known = Reader(layout).names if layout else blank.columns or ()
        expected = [*known, *ignore, *filter(None, [weight])]
        source = cluster_source(client, X, ReadOptions(**options), expected, shards)
    with source:
        layout = layout or source.on_sample(_layout, blank.columns, weight, ignore)
        source.read_as(Reader(layout).schema)
        if progress:
            progress(Progress("clustering", 0, None))
        models, skipped = zip(
            *source.dispatcher.map(_cluster, type(blank), blank.get_params(), layout, weight),
            strict=True,
        )
    source.count_skipped(skipped)
    if not any(models):
        raise DataError("there are no rows with a value and a weight above zero")
    merger: Any = gathered(filter(None, models))
    return {k: merger.finished(k) for k in counts}


def _layout(source: Source, columns: Any, weight: str | None, ignore: Sequence[str]) -> Layout:
    return Table(source, None, columns, weight, ignore).layout


def _cluster(
    shard: Shard, cls: type[KMeans], params: dict[str, Any], layout: Layout, weight: str | None
) -> tuple[KMeans | None, Skipped]:
    """The model holds the means of groups of rows, and not the rows."""
    model = cls(**params).set_params(threads=shard.source.options.threads)
    for points, weights in Table(shard.source, layout, weight=weight).points(learning=True):
        model._absorb(points, weights, layout, FIT_SAMPLE_FACTOR)
    if not (model._learnt and model._learnt[0].tally.weight):
        return None, Skipped.of(shard.source)
    finished = model._finished(model.n_clusters).set_params(threads=params["threads"])
    return finished, Skipped.of(shard.source)
