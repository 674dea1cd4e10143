"""What a policy would have earned, from the log of another (Dudík, Langford and Li, 2011).

With w = the policy's probability of the logged action over the logged probability:

    inverse propensity    mean of w r
    self-normalised       that, over the mean of w
    doubly robust         mean of (the policy's expected r + w (r - the action's expected r))
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from streamlearn.io.block import Floats

Z = NormalDist().inv_cdf(0.975)
FEWEST_EFFECTIVE_ROWS = 100
FEWEST_EFFECTIVE_TERMS = 10  # of a variance, for the normal interval to be trusted
MAX_WEIGHT = 1e40  # so that the square of a weighted reward is finite
LARGEST_Z = 4  # of the mean weight's distance from 1
TITLES = {
    "logged": "the logging policy",
    "ips": "inverse propensity",
    "snips": "self-normalised",
    "dr": "doubly robust",
}


class Estimates:
    """Sums in constant memory. Rewards are measured from `shift`, which keeps their digits."""

    def __init__(self) -> None:
        self._products = np.zeros((5, 5))  # of 1, r, w, w r and the doubly robust term
        self._shift = math.nan
        self._norm_of_squares = 0.0  # of w r; its fourth powers could overflow, or underflow

    def add(self, rewards: Floats, weights: Floats, of_action: Floats, of_policy: Floats) -> None:
        """The last two are a model's expected rewards."""
        if not len(rewards):
            return
        self._shift = float(np.median(rewards)) if math.isnan(self._shift) else self._shift
        shifted = rewards - self._shift
        robust = of_policy - self._shift + weights * (rewards - of_action)
        terms = np.array([np.ones(len(rewards)), shifted, weights, weights * shifted, robust])
        self._products += np.einsum("in,jn->ij", terms, terms)
        self._norm_of_squares = np.hypot.reduce(terms[3] ** 2, initial=self._norm_of_squares)

    @property
    def n_rows(self) -> int:
        return int(self._products[0, 0])

    def _mean(self, *coefficients: float) -> tuple[float, float]:
        """Return the mean of a sum of the terms, and its standard error."""
        factors, n = np.array(coefficients), self.n_rows
        mean = float(factors @ self._products[0]) / n
        variance = max(float(factors @ self._products @ factors) / n - mean**2, 0)
        return mean, math.sqrt(variance / max(n - 1, 1))

    def report(self) -> dict[str, Any]:
        shift, (weight, weight_error) = self._shift, self._mean(0, 0, 1, 0, 0)
        ratio = self._mean(0, 0, 0, 1, 0)[0] / (weight or 1)
        ratio_error = self._mean(0, 0, -ratio, 1, 0)[1] / (weight or 1)  # by the delta method
        found = {
            "logged": (shift, *self._mean(0, 1, 0, 0, 0)),
            "ips": (0, *self._mean(0, 0, shift, 1, 0)),
            "snips": (shift, ratio, ratio_error),
            "dr": (shift, *self._mean(0, 0, 0, 0, 1)),
        }
        effective = float(self._products[0, 2] ** 2 / (self._products[2, 2] or 1))
        report = {"rows": self.n_rows, "effective_rows": effective, "mean_weight": weight}
        intervals = {
            name: {
                "reward": base + mean,
                "low": base + mean - Z * error,
                "high": base + mean + Z * error,
            }
            for name, (base, mean, error) in found.items()
        }
        return report | intervals | {"warnings": self._warnings(effective, weight, weight_error)}

    def _warnings(self, effective: float, weight: float, weight_error: float) -> list[str]:
        found = []
        if abs(weight - 1) > max(LARGEST_Z * weight_error, 0.01):
            found.append(
                f"the mean weight is {weight:.3g}, not 1: the policy takes actions that the log "
                "never does, or the logged probabilities or offers are wrong"
            )
        if effective < FEWEST_EFFECTIVE_ROWS:
            found.append(f"the log agrees with the policy in only {effective:.0f} rows' worth")
        elif self._products[3, 3] <= math.sqrt(FEWEST_EFFECTIVE_TERMS) * self._norm_of_squares:
            found.append("the estimates rest on a few rewards, so their intervals are too narrow")
        return found


def report_lines(report: dict[str, Any]) -> list[list[str]]:
    rows = [["estimate", "reward", "95% interval"]]
    for name, title in TITLES.items():
        reward, low, high = (f"{value:.6g}" for value in report[name].values())
        rows.append([title, reward, f"{low} to {high}"])
    return rows
