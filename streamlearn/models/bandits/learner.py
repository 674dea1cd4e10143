"""The fitted state of a policy, and its passes over a log."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
from msgspec import Meta, Struct, convert, structs
from xxhash import xxh3_64_hexdigest

from streamlearn._core.bandit import Rewards, Side
from streamlearn._core.encoder import name_seed
from streamlearn.errors import DataError
from streamlearn.features.column_checks import ColumnGuard
from streamlearn.features.online import OnlineEncoder
from streamlearn.io.block import Block
from streamlearn.io.memory.labels import class_name
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import NonNegative
from streamlearn.models.bandits.arguments import name_of
from streamlearn.models.bandits.estimates import MAX_WEIGHT, Estimates
from streamlearn.models.bandits.log import (
    Decisions,
    Roles,
    action_of,
    ignore_others,
    read_log,
    with_context_name,
)
from streamlearn.models.base.columns import declared_kinds, require_columns
from streamlearn.training.learner import Params, State

# A policy soon takes only a few of the actions, whose numbers would then shrink the scales.
SCALED_ACTIONS = 1000
MOST_NAMES, MOST_FINGERPRINTS, FINGERPRINT_ROWS = 10_000, 100, 64
LEAST_PROBABILITY = 1e-3  # when learning, so that no one row drowns the rest


class _Saved(Struct):
    bits: Annotated[int, Meta(ge=1, le=30)]
    roles: Roles
    names: list[str]
    logs: list[str]
    scaled_until: NonNegative
    guard: ColumnGuard | None = None


class Policy:
    """A model of rewards, with what it knows of logs.

    Attributes
    ----------
    names : dict
        Its keys are the names of the actions that it has learnt, in the order in which they came.
    logs : list of str
        A fingerprint of each of the latest logs that it has learnt.
    guard : ColumnGuard or None
        What the contexts of its logs held. None once it has learnt a single reward.
    """

    def __init__(self, bits: int, contexts: OnlineEncoder, actions: OnlineEncoder) -> None:
        self.rewards = Rewards(
            bits,
            Side(contexts, math.inf),
            Side(actions, SCALED_ACTIONS, lambda name: name_seed(f"action={name_of(name)}")),
        )
        self.bits, self.roles, self.names, self.logs = bits, Roles(), dict[str, None](), list[str]()
        self.guard: ColumnGuard | None = None

    @classmethod
    def new(cls, params: Params) -> Self:
        kinds, ngrams = declared_kinds(params), params["ngrams"]
        each = with_context_name(kinds), kinds
        sides = (OnlineEncoder(Schema(()), own, [], ngrams, clips=True) for own in each)
        return cls(params["bits"], *sides)

    def note_action(self, action: Any) -> None:
        if len(self.names) < MOST_NAMES and not hasattr(action, "items"):
            self.names[name_of(action)] = None

    def begin_log(self, source: Source, roles: Roles, params: Params) -> Roles:
        roles = roles.resolved(sample := source.sample())
        if source.options.check_columns:
            require_columns(sample, self.rewards.contexts.encoder.schema)
        encoder = self.rewards.contexts.encoder
        is_first = not encoder.schema.fields
        ignore_others(encoder, sample, roles, declared_kinds(params))
        if is_first:
            self.guard = ColumnGuard.from_sample(sample, encoder.schema)
        # A probability that was given as a number holds for this log alone.
        is_column = isinstance(roles.probability, str)
        self.roles = roles if is_column else roles._replace(probability=self.roles.probability)
        return roles

    def encode_to_learn(self, block: Block) -> Any:
        encoder = self.rewards.contexts.encoder
        encoder.add_columns(block)
        if self.guard:
            self.guard.update(block, encoder.schema)
        return encoder.encode_and_update(block)

    def _encode_to_judge(self, block: Block) -> Any:
        encoder = self.rewards.contexts.encoder
        if self.guard:
            self.guard.check(block, encoder.schema)
        return encoder.encode(block)

    def learn_logged(self, found: Decisions) -> None:
        """Inverse probabilities undo the bias from whatever only the logging policy knew."""
        if found.block.is_first:
            self.logs = [*self.logs, _fingerprint(found)][-MOST_FINGERPRINTS:]
        for action in found.actions:
            self.note_action(action)
        actions = self.rewards.actions.encode(found.actions, learning=True)
        weights = 1 / found.probabilities.clip(LEAST_PROBABILITY)
        self.rewards.learn_batch(found.contexts, actions, found.taken, found.rewards, weights)

    def estimate(self, source: Source, roles: Roles, epsilon: float) -> dict[str, Any]:
        """Return what `evaluate` does."""
        roles, encoder = roles.resolved(sample := source.sample()), self.rewards.contexts.encoder
        require_columns(sample, encoder.schema)
        names = dict.fromkeys([*self.names, *map(class_name, sample.counts(roles.action))])
        every = [action for action in map(action_of, names) if action is not None]
        sums, warnings = Estimates(), []
        for found in read_log(source, roles, self._encode_to_judge):
            if found.block.is_first and _fingerprint(found) in self.logs:
                warnings.append("the policy has learnt this log, so the estimates flatter it")
            for rows, own, of_action, of_policy in self._replayed(found, every, epsilon):
                weights = own / found.probabilities[rows].clip(1 / MAX_WEIGHT)
                sums.add(found.rewards[rows], weights, of_action, of_policy)
        if not sums.n_rows:
            raise DataError(f"{source.name}: it holds no decisions")
        report = sums.report()
        report["warnings"] += warnings
        return report | {"is_reliable": not report["warnings"], "skipped_rows": source.n_skipped}

    def _replayed(self, found: Decisions, every: list[Any], epsilon: float) -> Iterator[Any]:
        """Yield the rows that had each offer, with the results of `Rewards.replay`."""
        order = np.argsort(found.offered, kind="stable")
        used, starts = np.unique(found.offered[order], return_index=True)
        for number, rows in zip(used, np.split(order, starts)[1:], strict=True):
            offer = found.offers[number] or every
            codes, taken = np.unique(found.taken[rows], return_inverse=True)
            logged = [found.actions[code] for code in codes]
            places = np.array([offer.index(a) if a in offer else -1 for a in logged], np.int32)
            places, actions = places[taken], self.rewards.actions.encode(offer)
            own, *expected = self.rewards.replay(
                found.contexts, rows, actions, places.clip(0), epsilon
            )
            yield rows, own * (places >= 0), *expected

    def get_state(self) -> State:
        rewards, used = self.rewards, np.flatnonzero(self.rewards.table["precision"])
        sides = rewards.contexts, rewards.actions
        saved = _Saved(self.bits, self.roles, list(self.names), self.logs, sides[1].most_counted)
        about = structs.asdict(saved) | {"rewards": rewards.state}
        about["guard"] = self.guard and self.guard.get_state()
        about["encodings"] = [side.encoder.get_state()[0] for side in sides]
        arrays = {name: rewards.table[name][used] for name in rewards.table.dtype.names}
        return about, arrays | {"slots": used.astype(np.uint32)}

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile) -> Self:
        saved = convert(about, _Saved)
        policy = cls(saved.bits, *(OnlineEncoder.from_state(e, None) for e in about["encodings"]))
        policy.roles, policy.logs, policy.guard = saved.roles, saved.logs, saved.guard
        policy.names = dict.fromkeys(saved.names)
        rewards, slots = policy.rewards, np.asarray(file.read("slots"))
        rewards.actions.most_counted, rewards.state = saved.scaled_until, about["rewards"]
        require_valid(np.isfinite(np.hstack(list(rewards.state.values()))).all(), "rewards")
        for name in rewards.table.dtype.names:
            rewards.table[name][slots] = values = np.asarray(file.read(name))
            require_valid(
                np.isfinite(values).all() and (name == "mean" or (values > 0).all()), name
            )
        return policy


def _fingerprint(found: Decisions) -> str:
    rows = slice(FINGERPRINT_ROWS)
    cells = found.rewards[rows], found.probabilities[rows], found.taken[rows]
    return xxh3_64_hexdigest(np.array(cells, float).tobytes())
