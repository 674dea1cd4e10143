"""Opens files or a Dask DataFrame as a `ClusterSource`."""

from collections.abc import Sequence
from typing import Any

from streamlearn.distributed.source import ClusterSource, FileShards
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
    """Open a Dask DataFrame, or paths, folders, globs and URIs.

    By default, each thread of the cluster gets a shard. A file that cannot be split may give fewer.
    """
    if is_frame(X):
        from streamlearn.distributed.frames import FrameShards

        return FrameShards(client, X, options or ReadOptions(), n_shards)
    names = [shards.absolute(one) for one in (X if isinstance(X, list | tuple) else [X])]
    return FileShards(client, names, options or ReadOptions(), expected, n_shards)
