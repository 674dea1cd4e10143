import io
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from streamlearn.cli import cluster
from streamlearn.errors import DataError, SettingsError
from tests.common.command import ENV, run

SHOPS = "shop,area,staff\nA,10,1\nB,12,1\nC,14,4\nD,100,20\nE,104,30\n"
# Scaled with divisor n - 1; the best of 3,000 starts in R, for k = 1..6.
MTCARS = [341, 179.081, 127.572, 86.819, 71.061, 58.724]


@pytest.fixture
def command(in_tmp, capfd):
    (in_tmp / "shops.csv").write_text(SHOPS)

    def call(*args):
        cluster.main([str(arg) for arg in args])
        return capfd.readouterr()

    return call


def test_sizes_and_centres_print_in_the_original_units(command):
    out, err = command("shops.csv", "-k", 2, "--standardize")
    header, large, small = (line.split() for line in out.splitlines()[:3])
    assert header[-2:] == ["area", "staff"]
    assert (large[:2], large[3:]) == (["0", "3"], ["12", "2"])
    assert (small[:2], small[3:]) == (["1", "2"], ["102", "25"])
    assert "left out: 'shop'" in err


def test_a_range_reaches_the_published_sums_of_squares(command, shared, in_tmp):
    cars = shared / "data" / "mtcars.csv"
    out, _ = command(
        cars, "-k", "1..11", "--standardize", "--json", "--plot", "e.svg", "-o", "m.sl"
    )
    result = json.loads(out)
    assert_allclose([entry["inertia"] for entry in result["range"][:6]], MTCARS, rtol=1e-4)
    assert result["suggested_k"] == sl.load("m.sl").n_clusters == 4
    assert "suggested k = 4" in (in_tmp / "e.svg").read_text()


def test_a_sorted_pipe_longer_than_the_sample_gives_a_range_on_one_read():
    rng = np.random.default_rng(0)
    X = np.repeat([[0, 0], [50, 0], [0, 50], [50, 50]], 5000, axis=0) + rng.normal(size=(20_000, 2))
    text = pd.DataFrame(X, columns=["x", "y"]).to_csv(index=False)
    done = run("cluster", "-", "-k", "2..6", "--sample-size", 2000, "--json", stdin=text)
    result = json.loads(done.stdout)
    assert (result["suggested_k"], result["clear_elbow"], result["exact"]) == (4, True, False)
    assert_allclose(result["sizes"], 5000, rtol=0.05)
    assert result["inertia"] == pytest.approx(40_000, rel=0.05)
    assert "estimates" in done.stderr


def test_the_command_and_fit_give_one_model(command, in_tmp):
    command("shops.csv", "-k", 2, "--weight", "staff", "-o", "command.sl")
    sl.KMeans(2).fit("shops.csv", weight="staff").save("fit.sl")
    assert (in_tmp / "command.sl").read_bytes() == (in_tmp / "fit.sl").read_bytes()
    assert_allclose(sl.load("fit.sl").cluster_centers_, [[102.4], [13]])


def test_resuming_adds_rows_and_keeps_the_numbers(command, in_tmp):
    command("shops.csv", "-k", 2, "-o", "m.sl")
    (in_tmp / "more.csv").write_text("staff,area\n25,108\n25,108\n")
    result = json.loads(command("more.csv", "--resume", "m.sl", "-o", "m.sl", "--json").out)
    assert (result["rows"], result["sizes"]) == (7, [3, 4])
    assert result["centres"] == [[12, 2], [105, 25]]
    assert result["inertia"] == pytest.approx(14 + 94)
    with pytest.raises(SettingsError, match="n_clusters=2"):
        command("more.csv", "--resume", "m.sl", "-k", 3)


def test_centres_are_written_as_csv(command):
    out, _ = command("shops.csv", "-k", 2, "--columns", "staff", "--centres", "-")
    table = pd.read_csv(io.StringIO(out))
    assert table.to_dict("list") == {"cluster": [0, 1], "size": [3, 2], "staff": [2, 25]}


def test_the_report_shows_the_centres_and_the_elbow(command, in_tmp):
    result = json.loads(command("shops.csv", "-k", "1..3", "--report", "r.html", "--json").out)
    html = (in_tmp / "r.html").read_text()
    assert "<svg" in html
    assert f"suggested k: {result['k']}" in html
    assert all(f"<td>{value:.6g}</td>" in html for centre in result["centres"] for value in centre)


def test_an_endless_pipe_is_saved_at_checkpoints_and_on_a_signal(in_tmp):
    args = ["cluster", "-", "-k", "2", "--checkpoint-every", "100", "-o", "m.sl"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": ENV}
    with subprocess.Popen([sys.executable, "-m", "streamlearn", *args], **pipes) as process:
        process.stdin.write("a,b\n" + "1.5,2\n9.5,8\n" * 100)
        process.stdin.flush()
        assert any("saved m.sl after 200 rows" in line for line in process.stderr)
        assert sorted(sl.load("m.sl").cluster_centers_.tolist()) == [[1.5, 2], [9.5, 8]]
        (in_tmp / "m.sl").unlink()
        process.send_signal(signal.SIGUSR1)
        assert any("saved m.sl" in line for line in process.stderr)
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
    assert sl.load("m.sl").n_rows_ == 200


def test_column_names_stay_text(command, in_tmp):
    (in_tmp / "odd.csv").write_text("=1+1,\x1b[31mred,size\n1,2,3\n5,6,7\n")
    out, err = command("odd.csv", "-k", 1, "--centres", "c.csv")
    assert "\x1b" not in out + err
    assert (in_tmp / "c.csv").read_text().startswith("_cluster,_size,'=1+1,")


def test_notes_tell_of_too_few_rows_and_of_a_dominant_column(command, in_tmp):
    assert "suggested k: 5" in command("shops.csv", "-k", "2..9").out
    assert "only 5 of the rows differ" in command("shops.csv", "-k", 9).err
    (in_tmp / "pay.csv").write_text("age,pay\n20,3000\n60,3100\n21,9000\n61,9100\n")
    assert "'pay' alone decides" in command("pay.csv", "-k", 2).err
    assert "alone decides" not in command("pay.csv", "-k", 2, "--standardize").err


@pytest.mark.parametrize("cell", ["oops", "1e300"])
def test_a_bad_cell_stops_the_run_with_its_line_or_is_skipped(command, in_tmp, cell):
    (in_tmp / "bad.csv").write_text(SHOPS + f"F,{cell},3\nG,,2\n")
    (in_tmp / "m.sl").write_text("earlier")
    with pytest.raises(DataError, match=r"bad.csv:7: .*'area'"):
        command("bad.csv", "-k", 2, "-o", "m.sl")
    assert (in_tmp / "m.sl").read_text() == "earlier"
    out, err = command("bad.csv", "-k", 2, "--skip-bad-rows", "--json")
    assert json.loads(out)["sizes"] == [4, 2]
    assert "skipped 1 bad row" in err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("-k 0", "expected a number"),
        ("-k 5..2", "expected a number"),
        ("-k 1..9999", "at most"),
        ("-k 99999999", "n_clusters"),
        ("-k 2 --plot e.png", "range"),
        ("--checkpoint-every 5 -o m.sl", "one number of clusters"),
        ("-o shops.csv", "also an input"),
        ("--centres - --json", "only one"),
        ("--columns aera", "Did you mean 'area'"),
        ("--ignore area,staff", "needs columns of numbers"),
        ("--weight shop", "shops.csv:2"),
    ],
)
def test_mistakes_are_named(command, args, message):
    with pytest.raises((SettingsError, DataError), match=message):
        command("shops.csv", *args.split())


def test_predict_labels_each_row(command, in_tmp):
    command("shops.csv", "-k", 2, "-o", "m.sl")
    done = run("predict", "m.sl", "-", "--keep", "shop", stdin="staff,shop,area\n22,X,90\n2,Y,\n")
    assert done.stdout == "shop,prediction\nX,1\nY,0\n"


def test_a_column_of_lists_is_so_many_columns(command, in_tmp):
    rows = ["[1.5, 0, 2]", "[2.5, 0, 4]", "null", "[50, 7.5, 0]"]
    lines = [f'{{"age": {age}, "v": {v}}}\n' for age, v in zip([1, 2, 3, 40], rows, strict=True)]
    (in_tmp / "v.jsonl").write_text("".join(lines))
    pd.read_json("v.jsonl", lines=True).to_parquet("v.parquet")
    for name in "v.jsonl", "v.parquet":
        result = json.loads(command(name, "-k", 2, "--json", "-o", "m.sl").out)
        assert result["columns"] == ["age", "v[0]", "v[1]", "v[2]"]
        assert_allclose(result["centres"], [[2, 2, 0, 3], [40, 50, 7.5, 0]])
    (in_tmp / "short.jsonl").write_text(lines[0] + '{"age": 1, "v": [1.5, 2]}\n')
    with pytest.raises(DataError, match=r"short.jsonl:2: expected 3 numbers .* found 2"):
        command("short.jsonl", "--resume", "m.sl")


def test_libsvm_files_may_show_new_indices_late(command, in_tmp):
    (in_tmp / "a.svm").write_text("1 0:1 2:7\n0 0:3 2:7\n")
    (in_tmp / "b.svm").write_text("1 2:1 90:5\n")
    (in_tmp / "c.svm").write_text("1 90:4 5000:1\n1 2:6\n")
    result = json.loads(command("a.svm", "b.svm", "a.svm", "-k", 2, "--json", "-o", "m.sl").out)
    expected = np.zeros((2, 91))
    expected[0, [0, 2]], expected[1, [2, 90]] = [2, 7], [1, 5]
    assert_allclose(result["centres"], expected)
    assert sl.load("m.sl").predict("c.svm").tolist() == [1, 0]
    assert "90=4.5" in command("c.svm", "--resume", "m.sl").out


def test_vw_text_is_clustered_by_its_hashed_features_and_weights(command, in_tmp):
    (in_tmp / "a.vw").write_text("1 |f red:3 |g x\n-1 3 |f red:4 |g x\n1 |f blue:9\n")
    result = json.loads(command("a.vw", "-k", 2, "--json").out)
    assert result["sizes"] == [4, 1]
    assert [sorted(filter(None, centre)) for centre in result["centres"]] == [[1, 3.75], [9]]
