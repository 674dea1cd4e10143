from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

MAX_SEASONS: int

class Smoother:
    array: _Floats
    def __init__(self, array: _Floats) -> None: ...
    @staticmethod
    def start(
        periods: Sequence[float],
        states: Sequence[_Floats],
        time: float,
        level: float,
        trend: float,
        drift: float,
        variance: float,
        memory: float,
    ) -> Smoother: ...
    @property
    def params(self) -> _Floats: ...
    def fit(self, y: _Floats, bounds: _Floats) -> None: ...
    def learn(self, y: _Floats) -> None: ...
    def forecast(self, y: _Floats, stride: int, out: _Floats) -> None: ...
