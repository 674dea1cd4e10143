import numpy as np
from numpy.typing import NDArray

from streamlearn._core.batch import Batch
from streamlearn._core.cells import Walker
from streamlearn._core.encoder import Encoder
from streamlearn._core.table import Table

class RowEncoder:
    walker: Walker
    n_rows: int
    hashes_unseen: bool
    def __init__(
        self,
        walker: Walker,
        moments: NDArray[np.float64] | None = None,
        groups: bytes = b"\0",
        clips: bool = True,
        standardises: bool = True,
        has_lone_groups: bool = False,
        whole_cells: bool = False,
    ) -> None: ...
    def set_fields(self, first: int, encoder: Encoder, names: list[str], styles: bytes) -> None: ...
    def unseen_keys(self, x: object) -> dict[str, object]: ...
    def encode_one(self, x: object, learning: bool = False) -> Batch: ...
    def encode_table(
        self,
        table: Table,
        chosen: list[tuple[int, int, int]],
        rows: NDArray[np.uint32],
        learning: bool,
    ) -> tuple[Batch, NDArray[np.uint32] | None]: ...
