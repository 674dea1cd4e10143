"""What a column is taken to be: from a sample for `fit`, and otherwise at first sight."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from streamlearn._core.matrix import MAX_VALUE
from streamlearn.features.inference import infer_schema
from streamlearn.features.targets import label_of, sampled_classes
from streamlearn.io.block import Block, Header
from streamlearn.io.memory.containers import table_of
from streamlearn.io.schema import Field, Sample
from streamlearn.io.source import Source
from streamlearn.models.base.columns import KINDS, as_names
from streamlearn.models.naive_bayes.columns import COUNTED, Columns
from streamlearn.models.naive_bayes.settings import checked
from streamlearn.models.naive_bayes.state import BayesState
from streamlearn.text import folded
from streamlearn.training.job import Job


def new_state(params: dict[str, Any], source: Source, job: Job, is_open: bool) -> BayesState:
    """An open model's columns may come and go."""
    checked(params)
    label = label_of(sample := source.sample(), job.label)
    schema = infer_schema(sample, label, job.weight, _kinds(params, sample if is_open else None))
    if not is_open:
        schema.require_inputs(source.name)
    columns = Columns(schema, params["likelihood"], params["ngrams"], is_open)
    columns.add_sampled(sample, list(_seen(schema.fields, sample) if is_open else schema.fields))
    state = BayesState(columns, params)
    if not is_open:
        state.add_classes(sampled_classes(sample, label, source.name).names, source.name)
    return state


def meet_columns(state: BayesState, job: Job, block: Block) -> None:
    """Add the columns that an open model sees for the first time."""
    if names := _strangers(state, job, block):
        (sample := Sample([block])).names = names
        fields = infer_schema(sample, kinds=_kinds(state.params, sample)).fields
        state.columns.add_sampled(sample, list(_seen(fields, sample)))
        state.make_room()


def stand_in(state: BayesState, job: Job, block: Block) -> BayesState:
    """A state that has the block's columns, while the given one stays as it is."""
    if _strangers(state, job, block):
        state = BayesState(Columns.from_json(state.columns.to_json()), state.params)
        meet_columns(state, job, block)
    return state


def _strangers(state: BayesState, job: Job, block: Block) -> list[str]:
    roles = state.columns.roles
    if not (state.columns.is_open and roles.named and len(block)) or block.batch is not None:
        return []
    others = set(map(folded, filter(None, [job.label, job.weight, roles.label, roles.weight])))
    return [n for n in Sample([block]).names if n not in state.one_row and folded(n) not in others]


def meet_keys(state: BayesState, row: dict[str, Any]) -> None:
    """Likewise, for the keys of a dict that the model does not know, unless one may be bad."""
    numbers = [value for value in row.values() if type(value) in (int, float)]
    least = 0 if state.columns.likelihood in COUNTED else -MAX_VALUE
    is_safe = row.keys().isdisjoint(state.declared) and all(least <= n < MAX_VALUE for n in numbers)
    if row and is_safe and not state.one_row.meet_words(row):
        table = table_of(list(row), [[value] for value in row.values()], 1)
        meet_columns(state, Job(), Block(Header(row), table, "X"))


def _kinds(params: Mapping[str, Any], within: Sample | None) -> dict[str, list[str]]:
    present = set(map(folded, within.names)) if within else None
    return {
        kind: [n for n in as_names(params[option]) if present is None or folded(n) in present]
        for option, kind in KINDS.items()
    }


def _seen(fields: tuple[Field, ...], sample: Sample) -> Iterator[Field]:
    """A column that is empty so far may yet hold anything."""
    for field in fields:
        if field.note == "all different":  # as it would be in a smaller batch
            yield replace(field, kind="categorical", note="")
        elif field.note != "empty":
            yield field
        elif not sample.header.sparse:
            yield replace(field, kind="mixed", note="")
