"""A neural network's weights: their first values, their saving and their loading."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct, convert, structs

from streamlearn._core.batch import Batch
from streamlearn._core.fm import HEAD, LANES
from streamlearn._core.neural import MAX_FIELDS, Network
from streamlearn.io.batch_arrays import hashes_of
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_checks import require_valid
from streamlearn.models.factorization.engine import TableEngine
from streamlearn.models.linear.learner import LATE_CLASS_SCORE
from streamlearn.models.linear.sgd.engine import Settings

MAX_UNITS, MAX_LAYERS, MAX_RANK, MAX_EMBEDDINGS = 2048, 8, 64, 1 << 30
FULL_WEIGHT_FIELDS = 10  # with more, pairs start lighter, so that together they are no noisier
SHARED_WORK = 1 << 22  # the weights that a step must use, for each thread after the first
_PIECE_FLOATS = 1 << 18


class Shape(Struct, frozen=True):
    """The sizes of a network, apart from its outputs and its table of features."""

    units: Annotated[int, Meta(ge=1, le=MAX_UNITS)]
    layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)]
    rank: Annotated[int, Meta(ge=1, le=MAX_RANK)]
    fields: Annotated[int, Meta(ge=1, le=MAX_FIELDS)]
    embeddings: Annotated[int, Meta(ge=1, le=MAX_EMBEDDINGS)]


class Steps(NamedTuple):
    """How batches are learnt. The defaults give the same model however the rows are cut."""

    rows: int = 1
    threads: int = 1
    dropout: float = 0


class NeuralEngine(TableEngine):
    """The table holds the linear part, and tells each feature's row of the embeddings."""

    learner: Network
    planes: ClassVar = TableEngine.planes | {"embedding": "I"}

    def __init__(self, settings: Settings, shape: Shape, seed: int, usual_weight: float) -> None:
        self.shape = shape
        rank = settings.outputs if settings.outputs > 1 else 0
        super().__init__(settings, rank, seed, usual_weight)

    def make_learner(self, settings: Settings, *table: Any) -> Network:
        return Network(self.shape, settings.outputs, *table)

    def initialize(self) -> None:
        """Draw the layers' weights so that each layer keeps the size of its input (He 2015)."""
        arrays, units, fields = self.learner.arrays, self.shape.units, self.shape.fields
        rng = np.random.default_rng(self.seed)

        def draw(weights: Any, deviation: float) -> None:
            weights[...] = (2 * rng.random(weights.shape, np.float32) - 1) * deviation * 3**0.5

        draw(arrays["biases"][:, :units], 0.1)
        draw(arrays["hidden"][:, :units, :units], (2 / units) ** 0.5)
        draw(arrays["output"][:, :units], units**-0.5)
        pairs = arrays["output"][:, units + -units % LANES :][:, : fields * (fields - 1) // 2]
        weight = min(FULL_WEIGHT_FIELDS / fields, 1)
        if len(pairs) == 1:
            pairs[...] = weight  # as in a field-aware factorisation machine
        else:
            draw(pairs, weight)

    @contextmanager
    def taking(self, steps: Steps, batch: Batch) -> Iterator[None]:
        """Learn the batch in these steps, on as many of their threads as will pay.

        A thread's part of a step must outlast the passing of the weights between the cores.
        """
        network, arrays = self.learner, self.learner.arrays
        features = len(hashes_of(batch)) // max(len(batch), 1)
        weights = features * arrays["embeddings"].shape[1] + arrays["hidden"].size // 2
        threads = min(1 + weights * steps.rows // SHARED_WORK, steps.threads, steps.rows)
        network.set_steps(steps.rows, threads, steps.dropout)
        try:
            with ThreadPoolExecutor(threads) as pool:
                try:
                    pool.map(network.help, range(1, threads))
                    yield
                finally:
                    network.close()
        finally:
            network.set_steps(*Steps())

    def grown(self, settings: Settings) -> Self:
        """Return an engine with more outputs, whose new classes begin as unlikely ones."""
        new = type(self)(settings, self.shape, self.seed, self.usual_weight)
        old, used, known = self.learner, slice(1 + self.n_used), max(self.settings.outputs, 2)
        signs = np.array(settings.split_factors if self.settings.outputs == 1 else [1], np.float32)
        weights = old.slots[used, HEAD : HEAD + self.rank] if self.rank else old.slots[used, 1:2]
        new.learner.slots[used, :HEAD] = old.slots[used, :HEAD]
        new.learner.slots[used, HEAD : HEAD + known] = weights * signs
        for name, array in self._arrays_in_use().items():
            by_output = name in ("output", "intercepts")
            array = (array.T * signs).T if by_output else array
            new.learner.arrays[name][: len(array)] = array
        new.learner.arrays["intercepts"][known:] = LATE_CLASS_SCORE
        new.learner.n_embeddings, new.learner.fields = old.n_embeddings, old.fields
        new.learner.state = old.state
        new.restore_drift(old.drift)
        return new

    def _arrays_in_use(self) -> dict[str, Any]:
        arrays = self.learner.arrays
        return arrays | {"embeddings": arrays["embeddings"][: 1 + self.learner.n_embeddings]}

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        meta, arrays = super().saved()
        meta |= {"shape": structs.asdict(self.shape), "fields": self.learner.fields}
        return meta, arrays | self._arrays_in_use()

    @classmethod
    def restored(cls, meta: dict[str, Any], file: ModelFile) -> Self:
        arguments = cls.saved_arguments(meta)
        require_valid(file.shape("intercepts") == (arguments["settings"].outputs,), "outputs")
        engine = cls(shape=convert(meta["shape"], Shape), **arguments)
        engine.restore_table(meta, file)
        network = engine.learner
        network.n_embeddings, network.fields = file.shape("embeddings")[0] - 1, meta["fields"]
        rows = network.slots[: 1 + engine.n_used, list(cls.planes).index("embedding")]
        require_valid(rows.view(np.uint32).max() <= network.n_embeddings, "embedding")
        for name, array in engine._arrays_in_use().items():
            require_valid(file.shape(name) == array.shape, name)
            for first in range(0, array.size, _PIECE_FLOATS):
                end = first + _PIECE_FLOATS
                array.reshape(-1)[first:end] = file.read(name, first, end)
        return engine
