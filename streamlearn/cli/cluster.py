"""`streamlearn cluster`: k-means on a table's columns of numbers."""

import argparse
import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from streamlearn.cli.cluster_report import Report
from streamlearn.cli.plots import drawing
from streamlearn.cli.progress import Display
from streamlearn.cli.scheduler import add_cluster_options, open_anywhere, refuse_on_cluster
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    report_skipped,
)
from streamlearn.errors import SettingsError
from streamlearn.files import refuse_overlap, replacing
from streamlearn.io.source import Source
from streamlearn.models.base.loading import load
from streamlearn.models.kmeans import KMeans
from streamlearn.models.kmeans.elbow import find_elbow
from streamlearn.text import flag_of

EXAMPLES = """\
streamlearn cluster points.csv -k 8 -o centres.sl
streamlearn cluster cars.csv -k 2..12 --standardize --plot elbow.png
streamlearn cluster march.csv --resume centres.sl -o centres.sl
streamlearn predict centres.sl points.csv --keep id"""
USUAL_RANGE = range(2, 13)
MAX_RANGE = 200
_SETTINGS = ("standardize", "half_life", "columns", "sample_size", "seed")


def _parser() -> Parser:
    parser = Parser("cluster", "DATA...", "Group rows by k-means, in one pass.", EXAMPLES)
    add = parser.add_argument
    add("-k", "--n-clusters", type=_counts, metavar="K", help="a number, or a range to try (2..12)")
    add("--standardize", action="store_true", default=None, help="give all columns equal spread")
    add_columns_option(parser, "--columns", "those to use (all that hold numbers)")
    add_columns_option(parser, "--ignore", "those to leave out")
    add_columns_option(parser, "--categorical", "those that hold codes, so are left out too")
    add("--weight", metavar="COLUMN", help="how many times each row counts")
    add("--half-life", type=float, metavar="N", help="rows until one's weight halves (never)")
    add("--sample-size", type=int, metavar="N", help="the most rows held in memory (131072)")
    add("--seed", type=int, metavar="N", help="for another search (0)")
    add("--resume", metavar="FILE", help="go on from a saved model")
    add(
        "--schema-from",
        metavar="MODEL",
        help="start anew with this model's columns and settings, so that the two can be merged",
    )
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="FILE", help="write the model; of a range, the suggested one")
    add("--centres", metavar="FILE", help="write sizes and centres as CSV; - for standard output")
    add("--plot", metavar="FILE", help="draw the elbow of a range: .png, .svg or .pdf")
    add("--json", action="store_true", help="print one object instead of tables")
    add("--quiet", action="store_true", help="show no progress and no notes")
    add_source_options(parser)
    add_cluster_options(parser)
    return parser


def _counts(text: str) -> range:
    match = re.fullmatch(r"(\d{1,9})(?:(?:\.\.|-)(\d{1,9}))?", text)
    counts = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
    if not counts or counts[0] < 1:
        raise argparse.ArgumentTypeError(f"expected a number such as 8, or 2..12, not {text!r}")
    if len(counts) > MAX_RANGE:
        raise argparse.ArgumentTypeError(f"a range may hold {MAX_RANGE} numbers at most")
    return counts


def main(argv: Sequence[str]) -> None:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    refuse_on_cluster(args, "--resume")
    args.ignore = [*(args.ignore or ()), *(args.categorical or ())]
    settings = {name: value for name in _SETTINGS if (value := getattr(args, name)) is not None}
    template = _template(args, settings)
    counts = args.n_clusters or USUAL_RANGE
    if args.schema_from and not args.n_clusters:
        counts = range(template.n_clusters, template.n_clusters + 1)
    if args.plot and (args.resume or len(counts) == 1):
        parser.error("--plot draws the elbow of a range, such as -k 2..12")
    on_stdout = [args.output, args.centres, "-" * args.json].count("-")
    if on_stdout > 1:
        parser.error("only one of -o, --centres and --json can go to standard output")
    refuse_overlap(filter(None, [args.resume]), filter(None, [args.centres, args.plot]))
    display = Display(args.quiet)
    reading = {"weight": args.weight, "ignore": args.ignore, "progress": display.show}

    resumed = _resumed(args, settings) if args.resume else None
    columns = resumed.schema_.names() if resumed else args.columns or []
    if args.schema_from:
        columns, reading["schema_from"] = _saved(args.schema_from).schema_.names(), args.schema_from

    with display, ExitStack() as stack:
        source = _source(args, columns, stack)
        model_file = args.output and stack.enter_context(replacing(args.output))
        centres_file = args.centres and stack.enter_context(replacing(args.centres))
        figure = args.plot and stack.enter_context(drawing(args.plot))
        if resumed:
            report = Report(resumed.partial_fit(source, **reading).finish())
        else:
            report = _fitted(template, source, counts, reading)
        if figure:
            report.draw(figure)
        if centres_file:
            report.write_centres(centres_file)
        if model_file:
            report.model.write(model_file)
    display.note("\n".join(report.notes()))
    report_skipped(source)
    if args.json:
        print(report.to_json())
    elif not on_stdout:
        print(report.to_text())


def _template(args: argparse.Namespace, settings: dict[str, Any]) -> KMeans:
    if args.schema_from:
        if args.resume or args.ignore:
            raise SettingsError(
                "--schema-from settles the columns; leave out --resume and --ignore"
            )
        settings = _saved(args.schema_from).get_params() | settings
    return KMeans(**settings | {"threads": args.threads})


def _saved(path: str) -> KMeans:
    if not isinstance(model := load(path), KMeans):
        raise SettingsError(f"{path} is not a k-means model")
    return model


def _source(args: argparse.Namespace, columns: list[str], stack: ExitStack) -> Any:
    source = open_anywhere(args, [*columns, *args.ignore, *filter(None, [args.weight])], stack)
    outputs = filter(None, [args.output, args.centres, args.plot])
    refuse_overlap([*args.data, *source.names, *filter(None, [args.schema_from])], outputs)
    return source


def _fitted(template: KMeans, source: Source, counts: range, reading: dict[str, Any]) -> Report:
    if len(counts) == 1:
        return Report(template.set_params(n_clusters=counts[0]).fit(source, **reading))
    # One cluster gives the total sum of squares, and each end needs a neighbour to have a bend.
    models = template.fit_each(source, {1, counts[0] - 1, *counts, counts[-1] + 1} - {0}, **reading)
    inertias = {k: model.inertia_ for k, model in models.items()}
    elbow = find_elbow(inertias, counts)
    return Report(models[elbow.k], {k: inertias[k] for k in counts}, inertias[1], elbow)


def _resumed(args: argparse.Namespace, settings: dict[str, Any]) -> KMeans:
    model = _saved(args.resume)
    if counts := args.n_clusters:
        settings = {**settings, "n_clusters": counts[0] if len(counts) == 1 else counts}
    for name, value in settings.items():
        if value != (saved := getattr(model, name)):
            flag = flag_of(name)
            raise SettingsError(f"{args.resume} has {name}={saved!r}; leave out {flag} to go on")
    return model.set_params(threads=args.threads)
