"""The learner of factorisation machines."""

from collections.abc import Iterable
from typing import Any, Self

from streamlearn._core.batch import Batch
from streamlearn.errors import DataError
from streamlearn.features.targets import Classes, regress_instead
from streamlearn.io.block import Block, Floats
from streamlearn.io.column_names import ITEM_NAMES
from streamlearn.io.memory.labels import class_name
from streamlearn.io.model_file import ModelFile
from streamlearn.messages import listed, option
from streamlearn.model_file_checks import require_valid
from streamlearn.models.factorization.base import SlotLearner
from streamlearn.models.factorization.columns import column_for
from streamlearn.models.factorization.engine import FactorEngine
from streamlearn.models.factorization.item_names import ItemNames
from streamlearn.training.learner import Params, State


class TwoClasses(Classes):
    def add(self, names: Iterable[str], source: str) -> None:
        names = list(dict.fromkeys([*self.names, *map(class_name, names)]))
        if len(names) > 2:
            raise DataError(
                f"{source}: a factorisation machine tells two classes apart, but the label has "
                f"{listed(names)}\nFor ratings, {regress_instead()}; "
                f"or join classes with {option('relabel')}"
            )
        super().add(names, source)


class FactorLearner(SlotLearner):
    """It also keeps the names of the items."""

    item_names: ItemNames | None = None
    recommender: tuple[Any, Any] | None = None  # a view, and what it was made from

    def __init__(self, encoder: Any, target: Any, *others: Any) -> None:
        if isinstance(target, Classes):
            classes, target = target, TwoClasses()
            target.add(classes.names, encoder.schema.label)
            target.counts, target.sides = classes.counts, classes.sides
        super().__init__(encoder, target, *others)

    def ready_engine(self) -> Any:
        if self.engine is None:
            rank, seed = self.params["rank"], self.params["seed"]
            self.engine = FactorEngine(self.settings, rank, seed, self.usual_weight)
        self.engine.learner.set_cycles(self.encoder.cycles)
        return self.engine

    def update(self, batch: Batch) -> Floats:
        machine = self.ready_engine().learner
        machine.set_repeating(self.is_repeating)
        try:
            return super().update(batch)
        finally:
            machine.set_repeating(False)

    def shift_intercepts(self, steps: Floats) -> None:
        learner = self.ready_engine().learner
        learner.state |= {"intercept": learner.state["intercept"] + steps[0]}

    def items(self) -> ItemNames | None:
        """Return None until there is a column of items. A model without names never starts one."""
        if not self.item_names:
            name = column_for(self.params["item"], ITEM_NAMES, self.encoder.schema)
            self.item_names = ItemNames(name) if name else None
        return self.item_names

    def record_names(self, block: Block, is_online: bool = False) -> None:
        items = self.items() if self.params["names"] else None
        if items and items.is_whole and block.header.find(items.column) is not None:
            items.add(block.categories(items.column)[1])

    def get_state(self) -> State:
        about, arrays = super().get_state()
        about["item"] = self.params["item"]
        if self.params["names"] and self.item_names:
            about["catalogue"], names = self.item_names.saved()
            arrays |= names
        return about, arrays

    @staticmethod
    def load_engine(about: dict[str, Any], file: ModelFile) -> Any:
        return FactorEngine.restored(about, file)

    @classmethod
    def from_state(cls, about: dict[str, Any], file: ModelFile, params: Params) -> Self:
        require_valid(isinstance(about["item"], str | int | None), "item")
        require_valid("kernel" not in about, "kernel")
        learner = super().from_state(about, file, params | {"item": about["item"]})
        if "catalogue" in about:
            learner.item_names = ItemNames.restored(about["catalogue"], file)
        elif learner.rows_learnt and (items := learner.items()):
            items.is_whole = False  # so that names which come later do not pass for all
        return learner
