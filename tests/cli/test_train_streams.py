"""The table commands as processes: pipes, signals and terminals."""

import os
import pty
import select
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.common.command import run, running, send, wait_for
from tests.common.tables import evaluate, shoppers, train, write_rows

pytestmark = pytest.mark.usefixtures("in_tmp")


@pytest.fixture
def data(in_tmp):
    return Path(write_rows("t.csv", shoppers(3000))).read_bytes()


def test_a_pipe_is_one_pass_in_order(data):
    assert "in 1 pass" in run("train", "-", "--label", "y", "-o", "pipe.sl", stdin=data).stderr
    train("t.csv", "--passes", 1, "--no-shuffle")
    assert evaluate("t.csv", model="pipe.sl") == evaluate("t.csv")


def test_a_live_stream_is_answered_at_once_and_saved_on_signals(data):
    lines = data.splitlines(keepends=True)
    with running("train", "-", "--label", "y", "-o", "m.sl", "--predictions", "-") as process:
        send(process, b"".join(lines[:500]))
        answers = [process.stdout.readline() for _ in range(500)]
        assert answers[0] == b"prediction,p_no,p_yes\n"
        process.send_signal(signal.SIGUSR1)
        wait_for("m.sl")
        first = Path("m.sl").read_bytes()
        send(process, lines[500])
        assert process.stdout.readline().count(b",") == 2
        process.terminate()
        assert process.wait(60) == 143
    assert Path("m.sl").read_bytes() != first
    assert evaluate("t.csv")["accuracy"] > 0.78


@pytest.mark.parametrize("every", ["1000", "0.2s"])
def test_checkpoints_are_written_while_a_stream_is_open(data, every):
    with running(
        "train", "-", "--label", "y", "-o", "m.sl", "--checkpoint-every", every
    ) as process:
        send(process, data)
        wait_for("m.sl")
    assert evaluate("t.csv")["accuracy"] > 0.78


def test_a_stop_while_the_sample_is_awaited_keeps_its_rows(data):
    with running("train", "-", "--label", "y", "-o", "m.sl") as process:
        send(process, data * 3)  # more than a pipe holds, so the command has begun to read
        process.terminate()
        assert process.wait(60) == 143
    assert evaluate("t.csv")["accuracy"] > 0.78


def test_predict_answers_each_line_of_a_live_stream(data):
    train("t.csv")
    with running("predict", "m.sl", "-") as process:
        sent = 0
        while not select.select([process.stdout], [], [], 0.05)[0]:  # a steady trickle
            send(process, b'{"price": 9000, "shop": "s4"}\n')
            assert (sent := sent + 1) < 1000
        assert process.stdout.readline() == b"prediction,p_no,p_yes\n"
        assert all(process.stdout.readline().startswith(b"yes,") for _ in range(sent))
        send(process, b'{"shop": "s0", "price": 1000}\n')
        assert process.stdout.readline().startswith(b"no,")


def test_a_terminal_shows_a_bar_and_an_interrupt_keeps_the_old_model(data):
    Path("m.sl").write_text("old")
    terminal, its_end = pty.openpty()
    args = ["train", "t.csv", "--label", "y", "-o", "m.sl", "--passes", 10**6]
    with running(*args, stderr=its_end) as process:
        os.close(its_end)
        shown = b""
        while b"left, loss 0." not in shown:
            shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        with suppress(OSError):  # which is how a terminal ends
            while os.read(terminal, 4096):
                pass
        assert process.wait(60) == 130
    os.close(terminal)
    assert Path("m.sl").read_text() == "old"
    assert evaluate("t.csv", model="m.partial.sl")["accuracy"] > 0.78


@pytest.mark.parametrize("command", ["train", "predict", "evaluate"])
def test_help_has_an_example(command):
    assert f"examples:\n  streamlearn {command} " in run(command, "--help").stdout
