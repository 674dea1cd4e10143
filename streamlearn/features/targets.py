"""Targets say what is predicted: one of some classes, a number, or nothing at all."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from typing import Any, Self
from unicodedata import normalize

import numpy as np
from msgspec import Struct, convert
from numpy.typing import NDArray

from streamlearn._core.cells import is_missing
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.features.class_names import (
    Sides,
    in_order,
    positive_among,
    positive_by_name,
)
from streamlearn.features.hashing import centre_and_scale
from streamlearn.features.inference import has_versions
from streamlearn.features.online import N_MOMENTS, restored_moments
from streamlearn.io import column_names
from streamlearn.io.block import AS_WRITTEN, Block, Floats, Rule
from streamlearn.io.memory.labels import NUMBER, class_name
from streamlearn.io.output import Coded, Column
from streamlearn.io.schema import Sample
from streamlearn.io.source import BLOCK_ROWS
from streamlearn.messages import either, folded, listed, option, quoted
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import NonNegative

MAX_CLASSES = 10_000
MOST_SINGLE_ARRIVALS = 100  # as a linear model copies its weights for each
MOST_NUMBERED_CLASSES = 20
MAX_LABEL = 1e15  # in units of the labels' standard deviation
SCORES_PER_BLOCK = 1 << 19


def label_of(sample: Sample, label: str | None) -> str:
    """The label's column: the one given, or else the one named "label"."""
    if label is None and "label" not in map(folded, sample.names):
        raise SettingsError(
            f"say which column to predict with {option('label')}; "
            f"there are {listed(sample.names, 30)}"
        )
    return sample.resolve(str(label or "label"))


def suggests_classes(sample: Sample, label: str) -> bool:
    """Whether labels are names, or a few whole numbers that recur."""
    numbers = sample.numbers(label)
    numbers = numbers[~np.isnan(numbers)]
    finite = numbers[np.isfinite(numbers)]
    counts = np.unique(finite, return_counts=True)[1]
    distinct = len(counts)
    if 2 * len(finite) <= len(numbers) or sample.declared_kind(label) == "category":
        return True
    if sample.style(label).rules & Rule.TRAILING_ZEROS and has_versions(sample.counts(label)):
        return True
    if (finite != np.rint(finite)).any():
        return False
    if distinct <= 2 or column_names.suggests_class(label):
        return True
    # Amounts that are mostly zero have few values too, but most of those come only once.
    recur = 3 * distinct <= len(finite) and 2 * np.count_nonzero(counts == 1) <= distinct
    return distinct <= MOST_NUMBERED_CLASSES and bool(recur)


def outputs_for(n_classes: int) -> int:
    """Two classes share one output, and more get one each."""
    return n_classes if n_classes > 2 else 1


def regress_instead() -> str:
    return either(python="use a regressor", command="pass --task regress")


class Target:
    """The base of targets. As it stands, it is that of a learner without labels, such as k-means.

    Attributes
    ----------
    names : list of str
        Of the classes, by their numbers.
    labels : dict
        By a class's name, the label that the user gave for it in Python, where there was one.
    sides : Sides
    is_closed : bool
        Whether a label that is not yet a class makes its row bad. It is not saved.
    """

    def __init__(self) -> None:
        self.names: list[str] = []
        self.labels: dict[str, Any] = {}
        self.sides, self.is_closed = Sides(), False

    @property
    def n_classes(self) -> int:
        return len(self.names)

    @property
    def n_outputs(self) -> int:
        return outputs_for(self.n_classes)

    @property
    def positive(self) -> int:
        """The number of the positive class, if there are two.

        It is the one that was set, or else that the names tell, or else the rarer in the sample,
        or else the later in sorted order.
        """
        if self.n_classes != 2:
            return 1
        if self.sides.positive in self.names:
            return self.names.index(self.sides.positive)
        rarer = [name for name in in_order(self.names) if name != self.sides.commonest][-1]
        return self.names.index(positive_by_name(self.names) or rarer)

    @property
    def positive_name(self) -> str | None:
        return self.names[self.positive] if self.n_classes == 2 else None

    def set_positive(self, label: object) -> None:
        """Make this the positive class. It may be yet to come, if only one is known."""
        name = class_name(label)
        if self.n_classes != 1:
            name = self.names[positive_among(self.names, label)]
        self.sides = self.sides._replace(positive=name)

    @property
    def block_rows(self) -> int:
        """Few enough rows for a score per row and class to stay small."""
        return min(BLOCK_ROWS, SCORES_PER_BLOCK // max(self.n_classes, 1))

    def read(self, block: Block, label: str | None, is_test: bool) -> Callable[[], Any]:
        """Remove the rows whose label is bad. Returns a call that gives the labels of the rows
        that are left by then, in the form that the next four methods take."""
        return lambda: np.zeros(len(block))

    def check(self, labels: Any) -> None:
        """Raise if a label that did not come through `read` is out of range."""

    def class_names(self, labels: Any) -> list[str]:
        return []

    def arrivals(self, labels: Any) -> dict[int, list[str]]:
        """Return the new classes, by the row at which they join."""
        return {}

    def numbers(self, labels: Any) -> Floats:
        """Return each row's class number or value, or NaN if it has no label."""
        return labels  # type: ignore[no-any-return]

    def scaled(self, numbers: Floats) -> Floats:
        """Return the labels as a batch holds them."""
        return numbers

    def truth(self, scaled: Any) -> Floats:
        """Undo `scaled`."""
        return scaled.astype(float)  # type: ignore[no-any-return]

    def add(self, names: Iterable[str], source: str) -> None:
        """Add the classes that are new. `source` is for messages."""

    def count(self, scaled: Any, weights: Any) -> None:
        """Add the labels of a batch to the target's totals."""

    def reset_counts(self) -> None:
        """Undo every `count`."""

    def order(self) -> list[int]:
        """Return the classes' numbers, in the order in which the commands show them."""
        return []

    def ranking(self) -> tuple[list[int], list[Any]]:
        """Return the classes' numbers and labels, in the order of `classes_`."""
        return [], []

    def known_labels(self) -> dict[str, Any]:
        """Return `labels`, without those that came only with bad rows."""
        return {name: self.labels[name] for name in self.names if name in self.labels}

    def columns(self, predictions: Any) -> dict[str, Column]:
        """Return the columns that `streamlearn predict` writes."""
        return {"prediction": predictions}

    def blank(self) -> Self:
        """Return a target that reads labels as this one does, and has counted none."""
        return type(self)()

    def get_state(self) -> dict[str, Any]:
        """Return its entries in a model file, from which `load_target` rebuilds it."""
        return {}


class Numeric(Target):
    """A number. Batches hold (label - centre) / scale, so that any scale is learnt alike."""

    def __init__(self, centre: float, scale: float, is_count: bool = False) -> None:
        super().__init__()
        self._centre, self._scale = centre, scale
        self.is_count = is_count  # then it cannot be negative
        self.sums = np.zeros(3)  # of w, w y and w y², over the scaled labels that were counted

    @property
    def centre(self) -> float:
        return self._centre

    @property
    def scale(self) -> float:
        return self._scale

    def out_of_range(self, labels: Floats) -> NDArray[np.bool_]:
        is_far = np.abs(labels - self.centre) > MAX_LABEL * self.scale
        return is_far | ((labels < 0) & self.is_count)

    def read(self, block: Block, label: str | None, is_test: bool) -> Callable[[], Floats]:
        by_table_row, found = np.empty(block.table.height), block.numbers(label or "")
        by_table_row[block.rows] = found
        why = f"in column {quoted(label or '')} is out of range for this model\nCorrect the cell"
        block.reject(self.out_of_range(found), lambda row: f"the label {found[row]:g} {why}")
        return lambda: by_table_row[block.rows]

    def check(self, labels: Floats) -> None:
        if (is_bad := self.out_of_range(labels)).any():
            raise BadRowError(f"the label {labels[is_bad][0]:g} is out of range for this model")

    def scaled(self, numbers: Floats) -> Floats:
        return (numbers - self.centre) / self.scale

    def truth(self, scaled: Any) -> Floats:
        return scaled.astype(float) * self.scale + self.centre  # type: ignore[no-any-return]

    def count(self, scaled: Any, weights: Any) -> None:
        known = ~np.isnan(scaled)
        y, w = scaled[known].astype(float), weights[known].astype(float)
        add_label_sums(self.sums, y, w)

    def reset_counts(self) -> None:
        self.sums[:] = 0

    def blank(self) -> Self:
        return type(self)(self.centre, self.scale, self.is_count)

    def get_state(self) -> dict[str, Any]:
        scaling = {"centre": self.centre, "scale": self.scale, "is_count": self.is_count}
        return {"quantity": scaling, "label_sums": self.sums.tolist()}


class RunningNumeric(Numeric):
    """A number whose centre and scale are running moments, as there was no sample to give them.

    Compiled code updates `moments`, which is `sl_moments` of csrc/features/moments.h.
    """

    def __init__(self, is_count: bool = False, moments: Floats | None = None) -> None:
        super().__init__(0.0, 1.0, is_count)
        self.moments = np.zeros(N_MOMENTS) if moments is None else moments

    @property
    def centre(self) -> float:
        return 0.0 if self.is_count else float(self.moments[1])

    @property
    def scale(self) -> float:
        return (
            float(self.moments[1]) or 1e-9 if self.is_count else math.sqrt(self.moments[2]) or 1.0
        )

    def out_of_range(self, labels: Floats) -> NDArray[np.bool_]:
        return (np.abs(labels) >= 1e150) | ((labels < 0) & self.is_count)

    def blank(self) -> Self:
        return type(self)(self.is_count)

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"label_moments": self.moments.tolist()}


class Classes(Target):
    """Class names, numbered as they come, so that a late class never renumbers the others.

    Labels are read as a pair: a code for each row, or -1 if it has none, and a name for each code.
    """

    def __init__(self, names: Iterable[str] = (), counts: Sequence[float] = ()) -> None:
        super().__init__()
        self.names = list(names)
        self.counts = np.array(counts or [0.0] * len(self.names), float)  # of rows learnt from
        numbers = {name: number for number, name in enumerate(self.names)}
        # A saved model's names may have their accents apart, which `class_name` joins.
        self._numbers = {normalize("NFC", name): n for name, n in numbers.items()} | numbers
        self._rules = _rules_for(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def order(self) -> list[int]:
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
                f"{listed(new[:3])}. If it is a quantity, {regress_instead()}"
            )
        if new and len(self) == 1 and self.sides.positive:
            positive_among([*self.names, *new], self.sides.positive)
        if new:
            self._numbers |= {name: number for number, name in enumerate(new, len(self))}
            self.counts = np.append(self.counts, np.zeros(len(new)))
            self.names += new
            self._rules |= _rules_for(new)

    def count(self, scaled: Any, weights: Any) -> None:
        if (is_unknown := np.isnan(scaled)).any():
            scaled, weights = scaled[~is_unknown], weights[~is_unknown]
        self.counts += np.bincount(scaled.astype(np.intp), weights, len(self))

    def reset_counts(self) -> None:
        self.counts[:] = 0

    def read(self, block: Block, label: str | None, is_test: bool) -> Callable[[], Any]:
        # This also reports the column's absence before any bad row.
        block.set_rules(label or "", self._rules, keeps_own=not is_test)
        if is_test or self.is_closed:
            self.known(block, label or "")
        return lambda: block.categories(label or "")

    def class_names(self, labels: Any) -> list[str]:
        return labels[1]  # type: ignore[no-any-return]

    def numbers(self, labels: Any) -> Floats:
        return self.numbered(*labels)

    def ranking(self) -> tuple[list[int], list[Any]]:
        order = self.order()
        typed = zip(order, self.values().tolist(), strict=True)
        labels = {number: self.labels.get(self.names[number], value) for number, value in typed}
        if all(isinstance(label, str) for label in labels.values()):
            order = sorted(order, key=labels.__getitem__)
        return order, [labels[number] for number in order]

    def columns(self, predictions: Floats) -> dict[str, Column]:
        order = self.order()
        names, probabilities = [self.names[number] for number in order], predictions[:, order]
        chosen = Coded(probabilities.argmax(axis=1), names)
        each = zip(names, probabilities.astype(np.float32).T, strict=True)
        return {"prediction": chosen, **{f"p_{name}": column for name, column in each}}

    def blank(self) -> Self:
        blank = type(self)(self.names)
        blank.sides = self.sides
        return blank

    def get_state(self) -> dict[str, Any]:
        return {"classes": {"names": self.names, "counts": self.counts.tolist()}}

    def numbered(self, codes: NDArray[np.int32], names: Sequence[str]) -> Floats:
        """Each row's class, given `Block.categories`: NaN for no label, -1 for an unknown one."""
        numbers = [self._numbers.get(class_name(name), -1) for name in names]
        return np.array([*numbers, np.nan])[codes]

    def arrivals(self, labels: Any) -> dict[int, list[str]]:
        """A class joins at its first row. If there are too many for that, all join at the start."""
        codes, names = labels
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
            + either(python=" with relabel={FROM: TO}", command=" with --relabel FROM TO")
        )


class _SavedClasses(Struct):
    names: list[str]
    counts: list[NonNegative]

    def __post_init__(self) -> None:
        require_valid(len(set(self.names)) == len(self.names) == len(self.counts), "classes")


class _SavedNumeric(Struct):
    centre: float
    scale: NonNegative
    is_count: bool = False


def _rules_for(names: list[str]) -> int:
    """Return the rules by which a column gives these names as they are, such as NA and 3.10."""
    has_marks = any(map(is_missing, names))
    has_zeros = any(name.endswith("0") and "." in name and NUMBER.fullmatch(name) for name in names)
    return int(Rule.MARKS_AS_NAMES * has_marks | Rule.TRAILING_ZEROS * has_zeros)


def load_target(about: dict[str, Any]) -> Target:
    """Rebuild a target from the entries that its `get_state` gave."""
    if "classes" in about:
        require_valid("quantity" not in about, "target")
        convert(about["classes"], _SavedClasses)
        return Classes(**about["classes"])
    if "quantity" not in about:
        return Target()
    convert(about["quantity"], _SavedNumeric)
    target = Numeric(**about["quantity"])
    if "label_moments" in about:
        moments = convert(about["label_moments"], list[float])
        require_valid(len(moments) in (3, N_MOMENTS) and moments[2] >= 0, "label_moments")
        target = RunningNumeric(target.is_count, restored_moments(moments))
    target.sums += about.get("label_sums", 0)
    return target


def add_label_sums(sums: Floats, y: Any, w: Any) -> None:
    """Add w, w y and w y² to `sums` row by row, so that where blocks end changes no digit."""
    terms = np.column_stack([sums, [w, w * y, w * y * y]])
    sums[:] = terms.cumsum(axis=1, out=terms)[:, -1]


def sampled_numeric(sample: Sample, label: str, is_count: bool = False) -> Numeric:
    """Return a target that standardises the label, or that divides a count by its mean."""
    values = sample.numbers(label)
    values = values[np.isfinite(values)]
    centre, scale = centre_and_scale(values) if len(values) else (0.0, 1.0)
    return Numeric(0.0, centre if centre > 0 else 1.0, True) if is_count else Numeric(centre, scale)


def anchored_numeric(sample: Sample, label: str) -> Numeric:
    """Return a target that is centred on the first label, however the rows come in batches.

    It suits a learner that remembers labels, under which a running centre would move.
    """
    values = sample.numbers(label)
    usable = values[np.abs(values) <= MAX_LABEL]
    return Numeric(float(usable[0]) if len(usable) else 0.0, 1.0)


def sampled_classes(
    sample: Sample, label: str, source: str, as_written: bool = False, only: Sequence[str] = ()
) -> Classes:
    """With `as_written`, any cell that is not empty is a class, even NA.

    If there are names in `only`, the sample's other labels are left out.
    """
    for block in sample.blocks:
        if as_written and block.header.find(label) is not None:
            block.set_rules(label, AS_WRITTEN)
    counts = sample.counts(label)
    if only:
        counts = Counter({name: n for name, n in counts.items() if class_name(name) in only})
    if len(counts) > max(0.9 * counts.total(), 100):
        raise DataError(
            f"{source}: nearly every row has its own {quoted(label)}, such as "
            f"{listed(list(counts)[:3])}, so these are not classes. "
            f"Is it the right {option('label')}?"
        )
    classes = Classes()
    classes.add(in_order(only or map(class_name, counts)), source)
    if counts:  # of equals, the first in sorted order
        classes.sides = Sides(commonest=class_name(max(in_order(counts), key=counts.__getitem__)))
    return classes


def no_labelled_rows(
    source: Any, has_labels: bool = False, is_supervised: bool = True
) -> DataError:
    """The source may be on a cluster. With `has_labels`, it was weights that its rows lacked."""
    skipped = source.first_skipped
    cause = f" that is not bad, as this one is: {skipped}" if skipped else ""
    lack = "a label and a weight" if has_labels else "a label"
    lack = lack if is_supervised else "a value and a weight above zero"
    return DataError(f"{source.name}: it has no row with {lack}{cause}")
