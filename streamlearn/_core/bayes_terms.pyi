import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamlearn._core.bayes import Statistics

Floats = NDArray[np.float64]

def terms(statistics: Statistics, parts: ArrayLike, hashes: ArrayLike, values: ArrayLike) -> Floats:
    """What each value adds to each class's score: `sl_bayes_term` in csrc/naive_bayes/bayes.h."""

def constant_terms(statistics: Statistics) -> Floats:
    """Each bag's `terms` by class, and then the logarithms of the prior."""
