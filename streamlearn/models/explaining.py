"""Why a linear model says what it says: its strongest features, and the parts of a row's score.

A score is the log-odds of a class, the predicted quantity, or the logarithm of a predicted count.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.lexicon import MAX_CROSSES, Lexicon
from streamlearn.data.block import Block, Floats, listed, quoted
from streamlearn.data.labels import Classes, class_name
from streamlearn.data.naming import Speller, list_features
from streamlearn.errors import DataError, SettingsError
from streamlearn.models.glossary import Glossary, terms_of, typical_value, weights_of
from streamlearn.models.linear_state import LinearState
from streamlearn.models.sgd import CONSTANT_HASH

INTERCEPT, OTHERS = "(intercept)", "(others)"
ORDERS = ("importance", "weight")
WEIGHTS_AT_ONCE = 1 << 22


class Feature(NamedTuple):
    name: str
    column: str
    label: str | None  # the class that a positive weight speaks for
    weight: float  # what it adds to the score; for a number, per unit of its column
    importance: float  # the standard deviation of what it adds, over the training rows
    share: float  # of those rows that have it


class Explanation(NamedTuple):
    features: list[Feature]  # the strongest first; with more than two classes, class by class
    columns: dict[str, float]  # the importance of each, the largest first


class Contributions(NamedTuple):
    """The parts of some rows' scores: row by row, the largest first, and the intercept last."""

    rows: NDArray[np.intp]  # of each part, among the block's rows
    codes: NDArray[np.intp]  # of each part, among `names`
    amounts: Floats
    names: list[str]
    labels: NDArray[np.intp]  # for each row of the block, the class that is explained


def explain(
    state: LinearState, top: int = 20, by: str = "importance", label: object = None
) -> Explanation:
    return Explanation(strongest(state, top, by, label), column_importance(state))


def strongest(
    state: LinearState, top: int = 20, by: str = "importance", label: object = None
) -> list[Feature]:
    """The `top` features of each output, or of the class `label`."""
    if by not in ORDERS or top < 1:
        raise SettingsError(f"features are ranked by {' or '.join(ORDERS)}, and top is 1 or more")
    glossary, engine, target = _glossary(state), state.ready_engine(), state.target
    speller = Speller(state.encoding, glossary.lexicon)
    entries, spread = speller.entries, glossary.spread(speller.entries)
    measure = (spread if by == "importance" else typical_value(entries))[:, None]

    # Only the best so far are kept, as a weight for every name and class may not fit in memory.
    outputs = engine.settings.outputs
    best, weights = np.zeros((0, outputs), np.intp), np.zeros((0, outputs))
    for first in range(0, len(entries), step := WEIGHTS_AT_ONCE // outputs):
        more = weights_of(engine, entries["hash"][first : first + step])
        best = np.r_[best, np.arange(first, first + len(more)).repeat(outputs).reshape(more.shape)]
        weights = np.r_[weights, more]
        order = np.argsort(-np.abs(weights) * measure[best, 0], axis=0, kind="stable")[:top]
        best, weights = (np.take_along_axis(each, order, 0) for each in (best, weights))

    features: list[Feature] = []
    for number in _explained_classes(state, label):
        output, factor = _output_and_factor(state, np.array([number]))
        nonzero = weights[:, output[0]] != 0
        chosen, scaled = best[nonzero, output[0]], weights[nonzero, output[0]] * factor
        name = target.names[number] if isinstance(target, Classes) else None
        figures = (
            scaled / speller.units(chosen),
            np.abs(scaled) * spread[chosen],
            np.minimum(entries["rows"][chosen] / glossary.rows, 1),
        )
        cells = speller.names(chosen), speller.columns(chosen), [name] * len(chosen)
        features += map(Feature, *cells, *(figure.tolist() for figure in figures))
    return features


def column_importance(state: LinearState) -> dict[str, float]:
    """The standard deviation of what each column or cross adds to the score, the largest first."""
    glossary = _glossary(state)
    speller = Speller(state.encoding, glossary.lexicon)
    ids, firsts = np.unique(speller.entries["column"], return_index=True)
    spreads = glossary.column_spreads(state.ready_engine())
    factor = abs(_output_and_factor(state, np.zeros(1, np.intp))[1][0])
    found = dict.fromkeys((coding.name for coding in state.encoding.codings), 0.0)
    for column, name in zip(ids.tolist(), speller.columns(firsts), strict=True):
        found[name] = float(factor * spreads.get(column, 0))
    return dict(sorted(found.items(), key=lambda item: -item[1]))


def contributions(
    state: LinearState, block: Block, top: int | None = None, label: object = None
) -> Iterator[Contributions]:
    """Explain a block's rows, some at a time. Beyond `top`, a row's parts are summed as OTHERS.

    Bad rows leave the block first. The names come from the rows, so the model needs none.
    """
    state.encoding.schema.align(block)
    batch, engine = state.encoding.encode(block), state.ready_engine()
    labels = np.full(len(block), _explained_classes(state, label)[0])
    if label is None and engine.settings.outputs > 1:
        labels = state.predict(batch).argmax(axis=1)
    outputs, factors = _output_and_factor(state, labels)
    constants = weights_of(engine, np.array([CONSTANT_HASH]))[0] * engine.settings.constant
    intercepts = constants[outputs] * factors + _offset(state)

    first, step = 0, max(4096 // engine.settings.outputs, 1)
    while first < len(block):
        lexicon, some = Lexicon(), block.rows[first : first + step]
        count, uses = list_features(lexicon, state.encoding, terms_of(state.encoding), block, some)
        if not count:
            raise DataError(
                f"{block.locate(first)}: over {MAX_CROSSES:,} crosses are too many to explain"
            )
        speller, rows = Speller(state.encoding, lexicon, whole=True), uses["row"] + np.intp(first)
        numbers = {INTERCEPT: 0, OTHERS: 1}
        names = (f"column {n}" if n in (INTERCEPT, OTHERS) else n for n in speller.names())
        codes = np.array([numbers.setdefault(n, len(numbers)) for n in names], np.intp)
        weights = weights_of(engine, speller.entries["hash"])[uses["entry"], outputs[rows]]
        parts = _summed(rows, codes[uses["entry"]], weights * factors[rows] * uses["value"])
        rows, codes, amounts = _ranked(*parts, top)
        each = np.arange(first, first := first + count)
        parts = np.r_[rows, each], np.r_[codes, 0 * each], np.r_[amounts, intercepts[each]]
        order = np.argsort(parts[0], kind="stable")
        yield Contributions(
            parts[0][order], parts[1][order], parts[2][order], list(numbers), labels
        )


def explain_row(state: LinearState, block: Block, label: object = None) -> dict[str, float]:
    """The contributions of a block's one row."""
    return {
        parts.names[code]: amount
        for parts in contributions(state, block, label=label)
        for code, amount in zip(parts.codes, parts.amounts.tolist(), strict=True)
    }


def _summed(rows: Any, codes: Any, amounts: Any) -> tuple[Any, Any, Any]:
    """One amount for each row and code."""
    keys, index = np.unique(rows << 32 | codes, return_inverse=True)
    return keys >> 32, keys & 0xFFFFFFFF, np.bincount(index, amounts)


def _ranked(rows: Any, codes: Any, amounts: Any, top: int | None) -> tuple[Any, Any, Any]:
    sizes = np.abs(amounts).astype(np.float32).view(np.uint32)  # these sort as the floats do
    order = np.argsort(rows << 32 | ~sizes, kind="stable")
    codes, amounts = codes[order], amounts[order]
    kept = np.arange(len(rows)) - rows.searchsorted(rows) < (top or len(rows))
    rest = _summed(rows[~kept], 1, amounts[~kept])
    return np.r_[rows[kept], rest[0]], np.r_[codes[kept], rest[1]], np.r_[amounts[kept], rest[2]]


def _glossary(state: LinearState) -> Glossary:
    if not state.glossary.rows:
        raise SettingsError(
            "this model holds no names of features\n"
            "Give it rows to explain. Only train and fit keep names, and not under --no-names"
        )
    return state.glossary


def _explained_classes(state: LinearState, label: object) -> list[int]:
    """The class `label`; or else the positive one of two, all of more, and 0 for a quantity."""
    target = state.target
    if not isinstance(target, Classes):
        if label is not None:
            raise SettingsError("a regression has no classes")
        return [0]
    if label is None:
        return list(target.order()[-1:] if len(target) <= 2 else target.order())
    if (name := class_name(label)) not in target.names:
        raise SettingsError(f"no class {quoted(name)} among {listed(target.names)}")
    return [target.names.index(name)]


def _output_and_factor(state: LinearState, numbers: Any) -> tuple[Any, Floats]:
    """For each class's number, the output that scores it, and the score of one unit of that."""
    target = state.target
    if not isinstance(target, Classes):
        return numbers, np.full(len(numbers), 1.0 if target.is_count else target.scale)
    if state.ready_engine().settings.outputs > 1:
        return numbers, np.ones(len(numbers))
    return 0 * numbers, 2.0 * numbers - 1


def _offset(state: LinearState) -> float:
    if isinstance(target := state.target, Classes):
        return 0
    return math.log(target.scale) if target.is_count else target.centre
