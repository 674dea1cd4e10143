"""However a run ends, each output is the old file or the new one, and is whole."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest

import streamlearn as sl
from streamlearn.atomic_write import remove_open_drafts, replacing
from tests.common.oracle import ours, predictions
from tests.faults.commands import OLD, SAMPLES, each_command, files
from tests.faults.process import Process, run

pytestmark = pytest.mark.usefixtures("with_samples")
each_writer = each_command(lambda command: command.outputs)


def drafts():
    return list(Path().glob("*.writing"))


def models():
    return [path for path in Path().glob("out.sl*") if path.suffix != ".writing"]


def await_draft(process):
    while process.is_alive() and not drafts():
        time.sleep(0.0002)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["f22-term", "f23-int"])
@each_command(lambda command: command.data)
def test_a_signal_ends_a_run_that_waits_for_rows_and_leaves_nothing(command, number):
    command.write_old_outputs()
    before = files()
    os.mkfifo("pipe")
    process = Process(command.renamed(command.data, "pipe"))
    with open("pipe", "wb"):  # which returns once the command has opened it
        process.send_signal(number)
        if command.words[0] == "train":  # it gives a stream's first rows some time, unless urged
            time.sleep(0.05)
            process.send_signal(number)
        assert process.finish().status == 128 + number
    assert files() == before


@each_writer
def test_f22_f23_a_signal_while_outputs_are_open_leaves_no_draft(command):
    rng, before = random.Random(command.name), files()
    new = command.result()[1:]
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        command.write_old_outputs()
        await_draft(process := Process(command.words))
        time.sleep(rng.random() / 100)
        process.send_signal(number)
        assert process.finish().status in (0, 128 + number)
        assert files().keys() - before.keys() - {"out.partial.sl"} == set(command.outputs)
        for name, content in zip(command.outputs, new, strict=True):
            assert Path(name).read_bytes() in (OLD, content)


def test_a_draft_goes_even_if_a_second_signal_interrupts_the_clearing_up(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", lambda _: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt), replacing("out.sl"):
            raise KeyboardInterrupt
    assert drafts()
    remove_open_drafts()
    assert not drafts()


@each_writer
def test_f19_a_death_at_any_byte_keeps_each_output_whole_and_the_next_run_clears_up(command):
    rng, new = random.Random(command.name), command.result()[1:]
    for content in new:
        command.write_old_outputs()
        limits = {resource.RLIMIT_FSIZE: rng.randrange(1, len(content))}
        assert run(command.words, limits=limits, fragile=True).status == -signal.SIGXFSZ
        for name, whole in zip(command.outputs, new, strict=True):
            assert Path(name).read_bytes() in (OLD, whole)
    for draft in drafts():
        os.utime(draft, (0, 0))
    assert command.result()[1:] == new
    assert not drafts()


@pytest.mark.parametrize(
    "line",
    [
        "train d.csv --label y --bits 16 --passes 100000 --checkpoint-every 1 -o out.sl",
        "vw d.vw --passes 100000 --holdout_off --save_per_pass --quiet -f out.sl",
    ],
    ids=["train", "vw"],
)
def test_f19_a_kill_among_checkpoints_leaves_whole_models(line):
    rng = random.Random(0)
    for _ in range(8):
        process = Process(line.split())
        while not models():
            assert process.is_alive()
            time.sleep(0.001)
        time.sleep(rng.random() / 50)
        process.send_signal(signal.SIGKILL)
        assert process.finish().status == -signal.SIGKILL
        for path in models():
            sl.load(path)
            path.unlink()


def test_f08_r26_a_death_while_a_cache_is_written_leaves_the_old_one():
    rng = random.Random(0)
    Path("d.vw").write_bytes(SAMPLES["d.vw"] * 300)
    expected = predictions(ours, "d.vw")
    ours("d.vw -c")
    for _ in range(8):
        limits = {resource.RLIMIT_FSIZE: rng.randrange(1, Path("d.vw.cache").stat().st_size)}
        done = run(["vw", "d.vw", "-c", "-k", "--quiet"], limits=limits, fragile=True)
        assert done.status == -signal.SIGXFSZ
        for draft in drafts():
            os.utime(draft, (0, 0))
        assert "rebuilding" not in ours("d.vw -c")
        assert (predictions(ours, "d.vw -c") == expected).all()
        ours("d.vw -c -k")
        assert not drafts()
