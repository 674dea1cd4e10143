"""The Python interface beside river, Vowpal Wabbit and scikit-learn.

python -m benchmarks.python_api [rows] [batches] [threads] [memory] [forms] [small]
"""

import sys
import threading
import time
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pyarrow.parquet as pq
import vowpalwabbit
from river import linear_model
from scipy import sparse
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss

import streamlearn as sl
from benchmarks import describe, tables
from benchmarks.timing import SEED, Run, alternate, drawn, print_header, print_row, run_call

ROUNDS = 5


def clicks(n_rows):
    """Rows of 13 counts and 26 tokens, and their labels."""
    rng = np.random.default_rng(SEED)
    counts = rng.geometric(0.1, (n_rows, drawn(13)))
    tokens = rng.zipf(1.3, (n_rows, drawn(26))) % 100_000
    score = np.sin(tokens[:, :6]).sum(axis=1) + (counts[:, 0] - 10) / 10 - 1.5
    columns = {f"i{c}": counts[:, c] for c in range(drawn(13))}
    for c in range(drawn(26)):
        columns[f"c{c}"] = [f"x{t * 2654435761 % 2**28:07x}" for t in tokens[:, c].tolist()]
    return pd.DataFrame(columns), (rng.logistic(size=n_rows) < score).tolist()


def rows():
    """Each peer gets its rows ready-made: one-hot dicts for river, and lines for VW."""
    frame, y = clicks(n_rows := 10_000)
    dicts = frame.to_dict("records")
    one_hot = [
        dict((k, np.log1p(v).item()) if k[0] == "i" else (k + v, 1) for k, v in x.items())
        for x in dicts
    ]
    lines = [
        "|f " + " ".join(f"{k}:{v}" if k[0] == "i" else k + v for k, v in x.items()) for x in dicts
    ]
    labelled = [f"{2 * label - 1} {line}" for line, label in zip(lines, y, strict=True)]
    river = linear_model.LogisticRegression()
    vw = vowpalwabbit.Workspace("--quiet -b 22 --loss_function logistic --link logistic")
    cold, fitted, text = (sl.LinearClassifier(bits=22, passes=1) for _ in range(3))
    fitted.fit(frame, y)

    def each(call, *columns):
        return lambda: run_call(lambda: list(map(call, *columns)))

    learning = {
        "dicts, no schema": each(cold.learn_one, dicts, y),
        "dicts, after fit": each(fitted.learn_one, dicts, y),
        "VW lines": each(text.learn_one, labelled),
        "river": each(river.learn_one, one_hot, y),
        "VW": each(vw.learn, labelled),
    }
    predicting = {
        "dicts, no schema": each(cold.predict_proba_one, dicts),
        "dicts, after fit": each(fitted.predict_proba_one, dicts),
        "VW lines": each(text.predict_proba_one, lines),
        "river": each(river.predict_proba_one, one_hot),
        "VW": each(vw.predict, lines),
    }
    print_header("call on a click row", "µs", "river µs", "ratio", "VW µs", "ratio")
    for call, contenders in {"learn_one": learning, "predict_proba_one": predicting}.items():
        us = {name: 1e6 * run.seconds / n_rows for name, run in alternate(contenders, 5).items()}
        peers = us.pop("river"), us.pop("VW")
        for name, ours in us.items():
            beside = [cell for peer in peers for cell in (f"{peer:.1f}", f"{peer / ours:.1f}x")]
            print_row(f"{call}, {name}", f"{ours:.2f}", *beside)
    theirs = log_loss(y, [river.predict_proba_one(x)[True] for x in one_hot])
    for model, X in (cold, dicts), (fitted, dicts), (text, lines):
        assert log_loss(y, model.predict_proba(X)) < theirs


def matrices():
    rng = np.random.default_rng(SEED)
    dense = rng.normal(size=(200_000, drawn(100)))
    n_rows, width, each = 300_000, 1 << 20, 40
    columns = np.sort(rng.zipf(1.2, (n_rows, each)) * 7919 % width, axis=1).astype(np.int32)
    starts = np.arange(0, columns.size + 1, each, np.int32)
    csr = sparse.csr_array((np.full(columns.size, 0.2), columns.ravel(), starts), (n_rows, width))
    csr.sum_duplicates()
    for name, X in {f"dense 200,000 x {drawn(100)}": dense, "CSR 300,000 x 2^20": csr}.items():
        score = X @ rng.normal(size=X.shape[1])
        yield name, X, (score > np.median(score)).astype(int)


def batches():
    print_header("partial_fit, plain SGD", "ms", "SGDClassifier ms", "ratio", "accuracy", "theirs")
    for name, X, y in matrices():
        singles = [(X[i : i + 1], y[i : i + 1]) for i in range(300)]
        for title, pieces in {name: [(X, y)], f"300 one-row batches of {name}": singles}.items():
            ours, theirs = sl.LinearClassifier(optimizer="sgd"), SGDClassifier("log_loss")

            def learn(model, pieces=pieces):
                return run_call(lambda: [model.partial_fit(*p, classes=[0, 1]) for p in pieces])

            models = {"ours": ours, "theirs": theirs}
            runs = alternate({k: lambda m=m: learn(m) for k, m in models.items()}, ROUNDS)
            a, b = runs["ours"].seconds, runs["theirs"].seconds
            scores = [model.score(X[-20_000:], y[-20_000:]) for model in models.values()]
            times = f"{1e3 * a:.1f}", f"{1e3 * b:.1f}", f"{b / a:.1f}x"
            print_row(title, *times, *(f"{score:.3f}" for score in scores))


def threads():
    """The same four calls, made by one thread or shared by two."""
    frame, labels = clicks(50_000)
    print_header("predict_proba", "one thread, ms", "two threads, ms", "ratio")
    for name, X, y in [("clicks, 50,000 rows of pandas", frame, labels), *matrices()]:
        model = sl.LinearClassifier(passes=1).fit(X[:20_000], y[:20_000])

        def work(count, model=model, X=X):
            for _ in range(count):
                model.predict_proba(X)

        def on(count):
            workers = [threading.Thread(target=work, args=[4 // count]) for _ in range(count)]
            start = time.perf_counter()
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
            return Run(time.perf_counter() - start, 0, "")

        runs = alternate({1: lambda: on(1), 2: lambda: on(2)}, ROUNDS)
        one, two = runs[1].seconds, runs[2].seconds
        print_row(name, f"{1e3 * one:.0f}", f"{1e3 * two:.0f}", f"{one / two:.2f}x")


def memory():
    model, process = sl.LinearClassifier(), psutil.Process()
    print_header("one-row calls, each with a new user", "resident MB")
    for i in range(5_000_000):
        x = {"user": f"u{i}", "price": i % 97 * 0.5, "tier": None if i % 3 else "gold"}
        model.learn_one(x, i % 2)
        model.predict_proba_one(x)
        if (i + 1) % 1_000_000 == 0:
            print_row(f"{2 * (i + 1):,}", f"{process.memory_info().rss / 2**20:.1f}")


def forms(n_rows=1_000_000):
    """The same rows in each form, with the time as a multiple of that from CSV."""
    names = "Parquet", "Arrow", "Polars", "pandas"
    print_header(f"one pass of fit, {n_rows:,} rows", "CSV, s", *names)
    for make in tables.clicks, describe.measurements:
        csv, parquet = (tables.table(make, n_rows, suffix) for suffix in ("csv", "parquet"))
        readers = str, pq.read_table, pl.read_parquet, pd.read_parquet
        inputs = {"CSV": csv} | {n: read(parquet) for n, read in zip(names, readers, strict=True)}

        def fit(X):
            return run_call(lambda: sl.LinearClassifier(passes=1).fit(X, label="_label"))

        base, *others = alternate({n: partial(fit, X) for n, X in inputs.items()}, 3).values()
        ratios = (f"{run.seconds / base.seconds:.2f}" for run in others)
        print_row(make.__name__, f"{base.seconds:.2f}", *ratios)


def small(n_rows=100, n_calls=50):
    """Each call gets rows of its own, as in a service, with the time as a multiple of a loop's."""
    frame, y = clicks(n_rows * n_calls * ROUNDS)
    print_header(f"predict_proba of {n_rows} rows", "loop, µs", "dicts", "pandas", "Polars")
    for X in frame, frame[["i0", "i1", "i2", "c0", "c1"]]:
        model = sl.LinearClassifier(passes=1).fit(X, y)
        frames = [X[first : first + n_rows].copy() for first in range(0, len(X), n_rows)]

        def calls(method, batches):
            rounds = (batches[k::ROUNDS] for k in range(ROUNDS))
            return lambda: run_call(lambda: list(map(method, next(rounds))))

        def loop(rows, predict=model.predict_proba_one):
            return [predict(x) for x in rows]

        contenders = {
            "loop": calls(loop, [each.copy().to_dict("records") for each in frames]),
            "dicts": calls(
                model.predict_proba, [each.copy().to_dict("records") for each in frames]
            ),
            "pandas": calls(model.predict_proba, frames),
            "Polars": calls(model.predict_proba, [pl.from_pandas(each.copy()) for each in frames]),
        }
        base, *others = alternate(contenders, ROUNDS).values()
        ratios = (f"{run.seconds / base.seconds:.2f}" for run in others)
        print_row(f"{X.shape[1]} columns", f"{1e6 * base.seconds / n_calls:.0f}", *ratios)


if __name__ == "__main__":
    cases = {case.__name__: case for case in (rows, batches, threads, memory, forms, small)}
    for name in sys.argv[1:] or cases:
        cases[name]()
