"""One name, saved in two ways, is one category, word or class."""

import csv
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest

import streamlearn as sl
from streamlearn.errors import DataError, SettingsError
from tests.common.command import ROOT
from tests.common.tables import call, evaluate, predict, read_rows, shoppers, train, write_rows

pytestmark = pytest.mark.usefixtures("in_tmp")
TOWNS = ["Zürich", "Huế", "서울", "ながさき", "أبها", "Oslo"]
CODES = ["02139", "00501", "10001", "00000", "94110", "0A1"]


def visits(form="NFC", code=str):
    return [
        {
            "town": normalize(form, TOWNS[i % 6]),
            "address": normalize(form, f"{TOWNS[i % 6]}-{i % 300}"),  # too many to fold
            "tags": normalize(form, f'["{TOWNS[i % 6]}", "x"]'),
            "note": normalize(form, f"we went to {TOWNS[i % 6]} for the day"),
            "area": code(CODES[i // 6 % 6]),
            "y": normalize(form, "très bien" if (i % 6 + i // 6 % 6) > 5 else "mal"),
        }
        for i in range(720)
    ]


def as_a_spreadsheet_saves(code):
    return str(int(code)) if code.isdecimal() else code


FORMS = {"NFC": visits(), "NFD": visits("NFD"), "no zeros": visits(code=as_a_spreadsheet_saves)}


@pytest.mark.parametrize("model", ["linear", "bayes"])
@pytest.mark.parametrize("learnt", FORMS)
def test_accents_and_leading_zeros_may_be_saved_either_way(model, learnt):
    train(write_rows("learnt.csv", FORMS[learnt]), "--model", model, "--categorical", "area")
    expected, loaded = predict("learnt.csv"), sl.load("m.sl")
    assert len({row["p_mal"] for row in expected}) > 20
    for rows in FORMS.values():
        assert predict(write_rows("other.csv", rows)) == expected
        assert evaluate("other.csv") == evaluate("learnt.csv")
        found = [loaded.predict_proba_one(row)["mal"] for row in rows[:36]]
        assert found == pytest.approx([float(row["p_mal"]) for row in expected[:36]], abs=1e-5)


@pytest.mark.parametrize("kind", [sl.LinearClassifier, sl.NaiveBayes])
def test_a_model_that_learns_row_by_row_joins_accents_too(kind):
    model = kind()
    for row in visits()[:36] + visits("NFD")[:36]:
        model.learn_one(row, row.pop("y"))
    model.save("m.sl")
    for each in model, sl.load("m.sl"):
        assert len(each.classes_) == 2
        assert np.array_equal(each.predict_proba(visits()), each.predict_proba(visits("NFD")))


@pytest.mark.parametrize("codes", [("01", "1"), ("01", "001")])
def test_zeros_that_tell_codes_apart_are_kept(codes):
    rows = [{"code": codes[i % 2], "y": "ab"[i % 2]} for i in range(100)]
    train(write_rows("codes.csv", rows))
    assert evaluate("codes.csv")["accuracy"] == 1


@pytest.mark.parametrize("kind", ["linear", "bayes", "online"])
def test_a_released_model_keeps_the_spellings_that_it_learnt(kind):
    """Each was saved by version 0.1 from visits("NFD"), and so were the probabilities."""
    path = ROOT / f"tests/saved/models/accents-{kind}-0.1.sl"
    with open(ROOT / "tests/saved/models/accents-0.1.csv") as file:
        expected = [float(row[kind]) for row in csv.DictReader(file)]
    found = sl.load(path).predict_proba(visits("NFD")[:36])[:, 0]
    assert found == pytest.approx(expected, rel=1e-6)
    assert evaluate(write_rows("rows.csv", visits("NFD")), model=path)["rows"] == 720


def respelt(rows):
    return [row | {"y": row["y"].title()} if i % 3 else row for i, row in enumerate(rows)]


JOINED = ("--relabel", "Yes", "yes", "--relabel", "No", "no")


@pytest.mark.parametrize("options", ["", "--model bayes", "--optimizer lbfgs", "--valid d.csv"])
def test_relabelling_gives_the_model_of_the_clean_file(options):
    train(write_rows("d.csv", shoppers(300)), *options.split(), model="clean.sl")
    write_rows("d.csv", respelt(shoppers(300)))
    with pytest.raises(DataError, match="--relabel 'no' 'No'"):
        train("d.csv", *options.split())
    train("d.csv", *options.split(), *JOINED)
    assert predict("d.csv") == predict("d.csv", model="clean.sl")


def test_tune_relabels_and_so_does_the_command_that_it_prints():
    write_rows("d.csv", respelt(shoppers(300)))
    printed = call("tune", "d.csv", "--label", "y", "--trials", 2, "-o", "m.sl", *JOINED)
    assert " ".join(JOINED) in printed
    assert sl.load("m.sl").classes_.tolist() == ["no", "yes"]


def test_relabelling_in_python_and_on_resuming():
    train(write_rows("d.csv", respelt(shoppers(300))), *JOINED)
    model = sl.AutoClassifier().fit("d.csv", label="y", relabel={"Yes": "yes", "No": "no"})
    assert np.array_equal(model.predict_proba("d.csv"), sl.load("m.sl").predict_proba("d.csv"))
    train("d.csv", "--resume", "m.sl", *JOINED, label=None)
    assert sl.load("m.sl").classes_.tolist() == ["no", "yes"]
    labels = [row["y"] for row in read_rows("d.csv")]
    model.fit(np.arange(300)[:, None], labels, relabel={"Yes": "yes", "No": "no"})
    assert model.classes_.tolist() == ["no", "yes"]
    with pytest.raises(SettingsError, match="a regression has none"):
        train("d.csv", "--task", "regress", *JOINED)


@pytest.mark.parametrize("model", ["linear", "bayes"])
def test_a_second_spelling_is_refused_even_if_the_sample_missed_it(model):
    train(write_rows("d.csv", shoppers(300)), "--model", model)
    before = Path("m.sl").read_bytes()
    with pytest.raises(DataError, match="two spellings"):
        train(write_rows("e.csv", respelt(shoppers(300))), "--resume", "m.sl", "--quiet")
    assert Path("m.sl").read_bytes() == before


SHOPS = ["shop,price,visits"] + [
    f"{['west', 'Zürich', 'north'][i % 3]},{10 + i * 7 % 31}.5,{i % 4}" for i in range(90)
]
RESAVED = {
    "capitals": [*SHOPS[:1], "WEST,10.5,0", *SHOPS[2:]],
    "a full stop": [*SHOPS[:1], "west.,10.5,0", *SHOPS[2:]],
    "full width": [*SHOPS[:1], "\uff57\uff45\uff53\uff54,\uff11\uff10\uff0e\uff15,0", *SHOPS[2:]],
    "a separate accent": [*SHOPS[:2], normalize("NFD", SHOPS[2]), *SHOPS[3:]],
    "symbols for units": [SHOPS[0], ",$,-", *SHOPS[1:]],
    "words for units": [SHOPS[0], ",EUR,(per week)", *SHOPS[1:]],
    "headings of groups": ["Details,Values,", *SHOPS],
    "headings after a gap": [",Money,Counts", *SHOPS],
    "a separator at each end": [f"{line}," for line in SHOPS],
}


@pytest.mark.parametrize("change", RESAVED)
def test_describe_and_rules_read_a_resaved_table_as_the_clean_one(change):
    Path("clean.csv").write_text("\n".join(SHOPS))
    Path("other.csv").write_text("\n".join(RESAVED[change]))
    found = sl.describe("other.csv")
    assert sorted(found.columns["shop"].top) == [("Zürich", 30), ("north", 30), ("west", 30)]
    assert (found.rows, found.columns) == (90, sl.describe("clean.csv").columns)
    assert list(sl.rules("other.csv", support=0.05)) == list(sl.rules("clean.csv", support=0.05))


@pytest.mark.parametrize("row", [",NA,NA", ",inf,", "west,kg,", ",unknown,"])
def test_a_first_row_of_data_is_not_taken_for_units(row):
    Path("d.csv").write_text("\n".join([SHOPS[0], row, *SHOPS[1:]]))
    assert sl.describe("d.csv").rows == 91


def test_describe_keeps_short_codes_apart():
    assert sl.describe({"grade": list("aAbBB") * 9}).columns["grade"].distinct == 4
