"""From a table's hashed features to a byte for each of the columns that trees split."""

import math
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from msgspec import convert
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.matrix import MatrixRows
from streamlearn._core.trees import BINS, Binner, features_of
from streamlearn.features.hashing import HashingEncoder
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_types import Finite, NonNegative

Bins = NDArray[np.uint8]


@dataclass(frozen=True)
class Column:
    name: str
    source: str  # the table's column, which may give several
    kind: str  # number, date, flag (present or not) or category
    n_bins: int
    categories: tuple[str, ...] = ()  # of the bins from 1
    centre: Finite = 0.0  # an edge stands for centre + scale * edge
    scale: NonNegative = 1.0


class Binning:
    """`keys`, `edges` and `defaults` are those of `sl_binner` in csrc/trees/trees.h."""

    def __init__(
        self, encoding: HashingEncoder, columns: list[Column], keys: Any, edges: Any, defaults: Any
    ) -> None:
        if len(columns) != len(defaults):
            raise ValueError("the columns are not valid")
        self.encoding, self.columns, self.edges = encoding, columns, edges
        self._keys, self._defaults = keys, defaults
        self.binner = Binner(keys, edges, defaults)

    def bins(self, batch: Batch) -> Bins:
        return self.binner.bins(*features_of(batch))

    def noise_features(self, bins: Bins) -> Batch:
        """Return rows for intervals: a token for a category, and otherwise a standardised rank."""
        n_bins = np.array([column.n_bins for column in self.columns])
        is_category = np.array([column.kind == "category" for column in self.columns])
        ranks = ((bins + 0.5) / n_bins - 0.5) * math.sqrt(12)
        rows = SimpleNamespace(
            shape=(len(bins), BINS * len(n_bins)),
            data=np.where(is_category, 1, ranks).ravel(),
            indices=(BINS * np.arange(len(n_bins)) + bins * is_category).ravel(),
            indptr=np.arange(len(bins) + 1) * len(n_bins),
        )
        batch = MatrixRows(rows, 0, len(bins)).features(0)
        assert batch is not None
        return batch

    def has_bins_of(self, other: Self) -> bool:
        return np.array_equal(self._keys, other._keys) and np.array_equal(self.edges, other.edges)

    def saved(self, names: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        about, _ = self.encoding.get_state()
        columns = self.columns if names else map(_nameless, self.columns, range(len(self.columns)))
        arrays = {"keys": self._keys, "edges": self.edges[np.isfinite(self.edges)]}
        arrays |= {"n_edges": np.isfinite(self.edges).sum(axis=1), "defaults": self._defaults}
        return {"encoding": about, "columns": list(map(vars, columns))}, arrays

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        columns = convert(about["columns"], list[Column])
        keys, given, counts, defaults = (
            np.asarray(file.read(name)) for name in ("keys", "edges", "n_edges", "defaults")
        )
        edges = np.full((len(columns), BINS), np.inf, np.float32)
        edges[np.arange(BINS) < counts[:, None]] = given
        encoding = HashingEncoder.from_state(about["encoding"], None)
        return cls(encoding, columns, keys.reshape(-1, 3), edges, defaults)


def _nameless(column: Column, index: int) -> Column:
    """Without the words and cells of the training rows."""
    categories = tuple(f"#{index}.{number}" for number in range(len(column.categories)))
    name = f"{column.source} #{index}" if column.kind == "flag" else column.name
    return replace(column, name=name, categories=categories)
