"""Reads the source into the cache."""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from streamlearn._core.trees import VALID, features_of
from streamlearn.errors import DataError
from streamlearn.features.hashing import centre_and_scale
from streamlearn.features.inference import infer_schema
from streamlearn.features.targets import (
    Classes,
    label_of,
    no_labelled_rows,
    sampled_classes,
    weighty,
)
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.io.spill import SpillBuffer
from streamlearn.models.base.columns import declared_kinds
from streamlearn.models.trees.bin_selection import BinSelector, raw_encoding
from streamlearn.models.trees.cache import Cache, spill_buffer
from streamlearn.models.trees.state import TreeState
from streamlearn.training.examples import Examples, Numeric
from streamlearn.training.job import Job, Progress

MOST_CLASSES = 256


def new_state(
    params: dict[str, Any], source: Source, job: Job, classify: bool, are_logits: bool
) -> TreeState:
    sample = source.sample()
    label = label_of(sample, job.label)
    kinds = declared_kinds(params)
    schema = infer_schema(sample, label, job.weight, kinds)
    schema.require_inputs(source.name)
    sample = weighty(sample, schema.weight)
    target = sampled_classes(sample, label, source.name) if classify else _quantity(sample, label)
    return TreeState(raw_encoding(sample, schema, params["ngrams"]), target, are_logits)


def _quantity(sample: Sample, label: str) -> Numeric:
    """About the median, and by a power of two, so that few digits are lost."""
    values = sample.numbers(label)
    if not len(values := np.sort(values[np.isfinite(values)])):
        return Numeric(0.0, 1.0)
    centre, scale = centre_and_scale(values, values[len(values) // 2])
    return Numeric(centre, 2.0 ** (math.frexp(scale)[1] - 1))


def fill_cache(
    state: TreeState, source: Source, job: Job, store: SpillBuffer, seed: int
) -> tuple[Cache, Examples]:
    """Also gives the state its binning. A stream's features wait on disk until that is known."""
    survey, encoding = BinSelector(state.encoding), state.encoding
    examples = Examples(source, encoding, state.target)
    with spill_buffer(job.temp_dir) as waiting:
        parts = _parts(examples, state, job, survey if source.is_stream else None)
        if source.is_stream:
            kept = [[waiting.add(array.copy()) for array in part] for part in parts]
            parts = (list(map(waiting.read, part)) for part in kept)
        else:
            _survey_ahead(survey, state, source, job)
        state.binning = survey.binning(source.name)
        cache = Cache(store, len(state.binning.columns), seed)
        for *features, labels, weights in parts:
            cache.add(state.binning.binner.bins(*features), labels, weights)
    cache.seal()
    if not cache.n_rows:
        _refuse_empty(examples)
    if job.valid:
        tests = Examples(job.valid, encoding, state.target, frozen=True)
        for *features, labels, weights in _parts(tests, state, job):
            cache.add(state.binning.binner.bins(*features), labels, weights, is_valid=True)
        cache.seal()
        if not cache.counts[VALID]:
            _refuse_empty(tests)
    return cache, examples


def _survey_ahead(survey: BinSelector, state: TreeState, source: Source, job: Job) -> None:
    """A sample gives the quantiles of numbers, but misses most names where a file is sorted."""
    schema = state.encoding.schema
    only_numbers = schema.names() == schema.names("numeric")
    surveyed = Source(source.sample(), source.options) if only_numbers else source
    surveyed.renamers = source.renamers
    for _ in _parts(Examples(surveyed, state.encoding, deepcopy(state.target)), state, job, survey):
        pass


def _parts(
    examples: Examples, state: TreeState, job: Job, survey: BinSelector | None = None
) -> Iterator[list[Any]]:
    """Features, labels and weights, which last until the next are asked for."""
    source, target, n_rows = examples.source, state.target, 0
    for block, batch in examples:
        if isinstance(target, Classes) and len(target) > MOST_CLASSES:
            raise DataError(
                f"{source.name}: trees take at most {MOST_CLASSES} classes, and the label has more"
                "\nUse the linear model or, if it is a quantity, pass --task regress"
            )
        rows, n_rows = rows_of(batch), n_rows + len(block)
        if survey:
            survey.see(block, block.rows[rows["weight"] > 0])
        yield [*features_of(batch), rows["label"], rows["weight"]]
        stage = "sampling" if survey and not source.is_stream else "reading"
        job.callbacks.progressed(Progress(stage, n_rows, source.share_read(block)))


def _refuse_empty(examples: Examples) -> None:
    raise no_labelled_rows(examples.source, has_labels=bool(examples.n_labelled))
