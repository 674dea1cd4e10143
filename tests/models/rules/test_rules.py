"""Itemsets and rules are exact, in a fixed order, and written so that they can be read back."""

import csv
import io
import math
import random
import signal
import subprocess
import sys
from collections import Counter
from fractions import Fraction
from itertools import combinations

import pytest

import streamlearn as sl
from streamlearn.errors import SettingsError
from streamlearn.models.rules import baskets as listed
from streamlearn.models.rules import mining
from tests.common.command import ENV, run


def random_baskets(seed):
    """From sparse to dense, with repeats and empty baskets."""
    rng = random.Random(seed)
    names = [f"item {i}" for i in range(rng.choice([4, 9, 40, 300]))]
    weights = [rng.paretovariate(1) for _ in names]
    n_baskets = rng.choice([1, 20, 100, 400])
    return [rng.choices(names, weights, k=rng.randint(0, 8)) for _ in range(n_baskets)]


def brute_force(baskets, support, confidence, max_length):
    n, counts = len(baskets), Counter()
    for basket in baskets:
        for length in range(max_length + 1):
            counts.update(combinations(sorted(set(basket)), length))
    frequent = {s: c for s, c in counts.items() if s and Fraction(c, n) >= Fraction(support)}
    rules = {}
    for items, count in frequent.items():
        for right in items:
            left = tuple(item for item in items if item != right)
            if (sure := Fraction(count, counts[left])) >= Fraction(confidence):
                rules[left, right] = count / n, float(sure), float(sure * n / counts[right,])
    return frequent, rules


@pytest.mark.parametrize("chunk_bytes", [1 << 24, 1000, 150])
@pytest.mark.parametrize("seed", range(40))
def test_results_equal_brute_force_however_the_input_is_cut(seed, chunk_bytes, monkeypatch):
    rng, baskets = random.Random(-seed), random_baskets(seed)
    support, confidence = (
        rng.choice(["0.005", "0.01", "0.07", "0.3"]),
        rng.choice(["0", "0.6", "1"]),
    )
    max_length = rng.choice([1, 2, 3, 10, 10])
    in_one = sl.rules(baskets, float(support), float(confidence), max_length=max_length)
    monkeypatch.setattr(mining, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(mining, "MOST_GROWTH", 1)
    monkeypatch.setattr(mining, "BUFFER_BYTES", chunk_bytes)
    monkeypatch.setattr(listed, "PIECE_BASKETS", chunk_bytes // 10)
    shuffled = iter(rng.sample(baskets, len(baskets)))
    found = sl.rules(shuffled, float(support), float(confidence), max_length=max_length)

    itemsets, rules = brute_force(baskets, support, confidence, max_length)
    assert {each.items: each.baskets for each in found.itemsets} == itemsets
    assert {rule[:2]: rule[2:] for rule in found} == rules
    assert list(found) == list(in_one)
    assert list(found.itemsets) == list(in_one.itemsets)
    assert len(found) == len(rules)
    order = [(-rule.lift, -rule.support, len(rule.antecedent)) for rule in found]
    assert order == sorted(order)


@pytest.mark.parametrize("cpu", ["baseline", "avx2", "avx512"])
def test_dense_baskets_equal_brute_force_on_every_cpu_path(cpu):
    """Here the search shortens its bitmaps."""
    rng = random.Random(0)
    baskets = [rng.sample("abcdefghijklmnopqrst", 7) for _ in range(1500)]
    flags = "--support", 0.004, "--itemsets", "-"
    text = "\n".join(map(" ".join, baskets))
    lines = run("rules", "-", *flags, stdin=text, env={"STREAMLEARN_CPU": cpu}).stdout.splitlines()
    found = {tuple(items.split(", ")): int(count) for items, _, count in csv.reader(lines[1:])}
    assert found == brute_force(baskets, "0.004", 1, 7)[0]


def test_sparse_long_baskets_equal_brute_force():
    """Here the search stays with lists of baskets for more than one step."""
    rng = random.Random(0)
    baskets = [["rarest", *map(str, rng.sample(range(150), 3))] for _ in range(150)] * 2
    baskets += [[str(item)] for item in range(150)] * 301 + [list(map(str, range(66)))]
    found = sl.rules(baskets, 2 / len(baskets), 0.5, max_length=3)
    itemsets, _ = brute_force(baskets, Fraction(2, len(baskets)), 1, 3)
    assert {each.items: each.baskets for each in found.itemsets} == itemsets


def test_adult_gives_the_published_rules(shared):
    found = sl.rules(shared / "data/adult_baskets.txt.gz", 0.01, 0.6)
    assert (len(found), len(found.itemsets), found.n_baskets) == (276_443, 80_197, 48_842)
    sizes = Counter(len(rule.antecedent) + 1 for rule in found)
    published = [6, 432, 4981, 22127, 52669, 75104, 67198, 38094, 13244, 2588]
    assert [sizes[size] for size in range(1, 11)] == published
    assert sum(rule.confidence == 0.6 for rule in found) == 72
    unlimited = sl.rules(shared / "data/adult_baskets.txt.gz", 0.01, 0.6, max_length=99)
    assert (len(unlimited), len(unlimited.itemsets)) == (276_709, 80_228)


def test_the_command_prints_the_farming_rules_to_every_digit(shared):
    flags = "--support", 0.01, "--confidence", 0.6, "--min-length", 2
    lines = run("rules", shared / "data/adult_baskets.txt.gz", *flags).stdout.splitlines()
    assert (lines[0], len(lines) - 1) == ("antecedent,consequent,support,confidence,lift", 276_437)
    rows = csv.reader(line for line in lines if line.startswith('"occupation=Farming-fishing"'))
    shown = {r[1]: f"{float(r[2]):.8f} {float(r[3]):.7f} {float(r[4]):.7f}" for r in rows}
    assert shown["sex=Male"] == "0.02856148 0.9362416 1.4005486"
    assert shown["race=White"] == "0.02831579 0.9281879 1.0855456"
    assert shown["native-country=United-States"] == "0.02671881 0.8758389 0.9759474"


@pytest.mark.parametrize("chunk_bytes", [1 << 24, 1 << 16])
@pytest.mark.parametrize(
    ("name", "support", "confidence", "counts"),
    [
        ("groceries.csv", 0.001, 0.5, (5668, 13_492)),
        ("groceries.csv", 0.006, 0.25, (464, 747)),
        ("groceries.csv", 0.01, 0.5, (15, 333)),
        ("retail.dat.gz", 0.01, 0.5, (111, 159)),
        ("retail.dat.gz", 0.001, 0.5, (5732, 7589)),
    ],
)
def test_counts_equal_arules(shared, monkeypatch, name, support, confidence, counts, chunk_bytes):
    monkeypatch.setattr(mining, "CHUNK_BYTES", chunk_bytes * (1 + 7 * name.startswith("retail")))
    monkeypatch.setattr(mining, "MOST_GROWTH", 1)
    found = sl.rules(shared / "data" / name, support, confidence)
    assert (len(found), len(found.itemsets)) == counts


@pytest.mark.parametrize(("count", "n"), [(7, 100), (29, 100), (57, 100), (2, 3), (1, 49), (9, 9)])
def test_a_share_equal_to_the_threshold_counts(count, n):
    """0.07 * 100 is above 7 in floating point, and 0.29 * 100 is below 29."""
    baskets = [["a", "b"]] * count + [["a"]] * (n - count)
    above = min(count / n * (1 + 1e-12), 1)

    def has_rule(support, confidence):
        return (("a",), "b") in [rule[:2] for rule in sl.rules(baskets, support, confidence)]

    assert has_rule(count / n, count / n)
    assert has_rule(Fraction(count, n), Fraction(count, n))
    assert has_rule(above, 0) == has_rule(1e-9, above) == (count == n)


def test_sorted_input_does_not_make_a_chunk_explode(monkeypatch):
    monkeypatch.setattr(mining, "CHUNK_BYTES", 100_000)
    baskets = [list(range(30))] * 900 + [[i % 30, (i + 1) % 30] for i in range(99_100)]
    assert len(sl.rules(baskets, 0.02, max_results=1000).itemsets) == 60


def test_a_low_count_is_not_sought_in_many_small_chunks(monkeypatch):
    monkeypatch.setattr(mining, "CHUNK_BYTES", 10_000)
    rng = random.Random(0)
    baskets = [rng.sample(range(500), 6) for _ in range(4000)]
    assert len(sl.rules(baskets, 0.002, max_results=1000).itemsets) >= 500


@pytest.mark.parametrize("n_baskets", [2, 50_000])
def test_an_explosion_is_refused_with_what_to_do(n_baskets):
    with pytest.raises(SettingsError, match=r"(?s)more than 100,000 itemsets.*Raise support"):
        sl.rules([list("abcdefghijklmnopqrstuvwxyz0123")] * n_baskets, 0.5, max_results=100_000)


def test_the_limit_is_exact():
    baskets = [list("abcd")] * 5000
    assert len(sl.rules(baskets, 0.5, max_results=32)) == 32
    with pytest.raises(SettingsError, match="31 rules\nRaise support or confidence"):
        sl.rules(baskets, 0.5, max_results=31)
    assert len(sl.rules(baskets, 0.5, min_length=4, max_results=15).itemsets) == 15
    with pytest.raises(SettingsError, match="14 itemsets"):
        sl.rules(baskets, 0.5, min_length=4, max_results=14)


def test_items_that_never_recur_are_not_kept(monkeypatch):
    monkeypatch.setattr(mining, "MAX_CANDIDATE_ITEMS", 100)
    baskets = [[f"receipt {i}", "tea"] for i in range(1000)]
    assert list(sl.rules(baskets).itemsets) == [(("tea",), 1, 1000)]
    with pytest.raises(SettingsError, match="more than 100 different items"):
        sl.rules(baskets, 0.001)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"support": 0}, "support must be a number above 0"),
        ({"support": 5}, "0.05 for 5%"),
        ({"confidence": float("nan")}, "confidence must be"),
        ({"max_length": 2.5}, "max_length must be a whole number"),
        ({"min_length": 11}, "from 1 to 10"),
        ({"basket": "order"}, "basket needs item"),
        ({"layout": "wide"}, "layout must be"),
        ({"item": "a"}, "no named columns"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        sl.rules([["a", "b"]], **settings)


def test_awkward_items_stay_text_and_can_be_read_back(tmp_path):
    names = ["=1+1", "@x", "-2+3", "+a", "a, b", 'the "best"', "x;=y", "two\nlines", "'q", "é", "a"]
    found = sl.rules([names], max_length=3)
    found.to_csv(tmp_path / "rules.csv")
    with open(tmp_path / "rules.csv", newline="") as file:
        _, *rows = csv.reader(file)

    def items(cell):
        return tuple(next(csv.reader(io.StringIO(cell), skipinitialspace=True), ()))

    assert [(items(row[0]), *items(row[1])) for row in rows] == [rule[:2] for rule in found]
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


def test_results_are_sequences():
    import pandas

    found = sl.rules([["a", "b"], ["a", "b"], ["a"], ["c"]], 0.5)
    assert (found[-1], found[1:3]) == (list(found)[-1], list(found)[1:3])
    with pytest.raises(IndexError):
        found[len(found)]
    assert pandas.DataFrame(found)["consequent"].tolist() == [rule.consequent for rule in found]


def test_the_command_writes_itemsets_and_says_how_it_read(in_tmp):
    done = run("rules", "-", "--support", 0.6, "--itemsets", "-", stdin="a b\nb a a\nb c\n")
    assert done.stdout.splitlines() == [
        "items,support,baskets",
        '"b",1,3',
        '"a",0.666666666666667,2',
        '"a, b",0.666666666666667,2',
    ]
    assert "3 baskets, read as a basket a line, split at spaces" in done.stderr


def test_a_signal_stops_a_long_search():
    def stop(*_):
        raise KeyboardInterrupt

    def start_timer(progress):
        if progress.stage == "searching":
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)

    before = signal.signal(signal.SIGVTALRM, stop)
    try:
        with pytest.raises(KeyboardInterrupt):  # left alone, it would end in a refusal
            sl.rules([list(range(40))] * 900, 1, progress=start_timer)
    finally:
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("flags", [[], ["--basket", "order", "--item", "product"]])
def test_memory_does_not_grow_with_rows(flags, in_tmp):
    code = """
import sys
from streamlearn.models.rules import mining
from streamlearn.models.rules import tables
from streamlearn.cli.rules import main
mining.CHUNK_BYTES = mining.BUFFER_BYTES = tables.GROUPED_BYTES = 1 << 20
main(sys.argv[1:])
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    peaks = []
    for n_rows in 200_000, 1_000_000:
        with open("d.csv", "w") as file:
            file.write("order,product\n" * bool(flags))
            end = "\n" if flags else ",a,b,c\n"
            file.writelines(f"order number {row // 2},p{row % 7}{end}" for row in range(n_rows))
        layout = flags or ["--layout", "baskets"]
        command = [sys.executable, "-c", code, "d.csv", "--threads", "1", *layout]
        peaks.append(int(subprocess.check_output(command, env=ENV).split()[-1]))
    assert peaks[1] - peaks[0] < 8000  # KB; the added rows take about 20 MB


def test_basket_lines_need_no_numpy(in_tmp):
    (in_tmp / "b.csv").write_text("a,b\nb\n")
    code = "import sys, streamlearn.cli.rules as r; r.main(['b.csv']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], env=ENV, text=True).split()
    assert "streamlearn._core.itemsets" in modules
    assert not {"numpy", "dataclasses", "inspect", "shutil"} & set(modules)


def test_the_limit_is_exact_where_sets_are_counted_before_they_are_stored():
    baskets, n_sets = [range(19)] * 3, sum(math.comb(19, length) for length in range(1, 11))
    assert len(sl.rules(baskets, min_length=10, max_results=10**6).itemsets) == n_sets
    with pytest.raises(SettingsError, match=r"rules\n"):
        sl.rules(baskets, max_results=n_sets)
    with pytest.raises(SettingsError, match=r"itemsets\n"):
        sl.rules(baskets, max_results=n_sets - 1)
