"""Shards hold each row once, whatever the format, and know its line."""

import csv
import gzip
import json
import os
import signal
import socket
import sys
import time
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest

from streamlearn.atomic_write import scratch_file
from streamlearn.distributed import connect
from streamlearn.distributed.dispatcher import ClusterError, result_of
from streamlearn.distributed.opening import cluster_source
from streamlearn.distributed.writing import write_on_workers
from streamlearn.errors import BadRowError, DataError, SettingsError
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.messages import speak_of_flags

N = 3000


def places(source, column):
    blocks = source.map(lambda b: [(b.locate(r), n) for r, n in enumerate(b.numbers(column))])
    return [row for block in blocks for row in block]


def shard_places(shard, column):
    return places(shard.source, column)


def by_shard(client, X, n_shards, column="label", **options):
    with cluster_source(client, X, ReadOptions(**options), n_shards=n_shards) as source:
        return source.dispatcher.map(shard_places, column)


def write(path):
    rng = np.random.default_rng(0)
    # Cells that hold what looks like whole rows, and quotes that look like the start of a cell.
    notes = ["plain", "a\n7,b\n8,c\n", 'say "hi",\n"', '\n,"\n', ""]
    rows = [(k, notes[rng.integers(len(notes))]) for k in range(N)]
    kind = path.name.split(".")[1]
    if kind == "parquet":
        return pd.DataFrame(rows, columns=["label", "note"]).to_parquet(path, row_group_size=700)
    lines = {
        "jsonl": lambda k, note: json.dumps({"label": k, "note": note}),
        "svm": lambda k, note: f"{k} 1:0.5 {len(note) + 2}:1",
        "vw": lambda k, note: f"{k} |f a b:{len(note)}",
    }
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        if kind == "csv":
            file.write("\ufeffAn export\r\n")
            csv.writer(file).writerows([("label", "note"), *rows])
        else:
            file.write("\n".join(lines[kind](*row) for row in rows))


@pytest.mark.parametrize("kind", ["csv", "jsonl", "svm", "vw", "parquet"])
def test_a_split_file_gives_each_row_once_with_its_line(client, tmp_path, kind):
    write(path := tmp_path / f"rows.{kind}")
    found = by_shard(client, path, 13)
    assert len(found) == 13
    assert [label for shard in found for _, label in shard] == list(range(N))
    assert [row for shard in found for row in shard] == places(Source(path), "label")


def test_a_cell_that_holds_a_table_longer_than_any_look_back_is_not_cut(client, tmp_path):
    inner = "".join(f"{k},x\n" for k in range(60_000))
    with open(path := tmp_path / "rows.csv", "w", newline="") as file:
        rows = [(k, inner if k in (50, 51) else "x") for k in range(100)]
        csv.writer(file).writerows([("label", "note"), *rows])
    found = [row for shard in by_shard(client, path, 9) for row in shard]
    assert [label for _, label in found] == list(range(100))
    assert found == places(Source(path), "label")


@pytest.mark.parametrize("pattern", ["{}/*.gz", "file://{}/*.gz", "{}/**/*.csv.gz"])
def test_compressed_files_stay_whole(client, tmp_path, pattern):
    for name in "a.csv.gz", "b.csv.gz", "c.csv.gz", "other.vw":
        write(tmp_path / name)
    assert list(map(len, by_shard(client, pattern.format(tmp_path), 8))) == [N] * 3


def test_small_files_share_a_shard(client, in_tmp):
    for k in range(40):
        (in_tmp / f"{k:02}.csv").write_text(f"label,x\n{k + 10},a\n" * (k != 7))
    found = by_shard(client, ".", 3)
    assert len(found) == 3
    assert [n for shard in found for _, n in shard] == [k + 10 for k in range(40) if k != 7]


def test_a_frame_gives_each_row_once_with_its_number(client):
    frame = dd.from_pandas(pd.DataFrame({"label": range(N), "x": "a"}), npartitions=9)
    found = by_shard(client, frame[frame.label >= 500], 4)
    rows = [(f"X:row {k + 1}", k + 500) for k in range(N - 500)]
    assert (len(found), [row for shard in found for row in shard]) == (4, rows)


def sampled_labels(source):
    return source.sample().numbers("label").tolist(), os.getpid()


def test_a_worker_draws_the_sample_that_one_machine_would(client, tmp_path):
    for name in "a.csv", "b.parquet", "c.csv.gz":
        write(tmp_path / name)
    with cluster_source(client, tmp_path) as source:
        labels, process = source.on_sample(sampled_labels)
    assert labels == sampled_labels(Source(tmp_path))[0]
    assert process != os.getpid()


def test_the_first_bad_row_comes_with_its_file_and_line(client, tmp_path):
    rows = [f'{"x" if k in (2222, 2900) else k},"a\nb"\n' for k in range(N)]
    (path := tmp_path / "rows.csv").write_text("label,note\n" + "".join(rows))
    with pytest.raises(BadRowError, match=f"^{path}:4446: expected a number"):
        by_shard(client, path, 8)
    assert sum(map(len, by_shard(client, path, 8, skip_bad_rows=True))) == N - 2


def test_input_that_workers_cannot_read_is_refused(client, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for X, error, words in [
        ("-", SettingsError, "not standard input"),
        (pd.DataFrame({"a": [1]}), SettingsError, "a Dask DataFrame, not a DataFrame"),
        (tmp_path / "pipe", DataError, "cannot share a pipe"),
        (tmp_path / "*.csv", FileNotFoundError, r"\*\.csv"),
    ]:
        with pytest.raises(error, match=words):
            cluster_source(client, X)


def keep_labels(shard, folder):
    shard.kept = [label for _, label in places(shard.source, "label")]
    shard.files.enter_context(scratch_file(folder))


def kept_labels(shard, fuse):
    if shard.index == 1 and fuse.exists():
        fuse.unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return shard.kept


def open_files(client, folder):
    processes = map(psutil.Process, client.run(os.getpid).values())
    links = [f"/proc/{p.pid}/fd/{fd}" for p in processes for fd in os.listdir(f"/proc/{p.pid}/fd")]
    return sum(os.path.realpath(link).startswith(f"{folder}/") for link in links)


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at /proc")
def test_caches_are_rebuilt_after_a_death_and_removed_at_the_end(client, tmp_path, monkeypatch):
    # As on a large cluster: a tree of several levels, and messages that workers pass on.
    real = client.nthreads
    monkeypatch.setattr(client, "nthreads", lambda: dict.fromkeys(real(), 9))
    monkeypatch.setattr("streamlearn.distributed.dispatcher.INLINE_BYTES", 0)
    client.wait_for_workers(2, timeout=120)
    (fuse := tmp_path / "fuse").touch()
    frame = dd.from_pandas(pd.DataFrame({"label": range(N)}), npartitions=20)
    with cluster_source(client, frame, n_shards=20) as source:
        source.dispatcher.prepare(keep_labels, tmp_path)
        assert source.dispatcher.reduce(kept_labels, list.__add__, fuse) == list(range(N))
        assert not fuse.exists()
        client.wait_for_workers(2, timeout=120)
        assert open_files(client, tmp_path) == 20
    assert open_files(client, tmp_path) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at /proc")
def test_caches_go_when_their_client_does(client, tmp_path):
    write(path := tmp_path / "rows.vw")
    with connect(client.scheduler.address) as other:
        source = cluster_source(other, path, n_shards=2)
        source.dispatcher.prepare(keep_labels, tmp_path)
        assert open_files(client, tmp_path) == 2
    deadline = time.monotonic() + 30
    while open_files(client, tmp_path):
        assert time.monotonic() < deadline
        time.sleep(0.3)


def write_for_ever(client_pid, source, file):
    """Presses Ctrl-C on the client once both workers are writing."""
    draft = os.path.dirname(file.name)
    while len(os.listdir(draft)) < 2:
        time.sleep(0.05)
    if file.name.endswith("1.csv"):
        os.kill(client_pid, signal.SIGINT)
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        list(source.blocks())
        time.sleep(0.05)
    open(f"{draft}/../never stopped", "w").close()


def test_ctrl_c_stops_the_workers_and_leaves_no_file(client, tmp_path):
    write(path := tmp_path / "rows.vw")
    client.wait_for_workers(2, timeout=120)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt), cluster_source(client, path, n_shards=2) as source:
        write_on_workers(source, partial(write_for_ever, os.getpid()), tmp_path / "out.csv", "p")
    signal.signal(signal.SIGINT, earlier)
    with cluster_source(client, path, n_shards=2) as source:
        source.dispatcher.map(bool)  # which waits for both threads
    assert os.listdir(tmp_path) == ["rows.vw"]


def test_a_task_that_no_worker_is_left_for_is_given_up(client, monkeypatch):
    monkeypatch.setattr("streamlearn.distributed.dispatcher.WORKER_PATIENCE", 0.1)
    monkeypatch.setattr(client, "nthreads", dict)
    with pytest.raises(ClusterError, match="has had no workers"):
        result_of(client.submit(int, pure=False, workers=["gone"]))


def test_without_dask_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SettingsError, match=r"pip install 'dask\[distributed\]'"):
        connect("tcp://127.0.0.1:8786")


def test_a_scheduler_that_is_not_there_is_named():
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(SettingsError, match="cannot reach a Dask scheduler"):
            connect(f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_a_lost_connection_is_named(client, tmp_path):
    write(path := tmp_path / "rows.vw")
    other = connect(client.scheduler.address)
    with cluster_source(other, path, n_shards=2) as source:
        source.dispatcher.map(bool)
        other.close()
        with pytest.raises(ClusterError, match="connection to the Dask scheduler is closed"):
            source.dispatcher.map(bool)


def test_workers_of_another_version_are_refused(client, monkeypatch):
    monkeypatch.setattr("streamlearn.__version__", "9.9")
    with pytest.raises(ClusterError, match=r"has streamlearn \d.*install streamlearn 9\.9"):
        cluster_source(client, "rows.csv")


def test_an_error_from_a_worker_is_worded_for_the_client(client, tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("label,x\n1,2\n3,4\n5\n6,7\n")
    for on_command_line, advice in (True, "--skip-bad-rows"), (False, "skip_bad_rows=True"):
        speak_of_flags(on_command_line)
        with pytest.raises(BadRowError, match=advice):
            by_shard(client, path, 1)
