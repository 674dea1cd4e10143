"""A single tree as text."""

from collections.abc import Iterator

import numpy as np

from streamlearn._core.trees import BINS, LEAF, MISSING_RIGHT
from streamlearn.features.targets import Classes
from streamlearn.messages import counted, printable
from streamlearn.models.trees.binning import Column
from streamlearn.models.trees.ensemble import Ensemble


def rule_lines(ensemble: Ensemble, max_depth: int | None) -> Iterator[str]:
    """A line for each node, indented by its depth."""
    nodes, rows = ensemble.trees.nodes.tolist(), ensemble.node_rows.tolist()
    answers = ensemble.link(ensemble.trees.values.astype(float))
    waiting = [(0, 0, "all rows")]
    while waiting:
        node, depth, condition = waiting.pop()
        left, column, test = nodes[node]
        if isinstance(ensemble.target, Classes):
            answer = f"{ensemble.target.names[answers[node].argmax()]} ({answers[node].max():.0%}, "
        else:
            answer = f"{answers[node]:.6g} ("
        answer += f"{counted(rows[node], 'row')})"
        is_cut = test != LEAF and depth == max_depth
        answer += " ..." if is_cut else ""
        ending = f": {answer}" if is_cut or test == LEAF else ""
        if depth or ending:
            yield printable(f"{'|   ' * (depth - 1)}{condition}{ending}")
        if not ending:
            sides = _sides(ensemble, column, test)
            waiting += [(left + side, depth + 1, sides[side]) for side in (1, 0)]


def _sides(ensemble: Ensemble, index: int, test: int) -> list[str]:
    """The conditions of the left child and of the right."""
    column, threshold = ensemble.binning.columns[index], test % BINS
    name = column.name
    if column.kind == "category":
        goes_right = np.unpackbits(ensemble.trees.sets[test], bitorder="little")
        pairs = zip(column.categories, goes_right[1:], strict=False)
        listed = sorted(category for category, side in pairs if side != goes_right[0])
        shown = f"{{{', '.join(map(_item, listed))}}}"
        sides = [f"{name} not in {shown}", f"{name} in {shown}"]
        return sides[::-1] if goes_right[0] else sides
    if column.kind == "flag":
        return [f"{name} is absent", f"{name} is present"]
    if not threshold:
        return [f"{name} is missing", f"{name} is not missing"]
    edge = _shown(column, ensemble.binning.edges[index], threshold - 1)
    sides = [f"{name} <= {edge}", f"{name} > {edge}"]
    if any(f.optional and f.name == column.source for f in ensemble.encoder.schema.fields):
        sides[test >= MISSING_RIGHT] += " or missing"
    return sides


def _item(category: str) -> str:
    return category if set(category).isdisjoint(",{}'\"") else repr(category)


def _shown(column: Column, edges: np.ndarray, index: int) -> str:
    """With no more digits than single precision gave it."""
    offset = column.scale * float(edges[index])
    value = column.centre + offset
    if column.kind == "date":
        seconds = round(np.clip(value, -1e18, 1e18))
        return str(np.datetime64(seconds, "s")).removesuffix("T00:00:00")
    ratio = abs(value / (offset or column.scale or 1)) if column.centre else 1
    return repr(float(f"{value:.{7 + int(np.log10(min(1e10, max(1, ratio))))}g}")).removesuffix(
        ".0"
    )
