"""A block shuffle: an order of a file's small pieces in which every batch is a fair sample.

The file is cut into equal strata, and a batch takes one piece from each. Within a stratum, the
order steps by the golden ratio from a random start, so that even a class that fills only part of
one stratum is seen throughout the pass. Large files are read in runs of neighbouring pieces, which
suits a disk.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamlearn._core.records import uniform

PIECE_BYTES = 8 << 10
FEWEST_RUNS, LONGEST_RUN = 128, 32


class Draw(NamedTuple):
    """The pieces that make one batch."""

    pieces: NDArray[np.uint64]
    seed: int  # for mixing their rows; 0 keeps their order
    upcoming: NDArray[np.uint64]  # pieces that start runs which are worth fetching now
    run: int


def draws(n_pieces: int, n_strata: int, seed: int) -> Iterator[Draw]:
    length = max(math.ceil(n_pieces / n_strata), 1)
    run = min(max(length // FEWEST_RUNS, 1), LONGEST_RUN)
    n_runs = math.ceil(length / run)
    step = round(n_runs * (math.sqrt(5) - 1) / 2)
    while math.gcd(step, n_runs) > 1:
        step += 1
    firsts = np.arange(0, n_pieces, n_runs * run, dtype=np.uint64)
    phases = (uniform(seed, 0, len(firsts)) * n_runs).astype(np.uint64)

    def pieces(number: int) -> NDArray[np.uint64]:
        chosen = firsts + (phases + number // run * step) % n_runs * run + number % run
        return chosen[chosen < n_pieces]

    for number in range(n_runs * run):
        upcoming = pieces(number + run) if number % run == 0 and n_runs > 1 else firsts[:0]
        yield Draw(pieces(number), (seed * n_runs * run + number) % 2**63 + 1, upcoming, run)
