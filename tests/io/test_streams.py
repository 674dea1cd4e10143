"""Decompression loses nothing silently, the pipeline is bounded, and outputs spare other files."""

import bz2
import gzip
import io
import lzma
import os
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from streamlearn import cli
from streamlearn.atomic_write import replacing
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.streams import decompressed, line_chunks
from tests.common.command import ENV, start

PARTS = [random.Random(seed).randbytes(300) * 9 for seed in range(3)]


def unpacked(content):
    return decompressed(io.BufferedReader(io.BytesIO(content)), "name").read()


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_joined_streams_are_read_whole_or_refused(module):
    streams = [module.compress(part) for part in PARTS]
    whole = b"".join(streams)
    assert unpacked(whole) == unpacked(whole + bytes(8)) == b"".join(PARTS)
    for place in (len(streams[0]), len(streams[0]) + 200, len(whole) - 6):
        flipped = whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :]
        for content in (flipped, whole[: place + 3]):
            with pytest.raises(DataError, match="name: the data is damaged"):
                unpacked(content)


def test_xz_padding_between_streams_is_skipped():
    assert unpacked(bytes(4).join(map(lzma.compress, PARTS))) == b"".join(PARTS)


def test_a_large_file_with_cr_line_ends_is_refused_before_it_is_parsed():
    file = io.BufferedReader(io.BytesIO(b"1 | a\r" * 2_000_000))
    with pytest.raises(DataError, match="carriage returns"):
        next(line_chunks(file, "name"))
    assert file.tell() < 4 << 20


@pytest.mark.parametrize("blocking", [False, True])
@pytest.mark.parametrize(("weight", "most_ahead"), [(1, 6), (100, 1)])
def test_the_pipeline_keeps_order_and_bounds_what_is_in_flight(blocking, weight, most_ahead):
    drawn = []
    items = (drawn.append(item) or item for item in range(500))
    results = ordered_map(lambda item: -item, items, 4, blocking, lambda _: weight)
    for index, result in enumerate(results):
        assert result == -index
        assert len(drawn) <= index + 1 + most_ahead
    assert index == 499


def test_an_open_descriptor_is_written_through(tmp_path):
    with open(tmp_path / "log", "ab", buffering=0) as log:
        log.write(b"earlier\n")
        with replacing(f"/dev/fd/{log.fileno()}") as file:
            file.write(b"later\n")
    assert (tmp_path / "log").read_text() == "earlier\nlater\n"


@pytest.mark.parametrize("name", ["", "folder/"])
def test_an_output_needs_a_file_name(in_tmp, name):
    with pytest.raises(SettingsError, match="not the name of a file"), replacing(name):
        pass
    assert not os.listdir()


def test_standard_output_is_not_appended_to_the_input(in_tmp):
    Path("d.vw").write_text("1 | a\n")
    with open("d.vw", "a") as same:
        assert start("vw", "d.vw", "-p", "stdout", stdout=same).wait() == 2
    assert Path("d.vw").read_text() == "1 | a\n"


def test_a_signal_that_leaves_a_lock_released_is_still_a_signal(monkeypatch):
    def interrupted_in_a_wait(argv):
        with (lock := threading.Lock()):
            lock.release()
            raise SystemExit(143)

    monkeypatch.setattr(cli, "_dispatch", interrupted_in_a_wait)
    with pytest.raises(SystemExit, match="143"):
        cli._dispatch_and_flush([])


def test_a_signal_within_a_finaliser_still_ends_the_run():
    script = """
import signal, time
from streamlearn import cli
class Doomed:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
cli._dispatch = lambda argv: (Doomed() and None, time.sleep(20))
cli.main([])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=ENV)
    assert (done.returncode, done.stderr) == (143, b"")
