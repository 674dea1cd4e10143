from typing import Any

class Batch:
    """Hashed rows in flat arrays; csrc/common/batch.h gives the layout."""

    source: str  # for messages
    first_line: int  # lines of the source that come before this batch
    lines_before: int  # the same, counting earlier sources too
    n_lines: int  # that it was made from, blank and skipped ones included
    def __len__(self) -> int: ...
    @property
    def size(self) -> tuple[int, int, int, int]:
        """The number of rows, sections, features and tag bytes."""
    def resize(self, rows: int, sections: int, features: int, tag_bytes: int) -> None:
        """Set the size, for the caller to fill `arrays()`."""
    def arrays(self) -> list[memoryview]:
        """The bytes of rows, sections, tags, hashes and values; valid until the batch grows."""
    def row(self, index: int) -> dict[str, Any]: ...
    def locate(self, index: int) -> str:
        """A row's place as `file:line`."""
    def extend(self, other: Batch, rows: Any) -> None:
        """Append the rows of `other` that a uint32 buffer lists."""
    def groups(self) -> bytes:
        """The groups that occur, in ascending order."""
    def hold_out(self, period: int, after: int) -> None: ...
    def is_valid(self) -> bool: ...
    def all_ones(self) -> bool: ...
    def fill_ones(self) -> None: ...
