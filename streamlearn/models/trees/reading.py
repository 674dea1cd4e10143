"""Reads the source into the cache."""

from collections.abc import Iterator
from typing import Any

from streamlearn._core.grower import VALID
from streamlearn._core.trees import features_of
from streamlearn.errors import DataError
from streamlearn.features.hashing import OUTLIER_DEVIATIONS
from streamlearn.features.targets import (
    Classes,
    no_labelled_rows,
    regress_instead,
)
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.source import Source
from streamlearn.io.spill import SpillBuffer
from streamlearn.models.trees.bin_selection import BinSelector
from streamlearn.models.trees.cache import Cache, spill_buffer
from streamlearn.models.trees.ensemble import Ensemble
from streamlearn.training.class_weights import class_to_thin
from streamlearn.training.examples import Examples
from streamlearn.training.job import Job, Progress
from streamlearn.training.split_choice import splitter_for
from streamlearn.training.splitters import Splitter

MOST_CLASSES = 256


def fill_cache(
    ensemble: Ensemble, source: Source, job: Job, store: SpillBuffer, seed: int
) -> tuple[Cache, Examples]:
    """Also gives the ensemble its binning. A stream's features wait on disk until that is known."""
    selector = BinSelector(ensemble.encoder)
    examples = Examples(source, ensemble, thinned=class_to_thin(ensemble, source), seed=seed)
    splitter = splitter_for(source, ensemble.encoder.schema, job, seed)
    with spill_buffer(job.temp_dir) as waiting:
        parts = _parts(examples, ensemble, job, selector if source.is_stream else None, splitter)
        if source.is_stream:
            kept = [[waiting.add(array.copy()) for array in part] for part in parts]
            parts = (list(map(waiting.read, part)) for part in kept)
        else:
            _sample_bins(selector, ensemble, source, job)
        ensemble.binning = selector.binning(source.name)
        cache = Cache(store, len(ensemble.binning.columns), splitter)
        for part in parts:
            draws = part.pop() if splitter.key else None
            *features, labels, weights = part
            cache.add(ensemble.binning.binner.bins(*features), labels, weights, draws)
    cache.seal()
    if not cache.n_rows:
        _refuse_empty(examples)
    # Pruning judges by squared errors, so it is misled by far smaller outliers.
    ratio = 1 if ensemble.params.get("prune") else OUTLIER_DEVIATIONS**2
    if not isinstance(ensemble.target, Classes) and (count := cache.clip_outliers(ratio)):
        job.callbacks.note(f"huge labels, learnt as the largest of the others: {count:,}")
    if job.valid:
        tests = Examples(job.valid, ensemble, is_test=True)
        for *features, labels, weights in _parts(tests, ensemble, job):
            cache.add(ensemble.binning.binner.bins(*features), labels, weights, is_valid=True)
        cache.seal()
        if not cache.counts[VALID]:
            _refuse_empty(tests)
    return cache, examples


def _sample_bins(selector: BinSelector, ensemble: Ensemble, source: Source, job: Job) -> None:
    """A sample gives the quantiles of numbers, but misses most names where a file is sorted."""
    schema = ensemble.encoder.schema
    only_numbers = schema.names() == schema.names("numeric")
    sampled = Source(source.sample(), source.options) if only_numbers else source
    sampled.renamers = source.renamers
    for _ in _parts(Examples(sampled, ensemble.blank(ensemble.params)), ensemble, job, selector):
        pass


def _parts(
    examples: Examples,
    ensemble: Ensemble,
    job: Job,
    selector: BinSelector | None = None,
    splitter: Splitter | None = None,
) -> Iterator[list[Any]]:
    """Features, labels, weights and any draws, which last until the next are asked for."""
    source, target, n_rows = examples.source, ensemble.target, 0
    for block, batch in examples:
        if isinstance(target, Classes) and len(target) > MOST_CLASSES:
            raise DataError(
                f"{source.name}: trees take at most {MOST_CLASSES} classes, and the label has more"
                f"\nUse the linear model or, if it is a quantity, {regress_instead()}"
            )
        rows, n_rows = rows_of(batch), n_rows + len(block)
        rows["weight"][rows["held_out"] != 0] = 0  # those of a thinned class that are left out
        if selector:
            selector.see(block, block.rows[rows["weight"] > 0])
        draws = [splitter.draws(block)] if splitter and splitter.key else []
        yield [*features_of(batch), rows["label"], rows["weight"], *draws]
        stage = "sampling" if selector and not source.is_stream else "reading"
        job.callbacks.progressed(Progress(stage, n_rows, source.share_read(block)))


def _refuse_empty(examples: Examples) -> None:
    raise no_labelled_rows(examples.source, has_labels=bool(examples.n_labelled))
