"""Learning with no sample and no second pass, as `partial_fit` and `learn_one` do."""

import re
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from streamlearn._core.batch import Batch
from streamlearn._core.encoder import name_seed
from streamlearn._core.serving import Server, Target
from streamlearn.errors import BadRowError, SettingsError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.names import WITH_NAMES
from streamlearn.features.online import N_MOMENTS, OnlineEncoder
from streamlearn.features.targets import Classes, table_weights
from streamlearn.io.block import Block, Floats
from streamlearn.io.memory.labels import class_name
from streamlearn.io.schema import Field, Schema
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.models.base.columns import as_names, declared_kinds
from streamlearn.models.base.locking import ReadWriteLock
from streamlearn.models.linear import fit as linear_fit
from streamlearn.models.linear.fit import Params
from streamlearn.models.linear.state import LinearState
from streamlearn.text import folded, quoted
from streamlearn.training.examples import Numeric
from streamlearn.training.job import Job

VW_LINE = re.compile(r"[-+.\d ]*('\S* ?)?\|")
HASHED = (Field("features", "hashed"),)
MOST_MATRIX_BITS = 24
_LINES = TextReader(TextOptions())


def open_state(params: Params, classify: bool, schema: Schema, bits: int) -> LinearState:
    """`schema` has no fields, or the one that stands for hashed features."""
    linear_fit.check(params, classify)
    if linear_fit.is_plain(params):
        raise SettingsError("the plain encoding needs a sample; call fit on some rows first")
    if params.get("kernel"):
        raise SettingsError(
            "a kernel takes its landmarks from a sample; call fit on some rows first"
        )
    cross = as_names(params["cross"])
    if schema.fields:
        encoding = HashingEncoder(
            schema, [], [[n.encode()[0] for n in t.split(":")] for t in cross]
        )
    else:
        kinds = declared_kinds(params)
        encoding = OnlineEncoder(schema, kinds, cross, int(params["ngrams"]), classify)
    settings = linear_fit.settings_for(params)._replace(
        bits=int(params["bits"] or (linear_fit.MOST_BITS if cross else bits)),
        terms=encoding.terms,
    )
    target = Classes() if classify else Numeric(0.0, 1.0, params["loss"] == "poisson")
    state = LinearState(encoding, target, settings, fixed_bits=params["bits"] is not None)
    state.label_moments = None if classify else np.zeros(N_MOMENTS)
    return state


def first_schema(label: str, weight: str | None, is_hashed: bool, named: bool = True) -> Schema:
    return Schema(HASHED * is_hashed, label, weight, named)


def target_of(state: LinearState, class_weight: Any = None) -> Target:
    target = state.target
    if isinstance(target, Numeric):
        return Target.quantity(*target, state.label_moments)
    by_class = None
    if isinstance(class_weight, dict):
        given = {class_name(label): weight for label, weight in class_weight.items()}
        by_class = np.array([given.get(name, 1) for name in target.names], float)
    return Target.classes(target.counts, by_class, class_weight == "balanced")


def server_of(
    state: LinearState,
    guard: ReadWriteLock,
    class_weight: Any,
    ranking: tuple[list[int], list[Any]],
) -> Server:
    engine, encoding, schema = state.ready_engine(), state.encoding, state.encoding.schema
    rows = None if schema.names("hashed") else encoding.rows
    crossing, target = engine.crossing(Batch()), target_of(state, class_weight)
    learner = state.kernel.before(engine) if state.kernel else engine.learner
    return Server(guard, state, learner, crossing, rows, target, *ranking)


def matrix_layout(state: LinearState, width: int | None) -> tuple[Any, int] | None:
    """What `Server.take_matrices` needs, unless some column is ignored or is not a number."""
    schema = state.encoding.schema
    if schema.names("hashed", "pairs"):
        return None, matrix_seed(schema)
    names = list(map(str, range(min(width or 0, len(schema.fields) + 1))))
    if not names or not set(names) <= set(schema.names("numeric")):
        return None
    places = {coding.name: place for place, coding in enumerate(state.encoding.codings)}
    return np.array([places[name] for name in names], np.intc), 0


def matrix_seed(schema: Schema) -> int:
    """What a model of libsvm or VW text adds to a column's index."""
    return 0 if schema.fields == HASHED else name_seed(folded(schema.fields[0].name))


def check_labels(target: Target, labels: Floats) -> None:
    if (row := target.first_unusable(labels)) is not None:
        raise BadRowError(f"the label {labels[row]:g} is out of range for this model")


def checked(state: LinearState, block: Block, job_weight: str | None) -> tuple[Batch, Any, Floats]:
    """A block's features, labels and weights. It takes in new columns, and changes nothing else."""
    encoding, schema = state.encoding, state.encoding.schema
    assert schema.label is not None
    schema.align(block)
    block.index(schema.label)
    # Each step may remove bad rows, so results are kept by their row of the table.
    labels = np.empty(block.table.height)
    weights = table_weights(block, schema.weight, required=bool(job_weight))
    if isinstance(state.target, Numeric):
        found = block.numbers(schema.label)
        labels[block.rows] = found
        check_labels(target_of(state), found)
    if isinstance(encoding, OnlineEncoder):
        encoding.take_columns(block)
    batch = encoding.encode(block)
    if block.error and not block.skip_bad_rows:
        raise block.error
    is_quantity = isinstance(state.target, Numeric)
    return (
        batch,
        labels[block.rows] if is_quantity else block.categories(schema.label),
        weights[block.rows],
    )


def split_line(line: str, named: bool = False) -> tuple[Batch, str | None, str | None]:
    """A VW line's features, label and weight."""
    head, bar, features = line.rstrip("\r\n").partition("|")
    words = head.split()
    if words and (words[-1][0] == "'" or not head[-1].isspace()):
        words.pop()  # the tag
    if not bar or len(words) > 2 or "\n" in features:
        raise BadRowError(f"expected one line such as `1 | price:3 red`, found {quoted(line)}")
    parsed = (WITH_NAMES if named else _LINES).parse(f"|{features}\n".encode(errors="replace"))
    if parsed.report["status"]:
        raise BadRowError(_LINES.cause(parsed))
    return parsed.batch, words[0] if words else None, words[1] if len(words) > 1 else None


def name_roles(state: LinearState, job: Job) -> bool:
    """Take the job's label and weight. Returns whether they are new."""
    old = state.encoding.schema
    new = replace(old, label=job.label or old.label, weight=job.weight or old.weight)
    if is_new := (new.label, new.weight) != (old.label, old.weight):
        state.encoding = state.encoding.with_schema(new)
    return is_new


def stand_in(state: LinearState) -> LinearState:
    """A state on which `checked` can be tried."""
    other = copy(state)
    if isinstance(state.encoding, OnlineEncoder):
        other.encoding = OnlineEncoder.from_state(state.encoding.state()[0], None)
    return other


def bits_for(row: Any) -> int:
    """Few for a first row of numbers alone, since any other may bring ever new tokens."""
    is_numeric = not isinstance(row, Batch) and all(isinstance(v, float) for _, v in row.items())
    return linear_fit.FEWEST_BITS + 2 if is_numeric else linear_fit.MOST_BITS


def bits_for_width(width: int) -> int:
    """Enough for each column of a matrix to have its own weight."""
    return min(max((width - 1).bit_length(), linear_fit.FEWEST_BITS), MOST_MATRIX_BITS)
