"""The learner of the online forest: the compiled trees, between an encoder and a target."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, convert

from streamlearn._core.batch import Batch
from streamlearn._core.linear import Crossing, Scores
from streamlearn._core.online_forest import MOST_OUTPUTS, MOST_TREES, Forest
from streamlearn._core.serving import HashedServer, probabilities
from streamlearn.errors import DataError
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.targets import Classes, Target, regress_instead
from streamlearn.io.block import Floats
from streamlearn.io.memory.containers import Matrix
from streamlearn.io.memory.labels import class_name
from streamlearn.io.model_file import ModelFile
from streamlearn.io.schema import Field, Sample
from streamlearn.models.linear import serving
from streamlearn.models.online_forest import storage
from streamlearn.models.trees.bin_selection import raw_encoding
from streamlearn.training.learner import OnlineLearner, Params, State

MOST_MEMORY_MB = 16_384
_NO_CROSSES = Crossing([], False, False, b"")


class _SavedSettings(Struct):
    trees: Annotated[int, Meta(ge=1, le=MOST_TREES)]
    memory_mb: Annotated[float, Meta(gt=0, le=MOST_MEMORY_MB)]
    split_penalty: float
    seed: int


class OnlineForestLearner(OnlineLearner):
    """Two classes share one output, and more get one each."""

    max_passes = 20
    encoder: HashingEncoder

    def __init__(self, encoder: HashingEncoder, target: Target, params: Params) -> None:
        super().__init__(encoder, target, params)
        _check_classes(target.n_classes, "the label")
        self._forest: Forest | None = None

    @property
    def forest(self) -> Forest:
        """The trees. They are made on first use, so that a model that is loaded makes them once."""
        if self._forest is None:
            self._forest = self._new_forest()
        return self._forest

    def _new_forest(self) -> Forest:
        n_trees, width = self.params["trees"], self.target.n_outputs
        most_leaves = storage.leaves_within(self.params["memory_mb"], n_trees, width)
        forest = Forest(n_trees, most_leaves, width, isinstance(self.target, Classes))
        forest.configure(self.params["seed"], self.params["split_penalty"])
        return forest

    def _resize(self) -> None:
        if self._forest is not None:
            storage.copy_into(forest := self._new_forest(), self._forest)
            self._forest = forest

    def reset(self) -> None:
        self._forest = None

    def configure(self, params: Params) -> None:
        super().configure(params)
        self._resize()

    def add_classes(self, names: Iterable[str], source: str) -> None:
        names, width = list(names), self.target.n_outputs
        _check_classes(len({*self.target.names, *map(class_name, names)}), f"{source}: the label")
        super().add_classes(names, source)
        if self.target.n_outputs > width:
            self._resize()

    def add_late_columns(self, sample: Sample, fields: list[Field]) -> bool:
        schema = self.encoder.schema
        more = raw_encoding(sample, replace(schema, fields=tuple(fields)), self.params["ngrams"])
        schema = replace(schema, fields=(*schema.fields, *fields))
        self.encoder = HashingEncoder(schema, [*self.encoder.codings, *more.codings])
        self.reset_server()
        return True

    def scores(self, batch: Batch) -> Any:
        return self._raw_scores(batch, learning=False)

    def update(self, batch: Batch) -> Floats:
        return self.link(self._raw_scores(batch, learning=True))

    def _raw_scores(self, batch: Batch, learning: bool) -> Any:
        forest = self.forest
        scores = Scores(batch, len(forest.means))
        (forest.learn if learning else forest.score)(_NO_CROSSES, scores)
        return np.asarray(scores.raw).reshape(-1, scores.n_outputs)

    def link(self, scores: Any) -> Floats:
        if isinstance(self.target, Classes):
            return probabilities(scores.ravel(), scores.shape[1], self.target.n_classes, True)
        return self.target.truth(scores[:, 0])

    def learn_online(self, batch: Batch, labels: Floats, weights: Floats) -> None:
        self.get_server().learn_batch(batch, labels, weights)

    def make_server(self) -> HashedServer:
        rows = None if self.encoder.schema.names("hashed") else self.encoder.rows
        labeller = serving.labeller(self.target, None, is_softmax=True)
        server = HashedServer(self, self.forest, _NO_CROSSES, rows, labeller)
        if layout := serving.matrix_layout(self.encoder, self.matrix_width):
            server.take_matrices(*layout)
        return server

    def takes_matrix(self, rows: Matrix, is_learning: bool = False) -> bool:
        if is_learning:
            serving.check_matrix(rows)
        return serving.matrix_layout(self.encoder, self.matrix_width) is not None

    def matrix_scores(self, rows: Matrix, first: int, end: int) -> Any:
        return serving.process_matrix(self.get_server(), rows, first, end)

    def learn_matrix(
        self, rows: Matrix, first: int, end: int, labels: Floats, weights: Floats | None
    ) -> None:
        serving.process_matrix(self.get_server(), rows, first, end, labels, weights)

    def get_weights(self) -> State:
        settings = {name: self.params[name] for name in _SavedSettings.__struct_fields__}
        return {"forest": settings}, storage.saved_arrays(self.forest)

    def set_weights(self, about: dict[str, Any], file: ModelFile) -> None:
        convert(about["forest"], _SavedSettings)
        self.params = self.params | about["forest"]  # those that it last learnt with
        self.reset()
        storage.restore(self.forest, file)


def _check_classes(count: int, label: str) -> None:
    if count > MOST_OUTPUTS:
        raise DataError(
            f"{label} has more than {MOST_OUTPUTS} classes, which is the most for an online forest"
            f"\nUse the linear model or, if it is a quantity, {regress_instead()}"
        )
