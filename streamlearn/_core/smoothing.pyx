# cython: boundscheck=False, wraparound=False, cdivision=True
"""The exponential smoothing of csrc/forecasting/."""

from libc.math cimport ceil, fmod
from libc.string cimport memcpy

import numpy as np

cdef extern from "forecasting/smoothing.h" nogil:
    enum:
        SL_MAX_SEASONS
        SL_N_SMOOTHING_PARAMS
    ctypedef struct sl_smoother:
        double params[SL_N_SMOOTHING_PARAMS]
        double period[SL_MAX_SEASONS]
        double phase[SL_MAX_SEASONS]
        double level, trend, drift, variance, memory, n_scored
    size_t sl_smoother_size(const sl_smoother *)
    double sl_smoother_learn(sl_smoother *, const double *, size_t)
    void sl_smoother_optimize(
        sl_smoother *, const double *, size_t, const double *, const double *, sl_smoother *)
    void sl_smoother_forecast(const sl_smoother *, size_t, double *, double *)

MAX_SEASONS = SL_MAX_SEASONS
cdef Py_ssize_t HEADER = sizeof(sl_smoother) // sizeof(double)
cdef object EMPTY_HEADER = np.zeros(HEADER)


cdef class Smoother:
    """One model, which lives in `array`."""

    cdef sl_smoother *c
    cdef readonly object array

    def __init__(self, array):
        cdef double[::1] view = array
        cdef double period
        if view.shape[0] < HEADER:
            raise ValueError("a smoother's array is too short")
        self.array, self.c = array, <sl_smoother *>&view[0]
        for k in range(SL_MAX_SEASONS):
            period = self.c.period[k]
            if period and not (2 <= period < view.shape[0] and 0 <= self.c.phase[k] < ceil(period)):
                raise ValueError("a smoother's season is impossible")
        if sl_smoother_size(self.c) != <size_t>view.shape[0]:
            raise ValueError("a smoother's array does not match its seasons")

    @staticmethod
    def start(periods, states, double time, level, trend, drift, variance, memory):
        """Make a model whose next value is `time` steps after each season's first state."""
        array = np.concatenate([EMPTY_HEADER, *states])
        cdef double[::1] view = array
        cdef sl_smoother *c = <sl_smoother *>&view[0]
        cdef double period
        for k, period in enumerate(periods[:MAX_SEASONS]):
            c.period[k] = period
            c.phase[k] = fmod(time % period * (ceil(period) / period) + ceil(period), ceil(period))
        c.level, c.trend, c.drift = level, trend, drift
        c.variance, c.memory, c.n_scored = variance, memory, 1
        return Smoother(array)

    @property
    def params(self):
        return self.array[:SL_N_SMOOTHING_PARAMS]

    def fit(self, const double[::1] y, const double[:, ::1] bounds):
        """Choose the parameters and learn y. The rows of `bounds` are lower, first and upper."""
        if bounds.shape[0] != 3 or bounds.shape[1] != SL_N_SMOOTHING_PARAMS:
            raise ValueError("expected three rows of parameters")
        cdef double[::1] scratch = self.array.copy()
        with nogil:
            memcpy(self.c.params, &bounds[1, 0], sizeof(self.c.params))
            sl_smoother_optimize(
                self.c, &y[0], y.shape[0], &bounds[0, 0], &bounds[2, 0], <sl_smoother *>&scratch[0])
            sl_smoother_learn(self.c, &y[0], y.shape[0])

    def learn(self, const double[::1] y):
        sl_smoother_learn(self.c, &y[0], y.shape[0])

    def forecast(self, const double[::1] y, Py_ssize_t stride, double[:, :, ::1] out):
        """Forecast from several origins, and learn the next `stride` values of y after each.

        `out[0]` receives the means and `out[1]` the variances, with a row for each origin.
        """
        cdef Py_ssize_t origin, first
        if out.shape[0] != 2 or stride < 0:
            raise ValueError("expected room for means and variances")
        with nogil:
            for origin in range(out.shape[1]):
                sl_smoother_forecast(self.c, out.shape[2], &out[0, origin, 0], &out[1, origin, 0])
                first = min(origin * stride, y.shape[0])
                sl_smoother_learn(self.c, &y[first], min(stride, y.shape[0] - first))
