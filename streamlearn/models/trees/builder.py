"""One tree, from passes over the cache. The sums and the search are in csrc/trees/grower.h."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np

from streamlearn._core.trees import FIXED_SETS, LEAF, N_STATS, Grower, Trees, label_stats
from streamlearn.errors import SettingsError
from streamlearn.io.block import Floats
from streamlearn.models.trees.cache import Cache
from streamlearn.text import option

COUNT, H, SQUARES, G = range(N_STATS)
SLOT_BYTES = 32 << 20  # of the histograms that a builder fills in one pass, unless one is larger
MOST_SLOT_BYTES, MOST_KEPT_BYTES = 512 << 20, 128 << 20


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

    def means(self, shrinkage: float = 0, l2: float = 0) -> Floats:
        """Each node's value, as if it also had `shrinkage` rows with the value of its parent."""
        values: Floats = self.sums[:, G:] / np.maximum(self.sums[:, H, None] + l2, 1e-300)
        for splits, left in self.levels() if shrinkage else ():
            for child in left, left + 1:
                share = shrinkage / (self.sums[child, COUNT, None] + shrinkage)
                values[child] += share * (values[splits] - values[child])
        return values

    def part(self, values: Floats) -> "Part":
        nodes, has_set = self.nodes.copy(), self.nodes[:, 2] >= len(FIXED_SETS)
        nodes[has_set, 2] = len(FIXED_SETS) + np.arange(has_set.sum())
        curvatures = self.sums[:, H].astype(np.float32)
        return Part(nodes, self.sets[has_set], values.astype(np.float32), curvatures)


class Part(NamedTuple):
    """A tree as a model keeps it."""

    nodes: Any
    sets: Any
    values: Any
    curvatures: Any


def joined(parts: Sequence[Part], n_columns: int, n_outputs: int) -> Trees:
    nodes, sets, values, _ = map(np.concatenate, zip(*parts, strict=True))
    roots = np.cumsum([0, *(len(part.nodes) for part in parts)], dtype=np.uint32)
    n_sets = 0
    for root, part in zip(roots, parts, strict=False):
        own = nodes[root : root + len(part.nodes)]
        own[:, 0] += root
        own[own[:, 2] >= len(FIXED_SETS), 2] += n_sets
        n_sets += len(part.sets)
    return Trees(roots[:-1], nodes, sets, values, n_columns, n_outputs)


class Builder:
    """With `threads`, a tree of few leaves may use that many. The result is the same."""

    def __init__(self, cache: Cache, growth: Growth, threads: int = 0) -> None:
        self._cache, self._store = cache, cache.store
        self.stats = cache.new_state(np.float32, -1, N_STATS)
        self.nodes = cache.new_state(np.uint32, -1)
        bin_bytes, n_bins = 8 * (G + growth.n_outputs), sum(growth.n_bins)
        kept_bytes = growth.max_leaves * n_bins * bin_bytes
        # Keeping all bins saves about half of the rows in a pass, but costs a sweep for each leaf.
        keeps_all = (
            threads
            and growth.n_tried == len(growth.n_bins)
            and kept_bytes <= MOST_KEPT_BYTES
            and growth.max_leaves * n_bins <= 8 * cache.n_rows * growth.n_tried
        )
        most = 4 * MOST_KEPT_BYTES // kept_bytes  # each thread fills half as many again
        self._threads = min(threads, len(cache.chunks), most) if keeps_all else 1
        self._pool = ThreadPoolExecutor(self._threads)
        slot_bytes = growth.n_tried * max(growth.n_bins) * bin_bytes
        if slot_bytes > MOST_SLOT_BYTES:
            raise SettingsError(
                f"{growth.n_tried:,} columns and {growth.n_outputs} classes need "
                f"{slot_bytes >> 20:,} MB for each node\n"
                f"Try fewer at a time with {option('max_features')}"
            )
        n_slots = max(min(SLOT_BYTES // slot_bytes, cache.n_rows // 32, growth.max_leaves), 1)
        self.grower = Grower(growth, self._threads if keeps_all else 0, n_slots)
        self.is_stopped = False

    def close(self) -> None:
        """Another thread that is growing a tree stops at its next chunk."""
        self.is_stopped = True
        self._pool.shutdown()

    def each_chunk(self, visit: Callable[[int, int], object]) -> None:
        """One pass, which calls `visit` with the numbers of a chunk and of a thread."""
        indices = iter(range(len(self._cache.chunks)))

        def work(thread: int) -> None:
            for index in indices:
                if self.is_stopped:
                    raise InterruptedError
                visit(index, thread)

        others = [self._pool.submit(work, thread) for thread in range(1, self._threads)]
        work(0)
        for other in wait(others).done if others else ():
            other.result()

    def grow(self, seed: int) -> Tree:
        """From the `stats` as they are."""
        self.grower.start(seed)
        self.each_chunk(self._scan)
        while self.grower.advance():
            self.each_chunk(self._scan)
        return Tree(*self.grower.grown())

    def _scan(self, index: int, thread: int) -> None:
        chunk, read = self._cache.chunks[index], self._store.read
        stats, nodes = read(self.stats[index]), read(self.nodes[index])
        self.grower.scan(read(chunk.bins), read(chunk.facts), stats, nodes, thread)
        self._store.write(self.nodes[index], nodes)

    def grow_on_labels(self, objective: Objective, seed: int, bootstrap: bool = False) -> Tree:
        def begin(index: int, _: int) -> None:
            chunk, stats = self._cache.chunks[index], self._store.read(self.stats[index])
            facts = self._store.read(chunk.facts)
            label_stats(objective, facts, stats, seed * bootstrap, chunk.first_row)
            self._store.write(self.stats[index], stats)

        self.each_chunk(begin)
        tree = self.grow(seed)
        is_empty = bootstrap and not tree.sums[0, H]  # as a sample of a few rows may be
        return self.grow_on_labels(objective, seed) if is_empty else tree
