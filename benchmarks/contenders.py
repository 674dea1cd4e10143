"""The Python calls that `overview` times.

A contender is a function. It takes a `Data`, imports and prepares what it needs, and returns the
call to time.
"""

import io
import sys
from collections import deque
from functools import partial
from importlib import import_module
from pathlib import Path

LABEL, SMALL = "_label", 2000
VW_FLAGS = "-b 22 --loss_function logistic"
RANK_FLAGS = "-q ui --rank 16 -l 0.05 --power_t 0.2 -b 18"


class Data:
    def __init__(self, path, is_piped=False):
        self.path, self._is_piped = Path(path), is_piped

    def source(self):
        return io.BytesIO(sys.stdin.buffer.read()) if self._is_piped else str(self.path)

    def frame(self):
        import pandas

        return pandas.read_csv(self.source(), engine="pyarrow")

    def lines(self):
        return self.path.with_suffix(".vw").read_text().splitlines()


# Readings: each gives the arguments of a method.


def table(data):
    X = data.frame()
    return X, X.pop(LABEL).to_numpy()


def matrix(data):
    X, y = table(data)
    return X.to_numpy().copy(), y


def dicts(data):
    X, y = table(data)
    return X.to_dict("records"), (y > 0).tolist()


def rated_dicts(data):
    X, y = table(data)
    return X.to_dict("records"), y.tolist()


def points(data):
    return matrix(data)[:1]


def point_dicts(data):
    return dicts(data)[:1]


def texts(data):
    X, y = table(data)
    return X["body"].tolist(), y.tolist()


def values(data):
    return [data.frame()["y"].to_numpy()]


def value_list(data):
    return [values(data)[0].tolist()]


def log(data):
    return [data.frame()]


def imported(where):
    module, name = where.rsplit(".", 1)
    return getattr(import_module(module), name)


def each(call, *columns):
    return lambda: deque(map(call, *columns), maxlen=0)


def calling(where, method, reading, *args, **params):
    """A method of the estimator at `where`. One that predicts first learns a few rows."""

    def contender(data):
        model, given = imported(where)(*args, **params), reading(data)
        if method.startswith("predict"):
            model.fit(*(part[:SMALL] for part in given))
            given = given[:1]
        call = getattr(model, method)
        return each(call, *given) if method.endswith("_one") else lambda: call(*given)

    return contender


def our_vw(method):
    return calling("streamlearn.vw.estimator.VWModel", method, lambda d: [d.lines()], VW_FLAGS)


def workspace(data, flags=VW_FLAGS):
    from vowpalwabbit import Workspace

    return each(Workspace(f"--quiet {flags}").learn, data.lines())


def ftrl(data, predicts=False):
    import datatable
    from datatable.models import Ftrl

    source = data.source()
    frame = datatable.fread(source if isinstance(source, str) else source.getvalue())
    model, X, y = Ftrl(nbins=2**22, model_type="binomial"), frame[:, 1:], frame[:, 0]
    if not predicts:
        return lambda: model.fit(X, y)
    model.fit(X[:SMALL, :], y[:SMALL, :])
    return lambda: model.predict(X)


def river_predicting(data):
    from river.linear_model import LogisticRegression

    model, (rows, y) = LogisticRegression(), dicts(data)
    rows = [dict((k + v, 1) if k[0] == "c" else (k, v) for k, v in x.items()) for x in rows]
    each(model.learn_one, rows[:SMALL], y)()
    return each(model.predict_proba_one, rows)


def hashed_bayes(data):
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.naive_bayes import MultinomialNB

    words, (X, y) = HashingVectorizer(n_features=2**18, alternate_sign=False), texts(data)
    return lambda: MultinomialNB().fit(words.transform(X), y)


def river_bayes(data):
    from river.feature_extraction import BagOfWords
    from river.naive_bayes import MultinomialNB

    return each((BagOfWords() | MultinomialNB()).learn_one, *texts(data))


def network_rows(data):
    from sklearn.neural_network import MLPClassifier

    model, (X, y) = MLPClassifier([64]), matrix(data)
    return each(lambda x, label: model.partial_fit(x[None], [label], classes=[-1, 1]), X, y)


def scoring(where, method):
    """Fit a detector of anomalies to the rows, and score them."""

    def contender(data):
        model, [X] = imported(where)(), points(data)
        return lambda: getattr(model.fit(X), method)(X)

    return contender


def forecasting(where, method):
    """Fit and forecast, since our `fit` leaves its work until a result is wanted."""

    def contender(data):
        model, [y] = imported(where)(), values(data)
        return lambda: getattr(model.fit(y), method)(10)

    return contender


def searching(is_ours):
    """The ten nearest rows to each of those of the small input."""

    def contender(data):
        sources = data, Data(data.path.with_stem(f"numbers-{SMALL}"))
        rows, queries = (points(source)[0].astype("float32") for source in sources)
        if is_ours:
            return partial(imported("streamlearn.neighbors"), rows, queries)
        return partial(imported("faiss.knn"), queries, rows, 10)

    return contender


def our_describing(data):
    from streamlearn import describe

    frame = data.frame()
    return lambda: describe(frame)


def pandas_describing(data):
    frame = data.frame()
    return lambda: frame.describe(include="all")


def baskets(data):
    source = data.source()
    text = Path(source).read_text() if isinstance(source, str) else source.getvalue().decode()
    return [line.split(",") for line in text.splitlines()]


def our_rules(data):
    from streamlearn import rules

    given = baskets(data)
    return lambda: list(rules(given, 0.005, 0.5))


def pyfim(data):
    from fim import eclat

    given = baskets(data)
    return lambda: eclat(given, "r", supp=0.5, conf=50, zmax=10, report="scl", mode="o")
