"""The encoder of learners that measure distances, and so take a table's numbers as they are."""

from collections import Counter
from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from streamlearn._core.kmeans import MAX_VALUE, Points
from streamlearn.errors import BadRowError, DataError
from streamlearn.features.encoder import Encoder
from streamlearn.features.hashing import Coding, HashingEncoder
from streamlearn.features.inference import infer_schema
from streamlearn.io.batch_arrays import DenseBatch, compressed
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.containers import TABLE_WIDTH, is_sparse
from streamlearn.io.schema import ColumnFinder, Field, Sample, Schema
from streamlearn.messages import folded, listed, option, quoted

SPARSE_KINDS = ("pairs", "hashed")
HASHED_COLUMNS = 2**18  # for the features of VW text, as in VW
DENSE_COLUMNS = 64  # a sparse matrix that is no wider is quicker as a dense one
MAX_WORD_SHARE = 0.1  # with more words than this among its numbers, a column counts as text


class DenseEncoder(Encoder):
    """Turns numbers and lists of numbers into a matrix, with NaN where a value is missing.

    Parameters
    ----------
    width : int
        The number of columns of the matrix. For libsvm and VW text, the learner raises it.
    sparse : bool
        Whether the matrix is a CSR array.
    names : list of str or None
        The names of its columns, if they have any.
    schema : Schema, optional
        Of the table. By default every column is numeric.
    vectors : dict, optional
        The length of each column that holds lists.

    Attributes
    ----------
    grows : bool
        Whether later rows may show more columns, as those of libsvm and VW text do.
    refuses_new_keys : bool
        Whether it is an error to learn a dict that has a number under an unknown key.
    """

    def __init__(
        self,
        width: int,
        sparse: bool,
        names: list[str] | None,
        schema: Schema | None = None,
        vectors: dict[str, int] | None = None,
    ) -> None:
        self.width, self.sparse, self.names, self.vectors = width, sparse, names, vectors or {}
        self.grows, self.refuses_new_keys = bool(schema and schema.names(*SPARSE_KINDS)), False
        if schema is None:
            columns = [] if sparse and width > TABLE_WIDTH else self.column_names()
            schema = Schema(tuple(Field(name, "numeric") for name in columns))
        self.schema = schema
        self.inputs = schema.names("numeric", "vector", *SPARSE_KINDS)
        self._numeric = [field for field in schema.fields if field.kind == "numeric"]
        self._find_numbers = ColumnFinder(self._numeric)
        # With a seed of zero, a feature's hash is its position or its index.
        self._hashers = {
            f.name: HashingEncoder(
                schema, [] if f.kind == "hashed" else [Coding(f.name, f.kind, 0)]
            )
            for f in schema.fields
            if f.kind in ("vector", *SPARSE_KINDS)
        }

    @classmethod
    def for_matrix(cls, matrix: Any) -> Self:
        """Return an encoder for matrices like this one."""
        width = matrix.shape[1]
        return cls(width, is_sparse(matrix) and width > DENSE_COLUMNS, None)

    def column_names(self) -> list[str]:
        """Return the names or else the indices of sparse text, or numbers that start at 1."""
        first = 0 if self.grows else 1
        return self.names or [str(position + first) for position in range(self.width)]

    def with_schema(self, schema: Schema) -> Self:
        other = copy(self)
        other.schema = schema
        return other

    def add_columns(self, block: Block) -> None:
        header, schema = block.header, self.schema
        if not (self.refuses_new_keys and header.sparse and block.unit):  # only dicts are both
            return
        known = {folded(name) for name in [schema.weight or "", *(f.name for f in schema.fields)]}
        sample = Sample([block])
        others = [name for name in sample.names if folded(name) not in known]
        if new := [name for name in others if np.isfinite(sample.numbers(name)).any()]:
            raise BadRowError(
                f"the first rows had no number under {listed(new)}; "
                f"list all the keys to use in {option('columns')}"
            )

    def encode(self, block: Block) -> DenseBatch:
        if not self.inputs:
            raise DataError(f"{block.source}: the model learnt a sparse matrix, and needs one")
        # Each step may reject rows, so each result comes with the rows that it is for.
        parts = [(self._numbers(block), block.rows)] if self._numeric else []
        for name in self._hashers:
            read = self._vectors if name in self.vectors else self._features
            parts.append((read(block, name), block.rows))
        kept = [
            part if len(rows) == len(block) else part[rows.searchsorted(block.rows)]
            for part, rows in parts
        ]
        return DenseBatch(kept[0] if len(kept) == 1 else np.hstack(kept))

    def points(self, matrix: Any, first_row: int = 0) -> Points:
        """Check a matrix, and return it in the form that C reads. `first_row` is for messages."""
        if self.sparse:
            from scipy.sparse import csr_array

            matrix = csr_array(matrix, dtype=np.float64)
            matrix.check_format()
        else:
            matrix = matrix.toarray() if is_sparse(matrix) else np.ascontiguousarray(matrix)
        points = Points(matrix)
        index, expected = points.first_bad, f"a number within ±{MAX_VALUE:g}"
        if index is None and self.sparse and points.has_missing:
            index, expected = int(np.isnan(matrix.data).argmax()), "a number"
        if index is None:
            return points
        if self.sparse:
            row, column = matrix.indptr.searchsorted(index, "right") - 1, matrix.indices[index]
        else:
            row, column = divmod(index, self.width)
        name = repr(self.names[column]) if self.names else column
        place = f"X:row {first_row + row + 1}, column {name}"
        raise BadRowError(f"{place}: expected {expected}, found {matrix[row, column]}")

    def get_state(self) -> tuple[dict[str, Any], dict[str, Any]]:
        schema = self.schema.to_json() if self.names or self.grows else None
        about = {"width": self.width, "sparse": self.sparse, "names": self.names}
        return about | {"schema": schema, "vectors": self.vectors}, {}

    @classmethod
    def from_state(cls, about: dict[str, Any]) -> Self:
        """Rebuild an encoder from what `get_state` gave."""
        schema = Schema.from_json(about["schema"]) if about.get("schema") else None
        if schema and not schema.names():
            raise ValueError("its schema has no inputs")
        return cls(about["width"], about["sparse"], about["names"], schema, about.get("vectors"))

    def is_consistent(self) -> bool:
        """Return whether the names, the schema and the width agree, as a damaged file's may not."""
        if self.names is None:
            return self.sparse or len(self._numeric) == self.width
        n_columns = len(self._numeric) + sum(self.vectors.values())
        is_each_known = list(self.vectors) == list(self._hashers)
        return is_each_known and len(self.names) == n_columns == self.width

    def _numbers(self, block: Block) -> Floats:
        present = [i for i, index in enumerate(self._find_numbers(block)) if index is not None]
        names = [self._numeric[i].name for i in present]
        matrix = block.matrix(names)
        if (bad := Points(np.ascontiguousarray(matrix)).first_bad) is not None:
            name = quoted(names[bad % len(names)])
            why = f"the number in column {name} is beyond ±{MAX_VALUE:g}\nCorrect the cell"
            is_huge = np.asarray((np.abs(matrix) > MAX_VALUE).any(axis=1))
            matrix = matrix[block.reject(is_huge, lambda _: why)]
        if len(present) == len(self._numeric):
            return matrix
        whole = np.full((len(matrix), len(self._numeric)), np.nan)
        whole[:, present] = matrix
        return whole

    def _vectors(self, block: Block, name: str) -> Floats:
        length, rows = self.vectors[name], block.rows
        if block.header.sparse and block.header.find(name) is None:
            return np.full((len(block), length), np.nan)
        found = np.array([_length(cell) for cell in block.strings(name)])
        expected = f"expected {length:,} numbers in column {quoted(name)}"
        block.reject(
            (found != length) & (found > 0),
            lambda row: f"{expected}, found {found[row]:,}\nCorrect the cell",
        )
        features = self._features(block, name)
        features.resize((len(block), length))
        matrix: Floats = features.toarray()
        matrix[found[rows.searchsorted(block.rows)] == 0] = np.nan
        return matrix

    def _features(self, block: Block, name: str) -> Any:
        from scipy.sparse import csr_array

        batch = self._hashers[name].encode(block)
        values, hashes, starts = compressed(batch)
        columns = hashes.astype(np.int64)
        if block.batch is not None:
            columns %= HASHED_COLUMNS
        shape = len(batch), int(columns.max(initial=0)) + 1
        matrix = csr_array((values.astype(np.float64), columns, starts), shape=shape)
        matrix.sum_duplicates()
        return matrix


def fit_dense_encoder(
    sample: Sample, columns: Sequence[str] | None, ignore: Sequence[str], weight: str | None
) -> DenseEncoder:
    """Return an encoder of these `columns` or, by default, of all that hold measurements."""
    schema = infer_schema(sample, weight=weight, kinds={"ignored": ignore})
    if columns is None and schema.names(*SPARSE_KINDS):
        return DenseEncoder(1, True, None, schema)
    if columns is None:
        mixed = schema.names("mixed")
        chosen = [name for name in mixed if np.isinf(sample.numbers(name)).mean() <= MAX_WORD_SHARE]
    else:
        schema = infer_schema(sample, weight=weight, kinds={"numeric": _absent(sample, columns)})
        chosen = [sample.resolve(name) for name in columns]
        ignore = [*ignore, *(field.name for field in schema.fields if field.name not in chosen)]
    lists = [name for name in chosen if name in schema.names("vector", "list")]
    kinds = {"numeric": set(chosen) - set(lists), "vector": lists, "ignored": ignore}
    schema = infer_schema(sample, weight=weight, kinds=kinds) if chosen else schema
    if columns is not None:  # the user's order is that of a matrix with the same columns
        place = {name: index for index, name in enumerate(chosen)}
        fields = sorted(schema.fields, key=lambda field: place.get(field.name, len(place)))
        schema = Schema(tuple(fields), schema.label, schema.weight, schema.named)
    vectors = {name: _usual_length(sample, name) for name in schema.names("vector")}
    names = schema.names("numeric") + [f"{v}[{i}]" for v, n in vectors.items() for i in range(n)]
    if not names:
        raise DataError(
            f"{sample.blocks[0].source}: the model needs columns of numbers, and there are none "
            f"among {listed(sample.names)}"
        )
    return DenseEncoder(len(names), False, names, schema, vectors)


def _absent(sample: Sample, columns: Sequence[str]) -> list[str]:
    """Return the columns that no row of a sparse sample has had yet."""
    return [name for name in columns if name in sample.header.unseen]


def _length(cell: str) -> int:
    return cell.count(",") + 1 if cell.strip("[] ") else 0


def _usual_length(sample: Sample, name: str) -> int:
    return Counter(map(_length, sample.strings(name))).most_common(1)[0][0]
