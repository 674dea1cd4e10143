"""ARIMA beside river's SNARIMAX (online) and statsforecast (exact and automatic fits).

python -m benchmarks.arima [online] [exact] [automatic]
"""

import statistics
import sys
import warnings

import numpy as np

from benchmarks.timing import alternate, print_header, print_row, run_call
from streamlearn import ARIMA
from tests.common.series import simulate

AIRLINE = {"ma": [-0.4], "sma": [-0.6], "d": 1, "D": 1}
PROCESSES = {
    "AR(1)": {"ar": [0.8]},
    "ARMA(2,1)": {"ar": [0.6, -0.3], "ma": [0.4]},
    "ARIMA(1,1,1)": {"ar": [0.5], "ma": [0.3], "d": 1},
    "ARMA(5,2)": {"ar": [0.3, -0.2, 0.2, 0.1, -0.3], "ma": [0.5, 0.3]},
    "(0,1,1)(0,1,1)[12]": {**AIRLINE, "season": 12},
    "(1,0,1)(1,0,1)[24]": {"ar": [0.5], "ma": [0.3], "sar": [0.7], "sma": [-0.3], "season": 24},
}


def orders(process):
    ar, ma, sar, sma = (len(process.get(name, ())) for name in ("ar", "ma", "sar", "sma"))
    seasonal = (sar, process.get("D", 0), sma, process.get("season", 1))
    return (ar, process.get("d", 0), ma), seasonal


def medians(rounds, **calls):
    """Each call's median time, after one round to warm up, and its result."""
    results = {name: call() for name, call in calls.items()}
    runs = alternate({name: lambda c=call: run_call(c) for name, call in calls.items()}, rounds)
    return {name: run.seconds for name, run in runs.items()}, results


def one_by_one(model, values):
    for value in values:
        model.learn_one(value)
    return model


def online_case(name, process, n=100_000, n_for_river=20_000):
    from river.time_series import SNARIMAX

    y = simulate(n, **process)
    values, (order, seasonal) = y.tolist(), orders(process)
    sp, sd, sq, m = seasonal
    seconds, models = medians(
        5,
        array=lambda: ARIMA(order, seasonal).partial_fit(y),
        one=lambda: one_by_one(ARIMA(order, seasonal), values),
        river=lambda: one_by_one(SNARIMAX(*order, m, sp, sd, sq), values[:n_for_river]),
    )
    assert models["array"].coef_ == models["one"].coef_
    ours, theirs, errors = ARIMA(order, seasonal).partial_fit(y[:n_for_river]), models["river"], []
    for value in values[n_for_river:][:2000]:
        errors.append([value - ours.predict_one(), value - theirs.forecast(1)[0]])
        ours.learn_one(value)
        theirs.learn_one(value)
    array, one, river = seconds["array"] / n, seconds["one"] / n, seconds["river"] / n_for_river
    rmse = np.sqrt(np.mean(np.square(errors), axis=0))
    times = (f"{time * 1e9:,.0f}" for time in (array, one, river))
    ratios = (f"{river / time:.0f}x" for time in (array, one))
    print_row(name, *times, *ratios, f"{rmse[0]:.3f} / {rmse[1]:.3f}")


def online():
    """From a cold start, so our exact fit on the first values is counted."""
    titles = ["Array, ns", "learn_one, ns", "river, ns", "Array", "learn_one", "RMSE, ours / river"]
    print_header("Online, per value", *titles)
    for name, process in PROCESSES.items():
        online_case(name, process)


def log_likelihood(y, process, coefs):
    """By statsmodels, because statsforecast's own figure is approximate after differencing."""
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    order, seasonal = orders(process)
    lagged = [value for name, value in coefs.items() if name not in ("mean", "intercept")]
    centred = y - coefs.get("mean", coefs.get("intercept", 0))
    seasonal = seasonal if seasonal[3] > 1 else None
    options = {"simple_differencing": True, "concentrate_scale": True}
    return SARIMAX(centred, None, order, seasonal, **options).loglike(np.array(lagged))


def exact_case(name, process, n):
    from statsforecast.models import ARIMA as Peer

    y, (order, seasonal) = simulate(n, **process), orders(process)
    seconds, models = medians(
        3,
        ours=lambda: ARIMA(order, seasonal).fit(y),
        peer=lambda: Peer(order, seasonal[3], seasonal[:3]).fit(y),
    )
    ours, theirs = models["ours"].coef_, models["peer"].model_["coef"]
    gain = log_likelihood(y, process, ours) - log_likelihood(y, process, theirs)
    assert gain > -0.05, f"{name}: our log likelihood is lower by {-gain}"
    times = (f"{time * 1e3:,.1f}" for time in seconds.values())
    print_row(name, f"{n:,}", *times, f"{seconds['peer'] / seconds['ours']:.1f}x", f"{gain:+.2f}")


def exact():
    titles = ["Values", "Ours, ms", "statsforecast, ms", "Ratio", "Our gain in log likelihood"]
    print_header("Exact fit", *titles)
    for name, process in PROCESSES.items():
        for n in (100, 1000) if "season" in process else (100, 1000, 10_000):
            exact_case(name, process, n)


def automatic_case(name, process, n, n_series, horizon=12):
    from statsforecast.models import AutoARIMA

    season, seconds, errors = process.get("season", 1), np.zeros(2), []
    for seed in range(n_series):
        y, ahead = np.split(simulate(n + horizon, seed=seed, **process), [n])
        ours, peer = ARIMA(season=season), AutoARIMA(season_length=season)
        seconds += [run_call(lambda m=model, y=y: m.fit(y)).seconds for model in (ours, peer)]
        forecasts = ours.forecast(horizon).mean, peer.predict(horizon)["mean"]
        errors.append(np.abs(forecasts[0] - ahead).mean() / np.abs(forecasts[1] - ahead).mean())
    times = (f"{time * 1e3 / n_series:,.1f}" for time in seconds)
    ratio = f"{seconds[1] / seconds[0]:.1f}x"
    print_row(name, f"{n:,}", *times, ratio, f"{statistics.geometric_mean(errors):.2f}")


def automatic():
    titles = ["Values", "Ours, ms", "statsforecast, ms", "Ratio", "Our error over theirs"]
    print_header("Automatic fit", *titles)
    for name, process in PROCESSES.items():
        if process.get("season", 1) <= 12:  # a longer season takes statsforecast minutes
            automatic_case(name, process, 150, n_series=4)
        if "season" not in process:
            automatic_case(name, process, 5000, n_series=1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # statsforecast's, about convergence
    cases = {case.__name__: case for case in (online, exact, automatic)}
    for chosen in sys.argv[1:] or cases:
        cases[chosen]()
