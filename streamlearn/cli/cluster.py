"""`streamlearn cluster`: k-means on a table's columns of numbers."""

import argparse
import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from streamlearn.atomic_write import check_writable, refuse_overlap, replacing
from streamlearn.cli.callbacks import CommandCallbacks, interval
from streamlearn.cli.cluster_report import ClusterReport
from streamlearn.cli.parameters import given_parameters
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
from streamlearn.messages import flag_of
from streamlearn.models.base.loading import load
from streamlearn.models.kmeans import KMeans
from streamlearn.models.kmeans.elbow import find_elbow
from streamlearn.training.job import Callbacks, Job

EXAMPLES = """\
streamlearn cluster points.csv -k 8 -o centres.sl
streamlearn cluster cars.csv -k 2..12 --standardize --plot elbow.png
streamlearn cluster march.csv --resume centres.sl -o centres.sl
tail -f events.jsonl | streamlearn cluster - -k 8 --checkpoint-every 5m -o live.sl
streamlearn predict centres.sl points.csv --keep id"""
USUAL_RANGE = range(2, 13)
MAX_RANGE = 200
_SETTINGS = [
    name for name in KMeans.parameters if name not in ("n_clusters", "threads", "warm_start")
]


def _parser() -> Parser:
    parser = Parser("cluster", "DATA...", "Group rows by k-means, in one pass.", EXAMPLES)
    add = parser.add_argument
    add("-k", "--n-clusters", type=_counts, metavar="K", help="a number, or a range to try (2..12)")
    for name in _SETTINGS:
        text, default = (declared := KMeans.parameters[name]).help()
        add(
            flag_of(name),
            help=f"{text} ({default})" if default else text,
            **declared.domain.argument(),
        )
    add_columns_option(parser, "--categorical", "columns of codes, which are left out too")
    add("--weight", metavar="COLUMN", help="how many times each row counts")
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
    add("--report", metavar="FILE", help="write the results as a page of HTML")
    add("--json", action="store_true", help="print one object instead of tables")
    add("--quiet", action="store_true", help="show no progress and no notes")
    group = parser.add_argument_group(
        "streams (with -o and one k, SIGUSR1 saves; SIGTERM saves and stops)"
    )
    group.add_argument("--checkpoint-every", metavar="N", help="rows, or a time such as 30s or 5m")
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
    refuse_on_cluster(args, "--resume", "--checkpoint-every")
    args.ignore = [*(args.ignore or ()), *(args.categorical or ())] or None
    template = _template(args, given_parameters(args, _SETTINGS))
    is_given = args.resume or args.schema_from
    own = range(template.n_clusters, template.n_clusters + 1)
    counts = args.n_clusters or (own if is_given else USUAL_RANGE)
    is_saved_as_it_goes = args.output and len(counts) == 1 and not args.scheduler
    if args.plot and len(counts) == 1:
        parser.error("--plot draws the elbow of a range, such as -k 2..12")
    if args.checkpoint_every and not is_saved_as_it_goes:
        parser.error("--checkpoint-every needs -o and one number of clusters, such as -k 8")
    on_stdout = [args.output, args.centres, args.report, "-" if args.json else ""].count("-")
    if on_stdout > 1:
        parser.error("only one of -o, --centres, --report and --json can go to standard output")
    refuse_overlap(
        filter(None, [args.resume]), filter(None, [args.centres, args.plot, args.report])
    )
    every = interval(args.checkpoint_every)
    # One cluster gives the total sum of squares, and each end needs a neighbour to have a bend.
    tried = {1, counts[0] - 1, *counts, counts[-1] + 1} - {0} if counts[1:] else set(counts)
    model = template.clone({"n_clusters": max(tried), "warm_start": bool(args.resume)}, True)
    if args.schema_from:
        model.take_schema(args.schema_from)

    with Display(args.quiet) as display, ExitStack() as stack:
        source = _source(args, model, stack)
        centres_file = args.centres and stack.enter_context(replacing(args.centres))
        report_file = args.report and stack.enter_context(replacing(args.report))
        figure = args.plot and stack.enter_context(drawing(args.plot))
        callbacks = Callbacks(display.show)
        if is_saved_as_it_goes:
            callbacks = CommandCallbacks(args.output, display, every, source.is_stream)
            callbacks.follow(model, None)
            stack.enter_context(callbacks.handling_interruptions())
        summary = model.fit_source(source, Job(weight=args.weight, callbacks=callbacks))
        models = {k: template.finished_from(model, summary, k, bool(args.resume)) for k in tried}
        report = _report(models, counts)
        if figure:
            report.draw(figure)
        if centres_file:
            report.write_centres(centres_file)
        if report_file:
            report_file.write(report.to_html(source.name))
        if args.output:
            with callbacks.changing():
                model.set_learner(report.model.learner)  # which a signal would save from now on
                report.model.save(args.output)
    display.note("\n".join(report.notes()))
    report_skipped(source)
    if args.json:
        print(report.to_json())
    elif not on_stdout:
        print(report.to_text())


def _template(args: argparse.Namespace, settings: dict[str, Any]) -> KMeans:
    """Return a model with the parameters of the result. It has learnt only if it is resumed."""
    if args.schema_from:
        if args.resume or args.ignore:
            raise SettingsError(
                "--schema-from settles the columns; leave out --resume and --ignore"
            )
        settings = _saved(args.schema_from).get_params() | settings
    model = _resumed(args, settings) if args.resume else KMeans(**settings)
    return model.set_params(threads=args.threads)


def _saved(path: str) -> KMeans:
    if not isinstance(model := load(path), KMeans):
        raise SettingsError(f"{path} is not a k-means model")
    return model


def _source(args: argparse.Namespace, model: KMeans, stack: ExitStack) -> Any:
    columns = model.learner.encoder.inputs if model.learner_ else model.named_columns()
    source = open_anywhere(args, [*columns, *filter(None, [args.weight])], stack)
    outputs = filter(None, [args.output, args.centres, args.plot, args.report])
    refuse_overlap([source, *filter(None, [args.schema_from])], outputs)
    if args.output:
        check_writable(args.output)
    return source


def _report(models: dict[int, KMeans], counts: range) -> ClusterReport:
    if len(counts) == 1:
        return ClusterReport(models[counts[0]])
    inertias = {k: model.inertia_ for k, model in models.items()}
    elbow = find_elbow(inertias, counts)
    return ClusterReport(models[elbow.k], {k: inertias[k] for k in counts}, inertias[1], elbow)


def _resumed(args: argparse.Namespace, settings: dict[str, Any]) -> KMeans:
    model = _saved(args.resume)
    if counts := args.n_clusters:
        settings = {**settings, "n_clusters": counts[0] if len(counts) == 1 else counts}
    for name, value in settings.items():
        if value != (saved := getattr(model, name)) and name != "ignore":
            flag = flag_of(name)
            raise SettingsError(f"{args.resume} has {name}={saved!r}; leave out {flag} to go on")
    return model
