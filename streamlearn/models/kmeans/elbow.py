"""Choosing the number of clusters from the sums of squares alone."""

import math
from collections.abc import Mapping
from typing import NamedTuple

CLEAR_BEND = 2.0


class Elbow(NamedTuple):
    k: int
    is_clear: bool


def find_elbow(inertias: Mapping[int, float], candidates: range) -> Elbow:
    """The candidate at which the curve flattens most. `inertias` goes one further at each end.

    Data without clusters follows a power law, which is straight on logarithmic axes. So the bend
    is the ratio of the slopes there before and after k, taking the steeper of the next two.
    With no clear bend, it is the k that lies farthest below the chord of the plain curve.

    >>> find_elbow({1: 900, 2: 400, 3: 60, 4: 54, 5: 49}, range(2, 5))
    Elbow(k=3, is_clear=True)
    """
    if perfect := [k for k in candidates if inertias[k] == 0]:
        return Elbow(perfect[0], True)

    def slope(k: int) -> float:
        ratio = inertias[k - 1] / inertias[k] if inertias[k] else math.inf
        return max(math.log(ratio) / math.log(k / (k - 1)), 1e-9) if inertias[k - 1] else 1e-9

    def bend(k: int) -> float:
        return slope(k) / max(slope(after) for after in (k + 1, k + 2) if after in inertias)

    sharpest = max((k for k in candidates if k > 1), key=bend)
    if bend(sharpest) >= CLEAR_BEND:
        return Elbow(sharpest, True)
    first, last = max(candidates[0] - 1, 1), candidates[-1] + 1
    fall = (inertias[first] - inertias[last]) / (last - first)
    return Elbow(min(candidates, key=lambda k: inertias[k] + fall * k), False)
