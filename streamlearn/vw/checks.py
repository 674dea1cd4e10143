"""Signs that a run which VW would finish in silence did not do what its user meant."""

import math
from collections.abc import Iterator
from types import SimpleNamespace

from streamlearn._core.batch import Batch
from streamlearn.io.vw_text import TextReader
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.vw.progress import best_constant, label_shares

_ENOUGH_ROWS = 100  # to assess a model or the order of a file
_COSTLY_CROSSES = 10_000_000


class Checks:
    """Watches the first pass. Its methods yield warnings."""

    def __init__(self, settings: Settings, binary: bool, reader: TextReader) -> None:
        self._settings, self._binary, self._reader = settings, binary, reader
        self._crosses = [*settings.terms, *(pair[:2] for pair in settings.factors)]
        self._unseen = set("".join(self._crosses)) - {":"}
        self._full_names = {group: name for name, group in reader.options.copies}
        self.n_rows = self.n_features = 0

    def on_batch(self, batch: Batch) -> Iterator[str]:
        n_rows, _, n_features, _ = batch.size
        if n_rows and not self.n_rows and self._unseen:
            yield from self._shared_letters()
        if n_rows and not self.n_rows and self._settings.terms:
            order = max(map(len, self._settings.terms))
            crosses = math.comb(n_features // n_rows + order - 1, order)
            if crosses >= _COSTLY_CROSSES:
                yield f"crossing can give {crosses:,} features a row here, which is slow"
        self.n_rows, self.n_features = self.n_rows + n_rows, self.n_features + n_features
        if self._unseen:
            self._unseen -= set(batch.groups().decode("latin-1"))

    def _shared_letters(self) -> Iterator[str]:
        spaces = self._reader.sampled_namespaces()
        for letter in sorted(self._unseen):
            sharing = [_shown(space) for space in sorted(spaces) if space[0] == letter]
            if len(sharing) > 1:
                yield (
                    f"a cross names a namespace by its first letter, so {letter!r} takes all of "
                    f"{', '.join(sharing[:5])}{', ...' if len(sharing) > 5 else ''}; "
                    "to cross just one, give whole names: -q 'user|item'"
                )

    def _empty_cross(self, term: str, group: str) -> str:
        if group not in self._full_names:
            return f"the cross {term!r} made nothing: no namespace starts with {group!r}"
        spelled, name = "|".join(map(self._full_names.__getitem__, term)), self._full_names[group]
        return f"the cross {_shown(spelled)} made nothing: no namespace is named {_shown(name)}"

    def after_first_pass(self, total: SimpleNamespace, training: bool) -> Iterator[str]:
        for term in self._crosses:
            if self.n_rows and (missing := self._unseen & set(term)):
                yield self._empty_cross(term, min(missing))
        if total.labelled <= 0:
            return
        only_signs = not total.many_labels and {total.low_label, total.high_label} <= {-1, 1}
        is_hinge = self._settings.loss == "hinge" and self._settings.outputs == 1
        if not only_signs and (self._binary or is_hinge) and not self._reader.options.events:
            user = "--binary" if self._binary else "hinge loss"
            span = f"{total.low_label:g} to {total.high_label:g}"
            yield f"{user} expects the labels -1 and 1 (or 0 and 1), but they range from {span}"
        if not training:
            return
        if total.low_label == total.high_label:
            for label in {total.holdout_low_label, total.holdout_high_label} - {total.low_label}:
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


def _shown(name: str) -> str:
    return repr(name.encode("latin-1").decode(errors="replace")[:60])


def indexing_warnings(lines_misread: int) -> Iterator[str]:
    if lines_misread >= _ENOUGH_ROWS:
        yield (
            f"the first label 0 came after {lines_misread:,} lines, which were learnt as if the "
            "classes started at 1; run again with --indexing 0"
        )


def input_warnings(reader: TextReader) -> Iterator[str]:
    counts = reader.counts
    if counts["skipped_rows"]:
        yield f"bad lines skipped: {counts['skipped_rows']:,}; the first was {reader.first_skipped}"
    if counts["save_commands"]:
        yield f"save commands: {counts['save_commands']:,}; they write only -f, in a lone pass"
    if counts["missing_values"]:
        yield f"NaN values treated as missing: {counts['missing_values']:,}"
    if counts["negative_weights"]:
        yield f"rows not learnt, their importance being negative: {counts['negative_weights']:,}"
