"""Several learner threads, and how many cores there are."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss

import streamlearn as sl
from streamlearn.io.machine import quotas
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.models.linear.sgd.engine import Engine, Settings
from streamlearn.models.linear.sgd.parallel import ParallelSGD
from streamlearn.training.job import Callbacks, Job
from streamlearn.vw.translate import text_reader
from tests.common.command import run


def lines(n_rows, n_classes=2, seed=0):
    """Six tokens a row; the first two decide the label only together."""
    rng = np.random.default_rng(seed)
    tokens, effects = rng.integers(0, 12, (n_rows, 6)), np.random.default_rng(0)
    scores = 2 * effects.normal(size=(12, 12, n_classes))[tokens[:, 0], tokens[:, 1]]
    classes = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    labels = 2 * classes - 1 if n_classes == 2 else classes
    rows = (" ".join(f"column{k}_{t}" for k, t in enumerate(row)) for row in tokens.tolist())
    return "".join(f"{label} |f {row}\n" for label, row in zip(labels, rows, strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learners")
    for n_classes in 2, 3:
        (folder / f"train{n_classes}.vw").write_text(lines(100_000, n_classes))
        (folder / f"test{n_classes}.vw").write_text(lines(10_000, n_classes, seed=1))
    return folder


def planes(engine):
    slots = np.arange(1 << engine.settings.bits, dtype=np.uint32)
    return np.array([engine.learner.read_plane(p, slots) for p in range(len(engine.planes))], float)


@pytest.mark.parametrize("outputs", [1, 3])
def test_pooling_averages_learners_at_a_higher_rate(tmp_path, outputs):
    text = lines(60_000, 3).replace("column5_3", "column5_3:4", 20)
    (tmp_path / "rows.vw").write_text(text)
    batches = list(text_reader({}, 1).batches([tmp_path / "rows.vw"]))[:4]
    settings = Settings(bits=12, outputs=outputs, terms=("ff",))
    engine, copies = Engine(settings), [Engine(settings._replace(rate=0.5 * 2**0.5)) for _ in "ab"]
    for copy, batch in zip(copies * 2, batches, strict=True):
        copy.learn(batch)
    w, G, s = np.array([planes(copy) for copy in copies]).swapaxes(0, 1)
    shrunk = w * s / np.maximum(s.max(axis=0), 1e-30)

    assert len(list(ParallelSGD(2).map(engine, Engine.learn, batches))) == 4
    expected = [shrunk.mean(axis=0), G.sum(axis=0), s.max(axis=0)]
    assert_allclose(planes(engine), expected, rtol=1e-6, atol=1e-7)  # float32 rounding
    assert engine.learner.state["t"] == sum(map(len, batches))


def loss_of(done):
    return float(done.stderr.split("average loss = ")[1].split()[0])


@pytest.mark.parametrize(
    "flags",
    ["", "--sgd -l 0.5 --l1 1e-7 --l2 1e-7", "--ftrl --ftrl_alpha 0.1", "--coin", "--oaa 3"],
)
def test_two_learners_are_repeatable_and_about_as_good_as_one(folder, tmp_path, flags):
    n_classes, losses, models = 2 + ("oaa" in flags), [], []
    for number, (learners, threads) in enumerate([(1, 1), (2, 1), (2, 3)]):
        options = f"-q ff --loss_function logistic --passes 2 --holdout_off {flags}".split()
        model = tmp_path / f"{number}.model"
        options += ["--learners", learners, "--threads", threads, "-f", model]
        assert (
            "number of examples per pass = 100000"
            in run("vw", folder / f"train{n_classes}.vw", *options).stderr
        )
        losses.append(loss_of(run("vw", folder / f"test{n_classes}.vw", "-t", "-i", model)))
        models.append(model.read_bytes())
    assert models[0] != models[1] == models[2]
    assert losses[1] < 1.01 * losses[0]


def test_predictions_keep_their_order_and_bad_rows_their_line(tmp_path):
    rows = [f"{n % 2} tag{n}|f a{n % 2} {'pad' * 30}\n" for n in range(50_000)]
    rows[30_000] = "1 tag30000|f a:1e15 b:1e15\n"  # whose cross overflows
    (data := tmp_path / "data.vw").write_text("".join(rows))
    command = ["vw", data, "-q", "ff", "--learners", 3, "-p", "stdout"]
    assert "data.vw:30001" in run(*command, status=1).stderr
    tags = [line.split()[-1] for line in run(*command, "--skip-bad-rows").stdout.splitlines()]
    assert [tag for tag in tags if tag.startswith("tag") and tag != "tag30000"] == [
        f"tag{n}" for n in range(50_000) if n != 30_000
    ]


@pytest.mark.parametrize("flag", ["--audit", "--lrq ff2", "--bfgs --passes 2"])
def test_flags_that_need_one_learner_are_refused(folder, flag):
    done = run("vw", folder / "test2.vw", "--learners", 2, *flag.split(), status=2)
    assert f"--learners is not supported together with {flag.split()[0]}" in done.stderr


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, [2]),
        ("0::/", {"cpu.max": "max 100000\n"}, []),
        ("0::/a/b", {"a/cpu.max": "300000 100000\n", "a/b/cpu.max": "max 100000\n"}, [3]),
        ("3:cpu,cpuacct:/pod", {"cpu,cpuacct/cpu.cfs_quota_us": "50000\n"}, [1]),
        ("3:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}, []),
    ],
)
def test_container_limits_are_found(tmp_path, membership, files, expected):
    files = {"cpu,cpuacct/cpu.cfs_period_us": "100000\n", **files}
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": f"4:memory:/x\n{membership}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quotas(str(tmp_path)) == expected


def table(n_rows, seed=0):
    rows = [line.replace("|f ", "").split() for line in lines(n_rows, 3, seed).splitlines()]
    return pd.DataFrame(rows, columns=list("yabcdef"))


def test_fit_with_learners_is_repeatable_and_about_as_good():
    rows, unseen = table(150_000), table(10_000, seed=1)
    models = [
        sl.LinearClassifier(cross=["a:b"], bits=14, passes=2, learners=n).fit(
            rows, label="y", threads=threads
        )
        for n, threads in [(1, 1), (2, 1), (2, 2)]
    ]
    one, two, again = (model.predict_proba(unseen.drop(columns="y")) for model in models)
    assert (one != two).any()
    assert (two == again).all()
    assert log_loss(unseen["y"], two) < 1.01 * log_loss(unseen["y"], one)


def test_a_checkpoint_holds_what_the_learners_have_been_given_and_changes_nothing(tmp_path):
    rows = table(150_000)
    model, seen = sl.LinearClassifier(cross=["a:b"], bits=14, learners=2, passes=1), []

    class Saver(Callbacks):
        def progressed(self, progress):
            if progress.stage == "pass 1" and not seen:
                model.save(tmp_path / "early.sl")
                seen.append(progress.rows)

    rows.to_csv(tmp_path / "rows.csv", index=False)
    model.fit_source(Source(tmp_path / "rows.csv", ReadOptions()), Job("y", callbacks=Saver()))
    assert seen[0] < len(rows)
    assert sl.load(tmp_path / "early.sl").score(rows.drop(columns="y"), rows["y"].astype(int)) > 0.6
    undisturbed = type(model)(**model.get_params()).fit(tmp_path / "rows.csv", label="y")
    assert (model.predict_proba(rows[:100]) == undisturbed.predict_proba(rows[:100])).all()


def test_a_short_input_is_learnt_as_by_one_learner():
    rows = table(500)
    one, many = (sl.LinearClassifier(learners=n).fit(rows, label="y") for n in (1, 8))
    assert (one.predict_proba(rows) == many.predict_proba(rows)).all()


def test_learners_refuse_an_endless_stream(tmp_path):
    options = ["--label", "y", "--learners", 2, "-o", tmp_path / "model.sl"]
    text = table(100).to_csv(index=False)
    assert "pass --shuffle" in run("train", "-", *options, stdin=text, status=2).stderr
    assert "learnt 100 rows" in run("train", "-", "--shuffle", *options, stdin=text).stderr
