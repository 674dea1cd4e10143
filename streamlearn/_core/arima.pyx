# cython: boundscheck=False, wraparound=False, cdivision=True
"""The ARIMA filter and likelihood of csrc/arima/."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport NAN, fabs, isinf
from libc.string cimport memcpy

import numpy as np

from streamlearn.errors import BadRowError

cdef extern from "arima/arima_online.h" nogil:
    enum:
        SL_ARMA_MAX_ORDER
        SL_ARMA_MAX_SEASONAL_ORDER
        SL_ARMA_MAX_REGRESSORS
        SL_ARMA_MAX_LAGS
        SL_ARMA_MAX_COEFS
    ctypedef struct sl_arma_order:
        int p, d, q, P, D, Q, season, n_trend, n_regressors
    ctypedef struct sl_arima_totals:
        double n_seen, n_scored, weight, squares
    ctypedef struct sl_arima_filter:
        sl_arima_totals *totals
        double *coefs
        double *information
        sl_arma_order order
    ctypedef struct sl_arima_prediction:
        double mean, variance
    int sl_arma_n_lagged(const sl_arma_order *)
    int sl_arma_n_coefs(const sl_arma_order *)
    void sl_arma_constrain(const sl_arma_order *, const double *, double *)
    size_t sl_arima_plan(sl_arima_filter *, const sl_arma_order *)
    void sl_arima_attach(sl_arima_filter *, double *)
    bint sl_arima_start(sl_arima_filter *, const double *)
    void sl_arima_note_regressors(sl_arima_filter *, const double *)
    double sl_arima_expect(const sl_arima_filter *)
    sl_arima_prediction sl_arima_observe(sl_arima_filter *, double)
    void sl_arima_learn(sl_arima_filter *, double, const double *, double, bint)

cdef extern from "arima/arima_exact.h" nogil:
    size_t sl_arima_residuals(
        sl_arima_filter *, const double *, const double *, const double *, size_t, double *)
    size_t sl_arma_residuals(
        const sl_arma_order *, const double *, const double *, const double *, size_t, double *)

MAX_ORDER = SL_ARMA_MAX_ORDER
MAX_SEASONAL_ORDER = SL_ARMA_MAX_SEASONAL_ORDER
MAX_REGRESSORS = SL_ARMA_MAX_REGRESSORS
MAX_LAGS = SL_ARMA_MAX_LAGS
cdef double MAX_SIZE = 1e100  # in the filter's unit; sums of squares must stay finite
cdef double NO_REGRESSORS = 0  # a dummy, because arithmetic on NULL is undefined in C


cdef sl_arma_order checked(order) except *:
    p, d, q, P, D, Q, season, n_trend, n_regressors = order
    if (
        min(order) < 0 or season < 1 or max(p, d, q) > MAX_ORDER or n_trend > 2
        or max(P, D, Q) > MAX_SEASONAL_ORDER or n_regressors > MAX_REGRESSORS
        or p + d + q + season * (P + D + Q) > MAX_LAGS
    ):
        raise ValueError(f"{order} is out of range")
    return sl_arma_order(p, d, q, P, D, Q, season, n_trend, n_regressors)


cdef int require(Py_ssize_t size, Py_ssize_t expected) except -1:
    if size != expected:
        raise ValueError(f"expected {expected} numbers, found {size}")
    return 0


cdef const double *rows_of(const double[:, ::1] x, Py_ssize_t n, int width) except? NULL:
    require(0 if x is None else x.shape[1], width)
    if not width:
        return &NO_REGRESSORS
    require(x.shape[0], n)
    return &x[0, 0]


cdef class Filter:
    """A Kalman filter on (y - origin) / unit. Its inputs and forecasts are in the units of y."""

    cdef sl_arima_filter c
    cdef readonly object array
    cdef readonly double origin, unit
    cdef public double memory

    def __init__(self, order, double origin=0, double unit=1, saved=()):
        cdef sl_arma_order c_order = checked(order)
        self.array = np.zeros(sl_arima_plan(&self.c, &c_order))
        self.array[:len(saved)] = saved
        cdef double[::1] view = self.array
        sl_arima_attach(&self.c, &view[0])
        self.origin, self.unit, self.memory = origin, unit, 1

    def start(self, const double[::1] coefs):
        require(coefs.shape[0], sl_arma_n_coefs(&self.c.order))
        return sl_arima_start(&self.c, &coefs[0])

    @property
    def totals(self):
        return self.c.totals[0]

    @property
    def coefs(self):
        return np.array([self.c.coefs[i] for i in range(sl_arma_n_coefs(&self.c.order))])

    @property
    def information(self):
        cdef int k = sl_arma_n_coefs(&self.c.order)
        return np.array([self.c.information[i] for i in range(k * k)]).reshape(k, k)

    cdef inline int check(self, double value) except -1:
        if fabs((value - self.origin) / self.unit) > MAX_SIZE:
            cause = "is infinite" if isinf(value) else "is over 1e100 times the series' scale"
            raise BadRowError(f"the value {value} {cause}; give NaN for a gap")
        return 0

    def learn_one(self, double value):
        require(0, self.c.order.n_regressors)
        self.check(value)
        sl_arima_learn(&self.c, (value - self.origin) / self.unit, NULL, self.memory, True)

    def learn(self, const double[::1] y, const double[:, ::1] x, bint adapt):
        cdef int width = self.c.order.n_regressors
        cdef const double *rows = rows_of(x, y.shape[0], width)
        cdef Py_ssize_t t
        for t in range(y.shape[0]):
            self.check(y[t])
        for t in range(y.shape[0]):
            sl_arima_learn(
                &self.c, (y[t] - self.origin) / self.unit, rows + t * width, self.memory, adapt)
            if t % 1024 == 1023:
                PyErr_CheckSignals()

    def expect(self):
        require(0, self.c.order.n_regressors)
        sl_arima_note_regressors(&self.c, NULL)
        return self.origin + self.unit * sl_arima_expect(&self.c)

    def forecast(self, Py_ssize_t horizon, const double[:, ::1] x):
        cdef int width = self.c.order.n_regressors
        cdef const double *rows = rows_of(x, horizon, width)
        cdef double[::1] copy = self.array.copy()
        cdef sl_arima_filter ahead = self.c
        cdef sl_arima_prediction predicted
        means, variances = np.empty(horizon), np.empty(horizon)
        cdef double[::1] mean = means, variance = variances
        cdef Py_ssize_t t
        sl_arima_attach(&ahead, &copy[0])
        with nogil:
            for t in range(horizon):
                sl_arima_note_regressors(&ahead, rows + t * width)
                predicted = sl_arima_observe(&ahead, NAN)
                mean[t], variance[t] = self.origin + self.unit * predicted.mean, predicted.variance
        return means, variances


cdef class Likelihood:
    """The exact likelihood of one series under one ARIMA order.

    A point is the unconstrained form of the lag coefficients, followed by each beta as
    (beta - centre) / beta_scale.
    """

    cdef sl_arma_order order
    cdef Filter scratch
    cdef const double[::1] series, centre, beta_scale
    cdef const double[:, ::1] x
    cdef const double *rows
    cdef readonly size_t n_scored

    def __init__(self, order, series, x, bint differenced, centre, beta_scale):
        self.order = checked(order)
        self.scratch = None if differenced else Filter(order)
        self.series, self.x, self.centre, self.beta_scale = series, x, centre, beta_scale
        self.rows = rows_of(self.x, len(series), self.order.n_regressors)
        require(len(centre), self.order.n_trend + self.order.n_regressors)
        require(len(beta_scale), len(centre))

    cdef void to_coefs(self, const double *point, double *coefs) noexcept nogil:
        cdef int j, first = sl_arma_n_lagged(&self.order)
        sl_arma_constrain(&self.order, point, coefs)
        for j in range(self.centre.shape[0]):
            coefs[first + j] = self.centre[j] + self.beta_scale[j] * point[first + j]

    cdef bint evaluate(self, const double *coefs, double *out) noexcept nogil:
        cdef size_t n = self.series.shape[0], n_scored
        if self.scratch is None:
            n_scored = sl_arma_residuals(&self.order, coefs, &self.series[0], self.rows, n, out)
        else:
            n_scored = sl_arima_residuals(
                &self.scratch.c, coefs, &self.series[0], self.rows, n, out)
        if n_scored:
            self.n_scored = n_scored
        return n_scored > 0

    def coefs(self, const double[::1] point):
        require(point.shape[0], sl_arma_n_coefs(&self.order))
        result = np.empty(point.shape[0])
        cdef double[::1] out = result
        self.to_coefs(&point[0], &out[0])
        return result

    def residuals(self, const double[::1] coefs):
        require(coefs.shape[0], sl_arma_n_coefs(&self.order))
        result = np.empty(self.series.shape[0])
        cdef double[::1] out = result
        cdef bint valid
        with nogil:
            valid = self.evaluate(&coefs[0], &out[0])
        return result if valid else None

    def jacobian(self, const double[::1] point, const double[::1] residuals, double step):
        cdef int i, k = sl_arma_n_coefs(&self.order)
        cdef Py_ssize_t t, n = self.series.shape[0]
        cdef double[SL_ARMA_MAX_COEFS] moved, coefs
        cdef double per_step = 1 / step
        cdef bint valid
        require(point.shape[0], k)
        require(residuals.shape[0], n)
        result = np.empty((k, n))
        cdef double[:, ::1] out = result
        with nogil:
            for i in range(k):
                memcpy(moved, &point[0], k * sizeof(double))
                moved[i] += step
                self.to_coefs(moved, coefs)
                valid = self.evaluate(coefs, &out[i, 0])
                for t in range(n):
                    out[i, t] = (out[i, t] - residuals[t]) * per_step if valid else 0
        return result
