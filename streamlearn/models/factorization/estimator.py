"""Factorisation machines, for two classes and for numbers."""

import weakref
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from streamlearn._core.fm import MAX_RANK
from streamlearn.errors import SettingsError
from streamlearn.features.inference import infer_schema
from streamlearn.features.targets import label_of
from streamlearn.io.column_names import ITEM_NAMES, USER_NAMES
from streamlearn.io.source import Source
from streamlearn.messages import folded, option, quoted
from streamlearn.models.base.columns import declared_columns, declared_kinds
from streamlearn.models.base.rows import Row, as_row
from streamlearn.models.factorization.base import NO_EXACT_FIT, SlotModel
from streamlearn.models.factorization.columns import (
    stands_for,
    taken_for_names,
    times_of,
    with_clipped_times,
)
from streamlearn.models.factorization.learner import FactorLearner
from streamlearn.models.factorization.recommending import (
    Recommendation,
    Recommender,
    block_of,
    recommend_one,
)
from streamlearn.models.linear.base import SgdClassifier, SgdRegressor
from streamlearn.parameters import Boolean, Integer, Name, Real, as_names, parameter
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Learner, Params, Setup

_NO_AVERAGE = "factors that are learnt apart point in unrelated directions, so cannot be averaged"


class FactorModel(SlotModel):
    """What the two factorisation estimators share."""

    learner_class = FactorLearner
    refusals: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["merge", "learners", "cluster"], _NO_AVERAGE),
        "optimizer": NO_EXACT_FIT,
        "cross": "it crosses every pair of columns already",
    }

    rank: int = parameter(
        Integer(1, MAX_RANK),
        "The factors of each feature. More can fit richer tastes; each 16 take 64 bytes a feature.",
        default=16,
        search=[4, 32, 64],
        scope="model",
    )
    user: str | None = parameter(
        Name(),
        "The column of users, for `recommend`.",
        default=None,
        otherwise="one with a title such as userId",
        scope="schema",
    )
    item: str | None = parameter(
        Name(),
        "The column of items, whose names the model keeps.",
        default=None,
        otherwise="one with a title such as movie",
        scope="schema",
    )
    l2: float = parameter(
        Real(0, 1e18),
        "A penalty on the factors of each row's features. It adds to one that follows the noise.",
        default=0.0,
        search=[0.01, 0.1],
    )
    names: bool = parameter(
        Boolean(),
        """Keep the names of items for `recommend`. Anyone who gets the saved model can read them.
        The names of users are never kept.""",
        default=True,
    )

    def check_together(self, params: Params) -> None:
        super().check_together(params)
        if self.user is not None and folded(str(self.user)) == folded(str(self.item)):
            raise SettingsError("user and item must be two different columns")
        for name in self._roles():
            if folded(name) in map(folded, declared_columns(params | {"categorical": None})):
                raise SettingsError(f"column {quoted(name)} holds users or items, which are names")

    def _roles(self) -> list[str]:
        return [str(name) for name in (self.user, self.item) if name is not None]

    def named_columns(self) -> list[str]:
        return [*super().named_columns(), *self._roles()]

    def _with_categories(self, params: Params, columns: Iterable[str]) -> Params:
        """Declare the users, the items, and these columns unless the user has, to be categories."""
        declared = set(map(folded, declared_columns(params)))
        more = [*self._roles(), *(name for name in columns if folded(name) not in declared)]
        return params | {"categorical": [*as_names(params["categorical"]), *more]}

    def new_learner(self, setup: Setup) -> Learner:
        """Numbered users and items are categories, and times that only tell them are left out."""
        times: dict[str, Any] = {}
        if setup.is_online:
            declared = self._with_categories(setup.params, [*USER_NAMES, *ITEM_NAMES])
        else:
            declared, times = self._declared_from_sample(setup)
        learner: Any = super().new_learner(setup._replace(params=declared))
        learner.params = setup.params
        if not setup.is_online:
            learner.encoder = with_clipped_times(learner.encoder, times)
        return learner  # type: ignore[no-any-return]

    def _declared_from_sample(self, setup: Setup) -> tuple[Params, dict[str, Any]]:
        """Return the parameters with more columns declared, and the sample's columns of times."""
        params, sample, job = setup.params, setup.sample, setup.job
        label = label_of(sample, job.label)
        schema = infer_schema(sample, label, job.weight, declared_kinds(params))
        declared = set(map(folded, declared_columns(params)))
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
            keeping = option("date" if time in schema.names("date") else "numeric")
            job.callbacks.note(
                f"column {quoted(time)} is ignored: it mostly tells the {quoted(role)}, so later "
                f"times would spoil predictions; {keeping} keeps it"
            )
        ignored = [*as_names(params["ignore"]), *proxies]
        return self._with_categories(params, names) | {"ignore": ignored}, times

    def fit_learner(self, learner: Any, source: Source, job: Job) -> Summary:
        summary, note = super().fit_learner(learner, source, job), job.callbacks.note
        if self.names and (items := learner.item_names) and items.names:
            note(
                f"the model holds the names of {len(items.names):,} items of "
                f"{quoted(items.column)}, to recommend them; "
                f"{option('names', False)} leaves them out"
            )
        return summary

    def private_columns(self) -> list[str]:
        return self.schema_.names("categorical", "mixed")  # any of which may hold users

    def learn_one(self, x: Row, y: Any = None, w: float = 1.0) -> None:
        super().learn_one(x, y, w)
        if self.names and w and (items := self.learner.items()) and items.is_whole:
            row = x if isinstance(x, dict) else as_row(self.learner, x)
            if (name := row.get(items.column)) is None:
                wanted = folded(items.column)
                name = next((v for key, v in row.items() if folded(str(key)) == wanted), None)
            if type(name) in (str, int):
                items.add([str(name)])
            elif str(name) not in items.names:
                items.add(block_of({"item": [name]}, "the row").categories("item")[1])

    def recommender(self) -> Recommender:
        """Return a view that is kept until the model learns more. The caller holds the lock."""
        learner = self.learner
        n_items = len(learner.item_names.names) if learner.item_names else 0
        version = learner.engine, learner.rows_learnt, n_items, self.user
        if (kept := learner.recommender) is None or kept[0] != version:
            proxy: Any = weakref.proxy(learner)  # a cycle would keep its table from being freed
            kept = learner.recommender = version, Recommender(proxy, self.user)
        return kept[1]  # type: ignore[no-any-return]

    def recommend(
        self, user: Any, top: int = 10, *, exclude: Any = None, items: Any = None
    ) -> list[Recommendation]:
        """Find the best items for a user.

        A user or an item that the model has not met adds nothing, which leaves the other's bias.

        Parameters
        ----------
        user : name or dict
            The user, or a dict of that and other columns that are known, such as the time.
        top : int, default=10
            How many items to give.
        exclude : list or table, optional
            Items to leave out, or a file or a frame of the users and the items that they have seen.
        items : list or table, optional
            The items to choose from. The other columns of a table count too. By default, all the
            items that the model has met.

        Returns
        -------
        list of Recommendation
            The best first, each with its prediction.
        """
        top = Integer(1).check("top", top)
        with self.lock.reading():
            return recommend_one(self.recommender(), user, top, exclude, items)


class FactorClassifier(FactorModel, SgdClassifier):
    """Logistic regression for two classes, plus a low-rank weight for every pair of features.

    Examples
    --------
    >>> rows = [{"user": u, "ad": a} for u in "abcd" for a in "wxyz"] * 50
    >>> clicks = [(row["user"] in "ab") == (row["ad"] in "wx") for row in rows]
    >>> FactorClassifier().fit(rows, clicks).recommend("a", 1, exclude=["w"])[0].item
    'x'
    """

    max_classes = 2


class FactorRegressor(FactorModel, SgdRegressor):
    """A factorisation machine for ratings and other numbers.

    Examples
    --------
    >>> rows = [{"user": u, "film": f} for u in range(4) for f in range(4)] * 50
    >>> stars = [5 if row["user"] % 2 == row["film"] % 2 else 1 for row in rows]
    >>> [best] = FactorRegressor().fit(rows, stars).recommend(0, 1, exclude=[0])
    >>> best.item, round(best.prediction)
    (2, 5)
    """
