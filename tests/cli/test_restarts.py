"""One command line starts and restarts a trainer, which ends as an unbroken run would."""

import csv
import gzip
import json
import os
import random
import shutil
import signal
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import streamlearn as sl
from benchmarks.soak import soak
from streamlearn.cli import _dispatch
from streamlearn.errors import DataError, SettingsError
from tests.common.command import running, send, wait_for
from tests.faults.process import run as run_forked

pytestmark = pytest.mark.usefixtures("in_tmp")
HEADER = "id,shop,price,y\n"
OPTIONS = "--label y --bits 12 --resume m.sl -o m.sl --predictions p.csv --keep id"


def rows(n_rows, first=0):
    for number in range(first, first + n_rows):
        rng = random.Random(number)
        price, shop = rng.gauss(50, 9), rng.choice(["north", "south", "west"])
        yield f"r{number},{shop},{price:.2f},{'yes' if rng.gauss(price, 9) > 50 else 'no'}\n"


def table(n_rows, first=0):
    return HEADER + "".join(rows(n_rows, first))


def as_json(lines, without=()):
    for row in csv.DictReader([HEADER, *lines]):
        row["price"] = float(row["price"])
        yield json.dumps({key: row[key] for key in row if key not in without}) + "\n"


def main(line):
    _dispatch(line.split())


def piped(text, options=OPTIONS, status=0):
    Path("stdin").write_text(text)
    done = run_forked(["train", "-", *options.split()], stdin="stdin")
    assert done.status == status, done.stderr
    return done


def logged(path="p.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines())) if os.path.exists(path) else []


def answers(path="m.sl"):
    return sl.load(path).predict_proba(list(map(json.loads, as_json(rows(50, 10**6))))).tolist()


def trainer(options=OPTIONS):
    return running("train", "-", *options.split())


def feed(process, text, n_logged):
    send(process, text.encode())
    wait_for(lambda: len(logged()) >= n_logged or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()


def test_one_command_line_starts_and_goes_on_and_records_its_place():
    options = f"{OPTIONS} --model linear --task classify --skip-bad-rows"
    began = datetime.now(UTC).replace(microsecond=0)
    assert run_forked(["checkpoint", "m.sl", "--rows"]).stdout == b"0\n"
    assert "starts anew" in piped(table(300) + "bad\n\n", options).stderr
    piped(table(200, 300) + "r500,cut sh", options)
    assert "no new rows" in piped("", options).stderr
    shown = json.loads(run_forked(["checkpoint", "m.sl"]).stdout)
    assert (shown["rows"], shown["rows_learnt"]) == (502, 500)
    assert began <= datetime.fromisoformat(shown["time"]) <= datetime.now(UTC)
    assert sl.load("m.sl").checkpoint_.rows == 502
    assert [row["id"] for row in logged()] == [f"r{number}" for number in range(500)]


def test_a_missing_or_damaged_model_is_not_taken_for_a_first_start():
    assert "No such file" in piped(table(99), "--label y --resume gone.sl -o m.sl", 1).stderr
    Path("m.sl").write_text("damaged")
    assert "cannot load" in piped(table(99), status=1).stderr
    assert Path("m.sl").read_text() == "damaged"


@pytest.mark.parametrize("more", ["", "--negative-rate 0.5", "--model factor", "--model bayes"])
@pytest.mark.parametrize("is_replayed", [True, False])
def test_a_log_loses_no_line_and_repeats_none(more, is_replayed):
    options = f"{OPTIONS.replace('--bits 12', '')} {more}"
    piped(table(400), options)
    shutil.copy("m.sl", "checkpoint.sl")
    piped(table(600, 400), options)
    whole, expected = Path("p.csv").read_text(), answers()
    # As if it had been killed within a line, some way past a checkpoint.
    shutil.copy("checkpoint.sl", "m.sl")
    Path("p.csv").write_text(whole[: whole.index("r700,") + 7])
    if is_replayed:
        piped(table(100, 400), options)
        piped(table(500, 500), options)
        assert (Path("p.csv").read_text(), answers()) == (whole, expected)
    else:
        piped(table(100, 900), options)
        assert Path("p.csv").read_text().startswith(whole[: whole.index("r700,")] + "r900,")
        assert len(logged()) == 800


def test_a_stream_keeps_an_earlier_log_even_without_resume_and_refuses_another_file():
    plain = "--label y -o m.sl --predictions p.csv"
    piped(table(50), plain)
    piped(table(50), plain)
    assert len(logged()) == 100
    before = Path("p.csv").read_text()
    assert "cannot go on in it" in piped(table(50), f"{plain} --keep id", 2).stderr
    assert Path("p.csv").read_text() == before


def test_two_trainers_cannot_share_a_log():
    piped(table(50))
    with trainer() as process:
        feed(process, table(5, 50), 55)
        assert "another run" in piped(table(5), status=2).stderr


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_a_slow_start_and_a_kill_within_it_end_with_the_model_of_a_fast_stream(form):
    lines = list(rows(700))
    lines[90] = "r90,west,50.00,maybe\n"
    header, lines = (HEADER, lines) if form == "csv" else ("", list(as_json(lines)))
    piped(header + "".join(lines), "--label y --bits 12 -o fast.sl")
    with trainer() as process:
        feed(process, header + lines[0], 1)
        feed(process, "".join(lines[1:200]), 200)
        process.send_signal(signal.SIGUSR1)
        wait_for(lambda: os.path.exists("m.sl") and sl.load("m.sl").checkpoint_.rows == 200)
        feed(process, "".join(lines[200:300]), 300)
    model = sl.load("m.sl")
    assert model.checkpoint_.is_provisional
    assert model.checkpoint_.first_rows == (header + "".join(lines[:200])).encode()
    model.set_params(names=False).save("shared.sl")
    assert b"r199" not in Path("shared.sl").read_bytes()
    piped(header + "".join(lines[200:]))
    assert answers() == answers("fast.sl")
    checkpoint = sl.load("m.sl").checkpoint_
    assert (checkpoint.rows, checkpoint.is_provisional, checkpoint.first_rows) == (700, False, b"")
    assert [row["id"] for row in logged()] == [f"r{number}" for number in range(700)]
    assert (logged()[0]["p_maybe"], float(logged()[-1]["p_maybe"]) > 0) == ("", True)


def test_the_first_rows_do_not_settle_the_task_or_the_columns():
    lines = ["size,code,y\n", "1,7,2\n", "2,7,2\n"]
    lines += [f"{n % 17},{'abc'[n % 3]},{n % 17 * 1.5 + n % 3}\n" for n in range(300)]
    with trainer("--label y -o m.sl --predictions p.csv") as process:
        feed(process, "".join(lines[:3]), 2)
        feed(process, "".join(lines[3:]), 302)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 128 + signal.SIGHUP
    model = sl.load("m.sl")
    assert model.predict_one({"size": 10, "code": "c"}) == pytest.approx(17, abs=1.5)
    assert (model.checkpoint_.rows, model.checkpoint_.first_rows) == (302, b"")


@pytest.mark.parametrize("start", ["new", "named classes", "resumed"])
def test_rows_are_answered_until_labels_come(start):
    if start == "resumed":
        piped(table(200), "--label y --bits 12 -o m.sl")
    with trainer(OPTIONS + " --classes yes,no" * (start == "named classes")) as process:
        feed(process, "".join(as_json(rows(20), without="y")), 20)
        assert all(bool(row.get("p_yes")) == (start != "new") for row in logged())
        send(process, "".join(as_json(rows(500, 20))).encode())
        process.stdin.close()
        assert process.wait(60) == 0
    assert len(logged()) == 520
    assert sl.load("m.sl").predict_one({"shop": "west", "price": 70}) == "yes"


def test_learning_the_first_rows_again_does_not_begin_their_waits_again():
    options = f"{OPTIONS} --id id --label-wait 0.2s --default-label no"
    with trainer(options) as process:
        feed(process, "".join(as_json(rows(20), without="y")), 20)
        time.sleep(0.3)
        late = json.dumps({"id": "r3", "y": "yes"}) + "\n"
        feed(process, late + "".join(as_json(rows(30, 20), without="y")), 50)
        process.terminate()
        process.wait(60)
    piped("".join(as_json(rows(1, 50), without="y")), options)
    counts = sl.load("m.sl").waiting_.counts
    assert (counts["too_late"], counts["matched"], len(logged())) == (1, 0, 51)
    assert counts["defaulted"] >= 20


def test_a_label_that_never_comes_is_an_error():
    assert "'price', 'y'" in piped("".join(as_json(rows(9))), "--label z -o m.sl", 1).stderr


def test_a_late_class_joins_at_its_row_wherever_blocks_end():
    piped(table(300))
    shutil.copy("m.sl", "first.sl")
    later = table(100, 300) + "r,west,9.00,maybe\n"
    piped(later + "".join(rows(100, 400)))
    expected = answers()
    shutil.copy("first.sl", "m.sl")
    piped(table(100, 300))
    piped(HEADER + "r,west,9.00,maybe\n" + "".join(rows(100, 400)))
    assert answers() == expected


def test_named_classes_have_columns_from_the_first_line():
    done = piped(table(50), "--label y -o m.sl --predictions - --classes maybe,yes")
    assert done.stdout.startswith(b"prediction,p_maybe,p_no,p_yes\n")


@pytest.mark.parametrize("model", ["linear", "bayes"])
def test_a_stray_label_is_skipped_if_the_classes_are_named(model):
    options = f"{OPTIONS.replace('--bits 12', '')} --model {model} --classes no,yes --skip-bad-rows"
    piped(table(100), options)
    piped(table(100, 100), options)
    expected = answers()
    for name in "m.sl", "p.csv":
        os.remove(name)
    for first in 0, 100:  # in a new model's sample, and then for a resumed one
        done = piped(table(100, first) + "s,west,,Yes\nt,west,,oops\n", options)
        assert "skipped 2 bad rows" in done.stderr
    assert list(logged()[0]) == ["id", "prediction", "p_no", "p_yes"]
    assert len(logged()) == 200
    assert answers() == [pytest.approx(row, abs=0.02) for row in expected]  # the sample has them


def write_with_a_new_column():
    Path("old.csv").write_text(table(300))
    new = (f"{line[:-1]},{7 if 'yes' in line else 3}\n" for line in rows(500, 300))
    Path("new.csv").write_text(HEADER[:-1] + ",zone\n" + "".join(new))


@pytest.mark.parametrize("model", ["auto", "factor", "bayes"])
@pytest.mark.parametrize("option", ["", "--ignore zone", "--add-columns", "--categorical zone"])
def test_new_columns_are_named_or_added(model, option, capsys):
    write_with_a_new_column()
    main(f"train old.csv --label y --model {model} --categorical shop -o m.sl")
    main(f"train new.csv --resume m.sl -o m.sl --quiet {option}")
    assert ("lacks the columns 'zone'" in capsys.readouterr().err) == (not option)
    accuracy = sl.evaluate(sl.load("m.sl"), "new.csv")["accuracy"]
    assert (accuracy > 0.9) == (option in ("--add-columns", "--categorical zone"))
    with pytest.raises(SettingsError, match="cannot change"):
        main("train new.csv --resume m.sl -o m.sl --categorical price")


def test_python_adds_columns_and_classes_too():
    write_with_a_new_column()
    model = sl.LinearClassifier(warm_start=True).fit("old.csv", label="y", classes=["maybe"])
    with pytest.warns(UserWarning, match="add_columns=True"):
        model.fit("new.csv")
    assert "zone" in model.fit("new.csv", add_columns=True).feature_names_in_
    assert model.classes_.tolist() == ["maybe", "no", "yes"]


def daily(options=""):
    """Return the rows that one more run of the job learns."""
    before = sl.load("m.sl").learner.rows_learnt if os.path.exists("m.sl") else 0
    main(f"train logs --label y --model bayes --resume m.sl -o m.sl {options}")
    return sl.load("m.sl").learner.rows_learnt - before


def test_a_daily_job_learns_each_row_of_a_folder_once():
    Path("logs").mkdir()
    Path("logs/2.csv").write_text(table(100))
    assert (daily(), daily()) == (100, 0)
    Path("logs/1.csv").write_text(table(50, 100))  # late, and so out of order
    Path("logs/3.csv").write_text(table(100))  # another day, with the same rows
    assert daily() == 150
    Path("logs/3.csv").write_text(table(130))  # it was still being written
    assert daily() == 30
    Path("logs/3.csv").rename("logs/3.old.csv")
    Path("logs/3.csv").write_text(table(20, 200))
    Path("logs/1.csv.gz").write_bytes(gzip.compress(Path("logs/1.csv").read_bytes()))
    Path("logs/1.csv").unlink()
    assert daily() == 20
    Path("logs/3.csv").write_text(table(40, 300))  # replaced by the next day's
    assert daily() == 40
    assert sum(file.rows for file in sl.load("m.sl").checkpoint_.files) == 340


def test_a_named_file_is_learnt_again_but_an_edited_one_in_a_folder_is_refused(capsys):
    Path("logs").mkdir()
    Path("logs/1.csv").write_text(table(4000))
    daily()
    main("train logs/1.csv --resume m.sl -o m.sl")
    assert "'logs/1.csv' again" in capsys.readouterr().err
    assert sl.load("m.sl").learner.rows_learnt == 8000
    Path("logs/1.csv").write_text(table(4000).replace("r3999", "r0"))
    with pytest.raises(DataError, match="has changed since"):
        daily()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_job_that_stops_within_a_folder_goes_on_from_that_row(suffix, monkeypatch):
    import pyarrow.csv
    import pyarrow.parquet

    Path("logs").mkdir()
    for day in range(3):
        Path("day.csv").write_text(table(500, 500 * day))
        write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
        write(pyarrow.csv.read_csv("day.csv"), f"logs/{day}.{suffix}")
    monkeypatch.setattr("streamlearn.features.targets.BLOCK_ROWS", 200)
    line = "train logs --label y --resume m.sl -o m.sl --checkpoint-every 1"
    save, saved = sl.LinearClassifier.save, []

    def save_and_keep(model, path):
        save(model, path)
        saved.append(Path(path).read_bytes())

    monkeypatch.setattr(sl.AutoClassifier, "save", save_and_keep)
    main(line)
    expected = answers()
    Path("m.sl").write_bytes(saved[4])
    assert 0 < sl.load("m.sl").checkpoint_.files[1].rows < 500
    main(line)
    assert answers() == expected
    assert sl.load("m.sl").learner.rows_learnt == 1500


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_short_soak_ends_with_the_model_and_the_log_of_an_unbroken_run():
    checks = soak(400_000, 4, ".")
    del checks["MB in each quarter"]  # so few rows do not fill the bounded buffers
    assert {name: found for name, (found, passed) in checks.items() if not passed} == {}
