from typing import Any

VALUE_BINS: int
NEW_BIN: int
GAP_BIN: int
COLUMN_BINS: int
KNOWN_BITS: int
TEST_EVERY: int
NUMBERS: int
NAMES: int
ONLY_GAPS: int

def sampled_rows(first: int, count: int) -> Any: ...
def is_sampled(row: int) -> bool: ...

class LossTest:
    def changes(self, losses: Any) -> list[int]: ...

class ColumnTests:
    def __init__(self, profiles: Any, known: Any) -> None: ...
    def take(self, cells: Any) -> Any: ...
