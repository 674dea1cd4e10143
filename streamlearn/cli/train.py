"""`streamlearn train`: from a table to a model."""

import argparse
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from streamlearn.cli.callbacks import CommandCallbacks, interval
from streamlearn.cli.exact import check_exact_options, report_exact
from streamlearn.cli.live import (
    add_live_options,
    check_live_options,
    is_live,
    live_job,
    report_waiting,
)
from streamlearn.cli.parameters import (
    add_model_option,
    add_split_options,
    configured,
    expected_columns,
    job_of,
    new_model,
    parse_with_parameters,
    task_warning,
    with_schema_of,
)
from streamlearn.cli.progress import Display
from streamlearn.cli.scheduler import (
    add_cluster_options,
    open_anywhere,
    open_beside,
    refuse_on_cluster,
)
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_relabel_option,
    add_source_options,
    report_skipped,
)
from streamlearn.cli.summary import report_summary
from streamlearn.errors import SettingsError
from streamlearn.files import check_writable, refuse_overlap, replacing, scratch_file
from streamlearn.io.output import CsvWriter
from streamlearn.io.source import Source
from streamlearn.models.auto.estimator import asks_for_linear
from streamlearn.models.base.fit_warnings import fit_warnings
from streamlearn.models.base.loading import load
from streamlearn.models.base.predictors import require_supervised
from streamlearn.models.base.table import TableEstimator
from streamlearn.text import listed, quoted, without_secrets

EXAMPLES = """\
streamlearn train clicks.csv.gz --label click -o model.sl
streamlearn train mail.tsv --label spam --text body --model bayes -o mail.sl
streamlearn train houses.csv --label price --model boosting -o houses.sl
streamlearn train '/data/day-*.csv' --label click --scheduler tcp://10.0.0.1:8786 -o model.sl
tail -f events.jsonl | streamlearn train - --label bought --checkpoint-every 5m -o live.sl"""


def _parser() -> Parser:
    parser = Parser(
        "train",
        "DATA... -o FILE",
        "Learn to predict one column of a table from the others.",
        EXAMPLES,
    )
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="the model to write")
    add(
        "--label", metavar="COLUMN", help="what to predict; without a header, columns are 1, 2, ..."
    )
    add_relabel_option(parser)
    add("--weight", metavar="COLUMN", help="each row's importance")
    add_model_option(parser, "auto: linear, mixed with boosted trees where they help")
    add("--valid", metavar="FILE", help="rows to test on, instead of a holdout")
    add_split_options(parser)
    add("--resume", metavar="MODEL", help="go on from this model, with its columns and settings")
    add(
        "--schema-from",
        metavar="MODEL",
        help="start anew with this model's columns and settings, so that the two can be merged",
    )
    add("--temp-dir", metavar="FOLDER", help="for the rows kept for shuffling and later passes")
    add("--coefficients", metavar="FILE", help="write an exact fit's table as CSV, not to stdout")
    add("--quiet", action="store_true", help="print only warnings and errors")
    group = parser.add_argument_group("streams (SIGUSR1 saves; SIGTERM saves and stops)")
    group.add_argument("--checkpoint-every", metavar="N", help="rows, or a time such as 30s or 5m")
    group.add_argument("--predictions", metavar="FILE", help="of each row, before it is learnt")
    add_columns_option(group, "--keep", "input columns to write with those predictions")
    add_live_options(parser)
    add_source_options(parser)
    add_cluster_options(parser)
    return parser


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    parser, args, params = parse_with_parameters(_parser, argv)
    if args.keep and not args.predictions:
        parser.error("--keep needs --predictions")
    refuse_on_cluster(args, "--checkpoint-every", "--predictions")
    if args.schema_from and (args.resume or args.task or args.model):
        parser.error("--schema-from settles the kind of model; leave out --resume, --task, --model")
    if args.relabel and not (args.task or args.resume):
        args.task = "classify"
    return args, params


def main(argv: Sequence[str]) -> None:
    began = time.monotonic()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    args, params = _parse(argv)
    every = interval(args.checkpoint_every)
    model = _resumed(args) if args.resume else None
    if args.schema_from:
        model = with_schema_of(args.schema_from, params)
        require_supervised(model, f"{args.schema_from}: ")
    check_live_options(args, model)
    expected = [*expected_columns(args, params), *(args.keep or []), *filter(None, [args.id])]
    if model:
        expected += [*model.schema_.names(), model.schema_.label or ""]

    with ExitStack() as stack:
        source = open_anywhere(args, expected, stack)
        _check_outputs(args, source)
        display = stack.enter_context(Display(args.quiet))
        callbacks = CommandCallbacks(args.output, display, every, source.is_stream, args.keep or [])
        stack.enter_context(callbacks.handling_interruptions())
        model = model or source.on_sample(partial(new_model, _family(args, params, source), args))
        model = configured(model, params)
        check_exact_options(args, model.get_params())
        if (why := model.refusals.get("resume")) and (args.checkpoint_every or args.predictions):
            raise SettingsError(f"{why}, so no --checkpoint-every or --predictions")
        table = args.coefficients and stack.enter_context(replacing(args.coefficients))
        valid = args.valid and open_beside(source, args.valid, expected, stack)
        refuse_overlap(valid.names if valid else [], _outputs(args))
        if args.relabel:
            model.relabel_sources([source, *filter(None, [valid])], args.label, dict(args.relabel))
        log = args.predictions and stack.enter_context(replacing(args.predictions, live=True))
        callbacks.follow(model, CsvWriter(log) if log else None)
        summary = model.fit_source(source, live_job(args, model, job_of(args, valid, callbacks)))
        with callbacks.changing():
            model.save(args.output)
        if summary.exact:
            if summary.exact.coefficients and len(names := model.learner.target.names) == 2:
                display.note(f"a positive coefficient speaks for {quoted(names[1])}")
            report_exact(summary.exact, display, table, prints=args.output != "-")
    name = without_secrets(args.output)
    report_summary(summary, display, f"{time.monotonic() - began:.1f} s; saved {name}")
    report_waiting(args, model, summary)
    for each in filter(None, [source, valid]):
        report_skipped(each)
    for warning in fit_warnings(model.learner, summary):
        print(f"warning: {warning}", file=sys.stderr)
    if not (args.resume or args.schema_from) and (guessed := task_warning(model, args)):
        print(f"warning: {guessed}", file=sys.stderr)
    if source.unknown_keys and not (args.resume or args.schema_from):
        print(
            f"warning: the sample did not show the keys {listed(sorted(source.unknown_keys))}, so "
            "they were not learnt; name them in --numeric, --categorical or --text",
            file=sys.stderr,
        )


def _family(args: argparse.Namespace, params: dict[str, Any], source: Any) -> str:
    """Trees need a file on this machine, and no option that only the linear model has."""
    is_linear = args.scheduler or args.predictions or is_live(args) or source.is_stream
    return str(args.model or ("linear" if is_linear or asks_for_linear(params.items()) else "auto"))


def _resumed(args: argparse.Namespace) -> TableEstimator:
    model = load(args.resume)
    is_supervised = isinstance(model, TableEstimator) and model.is_supervised
    if not is_supervised or "warm_start" not in model.get_params():
        why = model.refusals.get("resume", "") if isinstance(model, TableEstimator) else ""
        what = f"train cannot go on from a {type(model).__name__}"
        raise SettingsError(f"{args.resume}: {what}{why and ', since ' + why}")
    if args.task or args.model:
        raise SettingsError("--task and --model come from the model that is resumed")
    return model.set_params(warm_start=True)  # type: ignore[no-any-return]


def _outputs(args: argparse.Namespace) -> list[str]:
    return [path for path in (args.output, args.predictions, args.coefficients) if path]


def _check_outputs(args: argparse.Namespace, source: Source) -> None:
    """Fail now, and not after hours of learning."""
    inputs = [*args.data, *source.names, *filter(None, [args.valid, args.schema_from])]
    refuse_overlap(inputs, _outputs(args))
    if args.predictions:
        refuse_overlap(filter(None, [args.resume]), [args.predictions])
        if args.predictions == args.output == "-":
            raise SettingsError("the model and the predictions cannot both go to stdout")
    check_writable(args.output)
    if args.temp_dir and not args.scheduler:  # else it is the workers'
        scratch_file(args.temp_dir).close()
