from collections.abc import Sequence

from streamlearn._core.linear import Learner
from streamlearn._core.names import SlotNames

class Records:
    """One layout of the records in VW's model files; see sl_record_layout."""

    size: int
    def __init__(self, shift: int, number_bytes: int, planes: Sequence[int]) -> None: ...
    def pack(self, learner: Learner, slots: memoryview) -> bytes: ...
    def unpack(self, learner: Learner, records: bytes) -> bool:
        """False if a slot is out of range or a float is not finite."""
    def lines(
        self, records: bytes, names: SlotNames | None, factor_shift: int, marks_unnamed: bool
    ) -> bytes: ...
