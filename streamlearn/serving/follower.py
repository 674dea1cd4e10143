"""Serves whichever model a trainer saved last."""

import logging
import os
import threading
import time
from typing import Any

from streamlearn.atomic_write import StrPath
from streamlearn.errors import ModelFileError, StreamlearnError
from streamlearn.messages import folded, listed, with_article
from streamlearn.models.base.loading import load
from streamlearn.models.base.table import TableEstimator

_LOG = logging.getLogger("streamlearn")
_STRICT_KINDS = ("numeric", "date", "vector")  # for which any other value makes a row bad


class Follower:
    """Reloads a model whenever its file is replaced. Any thread may use it.

    The file is checked when `model` is read. The thread that finds a new version loads it, and
    the others go on with the old one. If it cannot be loaded, or could not answer the same
    requests, as when it needs other columns, the old one stays and a warning is logged.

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
        The newest version that can be served.
    error : Exception or None
        Why the present file is not served, if it is not.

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
        self._kinds = _kinds(self._model)  # of the columns that requests may have, by folded name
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
            model = load(self.path, mmap=self.mmap)
            if why := self._misfit(model):
                raise ModelFileError(f"{self.path}: {why}; to serve it, make a new Follower")
            self._kinds |= _kinds(model)
            self._model, self.error = model, None
            return True
        except (StreamlearnError, OSError, MemoryError) as error:
            if str(error) != str(self.error):
                _LOG.warning("keeping the earlier model: %s", error)
            self.error = error
            return False
        finally:
            self._looked_at = time.monotonic()
            loading.release()

    def _misfit(self, new: Any) -> str | None:
        """Return why requests that suit the present model would not suit the new one."""
        old = self._model
        if _is_fitted_table(old) and old.checkpoint_ and old.checkpoint_.is_provisional:
            return None  # its trainer was still finding out what the columns are
        if _role(new) != _role(old):
            return (
                f"it is {with_article(type(new).__name__)}, not {with_article(type(old).__name__)}"
            )
        if not _is_fitted_table(old):
            return None
        if not _is_fitted_table(new):
            return "it has learnt nothing"
        if (width := new.learner.matrix_width) != (old_width := old.learner.matrix_width):
            takes = [
                f"a matrix of {n:,} columns" if n else "named columns" for n in (width, old_width)
            ]
            return f"it takes {takes[0]}, not {takes[1]}"
        used = [field for field in new.schema_.fields if field.kind != "ignored"]
        unknown = [field for field in used if folded(field.name) not in self._kinds]
        needed = [f.name for f in unknown if not f.optional or len(unknown) == len(used)]
        if needed and self._kinds:
            return f"it needs the columns {listed(needed)}, which the earlier model did not have"
        retyped = [
            field.name
            for field in used
            if field.kind in _STRICT_KINDS
            and self._kinds.get(folded(field.name)) not in (None, field.kind, "ignored", "mixed")
        ]
        return f"its columns {listed(retyped)} hold another kind of value" if retyped else None

    def _version_now(self) -> object:
        status = os.stat(self.path)
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_fitted_table(model: Any) -> bool:
    return isinstance(model, TableEstimator) and model.learner_ is not None


def _role(model: Any) -> object:
    """Any classifier can stand in for another, and any regressor for another."""
    is_supervised = isinstance(model, TableEstimator) and model.is_supervised
    return model.is_classifier if is_supervised else type(model)


def _kinds(model: Any) -> dict[str, str]:
    fields = model.schema_.fields if _is_fitted_table(model) else ()
    return {folded(field.name): field.kind for field in fields}
