"""When more passes no longer help."""

import math


class EarlyStopping:
    """Follows the held-out loss from pass to pass."""

    def __init__(self, patience: int) -> None:
        self.patience = patience  # passes without a new best; 0 never stops
        self.passes = 0
        self.best_pass = 0  # counted from 1
        self.best_loss = math.inf

    def record(self, loss: float | None) -> bool:
        """Note a pass's loss, or None if nothing was held out. True if it is the best so far."""
        self.passes += 1
        if loss is None or not loss < self.best_loss:
            return False
        self.best_pass, self.best_loss = self.passes, loss
        return True

    @property
    def should_stop(self) -> bool:
        return self.best_pass > 0 and 0 < self.patience <= self.passes - self.best_pass
