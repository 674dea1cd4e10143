"""Signs that a run which VW would finish in silence did not do what its user meant."""

import math
from collections.abc import Iterator
from types import SimpleNamespace

from streamlearn._core.batch import Batch
from streamlearn.data.vw_text import TextReader
from streamlearn.models.sgd import Settings
from streamlearn.vw.progress import best_constant, label_shares

_ENOUGH_ROWS = 100  # to judge a model or the order of a file
_COSTLY_CROSSES = 10_000_000


class Checks:
    """Watches the first pass. Its methods yield warnings."""

    def __init__(self, settings: Settings, binary: bool) -> None:
        self._settings, self._binary = settings, binary
        self._unseen = set("".join(settings.terms)) - {":"}
        self.n_rows = self.n_features = 0

    def on_batch(self, batch: Batch) -> Iterator[str]:
        n_rows, _, n_features, _ = batch.size
        if n_rows and not self.n_rows and self._settings.terms:
            order = max(map(len, self._settings.terms))
            crosses = math.comb(n_features // n_rows + order - 1, order)
            if crosses >= _COSTLY_CROSSES:
                yield f"crossing can give {crosses:,} features a row here, which is slow"
        self.n_rows, self.n_features = self.n_rows + n_rows, self.n_features + n_features
        if self._unseen:
            self._unseen -= set(batch.groups().decode("latin-1"))

    def after_first_pass(self, total: SimpleNamespace, training: bool) -> Iterator[str]:
        for term in self._settings.terms:
            if self.n_rows and (missing := self._unseen & set(term)):
                yield f"the cross {term!r} made nothing: no namespace starts with {min(missing)!r}"
        if total.labelled <= 0:
            return
        only_signs = not total.many_labels and {total.low_label, total.high_label} <= {-1, 1}
        if not only_signs and (self._binary or self._settings.loss == "hinge"):
            user = "--binary" if self._binary else "hinge loss"
            span = f"{total.low_label:g} to {total.high_label:g}"
            yield f"{user} expects the labels -1 and 1 (or 0 and 1), but they range from {span}"
        if not training:
            return
        if total.low_label == total.high_label:
            for label in {total.held_low_label, total.held_high_label} - {total.low_label}:
                if math.isfinite(label):
                    yield (
                        f"the label {label:g} occurs only in held-out lines, so it is never "
                        "learnt; shuffle the file, or change --holdout_period"
                    )
        elif total.rows >= _ENOUGH_ROWS and not (total.rises and total.falls):
            yield (
                "the input is sorted by label, so the model favours the last one and its loss "
                "looks too good; shuffle the lines, or use `streamlearn train`, which does"
            )

    def at_end(self, total: SimpleNamespace, loss: float) -> Iterator[str]:
        if self.n_rows < _ENOUGH_ROWS or total.labelled <= 0 or total.low_label == total.high_label:
            return
        baseline = best_constant(total, self._settings)[1]
        if self._binary:
            share = label_shares(total)[2]
            baseline = None if total.many_labels else min(share, 1 - share)
        if baseline is not None and loss > 1.1 * baseline:
            yield (
                f"the model is worse than a constant (loss {loss:.6g} against {baseline:.6g}); "
                "scale the values and labels, change -l, or use `streamlearn train`, which scales"
            )


def input_warnings(reader: TextReader) -> Iterator[str]:
    counts = reader.counts
    if counts["skipped_rows"]:
        yield f"bad lines skipped: {counts['skipped_rows']:,}; the first was {reader.first_skipped}"
    if counts["missing_values"]:
        yield f"NaN values treated as missing: {counts['missing_values']:,}"
    if counts["negative_weights"]:
        yield f"rows not learnt, their importance being negative: {counts['negative_weights']:,}"
