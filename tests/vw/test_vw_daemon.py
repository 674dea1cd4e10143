"""The daemon answers many clients as the command answers a file, whatever one of them does."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.common import vw_data
from tests.common.command import run, start
from tests.common.oracle import ours, written

pytestmark = pytest.mark.usefixtures("in_tmp")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
ANY_PORT = ("--daemon", "--port", 0, "--port_file", "port")


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def daemon(flags="", status=0):
    with start(
        "vw", *ANY_PORT, "--foreground", "--quiet", *flags.split(), stderr=subprocess.PIPE
    ) as process:
        try:
            wait_for(lambda: os.path.exists("port") or process.poll() is not None)
            yield process
        finally:
            process.terminate()
        log = process.communicate(timeout=60)[1]
        assert (process.returncode, b"Traceback" in log) == (status, False), log


def connect():
    return socket.create_connection(("127.0.0.1", int(Path("port").read_text())), timeout=60)


def ask(text):
    """Send everything while reading the replies, as a pipelining client does."""

    def send():
        client.sendall(text.encode())
        client.shutdown(socket.SHUT_WR)

    with connect() as client, client.makefile() as replies, ThreadPoolExecutor() as pool:
        sent = pool.submit(send)
        answer = replies.read()
        sent.result()
    return answer


@pytest.mark.parametrize(
    ("labels", "flags"),
    [("signs", "-q ab --link logistic"), ([1, 2, 3], "--oaa 3 --probabilities")],
)
def test_it_learns_and_answers_as_the_command_does_and_saves_on_sigterm(labels, flags):
    flags += " --loss_function logistic --quiet"
    text = Path(vw_data.write("d.vw", 20_000, labels=labels)).read_text()
    with daemon(f"{flags} -f served"):
        assert ask(text) == written(ours, f"d.vw {flags} -f filed")
    assert written(ours, "d.vw -t -i served") == written(ours, "d.vw -t -i filed")


def test_many_clients_get_their_own_answers():
    ours(f"{vw_data.write('d.vw')} -f model")
    texts = [Path(vw_data.write(f"{i}.vw", 700, seed=i)).read_text() for i in range(30)]
    with daemon("-t -i model"), ThreadPoolExecutor(30) as pool:
        answers = list(pool.map(ask, texts))
    assert answers == [written(ours, f"{i}.vw -t -i model") for i in range(30)]


def test_a_lone_line_is_answered_at_once_even_if_it_comes_in_pieces():
    with daemon(), connect() as client, client.makefile() as replies:
        for piece in (b"1 'fir", b"st| a\r", b"\n"):
            client.sendall(piece)
            time.sleep(0.02)
        assert replies.readline() == "0 first\n"
        client.sendall(b"\n| a\n")
        assert float(replies.readline()) > 0


def test_each_bad_line_gets_one_error_in_its_place():
    wide = "1 |a " + " ".join(map(str, range(5000)))
    lines = [
        "'a| x",
        "what | x",
        "'b| x",
        "| x:3kg",
        "1 |a x:1e10",
        wide,
        "|" + "x" * (3 << 20),
        "\x1b[2J",
        "'c| x",
    ]
    with daemon("-q aa"):
        replies = ask("\n".join(lines)).splitlines()
    assert [reply for reply in replies if not reply.startswith("error: ")] == ["0 a", "0 b", "0 c"]
    places = [int(reply.split(":")[2]) for reply in replies if reply.startswith("error: input:")]
    assert places == [2, 4, 5, 6, 7, 8]
    assert replies[2] == "0 b"
    assert "longer than 1 MiB" in replies[6]
    assert "\x1b" not in replies[7]


def test_a_client_saves_only_the_model_that_the_daemon_was_given():
    with daemon("-f model"):
        assert ask("1 | a\nsave_other\nsave_other|\n") == "0\n"
        assert sorted(path.name for path in Path().iterdir() if path.suffix != ".writing") == [
            "model",
            "port",
        ]
        Path("d.vw").write_text("| a\n")
        assert written(ours, "d.vw -t -i model") == ask("| a\n") != "0\n"


def test_an_idle_daemon_does_not_replace_a_model():
    ours(f"{vw_data.write('d.vw')} -f model")
    before = Path("model").read_bytes()
    with daemon("-f model", status=1):
        assert ask("save\n| a\n") == "0\n"
    assert Path("model").read_bytes() == before


def test_another_protocol_is_turned_away_before_anything_is_learnt():
    with daemon():
        assert ask("POST / HTTP/1.1\r\n\r\n1 | a\n").startswith("error: expected lines")
        assert ask("| a\n") == "0\n"


@linux_only
@pytest.mark.parametrize("line", [b"'" + b"t" * 1000 + b"| a\n", b"|\n"], ids=["long", "short"])
def test_rude_clients_neither_stall_the_others_nor_grow_memory(line):
    def peak_mb():
        return (
            int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            / 1024
        )

    with daemon() as process, connect() as silent, connect() as endless, connect() as deaf:
        assert ask("| a\n") == "0\n"
        before = peak_mb()
        silent.sendall(b"1 | unfinish")
        for _ in range(300):
            endless.sendall(b"x" * (1 << 20))
        deaf.settimeout(0.5)
        with pytest.raises(TimeoutError):  # noqa: PT012
            for _ in range(300):
                deaf.sendall(line * (2**20 // len(line)))
        assert ask("| b\n") == "0\n"
        assert peak_mb() < before + 50


@linux_only
def test_it_detaches_and_listens_only_on_loopback():
    run("vw", *ANY_PORT, "--pid_file", "pid", "-f", "model")
    pid, port = int(Path("pid").read_text()), int(Path("port").read_text())
    try:
        assert ask("1 | a\n") == "0\n"
        assert f" 0100007F:{port:04X} 00000000:0000 0A " in Path("/proc/net/tcp").read_text()
        assert "in use" in run("vw", "--port", port, "--foreground", status=1).stderr
    finally:
        os.kill(pid, signal.SIGTERM)
    wait_for(Path("model").exists)


def test_a_bad_path_fails_the_command_before_it_detaches():
    Path("file").touch()
    assert "file/pid" in run("vw", *ANY_PORT, "--pid_file", "file/pid", status=1).stderr
    assert not os.path.exists("port")
