"""What is to be predicted: one of some classes, or a quantity."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.values import MAX_WEIGHT
from streamlearn.errors import DataError, SettingsError
from streamlearn.io import column_names
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.labels import NUMBER, class_name
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.text import folded, listed, quoted

MAX_CLASSES = 10_000
MOST_SINGLE_ARRIVALS = 100  # as a linear model copies its weights for each
MOST_NUMBERED_CLASSES = 20


def label_of(sample: Sample, label: str | None) -> str:
    """The label's column: the one given, or else the one named "label"."""
    if label is None and "label" not in map(folded, sample.names):
        raise SettingsError(
            f"say which column to predict with --label; there are {listed(sample.names, 30)}"
        )
    return sample.resolve(str(label or "label"))


def suggests_classes(sample: Sample, label: str) -> bool:
    """Whether labels are names, or a few whole numbers that recur."""
    numbers = sample.numbers(label)
    numbers = numbers[~np.isnan(numbers)]
    finite = numbers[np.isfinite(numbers)]
    distinct = len(set(finite.tolist()))
    if 2 * len(finite) <= len(numbers):
        return True
    if (finite != np.rint(finite)).any():
        return False
    if distinct <= 2 or column_names.suggests_class(label):
        return True
    return distinct <= MOST_NUMBERED_CLASSES and 3 * distinct <= len(finite)


def rename_classes(source: Source, label: str, relabel: Mapping[Any, Any]) -> None:
    """From now on, the source gives each label in `relabel` its new name."""
    new_names = {class_name(old): class_name(new) for old, new in relabel.items()}
    source.renamers[folded(label)] = lambda name: new_names.get(class_name(name), name)


def in_order(names: Iterable[str]) -> list[str]:
    """Numbers by value, or else names by spelling. Of two, the second is the positive class."""
    names = sorted(names)
    return sorted(names, key=float) if all(map(NUMBER.fullmatch, names)) else names


def twins(names: Iterable[str], n_accepted: int = 0) -> tuple[str, str] | None:
    """Two spellings of a word, as "Yes" and "yes." are, of which the later is not among the first
    `n_accepted`. Codes such as "a" and "A" are no words."""
    firsts: dict[str, str] = {}
    for number, name in enumerate(names):
        word = name.removesuffix(".").casefold()
        word = {"1": "true", "0": "false"}.get(word, word)
        is_twin = (len(word) > 2 or word == "no") and firsts.setdefault(word, name) != name
        if is_twin and number >= n_accepted:
            return firsts[word], name
    return None


class Classes:
    """Class names, numbered as they come, so that a late class never renumbers the others."""

    def __init__(self, names: Iterable[str] = (), counts: Sequence[float] = ()) -> None:
        self.names = list(names)
        self.counts = np.array(counts or [0.0] * len(self.names), float)  # of rows learnt from
        numbers = {name: number for number, name in enumerate(self.names)}
        # A saved model's names may have their accents apart, which `class_name` joins.
        self._numbers = {normalize("NFC", name): n for name, n in numbers.items()} | numbers

    def __len__(self) -> int:
        return len(self.names)

    def order(self) -> list[int]:
        """The classes' numbers, in the order in which users see them."""
        return [self._numbers[name] for name in in_order(self.names)]

    def values(self) -> NDArray[Any]:
        """The classes in that order: integers or booleans if they all are, or else strings."""
        names = in_order(self.names)
        if set(names) <= {"false", "true"}:
            return np.array([name == "true" for name in names])
        are_whole = all(NUMBER.fullmatch(name) and "." not in name for name in names)
        return np.array(list(map(int, names))) if are_whole else np.array(names, object)

    def add(self, names: Iterable[str], source: str) -> None:
        new = [name for name in dict.fromkeys(map(class_name, names)) if name not in self._numbers]
        if len(self) + len(new) > MAX_CLASSES:
            raise DataError(
                f"{source}: the label has more than {MAX_CLASSES:,} classes, such as "
                f"{listed(new[:3])}. If it is a quantity, pass --task regress"
            )
        if new:
            self._numbers |= {name: number for number, name in enumerate(new, len(self))}
            self.counts = np.append(self.counts, np.zeros(len(new)))
            self.names += new

    def count(self, numbers: NDArray[Any], weights: NDArray[Any]) -> None:
        self.counts += np.bincount(numbers.astype(np.intp), weights, len(self))

    def numbered(self, codes: NDArray[np.int32], names: Sequence[str]) -> Floats:
        """Each row's class, given `Block.categories`: NaN for no label, -1 for an unknown one."""
        numbers = [self._numbers.get(class_name(name), -1) for name in names]
        return np.array([*numbers, np.nan])[codes]

    def arrivals(self, codes: NDArray[np.int32], names: list[str]) -> dict[int, list[str]]:
        """The new classes by the row at which they join: their first, as they would one row at a
        time. Too many for that all join at the start."""
        new = [code for code, name in enumerate(names) if class_name(name) not in self._numbers]
        if new and len(self) + len(new) > MOST_SINGLE_ARRIVALS:
            return {0: names}
        return {int((codes == code).argmax()): [names[code]] for code in new}

    def known(self, block: Block, label: str) -> Floats:
        """Each row's class. A label that is not among the classes makes its row bad."""
        codes, names = block.categories(label)
        numbers = self.numbered(codes, names)
        return numbers[block.reject(numbers < 0, lambda row: self._unknown(names[codes[row]]))]

    def _unknown(self, name: str) -> str:
        close = get_close_matches(name.lower(), [known.lower() for known in self.names], n=1)
        meant = [known for known in self.names if known.lower() in close]
        return (
            f"the model has never seen the label {quoted(name)}; it knows "
            f"{listed(in_order(self.names))}\n"
            + (f"If it means {quoted(meant[0])}, say so" if meant else "Rename it")
            + " with --relabel FROM TO"
        )


def row_weights(block: Block, weight: str) -> Floats:
    """Each row's importance; an empty cell is 1. Bad rows leave the block."""
    weights = np.nan_to_num(block.numbers(weight), nan=1)
    why = f"a weight must be from 0 to {MAX_WEIGHT:g}, but column {quoted(weight)} has"
    bad = (weights < 0) | (weights > MAX_WEIGHT)
    return weights[block.reject(bad, lambda row: f"{why} {weights[row]:g}\nCorrect the cell")]


def table_weights(block: Block, weight: str | None, required: bool) -> Floats:
    """As `row_weights`, but by row of the block's table, so that they hold while bad rows leave.

    Unless the column is `required`, a block that lacks it has weights of 1.
    """
    weights = np.ones(block.table.height)
    if weight and (required or block.header.find(weight) is not None):
        found = row_weights(block, weight)
        weights[block.rows] = found
    return weights


def sampled_classes(sample: Sample, label: str, source: str) -> Classes:
    counts = sample.counts(label)
    if len(counts) > max(0.9 * counts.total(), 100):
        raise DataError(
            f"{source}: nearly every row has its own {quoted(label)}, such as "
            f"{listed(list(counts)[:3])}, so these are not classes. Is it the right --label?"
        )
    classes = Classes()
    classes.add(in_order(map(class_name, counts)), source)
    return classes


def usual_weight(sample: Sample, column: str | None) -> float:
    """Learning rates suit weights of about 1, so other units are measured by this."""
    weights = sample.numbers(column) if column else np.zeros(0)
    weights = weights[np.isfinite(weights) & (weights > 0)]
    return float(np.clip(np.median(weights), 1e-30, 1e30)) if len(weights) else 1.0


def weighty(sample: Sample, weight: str | None) -> Sample:
    """Without the rows of weight 0, which must not set a scale."""
    blocks = [block.part(0, len(block)) for block in sample.blocks]
    for block in blocks:
        if weight and block.header.find(weight) is not None:
            found = row_weights(block, weight)
            block.rows = block.rows[found > 0]
    if not 0 < sum(map(len, blocks)) < len(sample):
        return sample
    return Sample([block for block in blocks if len(block)], sample.is_start)


def outputs_for(n_classes: int) -> int:
    """Two classes share one output; more get one each."""
    return n_classes if n_classes > 2 else 1


def no_labelled_rows(source: Any, has_labels: bool = False) -> DataError:
    """The source may be on a cluster. With `has_labels`, it was weights that its rows lacked."""
    skipped = source.first_skipped
    cause = f" that is not bad, as this one is: {skipped}" if skipped else ""
    lack = "a label and a weight" if has_labels else "a label"
    return DataError(f"{source.name}: it has no row with {lack}{cause}")
