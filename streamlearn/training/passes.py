"""How many passes the training loop tries, and after which of them it tests."""

from collections.abc import Iterator

from streamlearn.training.early_stopping import EarlyStopping

SMALL_BYTES = 64 << 20  # of spooled rows; up to this, learning everything again costs little
MIN_GAIN = 1e-3  # the relative fall in loss that makes more passes worth their time
MOST_PASSES, PASS_BUDGET_BYTES = 20, 256 << 20  # small data gets more, as far as the budget goes


def pass_seed(seed: int, number: int) -> int:
    return seed * 1_000_003 + number


def stopping_for(n_bytes: int) -> EarlyStopping:
    """Small data is noisy and its passes are cheap, so it gets more chances."""
    return EarlyStopping(3 if n_bytes <= SMALL_BYTES else 1, MIN_GAIN)


def passes_to_test(n_bytes: int, most: int) -> Iterator[int]:
    """The passes after which to test: 1, 2, 3, 4, 6, 9, ..., as each gains less than the last."""
    most = min(max(MOST_PASSES, PASS_BUDGET_BYTES // (n_bytes + 1)), most)
    passes = 1
    while passes < most:
        yield passes
        passes += max(passes // 2, 1)
    yield most
