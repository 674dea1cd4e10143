"""Makes sources on a Dask cluster, for one call on a model."""

from contextlib import ExitStack
from typing import Any

from streamlearn.errors import SettingsError
from streamlearn.models.feed import Feed, free_name


class ClusterFeed(Feed):
    """`stack` closes its sources."""

    def __init__(self, client: Any, n_shards: int | None, stack: ExitStack, *args: Any) -> None:
        super().__init__(*args)
        self._client, self._n_shards, self._stack = client, n_shards, stack

    def source(self, X: Any, y: Any = None, weights: Any = None, learning: bool = True) -> Any:
        from streamlearn.training.distributed.opening import cluster_source, is_frame

        for column in y, weights:
            if column is not None and not (is_frame(X) and hasattr(type(column), "to_delayed")):
                raise SettingsError(
                    "on a cluster, y and sample_weight must be Dask Series beside a Dask "
                    "DataFrame; or name columns as label=, weight="
                )
        if y is not None:
            self.label = self.label or free_name(y.name or "label", list(map(str, X.columns)))
            X = X.assign(**{self.label: y})
        if weights is not None:
            self.weight = self.weight or free_name("sample_weight", list(map(str, X.columns)))
            X = X.assign(**{self.weight: weights})
        read = self.known.schema.names() if self.known.schema else []
        expected = [*self.known.expected, *read]
        source = cluster_source(self._client, X, self.options, expected, self._n_shards)
        return self._stack.enter_context(source)


def feed_for(client: Any, shards: int | None, stack: ExitStack, *args: Any) -> Feed:
    """A `Feed` of those `args`, whose sources are on the client's cluster if there is one."""
    if client is None:
        if shards is not None:
            raise SettingsError("shards needs a client")
        return Feed(*args)

    return ClusterFeed(client, shards, stack, *args)
