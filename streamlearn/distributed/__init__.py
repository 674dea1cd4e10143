"""Work on a Dask cluster. Nothing outside this package talks to Dask."""

import logging
from typing import Any

from streamlearn.errors import SettingsError


def connect(address: str) -> Any:
    """For `--scheduler`, return a client of the scheduler at `address`. Close it afterwards."""
    try:
        from distributed import Client
    except ImportError:
        raise SettingsError("--scheduler needs Dask: pip install 'dask[distributed]'") from None
    # Dask logs a traceback when its scheduler goes, which our own error then reports.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"--scheduler {address}: cannot reach a Dask scheduler there ({error})"
        ) from None
