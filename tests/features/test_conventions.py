"""A model remembers how its columns were written, and no column is dropped without a word."""

import datetime
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from streamlearn.errors import BadRowError, DataError
from tests.common.command import run
from tests.common.tables import predict, train, write_rows

pytestmark = [pytest.mark.usefixtures("in_tmp"), pytest.mark.filterwarnings("ignore:.*a constant")]
Classifier = partial(sl.LinearClassifier, bits=12, passes=3, bins=False)
Regressor = partial(sl.LinearRegressor, bits=12, passes=3, bins=False)
Factors = partial(sl.FactorClassifier, passes=3)
N = 400
RNG = np.random.default_rng(0)
NOISE, Y = RNG.normal(size=N), np.arange(N) % 2
MODELS = [Classifier, sl.NaiveBayes, sl.TreeClassifier, Factors]


def saved(path="t.csv", sep=",", **columns):
    pd.DataFrame(columns).to_csv(path, sep=sep, index=False)
    return path


def cycle(*cells):
    return [cells[i % len(cells)] for i in range(N)]


@pytest.mark.parametrize("new", MODELS)
def test_versions_are_two_categories(new):
    codes = cycle("3.1", "3.10", "3.20", "3.2")
    for options in {}, {"categorical": ["x"]}:
        model = new(**options).fit(saved(x=codes, y=Y), label="y")
        assert model.predict(saved("new.csv", x=["3.10"])).tolist() == [1]
        assert [model.predict_one({"x": code}) for code in codes[:4]] == [0, 1, 0, 1]


def test_decimals_of_one_width_are_the_categories_that_their_numbers_are():
    model = Classifier(categorical=["x"]).fit(saved(x=cycle("1.50", "2.00"), y=Y), label="y")
    assert model.predict({"x": [1.5, 2]}).tolist() == [0, 1]


@pytest.mark.parametrize("classes", [("3.1", "3.10", "3.2"), ("AS", "EU", "NA")])
def test_classes_keep_their_names_in_a_file_and_in_python(classes):
    x, y = cycle(*"abc"), cycle(*classes)
    train(saved(x=x, y=y))
    Classifier().fit({"x": x}, y).save("python.sl")
    for model in "m.sl", "python.sl":
        assert [row["prediction"] for row in predict("t.csv", model=model)] == y
        assert sl.evaluate(sl.load(model), "t.csv", label="y")["rows"] == N
        assert sl.evaluate(sl.load(model), {"x": x}, y)["accuracy"] == 1


def test_na_among_words_is_a_class_only_if_the_label_is_declared():
    saved(x=cycle(*"abc"), y=cycle("yes", "no", "NA"))
    assert len(Classifier().fit("t.csv", label="y").classes_) == 2
    assert "NA" in Classifier(categorical=["y"]).fit("t.csv", label="y").classes_


def test_series_keep_their_names():
    keys = ["NA", "null", "3.1", "3.10"]
    write_rows("t.csv", [{"t": t, "key": key, "y": t % 3} for key in keys for t in range(20)])
    lines = run("forecast", "t.csv", "--time", "t", "--by", "key", "--horizon", 1).stdout.split()
    assert sorted(line.split(",")[0] for line in lines[1:]) == sorted(keys)


AMOUNTS = (900 * NOISE).round(2)
SECONDS = RNG.integers(0, 86400, N)
NOTATIONS = {
    "brackets": (AMOUNTS, lambda x: f"${x:,.2f}" if x >= 0 else f"(${-x:,.2f})"),
    "brackets after the unit": (AMOUNTS, lambda x: f"$ {x:.2f}" if x >= 0 else f"$ ({-x:.2f})"),
    "a minus behind": (AMOUNTS, lambda x: f"{abs(x):.2f}{'-' * int(x < 0)}"),
    "decimal commas": (AMOUNTS, lambda x: f"{abs(x):.2f}{'-' * int(x < 0)}".replace(".", ",")),
    "clock": (SECONDS, lambda s: f"{s // 3600:02}:{s // 60 % 60:02}:{s % 60:02}"),
    "minutes": (SECONDS / 2, lambda s: f"{s // 60:.0f}:{s % 60:04.1f}"),
    "am and pm": (SECONDS // 60 * 60, lambda s: pd.Timestamp(s, unit="s").strftime("%I:%M %p")),
    "python": (SECONDS * 3 - 90000, lambda s: str(datetime.timedelta(seconds=s))),
    "pandas": (SECONDS * 3 - 90000, lambda s: str(pd.Timedelta(seconds=s))),
    "iso": (SECONDS * 3, lambda s: pd.Timedelta(seconds=s).isoformat()),
    "words": (SECONDS, lambda s: f"{s // 3600}h {s // 60 % 60}m {s % 60}s"),
}


@pytest.mark.parametrize("name", NOTATIONS)
def test_amounts_and_durations_are_numbers(name):
    numbers, spell = NOTATIONS[name]
    cells = list(map(spell, numbers.tolist()))
    model = Regressor().fit(saved(x=cells, y=numbers), label="y")
    expected = Regressor().fit({"x": numbers}, numbers).predict({"x": numbers})
    assert_allclose(model.predict("t.csv"), expected, rtol=1e-4)
    if name != "decimal commas":
        assert_allclose([model.predict_one({"x": cell}) for cell in cells], expected, rtol=1e-4)


VECTORS = RNG.normal(size=(N, 30)).round(3)
TAGS = [RNG.choice(["red", "green", "dark blue", "big"], 2, replace=False) for _ in range(N)]


@pytest.mark.parametrize(
    ("lists", "spell"),
    [
        (VECTORS, str),
        (VECTORS, lambda row: str(tuple(row.tolist()))),
        (VECTORS, lambda row: "{" + ",".join(map(str, row)) + "}"),
        (VECTORS, lambda row: " ".join(map(str, row))),
        (VECTORS, lambda row: ";".join(map(str, row))),
        (RNG.integers(0, 200, (N, 3)), str),
        (TAGS, str),
        (TAGS, lambda row: str(set(row.tolist()))),
    ],
)
def test_lists_as_numpy_python_and_sql_write_them(lists, spell):
    rows = [{"x": row.tolist()} for row in lists]
    model = Regressor().fit(saved(x=list(map(spell, lists)), y=NOISE), label="y")
    assert_allclose(model.predict("t.csv"), Regressor().fit(rows, NOISE).predict(rows), atol=1e-4)


@pytest.mark.parametrize(
    "spell",
    [
        lambda i: f"{'$€£'[i % 3]}{i}.50",
        lambda i: f"{i}.5{'kM'[i % 2]}",
        lambda i: f"{i} {['kg', 'g', 'lb'][i % 3]}",
        lambda i: f"{i}.5±0.1",
        lambda i: f"{2000 + i // 50}-W{i % 50 + 1:02}",
        lambda i: f"20240131T{i // 60:02}{i % 60:02}00",
        lambda i: f"10/Oct/2020:{i // 60:02}:{i % 60:02}:00",
        lambda i: f"{i % 28 + 1:02}OCT{1700 + i}",
        lambda i: f"Jul 11 04:{i // 60:02}:{i % 60:02}",
        lambda i: f"np.float64({i}.25)",
        lambda i: f'="{i}.25"',
        lambda i: f"{i / 7:.3f}°{'NS'[i % 2]}",
        lambda i: f"POINT({i}.5 -{i}.25)",
        lambda i: f"{i}'{i % 12}\"",
        lambda i: f"{i} {i % 16}/16",
        lambda i: f"{i} {i % 4}/4" if i % 4 else f"{i}",
        lambda i: f"₹{i // 99 + 1},{i % 99:02},500",
    ],
)
def test_cells_that_look_like_amounts_or_times_stop_the_run(spell):
    saved(x=list(map(spell, range(N))), z=NOISE, y=Y)
    with pytest.raises(BadRowError, match=r"(?s)column 'x'.*categorical"):
        Classifier().fit("t.csv", label="y")


@pytest.mark.parametrize("new", [sl.AutoClassifier, sl.AutoRegressor, sl.LinearRegressor, Factors])
@pytest.mark.parametrize("spell", ["{}.50 CR|{}.50 DR", "[[{}.5, 1.5], [2.5, 3.5]]"])
def test_a_column_without_one_readable_cell_is_named_with_its_line(new, spell):
    forms = cycle(*spell.split("|"))
    saved(x=[form.format(i) for i, form in enumerate(forms)], z=NOISE, y=Y)
    with pytest.raises(BadRowError, match=r"t\.csv:2: expected a .* in column 'x'"):
        new().fit("t.csv", label="y")


@pytest.mark.parametrize(
    "spell", ["A{:04}", "{:08x}", "10.0.{0}.{0}", "555-01{:03}", "#{}x", "v1.{}", "scan_1.{}.png"]
)
def test_identifiers_do_not(spell):
    saved(x=[spell.format(7919 * i % 1000) for i in range(N)], z=NOISE, y=Y)
    assert "z" in Classifier().fit("t.csv", label="y").schema_.names()


FLAGS = [("no", "yes"), ("false", "True"), ("N", "Y"), ("f", "t"), (0, 1), (False, True)]


@pytest.mark.parametrize("new", MODELS[:3])
@pytest.mark.parametrize("learnt", FLAGS)
def test_a_flag_may_be_written_in_any_pair_of_words(new, learnt):
    model = new().fit(saved(x=cycle(*learnt), y=Y), label="y")
    model.save("m.sl")
    for pair in FLAGS:
        assert_allclose(
            sl.load("m.sl").predict_proba(saved("new.csv", x=cycle(*pair))),
            model.predict_proba("t.csv"),
        )
        assert [model.predict_one({"x": word}) for word in pair] == [0, 1]


@pytest.mark.parametrize("new", MODELS)
def test_a_column_whose_categories_are_all_new_stops_a_batch(new):
    new().fit({"plan": cycle("basic", "plus"), "x": NOISE}, Y).save("m.sl")
    model, renamed = sl.load("m.sl"), {"plan": cycle("B", "P"), "x": NOISE}
    for fails in model.predict, lambda X: sl.evaluate(model, X, Y):
        with pytest.raises(DataError, match=r"(?s)column 'plan'.*'B', 'P'.*check_columns=False"):
            fails(renamed)
    with pytest.raises(DataError, match="column 'x' is empty"):
        model.predict({"plan": cycle("basic"), "x": cycle(None)})
    assert len(model.predict(renamed, check_columns=False)) == N
    for plans in cycle("gold"), cycle("BASIC", "Plus."), ["B", "P"] * (N // 2 - 1) + ["B", "plus"]:
        assert len(model.predict({"plan": plans, "x": NOISE})) == N
    assert model.predict_one({"plan": "B"}) in (0, 1)
    assert len(model.predict([{"plan": "B"}, {"plan": "P"}])) == 2


def test_an_empty_column_stops_a_batch_unless_it_had_long_gaps_in_training():
    empty = {"x": cycle(None), "z": NOISE}
    with pytest.raises(DataError, match="column 'x' is empty"):
        Classifier().fit({"x": cycle(1, 2, None), "z": NOISE}, Y).predict(empty)
    late = [None] * 50 + NOISE[50:].tolist()
    assert len(Classifier().fit({"x": late, "z": NOISE}, Y).predict(empty)) == N


def as_dicts(columns):
    return pd.DataFrame(columns).to_dict("records")


FORMS = [pd.DataFrame, as_dicts, lambda columns: saved(**columns)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("new", MODELS[:3])
def test_vectors_that_all_have_another_length_stop_a_batch(new, form):
    vectors = np.random.default_rng(1).normal(size=(N, 4))
    new().fit(form({"v": vectors[:, :3].tolist(), "y": Y}), label="y").save("m.sl")
    model = sl.load("m.sl")
    assert len(model.predict(form({"v": list(vectors[:, 1:])}))) == N
    for length in 2, 4:
        other = form({"v": vectors[:, :length].tolist()})
        with pytest.raises(DataError, match=f"column 'v' has vectors of length {length}.*length 3"):
            model.predict(other)
        assert len(model.predict(other, check_columns=False)) == N


def test_vectors_whose_lengths_varied_in_training_may_have_any():
    model = Classifier().fit({"v": cycle([0.5], [1.5, 2.5])}, Y)
    assert len(model.predict({"v": cycle([0.5, 1.5, 2.5])})) == N


@pytest.mark.parametrize("form", FORMS)
def test_fractions_stop_a_batch_where_training_had_percentages(form):
    percent = np.arange(N) % 90 + 0.5
    Regressor().fit(saved(x=[f"{p}%" for p in percent], y=percent), label="y").save("m.sl")
    model = sl.load("m.sl")
    expected = model.predict("t.csv")
    assert_allclose(model.predict(form({"x": percent})), expected, atol=1e-4)
    assert len(model.predict(form({"x": cycle("0.5%", "0.25%")}))) == N
    with pytest.raises(DataError, match=r"(?s)column 'x' has fractions.*'%'.*check_columns=False"):
        model.predict(form({"x": percent / 100}))
    assert len(model.predict(form({"x": percent / 100}), check_columns=False)) == N


def test_the_commands_name_the_column_and_the_option():
    train(saved(plan=cycle("basic", "plus"), y=Y))
    saved("new.csv", plan=cycle("B", "P"), y=Y)
    for command in "predict", "evaluate":
        told = run(command, "m.sl", "new.csv", status=1).stderr
        assert "'plan'" in told
        assert "--no-check-columns" in told
    assert len(predict("new.csv", "--no-check-columns")) == N


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_categories_that_were_learnt_later_are_not_new(method):
    model = Classifier(warm_start=True).fit({"plan": cycle("basic", "plus")}, Y)
    getattr(model, method)({"plan": cycle("B", "P")}, Y)
    assert model.score({"plan": cycle("B", "P")}, Y) == 1


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize(("mark", "number"), [(",", 1.234), (".", 1234)])
def test_a_number_that_could_be_read_two_ways_is_read_as_in_training(separator, mark, number):
    cells = [f"{x:.2f}".replace(".", mark) for x in AMOUNTS]
    model = Regressor().fit(saved(sep=";", x=cells, y=AMOUNTS.round().astype(int)), label="y")
    found = model.predict(saved("new.csv", separator, x=["1,234"], name=["a"]))
    assert_allclose(found, model.predict({"x": [number]}))
    found = model.predict(saved("new.csv", separator, x=["1,234.5"], name=["a"]))
    assert_allclose(found, model.predict({"x": [1234.5]}))


LOCAL = pd.Timestamp("2024-03-01") + pd.to_timedelta(RNG.integers(0, 600, N), "h")
TOKYO = LOCAL.tz_localize("Asia/Tokyo")


def as_categories(columns):
    return pd.DataFrame(columns).astype({"t": "category"})


@pytest.mark.parametrize("form", [pd.DataFrame, as_categories, lambda columns: saved(**columns)])
def test_times_with_and_without_a_zone(form):
    is_open = (LOCAL.hour >= 9) & (LOCAL.hour < 17)
    naive = Classifier().fit(form({"t": LOCAL, "y": is_open}), label="y")
    expected = naive.predict_proba(form({"t": LOCAL}))
    assert_allclose(naive.predict_proba(form({"t": TOKYO})), expected)
    assert naive.predict_proba_one({"t": TOKYO[0]})[True] == pytest.approx(expected[0, 1], abs=1e-6)

    zoned = Classifier().fit(form({"t": TOKYO, "y": is_open}), label="y")
    expected = zoned.predict_proba(form({"t": TOKYO}))
    assert_allclose(zoned.predict_proba(form({"t": TOKYO.tz_convert("UTC")})), expected)
    for fails in (
        lambda: zoned.predict(form({"t": LOCAL})),
        lambda: zoned.predict_one({"t": LOCAL[0]}),
    ):
        with pytest.raises(DataError, match="zone"):
            fails()
    in_utc = form({"t": TOKYO.tz_convert(None)})
    assert_allclose(zoned.predict_proba(in_utc, check_columns=False), expected)


def test_a_second_column_with_the_labels_name_stops_the_run():
    Path("t.csv").write_text(
        "x,y,y\n" + "".join(f"{x},{y},{y}\n" for x, y in zip(NOISE, Y, strict=True))
    )
    with pytest.raises(DataError, match=r"(?s)two columns are named 'y'.*--ignore y.3"):
        train("t.csv")
    train("t.csv", "--ignore", "y.3")


@pytest.mark.parametrize("new", MODELS[:3])
def test_a_column_does_not_stand_in_for_its_twin(new):
    model = new().fit({"t": NOISE, "T": Y}, Y)
    with pytest.raises(DataError, match="no column 'T'"):
        model.predict({"t": NOISE})
    assert_allclose(model.predict_proba([{"t": 1}]), model.predict_proba([{"t": 1, "T": None}]))


def test_one_index_in_two_orders_is_refused():
    X, y = pd.DataFrame({"x": NOISE}), pd.Series(NOISE)
    model, shuffled = Regressor().fit(X, y), X.sort_values("x")
    for fails in model.fit, model.partial_fit, model.score:
        with pytest.raises(DataError, match="same index in different orders"):
            fails(shuffled, y)
    with pytest.raises(DataError, match="sample_weight"):
        model.fit(X, y, sample_weight=y.abs()[::-1])
    assert model.score(X.set_axis(X.index + 1000), y) > 0.99


def test_so_is_a_dict_of_series_in_two_orders():
    x = pd.Series(NOISE)
    model = Regressor().fit({"a": x, "b": x}, x)
    with pytest.raises(DataError, match=r"X\['a'\] and X\['b'\] have the same index"):
        model.predict({"a": x, "b": x.sort_values()})
    with pytest.raises(DataError, match=r"X\['a'\] and y have the same index"):
        model.fit({"a": x}, x.sort_values())


def late_rows():
    for i in range(45_000):
        yield {"a": i % 7, "y": i % 2} | ({"late": "xy"[i % 2]} if i >= 40_000 else {})


@pytest.mark.parametrize("new", [Classifier, sl.NaiveBayes, Factors])
def test_a_key_that_a_streams_sample_lacks_is_learnt(new):
    new().fit(late_rows(), label="y").save("m.sl")
    assert sl.load("m.sl").predict([{"a": 1, "late": "x"}, {"a": 1, "late": "y"}]).tolist() == [
        0,
        1,
    ]


def test_trees_stop_at_such_a_key_unless_it_is_named():
    with pytest.raises(DataError, match="'late' first came after the sample"):
        sl.TreeClassifier().fit(late_rows(), label="y")
    model = sl.TreeClassifier(categorical=["late"]).fit(late_rows(), label="y")
    assert model.predict([{"late": "x"}, {"late": "y"}]).tolist() == [0, 1]


def test_a_late_key_in_a_pipe_is_learnt():
    lines = "".join(json.dumps(row | {"note": "x" * 220}) + "\n" for row in late_rows())
    assert "warning" not in run("train", "-", "--label", "y", "-o", "m.sl", stdin=lines).stderr
    rows = [{"a": 1, "late": word} for word in "xy"]
    assert sl.load("m.sl").predict(rows).tolist() == [0, 1]


@pytest.mark.parametrize("new", MODELS[:2])
@pytest.mark.parametrize("word", ["unknown", "no", "pending"])
def test_numbers_that_follow_a_word_are_numbers(new, word):
    model = new()
    for x, y in [(word, True), *zip(NOISE.tolist(), (NOISE > 0).tolist(), strict=True)]:
        model.learn_one({"x": x}, y)
    assert [model.predict_one({"x": x}) for x in (-1.234, 1.234)] == [False, True]


@pytest.mark.parametrize("units", ["-,-,-", "---,----,-", "[-],,[-]"])
def test_a_row_of_dashes_under_the_header_is_no_data(units):
    header, rows = (
        Path(saved(x=NOISE, plan=cycle(*"ab"), y=cycle("u", "v"))).read_text().split("\n", 1)
    )
    Path("units.csv").write_text(f"{header}\n{units}\n{rows}")
    clean, other = (Classifier().fit(path, label="y") for path in ("t.csv", "units.csv"))
    assert np.array_equal(other.predict_proba("units.csv"), clean.predict_proba("t.csv"))


@pytest.mark.parametrize("labels", [("yes", "no", "\uff59\uff45\uff53"), ("A", "B", "\uff21")])
def test_a_label_in_full_width_letters_stops_the_run(labels):
    with pytest.raises(DataError, match="two spellings"):
        train(saved(x=NOISE, y=cycle(*labels)))


@pytest.mark.parametrize("form", [pd.DataFrame, lambda c: pd.DataFrame(c).to_dict("records")])
@pytest.mark.parametrize(
    ("trained", "same", "changed", "message"),
    [
        (["no", "yes"], [0, 1], [0, -1], "holds '-1' in place of"),
        (["no", "yes"], ["no", "no"], ["no", "ja"], "holds 'ja' in place of"),
        ([False, True], [0.0, 1.0], [0, -1], "holds '-1' in place of"),
        ([["a", "b"], ["c"]], [["x"], ["z", "c"]], [["x", "z"], ["w"]], "only values that"),
        ([["a", "b"], ["c"]], [[], []], [["x", "z"], ["w"]], "only values that"),
        ([["é"], ["ü"]], ['["\\u00e9"]', '["\\u00fc"]'], [["x"], ["w"]], "only values that"),
    ],
)
def test_a_recoded_flag_or_a_list_of_new_items_stops(form, trained, same, changed, message):
    sl.LinearRegressor().fit(form({"c": trained * 50}), [0.0, 1.0] * 50).save("model.sl")
    model = sl.load("model.sl")
    model.predict(form({"c": same * 50}))
    with pytest.raises(DataError, match=message):
        model.predict(form({"c": changed * 50}))
    model.predict(form({"c": changed * 50}), check_columns=False)


@pytest.mark.parametrize("space", ["\xa0", "\u202f"])
def test_a_no_break_space_in_a_category_is_a_plain_one(space):
    model = sl.LinearRegressor().fit([{"c": "pro max"}, {"c": "basic"}] * 50, [0.0, 1.0] * 50)
    rows = pd.DataFrame({"c": ["pro max", f"pro{space}max"] * 200})
    assert len(set(model.predict(rows))) == 1
