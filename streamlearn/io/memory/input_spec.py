"""A model's input specification, which names the columns of in-memory data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from streamlearn.errors import BadRowError, DataError
from streamlearn.io.memory.containers import Dicts, InMemory, Matrix
from streamlearn.io.memory.labels import as_numbers
from streamlearn.io.schema import Schema
from streamlearn.messages import folded, listed


@dataclass
class InputSpec:
    """The columns and the width that a model expects, for input that does not name its own."""

    schema: Schema | None = None
    width: int | None = None  # of the matrices that it takes
    owner: str = "the model"
    expected: Sequence[str] = field(default_factory=list)
    is_open: bool = True  # whether columns join as they come, each when it first has a value

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.schema.fields] if self.schema else []

    @property
    def twins(self) -> set[str]:
        """The columns whose names differ from another's only in case."""
        return {f.name for f in self.schema.fields if f.has_twin} if self.schema else set()

    @property
    def is_hashed(self) -> bool:
        return bool(self.schema and self.schema.names("hashed"))

    @property
    def is_wide(self) -> bool:
        """Whether a matrix is taken as features by index."""
        return bool(self.schema and self.schema.names("hashed", "pairs"))

    def by_position(self) -> list[str]:
        """Return the name of each column of a matrix."""
        if self.width:
            return list(_numerals(self.width))
        if self.schema and self.schema.named and self.is_open and len(self.names) > 1:
            raise DataError(
                f"{self.owner} learnt its columns by name, in no fixed order; "
                "give it a data frame or dicts"
            )
        return self.names

    def require_any(self, keys: list[str]) -> None:
        if keys and not self.is_open and {*map(folded, keys)}.isdisjoint(map(folded, self.names)):
            raise BadRowError(
                f"expected some of the keys {listed(self.names)}, found {listed(keys)}"
            )

    def fit(self, rows: InMemory) -> None:
        """Give the model's names to columns that are known only by position."""
        names = self.names[: self.width]
        if not names or isinstance(rows, Dicts):
            return
        if isinstance(rows, Matrix) and self.is_wide:
            if not rows.kind:
                rows.matrix, rows.kind = as_numbers(rows.matrix, "X"), "numeric"
            rows.set_wide(True)
        elif rows.kind == "text" and self.schema and len(self.schema.names()) == 1:
            rows.names = self.schema.names()
            return
        elif not rows.is_named or (self.width and not set(names) <= set(rows.names)):
            if isinstance(rows, Matrix):
                rows.is_wide = False
            rows.names = self.by_position()
        else:
            return
        width = self.width or len(rows.names) or rows.width
        if rows.width != width:
            raise DataError(
                f"X has {rows.width} features, but {self.owner} is expecting {width} features "
                "as input"
            )


@lru_cache(maxsize=8)
def _numerals(count: int) -> tuple[str, ...]:
    """Return "0", "1" and so on. They are cached, as dict keys match fastest by identity."""
    return tuple(map(str, range(count)))
