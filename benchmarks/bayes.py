"""NaiveBayes beside scikit-learn and river: python -m benchmarks.bayes [text] [dense] [rows]"""

import sys
from collections import Counter, deque
from functools import partial

import numpy as np
from river import feature_extraction
from river import naive_bayes as river
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from benchmarks.timing import (
    STREAMLEARN,
    alternate,
    generated,
    print_header,
    print_row,
    run_call,
    run_process,
)
from streamlearn import NaiveBayes

ROUNDS = 3
TITLES = "Case", "streamlearn", "Peer", "Ratio", "Same class"
SCIKIT_LEARN_SCRIPT = """
import sys, pandas
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import MultinomialNB
words = HashingVectorizer(n_features=2**18, alternate_sign=False, norm=None)
model = MultinomialNB(alpha=0.1)
for rows in pandas.read_csv(sys.argv[1], chunksize=20_000):
    model.partial_fit(words.transform(rows["body"]), rows["label"], classes=range(20))
"""


def make_texts(n_rows, length, n_classes):
    """Words of Zipf's frequencies, a tenth of which depend on the class."""
    rng = np.random.default_rng(0)
    letters = rng.integers(97, 123, (100_000, 9), dtype=np.uint8)
    words = np.array([row[: rng.integers(2, 10)].tobytes().decode() for row in letters], object)
    y, shape = rng.integers(n_classes, size=n_rows), (n_rows, length)
    ranks = rng.zipf(1.2, shape) + 37 * y[:, None] * (rng.random(shape) < 0.1)
    return [" ".join(row) for row in words[ranks % len(words)].tolist()], y


def make_numbers(n_rows, width, n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    return rng.normal(size=(n_rows, width)) + rng.normal(0, 0.5, (n_classes, width))[y], y


def compare(case, ours, theirs, n_rows, agreement):
    runs = alternate({f: partial(run_call, f) for f in (ours, theirs)}, ROUNDS)
    report(case, runs[ours].seconds, runs[theirs].seconds, n_rows, agreement)


def report(case, ours, theirs, n_rows, agreement):
    times = (f"{seconds / n_rows * 1e6:.3g} µs" for seconds in (ours, theirs))
    print_row(case, *times, f"{theirs / ours:.1f}x", f"{agreement:.1%}" if agreement else "")


def agreement(ours, theirs, least):
    share = np.mean(np.asarray(ours) == np.asarray(theirs))
    assert share >= least, f"only {share:.1%} of the predictions agree"
    return share


def text_case(n_rows, length, n_classes):
    X, y = make_texts(n_rows, length, n_classes)
    words = HashingVectorizer(n_features=2**18, alternate_sign=False, norm=None)
    model, peer = NaiveBayes(), MultinomialNB(alpha=0.1)
    ours, theirs = partial(model.fit, X, y), lambda: peer.fit(words.transform(X), y)
    ours(), theirs()
    # The peer smooths over every slot of its table, and some of its words collide.
    same = agreement(model.predict(X[:2000]), peer.predict(words.transform(X[:2000])), 0.85)
    case = f"{length} words, {n_classes} classes"
    compare(f"{case}: fit", ours, theirs, n_rows, same)
    ours, theirs = partial(model.predict, X), lambda: peer.predict(words.transform(X))
    compare(f"{case}: predict", ours, theirs, n_rows, same)


def text():
    print("\nAgainst HashingVectorizer and MultinomialNB, per row")
    print_header(*TITLES)
    text_case(100_000, 15, 2)
    text_case(15_000, 250, 20)

    def write(path):
        lines = (
            f"{label},{body}\n" for body, label in zip(*make_texts(100_000, 100, 20), strict=True)
        )
        path.write_text("label,body\n" + "".join(lines))

    path = generated("bayes-posts.csv", write)
    train = [*STREAMLEARN, "train", path, "--model", "bayes", "-o", path.with_suffix(".sl")]
    commands = {"ours": train, "peer": [sys.executable, "-c", SCIKIT_LEARN_SCRIPT, path]}
    runs = alternate({name: partial(run_process, c) for name, c in commands.items()}, ROUNDS)
    report(
        "CSV of 100 words: whole process", *(run.seconds for run in runs.values()), 100_000, None
    )


def dense_case(n_rows, width, n_classes, size):
    X, y = make_numbers(n_rows, width, n_classes)
    classes = np.arange(n_classes)

    def learn(kind):
        model = kind()
        for first in range(0, n_rows, size):
            model.partial_fit(X[first : first + size], y[first : first + size], classes)
        return model

    model, peer, asked = learn(NaiveBayes), learn(GaussianNB), X[: 2_000_000 // width]
    same = agreement(model.predict(asked), peer.predict(asked), 0.999)
    case = f"{width} columns, {n_classes} classes"
    ours, theirs = partial(learn, NaiveBayes), partial(learn, GaussianNB)
    compare(f"{case}: partial_fit by {size:,}", ours, theirs, n_rows, same)
    if size >= 10_000:
        ours, theirs = partial(model.predict_proba, asked), partial(peer.predict_proba, asked)
        compare(f"{case}: predict_proba", ours, theirs, len(asked), same)


def dense():
    print("\nAgainst GaussianNB, per row")
    print_header(*TITLES)
    dense_case(1_000_000, 4, 2, 100_000)
    dense_case(500_000, 32, 2, 10_000)
    dense_case(100_000, 32, 10, 1_000)
    dense_case(5_000, 32, 2, 10)
    dense_case(30_000, 784, 10, 10_000)


def rows_case(case, X, y, make_ours, make_theirs):
    def learn(make):
        model = make()
        deque(map(model.learn_one, X, y), 0)
        return model

    def predict(model):
        return list(map(model.predict_proba_one, X[:2000]))

    def both(make):
        model = make()
        for row, label in zip(X[:5000], y, strict=False):
            model.predict_one(row)
            model.learn_one(row, label)

    model, peer = learn(make_ours), learn(make_theirs)
    same = agreement(*([each.predict_one(row) for row in X[:500]] for each in (model, peer)), 0.98)
    compare(
        f"{case}: learn_one", partial(learn, make_ours), partial(learn, make_theirs), len(X), same
    )
    compare(
        f"{case}: predict_proba_one", partial(predict, model), partial(predict, peer), 2000, same
    )
    compare(f"{case}: in turn", partial(both, make_ours), partial(both, make_theirs), 5000, same)


def rows():
    print("\nAgainst river, from an empty model, per row")
    print_header(*TITLES)
    for width in 8, 50:
        X, y = make_numbers(800_000 // width, width, 2)
        names = [f"x{j}" for j in range(width)]
        X = [dict(zip(names, row, strict=True)) for row in X.tolist()]
        rows_case(f"{width} numbers", X, y.tolist(), NaiveBayes, river.GaussianNB)
    X, y = make_texts(20_000, 15, 2)
    peer = partial(river.MultinomialNB, alpha=0.1)
    rows_case(
        "15 words", X, y.tolist(), NaiveBayes, lambda: feature_extraction.BagOfWords() | peer()
    )
    counts = [dict(Counter(row.split())) for row in X]
    rows_case(
        "word counts", counts, y.tolist(), partial(NaiveBayes, likelihood="multinomial"), peer
    )


CASES = {"text": text, "dense": dense, "rows": rows}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name]()
