"""VW's progress table and closing summary."""

import math
from collections.abc import Callable
from types import SimpleNamespace

from streamlearn._core.report import ProgressTotals
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.vw.answers import Answers, Predictor
from streamlearn.vw.flags import Flags
from streamlearn.vw.model import Counters

HEADER = (
    "average  since         example        example        current        current  current\n"
    "loss     last          counter         weight          label        predict features"
)
_SUMS = ("loss", "labelled", "unlabelled", "label_sum", "rows", "features")


class Progress:
    """Counts rows, and prints one each time that their weight has grown by `interval`: a step if
    that is an int, otherwise a factor."""

    def __init__(
        self, say: Callable[[str], None], flags: Flags, predictor: Predictor, earlier: Counters
    ) -> None:
        self._say, self._predictor, self._is_quiet = say, predictor, "quiet" in flags
        self._interval: float = flags.get("progress", 2.0)
        # As in VW, a row without a label is a mistake when each class's value is predicted.
        sums = {name: getattr(earlier, name) for name in _SUMS}
        self._totals = ProgressTotals(unlabelled_loss=predictor.gives_each_class, **sums)
        self._at_last_row = self.totals()
        self._at_last_row.loss -= earlier.loss_since_last_row
        self._at_last_row.labelled = earlier.labelled_at_last_row
        self._next_weight = earlier.next_row_at or (
            self._interval if isinstance(self._interval, int) else 1.0
        )
        self._earlier_passes = earlier.passes
        self.fitting_passes = 0  # of --bfgs, which come before the one that is reported
        self._log_losses = (0.0, 0.0)
        self._has_header = self.shows_holdout = False

    def totals(self) -> SimpleNamespace:
        """The fields of sl_progress in csrc/vw/report.h."""
        return SimpleNamespace(**self._totals.fields())

    def counters(self, passes: int) -> Counters:
        now, last = self.totals(), self._at_last_row
        return Counters(
            **{name: getattr(now, name) for name in _SUMS},
            held_weight=now.holdout_weight,
            passes=self._earlier_passes + passes,
            loss_since_last_row=now.loss - last.loss,
            labelled_at_last_row=last.labelled,
            next_row_at=self._next_weight,
        )

    def add(self, answers: Answers) -> None:
        (learnt, holdout), (more_learnt, more_holdout) = self._log_losses, answers.log_losses
        self._log_losses = learnt + more_learnt, holdout + more_holdout
        row = answers.first
        while True:
            limit = math.inf if self._is_quiet else self._next_weight
            row = self._totals.add(answers.scores, row, answers.losses, limit) + 1
            if row > answers.scores.n_done:
                return
            self._print_row(*self._predictor.shown(answers, row - 1))

    def _print_row(self, label: str, prediction: str, n_features: int) -> None:
        now, last = self.totals(), self._at_last_row
        if not self._has_header:
            self._say(HEADER)
            self._has_header = True
        if self.shows_holdout:
            overall = _mean(now.holdout_loss, now.holdout_weight, "unknown")
            recent = _mean(
                now.holdout_loss - last.holdout_loss,
                now.holdout_weight - last.holdout_weight,
                "unknown",
            )
        else:
            overall = _mean(now.loss, now.labelled, "n.a.")
            recent = _mean(now.loss - last.loss, now.labelled - last.labelled, "n.a.")
        weight = now.labelled + now.unlabelled
        self._say(
            f"{overall:8.8} {recent:8.8} {now.rows:12} {weight:14.1f} {label:>14} "
            f"{prediction:>14} {n_features:8}{' h' if self.shows_holdout else ''}"
        )
        if not self.shows_holdout:  # its first "since last" then reaches back to the start
            now.holdout_loss = now.holdout_weight = 0
        is_step = isinstance(self._interval, int)
        self._next_weight = weight + self._interval if is_step else weight * self._interval
        self._at_last_row = now

    def summarise(self, settings: Settings, passes: int, loss: str | None, loss_name: str) -> None:
        """`loss` replaces the progressive loss."""
        total, passes = self.totals(), self._earlier_passes + passes
        lines: dict[str, object] = {"number of examples": total.rows}
        if (used := self.fitting_passes or passes) > 1:
            lines = {"number of examples per pass": total.rows // passes, "passes used": used}
        lines["weighted example sum"] = f"{total.labelled + total.unlabelled:.6f}"
        lines["weighted label sum"] = f"{total.label_sum if settings.outputs == 1 else 0:.6f}"
        lines["average loss"] = loss or _mean(total.loss, total.labelled, "n.a.")
        if self._predictor.gives_probabilities:
            mean = _mean(self._log_losses[loss is not None], total.labelled, "n.a.")
            if loss is not None:
                mean = f"{mean} h" if total.holdout_weight > 0 else loss
            lines["average multiclass log loss"] = mean
            if total.holdout_weight > 0:  # VW's line divides the holdout's sum by the other rows
                lines["log loss per held-out row"] = (
                    f"{self._log_losses[1] / total.holdout_weight:.6f}"
                )
        constant, its_loss = best_constant(total, settings)
        if constant is not None:
            lines["best constant"] = f"{constant:.6f}"
        if its_loss is not None and not total.many_labels:
            lines["best constant's loss"] = f"{its_loss:.6f}"
        lines["total feature number"] = total.features
        lines["loss measured as"] = loss_name
        self._say("\nfinished run\n" + "\n".join(f"{k} = {v}" for k, v in lines.items()))


def _mean(total: float, weight: float, otherwise: str) -> str:
    return f"{total / weight:.6f}" if weight > 0 else otherwise


def label_shares(total: SimpleNamespace) -> tuple[float, float, float]:
    """Of at most two labels: the lower, the higher, and the higher one's share of the weight."""
    low, high = total.low_label, total.high_label
    if low == high:  # 0 stands in for the other
        low, high = min(low, 0), max(high, 0)
    return low, high, min(max((total.label_sum / total.labelled - low) / (high - low), 0), 1)


def best_constant(total: SimpleNamespace, settings: Settings) -> tuple[float | None, float | None]:
    """The best prediction that ignores all features, and its loss, where the sums tell them."""
    if settings.outputs > 1 or total.labelled <= 0 or total.low_label == total.high_label == 0:
        return None, None
    if settings.loss in ("squared", "classic"):
        mean = total.label_sum / total.labelled
        if not total.many_labels:
            low, high, share = label_shares(total)
            return mean, share * (1 - share) * (high - low) ** 2
        return mean, max(total.label_squares / total.labelled - mean**2, 0)
    if total.many_labels or settings.loss == "poisson":
        return None, None
    low, high, share = label_shares(total)
    if settings.loss == "logistic":
        odds = math.log(share / (1 - share)) if 0 < share < 1 else 2 * share - 1
        return odds, share * math.log1p(math.exp(-odds)) + (1 - share) * math.log1p(math.exp(odds))
    if settings.loss == "hinge":
        sign = 1 if share > 0.5 else -1
        return sign, share * max(1 - sign * high, 0) + (1 - share) * max(1 - sign * low, 0)
    if settings.tau < share:
        return high, (1 - share) * (1 - settings.tau) * (high - low)
    return low, share * settings.tau * (high - low)
