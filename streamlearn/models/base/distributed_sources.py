"""Makes sources on a Dask cluster, for one call on a model."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from streamlearn.errors import SettingsError
from streamlearn.models.base.sources import SourceFactory, free_name


class DistributedSourceFactory(SourceFactory):
    """`stack` closes its sources."""

    def __init__(self, client: Any, n_shards: int | None, stack: ExitStack, *args: Any) -> None:
        super().__init__(*args)
        self._client, self._n_shards, self._stack = client, n_shards, stack

    def source(self, X: Any, y: Any = None, weights: Any = None, learning: bool = True) -> Any:
        from streamlearn.distributed.opening import cluster_source, is_frame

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


def source_factory(client: Any, shards: int | None, stack: ExitStack, *args: Any) -> SourceFactory:
    """A `SourceFactory`, whose sources are on the client's cluster if there is one."""
    if client is None:
        if shards is not None:
            raise SettingsError("shards needs a client")
        return SourceFactory(*args)

    return DistributedSourceFactory(client, shards, stack, *args)


def refuse_client(reading: Mapping[str, Any]) -> None:
    """For the methods that return their predictions."""
    if "client" in reading:
        raise SettingsError(
            "on a cluster, the workers write the predictions: "
            "call streamlearn.predict(model, X, output, client=client)"
        )
