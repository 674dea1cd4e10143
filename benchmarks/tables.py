"""`train` and `predict` on tables, as whole processes, beside what a user would pick instead.

python -m benchmarks.tables [--rows N] [--rounds N] [case ...]
"""

import argparse
import json
import subprocess
import sys
from functools import partial

import numpy as np
import polars as pl

from benchmarks.timing import (
    INPUTS,
    SEED,
    STREAMLEARN,
    VW,
    alternate,
    drawn,
    generated,
    print_header,
    print_row,
    run_process,
)

ONE_PASS = ["--passes", "1"]
IN_ORDER = [*ONE_PASS, "--no-shuffle"]
TEST_ROWS = 50_000
MODEL, PEER_MODEL = INPUTS / "table.sl", INPUTS / "table.peer"

# Each peer learns from argv[1] in one pass. Given argv[2], it prints its log loss on that file.
FTRL = """
import pickle, sys, datatable as dt
from datatable.models import Ftrl
def read(path):
    if path.endswith("parquet"):
        import pyarrow.parquet as pq
        frame = dt.Frame(pq.read_table(path).combine_chunks())
    else:
        frame = dt.fread(path)
    return frame[:, 1:], frame[:, 0]
model = Ftrl(nbins=2**22, alpha=0.05, model_type="binomial")
model.fit(*read(sys.argv[1]))
if sys.argv[2:]:
    from sklearn.metrics import log_loss
    X, y = read(sys.argv[2])
    print(log_loss(y.to_list()[0], model.predict(X)[:, "1"].to_list()[0]))
    pickle.dump(model, open(sys.argv[3], "wb"))
"""
FTRL_PREDICT = """
import pickle, sys, datatable as dt
model = pickle.load(open(sys.argv[2], "rb"))
sys.stdout.write(model.predict(dt.fread(sys.argv[1])[:, 1:]).to_csv())
"""
SGD = """
import sys
from sklearn.linear_model import SGDClassifier
def read(path):
    if path.endswith("libsvm"):
        from sklearn.datasets import load_svmlight_file
        X, y = load_svmlight_file(path, n_features=2**18, zero_based=True)
        X.indices, X.indptr = X.indices.astype("i4"), X.indptr.astype("i4")
        return X, y
    import pandas
    from sklearn.feature_extraction.text import HashingVectorizer
    frame = pandas.read_csv(path)
    return HashingVectorizer().transform(frame.body), frame._label
model = SGDClassifier("log_loss", alpha=1e-6, learning_rate="constant", eta0=float(sys.argv.pop(1)))
model.partial_fit(*read(sys.argv[1]), classes=[-1, 1])
if sys.argv[2:]:
    from sklearn.metrics import log_loss
    X, y = read(sys.argv[2])
    print(log_loss(y, model.predict_proba(X)))
"""


def labels(rng, scores):
    return np.where(rng.logistic(size=len(scores)) < scores, 1, -1)


def effect(tokens):
    return np.sin(tokens * 12.9898)


def zipf(rng, size, shape):
    return (size ** rng.random(shape)).astype(np.int64)


def clicks(rng, rows):
    """13 counts and 26 tokens of eight hex digits, shaped as Criteo's logs are."""
    columns, scores = {}, np.full(rows, -1.3)
    for c in range(drawn(13)):
        counts = rng.lognormal(c % 5, 1.3, rows).astype(np.int64)
        scores += (-1) ** c * 0.15 * (np.log1p(counts) - c % 5)
        columns[f"n{c}"] = pl.Series(counts).set(pl.Series(rng.random(rows) < 0.15), None)
    for c in range(drawn(26)):
        size = drawn(10 ** (1 + c % 6))
        tokens = zipf(rng, size, rows)
        scores += 0.25 * effect(tokens + c / 26)
        # Each starts with a letter, as VW would read 1234e567 as infinity.
        codes = (np.arange(size) + c * 10**6) * 2654435761 % 2**28 + 0xA0000000
        names = codes.astype(">u4").tobytes().hex()
        columns[f"c{c}"] = pl.Series(np.frombuffer(names.encode(), "S8")[tokens]).cast(pl.String)
    return pl.DataFrame({"_label": labels(rng, scores), **columns})


def joined(words):
    return pl.select(pl.Series(words).cast(pl.List(pl.String)).list.join(" ")).to_series()


def messages(rng, rows):
    words = zipf(rng, 50_000, (rows, 60))
    body = joined(words * 7919 % 1_000_003).str.replace_many(list("0123456789"), list("etaoinshrd"))
    return pl.DataFrame({"_label": labels(rng, 0.3 * effect(words).sum(axis=1)), "body": body})


def sparse(rng, rows):
    indices = zipf(rng, 5000, (rows, 50)) + 5000 * np.arange(50)
    pairs = joined(indices).str.replace_all(" ", ":0.125 ", literal=True) + ":0.125"
    return pl.DataFrame({"_label": labels(rng, 0.3 * effect(indices).sum(axis=1)), "x": pairs})


def table(make, rows, suffix, seed=0):
    def write(path):
        rng = np.random.default_rng(seed + SEED)
        frame = pl.concat(make(rng, min(500_000, rows - done)) for done in range(0, rows, 500_000))
        if suffix == "libsvm":
            frame.write_csv(path, include_header=False, separator=" ", quote_style="never")
        else:
            getattr(frame, f"write_{suffix.replace('jsonl', 'ndjson')}")(path)

    return generated(f"table-{make.__name__}-{rows}-{seed}.{suffix}", write)


def printed(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return done.stdout


def train(path, *options):
    label = [] if path.suffix == ".libsvm" else ["--label", "_label"]
    return [*STREAMLEARN, "train", path, *label, "-o", MODEL, *options]


def ours(path, test, options):
    """A command, and a function that gives the log loss of the model that it made."""

    def loss():
        printed(*train(path, *options))
        return json.loads(printed(*STREAMLEARN, "evaluate", MODEL, test, "--json"))["log_loss"]

    return train(path, *options), loss


def script(code, path, test, *before):
    command = [sys.executable, "-c", code, *before, path]
    return command, lambda: float(printed(*command, test, PEER_MODEL))


def vw(path, test, flag):
    command = [*VW, flag, "--loss_function", "logistic", "-b", "22", "-d"]

    def loss():
        log = run_process([*command, test, "-t", "-i", f"{PEER_MODEL}.vw"]).log
        return float(log.split("average loss = ")[1].split()[0])

    return [*command, path, "-f", f"{PEER_MODEL}.vw"], loss


def compare(title, contenders, rounds):
    """The first contender is ours."""
    calls = {name: partial(run_process, command) for name, (command, _) in contenders.items()}
    runs = alternate(calls, rounds)
    first = next(iter(runs.values())).seconds
    for name, run in runs.items():
        loss = contenders[name][1]
        cells = [f"{run.seconds:.2f}", f"{run.seconds / first:.1f}x", f"{run.peak_mb:.0f}"]
        print_row(title, name, *cells, f"{loss():.4f}" if loss else "")


def training(make, rows, suffix, peers):
    path, test = table(make, rows, suffix), table(make, TEST_ROWS, suffix, seed=1)
    return f"{make.__name__}, {rows:,} rows of {suffix}", {
        "train --passes 1": ours(path, test, ONE_PASS),
        "the same, --no-shuffle": ours(path, test, IN_ORDER),
        **{name: peer(path, test) for name, peer in peers.items()},
    }


def predicting(rows):
    path, test = table(clicks, rows, "csv"), table(clicks, TEST_ROWS, "csv", seed=1)
    printed(*train(path, *IN_ORDER))
    script(FTRL, path, test)[1]()
    printed(*vw(path, test, "--csv")[0])
    by_vw = [*VW, "--csv", "-d", path, "-t", "-i", f"{PEER_MODEL}.vw", "-p", "/dev/stdout"]
    return f"predict, {rows:,} rows of csv", {
        "predict": ([*STREAMLEARN, "predict", MODEL, path], None),
        "datatable": ([sys.executable, "-c", FTRL_PREDICT, path, PEER_MODEL], None),
        "vw --csv": (by_vw, None),
    }


def memory(rows):
    paths = [table(clicks, size, "csv") for size in (rows // 10, rows)]
    return "defaults, on clicks", {
        f"{size:,} rows, {family}": (train(path, "--model", family), None)
        for size, path in zip((rows // 10, rows), paths, strict=True)
        for family in ("linear", "auto")
    }


def folder(suffix, n_files=200, rows=1000):
    def write(path):
        path.mkdir()
        rng = np.random.default_rng(0)
        frame = clicks(rng, n_files * rows)
        for number, part in enumerate(frame.iter_slices(rows)):
            getattr(part, f"write_{suffix}")(path / f"{number:03}.{suffix}")

    path = generated(f"folder-{n_files}-{rows}-{suffix}", write)
    contenders = {"train --passes 1": (train(path, *ONE_PASS), None)}
    return f"clicks, {n_files} files of {rows:,} rows of {suffix}", contenders


DATATABLE = {"datatable Ftrl": partial(script, FTRL)}
CASES = {
    "csv": lambda n: training(
        clicks, n, "csv", DATATABLE | {"vw --csv": partial(vw, flag="--csv")}
    ),
    "parquet": lambda n: training(clicks, n // 3, "parquet", DATATABLE),
    "jsonl": lambda n: training(clicks, n // 6, "jsonl", {"vw --json": partial(vw, flag="--json")}),
    "libsvm": lambda n: training(
        sparse, n // 10, "libsvm", {"scikit-learn": lambda *files: script(SGD, *files, "0.3")}
    ),
    "text": lambda n: training(
        messages, n // 20, "csv", {"scikit-learn": lambda *files: script(SGD, *files, "0.3")}
    ),
    "predict": lambda n: predicting(n // 3),
    "memory": memory,
    "csv-folder": lambda _: folder("csv"),
    "parquet-folder": lambda _: folder("parquet"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    print_header("Input", "Program", "Seconds", "Against the first", "Peak MB", "Test log loss")
    for case in args.cases:
        compare(*CASES[case](args.rows), args.rounds)
