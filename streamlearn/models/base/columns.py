"""The parameters in which a user says what kind of data each column holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from streamlearn._core.encoder import MAX_NGRAMS
from streamlearn.io.schema import Sample, Schema
from streamlearn.models.base.estimator import Estimator
from streamlearn.parameters import Integer, Names, as_names, parameter

# The kind of field that each parameter declares.
KINDS = {name: name for name in ("numeric", "categorical", "mixed", "text", "date")}
KINDS |= {"lists": "list", "ignore": "ignored"}
Columns = Sequence[str] | None


def _columns(doc: str) -> Any:
    return parameter(Names(), doc, default=None, scope="schema")


class ColumnParameters(Estimator):
    """For estimators that read every kind of column. Kinds that are not declared are inferred."""

    numeric: Columns = _columns("Columns of numbers.")
    categorical: Columns = _columns("Columns of categories, even if they look like numbers.")
    mixed: Columns = _columns("Columns of numbers, whose other cells are categories.")
    text: Columns = _columns("Columns of words.")
    date: Columns = _columns("Columns of dates and times.")
    lists: Columns = _columns('Columns that hold sets of names, as ["a", "b"] or a|b.')
    ignore: Columns = _columns("Columns to leave out.")
    ngrams: int = parameter(
        Integer(1, MAX_NGRAMS),
        "Text gives runs of up to this many words. 2 often helps, and doubles the work.",
        default=1,
        scope="schema",
    )


def declared_kinds(params: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the columns that the user has declared, by kind, as `infer_schema` takes them."""
    return {kind: as_names(params.get(name)) for name, kind in KINDS.items()}


def require_columns(sample: Sample, schema: Schema) -> None:
    """Raise if a table lacks a column of the model, which an online encoder would take for gaps.

    Rows such as JSON's, and maps, leave their gaps out, so they may lack any key.
    """
    for name in schema.names():
        if not (sample.header.sparse or sample.header.is_key(name)):
            sample.resolve(name)


def declared_columns(params: Mapping[str, Any]) -> list[str]:
    return [name for names in declared_kinds(params).values() for name in names]
