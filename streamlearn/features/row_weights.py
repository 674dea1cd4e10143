"""Reads the column that gives each row's importance."""

import numpy as np

from streamlearn._core.values import MAX_WEIGHT
from streamlearn.io.block import Block, Floats
from streamlearn.io.schema import Sample
from streamlearn.messages import quoted


def row_weights(block: Block, weight: str) -> Floats:
    """Each row's importance; an empty cell is 1. Bad rows leave the block."""
    weights = np.nan_to_num(block.numbers(weight), nan=1)
    why = f"a weight must be from 0 to {MAX_WEIGHT:g}, but column {quoted(weight)} has"
    bad = (weights < 0) | (weights > MAX_WEIGHT)
    return weights[block.reject(bad, lambda row: f"{why} {weights[row]:g}\nCorrect the cell")]


def table_weights(block: Block, weight: str | None, required: bool) -> Floats:
    """As `row_weights`, but by row of the block's table, so that they hold while bad rows leave.

    Unless the column is `required`, a block that lacks it has weights of 1.
    """
    weights = np.ones(block.table.height)
    if weight and (required or block.header.find(weight) is not None):
        found = row_weights(block, weight)
        weights[block.rows] = found
    return weights


def usual_weight(sample: Sample, column: str | None) -> float:
    """Learning rates suit weights of about 1, so other units are measured by this."""
    weights = sample.numbers(column) if column else np.zeros(0)
    weights = weights[np.isfinite(weights) & (weights > 0)]
    return float(np.clip(np.median(weights), 1e-30, 1e30)) if len(weights) else 1.0


def without_zero_weights(sample: Sample, weight: str | None) -> Sample:
    """Without the rows of weight 0, which must not set a scale."""
    blocks = [block.part(0, len(block)) for block in sample.blocks]
    for block in blocks:
        if weight and block.header.find(weight) is not None:
            found = row_weights(block, weight)
            block.rows = block.rows[found > 0]
    if not 0 < sum(map(len, blocks)) < len(sample):
        return sample
    return Sample([block for block in blocks if len(block)], sample.is_start)
