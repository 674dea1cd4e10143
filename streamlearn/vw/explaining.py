"""The parts of a VW model's raw score. The names come from the rows, as the model keeps none."""

from collections.abc import Iterator

import numpy as np

from streamlearn._core.linear import Crossing
from streamlearn._core.names import NamedBatch
from streamlearn.errors import SettingsError
from streamlearn.features.crosses import resolve_terms
from streamlearn.io.batch_arrays import rows_of
from streamlearn.messages import listed, quoted
from streamlearn.models.base.explaining import Contributions, Parts, ranked
from streamlearn.models.linear.sgd.engine import CONSTANT_HASH, Settings
from streamlearn.models.linear.sgd.weights import Weights
from streamlearn.vw.answers import Answers
from streamlearn.vw.model import Model

FEATURES_AT_ONCE = 1 << 16
BASE, FACTORS = "(base)", "(factors)"


def contributions(
    model: Model, classes: list[str], answers: Answers, top: int | None, label: object
) -> Iterator[Contributions]:
    """`classes` are those of --oaa. Rows are counted from the start of their batch."""
    scores, engine = answers.scores, model.engine
    batch, scorer, first = scores.batch, Weights(engine), answers.first
    assert isinstance(batch, NamedBatch)
    if label is not None and str(label) not in classes:
        among = f"among {listed(classes)}" if classes else "in a model without --oaa"
        raise SettingsError(f"no class {quoted(str(label))} {among}")
    outputs = np.zeros(len(batch), np.intp)
    if classes:
        outputs[first : scores.n_done] = (
            answers.predictions[first : scores.n_done]
            if label is None
            else classes.index(str(label))
        )
    raw = np.asarray(scores.raw).reshape(-1, scorer.outputs)
    crossing = _listing(engine.settings, batch)
    bases = np.zeros(len(batch), np.float32) if classes else rows_of(batch)["base"]
    while first < scores.n_done:
        found, size, end = [], 0, first
        while end < scores.n_done and size * scorer.outputs < FEATURES_AT_ONCE:
            found.append(batch.features(crossing, end))
            size, end = size + len(found[-1][0]) + 1, end + 1
        rows = np.repeat(np.arange(end - first), [len(names) for names, _, _ in found])
        hashes, values = (np.concatenate([np.asarray(f[k]) for f in found]) for k in (1, 2))
        labels, each = outputs[first:end], np.arange(end - first)
        products = scorer.of(hashes)[np.arange(len(rows)), labels[rows]] * values.astype(float)
        numbers = {b"Constant": 0, BASE.encode(): 1, FACTORS.encode(): 2}
        spelt = (name for names, _, _ in found for name in names)
        codes = np.array([numbers.setdefault(name, len(numbers)) for name in spelt], np.intp)
        is_constant = (codes == 0) & (hashes == CONSTANT_HASH)
        intercepts = np.bincount(rows, products * is_constant, len(each)).astype(float)
        extras = [(1, bases[first:end])]
        if engine.settings.factors:  # which are products, so they stay together
            linear = np.bincount(rows, products, len(each)) + bases[first:end]
            extras.append((2, raw[first + each, labels] - linear))
        parts = [(rows[~is_constant], codes[~is_constant], products[~is_constant])]
        parts += [(each[a != 0], np.full(np.count_nonzero(a), c), a[a != 0]) for c, a in extras]
        names = [name.decode(errors="replace") for name in numbers]
        rows, codes, products = map(np.concatenate, zip(*parts, strict=True))
        yield ranked(Parts(first, intercepts, labels, rows, codes, products, names), top)
        first = end


def _listing(settings: Settings, batch: NamedBatch) -> Crossing:
    """--audit lists the features of --ignore_linear, which add nothing. As copies, they are not."""
    given = [term.encode("latin-1") for term in settings.terms]
    terms = resolve_terms(given, batch.groups(), settings.duplicate_terms)
    unscored = (settings.copies + settings.crossed_only).encode("latin-1")
    return Crossing(terms, settings.constant, settings.permutations, b"", unscored)
