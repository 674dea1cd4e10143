"""The terms of a regression table, and the units of the coefficients."""

import itertools
import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import SettingsError
from streamlearn.features.class_names import in_order
from streamlearn.features.hashing import Coding, HashingEncoder
from streamlearn.features.names import INTERCEPT
from streamlearn.features.targets import Numeric, Target
from streamlearn.io.batch_arrays import hashes_of
from streamlearn.io.block import Block, Floats
from streamlearn.messages import option, quoted
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH
from streamlearn.models.linear.solvers.design import Design
from streamlearn.models.linear.solvers.newton import collinear

MOST_TERMS = 1000
_CROSS_PRIME = 16777619  # SL_CROSS_PRIME


def _use_lbfgs() -> str:
    return f"Leave such columns out with {option('ignore')}, or use {option('optimizer', 'lbfgs')}"


class Units:
    """How the weights of standardised features and labels relate to the data's own units."""

    def __init__(self, design: Design, encoding: HashingEncoder, target: Target) -> None:
        self._offset, score, self.of_loss = 0.0, 1.0, 1.0
        if isinstance(target, Numeric) and target.is_count:
            self._offset, self.of_loss = math.log(target.scale), target.scale
        elif isinstance(target, Numeric):
            self._offset, score, self.of_loss = target.centre, target.scale, target.scale**2
        self.of_weights = np.full(len(design.slots), score)
        self._centres, self._constant = np.zeros(len(design.slots)), design.is_constant()
        numbers = [coding for coding in encoding.codings if coding.kind in ("numeric", "mixed")]
        for coding, column in zip(numbers, design.columns(c.seed for c in numbers), strict=True):
            if column >= 0 and not self._constant[column]:
                self.of_weights[column], self._centres[column] = score / coding.scale, coding.centre

    def coefficients(self, weights: Floats) -> Floats:
        converted: Floats = weights * self.of_weights
        converted[self._constant] += self._offset - (converted * self._centres).sum()
        return converted

    def variances(self, covariance: Floats, columns: NDArray[np.intp]) -> Floats:
        """Of the coefficients of `columns`, the first of which is the constant."""
        conversion = np.diag(self.of_weights[columns])
        conversion[0] -= (self.of_weights * self._centres)[columns]
        variances: Floats = ((conversion @ covariance) * conversion).sum(axis=1)
        return variances


class Term(NamedTuple):
    name: str
    hash: int


def number_terms(coding: Coding) -> list[Term]:
    missing = f"{coding.name} is missing (taken as {coding.centre:.6g})"
    return [Term(coding.name, coding.seed), Term(missing, (coding.seed + 1) % 2**32)]


def in_file_order(encoding: HashingEncoder) -> list[Coding]:
    by_name = {coding.name: coding for coding in encoding.codings}
    return [by_name[name] for name in encoding.schema.names() if name in by_name]


class Terms:
    """Gathers every level of the categorical columns, so as to leave the first of each out."""

    def __init__(self, encoding: HashingEncoder) -> None:
        for field in encoding.schema.fields:
            if field.kind not in ("numeric", "categorical", "ignored"):
                raise SettingsError(
                    "Newton's method takes a narrow table of numbers and categories, but "
                    f"{quoted(field.name)} is {field.kind}\n{_use_lbfgs()}"
                )
        self._encoding, self._codings = encoding, in_file_order(encoding)
        self._levels: dict[str, dict[str, int]] = {
            coding.name: {} for coding in self._codings if coding.kind == "categorical"
        }
        self.references: list[str] = []

    def see(self, block: Block, n_columns: int) -> None:
        """Take in a block that has been added to a design, which now has `n_columns`."""
        for coding in self._codings:
            if (levels := self._levels.get(coding.name)) is None:
                continue
            codes, names = block.categories(coding.name)
            if not levels.keys() >= set(names):
                hashes = hashes_of(HashingEncoder(self._encoding.schema, [coding]).encode(block))
                found = zip(codes.tolist(), hashes.tolist(), strict=True)
                levels |= {names[code]: hash for code, hash in found if code >= 0}
        if n_columns > MOST_TERMS:
            widest = max(self._levels, key=lambda name: len(self._levels[name]), default=None)
            cause = f"; {quoted(widest)} has the most values" if widest else ""
            raise SettingsError(
                f"Newton's method takes up to {MOST_TERMS:,} terms{cause}\n{_use_lbfgs()}"
            )

    def listed(self, design: Design, crosses: Iterable[bytes]) -> list[Term]:
        """The intercept, the columns and the crosses, as far as the design has them."""

        def present(terms: Iterable[Term]) -> list[Term]:
            distinct: dict[int, Term] = {}
            for term in terms:
                distinct.setdefault(term.hash, term)
            return list(itertools.compress(distinct.values(), design.columns(distinct) >= 0))

        terms, by_group = [Term(INTERCEPT, CONSTANT_HASH)], {}
        for coding in self._codings:
            if (levels := self._levels.get(coding.name)) is None:
                own = present(number_terms(coding))
            else:
                named = [Term(f"{coding.name}={name}", levels[name]) for name in in_order(levels)]
                missing = Term(f"{coding.name} is missing", (coding.seed + 1) % 2**32)
                reference, *own = present([*named, missing])
                self.references.append(reference.name)
            if not own:
                raise collinear(coding.name, [])
            terms += own
            by_group[coding.group] = own
        for groups in crosses:
            choices: Any = itertools.product(*(by_group[group] for group in groups))
            terms += present(reduce(_crossed, choice) for choice in choices)
        return terms


def _crossed(first: Term, second: Term) -> Term:
    return Term(f"{first.name} * {second.name}", first.hash * _CROSS_PRIME % 2**32 ^ second.hash)
