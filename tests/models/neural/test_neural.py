"""Neural networks: the arithmetic, and the accuracy of the defaults."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import streamlearn as sl
from benchmarks import shapes
from streamlearn._core.fm import HEAD
from streamlearn.cli import _dispatch as main
from streamlearn.io.batch_arrays import hashes_of, rows_of
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.models.neural.engine import NeuralEngine, Shape
from tests.common.command import run

UNITS, WIDTH, FIELDS = 20, 32, 3
# The namespace d comes too late for a field of its own, so it shares that of a.
ROW = "|a x:0.5 y:-0.8 |b z |c u:0.3 v |d w:-0.6"
FIELD_OF = np.array([0, 0, 1, 2, 2, 0])


def parsed(*lines):
    return TextReader(TextOptions()).parse("".join(f"{x}\n" for x in lines).encode()).batch


def random_network(loss, outputs, rank):
    """An engine that knows the features of ROW, with all weights drawn at random; and views of
    those weights, without their padding."""
    settings = Settings(bits=8, outputs=outputs, loss=loss, softmax=True, rate=0.1)
    engine = NeuralEngine(settings, Shape(UNITS, 3, rank, FIELDS, 100), 0, 1)
    engine.learn(parsed(*[f"{1 + (loss == 'poisson')} |a x y |b z |c u v |d w"] * 6))
    assert_array_equal(engine.learner.slots[1:7, 0].view("u4"), hashes_of(parsed(ROW)))
    arrays, slots, step = engine.learner.arrays, engine.learner.slots[1:7], rank + -rank % 8
    factors = arrays["embeddings"][1:7, WIDTH : WIDTH + FIELDS * step]
    weights = {
        "linear": slots[:, HEAD : HEAD + outputs] if outputs > 1 else slots[:, 1:2],
        "embeddings": arrays["embeddings"][1:7, :UNITS],
        "factors": factors.reshape(6, FIELDS, step)[:, :, :rank],
        "biases": arrays["biases"][:, :UNITS],
        "hidden": arrays["hidden"][:, :UNITS, :UNITS],
        "output": arrays["output"][:, :UNITS],
        "pairs": arrays["output"][:, WIDTH : WIDTH + 3],
        "intercepts": arrays["intercepts"],
    }
    rng = np.random.default_rng(0)
    for array in weights.values():
        array[...] = rng.normal(0, 0.25, array.shape)
    return engine, weights


def plain_scores(w):
    """The formula of network.h for ROW, feature by feature."""
    z = np.array([0.5, -0.8, 1, 0.3, 1, -0.6])
    h = np.maximum(w["biases"][0] + z @ w["embeddings"], 0)
    for bias, matrix in zip(w["biases"][1:], w["hidden"], strict=True):
        h = np.maximum(bias + h @ matrix, 0)
    scores = w["intercepts"] + z @ w["linear"] + w["output"] @ h
    for i, f in enumerate(FIELD_OF):
        for j, g in enumerate(FIELD_OF):
            if f < g:
                product = z[i] * z[j] * w["factors"][i, g] @ w["factors"][j, f]
                scores = scores + w["pairs"][:, g * (g - 1) // 2 + f] * product
    return scores


LOSSES = {  # the outputs, a label, and the loss of the scores
    "squared": (1, 3, lambda s: (s[0] - 3) ** 2),
    "poisson": (1, 9, lambda s: np.exp(s[0]) - 9 * s[0]),
    "logistic": (1, -1, lambda s: np.logaddexp(0, s[0])),
    "logistic of many": (19, 2, lambda s: logsumexp(s) - s[2]),
    "hinge of many": (4, 2, lambda s: 1 - s[2] + np.delete(s, 2).max()),
}


@pytest.mark.parametrize(("name", "rank"), list(zip(LOSSES, [3, 8, 12, 8, 2], strict=True)))
def test_gradients_match_finite_differences(name, rank):
    outputs, label, loss = LOSSES[name]
    engine, weights = random_network(name.split()[0], outputs, rank)
    before = {key: array.astype(float) for key, array in weights.items()}
    assert_allclose(engine.score(parsed(ROW)).raw, plain_scores(before), atol=1e-5)

    def slope(array, index):
        losses, value = [], array[index]
        for array[index] in value + 1e-6, value - 1e-6:
            losses.append(loss(plain_scores(before)))
        array[index] = value
        return (losses[0] - losses[1]) / 2e-6

    batch = parsed(ROW)
    rows_of(batch)["label"] = label
    engine.learn(batch)
    # A feature's weights have a rate and a decay of their own. All the layers share one rate.
    blocks = [[(key, i)] for key in ("linear", "embeddings", "factors") for i in range(6)]
    blocks += [[(key, ...) for key in ("biases", "hidden", "output", "pairs")]]
    for block in [*blocks, [("intercepts", ...)]]:
        old = np.concatenate([before[key][at].ravel() for key, at in block])
        moved = np.concatenate([weights[key][at].ravel() for key, at in block]) - old
        parts = [before[key][at] for key, at in block]
        gradient = np.array([slope(part, i) for part in parts for i in np.ndindex(part.shape)])
        causes = np.c_[-gradient, -old * (block[0][0] in ("embeddings", "factors"))]
        rate_and_decay = np.linalg.lstsq(causes, moved)[0]
        assert rate_and_decay[0] > 0, block
        assert np.abs(moved).max() > 1e-5
        assert_allclose(moved, causes @ rate_and_decay, 1e-3, 1e-7, err_msg=str(block))


def test_every_cpu_path_and_number_of_threads_saves_the_same_model(in_tmp):
    table = shapes.clicks(np.random.default_rng(0), 6000).to_pandas()
    table.assign(_label=table["_label"] + table["n0"] % 2).to_csv("d.csv", index=False)
    # Steps of this size are shared among threads.
    words = "train d.csv --label _label --task classify --model neural --units 200 --rank 24"
    words += " --passes 1 --batch-size 512 --dropout 0.1 --no-names"
    for threads, path in enumerate(["avx2", "avx512", "baseline"], 1):
        run(*words.split(), "--threads", threads, "-o", f"{path}.sl", env={"STREAMLEARN_CPU": path})
    assert len({path.read_bytes() for path in in_tmp.glob("*.sl")}) == 1


def held_out(model, X, y):
    tested = np.arange(len(y)) % 5 == 4
    return sl.evaluate(model.fit(X[~tested], y[~tested]), X[tested], y[tested])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_planted_pairs_are_found(method):
    table, scores = shapes.planted_pairs(np.random.default_rng(0), 200_000, most_ids=200)
    X, y = table.drop("_label"), table["_label"].to_numpy()
    least = np.logaddexp(0, -y * scores)[-20_000:].mean()
    gaps = []
    for model in sl.LinearClassifier(passes=1), sl.NeuralClassifier(passes=1):
        getattr(model, method)(X[:-20_000], y[:-20_000])
        gaps.append(sl.evaluate(model, X[-20_000:], y[-20_000:])["log_loss"] - least)
    assert gaps[1] < gaps[0] / 3  # a field-aware machine leaves about a third


def test_clicks_without_interactions_lose_little_to_the_linear_model():
    X = shapes.clicks(np.random.default_rng(0), 20_000).to_pandas()
    y = X.pop("_label").to_numpy()
    ours, linear = (held_out(m, X, y) for m in (sl.NeuralClassifier(), sl.LinearClassifier()))
    assert ours["log_loss"] < 1.01 * linear["log_loss"]


def test_digits(shared):
    table = pd.read_csv(shared / "data/mnist_5k.csv.gz", header=None).to_numpy()
    assert held_out(sl.NeuralClassifier(), table[:, :-1], table[:, -1])["accuracy"] >= 0.94


def test_a_curved_surface_is_fitted_nearly_down_to_its_noise():
    from sklearn.datasets import make_friedman1

    X, y = make_friedman1(10_000, noise=1, random_state=1)
    assert held_out(sl.NeuralRegressor(), X, y)["rmse"] < 1.15  # a linear model has 2.6


def test_a_late_class_leaves_the_odds_of_the_others_as_they_were():
    rows = [{"a": f"a{i % 3}", "b": f"b{i % 4}", "c": f"c{i % 7}"} for i in range(300)]
    model = sl.NeuralClassifier().partial_fit(rows, [int(i % 3 == i % 4) for i in range(300)])
    before = model.predict_proba(rows)
    model.partial_fit(rows[:1], [1], classes=[2, 3], sample_weight=[1e-9])
    after = model.predict_proba(rows)
    assert_allclose(after[:, 1] / after[:, 0], before[:, 1] / before[:, 0], rtol=1e-4)
    assert after[:, 2:].max() < 0.05


def test_embeddings_go_to_common_features_and_full_tables_go_on_learning(in_tmp):
    model = sl.NeuralClassifier(embeddings=30, bits=10)
    rare = [{"user": f"u{k // 5}", "ad": "a0"} for k in range(5000)]
    model.partial_fit(rare, [0, 1] * 2500)
    late = [{"user": f"new{k % 2}", "ad": f"new{k // 2 % 2}"} for k in range(4)]
    model.partial_fit(late * 1000, [0, 1, 1, 0] * 1000).save("m.sl")
    assert model.predict(late).tolist() == [0, 1, 1, 0]  # which no linear part could
    assert_array_equal(sl.load("m.sl").predict_proba(late), model.predict_proba(late))


def test_what_does_not_apply_is_refused_with_the_reason(in_tmp):
    pd.DataFrame({"a": [1, 2, 3, 4] * 9, "b": 1, "y": [0, 1] * 18}).to_csv("d.csv", index=False)
    main((train := "train d.csv --label y --model neural -o m.sl").split())
    for command, reason in {
        f"{train} --learners 2": "cannot be averaged",
        f"{train} --optimizer lbfgs": "not convex",
        f"{train} --cross a:b": "interactions of columns itself",
        f"{train} --layers 0": "from 1 to 8",
        "train d.csv --resume m.sl --units 8 -o m.sl": "units cannot change",
        "merge m.sl -o all.sl": "cannot be averaged",
    }.items():
        with pytest.raises(ValueError, match=reason):
            main(command.split())
