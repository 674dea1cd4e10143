"""Inputs whose shape, as well as their values, comes from a seed."""

import numpy as np
import polars as pl

from benchmarks.tables import effect, labels, zipf
from benchmarks.tuning import write_vw
from tests.common.series import simulate

N_ACTIONS = 10


def clicks(rng, rows):
    """Counts and tokens. The label is `_label`, as `vw --csv` wants."""
    n_counts, n_tokens = rng.integers(4, 14), rng.integers(8, 27)
    sizes, columns, scores = 10 ** rng.uniform(1, 5, n_tokens), {}, np.full(rows, -1.0)
    for c in range(n_counts):
        columns[f"n{c}"] = counts = rng.lognormal(c % 4, 1.2, rows).astype(np.int64)
        scores += (-1) ** c * 0.2 * (np.log1p(counts) - c % 4)
    for c, size in enumerate(sizes):
        tokens = zipf(rng, size, rows)
        columns[f"c{c}"] = "t" + pl.Series(tokens * 7919 + c).cast(pl.String)
        scores += 0.3 * effect(tokens + c / n_tokens)
    return pl.DataFrame({"_label": labels(rng, scores), **columns})


def numbers(rng, rows):
    """Overlapping blobs, and a label that is not linear in them."""
    width, n_blobs = rng.integers(8, 33), rng.integers(4, 17)
    centres, slopes = rng.normal(0, 1.5, (n_blobs, width)), rng.normal(0, width**-0.5, width)
    x = (centres[rng.integers(n_blobs, size=rows)] + rng.normal(size=(rows, width))).round(4)
    y = labels(rng, x @ slopes + np.sin(x[:, 0] * x[:, 1]))
    return pl.DataFrame({"_label": y, **{f"x{c}": x[:, c] for c in range(width)}})


def messages(rng, rows):
    length, size = rng.integers(10, 60), rng.integers(10_000, 100_000)
    words = zipf(rng, size, (rows, length))
    body = pl.Series(words * 7919 % 1_000_003).cast(pl.List(pl.String)).list.join(" ")
    body = body.str.replace_many(list("0123456789"), list("etaoinshrd"))
    return pl.DataFrame({"_label": labels(rng, 0.3 * effect(words).sum(axis=1)), "body": body})


def _tastes(users, items):
    """A low-rank score, with an effect of each side."""
    pairs = sum(effect(users + k / 7) * effect(items + k / 11) for k in range(1, 5))
    return 0.7 * pairs + 0.5 * (effect(users) + effect(items + 0.5))


def ratings(rng, rows):
    """Half stars, by users who have some hundreds each."""
    users = rng.integers(rows // rng.integers(100, 300) + 1, size=rows)
    items = zipf(rng, rng.integers(5_000, 30_000), rows)
    stars = np.clip(np.rint(2 * rng.normal(3.2 + _tastes(users, items), 0.6)) / 2, 0.5, 5)
    return pl.DataFrame({"_label": stars, "user": users, "item": items})


def impressions(rng, rows):
    """Clicks on an ad by a user, each known by five tokens."""
    sizes = 20_000, 1000, 200, 30, 7
    users, ads = ([zipf(rng, size, rows) for size in sizes] for _ in range(2))
    scores = sum(0.5 * _tastes(*pair) for pair in zip(users, ads, strict=True))
    sides = {"u": users, "i": ads}
    columns = {f"{side}{c}_id": each[c] for side, each in sides.items() for c in range(5)}
    return pl.DataFrame({"_label": labels(rng, scores - 1), **columns})


def planted_pairs(rng, rows, most_ids=3000):
    """Clicks by ten columns of ids, of which five pairs interact at rank 4; and the true scores."""
    sizes = np.geomspace(most_ids / 30, most_ids, 10).astype(int)
    ids = [zipf(rng, size, rows) for size in sizes]

    def effects(c, rank):
        return rng.normal(size=(sizes[c], rank))[ids[c]]

    scores = 0.3 * sum(effects(c, 1)[:, 0] for c in range(10)) - 1
    for f, g in rng.permutation(np.transpose(np.triu_indices(10, 1)))[:5]:
        scores += 0.25 * (effects(f, 4) * effects(g, 4)).sum(axis=1)
    columns = {f"c{c}": "t" + pl.Series(each).cast(pl.String) for c, each in enumerate(ids)}
    return pl.DataFrame({"_label": labels(rng, scores), **columns}), scores


def write_two_sides(frame, path):
    """VW text with the namespaces u and i, by the first letter of each column."""
    parts = [pl.col("_label")]
    for side in "ui":
        names = [name for name in frame.columns if name[0] == side]
        parts.append(pl.lit(f"|{side}"))
        parts += [pl.concat_str(pl.lit(name[:2]), pl.lit("_"), name) for name in names]
    lines = frame.select(pl.concat_str(parts, separator=" "))
    lines.write_csv(path, include_header=False, quote_style="never")


def decisions(rng, rows):
    """A log of a uniform choice among ten actions, whose reward depends on some tokens."""
    tokens = [zipf(rng, size, rows) for size in 10 ** rng.uniform(0.5, 4, rng.integers(4, 10))]
    actions = rng.integers(1, N_ACTIONS + 1, rows)
    rewards = labels(rng, sum(_tastes(each, actions) for each in tokens[:3]) - 1) > 0
    context = {f"c{c}": f"c{c}_" + pl.Series(each).cast(pl.String) for c, each in enumerate(tokens)}
    return pl.DataFrame({"action": actions, "reward": 1 * rewards, "probability": 0.1, **context})


def write_logged_actions(frame, path):
    head = pl.concat_str("action", -pl.col("reward"), "probability", separator=":")
    lines = frame.select(pl.concat_str(head, pl.lit("|"), *frame.columns[3:], separator=" "))
    lines.write_csv(path, include_header=False, quote_style="never")


def series(rng, rows):
    process = {"ar": [rng.uniform(0.2, 0.7), -0.2], "ma": [rng.uniform(0.2, 0.6)]}
    return pl.DataFrame({"y": simulate(rows, seed=rng.integers(2**32), **process).round(4)})


def baskets(rng, rows):
    """Popular and rare products, and in most baskets part of a bundle."""
    size, n_bundles = rng.integers(500, 3000), rng.integers(100, 300)
    bundles = rng.integers(size, size=(n_bundles, 6))[zipf(rng, n_bundles, rows)]
    items = np.hstack(
        [np.where(rng.random((rows, 6)) < 0.6, bundles, -1), zipf(rng, size, (rows, 12))]
    )
    items[:, 7:][np.arange(11) >= rng.integers(12, size=(rows, 1))] = -1
    return pl.DataFrame(items).select(
        pl.when(pl.all() >= 0).then("product " + pl.all().cast(pl.String)).name.keep()
    )


def answers(rng, rows):
    """A dense survey, whose answers depend on the kind of person."""
    kinds, columns = rng.integers(5, size=rows), {}
    for c in range(rng.integers(12, 16)):
        usual = rng.integers(4, size=5)[kinds]
        given = np.where(rng.random(rows) < 0.7, usual, zipf(rng, 8, rows))
        columns[f"q{c}"] = f"q{c}=" + pl.Series(given).cast(pl.String)
    return pl.DataFrame(columns)


def write_lines(frame, path):
    """Each row's cells that are not null, as a basket."""
    lines = frame.select(pl.concat_str(pl.all(), separator=",", ignore_nulls=True))
    lines.write_csv(path, include_header=False, quote_style="never")


AS_VW = {"clicks": write_vw, "ratings": write_two_sides, "decisions": write_logged_actions}


def write(shape, rows, seed, folder):
    """The table as CSV, and beside it as VW text if it holds clicks, ratings or decisions."""
    path = folder / f"{shape}-{rows}.csv"
    if not path.exists():
        frame = globals()[shape](np.random.default_rng(seed), rows)
        (write_lines if shape == "baskets" else pl.DataFrame.write_csv)(frame, path)
        if shape in AS_VW:
            AS_VW[shape](frame, path.with_suffix(".vw"))
    return path
