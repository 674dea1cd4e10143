"""Simulated series, and the public ones, for the ARIMA tests and benchmark."""

import numpy as np
from scipy.signal import lfilter


def simulate(n, ar=(), ma=(), sar=(), sma=(), season=1, d=0, D=0, seed=0):
    def polynomial(coefs, sign, stride):
        terms = np.zeros(len(coefs) * stride + 1)
        terms[0], terms[stride::stride] = 1, sign * np.array(coefs)
        return terms

    burn_in = 500
    noise = np.random.default_rng(seed).normal(size=burn_in + n)
    top = np.convolve(polynomial(ma, 1, 1), polynomial(sma, 1, season))
    bottom = np.convolve(polynomial(ar, -1, 1), polynomial(sar, -1, season))
    y = lfilter(top, bottom, noise)[burn_in:]
    for stride in [1] * d + [season] * D:
        y = lfilter([1], polynomial([1], -1, stride), y)
    return y


def with_gaps(y, share, seed=0):
    missing = np.random.default_rng(seed).random(len(y)) < share
    missing[0] = False
    return np.where(missing, np.nan, y)


def public(shared, name):
    path = shared / "data" / name
    return np.loadtxt(path, delimiter=",", skiprows=int(path.suffix == ".csv"), usecols=-1)
