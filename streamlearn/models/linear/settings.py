"""From a linear model's parameters and a sample to the settings of its engine."""

import math
from typing import Any

import numpy as np

from streamlearn._core.linear import table_bytes
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.row_weights import usual_weight
from streamlearn.features.targets import Target
from streamlearn.io.batch_arrays import hashes_of
from streamlearn.io.schema import Sample
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.training.learner import Params, Setup

FEWEST_BITS, MOST_BITS, MOST_MATRIX_BITS = 18, 22, 24
SLOTS_PER_FEATURE = 32
ROOMY_BYTES = 256 << 20  # past this, fewer collisions are not worth the memory
EXACT = ("lbfgs", "newton")
OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adaptive": {"rate": 0.5},
    "sgd": {"rate": 0.5, "adaptive": False, "normalized": False, "invariant": False},
    "ftrl": {"rule": "ftrl", "alpha": 0.1, "beta": 1.0},
    "coin": {"rule": "coin", "alpha": 4.0, "beta": 1.0},
}
_POWERS_OF_THE_WEIGHT: dict[str, dict[str, float]] = {
    "adaptive": {"rate": -0.5, "l1": -0.5, "l2": -0.5},
    "sgd": {"rate": -0.5},
    "ftrl": {"beta": 1, "l1": 1, "l2": 1},
    "coin": {"alpha": 1, "beta": 1},
}


def is_plain(params: Params) -> bool:
    """Return whether columns are taken as they are, without bins, clipping or tf-idf."""
    return params.get("encoding") == "plain" or params.get("optimizer") == "newton"


def settings_for(params: Params, weight_unit: float = 1) -> Settings:
    """Return those that the parameters give. A weight of `weight_unit` counts as one row."""
    optimizer = params.get("optimizer", "adaptive")
    if optimizer in EXACT:  # which need no state beside the weights
        return settings_for(params | {"optimizer": "sgd", "l1": 0.0, "l2": 0.0}, weight_unit)
    chosen = dict(OPTIMIZERS[optimizer])
    if params["learning_rate"] is not None:
        chosen["rate" if "rate" in chosen else "alpha"] = params["learning_rate"]
    if params["loss"] in ("logistic", "poisson"):
        chosen |= {"low": -50, "high": 50}
    tau = params.get("quantile", 0.5)
    chosen |= {"l1": params.get("l1", 0.0), "l2": params["l2"] or 0.0}
    if params["half_life"] is not None:
        chosen["half_life"] = float(params["half_life"])
    elif optimizer == "adaptive":
        chosen["detects_change"] = True
    if weight_unit != 1:  # each setting is scaled as the sums that it stands beside are
        powers = _POWERS_OF_THE_WEIGHT[optimizer]
        chosen |= {name: chosen[name] * weight_unit**power for name, power in powers.items()}
    return Settings(loss=params["loss"], softmax=True, tau=tau, weight_unit=weight_unit, **chosen)


def new_settings(encoder: HashingEncoder, target: Target, setup: Setup) -> Settings:
    """Return all the settings of a new model. Unless they are given, the sample sizes its table."""
    params, width = setup.params, setup.job.matrix_width
    if setup.is_online:
        settings, bits = settings_for(params), params["bits"] or _online_bits(encoder, setup)
    else:
        settings = settings_for(params, _weight_unit(setup.sample, encoder.schema.weight))
        bits = params["bits"] or _sampled_bits(setup.sample, encoder, setup.source.is_stream)
        while not params["bits"] and bits > FEWEST_BITS and _is_large(bits, target):
            bits -= 1
        if width and not params["bits"]:
            bits = max(bits, _bits_for_width(width))
    return settings._replace(bits=bits, terms=encoder.terms)


def _is_large(bits: int, target: Target) -> bool:
    return table_bytes(1 << bits, target.n_outputs, 3) > ROOMY_BYTES


def _weight_unit(sample: Sample, column: str | None) -> float:
    """Weights near 1 may be counts, so they stay as they are."""
    usual = usual_weight(sample, column)
    return 1.0 if 0.1 <= usual <= 10 else min(max(usual, 1e-12), 1e12)


def _sampled_bits(sample: Sample, encoder: HashingEncoder, is_stream: bool) -> int:
    """Enough for the sample's features to collide rarely, and for many more to come."""
    if encoder.crosses or (
        is_stream and len(encoder.schema.names("numeric")) < len(encoder.codings)
    ):
        return MOST_BITS
    seen = np.zeros(1 << MOST_BITS, bool)
    for block in sample.blocks:
        seen[(hashes_of(encoder.encode(block)) & len(seen) - 1).astype(np.intp)] = True
    bits = math.ceil(math.log2(SLOTS_PER_FEATURE * (np.count_nonzero(seen) + 1)))
    return min(max(bits, FEWEST_BITS), MOST_BITS)


def _online_bits(encoder: HashingEncoder, setup: Setup) -> int:
    """Few for first rows of numbers alone, since any others may bring ever new tokens."""
    block, width = setup.sample.blocks[0], setup.job.matrix_width
    if encoder.crosses:
        return MOST_BITS
    if width:
        return _bits_for_width(width)
    inputs = (
        index for index, name in enumerate(block.header.names) if name != encoder.schema.label
    )
    has_tokens = block.batch is not None or any(map(block.table.is_text, inputs))
    return MOST_BITS if has_tokens else FEWEST_BITS + 2


def _bits_for_width(width: int) -> int:
    """Enough for each column of a matrix to have its own weight."""
    return min(max((width - 1).bit_length(), FEWEST_BITS), MOST_MATRIX_BITS)
