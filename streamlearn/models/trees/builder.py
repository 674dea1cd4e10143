"""One tree, from passes over the cache. The sums and the search are in csrc/trees/grower.h."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import numpy as np

from streamlearn._core.grower import BY_CHUNK, BY_LEAF, BY_SUBTRACTION, N_STATS, Grower, packed
from streamlearn._core.trees import FIXED_SETS, LEAF, Trees
from streamlearn.errors import SettingsError
from streamlearn.io.block import Floats
from streamlearn.messages import option
from streamlearn.models.trees.cache import Cache

COUNT, H, SQUARES, G = range(N_STATS)
SLOT_BYTES = 32 << 20  # of the histograms that a builder fills in one pass, unless one is larger
MOST_SLOT_BYTES, MOST_KEPT_BYTES = 512 << 20, 128 << 20
THREAD_CELLS = 100_000  # with fewer, a thread costs more in exchanging rows than it saves
MOST_LISTED_LEAVES = 512  # to fill by leaf, each is looked up in a list of them all


class Loss(NamedTuple):
    """`sl_tree_loss`."""

    name: str
    quantile: float = 0.5
    spread: float = 1.0


class Objective(NamedTuple):
    """`sl_objective`."""

    weight_scale: float
    holdout_fold: int
    n_outputs: int
    loss: Loss = Loss("squared")
    subsample: float = 1.0


class Growth(NamedTuple):
    """`sl_growth_params`."""

    n_bins: Sequence[int]
    is_unordered: Sequence[bool]
    n_outputs: int
    n_tried: int
    max_leaves: int
    max_depth: int
    has_classes: bool
    min_rows: int
    l2: float
    category_smoothing: float
    rounding: Sequence[float]
    splits_ties: bool = False
    n_thresholds: int = 0
    least_share: float = 0.0


def rounding_for(cache: Cache, has_classes: bool) -> list[float]:
    """Weights have a mean of 1. A bootstrap sample may have a row seven times."""
    mean_square = 1 if has_classes else cache.label_sums[2] / cache.label_sums[0] or 1
    bounds = [16 * cache.n_rows * size for size in (1, 1, mean_square, math.sqrt(mean_square))]
    return [1.5 * 2.0 ** math.frexp(bound)[1] for bound in bounds]


class Tree(NamedTuple):
    nodes: Any  # each has its left child, its column and its test
    sets: Any  # by node
    sums: Floats

    def levels(self) -> Iterator[tuple[Any, Any]]:
        """The splits of each depth, and their left children."""
        level = np.zeros(1, np.intp)
        while len(level := level[self.nodes[level, 2] != LEAF]):
            yield level, (left := self.nodes[level, 0].astype(np.intp))
            level = np.concatenate([left, left + 1])

    def means(self, shrinkage: float = 0) -> Floats:
        """Each node's value, as if it also had `shrinkage` rows with the value of its parent."""
        values: Floats = self.sums[:, G:] / np.maximum(self.sums[:, H, None], 1e-300)
        for splits, left in self.levels() if shrinkage else ():
            for child in left, left + 1:
                share = shrinkage / (self.sums[child, COUNT, None] + shrinkage)
                values[child] += share * (values[splits] - values[child])
        return values

    def part(self, values: Any) -> "Part":
        curvatures = self.sums[:, H].astype(np.float32)
        return Part(*packed(self.nodes, self.sets), np.asarray(values, np.float32), curvatures)


class Part(NamedTuple):
    """A tree as a model keeps it."""

    nodes: Any
    sets: Any
    values: Any
    curvatures: Any


def joined(parts: Sequence[Part], n_columns: int, n_outputs: int) -> Trees:
    nodes, sets, values, _ = zip(*parts, strict=True)
    sizes, n_sets = (np.array(list(map(len, each)), np.uint32) for each in (nodes, sets))
    roots, first_sets = (each.cumsum(dtype=np.uint32) - each for each in (sizes, n_sets))
    all_nodes = np.concatenate(nodes)
    all_nodes[:, 0] += roots.repeat(sizes)
    all_nodes[:, 2] += first_sets.repeat(sizes) * (all_nodes[:, 2] >= len(FIXED_SETS))
    all_sets, all_values = np.concatenate(sets), np.concatenate(values)
    return Trees(roots, all_nodes, all_sets, all_values, n_columns, n_outputs)


class Builder:
    """Chooses how a grower fills its histograms, and runs its threads. No choice changes a tree.

    A booster gives the number of its scores, and the threads that a tree may use.
    """

    def __init__(self, cache: Cache, growth: Growth, n_scores: int = 0, threads: int = 1) -> None:
        bin_bytes, n_bins = 8 * (G + growth.n_outputs), sum(growth.n_bins)
        slot_bytes = growth.n_tried * max(growth.n_bins) * bin_bytes
        if slot_bytes > MOST_SLOT_BYTES:
            raise SettingsError(
                f"{growth.n_tried:,} columns and {growth.n_outputs} classes need "
                f"{slot_bytes >> 20:,} MB for each node\n"
                f"Try fewer at a time with {option('max_features')}"
            )
        self.grower = grower = Grower(growth, cache.store, cache.chunks, n_scores)
        threads = min(threads, cache.n_rows * growth.n_tried // THREAD_CELLS + 1)
        kept_bytes = growth.max_leaves * n_bins * bin_bytes
        # Subtraction saves over half of the rows in a pass, but costs sweeps for each leaf.
        if (
            n_scores
            and growth.n_tried == len(growth.n_bins)
            and kept_bytes <= MOST_KEPT_BYTES
            and growth.max_leaves * n_bins <= cache.n_rows * growth.n_tried
        ):
            most = 4 * MOST_KEPT_BYTES // kept_bytes  # each thread fills half as many again
            filling, threads = BY_SUBTRACTION, min(threads, len(cache.chunks), most)
        elif n_scores and grower.is_in_memory and growth.max_leaves <= MOST_LISTED_LEAVES:
            most = MOST_SLOT_BYTES // slot_bytes
            filling, threads = BY_LEAF, min(threads, growth.max_leaves // 8 + 1, most)
        else:
            filling, threads = BY_CHUNK, 1
        n_slots = max(min(SLOT_BYTES // slot_bytes, cache.n_rows // 32, growth.max_leaves), 1)
        grower.prepare(filling, threads, n_slots)
        self._pool, self._threads = ThreadPoolExecutor(threads), threads

    def __enter__(self) -> Self:
        try:
            for thread in range(1, self._threads):
                self._pool.submit(self.grower.help, thread)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Another thread that is growing a tree stops at its next chunk."""
        self.grower.close()
        self._pool.shutdown()

    def grow(self, seed: int) -> Tree:
        """From the gradient statistics as they are."""
        return Tree(*self.grower.grow(seed))

    def grow_on_labels(self, objective: Objective, seed: int, bootstrap: bool = False) -> Tree:
        self.grower.set_label_stats(objective, seed * bootstrap)
        tree = self.grow(seed)
        is_empty = bootstrap and not tree.sums[0, H]  # as a sample of a few rows may be
        return self.grow_on_labels(objective, seed) if is_empty else tree
