"""Turns the forms in which a single row may come into the two that servers take."""

import re
from typing import Any

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.encoder import name_seed
from streamlearn._core.matrix import MatrixRows
from streamlearn.errors import BadRowError, DataError
from streamlearn.features.names import WITH_NAMES
from streamlearn.io.block import Floats
from streamlearn.io.memory.containers import as_matrix, frame_as_dicts, is_sparse, named
from streamlearn.io.memory.input_spec import InputSpec
from streamlearn.io.memory.labels import one_row_matrix
from streamlearn.io.memory.source import check_values
from streamlearn.io.schema import Schema
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.messages import folded, quoted
from streamlearn.models.base.locking import ReadWriteLock
from streamlearn.training.learner import Learner

Row = Any  # a dict, a line of VW text, a text, or a row of a matrix

MOST_DICTS, MOST_FRAME_ROWS = 1024, 256  # with more, a table repays the cost of making it
MOST_MATRIX_ROWS = 16
_VW_LINE = re.compile(r"[-+.\d ]*('\S* ?)?\|")
_LINES = TextReader(TextOptions())


def is_line(learner: Learner | None, x: Row) -> bool:
    """Return whether x is a line of VW text, and not a plain text."""
    if not isinstance(x, str):
        return False
    return _is_hashed(learner.encoder.schema) if learner else bool(_VW_LINE.match(x))


def split_line(line: str, with_names: bool = False) -> tuple[Batch, str | None, str | None]:
    """Return a VW line's features, label and weight."""
    head, bar, features = line.rstrip("\r\n").partition("|")
    words = head.split()
    if words and (words[-1][0] == "'" or not head[-1].isspace()):
        words.pop()  # the tag
    if not bar or len(words) > 2 or "\n" in features:
        raise BadRowError(f"expected one line such as `1 | price:3 red`, found {quoted(line)}")
    parsed = (WITH_NAMES if with_names else _LINES).parse(f"|{features}\n".encode(errors="replace"))
    if parsed.report["status"]:
        raise BadRowError(_LINES.cause(parsed))
    return parsed.batch, words[0] if words else None, words[1] if len(words) > 1 else None


def as_row(learner: Learner, x: Row) -> Any:
    """Return x as a dict or, where the model's features come hashed, as a batch of one row."""
    schema = learner.encoder.schema
    if isinstance(x, Batch):
        return x
    if isinstance(x, str):
        if _is_hashed(schema):
            return split_line(x)[0]
        names = schema.names() if schema.fields else ["text"]
        if len(names) != 1:
            raise BadRowError("this model learnt from a table, so give it a dict, not a string")
        return {names[0]: x}
    x = named(x)
    if not hasattr(x, "items") or is_sparse(x):
        return _matrix_row(learner, x)
    if _is_hashed(schema):
        raise BadRowError("this model takes VW text or rows of a matrix, not dicts")
    return x


def served_rows(learner: Learner, X: Any, lock: ReadWriteLock) -> tuple[Floats, list[Any]] | None:
    """Predict a few dicts, or a small frame or matrix, by the server, which has less to set up.

    Returns a row of values or probabilities for each, and the labels of the columns. Anything
    unusual gives None, and is left to the batch methods, which have the checks and the messages.
    """
    if type(X) is np.ndarray and X.ndim == 2:
        server = learner.server if 0 < len(X) <= MOST_MATRIX_ROWS else None
        if server is None or (found := server.predict_rows(X, lock)) is None:
            return None
        return found, server.labels
    is_frame = type(X) is not list
    rows = frame_as_dicts(X, MOST_FRAME_ROWS) if is_frame else X
    if not rows or len(rows) > MOST_DICTS or type(rows[0]) is not dict:
        return None
    if is_frame and not rows[0].keys() >= set(learner.encoder.schema.names()):
        return None
    if learner.server is None:
        with lock.reading():
            learner.get_server()
    if (server := learner.server) is None:  # another thread has just dropped it
        return None
    try:
        found = server.predict_rows(rows, lock)
    except DataError:
        return None
    if found is None or server is not learner.server:
        return None
    is_clear = learner.guard is None or learner.guard.clears(rows, is_frame)
    return (found, server.labels) if is_clear else None


def matrix_seed(schema: Schema) -> int:
    """Return what a model of libsvm or VW text adds to a column's index to get its hash."""
    return 0 if _is_hashed(schema) else name_seed(folded(schema.fields[0].name))


def _matrix_row(learner: Learner, x: Any) -> Any:
    schema, shape = learner.encoder.schema, np.shape(x)
    width = learner.matrix_width or len(schema.fields)
    by_index = bool(schema.fields) and schema.fields[0].kind in ("hashed", "pairs")
    if not shape or shape[:-1] not in ((), (1,)):
        raise BadRowError(f"expected one row, such as a dict, found {type(x).__name__}")
    if shape[-1] != width and (learner.matrix_width or not by_index):
        raise BadRowError(f"expected a row of {width:,} values, found {shape[-1]:,}")
    if by_index:
        matrix = x if is_sparse(x) and len(shape) == 2 else one_row_matrix(x)
        rows = MatrixRows(as_matrix(matrix), 0, 1)
        if (batch := rows.features(matrix_seed(schema))) is None:
            check_values(rows)
        return batch
    x = x.toarray() if is_sparse(x) else x
    values = x.ravel().tolist() if isinstance(x, np.ndarray) else x
    spec = InputSpec(schema, learner.matrix_width, is_open=learner.encoder.is_online)
    return dict(zip(spec.by_position(), values, strict=True))


def _is_hashed(schema: Schema) -> bool:
    return bool(schema.fields) and schema.fields[0].kind == "hashed"
