"""When more passes no longer help."""

import math


class EarlyStopping:
    """Follows the held-out loss from pass to pass."""

    def __init__(self, patience: int, min_gain: float = 0) -> None:
        self.patience = patience  # misses in a row; 0 never stops
        self.min_gain = min_gain  # a smaller relative fall in loss is a miss, even if a new best
        self.passes = self._misses = 0
        self.best_pass = 0  # counted from 1
        self.best_loss = math.inf

    def record(self, loss: float | None) -> bool:
        """Note a pass's loss, or None if nothing was held out. True if it is the best so far."""
        self.passes += 1
        if loss is None:
            self._misses += self.best_pass > 0
            return False
        gains = loss < self.best_loss - self.min_gain * abs(loss)
        self._misses = 0 if gains else self._misses + 1
        if not loss < self.best_loss:
            return False
        self.best_pass, self.best_loss = self.passes, loss
        return True

    @property
    def should_stop(self) -> bool:
        return 0 < self.patience <= self._misses
