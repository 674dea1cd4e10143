"""Compares what every learner learns on two builds or machines: write FILE, then compare FILE."""

import copy
import pickle
import sys
from pathlib import Path

import numpy as np

from tests.common.learners import LEARNERS

# The C rounds alike everywhere, but the maths library and NumPy's BLAS do not.
TOLERANCE = 1e-5


def answers(name, rows, new_rows):
    entry = LEARNERS[name]
    model = copy.deepcopy(entry.model)
    learn = model.fit if entry.has("fit") else model.partial_fit
    learn(*rows)
    return np.asarray(entry.task.answers(model, *new_rows), float)


def write(path):
    """The rows are stored too, since NumPy may not make the same ones elsewhere."""
    cases = {name: (e.task.data(500, 0), e.task.data(100, 1)) for name, e in LEARNERS.items()}
    path.write_bytes(pickle.dumps([(n, rows, answers(n, *rows)) for n, rows in cases.items()]))


def compare(path):
    gaps = {
        name: np.max(np.abs(answers(name, *rows) - expected) / np.maximum(1, np.abs(expected)))
        for name, rows, expected in pickle.loads(path.read_bytes())
    }
    differing = {name: f"{gap:.0e}" for name, gap in gaps.items() if gap != 0}
    print(f"{len(gaps) - len(differing)} of {len(gaps)} learners give the same bits", differing)
    assert all(gap <= TOLERANCE for gap in gaps.values())


if __name__ == "__main__":
    {"write": write, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))
