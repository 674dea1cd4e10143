"""What the two factorisation estimators share: their defaults, their refusals and `recommend`."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, cast

from streamlearn._core.fm import MAX_RANK
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.inference import infer_schema
from streamlearn.features.targets import label_of, usual_weight
from streamlearn.io.column_names import ITEM_NAMES, USER_NAMES
from streamlearn.io.memory.forms import is_empty, is_files
from streamlearn.io.memory.source import table_source
from streamlearn.io.options import ReadOptions
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.models.base.columns import as_names, declared_kinds, named_columns
from streamlearn.models.base.explaining import Explainer
from streamlearn.models.base.predictor import Row
from streamlearn.models.factorization.columns import (
    stands_for,
    taken_for_names,
    times_of,
    with_times_held,
)
from streamlearn.models.factorization.recommending import NO_KEYS, Recommender, block_of
from streamlearn.models.factorization.state import FactorState
from streamlearn.models.linear.fit import FEWEST_BITS
from streamlearn.models.linear.serving import ServingModel
from streamlearn.models.linear.state import LinearState
from streamlearn.text import folded, quoted
from streamlearn.training.job import Job, Summary

Params = dict[str, Any]

DEFAULT_BITS, MAX_BITS, DEFAULT_RATE = 22, 30, 0.25
_NOT_OFFERED = {
    "cross": None,
    "encoding": "auto",
    "optimizer": "adaptive",
    "l1": 0.0,
    "learners": 1,
}
_NO_AVERAGE = "factors that are learnt apart point in unrelated directions, so cannot be averaged"


class Recommendation(NamedTuple):
    item: Any
    prediction: float  # the rating, or the probability of the positive class


class FactorModel(ServingModel):
    __slots__ = ("_view",)  # a cache, as the server is
    _view: tuple[Any, Recommender] | None
    _state_class = FactorState
    _refusals: ClassVar[Mapping[str, str]] = {
        "merge": _NO_AVERAGE,
        "learners": _NO_AVERAGE,
        "optimizer": "its loss is not convex, so it has no exact fit, and one rule of its own",
        "cross": "it crosses every pair of columns already",
    }
    user: str | None
    item: str | None

    @property
    def _factors(self) -> FactorState:
        return cast(FactorState, self._fitted)

    def _params(self) -> Params:
        params = self.get_params() | _NOT_OFFERED
        defaults = {"bits": DEFAULT_BITS, "learning_rate": DEFAULT_RATE}
        return params | {name: value for name, value in defaults.items() if params[name] is None}

    def _check(self, params: Params) -> None:
        for name, most in {"rank": MAX_RANK, "bits": MAX_BITS}.items():
            if not (isinstance(params[name], Integral) and 1 <= int(params[name]) <= most):
                raise SettingsError(f"{name} must be a whole number from 1 to {most}")
        if isinstance(params["l2"], str):
            raise SettingsError("a factorisation machine has no exact fit, so l2 must be a number")
        if self.user is not None and folded(str(self.user)) == folded(str(self.item)):
            raise SettingsError("user and item must be two different columns")
        for name in self._roles():
            if folded(name) in map(folded, named_columns(params | {"categorical": None})):
                raise SettingsError(f"column {quoted(name)} holds users or items, which are names")
        super()._check(params)

    def _roles(self) -> list[str]:
        return [str(name) for name in (self.user, self.item) if name is not None]

    def _expected(self) -> list[str]:
        return [*super()._expected(), *self._roles()]

    def _with_names(self, params: Params, columns: Iterable[str]) -> Params:
        """Declare the users, the items, and these columns unless the user has, to be names."""
        declared = set(map(folded, named_columns(params)))
        more = [*self._roles(), *(name for name in columns if folded(name) not in declared)]
        return params | {"categorical": [*as_names(params["categorical"]), *more]}

    def _new_state(self, params: Params, source: Source, job: Job) -> LinearState:
        sample = source.sample()
        kinds = declared_kinds(params)
        schema = infer_schema(sample, label := label_of(sample, job.label), job.weight, kinds)
        declared = set(map(folded, named_columns(params)))
        times = {k: v for k, v in times_of(sample, schema).items() if folded(k) not in declared}
        names = [name for name in taken_for_names(sample, schema, label) if name not in times]
        roles = [*names, *schema.names("categorical")]
        roles = [name for name in roles if folded(name) in (*USER_NAMES, *ITEM_NAMES)]
        proxies = {
            time: role
            for time, values in times.items()
            for role in map(sample.resolve, [*roles, *self._roles()])
            if stands_for(sample, time, values, role)
        }
        for time, role in proxies.items():
            option = "--date" if time in schema.names("date") else "--numeric"
            job.callbacks.note(
                f"column {quoted(time)} is ignored: it mostly tells the {quoted(role)}, so later "
                f"times would spoil predictions; {option} keeps it"
            )
        # The linear model that tries out the bins has its own rate, and needs a smaller table.
        trial = self._with_names(params, names) | {"learning_rate": None, "bits": FEWEST_BITS}
        trial["ignore"] = [*as_names(params["ignore"]), *proxies]
        state = FactorState.like(super()._new_state(trial, source, job), params)
        state.encoding = with_times_held(state.encoding, times)
        state.usual_weight = usual_weight(sample, schema.weight)
        return state

    def _open_state(self, params: Params, schema: Schema, bits: int) -> LinearState:
        self._check(params)
        declared = self._with_names(params, [*USER_NAMES, *ITEM_NAMES])
        return FactorState.like(super()._open_state(declared, schema, bits), params)

    def _fit_source(self, source: Source, job: Job) -> Summary:
        summary = super()._fit_source(source, job)
        if self.names and (items := self._factors.catalogue) and items.names:
            job.callbacks.note(
                f"the model holds the names of {len(items.names):,} items of "
                f"{quoted(items.column)}, to recommend them; --no-names leaves them out"
            )
        if self._factors.ready_engine().is_full:
            job.callbacks.note("the table is full, so late features share slots; try more --bits")
        return summary

    def _fit_cluster(self, source: Any, job: Job) -> Summary:
        raise SettingsError(f"a factorisation machine cannot learn on a cluster: {_NO_AVERAGE}")

    def _explainer(self) -> Explainer:
        raise SettingsError(
            "a factorisation machine's score comes from pairs of features, so it has no weight "
            "for each to show\nTrain a linear model, with --cross for the pairs that matter"
        )

    def learn_one(self, x: Row, y: Any = None, w: float = 1.0) -> None:
        """Learn one row: a dict, a line of VW text, a text, or a row of a matrix.

        `w` is its weight. A bad row raises `BadRowError`, and changes nothing.
        """
        super().learn_one(x, y, w)
        if self.names and w and (items := self._factors.items()) and items.is_whole:
            row = x if isinstance(x, dict) else self._as_row(x)
            if (name := row.get(items.column)) is None:
                wanted = folded(items.column)
                name = next((v for key, v in row.items() if folded(str(key)) == wanted), None)
            if type(name) in (str, int):
                items.add([str(name)])
            elif str(name) not in items.names:
                items.add(block_of({"item": [name]}, "the row").categories("item")[1])

    def _changed(self) -> None:
        super()._changed()
        self._view = None

    def _recommender(self) -> Recommender:
        """The caller holds the guard."""
        state = self._factors
        now = (
            state,
            state.engine,
            state.rows_learnt,
            len(state.catalogue.names if state.catalogue else ()),
        )
        if (view := getattr(self, "_view", None)) is None or view[0] != now:
            view = self._view = now, Recommender(state, self.user)
        return view[1]

    def recommend(
        self, user: Any, top: int = 10, *, exclude: Any = None, items: Any = None
    ) -> list[Recommendation]:
        """The `top` items for a user, the best first, each with its prediction.

        `user` is a name, or a dict of that and other columns that are known, such as the time.
        `exclude` lists items to leave out, or is a file or a frame of seen users and items.
        `items` lists those to choose from, or is a table of them, whose other columns count too.
        By default they are all that the model has met.

        A user or an item that the model has not met adds nothing, which leaves the other's bias.
        """
        if not (isinstance(top, Integral) and top >= 1):
            raise SettingsError("top must be a whole number, 1 or more")
        with self.lock.reading():
            view = self._recommender()
            row = dict(user) if hasattr(user, "keys") else {view.user: user}
            _require_names([row.get(view.user)], "user")
            asked = view.side(block_of({k: [v] for k, v in row.items()}, "user"), view.user)
            if not len(asked.keys):
                raise DataError("user: it is missing; give a name, even one that is new")
            if items is None:
                choice = view.kept_items()
            elif _is_table(items):
                offered = table_source(items, ReadOptions(), [view.item])
                choice = view.items(view.read(offered, view.item))
            else:
                choice = view.items([view.named(view.item, _listed(items, "items"))])
            barred = seen = NO_KEYS
            if exclude is not None and not _is_table(exclude):
                barred = view.named(view.item, _listed(exclude, "exclude")).keys
            elif exclude is not None and not is_empty(exclude):
                pairs = table_source(exclude, ReadOptions(), [view.user, view.item])
                seen = view.seen(pairs, asked)
            [found] = view.best(asked, choice, int(top), barred, seen)
            names = choice.names[found.items].tolist()
            names = list(map(int, names)) if view.are_whole(choice) else names
        return list(map(Recommendation, names, found.predictions.tolist()))


def _is_table(given: Any) -> bool:
    return is_files(given) or hasattr(given, "columns") or hasattr(given, "column_names")


def _listed(given: Any, what: str) -> list[Any]:
    """A lone number stands for a list of one, and a recommendation for its item."""
    names = [given] if isinstance(given, Real | Recommendation) else given
    names = [name.item if isinstance(name, Recommendation) else name for name in names]
    _require_names(names, what)
    return names


def _require_names(names: list[Any], what: str) -> None:
    """A pair or a list would be spelt out as one new name, which matches nothing."""
    for kind in set(map(type, names)):
        if issubclass(kind, Iterable) and not issubclass(kind, str | bytes):
            raise DataError(f"{what}: expected a name or a number, found a {kind.__name__}")
