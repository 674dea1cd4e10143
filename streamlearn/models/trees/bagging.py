"""Trees of the labels' means, each grown by one thread: a pruned tree, and a random forest."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

import numpy as np

from streamlearn._core.grower import VALID, left_out
from streamlearn._core.trees import LEAF
from streamlearn.io.block import Floats
from streamlearn.models.trees.builder import COUNT, Builder, G, Growth, H, Part, Tree
from streamlearn.models.trees.cache import NO_FOLD, Rows
from streamlearn.models.trees.task import Task
from streamlearn.training.job import Progress
from streamlearn.training.metrics import row_losses

PRUNING_ROWS, OUT_OF_BAG_ROWS, OUT_OF_BAG_BYTES = 5000, 20_000, 16 << 20
PRICES = np.r_[np.geomspace(1, 1e-9, 62), 0]  # of a leaf, as shares of a tree's whole gain
# In rows. These keep a pure leaf from claiming that another class is impossible.
TREE_SHRINKAGE, FOREST_SHRINKAGE = 1.0, 0.05
CONSTANT_SHARES, FEWEST_SHRINKING_ROWS = [0.0, *np.geomspace(0.005, 1, 24).tolist()], 50


@contextmanager
def _growing(
    task: Task, growth: Growth, grow: Callable[[Builder, int], Any], items: Iterable[int]
) -> Iterator[Iterator[Any]]:
    """The results in order, from a builder for each thread."""
    items, idle = list(items), SimpleQueue[Builder]()
    builders = [Builder(task.cache, growth) for _ in items[: task.threads]]
    for builder in builders:
        idle.put(builder)

    def work(item: int) -> Any:
        try:
            return grow(builder := idle.get(), item)
        finally:
            idle.put(builder)

    def results(grown: Iterator[Any]) -> Iterator[Any]:
        for done, result in enumerate(grown, 1):
            rows = done * task.cache.n_rows
            task.callbacks.progressed(Progress("growing", rows, done / len(items)))
            yield result

    pool = ThreadPoolExecutor(len(builders))
    try:
        yield results(pool.map(work, items))
    finally:
        for builder in builders:
            builder.close()
        pool.shutdown(cancel_futures=True)


def fit_forest(task: Task) -> None:
    """The holdout is learnt too, and is tested on the trees whose samples lack them.

    Where those trees would know a row's copies, group or future, a second forest is tested instead.
    """
    ensemble, cache, n_trees = task.ensemble, task.cache, task.params["trees"]
    growth = task.growth(1, task.n_columns**-0.5 if task.has_classes else 1 / 3)
    numbers, rows = cache.holdout(min(OUT_OF_BAG_ROWS, OUT_OF_BAG_BYTES // task.n_columns))

    def bagged(builder: Builder, index: int, fold: int = NO_FOLD) -> Part:
        tree = builder.grow_on_labels(task.objective(fold), task.seed(index), bootstrap=True)
        return tree.part(tree.means(FOREST_SHRINKAGE * task.has_classes))

    folds = [] if cache.splitter.is_random or cache.counts[VALID] else cache.test_folds(1, 1)
    for fold in folds:
        with _growing(task, growth, partial(bagged, fold=fold), range(n_trees)) as results:
            tested_trees = task.joined(results)

    def grow(builder: Builder, index: int) -> tuple[Part, Any, Floats]:
        part = bagged(builder, index)
        unseen = left_out(task.seed(index), numbers)
        return part, unseen, task.joined([part]).sums(rows.bins[unseen])

    parts, votes, sums = [], np.zeros(len(numbers)), np.zeros((len(numbers), ensemble.n_outputs))
    with _growing(task, growth, grow, range(n_trees)) as results:
        for part, unseen, scores in results:
            parts.append(part)
            votes += unseen
            sums[unseen] += scores
    ensemble.trees = task.joined(parts)
    unseen = Rows._make(part[votes > 0] for part in rows)
    scores = sums[votes > 0] / votes[votes > 0, None]
    if folds:
        unseen, scores = rows, tested_trees.sums(rows.bins) / n_trees
    ensemble.base, kept = _shrunk(task, unseen, scores)
    ensemble.factor = kept / n_trees
    if cache.counts[VALID] or folds:
        trees = ensemble.trees if cache.counts[VALID] else tested_trees
        for holdout in cache.fold(VALID if cache.counts[VALID] else folds[0]):
            task.record(holdout, ensemble.base + ensemble.factor * trees.sums(holdout.bins))
    elif cache.n_rows > 1:
        task.tested_on = "out-of-bag rows"
        task.record(unseen, ensemble.base + kept * scores)


def _shrunk(task: Task, rows: Rows, scores: Floats) -> tuple[Floats, float]:
    """Return the base and the factor that mix the scores with the best constant, as rows that the
    trees have not learnt favour. Deep trees alone lose to that constant where the signal is weak.
    """
    ensemble, cache = task.ensemble, task.cache
    if len(scores) < FEWEST_SHRINKING_ROWS:
        return ensemble.base, 1.0
    constant = cache.label_sums[1:2] / cache.label_sums[0]
    if ensemble.n_outputs > 1:
        constant = cache.class_totals(ensemble.n_outputs) / cache.label_sums[0]

    def loss(share: float) -> float:
        predictions = ensemble.link(share * constant + (1 - share) * scores)
        return float(rows.weights @ row_losses(ensemble.target.truth(rows.labels), predictions))

    share = min(CONSTANT_SHARES, key=loss)
    return share * constant, 1 - share


def fit_tree(task: Task) -> None:
    """Cost-complexity pruning (Breiman et al. 1984), at the price that held-out rows favour."""
    ensemble, cache, shrinkage = task.ensemble, task.cache, TREE_SHRINKAGE * task.has_classes
    folds = cache.test_folds(PRUNING_ROWS, 10)
    folds = folds if task.params["prune"] or folds == [VALID] else []
    grown = folds if folds == [VALID] else [*folds, NO_FOLD]

    def grow(builder: Builder, fold: int) -> tuple[Tree, Floats]:
        tree = builder.grow_on_labels(task.objective(fold), task.seed(0))
        return tree, _holdout_errors(task, tree, tree.means(shrinkage), fold)

    growth = task.growth(1)
    growth = growth._replace(splits_ties=growth.n_tried == task.n_columns)
    with _growing(task, growth, grow, grown) as results:
        trees, errors = zip(*results, strict=True)
    # The middle of the best prices, as at their ends the last tree may fall on the other side.
    tied = np.flatnonzero((total := np.sum(errors, axis=0)) == total.min())
    best = tied[len(tied) // 2] if folds and task.params["prune"] else -1
    pruned = [_pruned(tree, PRICES[best]) for tree in trees]
    if folds:  # the first is the holdout
        tested = task.joined([pruned[0].part(pruned[0].means(shrinkage))])
        for rows in cache.fold(folds[0]):
            task.record(rows, tested.sums(rows.bins))
    ensemble.trees = task.joined([pruned[-1].part(pruned[-1].means(shrinkage))])
    ensemble.node_rows = pruned[-1].sums[:, COUNT].astype(np.int64)
    task.callbacks.note(f"leaves: {(len(ensemble.node_rows) + 1) // 2:,}")


def _worth_splitting(tree: Tree, prices: Floats) -> Any:
    """By node and price, whether the node's best subtree gains more than its leaves cost."""
    own = np.square(tree.sums[:, G:]).sum(axis=1) / np.maximum(tree.sums[:, H], 1e-300)
    prices = prices * (own[tree.nodes[:, 2] == LEAF].sum() - own[0])
    scores, worth = np.tile(own[:, None], len(prices)), np.zeros((len(own), len(prices)), bool)
    for splits, left in reversed(list(tree.levels())):
        below = scores[left] + scores[left + 1] - prices
        worth[splits] = (below > scores[splits]) | (prices == 0)
        scores[splits] = np.maximum(below, scores[splits])
    return worth


def _holdout_errors(task: Task, tree: Tree, values: Floats, fold: int) -> Floats:
    """The fold's squared error at each price, less a constant."""
    if fold == NO_FOLD:
        return np.zeros(len(PRICES))
    walker, width = task.joined([tree.part(values)]), values.shape[1]
    weights, targets = np.zeros(len(values)), np.zeros(values.shape)
    for bins, y, w in task.cache.fold(fold):
        np.add.at(weights, leaves := walker.leaves(0, bins), w)
        outputs, increments = (y.astype(np.intp), w) if width > 1 else (0, w * y)
        np.add.at(targets.ravel(), leaves * width + outputs, increments)
    levels = list(tree.levels())[::-1]
    for splits, left in levels:
        for sums in weights, targets:
            sums[splits] = sums[left] + sums[left + 1]
    own = (values * (weights[:, None] * values - 2 * targets)).sum(axis=1)
    errors, worth = np.tile(own[:, None], len(PRICES)), _worth_splitting(tree, PRICES)
    for splits, left in levels:
        errors[splits] = np.where(worth[splits], errors[left] + errors[left + 1], errors[splits])
    return errors[0].copy()  # type: ignore[no-any-return]


def _pruned(tree: Tree, price: float) -> Tree:
    is_split = _worth_splitting(tree, np.array([price]))[:, 0]
    kept = np.arange(len(is_split)) == 0
    for splits, left in tree.levels():
        kept[left] = kept[left + 1] = kept[splits] & is_split[splits]
    nodes = tree.nodes.copy()
    nodes[~is_split] = [[node, 0, LEAF] for node in np.flatnonzero(~is_split)]
    nodes[:, 0] = (np.cumsum(kept) - 1)[nodes[:, 0]]
    return Tree(nodes[kept], tree.sets[kept], tree.sums[kept])
