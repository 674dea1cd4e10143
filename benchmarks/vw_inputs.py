"""Seeded inputs in VW's text format, with labels that a linear model can learn."""

import gzip
import shutil
from functools import cache
from string import ascii_lowercase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.timing import SEED, drawn, generated

ROWS_AT_A_TIME = 100_000


class Vocabulary:
    """Tokens whose frequencies fall off as 1 / rank, each with an effect on the label."""

    def __init__(self, spell, size, seed):
        rng = np.random.default_rng(seed)
        self.tokens = pa.array([spell(rank) for rank in range(size)])
        self.effects = rng.normal(size=size)

    def draw(self, rng, n):
        ranks = (len(self.effects) ** rng.random(n)).astype(np.int64) - 1
        return self.tokens.take(ranks), self.effects[ranks]


@cache
def vocabulary(pattern, size, seed):
    """`pattern` may use {rank}, {code} (eight hex digits) and {word} (two to ten letters)."""

    def spell(rank):
        code = (rank * 2654435761 + seed * 40503) % 2**32
        letters = f"{code * 2654435761:x}".translate(str.maketrans("0123456789", "ghijklmnop"))
        return pattern.format(
            rank=rank, code=f"{code:08x}", word=letters[-min(2 + len(str(rank)) + rank % 4, 10) :]
        )

    return Vocabulary(spell, size, seed + SEED)


def lines(rng, parts):
    """Join strings and (tokens, effects) columns, behind a label drawn from the effects."""
    effects = [part[1] for part in parts if not isinstance(part, str)]
    score = sum(effects)
    score = 2 * (score - score.mean()) / score.std()
    labels = pa.array(["-1", "1"]).take((score + rng.logistic(size=len(score)) > 0).astype(int))
    columns = [part if isinstance(part, str) else part[0] for part in parts]
    return pc.binary_join_element_wise(labels, *columns, " ")


def clicks(rng, n):
    counts = [
        vocabulary(f"i{k}:{{rank}}", 4 ** (2 + k % 4), k).draw(rng, n) for k in range(drawn(13))
    ]
    tokens = [
        vocabulary("{code}", drawn(10 ** (2 + k % 4) * 3), k).draw(rng, n) for k in range(drawn(26))
    ]
    return lines(rng, ["|i", *counts, "|c", *tokens])


def fields(rng, n):
    patterns = [f"|{name} {name}{{rank}}" for name in ascii_lowercase[: drawn(12)]]
    sizes = [drawn(10 ** (2 + k % 4)) for k in range(len(patterns))]
    return lines(
        rng,
        [
            vocabulary(p, s, k).draw(rng, n)
            for k, (p, s) in enumerate(zip(patterns, sizes, strict=True))
        ],
    )


def pairs(rng, n):
    tokens = [
        vocabulary(f"f{k}_{{rank}}", drawn(10 ** (1 + k % 3)), k).draw(rng, n)
        for k in range(drawn(16))
    ]
    return lines(rng, ["|f", *tokens])


def long_names(rng, n):
    pattern = "customer.session.attribute_{k}=category_{{code}}_{{word}}"
    tokens = [vocabulary(pattern.format(k=k), 5000, k).draw(rng, n) for k in range(20)]
    return lines(rng, ["|customer_profile", *tokens[:10], "|product_details", *tokens[10:]])


def documents(rng, lengths, tokens, effects):
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, tokens), " ")
    return lines(rng, ["|w", (joined, np.add.reduceat(effects, offsets[:-1]))])


def text(rng, n):
    """About 75 different words a row, each with a weight, as in tf-idf vectors."""
    words = vocabulary("{word}", 50_000, 0)
    rows = np.repeat(np.arange(n), rng.integers(30, drawn(165), n))
    ranks = (50_000 ** rng.random(len(rows))).astype(np.int64) - 1
    keys = np.sort(rows * 50_000 + ranks)
    rows, ranks = np.divmod(keys[np.diff(keys, prepend=-1) > 0], 50_000)
    weights = pa.array((rng.integers(10**6, 3 * 10**7, len(rows)) / 1e8).astype(np.float32))
    tokens = pc.binary_join_element_wise(words.tokens.take(ranks), weights.cast("string"), ":")
    return documents(rng, np.bincount(rows), tokens, words.effects[ranks])


def repeated_words(rng, n):
    """Running text: a quarter of the words of a row have occurred in it before."""
    lengths = rng.integers(20, 200, n)
    return documents(rng, lengths, *vocabulary("{word}", 50_000, 0).draw(rng, lengths.sum()))


def vw_file(shape, n_rows):
    def write(path):
        rng = np.random.default_rng(SEED)
        with open(path, "wb") as file:
            for start in range(0, n_rows, ROWS_AT_A_TIME):
                rows = shape(rng, min(ROWS_AT_A_TIME, n_rows - start))
                file.write(pc.binary_join_element_wise(rows, "\n", "").buffers()[2])

    return generated(f"{shape.__name__}-{n_rows}.vw", write)


def gzipped(plain):
    def write(path):
        with open(plain, "rb") as source, gzip.open(path, "wb", compresslevel=1) as file:
            shutil.copyfileobj(source, file)

    return generated(f"{plain.name}.gz", write)
