from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing

class NamedBatch(Batch):
    """A batch that knows the name of each feature. Rows that are copied from it do not."""

    def features(
        self, crossing: Crossing, row: int
    ) -> tuple[list[bytes], memoryview, memoryview[float]]:
        """The names, hashes and values of a row that has been scored, crosses included."""

class SlotNames:
    """The first name that was seen for each of 2**bits slots."""

    def __init__(self, bits: int) -> None: ...
    def add(self, batch: NamedBatch, crossing: Crossing, first: int, end: int) -> None: ...
