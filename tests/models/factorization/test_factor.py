"""Factorisation machines: the arithmetic, and the accuracy of the defaults."""

import json
import math
import statistics

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import wrightomega

import streamlearn as sl
from benchmarks import shapes
from streamlearn._core.fm import HEAD
from streamlearn.cli import _dispatch as main
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.batch_arrays import hashes_of, rows_of
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.models.factorization.engine import FactorEngine
from streamlearn.models.linear.sgd.engine import Settings
from tests.common.command import run


def planted(n_rows, n_users=400, n_items=300, rank=4, seed=0):
    """Users, items, and scores whose low-rank part has a variance of 1."""
    rng = np.random.default_rng(seed)
    users, items = rng.integers(n_users, size=n_rows), rng.integers(n_items, size=n_rows)
    tastes, traits = rng.normal(size=(n_users, rank + 1)), rng.normal(size=(n_items, rank + 1))
    scores = (tastes[users, 1:] * traits[items, 1:]).sum(axis=1) / rank**0.5
    scores += 0.4 * (tastes[users, 0] + traits[items, 0])
    return pd.DataFrame({"a": users, "b": items}), scores, rng


def held_out_loss(model, X, y):
    tested = np.arange(len(y)) % 5 == 4
    model.fit(X[~tested], y[~tested])
    figures = sl.evaluate(model, X[tested], y[tested])
    return figures.get("rmse") or figures["log_loss"]


def lines(n_rows, seed=0):
    """Rows of unlike lengths, with repeats, values of any scale, and weights."""
    rng = np.random.default_rng(seed)
    for row in range(n_rows):
        names = rng.integers(40, size=700 if row == 50 else rng.integers(1, 7))
        cells = [
            f"f{k}:{rng.normal() * 10.0 ** (k % 5 - 2):.4g}" if k % 2 else f"f{k}" for k in names
        ]
        yield f"{rng.choice([-1, 1])} {rng.choice([0.5, 1, 3])} | {' '.join(cells)}\n"


def first_factors(seed, hash, rank):
    def draw(k):  # SplitMix64
        z = ((seed << 32 | hash) * 0xD1342543DE82EF95 + (k + 1) * 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return (z ^ z >> 31) >> 32

    return np.array([draw(k) for k in range(rank)], np.uint32).view(np.int32) * 0.15 / 2**31


def reference(rows, loss, rank, rate, l2, seed, caution):
    """The rule at the top of fm_rows.c, in doubles. The score sums every pair."""
    slots, intercept, squares, count, scores = {}, 0.0, 0.0, 0.0, []
    for y, e, features in rows:
        known = [(slots[h], np.clip(x / slots[h]["top"], -1, 1)) for h, x in features if h in slots]
        terms = np.array([slot["v"] * z for slot, z in known]).reshape(-1, rank)
        p = intercept + sum(slot["w"] * z for slot, z in known) + np.triu(terms @ terms.T, 1).sum()
        scores.append(p)
        S, slope = terms.sum(axis=0), 2 * (p - y) if loss == "squared" else -y / (1 + np.exp(y * p))
        squares, count, uses = squares + e * slope**2, count + e, []
        noise = squares / count
        for h, x in features:
            v = first_factors(seed, h, rank) / len(features) ** 0.5
            new = {"w": 0.0, "v": v, "top": 0.0, "G": 0.0, "n": 0.0}
            slot = slots.setdefault(h, new)
            slot["top"] = max(slot["top"], abs(x))
            z = x / slot["top"]
            slot["G"], slot["n"] = slot["G"] + e * (slope * z) ** 2, slot["n"] + e
            uses.append((slot, z, (slot["G"] + 10 * noise) ** -0.5))
        size, own = 1 + sum(z * z for _, z, _ in uses), (squares + 10 * noise) ** -0.5
        eta, reach = rate / size**0.5, (S @ S + (terms**2).sum()) / 2
        boost = 14 / (size * (reach + 0.5)) ** 0.5
        q = eta * (sum(r * z * z for _, z, r in uses) * (1 + boost * reach) + own)
        if loss == "squared":
            step = eta * (y - p) * -math.expm1(-2 * e * q) / q
        else:
            x = e * q + y * p + math.exp(y * p)
            step = eta * (y * (x - wrightomega(x).real) - p) / q
        intercept += step * own
        for slot, z, r in uses:
            decay = (l2 + caution * 0.025 * noise**0.5) * e * eta * boost * r * z * z
            decay += caution * e / (2 * (slot["n"] + 20))
            slot["w"] += step * r * z
            slot["v"] = slot["v"] / (1 + decay) + boost * step * r * z * (S - slot["v"] * z)
    return scores, slots


@pytest.mark.parametrize(("loss", "rank"), [("squared", 3), ("logistic", 16), ("squared", 40)])
@pytest.mark.parametrize("is_repeating", [False, True])
def test_the_kernel_follows_a_plain_loop(loss, rank, is_repeating):
    batch = TextReader(TextOptions()).parse("".join(lines(400)).encode()).batch
    _, sections, _, _, values = batch.arrays()
    starts = np.frombuffer(sections, np.uint32)[::2][1 : len(batch)]
    hashes, values = (np.split(a, starts) for a in (hashes_of(batch), np.frombuffer(values, "f4")))
    features = [
        list(zip(h.tolist(), x.tolist(), strict=True)) for h, x in zip(hashes, values, strict=True)
    ]
    rows = zip(
        *(rows_of(batch)[key].tolist() for key in ("label", "weight")), features, strict=True
    )
    caution = 1 if is_repeating else 0.1
    expected, slots = reference(rows, loss, rank, rate=0.3, l2=0.01, seed=7, caution=caution)

    engine = FactorEngine(Settings(bits=8, loss=loss, rate=0.3, l2=0.01), rank, seed=7)
    engine.learner.set_repeating(is_repeating)
    tolerance = 2e-5 if loss == "squared" else 2e-4  # of floats, over 400 updates
    assert_allclose(engine.learn(batch).raw, expected, tolerance, tolerance)
    factors = engine.learner.slots[1 : 1 + len(slots), HEAD : HEAD + rank]
    assert_allclose(factors, [slot["v"] for slot in slots.values()], atol=tolerance)


def test_every_cpu_path_saves_the_same_model(in_tmp):
    (in_tmp / "d.vw").write_text("".join(lines(1000)))
    for path in "baseline", "avx2", "avx512":
        words = f"train d.vw --model factor --rank 20 --passes 2 -o {path}.sl".split()
        run(*words, env={"STREAMLEARN_CPU": path})
    assert len({path.read_bytes() for path in in_tmp.glob("*.sl")}) == 1


def test_movielens_beats_tuned_vw_with_no_option_but_the_label(shared, in_tmp, capfd):
    ratings = pd.read_csv(shared / "data/movielens_small_ratings.csv.gz")
    tested, errors = np.arange(len(ratings)) % 5 == 4, []
    ratings[~tested].to_csv("train.csv", index=False)
    ratings[tested].to_csv("test.csv", index=False)
    for seed in range(5):
        main(f"train train.csv --label rating --model factor --seed {seed} -o m.sl".split())
        main(["evaluate", "m.sl", "test.csv", "--json"])
        errors.append(json.loads(capfd.readouterr().out)["rmse"])
    assert statistics.median(errors) <= 0.855


@pytest.mark.parametrize("noise", [0.3, 1])
def test_planted_factors_are_found_in_columns_of_plain_integers(noise):
    X, scores, rng = planted(40_000)
    model = sl.FactorRegressor()
    error = held_out_loss(model, X, 50 + 10 * (scores + noise * rng.normal(size=len(X))))
    assert model.schema_.names("categorical") == ["a", "b"]
    # Fitting 3,500 true parameters to 32,000 rows alone adds 6% to the noise.
    assert error < 10 * noise * 1.15


def test_clicks_gain_from_planted_factors():
    X, scores, rng = planted(50_000)
    y = 1.5 * scores - 1 + rng.logistic(size=len(X)) > 0
    linear = held_out_loss(sl.LinearClassifier(categorical=["a", "b"]), X, y)
    assert held_out_loss(sl.FactorClassifier(), X, y) < 0.9 * linear


def test_one_pass_finds_a_few_pairs_among_many_columns():
    table, truth = shapes.planted_pairs(np.random.default_rng(3), 250_000, most_ids=300)
    y, X = table["_label"].to_numpy(), table.drop("_label").to_pandas()
    linear, found = (
        held_out_loss(kind(passes=1), X, y) for kind in (sl.LinearClassifier, sl.FactorClassifier)
    )
    least = np.logaddexp(0, -y * truth)[4::5].mean()
    assert linear - found > 0.3 * (linear - least)


@pytest.mark.parametrize("seed", range(3))
def test_clicks_without_interactions_lose_nothing_to_the_linear_model(seed):
    X = shapes.clicks(np.random.default_rng(seed), 20_000).to_pandas()
    y, model = X.pop("_label").to_numpy(), sl.FactorClassifier()
    assert held_out_loss(model, X, y) < 1.005 * held_out_loss(sl.LinearClassifier(), X, y)


def test_whole_numbers_whose_order_matters_stay_quantities():
    X, scores, rng = planted(5000, 100, 100)
    X["age"], X["serial"] = rng.integers(18, 90, len(X)), rng.integers(10**9, size=len(X))
    model = sl.FactorRegressor(passes=1, numeric=["b"]).fit(X, scores + X["age"] / 50)
    assert model.schema_.names("numeric") == ["b", "age", "serial"]


def test_only_a_numbers_own_weight_extrapolates():
    x = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    model = sl.FactorRegressor().fit(x, 2 * x[:, 0] + x[:, 0] * x[:, 1])
    assert_allclose(model.predict([[0.5, -0.8], [10, 0.5]]), [0.6, 20 + 0.5], rtol=0.05)


def test_whole_stars_are_ratings_unless_classes_are_asked_for(in_tmp):
    X, scores, _ = planted(500, 20, 20)
    X.assign(stars=np.clip(np.rint(3 + scores), 1, 5).astype(int)).to_csv("d.csv", index=False)
    main(words := ["train", "d.csv", "--label", "stars", "--model", "factor", "-o", "m.sl"])
    assert type(sl.load("m.sl")) is sl.FactorRegressor
    with pytest.raises(DataError, match="two classes"):
        main([*words, "--task", "classify"])


def test_a_third_class_changes_nothing():
    model = sl.FactorClassifier().partial_fit([{"a": "x"}, {"a": "y"}], ["no", "yes"])
    before = model.predict_proba_one({"a": "x"})
    with pytest.raises(DataError, match="two classes"):
        model.learn_one({"a": "x"}, "maybe")
    assert model.predict_proba_one({"a": "x"}) == before


def test_a_full_table_goes_on_learning_and_is_saved_whole(in_tmp):
    model = sl.FactorClassifier(bits=6)
    model.partial_fit([{"user": k} for k in range(48)] * 20, [0, 1] * 480)
    model.partial_fit([{"user": "late"}, {"user": 0}] * 200, [1, 0] * 200)
    model.save("m.sl")
    rows = [{"user": name} for name in ("late", 0, "new")]
    assert_array_equal(sl.load("m.sl").predict_proba(rows), found := model.predict_proba(rows))
    assert found[0, 1] > 0.8 > 0.2 > found[1, 1]


def test_resuming_goes_on_as_an_unbroken_run_does(in_tmp):
    X, scores, _ = planted(3000, 30, 30)
    X.assign(y=scores).to_csv("d.csv", index=False)
    train = "train d.csv --no-shuffle --passes 1 --label y"
    main(f"{train.replace('d.csv', 'd.csv d.csv')} --model factor -o whole.sl".split())
    main(f"{train} --model factor --checkpoint-every 1000 -o half.sl".split())
    main(f"{train} --resume half.sl -o resumed.sl".split())
    assert_array_equal(sl.load("resumed.sl").predict(X), sl.load("whole.sl").predict(X))
    with pytest.raises(SettingsError, match="rank cannot change"):
        main(f"{train} --resume half.sl --rank 4 -o resumed.sl".split())


def test_what_does_not_apply_is_refused_with_the_reason(in_tmp):
    X, scores, _ = planted(200, 5, 5)
    X.assign(y=scores).to_csv("d.csv", index=False)
    main((train := "train d.csv --label y --model factor -o m.sl").split())
    for command, reason in {
        f"{train} --learners 2": "cannot be averaged",
        f"{train} --optimizer lbfgs": "not convex",
        f"{train} --cross a:b": "every pair",
        f"{train} --rank 0": "from 1 to 256",
        f"{train} --user a --item a": "different columns",
        f"{train} --item a --numeric a": "are names",
        "merge m.sl -o all.sl": "cannot be averaged",
        "recommend m.sl --user 1": "--user COLUMN and --item COLUMN",
    }.items():
        with pytest.raises(ValueError, match=reason):
            main(command.split())


def test_a_cluster_predicts_but_does_not_learn(client, in_tmp):
    X, scores, _ = planted(200, 5, 5)
    X.assign(y=scores).to_csv(path := in_tmp / "d.csv", index=False)
    with pytest.raises(SettingsError, match="cannot be averaged"):
        sl.FactorRegressor().fit(path, label="y", client=client)
    model = sl.FactorRegressor().fit(path, label="y")
    expected = sl.evaluate(model, path)["rmse"]
    assert sl.evaluate(model, path, client=client)["rmse"] == pytest.approx(expected)


@pytest.mark.parametrize("as_dates", [False, True])
def test_a_time_that_tells_the_user_is_left_out(as_dates):
    X, y, rng = planted(4000, 60, 60)
    sittings, releases = rng.integers(10**9, 15 * 10**8, (2, 60))
    X = X.set_axis(["user", "film"], axis=1)
    X["timestamp"] = sittings[X["user"]] + rng.integers(10**6, size=len(X))
    X["release_date"] = pd.to_datetime(releases[X["film"]], unit="s")
    if as_dates:
        X["timestamp"] = pd.to_datetime(X["timestamp"], unit="s")
    model = sl.FactorRegressor(passes=1).fit(X, y)
    assert model.schema_.names("ignored") == ["timestamp"]
    model.set_params(**{"date" if as_dates else "numeric": ["timestamp"]}).fit(X, y)
    assert not model.schema_.names("ignored")


def test_a_trend_stops_where_the_training_times_do():
    X, scores, _ = planted(4000, 60, 60)
    X["timestamp"], trend = np.arange(len(X)) + 17 * 10**8, np.linspace(-1, 1, len(X))
    model = sl.FactorRegressor().fit(X, scores + trend)
    for now in X["timestamp"].max(), 18 * 10**8:
        assert np.mean(model.predict(X.assign(timestamp=now)) - scores) == pytest.approx(1, abs=0.1)


def test_users_whom_the_sample_shows_once_are_still_names():
    X, y, _ = planted(200, 5, 5)
    X = pd.DataFrame({"user": [f"u{k}x" for k in range(200)], "film": X["b"]})
    assert sl.FactorRegressor(passes=1).fit(X, y).schema_.names("categorical") == ["user", "film"]


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_unit_of_the_weights_does_not_matter(unit, in_tmp):
    X, y, rng = planted(2000, 30, 30)
    weights, found = rng.integers(1, 4, len(X)), []
    for scale in 1, unit:
        sl.FactorRegressor(passes=3).fit(X, y, sample_weight=scale * weights).save("m.sl")
        (model := sl.load("m.sl")).learn_one({"a": 1, "b": 2}, 3, scale)
        found.append(model.predict(X))
    assert_allclose(*found, atol=1e-4)
