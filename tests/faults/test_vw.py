"""When something goes wrong, `streamlearn vw` says what, fails, and loses nothing."""

import gzip
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import streamlearn as sl
from streamlearn.errors import DataError, SettingsError
from tests.common import vw_data
from tests.common.command import ENV, run, start
from tests.common.oracle import ours, predictions, summary, written
from tests.faults.test_models import damaged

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


def test_f01_f02_f03_f04_a_cache_is_reused_until_its_source_or_settings_change(data):
    assert "creating cache_file" in ours("d.vw -c")
    assert "using cache_file" in ours("d.vw -c -b 8 -q ab")
    for flags in ("-b 22", "-b 8", "--hash all", "--hash_seed 7", ""):
        assert written(ours, f"d.vw -c {flags}") == written(ours, f"d.vw {flags}")
    assert "creating cache_file" in ours("d.vw -c -k")
    assert "different settings" in ours("d.vw -c --ignore a")
    ours("d.vw -c")
    times = os.stat("d.vw")
    Path("d.vw").write_bytes(data.replace(b"w1", b"w2"))
    os.utime("d.vw", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert np.array_equal(predictions(ours, "d.vw -c"), predictions(ours, "d.vw"))


def test_f05_f06_f07_a_damaged_cache_is_rebuilt_even_in_mid_pass(data):
    Path("d.vw").write_bytes(data * 120)
    expected = predictions(ours, "d.vw -c --holdout_after 40000")
    for content in damaged(Path("d.vw.cache").read_bytes(), 6):
        Path("d.vw.cache").write_bytes(content)
        assert np.array_equal(predictions(ours, "d.vw -c --holdout_after 40000"), expected)
        assert "rebuilding" not in ours("d.vw -c")


def test_f12_f13_f14_a_cache_never_stands_in_for_piped_data():
    for text in ("1 | a\n", "1 | a\n-1 | b\n"):
        for source in ("", "-d /dev/stdin"):
            log = run("vw", *f"{source} --cache_file c --passes 2".split(), stdin=text).stderr
            assert summary(log)["number of examples per pass"] == str(text.count("\n"))


def test_f10_f11_runs_that_share_a_cache_file_each_learn_their_own_data(data):
    Path("e.vw").write_bytes(Path(vw_data.write("e.vw", seed=1)).read_bytes() * 99)
    Path("d.vw").write_bytes(data * 99)
    names = ["d.vw", "d.vw", "e.vw"]
    runs = [start("vw", name, "--cache_file", "c", "--passes", 3, **PIPES) for name in names]
    for name, process in zip(names, runs, strict=True):
        assert summary(process.communicate()[1].decode()) == summary(ours(f"{name} --passes 3"))


def test_f09_f12_a_temporary_cache_goes_where_asked_and_leaves_nothing(data):
    os.mkdir("spool")
    options = limit(resource.RLIMIT_FSIZE, 1000)
    fails(
        "d.vw --passes 2 --temp-dir spool", "a temporary file in spool: File too large", **options
    )
    run("vw", "--passes", 2, "--temp-dir", "spool", stdin=data)
    assert (sorted(os.listdir()), os.listdir("spool")) == (["d.vw", "spool"], [])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("d.vw -t", "-t needs a model"),
        ("d.vw -i model -b 20", "-b 18, not 20"),
        ("d.vw -i model --sgd", "another update rule"),
        ("d.vw --learning_rat 1", "Did you mean --learning_rate"),
        ("d.vw --lda 2", "--lda is not supported"),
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
def test_f18_f20_f33_f67_r03_wrong_flags_are_refused(data, flags, words):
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
def test_f34_f44_f52_f65_bad_input_stops_the_run(content, flags, words):
    Path("bad").write_bytes(content)
    fails(f"bad -f model -p p --passes 2 --quiet {flags}", words)
    assert sorted(os.listdir()) == ["bad", "d.vw", "model"]


def test_f53_a_line_of_two_million_features_is_read_from_text_and_cache():
    Path("long").write_text("1 | " + " ".join(f"f{i}" for i in range(2_000_000)))
    for _ in range(2):
        assert summary(ours("long -c"))["total feature number"] == "2000001"


@pytest.mark.parametrize(
    "line",
    [
        pytest.param("1 | t:12:30:45", id="f50-time"),
        pytest.param("1 | p:3,75", id="f50-comma"),
        pytest.param("1 | w: after", id="f51"),
        pytest.param("1 3:0.5 7:2", id="f52-libsvm"),
        pytest.param("1,2.5,red", id="f52-f70-csv"),
        pytest.param("1 | a\r-1 | b\r1 | a\r", id="f42"),
        pytest.param("1 | a:1e39", id="f57-large"),
        pytest.param("1 | a:1e20", id="f57-square"),
        pytest.param("nan | a", id="f58-nan"),
        pytest.param("spam | a", id="f58-word"),
        pytest.param("inf | a", id="f59-inf"),
        pytest.param("1e39 | a", id="f59-large"),
        pytest.param("1 inf | a", id="f60"),
    ],
)
@pytest.mark.usefixtures("old_model")
def test_a_bad_line_is_located_and_teaches_nothing(line):
    Path("bad").write_text(f"1 | a\n{line}\n")
    with pytest.raises(DataError, match=r"^bad:2:\d+: "):
        ours("bad -f model")
    model = sl.load("model")
    before = pickle.dumps(model)
    with pytest.raises(DataError):
        model.learn_one(line)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        pytest.param(b"1 | a\tb", [b"a", b"b"], id="f43"),
        pytest.param(b"1\t| a", [b"a"], id="f44"),
        pytest.param(b"1 | caf\xe9 caf\xc3\xa9", [b"caf\xe9", b"caf\xc3\xa9"], id="f45"),
        pytest.param(b"1 | a\0b a", [b"a\0b", b"a"], id="f46"),
        pytest.param(b"1 | http://example.org/x b", [b"http^//example.org/x", b"b"], id="f48"),
        pytest.param(b"1 | 12:30", [b"12"], id="f49"),
    ],
)
def test_an_odd_line_gives_the_features_that_the_format_defines(line, expected):
    Path("odd").write_bytes(line + b"\n")
    ours("odd --noconstant --invert_hash names")
    listing = Path("names").read_bytes().splitlines()
    listing = [entry for entry in listing if re.search(rb":\d+:\S+", entry)]
    assert sorted(entry.rsplit(b":", 2)[0] for entry in listing) == sorted(expected)


def test_f44_labels_that_touch_the_bar_are_tags_so_nothing_can_be_learnt():
    Path("touching").write_text("1|a x\n-1|a y\n")
    with pytest.raises(DataError, match="touching:1:1: '1' touches the bar"):
        ours("touching -f model")


def test_f21_r06_r12_a_model_is_tested_with_the_loss_that_it_learnt(data):
    ours("d.vw --loss_function logistic -f model")
    scores = predictions(ours, "d.vw -t -i model")
    heads = [line.partition(b"|")[0].partition(b"'")[0].split() for line in data.splitlines()]
    labels, weights = np.array([[*head, 1][:2] for head in heads], float).T
    figures = summary(ours("d.vw -t -i model"))
    assert figures["loss measured as"] == "log loss"
    expected = np.average(np.logaddexp(0, -labels * scores), weights=weights)
    assert float(figures["average loss"]) == pytest.approx(expected, abs=1e-5)
    linked = predictions(ours, "d.vw -t -i model --link logistic")
    assert linked == pytest.approx(1 / (1 + np.exp(-scores)), abs=1e-5)


def test_the_holdouts_log_loss_is_a_mean():
    Path("few").write_text("1 | a\n2 | b\n3 | c\n" * 10)
    flags = "--oaa 3 --probabilities --loss_function logistic --passes 2 -l 0"
    shown = summary(ours(f"few {flags}"))["log loss per held-out row"]
    assert shown == f"{np.log(3):.6f}"  # with no learning, each class has a third


def test_a_holdout_without_labels_has_no_log_loss():
    Path("few").write_text(("1 | a\n2 | b\n3 | c\n" * 3 + "| a\n") * 5)
    figures = summary(ours("few --oaa 3 --probabilities --loss_function logistic --passes 2"))
    assert figures["average multiclass log loss"] == "undefined (no holdout)"


def test_f50_bad_rows_can_be_skipped_and_are_counted(data):
    Path("mixed").write_bytes(b"1 | x:3e19\n1 |b x:1e10\n" + data + b"what | x\n")
    assert "bad lines skipped: 3; the first was mixed:" in ours(
        "mixed --cubic bbb --skip-bad-rows -f a"
    )
    ours("d.vw --cubic bbb -f b")
    assert Path("a").read_bytes() == Path("b").read_bytes()


@linux_only
@pytest.mark.usefixtures("old_model")
def test_f09_f24_f25_f67_failures_of_output_name_the_file():
    os.symlink("/dev/full", "full")
    fails("d.vw --quiet -f model -p full", "full: No space left")
    fails("d.vw -f model -q ab", "model: File too large", **limit(resource.RLIMIT_FSIZE, 500))
    fails("d.vw -f model -c", "d.vw.cache: File too large", **limit(resource.RLIMIT_FSIZE, 9000))
    fails("d.vw -f model -b 29", "needs 8.0 GiB", **limit(resource.RLIMIT_AS, 2 << 30))
    assert os.path.islink("full")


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
def test_f22_f23_a_lone_line_is_answered_and_a_signal_ends_the_run(number, threads):
    with answered_process("-f", "model", "--threads", threads) as process:
        process.send_signal(number)
        assert (process.wait(30), process.stderr.read()) == (128 + number, b"")


def test_a_file_of_predictions_follows_a_pipe():
    with start("vw", "--quiet", "-p", "p", **PIPES) as process:
        process.stdin.write(b"1 | a\n")
        process.stdin.flush()
        while not os.path.exists("p"):
            assert process.poll() is None
            time.sleep(0.01)
        assert Path("p").read_text() == "0\n"


def test_f30_a_closed_prediction_pipe_ends_the_run_quietly():
    with answered_process() as process:
        process.stdout.close()
        process.stdin.write(b"1 | a\n")
        process.stdin.flush()
        assert (process.wait(30), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize("flags", ["--loss_function logistic", "--loss_function hinge", "--binary"])
def test_f54_f55_zero_is_the_negative_class(data, flags):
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
def test_f56_f61_f62_f63_f64_f65_f66_r27_doubtful_runs_draw_a_warning(content, flags, words):
    Path("doubtful").write_text(content)
    assert words in ours(f"doubtful --quiet {flags}")


def test_a_sound_quiet_run_prints_nothing():
    assert ours("d.vw --quiet -q bc --passes 3 --loss_function logistic") == ""


def test_the_command_starts_without_heavy_libraries():
    env = {**ENV, "PYTHONPROFILEIMPORTTIME": "1"}
    imported = {
        line.split()[-1] for line in run("vw", "d.vw", "--quiet", env=env).stderr.splitlines()
    }
    assert "streamlearn.vw.session" in imported
    assert not imported & {"numpy", "pyarrow", "scipy", "rich"}
