"""What `train`, `predict` and `evaluate` ask of a model that learns a label from a table."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from streamlearn.errors import DataError, SettingsError
from streamlearn.features.targets import Classes, label_of, rename_classes, table_weights
from streamlearn.io.block import Block, Floats
from streamlearn.io.output import Coded, Column
from streamlearn.io.schema import Schema
from streamlearn.io.source import Source
from streamlearn.models.base.estimator import Estimator
from streamlearn.training.examples import rows_per_block
from streamlearn.training.job import Job, Summary
from streamlearn.training.metrics import Metrics

if TYPE_CHECKING:
    from streamlearn.distributed.source import ClusterSource


class TableModel(Estimator):
    """A subclass supplies the first four members, and gets the three commands."""

    def _fit_source(self, source: Source, job: Job) -> Summary:
        """Learn from the source. Tell `job.callbacks` of the schema and the progress."""
        raise NotImplementedError

    @property
    def _schema(self) -> Schema:
        raise NotImplementedError

    @property
    def _classes(self) -> Classes | None:
        """None for a regression."""
        raise NotImplementedError

    def _predictions(self, block: Block) -> Floats:
        """A value per row, or a probability per row and class number. Any thread may call this.

        Bad rows leave the block.
        """
        raise NotImplementedError

    def _fit_cluster(self, source: "ClusterSource", job: Job) -> Summary:
        """As `_fit_source`. If there is a `job.valid`, it is on the cluster too."""
        raise SettingsError(f"a {type(self).__name__} cannot learn on a cluster")

    def _fit(self, source: "Source | ClusterSource", job: Job) -> Summary:
        if isinstance(source, Source):
            return self._fit_source(source, job)
        return self._fit_cluster(source, job)

    def _relabel(
        self, sources: Sequence[Source], label: str | None, relabel: Mapping[Any, Any]
    ) -> None:
        """Have the sources, which it is about to learn from and test on, rename classes."""
        schema = getattr(self, "_schema", None)
        label = sources[0].on_sample(_label_of, label or (schema.label if schema else None))
        for source in sources:
            rename_classes(source, label, relabel)

    def _input_names(self) -> list[str]:
        return self._schema.names()

    def _block_rows(self) -> int:
        return rows_per_block(self._classes)

    def _predict_block(self, block: Block) -> dict[str, Column]:
        self._schema.align(block)
        return self._columns(self._predictions(block))

    def _columns(self, predictions: Floats) -> dict[str, Column]:
        if (classes := self._classes) is None:
            return {"prediction": predictions}
        order = classes.order()
        names, probabilities = [classes.names[k] for k in order], predictions[:, order]
        chosen = Coded(probabilities.argmax(axis=1), names)
        each = zip(names, probabilities.astype(np.float32).T, strict=True)
        return {"prediction": chosen, **{f"p_{name}": column for name, column in each}}

    def _evaluate(
        self, source: "Source | ClusterSource", metrics: Metrics, *roles: str | None
    ) -> dict[str, Any]:
        """`roles` are the label and the weight, if they are not named as in training."""
        if isinstance(source, Source):
            n_unlabelled = self._score_rows(source, metrics, *roles)
        else:
            from streamlearn.distributed.evaluation import score_shards

            n_unlabelled = score_shards(self, source, metrics, *roles)
        if np.isnan(metrics.loss):
            raise DataError(f"{source.name}: it has no row with a label and a weight")
        report = metrics.report() | {
            "unlabelled_rows": n_unlabelled,
            "skipped_rows": source.n_skipped,
        }
        if classes := self._classes:
            report["classes"] = [classes.names[k] for k in classes.order()]
        return report

    def _score_rows(
        self, source: Source, metrics: Metrics, label: str | None, weight: str | None
    ) -> int:
        """Add the rows to `metrics`. Returns how many have no label."""
        schema, classes = self._schema, self._classes
        label, weight = label or schema.label or "label", weight or schema.weight
        order = classes.order() if classes else []
        ranks = np.append(np.argsort(order), np.nan)

        def scored(block: Block) -> tuple[Floats, Floats, Floats]:
            schema.align(block)
            # Each step may remove bad rows, so results are kept by their row of the table.
            labels = np.empty(block.table.height)
            weights = table_weights(block, weight, required=False)
            found = classes.known(block, label) if classes else block.numbers(label)
            labels[block.rows] = (
                ranks[np.nan_to_num(found, nan=-1).astype(int)] if classes else found
            )
            predictions = self._predictions(block)
            predictions = predictions[:, order] if classes else predictions
            return labels[block.rows], predictions, weights[block.rows]

        n_unlabelled = 0
        for labels, predictions, weights in source.map(scored, self._block_rows()):
            known = ~np.isnan(labels)
            n_unlabelled += len(known) - int(known.sum())
            metrics.update(labels[known], predictions[known], weights[known])
        return n_unlabelled


def _label_of(source: Source, label: str | None) -> str:
    return label_of(source.sample(), label)
