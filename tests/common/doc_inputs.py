"""Small files and variables that stand for the reader's own in the manual's examples."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from tests.common.oracle import theirs
from tests.common.series import simulate

WORDS = np.array(["win a free prize", "see you at noon", "claim your prize now", "lunch at noon"])


def points(n=300):
    rng = np.random.default_rng(0)
    where = rng.normal(size=(n, 2)) + 10 * rng.integers(3, size=(n, 2))
    return pd.DataFrame({"id": [f"p{i}" for i in range(n)], "x": where[:, 0], "y": where[:, 1]})


def events(label, seed=0, n=400):
    rng = np.random.default_rng(seed)
    user, ad = rng.choice(list("abcd"), n), rng.choice(list("wxyz"), n)
    columns = {"user": user, "ad": ad, "hour": rng.integers(24, size=n)}
    price, happened = rng.gamma(4, size=n).round(2), rng.random(n) < 0.2 + 0.5 * (user == "a")
    return pd.DataFrame({"id": range(n), **columns, "price": price, label: happened.astype(int)})


def mail(n=200):
    rng = np.random.default_rng(0)
    body = rng.integers(len(WORDS), size=n)
    return pd.DataFrame({"body": WORDS[body], "spam": (body % 2 == 0) ^ (rng.random(n) < 0.1)})


def shops(days):
    dates = pd.date_range("2025-01-01", periods=61)
    sales = [
        pd.DataFrame({"day": dates, "shop": shop, "sales": 50 + simulate(61, [0.6], seed=seed)})
        for seed, shop in enumerate(["north", "south"])
    ]
    return pd.concat(frame[days] for frame in sales)


def priced_shops(days):
    rng = np.random.default_rng(0)
    rows = shops(days)
    return rows.assign(price=rng.gamma(9, size=len(rows)), holiday=rng.integers(2, size=len(rows)))


def vw_lines():
    rows = events("click").itertuples()
    return [f"{2 * row.click - 1} |user {row.user} |item {row.ad}" for row in rows]


def write_days(folder):
    Path(folder).mkdir()
    for day in range(2):
        rows = events("click", day).assign(spam=events("spam", day + 2)["spam"])
        rows.to_csv(f"{folder}/day-{day}.csv", index=False)


def write_vw_model(path):
    Path("for-vw.txt").write_text("\n".join(vw_lines()))
    theirs(f"-d for-vw.txt --loss_function logistic -f {path}")


def table(make, *args, **options):
    return lambda path: make(*args).to_csv(path, index=False, **options)


FILES = {
    r"(points|cars|march)\.csv": table(points),
    r"clicks\.csv|part1\.csv": table(events, "click"),
    r"part2\.csv": table(events, "click", 1),
    r"mail\.tsv": table(mail, sep="\t"),
    r"history\.csv": table(shops, slice(60)),
    r"shops\.csv": table(priced_shops, slice(54)),
    r"plan\.csv": table(lambda: priced_shops(slice(54, None)).drop(columns="sales")),
    r"today\.csv": table(shops, slice(60, None)),
    r"events\.jsonl": lambda path: events("bought").to_json(path, orient="records", lines=True),
    r"load\.txt": lambda path: np.savetxt(path, simulate(200, [0.5, 0.2], [0.3])),
    r"(train|test)\.vw": lambda path: Path(path).write_text("\n".join(vw_lines())),
    r"trained-by-vw\.model": write_vw_model,
    r"data(?=/)": write_days,
}


def write_files(named_in):
    for pattern, write in FILES.items():
        for name in {found[0] for found in re.finditer(rf"\b(?:{pattern})", named_in)}:
            write(name)


def variables(page):
    """Return what the page's Python takes for granted."""
    match page:
        case "clustering":
            return {"frame": points()}
        case "forecasting":
            y, X = simulate(120, [0.5], d=1), np.random.default_rng(1).normal(size=(107, 2))
            dated = pd.Series(y, pd.date_range("2024-01-01", periods=len(y)))
            return {"y": dated[:100], "more": dated[100:], "X": X[:100], "X_next_week": X[100:]}
        case "scaling":
            import dask.dataframe as dd

            frames = {"dask_frame": events("click"), "frame": points()}
            return {name: dd.from_pandas(frame, npartitions=2) for name, frame in frames.items()}
        case "vowpal-wabbit":
            return {"lines": vw_lines()}
    return {}
