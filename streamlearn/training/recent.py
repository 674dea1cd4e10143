"""The metrics of the latest labelled rows."""

import math

import numpy as np

from streamlearn.io.block import Floats
from streamlearn.training.metrics import Ranking, row_losses

RECENT_ROWS = 1000
FIGURES = "loss", "baseline_loss", "auc", "accuracy", "rmse", "mean_prediction", "mean_label"


class Recent:
    """A window of rows. It keeps a few numbers for each, however many classes there are."""

    def __init__(self, size: int = RECENT_ROWS) -> None:
        self._ring, self._n_rows = np.empty((4, size)), 0
        self._n_classes = 0  # 0 for a regression

    def add(self, labels: Floats, predictions: Floats, weights: Floats) -> None:
        size = self._ring.shape[1]
        labels, predictions, weights = labels[-size:], predictions[-size:], weights[-size:]
        if not len(labels):
            return
        n_classes = predictions.shape[1] if predictions.ndim > 1 else 0
        if min(n_classes, 3) != min(self._n_classes, 3):  # earlier rows were kept in another form
            self._n_rows = 0
        self._n_classes, losses = n_classes, row_losses(labels, predictions)
        if n_classes:
            predictions = predictions[:, 1] if n_classes == 2 else predictions.argmax(axis=1)
        places = np.arange(self._n_rows, self._n_rows + len(labels)) % size
        self._ring[:, places] = labels, predictions, weights, losses
        self._n_rows += len(labels)

    def as_loss(self, mean: float) -> float:
        """Turn a mean of `row_losses` into log loss or RMSE."""
        return mean if self._n_classes else math.sqrt(mean)

    @property
    def loss(self) -> float | None:
        _, _, weights, losses = self._ring[:, : self._n_rows]
        weight = float(weights.sum())
        return self.as_loss(float((weights * losses).sum()) / weight) if weight else None

    def report(self, positive: int = 1) -> dict[str, float | None]:
        """Return each of `FIGURES`, which is None where it does not apply."""
        found: dict[str, float | None] = dict.fromkeys(FIGURES) | {"loss": self.loss}
        if found["loss"] is None:
            return found
        labels, predictions, weights, _ = self._ring[:, : self._n_rows]

        def mean(values: Floats) -> float:
            return float(np.average(values, weights=weights))

        if not self._n_classes:
            spread = mean(row_losses(labels, np.full(len(labels), mean(labels))))
            found |= {"baseline_loss": math.sqrt(spread), "rmse": found["loss"]}
        else:
            shares = np.bincount(labels.astype(np.intp), weights) / weights.sum()
            found["baseline_loss"] = abs(float((shares * np.log(shares + (shares == 0))).sum()))
            chosen = predictions > 0.5 if self._n_classes == 2 else predictions
            found["accuracy"] = mean(chosen == labels)
        if self._n_classes == 2:
            labels, predictions = (
                (labels, predictions) if positive else (1 - labels, 1 - predictions)
            )
            ranking = Ranking(len(labels))
            ranking.update(predictions, labels == 1, weights)
            found["auc"] = (ranking.result() or [None])[0]
        if self._n_classes in (0, 2):
            found |= {"mean_prediction": mean(predictions), "mean_label": mean(labels)}
        return found
