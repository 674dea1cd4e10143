"""Every command writes all of each output or fails, and never destroys what it was not given."""

import os
import resource
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import streamlearn as sl
from tests.faults.commands import SAMPLES, each_command, each_output, files
from tests.faults.process import run

pytestmark = pytest.mark.usefixtures("with_samples")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")


@linux_only
@each_output()
def test_f24_f25_a_full_device_is_named(command, output):
    os.symlink("/dev/full", full := f"full{Path(output).suffix}")
    done = run(command.renamed(output, full))
    assert done.status == 1
    assert f"{full}: No space left" in done.stderr
    assert os.path.islink(full)
    assert not list(Path().glob("*.writing"))


@each_command(lambda command: command.outputs)
def test_f24_a_limit_on_file_size_is_named(command):
    assert "File too large" in command.refusal(limits={resource.RLIMIT_FSIZE: 20})


@each_output()
def test_f26_f28_an_output_goes_through_a_link_into_a_new_folder_or_through_a_fifo(command, output):
    os.symlink("new/folder/target", output)
    command.result()
    assert os.path.islink(output)
    os.mkfifo(fifo := f"fifo{Path(output).suffix}")
    with ThreadPoolExecutor() as threads:
        received = threads.submit(Path(fifo).read_bytes)
        assert run(command.renamed(output, fifo)).status == 0
    assert received.result() == Path("new/folder/target").read_bytes()
    assert stat.S_ISFIFO(os.stat(fifo).st_mode)


@each_output()
def test_f27_an_output_that_cannot_be_opened_is_found_before_the_rows_are_read(command, output):
    if command.data:
        Path(command.data).write_bytes(SAMPLES[command.data] + b"a bad | row:\n")
    path = f"d.vw/{output}"
    assert f"{path}: Not a directory" in command.refusal(command.renamed(output, path))


@each_output()
def test_f29_an_output_that_is_also_an_input_is_refused(command, output):
    same = f"same{Path(output).suffix}"
    words = command.renamed(output, same)
    if output != "out.sl":  # a model may be updated in place
        for model in command.models:
            os.symlink(model, same)
            assert "also an input" in command.refusal(words)
            os.unlink(same)
    if command.data:
        os.mkdir("folder")
        os.link(command.data, f"folder/{command.data}")
        os.symlink(command.data, same)
        names = [command.data, "-", "folder", Path(command.data).resolve().as_uri()]
        for name in names[: 2 if command.words[0] == "vw" else None]:  # vw takes plain paths
            given = [name if word == command.data else word for word in words]
            assert "also an input" in command.refusal(given, stdin=command.data), name


@each_command(lambda command: command.name in ("linear", "tune"))
def test_f29_a_folder_of_rows_to_test_on_is_an_input_too(command):
    os.mkdir("later")
    Path("later/rows.csv").write_bytes(SAMPLES["d.csv"])
    words = [*command.renamed("out.sl", "later/rows.csv"), "--valid", "later"]
    assert "also an input" in command.refusal(words)


@each_command(lambda command: len(command.outputs) > 1)
def test_f29_two_outputs_cannot_share_a_file(command):
    first, last = command.outputs[0], command.outputs[-1]
    assert "also another output" in command.refusal(command.renamed(first, last))


@linux_only
@each_command()
def test_f25_f30_standard_output_may_be_full_or_closed(command):
    before = files()
    prints = bool(command.result()[0])
    closed, full = run(command.words, unread=True), run(command.words, stdout="/dev/full")
    assert (closed.status, full.status) == ((141, 1) if prints else (0, 0))
    assert "Broken pipe" not in closed.stderr
    assert ("No space left" in full.stderr) == prints
    assert files().keys() == before.keys() | set(command.outputs)


@each_command(lambda command: command.data)
def test_f31_notes_stay_out_of_the_results(command):
    clean = command.result()[0]
    Path(command.data).write_bytes(SAMPLES[command.data] + b"a bad | row:\n")
    done = run([*command.words, "--skip-bad-rows"])
    assert "skipped" in done.stderr
    assert done.stdout.count(b"\n") == clean.count(b"\n")


@linux_only
@each_command(lambda command: "out.sl" in command.outputs)
def test_f24_f26_f27_saving_from_python(command):
    model = sl.load(f"{command.name}.sl")
    os.symlink("/dev/full", "full")
    for path, words in ("full", "No space left"), ("d.vw/model", "Not a directory"):
        with pytest.raises(OSError, match=f"{words}.*{path}"):
            model.save(path)
    model.save("new/folder/model")
    assert type(sl.load("new/folder/model")) is type(model)
