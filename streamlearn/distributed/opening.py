"""Whatever a user gives a cluster to read, as a source."""

from collections.abc import Sequence
from typing import Any

from streamlearn.distributed.source import ClusterSource, Files
from streamlearn.io import shards
from streamlearn.io.options import ReadOptions


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "to_delayed") and hasattr(type(X), "columns")


def cluster_source(
    client: Any,
    X: Any,
    options: ReadOptions | None = None,
    expected: Sequence[str] = (),
    n_shards: int | None = None,
) -> ClusterSource:
    """X is a Dask DataFrame, or paths, folders, globs and URIs. By default, each thread of the
    cluster gets a shard. A file that cannot be split may leave fewer."""
    if is_frame(X):
        from streamlearn.distributed.frames import Frames

        return Frames(client, X, options or ReadOptions(), n_shards)
    names = [shards.absolute(one) for one in (X if isinstance(X, list | tuple) else [X])]
    return Files(client, names, options or ReadOptions(), expected, n_shards)
