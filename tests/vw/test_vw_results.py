"""`streamlearn vw` gives Vowpal Wabbit's numbers, however the work is arranged."""

import bz2
import gzip
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file

from streamlearn._core import cpu
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.models.linear.sgd.engine import Engine, Settings
from tests.common import vw_data
from tests.common.command import run
from tests.common.oracle import as_vw, deviation, numbers, ours, predictions, summary, table, theirs

pytestmark = pytest.mark.usefixtures("in_tmp")

# Without the invariant part, a run is stable only at a low rate.
RULES = [
    "",
    "--sgd -l 0.05",
    "--adaptive -l 0.1",
    "--normalized -l 0.05",
    "--invariant -l 0.1",
    "--adaptive --normalized -l 0.2",
    "--adaptive --invariant -l 0.5",
    "--normalized --invariant -l 0.2",
    "--ftrl --ftrl_alpha 0.1",
]
LOSSES = {"logistic": "signs", "hinge": "signs", "squared": "reals", "classic": "reals"}
LOSSES |= {"quantile": "reals", "poisson": "counts"}
CROSSES = [
    "-q ab",
    "-q ba -q ab",
    "-q aa",
    "-q aa --permutations",
    "-q :: --noconstant",
    "-q a:",
    "-q :: --leave_duplicate_interactions",
    "--cubic abc",
    "--cubic aba",
    "--cubic aab --permutations",
    "--cubic :::",
    "--interactions bbbc --interactions ca",
]
OPTIONS = [
    "--l1 1e-4",
    "--l2 1e-3",
    "--sgd -l 0.1 --l1 1e-3 --l2 1e-3",
    "--sgd -l 0.5 --power_t 0 --l2 0.3",
    "--ftrl --l1 0.5 --l2 1 --ftrl_beta 0.2",
    "--power_t 0.3",
    "--power_t 1 --initial_t 3",
    "--power_t 0 -l 0.1",
    "--sgd -l 0.01 --initial_t 100",
    "--normalized --power_t 0.7 -l 0.1",
    "--initial_weight 0.1",
    "--ignore a",
    "--keep b --keep c -q bc",
    "--link logistic",
    "--link glf1",
    "--link poisson",
    "--binary",
    "--min_prediction -0.5 --max_prediction 0.7",
    "--passes 3 -c -k --decay_learning_rate 0.8 --holdout_off",
    "--passes 4 -c -k --holdout_period 3",
    "--holdout_after 300",
]
TITANIC = (
    "train_titanic.vw -f model.vw --binary --passes 20 -c -q ff --sgd --l1 0.00000001 "
    "--l2 0.0000001 --learning_rate 0.5 --loss_function logistic"
)


def assert_same_as_vw(flags):
    assert deviation(predictions(as_vw, flags), predictions(theirs, flags)) < 1e-4


@pytest.mark.parametrize("bits", [4, 18])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_and_loss(rule, loss, bits):
    vw_data.write("d.vw", labels=LOSSES[loss])
    assert_same_as_vw(f"-d d.vw -b {bits} --loss_function {loss} {rule}")


@pytest.mark.parametrize("bits", [4, 18])
@pytest.mark.parametrize("rule", ["", "--sgd -l 0.01", "--ftrl --ftrl_alpha 0.02"])
@pytest.mark.parametrize("cross", CROSSES)
def test_each_form_of_interaction(cross, rule, bits):
    vw_data.write("d.vw", 200)
    assert_same_as_vw(f"-d d.vw -b {bits} --loss_function logistic {rule} {cross}")


@pytest.mark.parametrize("options", OPTIONS)
def test_each_option(options):
    assert_same_as_vw(f"-d {vw_data.write('d.vw')} --loss_function logistic {options}")


@pytest.mark.parametrize("loss", ["logistic", "squared", "hinge", "quantile"])
@pytest.mark.parametrize("flags", [*RULES, "-b 8", "-q ff", "-q ff --ftrl", "-q ff --sgd -l 1"])
def test_rcv1(shared, flags, loss):
    assert_same_as_vw(f"-d {shared}/data/rcv1_small.vw.gz --loss_function {loss} {flags}")


@pytest.mark.parametrize("flags", ["--loss_function logistic", "", "--ftrl", "--sgd -l 1"])
def test_rcv1_in_sixteen_slots(shared, flags):
    """Hinge and quantile loss are chaotic here: the last bit of -l moves VW's scores by 0.05."""
    assert_same_as_vw(f"-d {shared}/data/rcv1_small.vw.gz -b 4 {flags}")


@pytest.mark.parametrize("rule", ["-l 0.02", "--sgd -l 0.0001", "--ftrl --ftrl_alpha 0.001"])
def test_rows_of_many_blocks_with_repeats(rule):
    wide = [
        f"{i % 2 * 2 - 1} |a {' '.join(f'w{j * i % 90}' for j in range(120))}" for i in range(9)
    ]
    Path("d.vw").write_text("\n".join(wide))
    assert_same_as_vw(f"-d d.vw -q aa --loss_function logistic {rule}")


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--loss_function logistic --binary -q ab",
        "--loss_function hinge --passes 3 -c -k",
        "--loss_function quantile --quantile_tau 0.3 --passes 2 -c -k --holdout_off",
    ],
)
def test_table_summary_and_raw_scores(flags):
    flags = f"-d {vw_data.write('d.vw')} {flags}"
    found, expected = as_vw(f"{flags} -r ours.txt"), theirs(f"{flags} -r theirs.txt")
    assert deviation(numbers("ours.txt"), numbers("theirs.txt")) < 1e-4
    lines = [*table(found), *(summary(found)[name] for name in summary(expected))]
    expected_lines = [*table(expected), *summary(expected).values()]
    assert len(table(expected)) > 5
    for line, expected_line in zip(lines, expected_lines, strict=True):
        assert len(line) == len(expected_line)
        for word, expected_word in zip(line.split(), expected_line.split(), strict=True):
            assert word == expected_word or float(word) == pytest.approx(
                float(expected_word), abs=2e-4
            )


def test_prediction_lines_have_vws_form():
    Path("d.vw").write_text("1 'ab| x\n-1 | y\n 'only| x\n3 | x:0.25\n| x:-40\n")
    as_vw("-d d.vw -p ours.txt")
    theirs("-d d.vw -p theirs.txt")
    assert Path("ours.txt").read_text() == Path("theirs.txt").read_text()


def test_readable_model_lists_vws_weights():
    flags = f"-d {vw_data.write('d.vw')} -q ab --l1 1e-4 --readable_model"
    as_vw(f"{flags} ours.txt")
    theirs(f"{flags} theirs.txt")
    found, expected = (
        np.loadtxt(Path(name).read_text().split("l2_state 1\n")[1].replace(":", " ").splitlines())
        for name in ("ours.txt", "theirs.txt")
    )
    assert deviation(found, expected) < 1e-4


def test_titanic(shared):
    for name in ("train_titanic.vw", "test_titanic.vw"):
        shutil.copy(shared / "data" / name, name)
    log = as_vw(TITANIC)
    assert summary(log)["number of examples per pass"] == "802"
    assert table(log)[0].split()[-1] == "36"
    as_vw("-d test_titanic.vw -t -i model.vw -p predictions.txt")
    assert list(numbers("predictions.txt")[:6]) == [-1, 1, -1, -1, 1, -1]

    rows = [row.split() for row in table(as_vw(f"{TITANIC} --permutations"))]
    assert rows[0][-1] == "57"
    published = {"64": "0.468750", "128": "0.375000", "256": "0.351562", "512": "0.359375"}
    assert {row[2]: row[0] for row in rows if row[2] in published} == published


@pytest.mark.parametrize("flags", ["-q ::", "--sgd -l 0.1 --l2 1e-4", "--ftrl", "--power_t 0.4"])
def test_every_cpu_path_gives_the_same_bits(flags):
    vw_data.write("d.vw")
    with open("d.vw", "a") as file:
        file.write(
            "1 |a " + " ".join(f"name{'x' * (i % 40)}:{i / 7:.{i % 9}e}" for i in range(2500))
        )
    for path in cpu.supported():
        args = f"d.vw --loss_function logistic -b 10 {flags} -f {path}".split()
        run("vw", *args, env={"STREAMLEARN_CPU": path})
    assert len({Path(path).read_bytes() for path in cpu.supported()}) == 1


@pytest.mark.parametrize(("threads", "chunk_bytes"), [(1, 1), (2, 100), (5, 3000), (3, 1 << 20)])
def test_threads_and_chunks_change_nothing(threads, chunk_bytes):
    def scores(reader):
        engine = Engine(Settings(bits=8, terms=("::",), loss="logistic"))
        return b"".join(engine.learn(batch).raw for batch in reader.batches(["d.vw"]))

    vw_data.write("d.vw", 1000)
    expected = scores(TextReader(TextOptions()))
    assert len(expected) == 4000
    assert scores(TextReader(TextOptions(), threads, chunk_bytes)) == expected


def test_every_source_gives_the_same_predictions():

    text = Path(vw_data.write("d.vw", 30_000)).read_bytes()
    middle = text.index(b"\n", len(text) // 3)
    files = {"a": text[:middle], "b": text[middle + 1 :], "unnamed": gzip.compress(text, 1)}
    files |= {"d.bz2": bz2.compress(text), "d.zst": pa.compress(text, "zstd", asbytes=True)}
    files |= {"d.gz": gzip.compress(text[:999], 1) + gzip.compress(text[999:], 1)}
    files |= {"utf16": text.decode().encode("utf-16")}
    files |= {"windows": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")}
    files |= {"tabs": text.replace(b" ", b"\t")}
    for name, content in files.items():
        Path(name).write_bytes(content)
    flags = "-q ab --passes 2 --quiet -p stdout"
    expected = run("vw", *flags.split(), stdin=text).stdout
    assert expected.count("\n") == 60_000
    for source in ["d.vw -c", "d.vw -c", "a b", *list(files)[2:]]:
        ours(f"{source} {flags.replace('stdout', 'found.txt')}")
        assert Path("found.txt").read_text() == expected, source
    assert run("vw", *flags.split(), stdin=files["d.gz"]).stdout == expected
    assert run("vw", "--cache_file", "d.vw.cache", *flags.split()).stdout == expected


@pytest.mark.parametrize(
    "flags",
    [
        "--loss_function logistic -q aa --permutations --l1 1e-4 --l2 1e-4 --ignore c",
        "--sgd -l 0.02 --initial_t 4 --l2 1e-3 -b 6",
        "--ftrl --ftrl_alpha 0.2 --l1 0.3 --loss_function hinge",
        "--loss_function quantile --quantile_tau 0.8 --initial_t 2 --initial_weight 0.1 -b 21",
    ],
)
@pytest.mark.parametrize("repeat_flags", [False, True])
def test_resuming_equals_one_unbroken_run(flags, repeat_flags):
    vw_data.write("a.vw", seed=1), vw_data.write("b.vw", seed=2)
    unbroken = predictions(ours, f"a.vw b.vw {flags} -f unbroken")
    ours(f"a.vw {flags} -f model")
    resumed = predictions(ours, f"b.vw -i model -f model {flags if repeat_flags else ''}")
    assert np.array_equal(resumed, unbroken[400:])
    found, expected = load_file("model"), load_file("unbroken")
    assert all(
        np.array_equal(found[name], expected[name]) for name in expected.keys() - {"checksum"}
    )


@pytest.mark.parametrize("flags", ["-q ab --link logistic", "--sgd -l 0.1 --l1 1e-3", "--ftrl"])
def test_a_saved_model_predicts_as_vws_does(flags):
    vw_data.write("train.vw"), vw_data.write("test.vw", seed=1)
    results = []
    for program in (as_vw, theirs):
        program(f"-d train.vw --loss_function logistic {flags} -f model")
        results.append(predictions(program, "-d test.vw -t -i model"))
    assert deviation(*results) < 1e-4


@pytest.mark.parametrize("patience", [3, 0])
def test_the_saved_model_is_the_pass_whose_loss_is_printed(patience):
    flags = f"{vw_data.write('d.vw')} -q aa -q ac -l 3 --loss_function logistic"
    figures = summary(ours(f"{flags} --passes 12 --early_terminate {patience} -f best"))
    losses = [summary(ours(f"{flags} --passes {n} -f m{n}"))["average loss"] for n in range(2, 13)]
    best = 2 + losses.index(figures["average loss"])
    assert figures["average loss"] == min(losses)
    assert best < int(figures["passes used"]) <= (best + patience if patience else 12)
    assert Path("best").read_bytes() == Path(f"m{best}").read_bytes()
