"""VW's progress table and closing summary."""

import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from streamlearn._core.linear import Scores
from streamlearn._core.report import Tally
from streamlearn.models.sgd import Settings

HEADER = (
    "average  since         example        example        current        current  current\n"
    "loss     last          counter         weight          label        predict features"
)


class Progress:
    """Counts rows, and prints one each time that their weight has doubled."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._tally = Tally()
        self._at_last_row = self.figures()
        self._next_weight = 1.0
        self.shows_holdout = False

    def figures(self) -> SimpleNamespace:
        """The fields of sl_tally in csrc/report.h."""
        return SimpleNamespace(**self._tally.figures())

    def add(self, scores: Scores, predictions: Any, losses: Any) -> None:
        row = -1
        while (row := self._tally.add(scores, losses, row + 1, self._next_weight)) < len(losses):
            self._print_row(
                scores.batch.row(row)["label"], predictions[row], scores.n_features[row]
            )

    def _print_row(self, label: float, prediction: float, n_features: int) -> None:
        now, last = self.figures(), self._at_last_row
        if not last.rows:
            self._say(HEADER)
        if self.shows_holdout:
            overall = _mean(now.held_loss, now.held_weight, "unknown")
            recent = _mean(
                now.held_loss - last.held_loss, now.held_weight - last.held_weight, "unknown"
            )
        else:
            overall = _mean(now.loss, now.labelled, "n.a.")
            recent = _mean(now.loss - last.loss, now.labelled - last.labelled, "n.a.")
        weight = now.labelled + now.unlabelled
        shown_label = "unknown" if math.isnan(label) else f"{label:.4f}"
        self._say(
            f"{overall:8.8} {recent:8.8} {now.rows:12} {weight:14.1f} {shown_label:>14} "
            f"{prediction:14.4f} {n_features:8}{' h' * self.shows_holdout}"
        )
        if not self.shows_holdout:  # its first "since last" then reaches back to the start
            now.held_loss = now.held_weight = 0
        self._at_last_row, self._next_weight = now, 2 * weight

    def summarise(self, settings: Settings, passes: int, loss: str | None, loss_name: str) -> None:
        """`loss` replaces the progressive loss."""
        total = self.figures()
        lines: dict[str, object] = {"number of examples": total.rows}
        if passes > 1:
            lines = {"number of examples per pass": total.rows // passes, "passes used": passes}
        lines["weighted example sum"] = f"{total.labelled + total.unlabelled:.6f}"
        lines["weighted label sum"] = f"{total.label_sum:.6f}"
        lines["average loss"] = loss or _mean(total.loss, total.labelled, "n.a.")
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
    if total.labelled <= 0 or total.low_label == total.high_label == 0:
        return None, None
    if settings.loss in ("squared", "classic"):
        mean = total.label_sum / total.labelled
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
