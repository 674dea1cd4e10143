"""Serves whichever model a trainer saved last."""

import logging
import os
import threading
import time
from typing import Any

from streamlearn.errors import StreamlearnError
from streamlearn.files import StrPath
from streamlearn.models.base.loading import load

_LOG = logging.getLogger("streamlearn")


class Follower:
    """Reloads a model whenever its file is replaced. Any thread may use it.

    The file is checked when `model` is read. The thread that finds a new version loads it, and
    the others go on with the old one. If it cannot be loaded, a warning is logged.

    Parameters
    ----------
    path : str or path-like
        The model file, which must already exist.
    interval : float, default=1.0
        The least number of seconds between two checks of the file.
    mmap : bool, default=False
        As for `load`.

    Attributes
    ----------
    model : estimator
        The newest version that could be loaded.
    error : Exception or None
        Why the present file could not be loaded, if it could not.

    Examples
    --------
    >>> import streamlearn as sl, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sl.LinearRegressor().fit([[1], [2]], [5, 5]).save(f"{folder}/model.sl")
    ...     follower = sl.Follower(f"{folder}/model.sl", interval=0)
    ...     sl.LinearRegressor().fit([[1], [2]], [7, 7]).save(f"{folder}/model.sl")
    ...     round(follower.model.predict_one([1]))
    7
    """

    def __init__(self, path: StrPath, interval: float = 1.0, mmap: bool = False) -> None:
        self.path, self.interval, self.mmap = os.path.abspath(path), interval, mmap
        self.error: Exception | None = None
        self._loading: dict[int, threading.Lock] = {}  # by process, as a fork may inherit it held
        self._version: object = self._version_now()
        self._model = load(self.path, mmap=mmap)
        self._looked_at = time.monotonic()

    @property
    def model(self) -> Any:
        if time.monotonic() - self._looked_at >= self.interval:
            self.refresh()
        return self._model

    def refresh(self) -> bool:
        """Check the file now, and load it if it has changed.

        Returns
        -------
        bool
            Whether there is a new model.
        """
        loading = self._loading.setdefault(os.getpid(), threading.Lock())
        if not loading.acquire(blocking=False):
            return False
        try:
            version = self._version_now()
            if version == self._version and not isinstance(self.error, OSError | MemoryError):
                return False
            self._version = version
            self._model, self.error = load(self.path, mmap=self.mmap), None
            return True
        except (StreamlearnError, OSError, MemoryError) as error:
            if str(error) != str(self.error):
                _LOG.warning("keeping the earlier model: %s", error)
            self.error = error
            return False
        finally:
            self._looked_at = time.monotonic()
            loading.release()

    def _version_now(self) -> object:
        status = os.stat(self.path)
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
