"""Gaussian-process regression on a kernel's features, for the variance of its predictions.

The label is mean + z . w + noise, where z are the features and w has a normal prior. What the
landmarks do not span keeps its prior variance, so far from the data the variance is the prior's.
This is the projected process of Rasmussen and Williams (2006, section 8.3.4).
"""

from typing import Any, NamedTuple, Self

import numpy as np
from msgspec import Struct, convert

from streamlearn.io.block import Floats
from streamlearn.io.model_file import ModelFile
from streamlearn.model_file_checks import require_valid
from streamlearn.model_file_types import Finite, NonNegative

NOISE_RATIOS = np.geomspace(1e-4, 1e3, 57)  # of the noise's variance to the amplitude


class GaussianProcess(NamedTuple):
    """All is in the units of a batch's labels."""

    mean: float
    amplitude: float  # the prior variance of the function
    noise: float  # the variance of a label about the function
    usual_variance: float  # the posterior variance that few rows of the data exceed
    weights: Any  # the posterior mean of w
    factor: Any  # its posterior covariance is factor @ factor.T

    @classmethod
    def fitted(cls, z: Floats, labels: Floats, weights: Floats) -> Self:
        """Take the amplitude and the noise that maximise the marginal likelihood."""
        roots = np.sqrt(weights / weights.mean())
        mean = float(np.average(labels, weights=weights))
        scaled, y = z * roots[:, None], (labels - mean) * roots
        curvatures, axes = np.linalg.eigh(scaled.T @ scaled)
        pulls, totals = axes.T @ (scaled.T @ y), curvatures.clip(0) + NOISE_RATIOS[:, None]
        # For each ratio, the best noise has a closed form.
        noises = np.maximum(y @ y - (pulls**2 / totals).sum(axis=1), 1e-30) / len(y)
        costs = len(y) * np.log(noises) + np.log(totals / NOISE_RATIOS[:, None]).sum(axis=1)
        noise, total = float(noises[best := costs.argmin()]), totals[best]
        arrays = axes @ (pulls / total), axes * np.sqrt(noise / total)
        amplitude = noise / float(NOISE_RATIOS[best])
        process = cls(mean, amplitude, noise, 0, *(each.astype(np.float32) for each in arrays))
        return process.with_usual_rows(z)

    def with_usual_rows(self, z: Floats) -> Self:
        return self._replace(usual_variance=float(np.quantile(self.variances(z), 0.9)))

    def means(self, z: Floats) -> Floats:
        return self.mean + z @ self.weights  # type: ignore[no-any-return]

    def variances(self, z: Floats) -> Floats:
        """Return the posterior variance of the function, without the noise."""
        unspanned = (1 - np.square(z).sum(axis=1)).clip(0)
        return self.amplitude * unspanned + np.square(z @ self.factor).sum(axis=1)  # type: ignore[no-any-return]

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        about = {name: getattr(self, name) for name in _SavedProcess.__struct_fields__}
        return about, {"process.weights": self.weights, "process.factor": self.factor.ravel()}

    @classmethod
    def restored(cls, about: dict[str, Any], file: ModelFile, n_landmarks: int) -> Self:
        saved = convert(about, _SavedProcess)
        weights = np.reshape(file.read("process.weights"), n_landmarks)
        factor = np.reshape(file.read("process.factor"), (n_landmarks, n_landmarks))
        require_valid(np.isfinite(weights).all() and np.isfinite(factor).all(), "process")
        return cls(saved.mean, saved.amplitude, saved.noise, saved.usual_variance, weights, factor)


class _SavedProcess(Struct):
    mean: Finite
    amplitude: NonNegative
    noise: NonNegative
    usual_variance: NonNegative
