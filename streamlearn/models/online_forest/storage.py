"""The arrays of an online forest: their size, more room for a late class, and saving them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlearn._core.online_forest import LEAF, NODE, OUTPUT, Forest
from streamlearn.io.model_file import ModelFile, Pieces
from streamlearn.model_file_checks import require_valid

_WHOLE = "state", "means", "trees"
_BY_TREE = "nodes", "leaves", "outputs"


def leaves_within(memory_mb: float, n_trees: int, width: int) -> int:
    """Return how many leaves each tree may have. It is never less than a single split needs."""
    leaf_bytes = 2 * NODE.itemsize + LEAF.itemsize + width * OUTPUT.itemsize
    return max(int(memory_mb * 2**20) // (n_trees * leaf_bytes), 2)


def _in_use(forest: Forest, name: str) -> Iterator[Any]:
    """Yield a view of each part of an array that is in use."""
    if name in _WHOLE:
        yield getattr(forest, name)
        return
    for array, n_leaves in zip(getattr(forest, name), forest.trees["n_leaves"], strict=True):
        yield array[: 2 * n_leaves - 1 if name == "nodes" else n_leaves]


def copy_into(new: Forest, old: Forest) -> None:
    """Move the trees to a forest with more outputs, or with room for another number of leaves."""
    old.prune(new.leaves.shape[1])
    new.state[:], new.trees[:] = old.state, old.trees
    # Two classes share the second one's output; the first has the rest of each total.
    first = int(len(old.means) == 1 < len(new.means))
    known = slice(first, first + len(old.means))
    new.means[known] = old.means
    new.means[:first] = 1 - old.means[:first]
    for name in "nodes", "leaves":
        for to, part in zip(_in_use(new, name), _in_use(old, name), strict=True):
            to[:] = part
    each = _in_use(new, "outputs"), _in_use(old, "outputs"), _in_use(old, "leaves")
    for to, outputs, leaves in zip(*each, strict=True):
        to[:, known] = outputs
        if first:
            for field, total in ("mean", 1), ("recent_mean", 1), ("sums", leaves["weights"]):
                to[field][:, 0] = total - outputs[field][:, 0]


def saved_arrays(forest: Forest) -> dict[str, Pieces]:
    """Return the bytes of the parts in use, without copying them."""
    arrays = {}
    for name in _WHOLE + _BY_TREE:
        parts = [part.reshape(-1).view(np.uint8) for part in _in_use(forest, name)]
        arrays[name] = Pieces("B", (sum(map(len, parts)),), parts)
    return arrays


def restore(forest: Forest, file: ModelFile) -> None:
    """Fill a new forest from a file, and check every index that C will follow."""
    for name in _WHOLE + _BY_TREE:
        end = 0
        for part in _in_use(forest, name):
            start, end = end, end + part.nbytes
            part[:] = np.frombuffer(file.read(name, start, end), part.dtype).reshape(part.shape)
            fields = [part[field] for field in part.dtype.names or ()] or [part]
            require_valid(all(np.isfinite(field).all() for field in fields), name)
        require_valid(file.shape(name) == (end,), name)
        if name == "trees":
            n_leaves, rivals = forest.trees["n_leaves"], forest.trees["rival"]
            require_valid(0 < n_leaves.min() <= n_leaves.max() <= forest.leaves.shape[1], name)
            require_valid(rivals.max() < len(rivals), name)
    for nodes in _in_use(forest, "nodes"):
        [parents] = nodes["left"].nonzero()
        lefts = nodes["left"][parents]
        are_pairs = np.array_equal(np.sort(lefts), np.arange(1, len(nodes), 2))
        require_valid(are_pairs and (lefts > parents).all(), "nodes")
        leaves = np.zeros(len(nodes), int)  # a left child has its parent's, and a right a new one
        leaves[lefts], leaves[lefts + 1] = nodes["leaf"][parents], (lefts + 1) // 2
        require_valid(np.array_equal(leaves, nodes["leaf"]), "nodes")
