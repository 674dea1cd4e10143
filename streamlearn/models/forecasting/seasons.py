"""Finds the seasons of a series, and estimates their shapes and the effects of regressors.

The values here are of about unit size, and have no gaps unless a function says so.
"""

import math
from collections.abc import Sequence

import numpy as np

from streamlearn._core.smoothing import MAX_SEASONS
from streamlearn.io.block import Floats

MIN_CYCLES = 2
# Seasons to try when there are no times: quarters, days, months, hours, weeks and parts of hours.
USUAL_SEASONS = (4, 7, 12, 24, 48, 365.25 / 7, 96, 168, 288, 336, 365.25, 672, 1440, 2016)
NESTED: dict[float, float] = {168: 24, 336: 48, 672: 96, 2016: 288, 365.25: 7}  # long: short
# The evidence that a season needs, as a normal deviate. The more periods are tried, the more.
CALENDAR_EVIDENCE, USUAL_EVIDENCE, FREE_EVIDENCE = 1.5, 2.6, 6.0
MIN_FREE_CYCLES = 4  # of a season that only the periodogram suggests
MAX_HARMONIC = 8  # the highest that the periodogram's peak may be of its season
MIN_SHARE = 0.05  # of the remaining variance, for such a season beside another
CYCLE_DECAY = 0.85  # of a cycle's weight in a season's shape, unless there are very many
SPIKE = 4  # times a large ordinary step


def find_seasons(y: Floats, x: Floats, calendar: Sequence[float] | None) -> list[float]:
    """Return the periods of the seasons that `y` shows, shortest first.

    `calendar` has the periods that the series' times suggest, or is None if it has no times.
    """
    found: list[float] = []
    if len(y) < 8:
        return found
    rest = _whitened(y - x @ regression(y, x, ()) if x.shape[1] else y)
    for period in calendar or ():
        if _evidence(rest, period, found) > CALENDAR_EVIDENCE:
            found.append(period)
            rest = _without(rest, period)
    while len(found) < MAX_SEASONS:
        needs = dict.fromkeys(_periodogram_periods(rest, found), FREE_EVIDENCE)
        if calendar is None:
            # A wandering level can look like two cycles of a long season.
            usual = [p for p in USUAL_SEASONS if p <= 12 or 3 * p <= len(y)]
            usual = [p for p in usual if not found or NESTED.get(p) in found]
            needs |= dict.fromkeys(usual, USUAL_EVIDENCE)
        passed = {p: z for p, least in needs.items() if (z := _evidence(rest, p, found)) > least}
        if not passed:
            break
        best = max(passed, key=lambda period: passed[period] - needs[period] / 2)
        # A multiple of a season explains as much as the season does.
        divisors = [p for p in passed if best % p == 0 and passed[p] > 0.8 * passed[best]]
        best = NESTED[best] if NESTED.get(best) in passed else min(divisors)
        found.append(best)
        rest = _without(rest, best)
    return sorted(found)[:MAX_SEASONS]


def _whitened(y: Floats) -> Floats:
    """Remove the trend and the first autocorrelation, which would pass for a long season."""
    y = y - slope(y) * np.arange(len(y))
    y = y - y.sum() / len(y)
    correlation = max(y[1:] @ y[:-1] / (y @ y or 1), 0)
    correlation = min(correlation * (1 + 10 / len(y)), 1)  # undoes its bias on a random walk
    rest: Floats = y[1:] - correlation * y[:-1]
    return rest - rest.sum() / len(rest)  # type: ignore[no-any-return]


def _phase_means(y: Floats, period: float) -> tuple[Floats, np.ndarray, np.ndarray]:
    """Return the mean and the count of the values at each phase, and the phase of each value.

    `y` may have gaps.
    """
    size = int(period)
    phases = (np.arange(len(y)) * (size / period) + 0.5).astype(np.intp) % size
    is_known = ~np.isnan(y)
    counts = np.bincount(phases, is_known, size)
    sums = np.bincount(phases[is_known], y[is_known], size)
    return sums / np.maximum(counts, 1), counts, phases


def _without(y: Floats, period: float) -> Floats:
    means, _, phases = _phase_means(y, period)
    return y - means[phases]  # type: ignore[no-any-return]


def _evidence(y: Floats, period: float, found: Sequence[float]) -> float:
    """Test for a season in its first 2, 4, 8, ... harmonics, and in all of them.

    Returns the best test as a normal deviate. A smooth season shows in the first few harmonics.
    """
    n, total = len(y), float(y @ y)
    if n + 1 < MIN_CYCLES * period or total < 1e-26 or any(_is_near(period, p) for p in found):
        return 0
    means, counts, _ = _phase_means(y, period)
    tests = [(float(means**2 @ counts), len(means) - 1)]
    if period > 8:
        explained = np.cumsum(np.abs(np.fft.rfft(means)[1:]) ** 2) * (2 * n / len(means) ** 2)
        tests += [(explained[k - 1], 2 * k) for k in (2, 4, 8, 16, 32, 64) if 4 * k < period]
    best = max(_deviate(part / total, dof, n) for part, dof in tests)
    return best - math.log(len(tests)) / 3  # about Bonferroni's correction


def _deviate(share: float, dof: int, n: int) -> float:
    """Return the likelihood-ratio test of `dof` terms that explain a share of the variance.

    It has Bartlett's correction for small n, and Fisher's normal approximation to chi-square.
    """
    statistic = -(n - dof / 2 - 2) * math.log(max(1 - share, 1e-12))
    return math.sqrt(2 * max(statistic, 0)) - math.sqrt(2 * dof - 1)


def _is_near(period: float, other: float) -> bool:
    return abs(period / other - 1) < 0.05


def _periodogram_periods(y: Floats, found: Sequence[float]) -> list[float]:
    """Return the periods of which the periodogram's highest sharp peak could be a harmonic."""
    n = len(y)
    if n < 32:
        return []
    padding = 8
    size = padding << (n - 1).bit_length()
    power = np.abs(np.fft.rfft(y, size)) ** 2
    first = MIN_FREE_CYCLES * size // n
    peak = first + int(power[first:].argmax())
    # Noise peaks at about log(n) times its mean, and the median is log(2) times that mean.
    reach = max(peak // 4, 8 * size // n)
    around = power[max(peak - reach, 1) : peak + reach]
    if power[peak] <= (math.log(n) + 3) / math.log(2) * np.sort(around)[len(around) // 2]:
        return []
    if power[peak] < MIN_SHARE * n / 2 * (y @ y) * bool(found):
        return []
    # A season whose shape changes leaves peaks beside its own harmonics.
    if any(_is_near(p * peak / size, max(round(p * peak / size), 1)) for p in found):
        return []
    periods = []
    for harmonic in range(1, MAX_HARMONIC + 1):
        period = harmonic * size / peak
        # Periods cannot be told apart if they drift by a small part of the peak's cycle in all.
        tolerance = size / peak / n / 5
        known = [p for p in (*USUAL_SEASONS, round(period)) if abs(period / p - 1) < tolerance]
        periods.append(known[0] if known else round(period, 2))
    return [period for period in periods if 2 <= period <= n / MIN_FREE_CYCLES]


def slope(y: Floats) -> float:
    """Return the slope of the least-squares line."""
    n = len(y)
    return float(y @ (np.arange(n) - (n - 1) / 2) * 12 / (n**3 - n)) if n > 1 else 0


def filled(y: Floats, periods: Sequence[float] = ()) -> Floats:
    """Fill the gaps of `y` by straight lines, with the seasons laid over them."""
    known = np.flatnonzero(~np.isnan(y))
    if len(known) == len(y):
        return y
    times, seasonal = np.arange(len(y)), np.zeros(len(y))
    for period in periods:
        trend = _moving_average(filled(y - seasonal), period)
        means, _, phases = _phase_means(y - seasonal - trend, period)
        seasonal += means[phases]
    return np.where(np.isnan(y), seasonal + np.interp(times, known, (y - seasonal)[known]), y)


def regression(y: Floats, x: Floats, periods: Sequence[float]) -> Floats:
    """Return the regressors' coefficients, allowing for seasons, a trend and AR(1) errors.

    This is the iteration of Cochrane and Orcutt, on seasonally adjusted columns. `y` may have gaps.
    """
    columns = np.column_stack([y, x, np.linspace(-1, 1, len(y))])
    is_known = ~np.isnan(y)
    if is_known.sum() < x.shape[1] + 4:
        return np.zeros(x.shape[1])
    columns[~is_known] = np.nan
    columns -= columns[is_known].mean(axis=0)
    for period in periods:
        if len(y) >= 3 * period:
            columns = np.column_stack([_without(column, period) for column in columns.T])
    columns = np.column_stack([columns, np.ones(len(y))])[is_known]
    correlation = 0.0
    for _ in range(4):
        white = columns[1:] - correlation * columns[:-1]
        coefs: Floats = np.linalg.lstsq(white[:, 1:], white[:, 0], rcond=1e-9)[0]
        errors = columns[:, 0] - columns[:, 1:] @ coefs
        correlation = errors[1:] @ errors[:-1] / (errors @ errors or 1)
    return coefs[:-2]


def without_spikes(y: Floats, lags: Sequence[float] = ()) -> Floats:
    """Pull in each value that lies far outside its neighbours and those a season away."""
    steps = np.abs(y[1:] - y[:-1])
    steps = np.sort(steps[steps > 0])
    if len(y) < 6 or not len(steps):
        return y
    limit = SPIKE * steps[max(min(int(0.9 * len(steps)), len(steps) - 3), 0)]
    if steps[-1] <= limit:
        return y
    low, high = np.full(len(y), np.inf), np.full(len(y), -np.inf)
    for lag in {1, *(round(lag) for lag in lags if lag < len(y))}:
        for bound, pick in (low, np.minimum), (high, np.maximum):
            pick(bound[lag:], y[:-lag], out=bound[lag:])
            pick(bound[:-lag], y[lag:], out=bound[:-lag])
    return np.where((y < low - limit) | (y > high + limit), np.clip(y, low, high), y)


def decompose(y: Floats, periods: Sequence[float]) -> tuple[list[Floats], Floats]:
    """Return the states of each season, and `y` without the seasons.

    A season's first state is that of the time just after the end of `y`.
    """
    states = []
    for period in periods:
        shape = _shape(y - _moving_average(y, period), period)
        phases = np.arange(-len(y), 0) % period * (len(shape) / period)
        y = y - np.interp(phases, np.arange(len(shape) + 1), np.concatenate([shape, shape[:1]]))
        states.append(shape)
    return states, y


def _moving_average(y: Floats, width: float) -> Floats:
    """Return the centred mean over `width` steps, continued in a straight line at each end."""
    edges = np.arange(len(y) + 1.0)
    sums, times = np.concatenate([[0], np.cumsum(y)]), edges[1:] - 0.5
    width = min(width, len(y))
    centres = np.minimum(np.maximum(times, width / 2), len(y) - width / 2)
    ends = np.interp(centres + width / 2, edges, sums), np.interp(centres - width / 2, edges, sums)
    means: Floats = (ends[0] - ends[1]) / width
    return means + (means[-1] - means[0]) / max(len(y) - width, width) * (times - centres)  # type: ignore[no-any-return]


def _shape(y: Floats, period: float) -> Floats:
    """Average the cycles, and shrink each harmonic by its share of noise (a Wiener filter)."""
    size, n_cycles = math.ceil(period), math.ceil(len(y) / period)
    if len(y) < period + 2:
        return np.zeros(size)
    times = len(y) + np.arange(-n_cycles * size, 0).reshape(n_cycles, size) * (period / size)
    cycles, is_known = np.interp(times, np.arange(len(y)), y), times > -0.5
    decay = max(CYCLE_DECAY, 1 - 4 / n_cycles)
    weights = is_known * decay ** np.arange(n_cycles - 1, -1, -1)[:, None]
    weights /= weights.sum(axis=0)
    mean = (weights * cycles).sum(axis=0)
    spectra = np.fft.rfft(np.vstack([mean, (cycles - mean) * is_known]))
    power = np.abs(spectra) ** 2
    dof = len(y) / period - 1
    signal, noise = power[0], power[1:].sum(axis=0) * ((weights**2).sum() / size / dof)
    if size > 24:  # neighbouring harmonics are alike, and one alone is a noisy estimate
        signal[0] = noise[0] = 0
        signal, noise = (np.convolve(each, [1, 2, 3, 2, 1], "same") for each in (signal, noise))
    kept = np.maximum(1 - noise / (signal + 1e-300), 0)
    kept[0] = 0
    return np.fft.irfft(spectra[0] * kept, size)
