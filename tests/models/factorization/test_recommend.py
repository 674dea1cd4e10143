"""Recommendations, against the predictions for every pair."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streamlearn as sl
from streamlearn.cli import _dispatch as main
from streamlearn.errors import DataError, SettingsError
from streamlearn.models.factorization import item_names as catalogue
from tests.models.factorization.test_factor import planted

N_ITEMS = 60


def ratings():
    X, scores, _ = planted(2000, 80, N_ITEMS)
    return pd.DataFrame({"user": "person" + X["a"].astype(str), "film": X["b"]}), scores


def best(model, user, films, top=5):
    rows = [{**user, "film": film} for film in films]
    is_rated = isinstance(model, sl.FactorRegressor)
    values = model.predict(rows) if is_rated else model.predict_proba(rows)[:, 1]
    return [(films[k], pytest.approx(values[k], abs=1e-5)) for k in np.argsort(-values)[:top]]


@pytest.fixture(scope="module")
def model():
    return sl.FactorRegressor().fit(*ratings())


@pytest.mark.parametrize("method", ["fit", "partial_fit", "learn_one"])
@pytest.mark.parametrize("labels", ["ratings", "no first", "yes first"])
def test_they_are_the_best_predictions(method, labels):
    X, y = ratings()
    X["hour"] = np.random.default_rng(0).normal(size=len(X))
    model = sl.FactorRegressor() if labels == "ratings" else sl.FactorClassifier()
    if labels != "ratings":
        y = np.where(y > 0, "yes", "no")
        y[0] = labels.split()[0]
    if method == "learn_one":
        for row, label in zip(X.to_dict("records"), y.tolist(), strict=True):
            model.learn_one(row, label)
    else:
        getattr(model, method)(X, y)
    user, films = {"user": "person3", "hour": 0.5}, list(range(N_ITEMS))
    assert model.recommend(user, 5) == best(model, user, films)
    model.learn_one(user | {"film": 999}, y[1], 50)
    assert model.recommend(user, 99) == best(model, user, [*films, 999], 99)


def test_excluded_items_are_left_out_however_they_are_spelt(model):
    first, second, *rest = model.recommend("person3", 7)
    assert model.recommend("person3", 5, exclude=[str(first.item), float(second.item), "?"]) == rest
    assert model.recommend("person3", exclude=range(N_ITEMS)) == []


def test_new_users_and_items_add_exactly_nothing(model):
    usual = model.recommend("nobody", 5)
    assert usual == best(model, {"user": "nobody"}, list(range(N_ITEMS)))
    assert usual != model.recommend("person3", 5)
    for user, film in ("new{}", "7"), ("person3", "new{}"):
        rows = [{"user": user.format(k), "film": film.format(k)} for k in range(50_000)]
        assert len(set(model.predict(rows, check_columns=False).tolist())) == 1
    offered = ["new", "7", "8"]
    assert model.recommend("person3", items=offered) == best(model, {"user": "person3"}, offered)


def test_the_columns_of_a_table_of_items_count(in_tmp):
    X, y = ratings()
    X["genre"] = np.where(X["film"] % 2, "comedy", "war")
    model = sl.FactorRegressor().fit(X, y + X["film"] % 2)
    offered = pd.DataFrame({"film": [900, 901], "genre": ["war", "comedy"]})
    offered.to_csv("new.csv", index=False)
    war, comedy = model.predict(offered.assign(user="person3"))
    assert_allclose(model.recommend("person3", items="new.csv"), [(901, comedy), (900, war)], 1e-5)


def test_the_command_leaves_out_seen_pairs(model, in_tmp, capfd):
    X, _ = ratings()
    X.to_csv("seen.csv", index=False)
    Path("users.csv").write_text("user\nperson9\n=nobody\nperson9\n")
    model.save("m.sl")
    main(["recommend", "m.sl", "--seen", "seen.csv", "--exclude", "7", "--top", "3"])
    table = pd.read_csv(io.StringIO(capfd.readouterr().out))
    assert table["user"].unique().tolist() == X["user"].unique().tolist()
    for user, rows in table.groupby("user"):
        films = sorted(set(range(N_ITEMS)) - {7, *X["film"][X["user"] == user]})
        found = list(zip(rows["film"], rows["prediction"], strict=True))
        assert found == best(model, {"user": user}, films, 3)
        assert rows["rank"].tolist() == [1, 2, 3]
    seen = X["film"][X["user"] == "person9"]
    assert model.recommend("person9", exclude="seen.csv") == model.recommend(
        "person9", exclude=seen
    )

    main(["recommend", "m.sl", "users.csv", "--user", "person1", "--top", "1"])
    out, err = capfd.readouterr()
    assert [line.split(",")[0] for line in out.split()[1:]] == ["person1", "person9", "'=nobody"]
    assert "new to the model" in err


def test_a_file_holds_no_users_and_need_hold_no_items(in_tmp):
    X, y = ratings()
    X["film"] = "title" + X["film"].astype(str)
    sl.FactorRegressor(passes=1).fit(X, y).save("m.sl")
    main(["explain", "m.sl", "--without-names", "bare.sl"])
    full, bare = Path("m.sl").read_bytes(), Path("bare.sl").read_bytes()
    assert (b"person" in full, b"title" in full, b"title" in bare) == (False, True, False)
    model = sl.load("bare.sl")
    offered = model.recommend("person3", items=X["film"])
    assert offered == sl.load("m.sl").recommend("person3")
    model.set_params(names=True).partial_fit(X[:5], y[:5])
    with pytest.raises(SettingsError, match="no names of items"):
        model.recommend("person3")


def test_past_the_limit_no_items_are_kept(monkeypatch):
    monkeypatch.setattr(catalogue, "MAX_ITEMS", N_ITEMS - 1)
    with pytest.warns(UserWarning, match="over 59 items"):
        model = sl.FactorRegressor(passes=1).fit(*ratings())
    with pytest.raises(SettingsError, match="no names of items"):
        model.recommend("person3")
    assert len(model.recommend("person3", items=[1, 2])) == 2


def test_frames_and_earlier_recommendations_can_be_excluded(model):
    X, top = ratings()[0], model.recommend("person3", 4)
    seen = X["film"][X["user"] == "person3"]
    assert model.recommend("person3", exclude=X) == model.recommend("person3", exclude=seen)
    assert model.recommend("person3", 4, exclude=X[:0]) == top
    assert model.recommend("person3", 2, exclude=top[:2]) == top[2:]
    assert model.recommend(pd.Series({"user": "person3"}), 4, items=X[["film"]]) == top


@pytest.mark.parametrize(
    "arguments", [{"user": ["person3", "person4"]}, {"user": 3, "exclude": [("person3", 7)]}]
)
def test_a_list_is_not_taken_for_a_name(model, arguments):
    with pytest.raises(DataError, match="expected a name or a number"):
        model.recommend(**arguments)


def test_a_table_of_users_gives_its_columns_and_a_log_does_not(in_tmp, capfd):
    X, y = ratings()
    X["device"] = np.random.default_rng(0).choice(["tv", "phone"], len(X))
    (model := sl.FactorRegressor().fit(X, y + (X["device"] == "tv"))).save("m.sl")
    assert model.recommend("person3", items=X) == model.recommend("person3")
    with pytest.raises(DataError, match="both the users and the items give 'device'"):
        model.recommend({"user": "person3", "device": "tv"}, items=X[["film", "device"]])

    Path("users.csv").write_text("user,device\nnobody,tv\n")
    main(["recommend", "m.sl", "users.csv", "--top", "5", "--exclude", "1,2"])
    out, err = capfd.readouterr()
    found = pd.read_csv(io.StringIO(out))[["film", "prediction"]].itertuples(index=False)
    assert list(map(tuple, found)) == best(
        model, {"user": "nobody", "device": "tv"}, range(N_ITEMS)
    )
    assert "favourites: 1" in err
    assert "not among the items: '1,2'" in err
    X.to_csv("log.csv", index=False)
    main(["recommend", "m.sl", "--user", "nobody", "--seen", "log.csv"])
    assert "left nothing out\nnot given with the users" in capfd.readouterr().err


def test_a_genre_is_not_taken_for_the_user():
    X, y = ratings()
    X = X.assign(genre=np.where(X["film"] % 2, "comedy", "war"), user=y.round(2))
    with pytest.raises(SettingsError, match="user='COLUMN'"):
        sl.FactorRegressor(passes=1).fit(X, y).recommend(3)
