from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]

MAX_ORDER: int
MAX_SEASONAL_ORDER: int
MAX_REGRESSORS: int
MAX_LAGS: int

class Filter:
    array: _Floats
    origin: float
    unit: float
    memory: float
    totals: dict[str, float]
    coefs: _Floats
    information: _Floats
    def __init__(
        self, order: tuple[int, ...], origin: float = 0, unit: float = 1, saved: Any = ()
    ) -> None: ...
    def start(self, coefs: _Floats) -> bool: ...
    def learn_one(self, value: float) -> None: ...
    def learn(self, y: _Floats, x: _Floats | None, adapt: bool) -> None: ...
    def expect(self) -> float: ...
    def forecast(self, horizon: int, x: _Floats | None) -> tuple[_Floats, _Floats]: ...

class Likelihood:
    n_scored: int
    def __init__(
        self,
        order: tuple[int, ...],
        series: _Floats,
        x: _Floats,
        differenced: bool,
        centre: _Floats,
        beta_scale: _Floats,
    ) -> None: ...
    def coefs(self, point: _Floats) -> _Floats: ...
    def residuals(self, coefs: _Floats) -> _Floats | None: ...
    def jacobian(self, point: _Floats, residuals: _Floats, step: float) -> _Floats: ...
