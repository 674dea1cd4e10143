"""What every encoder does: it turns blocks of rows into the batches that its learner takes."""

from copy import copy
from typing import Any, Self

from streamlearn.io.batch_arrays import AnyBatch
from streamlearn.io.block import Block
from streamlearn.io.schema import Schema


class Encoder:
    """The base of encoders. As it stands, it describes one whose columns are fixed.

    An online encoder begins without a sample, and takes in new columns as they arrive.
    """

    schema: Schema
    is_online = False

    def encode(self, block: Block) -> AnyBatch:
        """Return the features of the block's rows, without labels. Bad rows leave the block."""
        raise NotImplementedError

    def encode_row(self, row: Any, learning: bool = False) -> AnyBatch | None:
        """Return a batch of one dict or one hashed row, or None if there is no quick way to it.

        If the row is about to be learnt, it joins any running statistics.
        """
        return None

    def with_schema(self, schema: Schema) -> Self:
        """Return an encoder like this one for a schema with another label or weight."""
        raise NotImplementedError

    def add_columns(self, block: Block) -> None:
        """Take in the columns that an online encoder meets for the first time."""

    def ignore(self, name: str) -> None:
        """Keep an online encoder from taking in this column."""

    def add_keys(self, row: Any) -> None:
        """As `add_columns`, for the keys of one dict."""

    def encode_and_update(self, block: Block) -> AnyBatch | None:
        """Encode rows that are about to be learnt, and add them to the running statistics.

        Returns None if there are no such statistics, since `encode` then gives the same.
        """
        return None

    def frozen(self) -> "Encoder | None":
        """Return an encoder that other threads can use while this one takes in columns.

        It is the same object until a column is added. Returns None if there can be none.
        """
        return self

    def copy(self) -> Self:
        """Return an encoder that can take in columns without changing this one."""
        return copy(self)

    def get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return what a model file holds of it: data for JSON, and arrays by name."""
        raise NotImplementedError
