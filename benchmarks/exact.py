"""L-BFGS beside `vw --bfgs` and scikit-learn: whole processes, to the loss that the peer reaches.

python -m benchmarks.exact [fields clicks text numbers sparse memory]
"""

import re
import sys
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks import vw_inputs
from benchmarks.timing import (
    INPUTS,
    STREAMLEARN,
    VW,
    alternate,
    generated,
    print_header,
    print_row,
    run_process,
)

ROUNDS, VW_PASSES = 3, 20
SLOW_SECONDS = 3  # a peer that takes longer is run only once
VW_ROWS = {"fields": 200_000, "clicks": 100_000, "text": 50_000}
SCIKIT_LEARN = """
import sys, numpy as np
from sklearn.linear_model import LogisticRegression
if sys.argv[1].endswith(".csv"):
    import pandas
    X = pandas.read_csv(sys.argv[1])
    y, X = X.pop("label").to_numpy(), X.to_numpy()
else:
    from sklearn.datasets import load_svmlight_file
    X, y = load_svmlight_file(sys.argv[1])
model = LogisticRegression(max_iter=1000).fit(X, y)
losses = np.logaddexp(0, -y * model.decision_function(X))
print("objective:", losses.mean() + (model.coef_**2).sum() / 2 / len(y), file=sys.stderr)
"""


def numbers(n_rows):
    """Forty correlated columns, already standardised, as scikit-learn likes them."""

    def write(path):
        rng = np.random.default_rng(0)
        X = (rng.normal(size=(n_rows, 40)) + rng.normal(size=(n_rows, 1))) / 2**0.5
        y = np.where(X @ rng.normal(0, 0.4, 40) + rng.logistic(size=n_rows) > 0, 1, -1)
        columns = {f"x{k}": column for k, column in enumerate(X.round(4).T)}
        pyarrow.csv.write_csv(pa.table({"label": y, **columns}), path)

    return generated(f"exact-numbers-{n_rows}.csv", write)


def sparse(n_rows):
    """About 40 of 50,000 binary features, whose frequencies fall off as 1 / rank."""

    def write(path):
        rng = np.random.default_rng(0)
        effects = rng.normal(0, 0.4, 50_001)
        with open(path, "w") as file:
            for draws in (50_000 ** rng.random((n_rows, 45))).astype(int).tolist():
                row = sorted(set(draws))
                label = 1 if effects[row].sum() + rng.logistic() > 0 else -1
                file.write(f"{label} {':1 '.join(map(str, row))}:1\n")

    return generated(f"exact-sparse-{n_rows}.libsvm", write)


def logged(pattern, run):
    return [float(number) for number in re.findall(pattern, run.log, re.MULTILINE)]


def compare(case, peer_name, peer, ours, peer_losses, our_losses):
    """`ours(passes)` is timed at the fewest passes, of a rising series, that match the peer."""
    first = peer()
    target = min(logged(peer_losses, first))
    for passes in (4, 6, 8, 10, 13, 16, 20, 25, 32, 50, 100):
        if (reached := min(logged(our_losses, ours(passes)))) <= target:
            break
    else:
        raise RuntimeError(f"{case}: {reached} never reaches {target}")
    again = peer if first.seconds < SLOW_SECONDS else lambda: first
    theirs, mine = alternate({"peer": again, "ours": partial(ours, passes)}, ROUNDS).values()
    print_row(
        *(case, peer_name, f"{target:.6f}", f"{theirs.seconds:.2f} s, {theirs.peak_mb:.0f} MB"),
        *(f"{reached:.6f}", f"{mine.seconds:.2f} s, {mine.peak_mb:.0f} MB, {passes} passes"),
        f"{theirs.seconds / mine.seconds:.1f}x",
    )


def against_vw(case):
    path = vw_inputs.vw_file(getattr(vw_inputs, case), VW_ROWS[case])

    def run(program, name, passes):
        flags = ["--bfgs", "--loss_function", "logistic", "--l2", 1, "--holdout_off", "-k"]
        flags += ["--termination", 1e-9, "--cache_file", INPUTS / f"exact-{name}.cache"]
        return run_process([*program, "-d", path, *flags, "--passes", passes])

    peer, ours = partial(run, VW, "vw", VW_PASSES), partial(run, [*STREAMLEARN, "vw"], "ours")
    losses = r"^ *\d+ +(\d\.\d+)"
    compare(case, f"vw --bfgs, {VW_PASSES} passes", peer, ours, losses, losses)


def train(path, n_rows, passes):
    options = ["--optimizer", "lbfgs", "--encoding", "plain", "--l2", 1 / n_rows]
    output = INPUTS / "exact.sl"
    return run_process([*STREAMLEARN, "train", path, *options, "--passes", passes, "-o", output])


def against_scikit_learn(make, n_rows):
    path, losses = make(n_rows), r"^objective: (\S+)"
    peer = partial(run_process, [sys.executable, "-c", SCIKIT_LEARN, path])
    compare(make.__name__, "scikit-learn", peer, partial(train, path, n_rows), losses, losses)


def memory():
    print_header("rows of numbers", "seconds to the optimum", "peak MB")
    for n_rows in 125_000, 500_000, 1_000_000:
        run = train(numbers(n_rows), n_rows, 1000)
        print_row(f"{n_rows:,}", f"{run.seconds:.2f}", f"{run.peak_mb:.0f}")


CASES = {case: partial(against_vw, case) for case in VW_ROWS}
CASES["numbers"] = partial(against_scikit_learn, numbers, 500_000)
CASES["sparse"] = partial(against_scikit_learn, sparse, 200_000)
CASES["memory"] = memory

if __name__ == "__main__":
    print_header("data", "peer", "its objective", "its cost", "our objective", "our cost", "ratio")
    for name in sys.argv[1:] or CASES:
        CASES[name]()
