"""Peak memory of `streamlearn vw` on ever longer pipes, and its start-up time.

The longest pipe carries more bytes than the machine has memory.
"""

import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import vw_inputs
from benchmarks.timing import INPUTS, STREAMLEARN, alternate, print_header, print_row, run_process

BITS = 22
TABLE_MB = 2**BITS * 16 / 2**20


def memory():
    path = vw_inputs.vw_file(vw_inputs.clicks, 1_000_000)
    size = path.stat().st_size
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    tenth = math.ceil(ram / size / 10)
    command = [
        *STREAMLEARN,
        "vw",
        "-b",
        BITS,
        "--loss_function",
        "logistic",
        "-f",
        INPUTS / "piped",
    ]
    print_header("Piped GB", "Rows", "Seconds", "Peak MB", f"Beyond the table of {TABLE_MB:.0f} MB")
    for copies in (1, tenth, 10 * tenth):
        with subprocess.Popen(["cat", *[path] * copies], stdout=subprocess.PIPE) as cat:
            run = run_process(command, cat.stdout)
        if f"number of examples = {copies * 1_000_000}\n" not in run.log:
            raise SystemExit(f"not every row was learnt:\n{run.log}")
        figures = (f"{run.seconds:.1f}", f"{run.peak_mb:.0f}", f"{run.peak_mb - TABLE_MB:.0f}")
        print_row(f"{copies * size / 1e9:.1f}", f"{copies}M", *figures)
    print(f"\nThis machine has {ram / 1e9:.1f} GB.")


def start_up():
    example = Path(__file__).parent.parent / "examples" / "clicks.vw"
    commands = {
        "python -c 'import numpy'": [sys.executable, "-c", "import numpy"],
        "streamlearn vw on 2,000 rows": [*STREAMLEARN, "vw", example],
    }
    runs = alternate({name: partial(run_process, c) for name, c in commands.items()}, rounds=21)
    print_header("Process", "Milliseconds")
    for name, run in runs.items():
        print_row(name, f"{run.seconds * 1000:.0f}")


if __name__ == "__main__":
    start_up()
    memory()
