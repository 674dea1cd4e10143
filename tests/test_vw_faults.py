"""When something goes wrong, `streamlearn vw` says what, fails, and loses nothing."""

import gzip
import os
import random
import resource
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from streamlearn.data import streams
from streamlearn.errors import DataError, ModelFileError, SettingsError
from tests import vw_data
from tests.command import ENV, run, start
from tests.oracle import ours, predictions, summary

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full or RLIMIT_AS")


@pytest.fixture(autouse=True)
def data(in_tmp):
    return Path(vw_data.write("d.vw")).read_bytes()


@pytest.fixture
def old_model():
    """A model that the test must leave as it is, with no draft beside it."""
    ours("d.vw -f model")
    before = Path("model").read_bytes()
    yield
    assert Path("model").read_bytes() == before
    assert not list(Path().glob("*.writing"))


def fails(flags, words, status=1, **options):
    done = run("vw", *flags.split(), status=status, **options)
    assert words in done.stderr
    return done


def limit(kind, amount):
    return {"preexec_fn": lambda: resource.setrlimit(kind, (amount, amount))}


def damaged(content, n_each):
    rng = random.Random(0)
    for place in [0, 9, len(content) - 1, *rng.sample(range(len(content)), n_each)]:
        yield content[:place]
        yield content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :]


def test_a_cache_is_reused_until_its_source_or_settings_change(data):
    assert "creating cache_file" in ours("d.vw -c")
    assert "using cache_file" in ours("d.vw -c -b 8 -q ab")
    assert "creating cache_file" in ours("d.vw -c -k")
    assert "different settings" in ours("d.vw -c --ignore a")
    ours("d.vw -c")
    times = os.stat("d.vw")
    Path("d.vw").write_bytes(data.replace(b"w1", b"w2"))
    os.utime("d.vw", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert np.array_equal(predictions(ours, "d.vw -c"), predictions(ours, "d.vw"))


def test_a_damaged_cache_is_rebuilt_even_in_mid_pass(data):
    Path("d.vw").write_bytes(data * 120)
    expected = predictions(ours, "d.vw -c --holdout_after 40000")
    for content in damaged(Path("d.vw.cache").read_bytes(), 6):
        Path("d.vw.cache").write_bytes(content)
        assert np.array_equal(predictions(ours, "d.vw -c --holdout_after 40000"), expected)
        assert "rebuilding" not in ours("d.vw -c")


def test_a_cache_never_stands_in_for_piped_data():
    for text in ("1 | a\n", "1 | a\n-1 | b\n"):
        for source in ("", "-d /dev/stdin"):
            log = run("vw", *f"{source} --cache_file c --passes 2".split(), stdin=text).stderr
            assert summary(log)["number of examples per pass"] == str(text.count("\n"))


def test_runs_that_share_a_cache_file_each_learn_their_own_data(data):
    Path("e.vw").write_bytes(Path(vw_data.write("e.vw", seed=1)).read_bytes() * 99)
    Path("d.vw").write_bytes(data * 99)
    runs = [
        start("vw", name, "--cache_file", "c", "--passes", 3, **PIPES) for name in ("d.vw", "e.vw")
    ]
    for name, process in zip(("d.vw", "e.vw"), runs, strict=True):
        assert summary(process.communicate()[1].decode()) == summary(ours(f"{name} --passes 3"))


def test_a_temporary_cache_goes_where_asked_and_leaves_nothing(data):
    os.mkdir("spool")
    options = limit(resource.RLIMIT_FSIZE, 1000)
    fails(
        "d.vw --passes 2 --temp-dir spool", "a temporary file in spool: File too large", **options
    )
    run("vw", "--passes", 2, "--temp-dir", "spool", stdin=data)
    assert (sorted(os.listdir()), os.listdir("spool")) == (["d.vw", "spool"], [])


def test_a_damaged_model_is_refused():
    ours("d.vw -f model")
    for content in [*damaged(Path("model").read_bytes(), 40), b"1 | text\n"]:
        Path("model").write_bytes(content)
        with pytest.raises(ModelFileError, match=r"^model: "):
            ours("d.vw -t -i model")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("d.vw -t", "-t needs a model"),
        ("d.vw -i model -b 20", "-b 18, not 20"),
        ("d.vw -i model --sgd", "another update rule"),
        ("d.vw --learning_rat 1", "Did you mean --learning_rate"),
        ("d.vw --cb 2", "--cb is not supported"),
        ("d.vw -l nan", "invalid real value"),
        ("d.vw -l -1", "learning rate must be from 0"),
        ("d.vw -b 40", "to 31"),
        ("d.vw -q abc", "2 namespaces"),
        ("d.vw -p -f model", "expected one argument"),
        ("d.vw --quantile_tau 0.2", "needs --loss_function quantile"),
        ("d.vw -p ./d.vw", "also an input"),
        ("d.vw -f d.vw", "also an input"),
        ("d.vw -i model -t -p model", "also an input"),
        ("d.vw -f model -p model", "also another output"),
        ("d.vw --cache_file model", "is not a cache"),
        ("d.vw --cache_file a --cache_file b", "one --cache_file"),
    ],
)
@pytest.mark.usefixtures("old_model")
def test_wrong_flags_are_refused(data, flags, words):
    with pytest.raises(SettingsError, match=words):
        ours(flags)
    assert Path("d.vw").read_bytes() == data


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        (b"", "", "bad: there are no rows"),
        (b"| a\n| b\n", "", "has a label"),
        (b"1\n0\n", "", "no row has a feature"),
        (b"1 | a\n" * 500_000 + b"1 | x:3kg\n", "", "bad:500001:5: "),
        (b"1 | a\n2 | b\n", "--loss_function logistic", "bad:2:1: expected a number from -1 to 1"),
        (b"-1 | a\n", "--loss_function poisson", "at least 0"),
        (gzip.compress(b"1 | a\n" * 9999)[:-20], "", "bad: the data is damaged or cut short"),
        (gzip.compress(b"1 | a\n")[:-8] + bytes(8), "", "bad: the data is damaged"),
        (b"1 |a x\n1 |a x:1e10\n", "--cubic aaa", "bad:2: the squares"),
        (b"1e18 | x:1e18\n", "--sgd", "bad:1: learning diverged"),
        (b"1 |a " + b" ".join(b"%d" % i for i in range(9999)), "--cubic :::", "is the limit"),
    ],
    ids=range(11),
)
@pytest.mark.usefixtures("old_model")
def test_bad_input_stops_the_run(content, flags, words):
    Path("bad").write_bytes(content)
    fails(f"bad -f model -p p --passes 2 --quiet {flags}", words)
    assert sorted(os.listdir()) == ["bad", "d.vw", "model"]


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(streams, "MAX_LINE_BYTES", 1 << 20)
    Path("long").write_bytes(b"1 | " + b"x" * (3 << 20))
    Path("long.gz").write_bytes(gzip.compress(Path("long").read_bytes()))
    for name in ("long", "long.gz"):
        with pytest.raises(DataError, match="longer than the limit"):
            ours(name)


def test_a_line_of_two_million_features_is_read_from_text_and_cache():
    Path("long").write_text("1 | " + " ".join(f"f{i}" for i in range(2_000_000)))
    for _ in range(2):
        assert summary(ours("long -c"))["total feature number"] == "2000001"


def test_bad_rows_can_be_skipped_and_are_counted(data):
    Path("mixed").write_bytes(b"1 | x:3e19\n1 |b x:1e10\n" + data + b"what | x\n")
    assert "bad lines skipped: 3; the first was mixed:" in ours(
        "mixed --cubic bbb --skip-bad-rows -f a"
    )
    ours("d.vw --cubic bbb -f b")
    assert Path("a").read_bytes() == Path("b").read_bytes()


@linux_only
@pytest.mark.usefixtures("old_model")
def test_failures_of_output_name_the_file():
    os.symlink("/dev/full", "full")
    fails("d.vw --quiet -f model -p full", "full: No space left")
    fails("d.vw -f full", "full: No space left")
    fails("d.vw -f model -q ab", "model: File too large", **limit(resource.RLIMIT_FSIZE, 500))
    fails("d.vw -f model -c", "d.vw.cache: File too large", **limit(resource.RLIMIT_FSIZE, 9000))
    assert "average" not in fails("d.vw -f model -p d.vw/p", "d.vw/p: Not a directory").stderr
    fails("absent.vw -f model", "absent.vw: No such file")
    fails("d.vw -f model -b 29", "needs 8.0 GiB", **limit(resource.RLIMIT_AS, 2 << 30))
    assert os.path.islink("full")


def test_outputs_go_through_fifos_and_links_and_into_new_folders():
    os.mkfifo("fifo")
    os.symlink("new/folder/model", "link")
    ours("d.vw -f link")
    process = start("vw", "d.vw", "--quiet", "-f", "fifo")
    assert Path("fifo").read_bytes() == Path("new/folder/model").read_bytes()
    assert process.wait() == 0
    assert stat.S_ISFIFO(os.stat("fifo").st_mode)
    assert os.path.islink("link")


def answered_process(*flags):
    """A run on a pipe that has answered one line, and waits for more."""
    process = start("vw", "--quiet", "-p", "stdout", *flags, **PIPES)
    process.stdin.write(b"1 'first| a\n")
    process.stdin.flush()
    assert process.stdout.readline() == b"0 first\n"
    return process


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.usefixtures("old_model")
def test_a_lone_line_is_answered_and_a_signal_ends_the_run(number, threads):
    with answered_process("-f", "model", "--threads", threads) as process:
        process.send_signal(number)
        assert (process.wait(30), process.stderr.read()) == (128 + number, b"")


@pytest.mark.usefixtures("old_model")
def test_the_next_run_clears_up_after_a_kill():
    with answered_process("--cache_file", "c", "-f", "model") as process:
        process.stdin.write(b"1 | a\n" * 9999)
        process.stdin.flush()
        while not any(path.stat().st_size for path in Path().glob("c.*.writing")):
            process.stdout.readline()
        process.kill()
    for draft in Path().glob("*.writing"):
        os.utime(draft, (0, 0))
    ours("d.vw --cache_file c -f model")


def test_a_file_of_predictions_follows_a_pipe():
    with start("vw", "--quiet", "-p", "p", **PIPES) as process:
        process.stdin.write(b"1 | a\n")
        process.stdin.flush()
        while not os.path.exists("p"):
            assert process.poll() is None
            time.sleep(0.01)
        assert Path("p").read_text() == "0\n"


def test_a_closed_prediction_pipe_ends_the_run_quietly():
    with answered_process() as process:
        process.stdout.close()
        process.stdin.write(b"1 | a\n")
        process.stdin.flush()
        assert (process.wait(30), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize("flags", ["--loss_function logistic", "--loss_function hinge", "--binary"])
def test_zero_is_the_negative_class(data, flags):
    Path("zeros").write_bytes((b"\n" + data).replace(b"\n-1 ", b"\n0 "))
    assert np.array_equal(predictions(ours, f"zeros {flags}"), predictions(ours, f"d.vw {flags}"))
    assert "labels of 0 read as the negative class" in ours(f"zeros {flags}")


def test_binary_predictions_do_not_depend_on_the_link():
    flags = "d.vw --binary --loss_function logistic"
    assert np.array_equal(predictions(ours, f"{flags} --link logistic"), predictions(ours, flags))


def test_one_bound_leaves_the_other_side_open():
    found = predictions(ours, "d.vw --min_prediction -0.25")
    assert found.min() == -0.25 < 0.5 < found.max()


HOUSES = "".join(
    f"{300_000 + i * 37 % 100 * 1000} | area:{i * 37 % 100 * 30}\n" for i in range(500)
)


@pytest.mark.parametrize(
    ("content", "flags", "words"),
    [
        ("1 | a b:nan\n", "", "treated as missing: 1"),
        ("1 | a\n1 | a\n1 -0.5 | a\n", "", "being negative: 1"),
        (HOUSES, "", "worse than a constant"),
        (HOUSES, "--sgd", "worse than a constant"),
        ("1 | a\n" * 60 + "-1 | b\n" * 60, "", "sorted by label"),
        ("1 |a x\n", "-q xy", "the cross 'xy' made nothing"),
        ("1 |a " + " ".join(map(str, range(5000))), "-q ::", "12,502,500 features a row"),
        (("-1 | common\n" * 9 + "1 | rare\n") * 3, "--passes 5", "1 occurs only in held-out lines"),
        ("1 | a\n2 | b\n", "--binary", "range from 1 to 2"),
    ],
    ids=range(9),
)
def test_doubtful_runs_draw_a_warning(content, flags, words):
    Path("doubtful").write_text(content)
    assert words in ours(f"doubtful --quiet {flags}")


def test_a_sound_quiet_run_prints_nothing():
    assert ours("d.vw --quiet -q bc --passes 3 --loss_function logistic") == ""


def test_reported_cases(shared):
    cases = shared / "cases"
    assert summary(ours(f"{cases}/six_rows.vw --passes 5 -f m"))["passes used"] == "5"
    assert predictions(ours, f"{cases}/six_rows.vw -t -i m")[0] == pytest.approx(0.730424, abs=1e-5)
    ours(f"{cases}/six_rows.vw --loss_function logistic -f m")
    figures = summary(ours(f"{cases}/six_rows.vw -t -i m"))
    assert (figures["average loss"], figures["loss measured as"]) == ("0.430619", "log loss")
    linked = predictions(ours, f"{cases}/six_rows.vw -t -i m --link logistic")
    assert linked[0] == pytest.approx(0.629101, abs=1e-5)
    assert predictions(ours, f"{cases}/huge_first_value.vw --skip-bad-rows")[-1] > 0.9
    assert list(np.sign(predictions(ours, f"{cases}/tiny_value.vw")[-2:])) == [1, -1]
    assert predictions(ours, f"{cases}/tiny_weight.vw") == pytest.approx([0, 0, 0.506931], abs=1e-5)


def test_the_command_starts_without_heavy_libraries():
    env = {**ENV, "PYTHONPROFILEIMPORTTIME": "1"}
    imported = {
        line.split()[-1] for line in run("vw", "d.vw", "--quiet", env=env).stderr.splitlines()
    }
    assert "streamlearn.vw.session" in imported
    assert not imported & {"numpy", "pyarrow", "scipy", "rich"}
