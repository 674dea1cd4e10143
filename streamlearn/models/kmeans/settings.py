"""The parameters of k-means, checked, and the limits on them."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

from streamlearn.errors import SettingsError
from streamlearn.io.pipeline import default_threads
from streamlearn.models.kmeans.stream import Stream

MAX_CLUSTERS = 65_536
MAX_CENTRE_VALUES = 2**27  # clusters times columns: 1 GB for each of the few arrays of that shape
SAMPLE_ROWS = 16_384
SAMPLE_ROWS_PER_CENTRE = 64
LEAST_ROWS_PER_CENTRE = 16
FIT_SAMPLE_FACTOR = 8  # `fit` puts accuracy before speed
MAX_SAMPLE_VALUES = 2**23
SPARSE_VALUES_PER_ROW = 256  # assumed, as the sample's size must not depend on the first batch


class Settings(NamedTuple):
    k: int
    growth: float  # of the weights, from one row to the next
    standardize: bool
    sample_size: int | None
    seed: int
    threads: int

    @classmethod
    def checked(cls, params: Mapping[str, Any]) -> Self:
        half_life = math.inf if params["half_life"] is None else params["half_life"]
        if not isinstance(half_life, Real) or not float(half_life) >= 1:
            raise SettingsError(f"half_life must be 1 row or more, not {half_life!r}")
        if isinstance(params["columns"], str):
            raise SettingsError(f"columns must be a list, such as [{params['columns']!r}]")
        k, size = cluster_count(params["n_clusters"]), params["sample_size"]
        return cls(
            k,
            2 ** (1 / float(half_life)),
            bool(params["standardize"]),
            None if size is None else _whole("sample_size", size, LEAST_ROWS_PER_CENTRE * k, 2**28),
            _whole("seed", params["seed"], 0, 2**64 - 1),
            thread_count(params["threads"]),
        )

    def new_stream(self, empty: Any, sparse: bool, sample_factor: int) -> Stream:
        """`empty` has no rows, but the form and width of those to come."""
        check_size(self.k, width := empty.shape[1])
        rows = sample_factor * max(SAMPLE_ROWS, SAMPLE_ROWS_PER_CENTRE * self.k)
        rows = min(rows, MAX_SAMPLE_VALUES // (SPARSE_VALUES_PER_ROW if sparse else width))
        capacity = self.sample_size or max(rows, LEAST_ROWS_PER_CENTRE * self.k, 256)
        stream = Stream(self.k, empty, capacity, self.seed, self.growth, self.standardize)
        stream.threads = self.threads
        return stream

    def resume(self, stream: Stream) -> None:
        if self[:3] != (stream.k, stream.growth, stream.moments is not None):
            raise SettingsError(
                "n_clusters, half_life and standardize cannot change on the way; call fit"
            )
        stream.threads = self.threads


def cluster_count(value: Any) -> int:
    return _whole("n_clusters", value, 1, MAX_CLUSTERS)


def thread_count(value: Any) -> int:
    return default_threads() if value is None else _whole("threads", value, 1, 256)


def check_size(k: int, width: int) -> None:
    if k * width > MAX_CENTRE_VALUES:
        raise SettingsError(
            f"{k:,} clusters of {width:,} columns are too many; "
            f"their product may be {MAX_CENTRE_VALUES:,} at most"
        )


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most:
        return int(value)
    raise SettingsError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
