"""A log of decisions: a table with each one's context, action, probability and reward."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import DecodeError, json

from streamlearn._core.values import plain_value
from streamlearn.atomic_write import StrPath, is_uri, local_path, open_to_append
from streamlearn.errors import BadRowError, SettingsError
from streamlearn.features.inference import infer_schema
from streamlearn.features.online import Kinds, OnlineEncoder
from streamlearn.io.block import AS_WRITTEN, Block, Floats
from streamlearn.io.memory.labels import class_name, unboxed
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.messages import folded, listed, quoted
from streamlearn.models.bandits.arguments import (
    A_PROBABILITY,
    CONTEXT_NAME,
    MAX_REWARD,
    Action,
    checked_probability,
    plain_action,
)

RECENT_OFFERS = 1000
Context = dict[Any, Any]
Line = dict[Any, Any]


class Roles(NamedTuple):
    """The columns that are not context. Without `actions`, or in its gaps, all are offered."""

    action: str = "action"
    reward: str = "reward"
    probability: str | float = "probability"  # a number, if all were drawn alike
    actions: str | None = None

    def given(self, **roles: Any) -> "Roles":
        if not isinstance(roles["probability"], str | None):
            roles["probability"] = checked_probability(roles["probability"])
        return self._replace(**{role: name for role, name in roles.items() if name})

    @property
    def columns(self) -> list[str]:
        return [name for name in self if isinstance(name, str)]

    def resolved(self, sample: Sample) -> "Roles":
        has_offers = "actions" in map(folded, sample.names)
        names = *self[:3], self.actions or ("actions" if has_offers else None)
        found = Roles._make(sample.resolve(n) if isinstance(n, str) else n for n in names)
        if len(set(found)) < len(found):
            raise SettingsError(f"one column cannot have two roles: {listed(found.columns)}")
        return found


class Decisions(NamedTuple):
    """The good rows of a block. An offer is a list of actions, or None if all were offered."""

    block: Block
    actions: list[Action]
    taken: Any  # each row's place in `actions`
    rewards: Floats
    probabilities: Floats
    offers: list[list[Action] | None]
    offered: Any  # each row's place in `offers`
    contexts: Any = None  # a batch, once `read_log` has encoded them


def with_context_name(kinds: Kinds) -> Kinds:
    """A context's name is a category, even if it is a number."""
    if any(CONTEXT_NAME in names for names in kinds.values()):
        return kinds
    return {**kinds, "categorical": [*kinds["categorical"], CONTEXT_NAME]}


def ignore_others(encoder: OnlineEncoder, sample: Sample, roles: Roles, kinds: Kinds) -> None:
    """Keep the roles, and such columns as ids, out of the context. Fix the kinds of the rest."""
    ignored = [*kinds["ignored"], *roles.columns]
    if clashes := [name for name in encoder.schema.names() if folded(name) in map(folded, ignored)]:
        raise SettingsError(f"column {quoted(clashes[0])} is part of this policy's context")
    if CONTEXT_NAME in sample.names:
        kinds = with_context_name(kinds)
    inferred = infer_schema(sample, kinds={**kinds, "ignored": ignored})
    known = {folded(field.name) for field in encoder.schema.fields}
    new = [f for f in inferred.fields if folded(f.name) not in known and f.note != "empty"]
    fields = (*encoder.schema.fields, *(replace(field, optional=True) for field in new))
    encoder.with_schema(replace(encoder.schema, fields=fields))


def read_log(source: Source, roles: Roles, encode: Any) -> Iterator[Decisions]:
    """`encode` takes a block's contexts, in order, and may find more bad rows."""
    for found in source.map(lambda block: _decisions(block, roles)):
        rows, contexts = found.block.rows, encode(found.block)
        kept = rows.searchsorted(found.block.rows)
        by_row = "taken", "rewards", "probabilities", "offered"
        yield found._replace(contexts=contexts, **{n: getattr(found, n)[kept] for n in by_row})


def _decisions(block: Block, roles: Roles) -> Decisions:
    def reject(is_good: Any, name: str, expected: str) -> None:
        def why(row: int) -> str:
            found = quoted(block.strings(name)[row])
            return f"expected {expected} in column {quoted(name)}, found {found}\nCorrect the cell"

        block.reject(~is_good, why)

    numeric = [name for name in (roles.reward, roles.probability) if isinstance(name, str)]
    reject(np.abs(block.matrix(numeric)[:, 0]) <= MAX_REWARD, roles.reward, "a reward")
    if isinstance(roles.probability, str):
        given = block.numbers(roles.probability)
        reject((given > 0) & (given <= 1), roles.probability, A_PROBABILITY)
    if roles.actions:  # which tell an action named NA from a gap
        block.set_rules(roles.action, AS_WRITTEN)
    taken, names = block.categories(roles.action)
    actions = [*map(action_of, names), None]
    reject(np.array([each is not None for each in actions])[taken], roles.action, "an action")
    if roles.actions:
        taken, names = block.categories(roles.action)
        offered, lists = block.categories(roles.actions)
        actions = list(map(action_of, names))
        offers = [*map(_offer_of, lists), actions]
        pairs, places = np.unique(offered.astype(int) * len(names) + taken, return_inverse=True)
        each = zip(*np.divmod(pairs, len(names) or 1), strict=True)
        is_offered = np.array([actions[a] in offers[o] for o, a in each], bool)[places]
        reject(is_offered, roles.action, f"one of the actions in {quoted(roles.actions)}")
    taken, names = block.categories(roles.action)
    offered, lists = block.categories(roles.actions) if roles.actions else (0 * taken, [])
    rewards, *read = block.matrix(numeric).T
    given = read[0] if read else np.full(len(rewards), roles.probability)
    found = [*map(_offer_of, lists), None]  # a gap has the code -1
    return Decisions(block, list(map(action_of, names)), taken, rewards, given, found, offered)


def action_of(cell: Any) -> Action | None:
    """A cell that starts with a brace is a JSON object. Returns None if that is not valid."""
    if isinstance(cell, dict):
        return cell
    try:
        return json.decode(cell, type=dict) if str(cell).startswith("{") else class_name(cell)
    except DecodeError:
        return None


def _offer_of(cell: str) -> Any:
    try:
        items = json.decode(cell, type=list) if cell.startswith("[") else cell.split("|")
    except DecodeError:
        items = [item.strip(" '\"") for item in cell.strip("[]").split(",")]  # as Python prints it
    return [action for action in map(action_of, items) if action is not None]


def log_line(
    context: Context, action: Action, probability: float | None, offer: list[Action] | None = None
) -> Line:
    """Return all but the reward, or raise if that cannot be logged."""
    if probability is None:
        raise BadRowError("a policy that writes a log needs the probability of each action")
    if clashes := [key for key in context if folded(str(key)) in Roles._fields]:
        raise BadRowError(f"the log has its own {quoted(clashes[0])}, so rename that key")
    offered = {} if offer is None else {"actions": list(map(_cell_of, offer))}
    return context | offered | {"action": _cell_of(action), "probability": probability}


class LogWriter:
    """Adds a JSON line to a file for each decision whose reward is known."""

    def __init__(self, path: StrPath) -> None:
        if is_uri(name := local_path(path)):
            raise SettingsError("a log is a local file, which is added to line by line")
        self._file, self._offers = open_to_append(name), OrderedDict[bytes, list[Action]]()
        if self._file.seekable() and self._file.seek(0, 2):
            self._file.seek(-1, 2)
            self._file.write(b"" if self._file.read() == b"\n" else b"\n")  # a kill cut it short

    def remember_offer(
        self, context: Context, actions: list[Action], index: int, probability: float
    ) -> None:
        """Keep the actions on offer, since `learn_one` is not told them again."""
        key = to_json(log_line(context, actions[index], probability))
        self._offers[key] = actions.copy()
        self._offers.move_to_end(key)
        if len(self._offers) > RECENT_OFFERS:
            self._offers.popitem(last=False)

    def recalled_line(self, context: Context, action: Action, probability: float | None) -> Line:
        """Return the `log_line`, with the offer of a recent decision that matches."""
        offer = self._offers.get(to_json(log_line(context, action, probability)))
        return log_line(context, action, probability, offer)

    def write(self, line: Line, reward: float) -> None:
        self._file.write(to_json(line | {"reward": reward}) + b"\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


def to_json(value: Any) -> bytes:
    return json.encode(value, enc_hook=_plain)


def _plain(value: Any) -> Any:
    is_nested = hasattr(value, "items")
    return dict(value.items()) if is_nested else unboxed(plain_value(value, "the context"))


def _cell_of(action: Action) -> str:
    """A dict is written as text, or a reader would spread it over several columns."""
    plain = plain_action(action)
    return plain if isinstance(plain, str) else to_json(plain).decode()
