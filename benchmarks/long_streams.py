"""Loss and calibration against rows, for every online learner, on streams whose truth is known.

python -m benchmarks.long_streams [--rows N] [--learners NAME ...] [--streams NAME ...]
                                  [--columns N ...]

Each cell is the mean prediction over the true mean, and then the excess loss: how far the expected
loss lies above that of the truth, in percent of the latter. The first should tend to 1, and the
second to 0. For k-means and ARIMA, the first is the fitted level over the true one.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.special import expit, kl_div, rel_entr
from scipy.stats import poisson

import streamlearn as sl
from benchmarks.timing import STREAMLEARN, print_header, print_row

BLOCK_ROWS = 50_000
# The loss of each stream, and the mean of its labels.
STREAMS = {
    "50%": ("logistic", 0.5),
    "1%": ("logistic", 0.01),
    "0.1%": ("logistic", 0.001),
    "amounts": ("squared", 5.0),
    "counts": ("poisson", 0.05),
}


class Stream:
    """One block of normal columns, over and over with new labels, so that rows cost little.

    The block is then the whole population, and a model's figures on it have no sampling error.
    """

    def __init__(self, name, n_columns, seed=0):
        self.loss, mean = STREAMS[name]
        self.rng = np.random.default_rng(seed)
        self.X = self.rng.normal(size=(BLOCK_ROWS, n_columns)).round(2)
        weights = self.rng.normal(size=n_columns)
        scores = self.X @ (weights / np.linalg.norm(weights))
        link = {"logistic": expit, "squared": np.positive, "poisson": np.exp}[self.loss]
        intercept = brentq(lambda shift: link(scores + shift).mean() - mean, -20, 20)
        self.truth = link(scores + intercept)

    def labels(self):
        if self.loss == "logistic":
            return (self.rng.random(BLOCK_ROWS) < self.truth).astype(int)
        if self.loss == "poisson":
            return self.rng.poisson(self.truth)
        return self.truth + self.rng.standard_normal(BLOCK_ROWS)

    def text(self, form):
        """Endless blocks of lines. A form has a place for each column, and the label goes first."""
        lines = np.array([(" " * 6 + form.format(*row)).encode() for row in self.X.tolist()])
        lines = lines.view(np.uint8).reshape(BLOCK_ROWS, -1)
        spellings = np.array([b"%+06.2f" % (n / 100) for n in range(-9999, 10_000)])
        while True:
            labels = spellings[np.rint(self.labels() * 100).astype(int) + 9999]
            lines[:, :6] = labels.view(np.uint8).reshape(-1, 6)
            yield lines.data

    def figures(self, predicted):
        """The mean prediction over the true mean, and the excess loss over the least loss."""
        truth = self.truth
        if self.loss == "logistic":
            excess = rel_entr(truth, predicted) + rel_entr(1 - truth, 1 - predicted)
            least = -rel_entr(truth, 1) - rel_entr(1 - truth, 1)
        elif self.loss == "poisson":
            counts = np.arange(30)[:, None]
            excess = kl_div(truth, predicted)
            least = (poisson.pmf(counts, truth) * kl_div(counts, truth)).sum(axis=0)
        else:
            excess, least = (predicted - truth) ** 2, 1
        return predicted.mean() / truth.mean(), excess.mean() / np.mean(least)


def predictions(model, stream, X):
    return model.predict_proba(X)[:, 1] if stream.loss == "logistic" else model.predict(X)


# Each learner takes a stream and rising counts of rows, and gives its figures at each count.


def steps(checkpoints):
    return map(range, np.diff([0, *checkpoints]) // BLOCK_ROWS)


def partial_fit(classifier, regressor, stream, checkpoints, **params):
    if stream.loss == "logistic":
        model = classifier(**params)
    elif regressor:
        model = regressor(loss=stream.loss, **params)
    else:
        return
    for blocks in steps(checkpoints):
        for _ in blocks:
            model.partial_fit(stream.X, stream.labels())
        yield stream.figures(predictions(model, stream, stream.X))


def vw(stream, checkpoints, flags=()):
    """Rows go through a pipe, and each stretch resumes the model of the last."""
    form = " |" + "".join(f" {n}:{{:+.2f}}" for n in range(stream.X.shape[1])) + "\n"
    text, unlabelled = stream.text(form), [form.format(*row) for row in stream.X.tolist()]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.sl")
        link = "identity" if stream.loss == "squared" else stream.loss
        command = [*STREAMLEARN, "vw", "--quiet", "-f", path, "--loss_function", stream.loss]
        for blocks in steps(checkpoints):
            resume = ["-i", path] if path.exists() else ["--link", link, *flags]
            with subprocess.Popen([*command, *resume], stdin=subprocess.PIPE) as process:
                process.stdin.writelines(next(text) for _ in blocks)
            if process.returncode:
                raise SystemExit("streamlearn vw failed")
            yield stream.figures(sl.load(path).predict(unlabelled))


def train(stream, checkpoints, flags=()):
    """A new model for each length of the file."""
    names = [f"x{n}" for n in range(stream.X.shape[1])]
    text = stream.text(",{:+.2f}" * len(names) + "\n")
    if stream.loss != "logistic":
        flags = [*flags, "--task", "regress", "--loss", stream.loss]
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/rows.csv", "wb") as file:
        file.write(",".join(["y", *names]).encode() + b"\n")
        for blocks in steps(checkpoints):
            file.writelines(next(text) for _ in blocks)
            file.flush()
            command = ["train", file.name, "--label", "y", "--quiet", "-o", f"{folder}/model.sl"]
            subprocess.run([*STREAMLEARN, *command, *flags], check=True, stdout=subprocess.DEVNULL)
            columns = dict(zip(names, stream.X.T, strict=True))
            yield stream.figures(predictions(sl.load(f"{folder}/model.sl"), stream, columns))


def kmeans(stream, checkpoints):
    """Two clusters of unit variance, with every column at 1,000 or at 1,010."""
    if stream.loss != "squared":
        return
    model, levels = sl.KMeans(2), np.array([[1000.0], [1010.0]])
    for blocks in steps(checkpoints):
        for _ in blocks:
            noise = stream.rng.standard_normal(stream.X.shape, np.float32)
            model.partial_fit(noise + levels[np.arange(BLOCK_ROWS) % 2])
        centres = np.sort(model.cluster_centers_, axis=0)
        yield centres.mean() / levels.mean(), np.mean((centres - levels) ** 2)


def arima(stream, checkpoints):
    """An autoregression around 1,000, with a coefficient of 0.5 and shocks of unit variance."""
    if stream.loss != "squared":
        return
    model, state = sl.ARIMA(order=(1, 0, 0)), [0.0]
    for blocks in steps(checkpoints):
        for _ in blocks:
            series, state = lfilter([1], [1, -0.5], stream.rng.normal(size=BLOCK_ROWS), zi=state)
            model.partial_fit(1000 + series)
        forecast = model.forecast(50).mean
        expected = 1000 + series[-1] * 0.5 ** np.arange(1, 51)
        yield forecast[-1] / expected[-1], np.mean((forecast - expected) ** 2)


linear = partial(partial_fit, sl.LinearClassifier, sl.LinearRegressor)
LEARNERS = {
    "linear": linear,
    "factor": partial(partial_fit, sl.FactorClassifier, sl.FactorRegressor),
    "neural": partial(partial_fit, sl.NeuralClassifier, sl.NeuralRegressor),
    "vw": vw,
    "train": partial(train, flags=["--model", "linear"]),
    "train-factor": partial(train, flags=["--model", "factor"]),
    "train-neural": partial(train, flags=["--model", "neural"]),
    **{name: partial(linear, optimizer=name) for name in ("sgd", "ftrl", "coin")},
    "vw-approximate": partial(vw, flags=["--approximate_step"]),
    "bayes": partial(partial_fit, sl.NaiveBayes, None),
    "kmeans": kmeans,
    "arima": arima,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=float, default=1e8, help="of each stream")
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=LEARNERS)
    parser.add_argument("--streams", nargs="+", choices=STREAMS, default=STREAMS, metavar="NAME")
    parser.add_argument("--columns", nargs="+", type=int, default=[3, 40])
    args = parser.parse_args()
    last = max(int(args.rows) // BLOCK_ROWS, 1) * BLOCK_ROWS
    checkpoints = [*(rows for n in range(9) if (rows := 10**6 * 4**n) < 0.6 * last), last]
    print_header("Learner", "Stream", "Columns", *(f"{rows / 1e6:g}M" for rows in checkpoints))
    for learner, name, n_columns in product(args.learners, args.streams, args.columns):
        figures = LEARNERS[learner](Stream(name, n_columns), checkpoints)
        if cells := [f"{ratio:.3f}, {100 * excess:.2g}%" for ratio, excess in figures]:
            print_row(learner, name, n_columns, *cells)


if __name__ == "__main__":
    main()
