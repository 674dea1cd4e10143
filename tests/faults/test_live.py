"""What goes wrong around a process that runs for long: hangups, forks, mounts and terminals."""

import errno
import multiprocessing
import os
import pty
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import streamlearn as sl
from streamlearn.atomic_write import replacing
from streamlearn.errors import StreamlearnError
from streamlearn.io.pipeline import ordered_map
from streamlearn.vw import daemon
from tests.common.command import COMMAND, ENV, running, send, start, wait_for
from tests.faults.commands import SAMPLES, each_command
from tests.faults.process import Process, run

pytestmark = pytest.mark.usefixtures("with_samples")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
DAEMON = ("vw", "--daemon", "--port", 0, "--port_file", "port", "-f", "out.sl")


def ask(line):
    address = "127.0.0.1", int(Path("port").read_text())
    with socket.create_connection(address, timeout=30) as client, client.makefile() as replies:
        client.sendall(line)
        return replies.readline()


def test_a_hangup_saves_a_stream_though_its_terminal_has_gone():
    terminal, its_end = pty.openpty()
    words = ["train", "-", "--label", "y", "--bits", "10", "-o", "out.sl", "--predictions", "-"]
    with running(*words, stderr=its_end) as process:
        os.close(its_end)
        send(process, SAMPLES["d.csv"])
        assert all(process.stdout.readline() for _ in range(121))
        os.close(terminal)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 128 + signal.SIGHUP
    assert sl.load("out.sl").checkpoint_.rows == 120


def test_a_detached_daemon_outlives_its_terminal_and_saves_on_a_hangup():
    terminal, its_end = pty.openpty()
    with start(*DAEMON, "--pid_file", "pid", stdout=its_end, stderr=its_end) as parent:
        assert parent.wait(60) == 0
    try:
        os.close(its_end)
        os.close(terminal)
        assert 0 <= float(ask(b"1 | a\n")) < float(ask(b"1 | a\n"))
    finally:
        os.kill(int(Path("pid").read_text()), signal.SIGHUP)
    wait_for("out.sl")
    assert sl.load("out.sl").predict_one("| a") > 0.5


def test_without_threads_a_client_gets_an_error_and_parsing_goes_on(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    class OneClient:
        def accept(self):
            return waiting.pop(), None

    monkeypatch.setattr(threading.Thread, "start", refuse)
    client, served = socket.socketpair()
    waiting = [served]
    with pytest.raises(IndexError):  # it has come back for the next client
        daemon.Server(None).accept(OneClient())
    with client:
        assert client.recv(100).startswith(b"error: the system has no thread")
    assert list(ordered_map(abs, range(-3, 0), 4, blocking=True)) == [3, 2, 1]


def _fork_while_saving():
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = sl.KMeans(2).partial_fit(X)
    sys.setswitchinterval(1e-4)

    def repeat(call):
        while True:
            call()

    for call in lambda: model.save("out.sl"), lambda: model.partial_fit(X).predict(X):
        threading.Thread(target=repeat, args=[call], daemon=True).start()
    for _ in range(25):
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(int(model.partial_fit(X).predict(X).max() != 1))
        if os.waitpid(child, 0)[1]:
            os._exit(1)
    os._exit(0)


def test_a_fork_goes_ahead_while_other_threads_save_and_revise_k_means():
    process = multiprocessing.get_context("forkserver").Process(target=_fork_while_saving)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0


@pytest.mark.parametrize("kind", ["linear", "k-means", "arima"])
def test_a_save_that_interrupts_any_line_is_whole_or_refused(kind):
    """A trace function runs between two lines of this thread, as a signal handler does."""
    X = np.random.default_rng(0).normal(size=(40, 2))
    model, learn, use = {
        "linear": (sl.LinearRegressor(bits=4), lambda m: m.partial_fit(X, X[:, 0]), "predict"),
        "k-means": (sl.KMeans(2), lambda m: m.partial_fit(X), "predict"),
        "arima": (sl.ARIMA((1, 0, 0), season=1), lambda m: m.partial_fit(X[:, 0]), "forecast"),
    }[kind]

    def answer(model):
        return model.predict(X).tolist() if use == "predict" else model.forecast(2).mean.tolist()

    def interrupt(frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno
        is_new = place not in places and "streamlearn/models" in place[0]
        if is_new and ("locking" in place[0] or place[1] % 8 == 0):
            places.add(place)
            try:
                model.save(f"{len(places)}.sl")
            except StreamlearnError as error:
                refusals.add(str(error))
        return interrupt

    places, refusals, before = set(), set(), answer(learn(model))
    earlier = sys.gettrace()
    sys.settrace(interrupt)
    try:
        after = answer(learn(model))
    finally:
        sys.settrace(earlier)
    [refusal] = refusals
    assert "signal handler" in refusal
    saved = [answer(sl.load(path)) for path in Path().glob("[0-9]*.sl")]
    assert saved
    assert all(each in (before, after) for each in saved)


@pytest.fixture
def mounted(monkeypatch):
    """A file that is mounted by itself cannot be replaced."""
    replace, path = os.replace, Path("mounted").resolve()

    def refuse(source, target):
        if target == str(path):
            raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
        replace(source, target)

    path.write_text("an earlier and longer result")
    monkeypatch.setattr(os, "replace", refuse)
    return path


@pytest.mark.parametrize("live", [False, True])
def test_a_mounted_output_is_written_in_place(mounted, live):
    with replacing(mounted, live=live) as file:
        for line in b"one\n", b"two\n":
            file.write(line)
            file.flush()
    assert [path.read_text() for path in Path().glob("mounted*")] == ["one\ntwo\n"]


def test_a_model_is_kept_if_a_mounted_output_cannot_take_it(mounted, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("shutil.copyfileobj", fill)
    with pytest.raises(OSError, match=r"is in .*mounted\.new"):
        sl.load("linear.sl").save(mounted)
    assert sl.load("mounted.new").classes_.tolist() == ["no", "yes"]


@linux_only
def test_tune_keeps_piped_rows_in_a_file_without_a_name():
    def has_copy():
        return any(
            "(deleted)" in os.path.realpath(fd) for fd in Path(f"/proc/{process.pid}/fd").iterdir()
        )

    Path("temporary").mkdir()
    with running("tune", "-", "--label", "y", "-o", "out.sl", "--temp-dir", "temporary") as process:
        send(process, SAMPLES["d.csv"] * 100)  # more than a pipe holds, so it is being copied
        wait_for(has_copy)
    assert not os.listdir("temporary")


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("predict linear.sl d.csv >&-", 1),
        ("evaluate linear.sl d.csv >&-", 1),
        ("predict linear.sl - <&-", 1),
        ("train d.csv --label y --model bayes -o out.sl >&- <&-", 0),
    ],
)
def test_a_closed_standard_stream_gets_a_message_if_it_is_needed(line, status):
    shell = ["sh", "-c", f'"$@" {line}', "sh", *COMMAND]
    done = subprocess.run(shell, env=ENV, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stderr
    assert ("put is closed" in done.stderr) == bool(status)


def on_a_terminal(words):
    terminal, its_end = pty.openpty()
    process, shown = Process(words, stdout=os.ttyname(its_end)), b""
    done = []
    waiter = threading.Thread(target=lambda: (done.append(process.finish()), os.close(its_end)))
    waiter.start()
    with suppress(OSError):  # which is how a terminal ends
        while data := os.read(terminal, 4096):
            shown += data
    waiter.join()
    os.close(terminal)
    return shown.decode() + done[0].stderr


@each_command(lambda command: command.name in ("linear", "vw", "describe", "evaluate", "rules"))
def test_a_name_with_terminal_escapes_is_never_sent_raw(command):
    name = f"\x1b[2J\x9b{command.data}"
    assert "\\x1b[2J\\x9b" in run(command.renamed(command.data, name)).stderr
    Path(name).write_bytes(SAMPLES[command.data] + b"a bad | row:\n")
    shown = on_a_terminal([*command.renamed(command.data, name), "--skip-bad-rows"])
    assert "\\x1b" in shown
    assert not {"\x1b", "\x9b"} & set(shown)


def test_a_tag_with_terminal_escapes_is_sent_raw_only_to_a_file():
    Path("d.vw").write_text("1 'a\x1b[2Jb| x\n")
    words = ["vw", "d.vw", "--quiet", "-p", "stdout"]
    assert "a\ufffd[2Jb" in on_a_terminal(words)
    assert b"a\x1b[2Jb" in run(words).stdout
