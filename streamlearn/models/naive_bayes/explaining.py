"""A naive Bayes model's `Explainer`.

A row's score is the log-odds of a class against the likeliest other one. That is a sum of log
likelihood ratios, which the odds against all the others together are not.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from streamlearn._core.bayes_terms import constant_terms, terms
from streamlearn._core.name_table import numbered
from streamlearn.errors import SettingsError
from streamlearn.features.name_index import typical_value
from streamlearn.features.names import FeatureNamer, Records, listings
from streamlearn.io.block import Block, Floats
from streamlearn.models.base.explaining import Feature, Parts, best_weights
from streamlearn.models.naive_bayes.learner import BayesLearner

# Gauss-Hermite's three points, which give the mean and variance of a parabola exactly.
NODES, MASSES = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6
ROWS_TIMES_CLASSES = 4096


class BayesExplainer:
    def __init__(self, learner: BayesLearner) -> None:
        self._learner, self._encoder, self._terms = (
            learner,
            learner.encoder.frozen(),
            learner.terms(),
        )
        self.name_index = learner.name_index
        if len(self._terms.classes) < 2:
            raise SettingsError("this model has learnt one class, so there is nothing to explain")

    @property
    def has_names(self) -> bool:
        return bool(self.name_index.rows) or not self._encoder.hashing

    def see(self, block: Block) -> None:
        self._encoder.encode(block)
        if self._encoder.hashing:
            self.name_index.see(block, self._encoder.hashing, lambda: self._terms)

    def strongest(self, top: int, by: str, classes: list[int]) -> list[Feature]:
        numbers, features = self._numbers(), list[Feature]()
        named = self._in_bags(top, by)
        for output in np.flatnonzero(np.isin(self._terms.classes, classes)).tolist():
            label, found = self._learner.target.names[self._terms.classes[output]], named(output)
            for name, (weights, spreads, share) in numbers.items():
                size = spreads[output] / (1 if by == "importance" else np.sqrt(share))
                found.append((size, name, name, weights[output], spreads[output], share))
            for size, name, column, *figures in sorted(found, key=lambda f: -f[0])[:top]:
                features += [Feature(name, column, label, *map(float, figures))] * bool(size)
        order = {self._learner.target.names[number]: k for k, number in enumerate(classes)}
        return sorted(features, key=lambda feature: order[feature.label or ""])

    def _in_bags(self, top: int, by: str) -> Any:
        """A function of the output that gives each strong feature's size, names and figures."""
        if not (encoding := self._encoder.hashing):
            return lambda output: []
        namer, scorer = FeatureNamer(encoding, self.name_index.name_table), self._terms
        entries = namer.entries.copy()
        is_binary = scorer.has("bernoulli")[scorer.bags(entries)]
        entries["sum"][is_binary] = entries["squares"][is_binary] = entries["rows"][is_binary]
        spread = self.name_index.feature_std(entries)
        measure = spread if by == "importance" else typical_value(entries)
        best, weights = best_weights(entries, measure, scorer.weights, scorer.outputs, top)

        def listed(output: int) -> list[Any]:
            chosen, sizes = best[:, output], np.abs(weights[:, output])
            shares = np.minimum(entries["rows"][chosen] / self.name_index.rows, 1)
            figures = weights[:, output], sizes * spread[chosen], shares
            names = namer.names(chosen), namer.columns(chosen)
            return list(zip(sizes * measure[chosen], *names, *figures, strict=True))

        return listed

    def _numbers(self) -> dict[str, tuple[Floats, Floats, float]]:
        """For each number, by output, the slope at its mean and the spread of what it adds, were
        it distributed as the model has it; and the share of rows that have it."""
        statistics, scorer, found = self._learner.statistics, self._terms, {}
        for number, field in enumerate(self._encoder.numbers):
            weights, means, squares = statistics.moments[:, :, number].T
            if not (total := weights.sum()):
                continue
            mean, deviations = (
                weights @ means / total,
                np.sqrt(squares / np.maximum(weights, 1e-300)),
            )
            points = (means[:, None] + deviations[:, None] * NODES).ravel()
            masses = np.outer(weights / total, MASSES).ravel()
            step = np.sqrt(masses @ (points - mean) ** 2) or 1
            ends = np.array([mean - step, mean + step])
            if statistics.binary[number]:
                ends = points = np.array([0.0, 1.0])
                masses = np.array([1 - mean, mean])
            added = scorer.contrasted(terms(statistics, number, 0, np.r_[ends, points]))
            share = min(total / statistics.weights.sum(), 1)
            # A missing cell adds nothing. The unit keeps the squares finite.
            masses, unit = np.r_[masses * share, 1 - share], np.abs(added[2:]).max() or 1
            scaled = np.r_[added[2:], 0 * added[:1]] / unit
            spreads = unit * np.sqrt(np.maximum(masses @ (scaled - masses @ scaled) ** 2, 0))
            found[field.name] = (added[1] - added[0]) / (ends[1] - ends[0]), spreads, share
        return found

    def columns(self) -> dict[str, float]:
        found = dict.fromkeys(self._encoder.schema.names(), 0.0)
        if encoding := self._encoder.hashing:
            namer = FeatureNamer(encoding, self.name_index.name_table)
            ids, spreads = namer.entries["column"], self.name_index.column_stds(self._terms)
            firsts = numbered(ids)[1]
            named = zip(namer.columns(firsts), ids[firsts].tolist(), strict=True)
            found = {coding.name: 0.0 for coding in encoding.codings}
            found |= {name: spreads.get(column, 0.0) for name, column in named}
        for name, (_, each, _) in self._numbers().items():
            typical = np.hypot.reduce(each) / np.sqrt(len(each))
            found[name] = float(np.hypot(found.get(name, 0), typical))
        return found

    def parts(self, block: Block, label: int | None) -> Iterator[Parts]:
        """The names come from the rows, so the model needs none."""
        learner, encoding = self._learner, self._encoder.hashing
        if label is not None and label not in self._terms.classes:
            raise SettingsError("this model has learnt no row of that class")
        logs = learner.scores(read := self._encoder.encode(block))
        own = logs.argmax(axis=1) if label is None else np.full(len(logs), label)
        logs[np.arange(len(own)), own] = -np.inf
        rivals, step = logs.argmax(axis=1), max(ROWS_TIMES_CLASSES // self._terms.outputs, 1)
        pieces: Any = ((slice(k, k + step), None, None) for k in range(0, len(block), step))
        for some, namer, uses in listings(encoding, b"", block, step) if encoding else pieces:
            numbers, names = read.matrix[some], [field.name for field in self._encoder.numbers]
            rows, codes = np.nonzero(~np.isnan(numbers))
            added = terms(learner.statistics, codes, 0, numbers[rows, codes])
            constants = np.tile(constant_terms(learner.statistics)[-1], (len(numbers), 1))
            if namer:
                uses, values = self._distinct(uses)
                rows, codes = np.r_[rows, uses["row"]], np.r_[codes, uses["entry"] + len(names)]
                added, names = np.r_[added, self._terms.of(uses, values)], names + namer.names()
                constants += self._of_zeros(uses, len(numbers))
            pairs = np.c_[own[some], rivals[some]]
            intercepts = np.subtract(*np.take_along_axis(constants, pairs, 1).T)
            amounts = np.subtract(*np.take_along_axis(added, pairs[rows], 1).T)
            yield Parts(some.start, intercepts, own[some], rows, codes, amounts, names)

    def _distinct(self, uses: Records) -> tuple[Records, Floats]:
        """Without empty cells, and with one value for the features of a row that share a key."""
        bags, all_bags = self._terms.bags(uses), self._learner.encoder.bags
        masks, marks = np.array([(bag.missing_mask, bag.missing) for bag in all_bags]).T
        kept = uses["hash"] & masks[bags] != marks[bags]
        uses, places = uses[kept], uses["row"][kept] * np.intp(len(all_bags)) + bags[kept]
        keys = places << 32 | uses["hash"] & self._learner.statistics.mask
        _, firsts, index = np.unique(keys, return_index=True, return_inverse=True)
        return uses[firsts], np.bincount(index, uses["value"]).astype(float)

    def _of_zeros(self, uses: Records, n_rows: int) -> Floats:
        """Gaussian and Bernoulli bags score a row of zeros, from which each feature departs."""
        counts = np.tile([not bag.optional for bag in self._learner.encoder.bags], (n_rows, 1))
        counts[uses["row"], self._terms.bags(uses)] = True
        counts &= self._terms.has("gaussian") | self._terms.has("bernoulli")
        return counts @ constant_terms(self._learner.statistics)[:-1]  # type: ignore[no-any-return]
