"""`Bandit`, which chooses actions and learns from their rewards."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from random import Random
from typing import Any, Self

import numpy as np
from msgspec import json

from streamlearn.atomic_write import StrPath
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.memory.source import table_source
from streamlearn.io.model_file import ModelFile
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.models.bandits.arguments import (
    MAX_REWARD,
    Action,
    action_list,
    checked_probability,
    checked_reward,
    plain_action,
    plain_context,
)
from streamlearn.models.bandits.learner import Policy
from streamlearn.models.bandits.log import LogWriter, Roles, log_line, read_log, to_json
from streamlearn.models.base.columns import ColumnParameters, declared_columns
from streamlearn.models.base.live import id_key
from streamlearn.parameters import Integer, Real, parameter
from streamlearn.training.job import Progress
from streamlearn.training.monitor import LiveMetrics, Monitor
from streamlearn.training.recent import RECENT_ROWS
from streamlearn.training.waiting import WaitingRows

MEASURED_AT_ONCE = 256  # rewards
_ENTROPY = Random()  # so that workers, and reloads of one file, do not repeat each other's draws
os.register_at_fork(after_in_child=_ENTROPY.seed)


class _State:
    """In a mixin so that type checkers do not take these for parameters."""

    policy_: Policy | None = None
    waiting_: WaitingRows | None = None
    _monitor: Monitor | None = None
    _log: LogWriter | None = None
    _unmeasured: list[tuple[float, float]]
    _draw: Callable[[], float] | None = None  # set once the parameters have been checked
    _epsilon: float


class Bandit(ColumnParameters, _State):
    """A contextual bandit: it chooses an action for a context, and learns from the reward.

    A context is a dict or a name, and so is an action. It learns how each feature of one goes with
    each of the other, and how sure it is. An action is tried about as often as it may be the best,
    and old rewards are forgotten when the world changes. Any thread may call any method.

    Attributes
    ----------
    actions_ : list of str
        The names of the actions that it has learnt, up to 10,000.
    n_rewards_ : int
        The rewards that it has learnt.
    waiting_ : WaitingRows or None
        The decisions that wait for their rewards, with their `counts`.

    Examples
    --------
    >>> policy = Bandit(seed=0)
    >>> for _ in range(200):
    ...     index, probability = policy.choose({"segment": "new"}, ["a", "b"])
    ...     policy.learn_one({"segment": "new"}, "ab"[index], float(index), probability)
    >>> policy.probabilities({"segment": "new"}, ["a", "b"]).round(2)
    array([0., 1.])
    """

    epsilon: float = parameter(
        Real(0, 1),
        """Each of n actions has a probability of at least epsilon / n, so that the policy can
        notice one that improves, and its log can judge other policies.""",
        default=0.01,
    )
    bits: int = parameter(
        Integer(1, 30), "It has 2**bits weights, of 16 bytes each.", default=20, scope="model"
    )
    seed: int | None = parameter(
        Integer(0, 2**32 - 1),
        "Makes the choices repeatable. Workers that share a seed make the same draws.",
        default=None,
        otherwise="fresh in each process",
    )

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self.parameters:
            self._draw = None

    def set_params(self, **params: Any) -> Self:
        with self.lock.turn:
            self._draw = None
            return super().set_params(**params)

    def _ready(self) -> Policy:
        params = self.checked_params()
        policy = self.policy_ or Policy.new(params)
        if params["bits"] != policy.bits:
            raise SettingsError("bits cannot change in a policy that has learnt")
        self.policy_, self._epsilon, seed = policy, params["epsilon"], params["seed"]
        self._draw = (_ENTROPY if seed is None else Random(f"{seed} {self.n_rewards_}")).random
        return policy

    @property
    def actions_(self) -> list[str]:
        """The names of the actions that it has learnt."""
        return list(self.policy_.names) if self.policy_ else []

    @property
    def n_rewards_(self) -> int:
        """The number of rewards that it has learnt."""
        return int(self.policy_.rewards.state["n_rewards"]) if self.policy_ else 0

    def choose(
        self, context: Any, actions: Sequence[Action], id: str | int | None = None
    ) -> tuple[int, float]:
        """Draw an action.

        Parameters
        ----------
        context : dict, str or None
            What is known before the choice.
        actions : list of str or of dict
            Those on offer, which may differ from call to call.
        id : str or int, optional
            If given, the decision is remembered until ``learn_one(id=id, reward=...)``.

        Returns
        -------
        index : int
            The place of the chosen action among `actions`.
        probability : float
            The probability with which it was drawn.
        """
        context = context if type(context) is dict else plain_context(context)
        actions = actions if type(actions) is list else action_list(actions)
        with self.lock.turn:
            policy: Any = self.policy_ if self._draw else self._ready()
            draw = self._draw()  # type: ignore[misc]
            chosen: tuple[int, float] = policy.rewards.choose(context, actions, self._epsilon, draw)
            if id is not None:
                self._remember(id_key(id), context, actions, *chosen)
            elif self._log:
                self._log.remember_offer(context, actions, *chosen)
        return chosen

    def probabilities(self, context: Any, actions: Sequence[Action]) -> Any:
        """Return the probability with which `choose` would draw each action.

        Parameters
        ----------
        context, actions
            As for `choose`.

        Returns
        -------
        ndarray of shape (n_actions,)
        """
        return self._consider(context, actions)[1]

    def expected_rewards(self, context: Any, actions: Sequence[Action]) -> Any:
        """Return the reward that it expects from each action.

        Parameters
        ----------
        context, actions
            As for `choose`.

        Returns
        -------
        ndarray of shape (n_actions,)
        """
        return self._consider(context, actions)[0]

    def _consider(self, context: Any, actions: Sequence[Action]) -> Any:
        context, actions = plain_context(context), action_list(actions)
        with self.lock.turn:
            policy: Any = self.policy_ if self._draw else self._ready()
            return np.array(policy.rewards.consider(context, actions, self._epsilon))

    def learn_one(
        self,
        context: Any = None,
        action: Action = None,
        reward: float | None = None,
        probability: float | None = None,
        *,
        id: str | int | None = None,
    ) -> str | None:
        """Learn the reward of one of this policy's own choices. For another's, use `fit`.

        Parameters
        ----------
        context : dict, str or None
            As it was given to `choose`.
        action : str or dict
            The one that was taken.
        reward : float
            At any scale. Higher is better.
        probability : float, optional
            As `choose` gave it. Only the log needs it.
        id : str or int, optional
            In place of all but the reward, the id that was given to `choose`.

        Returns
        -------
        str or None
            With an id, "matched"; or "repeated", "too_late" or "unknown", if it is not learnt.
        """
        if type(reward) is not float or not -MAX_REWARD <= reward <= MAX_REWARD:
            reward = checked_reward(reward)
        if type(probability) is not float or not 0 < probability <= 1:
            probability = None if probability is None else checked_probability(probability)
        with self.lock.turn:
            if id is not None:
                outcome = self._waiting().add_label(id_key(id), reward)
                self._learn_ready()
                return outcome
            context = context if type(context) is dict else plain_context(context)
            line = self._log and self._log.recalled_line(context, action, probability)
            self._learn(context, action, reward, line)
        return None

    def _learn(
        self, context: Any, action: Action, reward: float, line: Any, served: Any = None
    ) -> None:
        policy: Any = self.policy_ if self._draw else self._ready()
        expected, policy.guard = policy.rewards.learn(context, action, reward), None
        if type(action) is not str or action not in policy.names:
            policy.note_action(action)
        if self._monitor:
            self._unmeasured.append((reward, expected if served is None else served))
            if len(self._unmeasured) >= MEASURED_AT_ONCE:
                self._measure()
        if line and self._log:
            self._log.write(line, reward)

    def wait_for_rewards(
        self,
        label_wait: int | str | timedelta | None = None,
        default_reward: float | None = None,
        label_memory: float | None = None,
    ) -> Self:
        """Say how decisions with an id wait. The settings are saved; those left out are kept.

        Parameters
        ----------
        label_wait : int, str or timedelta, optional
            A number of decisions, or a time such as "30m". At first, only the memory limits it.
        default_reward : float, optional
            For a decision that gets none, such as 0 where only clicks are reported. Every decision
            is then learnt at the end of its wait. Without it, such a decision is dropped.
        label_memory : float, optional
            Megabytes for the waiting decisions, at first 256. Past that, the oldest stop waiting.

        Returns
        -------
        self
        """
        default = None if default_reward is None else checked_reward(default_reward)
        with self.lock.turn:
            self._waiting().configure(label_wait, default, label_memory)
        return self

    def _waiting(self) -> WaitingRows:
        waiting = self.waiting_ = WaitingRows() if self.waiting_ is None else self.waiting_
        waiting.advance()
        return waiting

    def _remember(
        self, key: str, context: Any, actions: Any, index: int, probability: float
    ) -> None:
        assert self.policy_
        line = self._log and log_line(context, actions[index], probability, actions)
        decision = to_json(
            [context, plain_action(actions[index]), line, self.policy_.rewards.expected]
        )
        self._waiting().add_row(key, decision, b"", 1)
        self._learn_ready()

    def _learn_ready(self) -> None:
        assert self.waiting_ is not None
        for entry in self.waiting_.take_ready():
            try:
                context, action, line, served = json.decode(entry.row)
                reward = checked_reward(entry.label)
                self._learn(plain_context(context), action, reward, line, served)
            except (DataError, ValueError):  # which is no fault of the call that ended its wait
                self.waiting_.count_unusable()

    def log_to(self, path: StrPath | None) -> Self:
        """Add a JSON line to a file for each reward, which `fit` and `evaluate` can then read.

        A policy that has been loaded or copied writes no log until this is called on it.

        Parameters
        ----------
        path : str, path-like or None
            The file. None closes the log.

        Returns
        -------
        self
        """
        with self.lock.turn:
            old, self._log = self._log, None if path is None else LogWriter(path)
            if old:
                old.close()
        return self

    def monitor(self, recent_rows: int = RECENT_ROWS) -> Self:
        """Start to measure rewards for `metrics_`, where a label is a reward.

        Parameters
        ----------
        recent_rows : int, default=1000
            How many rewards the recent figures are of.

        Returns
        -------
        self
        """
        with self.lock.turn:
            self._unmeasured, self._monitor = [], Monitor(recent_rows)
        return self

    @property
    def metrics_(self) -> LiveMetrics:
        """The figures as they stand. `recent_mean_label` is the recent reward."""
        if not self._monitor:
            raise AttributeError("this policy has no metrics_ until its monitor() is called")
        with self.lock.turn:
            self._measure()
            return self._monitor.figures(0, None if self.waiting_ is None else self.waiting_.counts)

    def _measure(self) -> None:
        if self._monitor and self._unmeasured:
            rewards, expected = np.array(self._unmeasured).T.copy()
            self._unmeasured = []
            self._monitor.update(rewards, expected, np.ones(len(rewards)))

    def fit(
        self,
        X: Any,
        *,
        action: str | None = None,
        reward: str | None = None,
        probability: str | float | None = None,
        actions: str | None = None,
        resume: bool = False,
        progress: Callable[[Progress], object] | None = None,
        **reading: Any,
    ) -> Self:
        """Learn from a log in one pass, as `streamlearn bandit` does. A failure changes nothing.

        Parameters
        ----------
        X : table
            A row for each decision. Its other columns are the context.
        action, reward, probability : str, optional
            The columns of the action taken, its reward, and the probability that it had. By
            default they have these names. Where every action had one probability, as in an A/B
            test, `probability` may be that number.
        actions : str, optional
            A column that lists the actions on offer. By default "actions", if there is one.
        resume : bool, default=False
            Whether to go on from what has been learnt.
        progress : callable, optional
            Is called with a `Progress` from time to time.
        **reading
            How to read files: the fields of `ReadOptions`, such as `skip_bad_rows`.

        Returns
        -------
        self
        """
        new = self.clone(include_attributes=resume)
        policy = new._ready()
        roles = policy.roles.given(
            action=action, reward=reward, probability=probability, actions=actions
        )
        source = self.log_source(X, roles, ReadOptions.for_call(self.fit, reading))
        roles = policy.begin_log(source, roles, new.checked_params())
        n_rows = 0
        for found in read_log(source, roles, policy.encode_to_learn):
            policy.learn_logged(found)
            n_rows += len(found.rewards)
            if progress:
                progress(Progress("learning", n_rows, source.share_read(found.block)))
        if not n_rows:
            raise DataError(f"{source.name}: it holds no decisions")
        with self.lock.turn:
            self.policy_, self._draw = policy, None
        return self

    def log_source(self, X: Any, roles: Roles, options: ReadOptions) -> Source:
        expected = [*roles.columns, *declared_columns(vars(self))]
        return X if isinstance(X, Source) else table_source(X, options, expected)

    def estimate(self, X: Any, options: ReadOptions, **columns: Any) -> dict[str, Any]:
        """Return what `streamlearn.evaluate` does. It judges a copy, so as not to block choices."""
        frozen = self.clone(include_attributes=True)
        roles = (policy := frozen._ready()).roles.given(**columns)
        return policy.estimate(self.log_source(X, roles, options), roles, frozen._epsilon)

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        state, arrays = self.policy_.get_state() if self.policy_ else (None, {})
        if self.waiting_ is not None:
            arrays["waiting"] = self.waiting_.to_bytes()
        return state, arrays

    def set_state(self, state: Any, file: ModelFile) -> None:
        self.policy_ = None if state is None else Policy.from_state(state, file)
        if "waiting" in file:
            self.waiting_ = WaitingRows.from_bytes(file.read("waiting"))
