"""L-BFGS, Newton's method and the lasso path, against finite differences and other libraries."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor, Ridge

import streamlearn as sl
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.models.linear.sgd.engine import Engine, Settings
from streamlearn.models.linear.solvers.design import Design, Problem
from tests.common import oracle
from tests.common.command import run

PLAIN = {"optimizer": "lbfgs", "encoding": "plain"}


def made_up(n=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(1990, 8, n), "b": rng.exponential(1e-3, n)})
    frame["c"] = rng.choice(["red", "green", "blue"], n)
    score = (frame.a - 1990) / 16 - 500 * frame.b + (frame.c == "red")
    labels = {
        "squared": 50 * (score + rng.normal(size=n)) + 1e4,
        "logistic": (score + rng.logistic(size=n) > 0).astype(int),
        "poisson": rng.poisson(3 * np.exp(score)),
    }
    return frame, labels


def estimator(loss, **params):
    return (sl.LinearClassifier if loss == "logistic" else sl.LinearRegressor)(loss=loss, **params)


def coefficients(model):
    table = model.summary_.exact.coefficients
    return dict(zip(table["term"], table["coefficient"], strict=True))


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_derivatives_match_finite_differences(loss, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.choice([-1, 0.5, 1], 200) + (loss == "poisson")
    lines = [
        f"{y} {rng.random():.2f} 0.1 |a x{rng.integers(3)} z:{rng.normal():.3f} "
        f"|b u{rng.integers(3)} u{rng.integers(3)}\n"
        for y in labels
    ]
    (tmp_path / "rows.vw").write_text("".join(lines))
    engine = Engine(Settings(terms=("ab",)))
    with open(tmp_path / "design", "w+b") as file:
        design = Design(18, file, threads=1)
        for batch in TextReader(TextOptions(), 1).batches([str(tmp_path / "rows.vw")]):
            batch.hold_out(7, 0)
            design.append(batch, engine.crossing(batch))
        design.finish()
        assert design.width == 4 + 3 + 12 + 1
        problem, weights = Problem(loss, holdout_fold=1), rng.normal(0, 0.2, design.width)
        sums, steps = design.sums(problem, weights, 2), 1e-5 * np.eye(design.width)
        pairs = [[design.sums(problem, weights + sign * h) for sign in (1, -1)] for h in steps]
        assert_allclose(sums.gradient, [(a.loss - b.loss) / 2e-5 for a, b in pairs], atol=1e-5)
        hessian = np.array([(a.gradient - b.gradient) / 2e-5 for a, b in pairs])
        assert_allclose(sums.curvature, np.tril(hessian), atol=1e-5)


@pytest.mark.parametrize("optimizer", ["newton", "lbfgs"])
@pytest.mark.parametrize(
    ("name", "label", "published"),
    [
        ("ex1data1", 2, [-3.895781, 1.193034]),
        ("ex1data2", 3, [340412.6596, 110631.0503, -6649.4743]),
        ("ex2data1", 3, [-25.1613335, 0.2062317, 0.2014716]),
    ],
)
def test_published_coefficients(shared, in_tmp, optimizer, name, label, published):
    path = shared / "data" / f"{name}.txt"
    options = ["--optimizer", optimizer, "--encoding", "plain", "--coefficients", "-"]
    table = run("train", path, "--label", label, *options, "-o", "m.sl").stdout
    found = np.array([float(row["coefficient"]) for row in csv.DictReader(io.StringIO(table))])
    if name == "ex1data2":  # published for standardised inputs
        X = np.loadtxt(path, delimiter=",")[:, :2]
        found = [found[0] + X.mean(axis=0) @ found[1:], *(found[1:] * X.std(axis=0, ddof=1))]
    assert_allclose(found, published, rtol=1e-6)


@pytest.mark.parametrize("optimizer", ["newton", "lbfgs"])
def test_spambase(shared, optimizer):
    rows = np.loadtxt(shared / "data/spambase.data", delimiter=",")
    X, y, held = rows[:, :-1], rows[:, -1].astype(int), np.arange(len(rows)) % 5 == 4
    model = sl.LinearClassifier(optimizer=optimizer, encoding="plain")
    assert (model.fit(X[~held], y[~held]).predict(X[held]) == y[held]).sum() == 850


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_the_regression_table_is_that_of_statsmodels(loss, weighted):
    frame, labels = made_up()
    weights = 1 + np.arange(len(frame)) % 3 * weighted
    model = estimator(loss, optimizer="newton", cross=["b:c"])
    model.fit(frame, labels[loss], sample_weight=weights)
    data, formula = frame.assign(y=labels[loss]), "y ~ a + b * c"
    if loss == "squared":
        peer = smf.wls(formula, data, weights=weights).fit()
    else:
        family = sm.families.Binomial() if loss == "logistic" else sm.families.Poisson()
        peer = smf.glm(formula, data, family=family, freq_weights=weights).fit(tol=1e-12)
    exact = model.summary_.exact
    table = pd.DataFrame(exact.coefficients).set_index("term")
    assert list(table.index[:5]) == ["(intercept)", "a", "b", "c=green", "c=red"]
    order = ["Intercept", "a", "b", "c[T.green]", "c[T.red]", "b:c[T.green]", "b:c[T.red]"]
    expected = pd.concat(
        [peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()], axis=1
    )
    assert_allclose(table, expected.loc[order], rtol=5e-5)  # a tiny p magnifies float32 rounding
    assert_allclose(table.std_error, peer.bse[order], rtol=1e-6)
    assert_allclose(exact.statistics["deviance"], getattr(peer, "deviance", None) or peer.ssr, 1e-6)
    predicted = model.predict_proba(frame)[:, 1] if loss == "logistic" else model.predict(frame)
    assert_allclose(predicted, peer.fittedvalues, rtol=1e-5)


def test_a_missing_number_has_a_term_of_its_own():
    frame, labels = made_up()
    frame.loc[::9, "a"] = np.nan
    model = sl.LinearRegressor(optimizer="newton").fit(frame[["a"]], labels["squared"])
    X = sm.add_constant(np.c_[frame.a.fillna(frame.a.mean()), frame.a.isna()])
    assert_allclose(
        [*coefficients(model).values()], sm.OLS(labels["squared"], X).fit().params, 1e-5
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f, y: f.assign(d=f.a - 1e3 * f.b), "'d' is a linear combination of 'a', 'b', so"),
        (lambda f, y: f.assign(d=0.1), "collinear: 'd' never varies"),
        (lambda f, y: f.assign(d=y + f.b), "separable: .*'d'"),
        (lambda f, y: f.assign(c=f.c.mask((y == 1) & (f.a > 2000), "x")), "separable: 'c=x' can"),
        (lambda f, y: f.assign(c=f.c.mask((y == 1) & (f.a > 2000), "a")), "separable: .*'c=red'"),
    ],
)
def test_collinear_and_separable_data_are_named(change, message):
    frame, labels = made_up()
    y = labels["logistic"]
    with pytest.raises(DataError, match=message):
        sl.LinearClassifier(optimizer="newton").fit(change(frame, y), y)


def test_lbfgs_warns_of_separable_classes():
    with pytest.warns(RuntimeWarning, match="separable"):
        sl.LinearClassifier(**PLAIN).fit(np.arange(10.0)[:, None] / 3, np.arange(10) > 4)


@pytest.mark.parametrize(("l1", "l2"), [(0.5, 0), (0.02, 0), (0.1, 0.3), (0, 2)])
def test_penalised_least_squares_matches_scikit_learn(l1, l2):
    rng = np.random.default_rng(1)
    X = (rng.normal(size=(300, 30)) + rng.normal(size=(300, 1)) + 3) * rng.lognormal(size=30)
    y = X[:, :5] @ rng.normal(size=5) + rng.normal(size=300) + 40
    model = sl.LinearRegressor(**PLAIN, l1=l1, l2=l2).fit(X, y)
    peer = ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-12, max_iter=10**5)
    w = (peer if l1 else Ridge(l2 * len(y))).fit(X, y).coef_
    objective = np.var(X @ w - y) / 2 + l1 * abs(w).sum() + l2 * w @ w / 2
    assert model.summary_.exact.statistics["objective"] == pytest.approx(objective, rel=1e-6)
    assert_allclose([coefficients(model).get(str(k), 0) for k in range(30)], w, atol=1e-4)
    assert model.summary_.exact.statistics["features"] == np.count_nonzero(w)


def test_penalised_counts_and_weighted_classes_match_scikit_learn():
    rng = np.random.default_rng(2)
    X = rng.normal(1, [1, 2, 0.5], (300, 3))
    counts = rng.poisson(np.exp(1 + X @ [0.3, 0.1, -0.5]))
    ours = sl.LinearRegressor(**PLAIN, loss="poisson", l2=0.5).fit(X, counts)
    assert_allclose(
        ours.predict(X), PoissonRegressor(alpha=0.5, tol=1e-9).fit(X, counts).predict(X), 1e-4
    )
    y, weights = np.minimum(counts, 3), np.where(counts == 0, 4.0, 1)
    ours = sl.LinearClassifier(**PLAIN, l2=1 / weights.sum(), class_weight={0: 4}).fit(X, y)
    theirs = LogisticRegression(tol=1e-9).fit(X, y, weights)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)


@pytest.fixture(scope="module")
def messages(shared):
    lines = (shared / "data/sms_spam.tsv").read_text("utf-8").splitlines()[:2000]
    labels, texts = zip(*(line.split("\t") for line in lines), strict=True)
    texts = [" ".join(re.findall("[a-z]+", text.lower())) for text in texts]
    return pd.DataFrame({"body": texts}), np.array(labels)


def test_the_lasso_path_picks_few_words_at_scikit_learns_optimum(messages):
    frame, y = messages
    model = sl.LinearClassifier(**PLAIN, l1="cv", text=["body"]).fit(frame, y)
    exact = model.summary_.exact
    l1, path = exact.statistics["l1"], pd.DataFrame(exact.path)
    least = path.loc[path.loss.idxmin()]
    assert l1 == path.penalty[path.loss <= least.loss + least.std_error].max()
    assert path.features[0] < 2
    assert exact.statistics["features"] < 200
    assert all(coefficients(model)[f"body:{word}"] > 0 for word in ("txt", "claim", "call"))

    X = CountVectorizer(token_pattern="[a-z]+").fit_transform(frame.body)
    peer = LogisticRegression(C=1 / (l1 * len(y)), l1_ratio=1, solver="liblinear", tol=1e-7)
    peer.set_params(intercept_scaling=1e3, max_iter=1000).fit(X, y)  # so that it goes unpenalised
    losses = np.logaddexp(0, np.where(y == "spam", -1, 1) * peer.decision_function(X))
    objective = losses.mean() + l1 * abs(peer.coef_).sum()
    assert exact.statistics["objective"] == pytest.approx(objective, rel=1e-5)


def test_without_a_penalty_one_is_chosen_and_the_model_is_saved(messages, tmp_path):
    frame, y = messages
    sl.LinearClassifier(optimizer="lbfgs").fit(frame[:1500], y[:1500]).save(tmp_path / "m.sl")
    online = sl.LinearClassifier().fit(frame[:1500], y[:1500])
    held, truth = frame[1500:], (y[1500:] == "spam").astype(int)
    ours, theirs = (
        -np.log(model.predict_proba(held)[np.arange(500), truth]).mean()
        for model in (sl.load(tmp_path / "m.sl"), online)
    )
    assert ours < 1.1 * theirs


def test_threads_and_pipes_do_not_change_the_model(in_tmp):
    frame, labels = made_up(60_000)
    frame.assign(y=labels["logistic"]).to_csv("rows.csv", index=False)
    options = ["--label", "y", "--optimizer", "lbfgs", "--l1", "1e-4", "--encoding", "plain"]
    tables = [run("train", "rows.csv", *options, "--threads", n, "-o", n).stdout for n in (1, 3)]
    assert (in_tmp / "1").read_bytes() == (in_tmp / "3").read_bytes()
    piped = run("train", "-", *options, "-o", "m", stdin=(in_tmp / "rows.csv").read_bytes()).stdout
    numbers = [[float(line.split()[-1]) for line in t.splitlines()[1:]] for t in (tables[0], piped)]
    assert_allclose(*numbers, rtol=1e-4)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"encoding": "utf-8"}, "the charset option"),
        ({"l1": "cv"}, "cv needs optimizer='lbfgs'"),
        ({"optimizer": "lbfgs", "l2": -1}, "from 0"),
        ({"optimizer": "lbfgs", "loss": "hinge"}, "smooth loss"),
        ({"optimizer": "newton", "l2": 1}, "standard errors do not hold"),
        ({"optimizer": "newton", "text": ["c"]}, "'c' is text"),
        ({"optimizer": "newton", "bits": 1}, "share a slot"),
        ({"optimizer": "newton", "categorical": ["a"]}, "1,000 terms; 'a' has the most"),
    ],
)
def test_settings_that_cannot_work_are_refused(params, message):
    frame, labels = made_up(1200)
    with pytest.raises(SettingsError, match=message):
        sl.LinearClassifier(**params).fit(frame, labels["logistic"])


def test_an_exact_model_refuses_to_learn_row_by_row():
    frame, labels = made_up()
    fitted = sl.LinearRegressor(optimizer="newton").fit(frame, labels["squared"])
    for model in fitted, sl.LinearRegressor(optimizer="lbfgs"):
        with pytest.raises(SettingsError, match="all the rows"):
            model.partial_fit(frame, labels["squared"])
        with pytest.raises(SettingsError, match="all the rows"):
            model.learn_one({"a": 1990.0, "b": 0.0, "c": "red"}, 1.0)


@pytest.mark.parametrize(
    "flags",
    [
        "--loss_function logistic -q ab",
        "--loss_function logistic --no_bias_regularization",
        "--min_prediction -9 --max_prediction 9",
    ],
)
def test_bfgs_reaches_the_optimum_of_vowpal_wabbit(in_tmp, flags):
    rng = np.random.default_rng(0)
    x, u = rng.normal(size=300), rng.integers(4, size=300)
    y = np.sign(x + u / 2 + rng.logistic(size=300))
    rows = (f"{y[i]} {1 + i % 2} |a x:{x[i]:.3f} |b u{u[i]}\n" for i in range(300))
    (in_tmp / "rows.vw").write_text("".join(rows))
    flags = f"-d rows.vw --bfgs --l2 5 --passes 100 --holdout_off --termination 1e-9 {flags}"
    found = []
    for name, program in {"ours": oracle.ours, "theirs": oracle.theirs}.items():
        program(f"{flags} --cache_file {name}.cache --predict_only_model -f {name}")
        found.append(oracle.predictions(program, f"--predict_only_model -t -i {name} -d rows.vw"))
    assert oracle.deviation(*found) < 5e-3  # VW's single precision stops it short


def test_bfgs_keeps_the_step_with_the_best_holdout(shared, in_tmp):
    path = shared / "data/rcv1_small.vw.gz"
    log = oracle.ours(f"-d {path} --bfgs --passes 50 --loss_function logistic")
    held = [float(loss) for loss in re.findall(r"(?m)^ +\d+ +\S+ +(\S+)$", log)]
    assert min(held) < held[-1]
    assert len(held) < 50
    assert float(oracle.summary(log)["average loss"][:-2]) == pytest.approx(min(held), abs=1e-5)
