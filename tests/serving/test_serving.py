"""Models under threads, signals, forks, shared memory and a web server."""

import multiprocessing
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import repeat

import httpx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streamlearn as sl
from streamlearn.errors import ModelFileError, SettingsError

X = np.random.default_rng(0).normal(size=(2000, 8))
Y = (X[:, 0] + X[:, 1] > 0).astype(int)


@contextmanager
def meanwhile(*calls):
    """Repeat each call on a thread of its own, switching often. Their exceptions surface."""
    stop, interval = threading.Event(), sys.getswitchinterval()

    def keep_calling(call):
        while not stop.is_set():
            call()

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(len(calls)) as pool:
        running = [pool.submit(keep_calling, call) for call in calls]
        try:
            yield
        finally:
            stop.set()
            sys.setswitchinterval(interval)
    for each in running:
        each.result()


@pytest.fixture
def private_tmp(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_readers_and_savers_see_only_states_between_whole_updates(tmp_path):
    def taught(model):
        for first in range(0, len(X), 50):
            yield model.partial_fit(X[first : first + 50], Y[first : first + 50])

    probe, make = X[:20], lambda: sl.LinearClassifier(bits=10, l2=1e-3)
    states = [model.predict_proba(probe) for model in taught(make())]
    whole, firsts = {s.tobytes() for s in states}, {s[0, 1] for s in states}

    def predict():
        assert model.predict_proba(probe).tobytes() in whole

    def predict_one():
        assert model.predict_proba_one(dict(enumerate(probe[0])))[1] in firsts

    def save():
        model.save(tmp_path / "model.sl")
        assert sl.load(tmp_path / "model.sl").predict_proba(probe).tobytes() in whole

    model = next(steps := taught(make()))
    with meanwhile(predict, predict, predict_one, save):
        for _ in steps:
            time.sleep(0.002)
    assert_array_equal(model.predict_proba(probe), states[-1])


def test_no_update_is_lost_while_classes_and_columns_join():
    model = sl.LinearClassifier(bits=12)
    model.learn_one({"word": "w0"}, 0)

    def teach(label):
        for i in range(200):
            x = {"word": f"w{label}", f"k{i % 20}": float(i)}
            model.learn_one(x, label) if i % 10 else model.partial_fit([x], [label])

    def predict():
        assert sum(model.predict_proba_one({"word": "w0", "k3": 1}).values()) == pytest.approx(1)
        assert_allclose(model.predict_proba([{"word": "w1"}] * 9).sum(axis=1), 1)

    with meanwhile(predict, lambda: pickle.dumps(model)), ThreadPoolExecutor(4) as pool:
        list(pool.map(teach, range(4)))
    assert model.learner.target.counts[model.learner.target.order()].tolist() == [
        201,
        200,
        200,
        200,
    ]
    assert [model.predict_one({"word": f"w{label}"}) for label in range(4)] == [0, 1, 2, 3]


def test_the_old_model_serves_until_fit_has_finished_well():
    model, seen = sl.LinearClassifier(passes=2).fit(X, Y), []
    before = model.predict_one(X[0])
    with pytest.raises(ValueError, match="row 2001"):
        model.fit(np.r_[X, [[np.inf] * 8]], np.r_[1 - Y, 0])
    model.fit(X, 1 - Y, progress=lambda _: seen.append(model.predict_one(X[0])))
    assert set(seen) == {before}
    assert model.predict_one(X[0]) == 1 - before


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_ctrl_c_ends_an_endless_call_and_leaves_a_usable_model(method):
    def batches():
        yield from repeat((X, Y), 40)
        os.kill(os.getpid(), signal.SIGINT)
        yield from repeat((X, Y))

    with pytest.raises(KeyboardInterrupt):
        getattr(model := sl.LinearClassifier(), method)(batches())
    model.learn_one(X[0], Y[0])
    assert pickle.loads(pickle.dumps(model)).score(X, Y) > 0.95


def go_on(model):
    model.learn_one(X[0], Y[0])
    assert model.partial_fit(X, Y).score(X, Y) > 0.95


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize(("method", "times"), [("fork", 5), ("spawn", 1)])
def test_a_child_process_can_use_a_model_that_threads_are_busy_with(method, times):
    model = sl.LinearClassifier(bits=10).partial_fit(X, Y)
    with meanwhile(lambda: model.partial_fit(X, Y), lambda: model.predict(X)):
        for _ in range(times):
            child = multiprocessing.get_context(method).Process(target=go_on, args=[model])
            child.start()
            child.join(60)
            child.kill()
            assert child.exitcode == 0


@pytest.mark.parametrize("labels", [Y, np.digitize(X[:, 0], [-1, 0, 0.5, 1])], ids=["2", "5"])
def test_mapped_weights_predict_alike_and_outlive_their_file(tmp_path, private_tmp, labels):
    model = sl.LinearClassifier(passes=2, l1=1e-5, l2=1e-4).fit(X, labels)
    model.save(path := tmp_path / "model.sl")
    mapped = sl.load(path, mmap=True)
    path.write_bytes(b"overwritten in place")
    assert_array_equal(mapped.predict_proba(X), model.predict_proba(X))
    assert pickle.loads(pickle.dumps(mapped)).predict_one(X[0]) == model.predict_one(X[0])
    with pytest.raises(SettingsError, match="mmap"):
        mapped.learn_one(X[0], labels[0])
    del mapped
    assert not list(private_tmp.glob("*/*"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_processes_map_one_copy_of_a_sparse_model_in_a_read_only_folder(tmp_path, private_tmp):
    (folder := tmp_path / "models").mkdir()
    sl.LinearClassifier(passes=1, bits=20).fit(X, Y).save(path := folder / "model.sl")
    folder.chmod(0o555)
    code = f"""if True:
        import streamlearn as sl
        model = sl.load({str(path)!r}, mmap=True)
        print(*[line for line in open("/proc/self/maps") if ".weights" in line])"""
    model = sl.load(path, mmap=True)
    theirs = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    [weights] = private_tmp.glob("*/*.weights")
    _, access, _, _, inode, _ = theirs.split()
    assert (access, int(inode)) == ("r--s", weights.stat().st_ino)
    assert path.stat().st_size < 100_000 < 4 << 20 < weights.stat().st_size
    assert os.listdir(folder) == ["model.sl"]
    assert model.score(X, Y) > 0.95


@pytest.mark.parametrize("mmap", [False, True])
def test_a_follower_serves_only_whole_models(tmp_path, private_tmp, mmap):
    def saved(value):
        sl.LinearRegressor(bits=8).partial_fit(X[:5], [value] * 5).save(tmp_path / "next.sl")
        return (tmp_path / "next.sl").read_bytes()

    (path := tmp_path / "model.sl").write_bytes(saved(1))
    follower, second = sl.Follower(path, interval=0, mmap=mmap), saved(2)
    for damaged in b"", second[:-20], second[:-20] + bytes(20):
        path.write_bytes(damaged)
        assert follower.model.predict_one(X[0]) == 1
        assert isinstance(follower.error, ModelFileError)
    path.unlink()
    assert follower.model.predict_one(X[0]) == 1
    (tmp_path / "next.sl").replace(path)
    assert (follower.model.predict_one(X[0]), follower.error) == (2, None)

    def predict():
        assert follower.model.predict_one(X[0]) in range(2, 20)

    with meanwhile(predict, predict):
        for value in range(3, 20):
            path.write_bytes(saved(value))
    assert follower.model.predict_one(X[0]) == 19


def test_the_example_service_learns_from_concurrent_clients(tmp_path):
    path = tmp_path / "model.sl"
    env = {**os.environ, "MODEL": str(path), "CHECKPOINT_SECONDS": "0.3", "PYTHONPATH": "."}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "service:app", "--app-dir", "examples"]
        command += ["--fd", str(fd), "--log-level", "warning"]
        server = subprocess.Popen(command, env=env, pass_fds=[fd])

    def client(city):
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as http:
            row = {"features": {"city": city, "age": None}, "label": f"{city} coat"}
            for _ in range(25):
                http.post("/feedback", json=row).raise_for_status()
                shares = http.post("/predict", json=row).json()["probabilities"]
                assert sum(shares.values()) == pytest.approx(1)
            http.post("/checkpoint").raise_for_status()
            bad = http.post("/feedback", json=row | {"label": " "})
            assert (bad.status_code, "label" in bad.text) == (422, True)

    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(client, cities := ["Oslo", "Lima", "Pune", "Rome"]))
    finally:
        server.terminate()
        server.wait(60)
    model = sl.load(path)
    assert model.learner.target.counts.tolist() == [25] * 4
    assert [model.predict_one({"city": city}) for city in cities] == [f"{c} coat" for c in cities]


def test_a_follower_keeps_its_model_if_the_next_could_not_answer_the_same_requests(tmp_path):
    def fitted(cls=sl.LinearClassifier, **columns):
        return cls(bits=8).fit(columns, [0, 1] * 20)

    path, numbers, names = tmp_path / "m.sl", [1.5, 2.5] * 20, ["a", "b"] * 20
    fitted(size=numbers, shop=names).save(path)
    follower = sl.Follower(path, interval=0)
    first = follower.model
    for model, why in [
        (fitted(size=numbers, town=names), "needs the columns 'town'"),
        (fitted(size=numbers, shop=numbers), "'shop' hold another kind"),
        (fitted(sl.LinearRegressor, size=numbers), "is a LinearRegressor"),
        (sl.LinearClassifier(), "has learnt nothing"),
    ]:
        model.save(path)
        assert follower.model is first
        assert why in str(follower.error)
    grown = fitted(size=numbers, shop=names).set_params(warm_start=True)
    grown.fit({"size": numbers, "shop": names, "town": names}, [0, 1] * 20, add_columns=True)
    for model in fitted(size=numbers), grown:
        model.save(path)
        assert follower.refresh()
        assert follower.model.predict_one({"size": 2.5, "shop": "b"}) == 1
