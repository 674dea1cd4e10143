"""`streamlearn.predict`: a model's answer for each row, as CSV, here or on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from streamlearn.atomic_write import StrPath, refuse_overlap, replacing
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.block import Block
from streamlearn.io.memory.forms import first_or_only, is_files
from streamlearn.io.options import ReadOptions
from streamlearn.io.output import Coded, Column, CsvWriter, Kept
from streamlearn.io.source import BLOCK_ROWS, Source
from streamlearn.messages import option, quoted
from streamlearn.models.base.predictors import Regressor, check_level, require_supervised
from streamlearn.training.evaluation import decision_for
from streamlearn.training.job import Progress
from streamlearn.training.metrics import Decision


def predict(
    model: Any,
    X: Any,
    output: StrPath,
    *,
    keep: Sequence[str] = (),
    threshold: float | None = None,
    positive: Any = None,
    verbatim: bool = False,
    interval: float | None = None,
    client: Any = None,
    shards: int | None = None,
    **reading: Any,
) -> int:
    """Write a model's predictions as CSV, as `streamlearn predict` does, for files of any size.

    Parameters
    ----------
    model : estimator
        A fitted model that predicts the rows of a table.
    X : path or list of paths
        The rows. With `client`, it may also be a Dask DataFrame.
    output : str or path-like
        The file to write. With `client`, it is on a file system that the workers share, and a
        folder there gets a file for each shard.
    keep : list of str, optional
        Input columns to write before the prediction.
    threshold : float, optional
        The least probability at which the positive class of two is predicted.
    positive : label, optional
        That class, if it is not to be the model's own.
    verbatim : bool, default=False
        If false, text that a spreadsheet would run as a formula gets a leading apostrophe.
    interval : float, optional
        For a regression, add the columns `lower` and `upper` of `predict_interval` at this level.
    client, shards, **reading
        As for `fit`.

    Returns
    -------
    int
        The number of rows written.
    """
    keep = [keep] if isinstance(keep, str) else list(keep)
    job = Predicting(model, keep, verbatim, decision_of(model, threshold, positive), interval)
    options = ReadOptions.for_call(predict, reading)
    if client is not None:
        from streamlearn.distributed.opening import cluster_source

        with cluster_source(client, X, options, job.expected(), shards) as source:
            return job.save(source, output)
    if shards is not None:
        raise SettingsError("shards needs a client")
    if not is_files(first_or_only(X)):
        raise SettingsError("without a client, X must be files; for other rows, call model.predict")
    return job.save(Source(X, options, job.expected()), output)


def decision_of(model: Any, threshold: float | None, positive: Any) -> Decision | None:
    """Return how to choose between two classes, or None if the likeliest is to be chosen."""
    if threshold is None:
        if positive is not None:
            raise SettingsError(f"{option('positive')} needs {option('threshold')}")
        return None
    require_supervised(model)
    target = model.learner.target
    return decision_for(target.names, target.positive_name, positive, threshold=threshold)


class Written(NamedTuple):
    rows: int
    header_bytes: int


@dataclass(frozen=True)
class Predicting:
    model: Any
    keep: Sequence[str]
    verbatim: bool
    decision: Decision | None = None
    interval: float | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.model, "predict_block"):
            raise SettingsError(f"a {type(self.model).__name__} does not predict table rows")
        if self.interval is not None:
            check_level(self.interval, "interval")
            if not isinstance(self.model, Regressor):
                kind = type(self.model).__name__
                raise SettingsError(f"{option('interval')} needs a regression, not a {kind}")

    def expected(self) -> list[str]:
        return [*self.model.schema_.names(), *self.keep]

    def _columns(self, block: Block) -> dict[str, Column]:
        if self.interval is not None:
            return self.model.predict_interval_block(block, self.interval)  # type: ignore[no-any-return]
        if not self.decision:
            return self.model.predict_block(block)  # type: ignore[no-any-return]
        learner = self.model.learner
        learner.check_columns(block)
        probabilities = learner.predict(learner.encoder.encode(block))
        chosen = Coded(self.decision.chosen(probabilities).astype(int), learner.target.names)
        return {**learner.target.columns(probabilities), "prediction": chosen}

    def save(
        self, source: Any, output: StrPath, progress: Callable[[Progress], object] | None = None
    ) -> int:
        """The source may be on a cluster. A failure leaves an earlier output as it was."""
        if not isinstance(source, Source):
            from streamlearn.distributed.writing import write_on_workers

            source.read_as(self.model.schema_)
            return write_on_workers(source, self.write, output, "predictions")
        refuse_overlap([source], [output])
        with replacing(output, live=source.is_stream) as file:
            rows = self.write(source, file, progress).rows
            if not rows and not source.n_skipped:
                raise DataError(f"{source.name}: it holds no rows")
        return rows

    def write(
        self, source: Source, file: BinaryIO, progress: Callable[[Progress], object] | None = None
    ) -> Written:
        """A source that has no rows, not even bad ones, writes nothing."""
        model, writer, done = self.model, CsvWriter(file, verbatim=self.verbatim), 0

        def predicted(block: Block) -> tuple[list[str], bytes, int, float]:
            with model.lock.reading():
                columns = with_kept(block, self.keep, self._columns(block))
            return list(columns), writer.format(list(columns.values())), len(block), block.progress

        max_rows = model.learner.target.block_rows if hasattr(model, "learner_") else BLOCK_ROWS
        for writer.names, lines, rows, share in source.map(predicted, max_rows):
            if rows:
                writer.write_formatted(lines)
            done += rows
            if progress:
                progress(Progress("predicting", done, share or None))
        if not done and not source.n_skipped:
            return Written(0, 0)
        writer.write_formatted(b"")
        return Written(done, len(writer.format([[name] for name in writer.names])))


def with_kept(block: Block, keep: Sequence[str], results: dict[str, Column]) -> dict[str, Column]:
    for name in results.keys() & keep:
        raise SettingsError(f"cannot keep {quoted(name)}: the output has a column of that name")
    return {**{name: Kept(block, name) for name in keep}, **results}
