"""Seeded VW text for tests."""

import random
from pathlib import Path


def rows(n_rows, labels="signs", seed=0):
    """Three namespaces of repeated tokens and small numbers; some rows are weighted or tagged."""
    rng = random.Random(seed)
    for index in range(n_rows):
        words = [int(30 ** rng.random()) for _ in range(rng.randint(0, 12))]
        values = [round(rng.gauss(0, 0.7), 3) for _ in range(3)]
        score = 0.4 * sum(word % 3 - 1 for word in words) + values[0] + rng.gauss(0, 0.3)
        label = {"signs": 1 if score > 0 else -1, "reals": round(score, 3)}.get(
            str(labels), int(abs(score))
        )
        weight = rng.choice(["", "", "", "0.5 ", "2 ", "1 0.1 "])
        if isinstance(labels, list):  # of classes, which have no base
            label, weight = labels[int(abs(score) * 4) % len(labels)], weight.replace("1 0.1", "1")
        head = f"{label} {weight}"
        head += f"'row{index} " if index % 7 == 0 else ""
        sections = [
            "|a " + " ".join(f"w{word}" for word in words),
            "|b " + " ".join(f"x{i}:{value}" for i, value in enumerate(values)),
            f"|c {rng.randint(0, 9)} colour:{rng.choice(['red', 'blue'])}",
            f"|also:0.5 w{rng.randint(0, 5)}",
        ]
        yield head + " ".join(rng.sample(sections, rng.randint(1, 4))) + "\n"


def write(path, n_rows=400, **options):
    Path(path).write_text("".join(rows(n_rows, **options)))
    return path
