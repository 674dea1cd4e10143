from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.fm import FeatureTable

MAX_FIELDS: int

class Network(FeatureTable):
    """Its weights start at zero."""

    arrays: dict[str, NDArray[np.float32]]  # those of `sl_net`, by name
    n_embeddings: int  # in use
    fields: list[int]  # by group
    def __init__(
        self,
        shape: Any,
        n_outputs: int,
        most_owned: int,
        n_shared: int,
        allocate: Callable[[int], Any],
    ) -> None: ...
    def set_steps(self, batch_rows: int, threads: int, dropout: float) -> None:
        """No thread may be helping."""
    def help(self, thread: int) -> None:
        """Take part in the steps of another thread, until `close`."""
    def close(self) -> None: ...
