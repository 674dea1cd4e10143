"""Reads a model of any kind from its file."""

import io
from typing import Any

from streamlearn.atomic_write import StrPath, open_input
from streamlearn.errors import UnknownParameterError
from streamlearn.io.model_file import ModelFile, is_vw_binary
from streamlearn.messages import without_secrets
from streamlearn.model_file_checks import refusing
from streamlearn.registry import KINDS


def load(path: StrPath, mmap: bool = False) -> Any:
    """Read a model of any kind. Loading runs no code from the file.

    Parameters
    ----------
    path : str or path-like
        A file that a model's `save` or a command wrote, or one of Vowpal Wabbit's binary models.
        It may be a URI, such as ``s3://bucket/model.sl``.
    mmap : bool, default=False
        If true, all the processes that load one linear model share one copy of its weights. The
        model can then predict, but not learn.

    Returns
    -------
    estimator
        The model, of the class that saved it.
    """
    name = without_secrets(str(path))
    with open_input(path) as opened:
        if is_vw_binary(opened):
            return KINDS["vw"].load().from_vw(opened, name)
        file = ModelFile(opened, name)
        file.shares = mmap
        try:
            with refusing(file.error):
                return _from_file(file)
        finally:
            file.confirm()


def from_pickle(saved: bytes, params: dict[str, Any], subclass: type | None) -> Any:
    """JSON has no tuples, and only strings as keys, so the parameters come beside the file."""
    file = ModelFile(io.BytesIO(saved), "pickle")
    file.meta["params"] = params
    return _from_file(file, subclass)


def _from_file(file: ModelFile, subclass: type | None = None) -> Any:
    if file.kind not in KINDS:
        raise file.error(f"its kind, {file.kind!r}, is unknown to this version of streamlearn")
    try:
        model = (subclass or KINDS[file.kind].load())(**file.meta["params"])
    except UnknownParameterError as error:
        raise file.error(str(error)) from None
    model.set_state(file.meta["state"], file)
    return model
