"""Every feature through every interface, on small and large inputs that are new in each run.

python -m benchmarks.overview [--seed N] [--chart FILE] [JOB ...]
"""

import argparse
import random
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import shapes
from benchmarks.contenders import SMALL
from benchmarks.jobs import JOBS, TRAIN, VW_RUN
from benchmarks.timing import (
    STREAMLEARN,
    VW,
    alternate,
    print_header,
    print_row,
    run_piped,
    run_process,
)

INTERFACES = {"file": "CLI, file", "pipe": "CLI, pipe", "batch": "batch", "one_row": "one row"}
MOST_CALLS = 50_000


def command(words, path, stdin=None):
    names = {"path": stdin or path, "vw": stdin or path.with_suffix(".vw")}
    names["small"] = path.with_stem(f"{path.stem.partition('-')[0]}-{SMALL}")
    models = {name: path.with_name(name) for name in ("model", "peer_model")}
    return [word.format(**names, **models) for word in words.split()]


def process(name, side, interface, path):
    """A whole process: its start, its reading and its work."""
    job, is_piped = JOBS[name], interface == "pipe"
    words = job.command if side == "ours" else job.process.contender
    if side == "ours":
        whole = [*STREAMLEARN, *command(words, path, "-" * is_piped)]
    elif isinstance(words, str):
        whole = [*VW, *command(words, path, "/dev/stdin" * is_piped)]
    else:
        whole = [sys.executable, "-m", "benchmarks.jobs", name, side, interface, path]
    path = path.with_suffix(".vw") if "{vw}" in str(words) else path
    run = run_piped(whole, path) if is_piped else run_process(whole)
    return run if side == "ours" else run._replace(seconds=run.seconds * job.process.runs)


def call(name, side, interface, path):
    """The time of the calls alone. The peak memory includes the rows that they are given."""
    run = run_process([sys.executable, "-m", "benchmarks.jobs", name, side, interface, path])
    return run._replace(seconds=float(run.log.split()[-1]))


def compare(name, interface, args, make):
    """Prints a row, and gives the ratios on the small input and on the large one."""
    job, ratios, cells = JOBS[name], [], []
    is_process = interface in ("file", "pipe")
    large = min(job.large, MOST_CALLS) if interface == "one_row" else job.large
    for rows in SMALL, int(large * args.scale):
        path, timed = make(job.shape, rows), process if is_process else call
        sides = {side: partial(timed, name, side, interface, path) for side in ("ours", "peer")}
        ours, peer = alternate(sides, args.rounds).values()
        ratios.append(peer.seconds / ours.seconds)
        cells += [f"{ours.seconds * 1e3:,.{ours.seconds < 0.01:d}f}", f"{ratios[-1]:.1f}x"]
    peer_name = (job.process if is_process else getattr(job, interface)[1]).name
    peaks = f"{ours.peak_mb:,.0f} / {peer.peak_mb:,.0f}"
    print_row(name, INTERFACES[interface], peer_name, *cells[:2], f"{rows:,}", *cells[2:], peaks)
    return ratios


def draw(ratios, path):
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    names = list(dict.fromkeys(name for name, _ in ratios))
    size = 9, 1.2 + 0.3 * len(names)
    figure, panels = pyplot.subplots(1, 2, sharex=True, sharey=True, figsize=size, layout="tight")
    for index, (panel, title) in enumerate(zip(panels, ["Small", "Large"], strict=True)):
        for (interface, label), marker in zip(INTERFACES.items(), "osD^", strict=True):
            shown = [name for name in names if (name, interface) in ratios]
            places = [ratios[name, interface][index] for name in shown], map(names.index, shown)
            panel.scatter(*map(list, places), marker=marker, label=label, alpha=0.8, zorder=2)
        panel.axvline(1, color="black", linewidth=1)
        panel.set(xscale="log", title=f"{title} input", xlabel="times as fast as the peer")
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.grid(color="0.9")
    panels[0].set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    panels[1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.endswith("svg") else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help="; ".join(JOBS))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="of the large inputs")
    parser.add_argument("--chart", metavar="FILE")
    args, ratios = parser.parse_args(), {}
    sizes = f"{SMALL:,} rows, ms", "Ratio", "Large: rows", "ms", "Ratio", "Peak MB, ours / peer"
    print_header(f"Job (seed {args.seed})", "Interface", "Peer", *sizes)
    with tempfile.TemporaryDirectory() as folder:
        make = partial(shapes.write, seed=args.seed, folder=Path(folder))
        for name in args.jobs or JOBS:
            job = JOBS[name]
            if job.needs_models:
                path = make(job.shape, SMALL)
                run_process([*STREAMLEARN, *command(TRAIN, path)])
                run_process([*VW, *command(VW_RUN.contender, path)])
            for interface in INTERFACES:
                if getattr(job, interface, True):
                    ratios[name, interface] = compare(name, interface, args, make)
    if args.chart:
        draw(ratios, args.chart)


if __name__ == "__main__":
    main()
