"""All that a factorisation machine has learnt."""

from collections.abc import Iterable
from typing import Any, Self

from streamlearn._core.serving import Server
from streamlearn.errors import DataError
from streamlearn.features.targets import Classes
from streamlearn.io.block import Block, Floats
from streamlearn.io.column_names import ITEM_NAMES
from streamlearn.io.memory.labels import class_name
from streamlearn.io.model_file import ModelFile
from streamlearn.models.factorization.columns import column_for
from streamlearn.models.factorization.engine import FactorEngine
from streamlearn.models.factorization.item_names import ItemNames
from streamlearn.models.linear.fit import settings_for
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.models.linear.state import LinearState
from streamlearn.text import listed

MOST_PASSES = 50


class TwoClasses(Classes):
    def add(self, names: Iterable[str], source: str) -> None:
        names = list(dict.fromkeys([*self.names, *map(class_name, names)]))
        if len(names) > 2:
            raise DataError(
                f"{source}: a factorisation machine tells two classes apart, but the label has "
                f"{listed(names)}\nFor ratings, pass --task regress; or join classes with --relabel"
            )
        super().add(names, source)


class FactorState(LinearState):
    """The linear model's encoding, target and losses, around another engine."""

    is_linear = False
    engine: Any
    rank: int
    seed: int
    usual_weight = 1.0
    item: str | None = None  # the parameter
    catalogue: ItemNames | None = None

    def __init__(self, encoding: Any, target: Any, *others: Any) -> None:
        if isinstance(classes := target, Classes):
            (target := TwoClasses()).add(classes.names, encoding.schema.label)
            target.counts = classes.counts
        super().__init__(encoding, target, *others)
        self.most_passes = MOST_PASSES

    @classmethod
    def like(cls, blank: LinearState, params: dict[str, Any]) -> Self:
        settings = settings_for(params)._replace(bits=int(params["bits"]))
        state = cls(blank.encoding, blank.target, settings)
        state.label_moments, state.item = blank.label_moments, params["item"]
        state.rank, state.seed = int(params["rank"]), int(params["seed"])
        return state

    def ready_engine(self) -> Any:
        if self.engine is None:
            self.engine = FactorEngine(self.settings, self.rank, self.seed, self.usual_weight)
        self.engine.learner.set_cycles(self.encoding.cycles)
        return self.engine

    def configure(self, settings: Settings) -> None:
        self.settings = settings
        self.ready_engine().configure(settings)

    def shift_intercepts(self, steps: Floats) -> None:
        learner = self.ready_engine().learner
        learner.state |= {"intercept": learner.state["intercept"] + steps[0]}

    def items(self) -> ItemNames | None:
        """None until there is a column of items. A model without names never starts one."""
        if not self.catalogue and (name := column_for(self.item, ITEM_NAMES, self.encoding.schema)):
            self.catalogue = ItemNames(name)
        return self.catalogue

    def see(self, block: Block, is_online: bool = False) -> None:
        items = self.items()
        if items and items.is_whole and block.header.find(items.column) is not None:
            items.add(block.categories(items.column)[1])

    def follow(self, server: Server) -> None:
        """The estimator notes the item of each single row."""

    def saved(self, names: bool = True) -> tuple[dict[str, Any], dict[str, Any]]:
        about, arrays = super().saved(names=False)
        about["item"] = self.item
        if names and self.catalogue:
            about["catalogue"], more = self.catalogue.saved()
            arrays |= more
        return about, arrays

    @staticmethod
    def _restored_engine(meta: dict[str, Any], file: ModelFile) -> Any:
        return FactorEngine.restored(meta, file)

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile) -> Self:
        state = super().restored(about, file)
        state.rank, state.seed, state.item = state.engine.rank, state.engine.seed, about["item"]
        if "catalogue" in about:
            state.catalogue = ItemNames.restored(about["catalogue"], file)
        elif state.rows_learnt and (items := state.items()):
            items.is_whole = False  # so that names which come later do not pass for all
        return state
