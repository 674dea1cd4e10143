"""From baskets to exact itemsets and rules, in memory that does not depend on their number.

The input is read once. Items are counted piece by piece, and itemsets chunk by chunk, in the same
way (Savasere, Omiecinski and Navathe 1995): what is frequent in the whole is frequent in some part,
so one pass collects candidates and another counts them.
"""

import math
from array import array
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from streamlearn._core.itemsets import Items, Itemsets
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.spill import SpillBuffer
from streamlearn.messages import option
from streamlearn.models.rules.baskets import Baskets
from streamlearn.models.rules.results import Rules
from streamlearn.models.rules.settings import MiningSettings
from streamlearn.training.job import Progress

CHUNK_BYTES = 16 << 20  # of streams baskets, mined at a time
# If the least frequent count in a chunk is low, chance makes many candidates, so chunks may grow.
MIN_CHUNK_COUNT, MOST_GROWTH = 30, 16
SLICES_PER_CHUNK = 512  # from all over the input, so that sorted input gives similar chunks
BUFFER_BYTES = 4 << 20  # that each spill buffer keeps in memory
MAX_CANDIDATE_ITEMS = 5_000_000
# A quick trial mines a sample in which a barely frequent set is expected 100 times, and keeps sets
# seen 150 times. That is five standard deviations more, so if these are too many, all would be.
TRIAL_EXPECTED, TRIAL_LEAST, TRIAL_FROM = 100, 150, 1000

Report = Callable[[Progress], object]


def mine(baskets: Baskets, settings: MiningSettings, report: Report) -> Rules:
    new_buffer = partial(SpillBuffer, BUFFER_BYTES, settings.temp_dir)
    with new_buffer() as slices:
        with new_buffer() as counted, new_buffer() as streams:
            n_baskets, counts = _count_items(baskets, settings, counted, streams, report)
            ranked = Items()
            for name in counts:
                ranked.number(name)

            def renumbered(index: int) -> list[bytes]:
                size = CHUNK_BYTES // SLICES_PER_CHUNK
                return ranked.renumbered(counted.read(index), streams.read(index), size)

            threads = baskets.threads if len(streams) > 2 else 1
            with closing(ordered_map(renumbered, range(len(streams)), threads)) as pieces:
                for index, piece in enumerate(pieces):
                    for basket_slice in piece:
                        slices.add(basket_slice)
                    share = (index + 1) / len(streams)
                    report(Progress("sorting", round(share * n_baskets), share))
        sets = _search(slices, array("Q", [n_baskets, *counts.values()]), settings, report)
    itemsets = sets.frequent(least_count(settings.support, n_baskets))
    if len(itemsets) > settings.max_results:
        raise _too_many("itemsets", settings, n_baskets)
    rules = itemsets.rules(settings.min_length, settings.confidence)
    if rules is None:
        raise _too_many("rules", settings, n_baskets)
    return Rules(rules, itemsets, list(counts), n_baskets, baskets.description)


def least_count(support: float, n_baskets: int) -> int:
    """Return the least count that reaches `support`, correcting for rounding in the product."""
    near = max(math.floor(support * n_baskets), 1)
    return near if near / n_baskets >= float(support) else near + 1


def _count_items(
    baskets: Baskets,
    settings: MiningSettings,
    counted: SpillBuffer,
    streams: SpillBuffer,
    report: Report,
) -> tuple[int, dict[str, int]]:
    """Return the number of baskets, and the counts of the frequent items from the highest down."""
    candidates, n_baskets = Items(), 0
    with closing(baskets.pieces()) as pieces:
        for piece in pieces:
            piece_counts = piece.vocabulary()
            counted.add(piece_counts)
            streams.add(piece.stream())
            candidates.add_candidates(piece_counts, math.floor(settings.support * piece.n_baskets))
            n_baskets += piece.n_baskets
            if len(candidates) > MAX_CANDIDATE_ITEMS:
                raise SettingsError(
                    f"at support {settings.support:g}, more than {MAX_CANDIDATE_ITEMS:,} different "
                    f"items may be frequent\nRaise {option('support')}, "
                    "or leave identifiers out of the input"
                )
            report(Progress("reading", n_baskets, baskets.progress))
    if not n_baskets:
        cause = f"; {baskets.first_skipped}" if baskets.first_skipped else ""
        raise DataError(f"{baskets.names[0]}: it holds no baskets{cause}")
    for piece_counts in counted:
        candidates.count(piece_counts)
    counts = candidates.frequent(least_count(settings.support, n_baskets))
    return n_baskets, dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))


def _search(
    slices: SpillBuffer, counts: "array[int]", settings: MiningSettings, report: Report
) -> Itemsets:
    n_baskets, overall = counts[0], least_count(settings.support, counts[0])
    usual = slices.n_bytes / CHUNK_BYTES
    n_chunks = math.ceil(max(min(usual, overall // MIN_CHUNK_COUNT), usual / MOST_GROWTH, 1))
    # A set that falls short of this in every chunk falls short of the whole.
    least = math.ceil(overall / n_chunks)

    def chunks(stage: str) -> Iterator[bytearray]:
        for first in range(n_chunks):
            report(Progress(stage, n_baskets * first // n_chunks, first / n_chunks))
            chunk = bytearray(b"\xff" * 4)
            for index in range(first, len(slices), n_chunks):
                chunk += slices.read(index)
            yield chunk
            chunk.clear()

    new_sets = partial(Itemsets, counts, settings.max_length, settings.max_results)
    sets = new_sets()
    for index, chunk in enumerate(chunks("searching")):
        # Sets with high counts are slow to find, so the limit would be slow to reach.
        has_trial = index == 0 and least >= TRIAL_FROM
        fails_trial = has_trial and not new_sets().search(
            chunk, TRIAL_LEAST, TRIAL_EXPECTED / least
        )
        if fails_trial or not sets.search(chunk, least):
            what = "candidate itemsets" if n_chunks > 1 else "itemsets"
            raise _too_many(what, settings, n_baskets)
    if n_chunks > 1:
        sets.forget_counts()
        for chunk in chunks("counting"):
            sets.search(chunk, 0)
    return sets


def _too_many(what: str, settings: MiningSettings, n_baskets: int) -> SettingsError:
    least = least_count(settings.support, n_baskets)
    raised = option("support") + (f" or {option('confidence')}" if what == "rules" else "")
    return SettingsError(
        f"support {settings.support:g} ({least:,} of {n_baskets:,} baskets) gives more than "
        f"{settings.max_results:,} {what}\nRaise {raised}, or lower {option('max_length')} from "
        f"{settings.max_length}. If you do want so many, raise {option('max_results')}"
    )
