"""`streamlearn train`: from a table to a model."""

import argparse
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from streamlearn.atomic_write import check_writable, refuse_overlap, replacing, scratch_file
from streamlearn.cli.callbacks import CommandCallbacks, interval
from streamlearn.cli.exact import check_exact_options, report_exact
from streamlearn.cli.live import (
    add_live_options,
    check_live_options,
    is_live,
    live_job,
    metrics_log,
    monitored,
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
from streamlearn.cli.resuming import Bookmark, is_restartable, resumed_model, with_earlier_columns
from streamlearn.cli.scheduler import (
    add_cluster_options,
    open_anywhere,
    open_beside,
    refuse_on_cluster,
)
from streamlearn.cli.slow_start import SlowStart
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_relabel_option,
    add_source_options,
    report_skipped,
)
from streamlearn.cli.summary import report_summary
from streamlearn.errors import SettingsError
from streamlearn.io.formats.decoding import NoRowsError
from streamlearn.io.prediction_log import PredictionLog, prediction_log
from streamlearn.io.source import Source
from streamlearn.messages import listed, quoted, without_secrets
from streamlearn.models.auto.estimator import asks_for_linear
from streamlearn.models.base.fit_warnings import fit_warnings
from streamlearn.models.base.predictors import require_supervised
from streamlearn.parameters import Names
from streamlearn.training.job import Summary

EXAMPLES = """\
streamlearn train clicks.csv.gz --label click -o model.sl
streamlearn train mail.tsv --label spam --text body --model bayes -o mail.sl
streamlearn train houses.csv --label price --model boosting -o houses.sl
streamlearn train '/data/day-*.csv' --label click --scheduler tcp://10.0.0.1:8786 -o model.sl
tail -f events.jsonl | streamlearn train - --label bought --checkpoint-every 5m -o live.sl
streamlearn train logs/ --label click --resume daily.sl -o daily.sl"""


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
    names: dict[str, Any] = Names().argument() | {"metavar": "A,B"}
    add("--classes", help="the labels to expect; --skip-bad-rows skips any other", **names)
    add("--weight", metavar="COLUMN", help="each row's importance")
    add_model_option(parser, "auto: linear, mixed with boosted trees where they help")
    add("--valid", metavar="FILE", help="rows to test on, instead of a holdout")
    add_split_options(parser)
    help = "go on from this model; if it is also the output, it need not exist yet"
    add("--resume", metavar="MODEL", help=help)
    add("--add-columns", action="store_true", help="learn those that the resumed model lacks")
    add(
        "--schema-from",
        metavar="MODEL",
        help="start anew with this model's columns and settings, so that the two can be merged",
    )
    add("--temp-dir", metavar="FOLDER", help="for the rows kept for shuffling and later passes")
    add("--coefficients", metavar="FILE", help="write an exact fit's table as CSV, not to stdout")
    add("--quiet", action="store_true", help="print only warnings and errors")
    group = parser.add_argument_group("streams (SIGUSR1 saves; SIGTERM and SIGHUP save and stop)")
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
    refuse_on_cluster(args, "--checkpoint-every", "--predictions", "--classes", "--add-columns")
    if args.add_columns and not args.resume:
        parser.error("--add-columns needs --resume")
    resumes_another = args.resume and not is_restartable(args)
    if args.schema_from and (resumes_another or args.task or args.model):
        parser.error("--schema-from settles the kind of model; leave out --resume, --task, --model")
    if (args.relabel or args.classes) and not (args.task or resumes_another):
        args.task = "classify"
    return args, params


def main(argv: Sequence[str]) -> None:
    began = time.monotonic()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    args, params = _parse(argv)
    with ExitStack() as stack:
        training = _Training(args, params, stack)
        summary, display = training.run(argv), training.display
        if summary is None:
            return
        model, source, valid = training.model, training.source, training.valid
        if summary.exact:
            if summary.exact.coefficients and len(names := model.learner.target.names) == 2:
                display.note(f"a positive coefficient speaks for {quoted(names[1])}")
            report_exact(summary.exact, display, training.table, prints=args.output != "-")
    name = without_secrets(args.output)
    report_summary(summary, display, f"{time.monotonic() - began:.1f} s; saved {name}")
    report_waiting(args, model, summary)
    for each in filter(None, [source, valid]):
        report_skipped(each)
    for warning in fit_warnings(model.learner, summary):
        print(f"warning: {warning}", file=sys.stderr)
    if training.is_new and (guessed := task_warning(model, args)):
        print(f"warning: {guessed}", file=sys.stderr)
    if source.unknown_keys and training.is_new:
        print(
            f"warning: the sample did not show the keys {listed(sorted(source.unknown_keys))}, so "
            "they were not learnt; name them in --numeric, --categorical or --text",
            file=sys.stderr,
        )


class _Training:
    """One run of the command. `stack` closes its files.

    Attributes
    ----------
    model, source
        The latest, as a stream that starts slowly has several of each.
    is_new : bool
        Whether the model's columns come from this run's rows.
    """

    def __init__(self, args: argparse.Namespace, params: dict[str, Any], stack: ExitStack) -> None:
        self._args, self._params, self._stack = args, params, stack
        every = interval(args.checkpoint_every)
        self._given = given = resumed_model(args)
        self._bookmark = Bookmark(args, given)
        if args.schema_from and not given:
            self._given = given = with_schema_of(args.schema_from, params)
            require_supervised(given, f"{args.schema_from}: ")
        check_live_options(args, given)
        named = [*expected_columns(args, params), *(args.keep or []), *filter(None, [args.id])]
        known = [*given.schema_.names(), given.schema_.label or ""] if given else []
        self._expected = [*named, *known]
        self.source = open_anywhere(args, self._expected, stack)
        _check_outputs(args, self.source)
        self.display = stack.enter_context(Display(args.quiet))
        is_stream, keep = self.source.is_stream, args.keep or []
        self._callbacks = CommandCallbacks(args.output, self.display, every, is_stream, keep)
        self._log: PredictionLog | None = None
        if args.predictions:
            goes_on, place = bool(is_stream or args.resume), self._bookmark.log_place
            self._log = stack.enter_context(prediction_log(args.predictions, keep, goes_on, place))
        self._callbacks.set_log(self._log)
        self.table = args.coefficients and stack.enter_context(replacing(args.coefficients))
        self._metrics = metrics_log(args, self.display, stack)
        self.valid: Any = None
        stack.enter_context(self._callbacks.handling_interruptions())

    @property
    def is_new(self) -> bool:
        return self._given is None

    def run(self, argv: Sequence[str]) -> Summary | None:
        """Learn and save. Returns None if a model that goes on has been given nothing new."""
        args, bookmark, callbacks = self._args, self._bookmark, self._callbacks
        if args.resume and self.is_new:
            self.display.note(
                f"{without_secrets(args.resume)} does not exist yet, so it starts anew"
            )
        summary = None
        try:
            if args.scheduler:
                summary = self._fit(self.source)
            elif source := bookmark.unlearnt(self.source):
                has_folders = bookmark.is_restartable and bookmark.has_folders(self.source)
                callbacks.wants_order = has_folders and bool(args.checkpoint_every)
                is_stream = source.files[0].size is None
                summary = self._fit_stream(source, argv) if is_stream else self._fit(source)
        except NoRowsError:
            if self.is_new or not bookmark.is_restartable:
                raise
        if summary is None:
            assert self._given
            self.display.note("there are no new rows, so the model is as it was")
            if not bookmark.is_restartable:
                self._given.save(args.output)
            return None
        with callbacks.changing():
            bookmark.is_finished = True
            callbacks.save(args.output)
        return summary

    def _fit_stream(self, source: Source, argv: Sequence[str]) -> Summary:
        args, bookmark, callbacks = self._args, self._bookmark, self._callbacks
        given = self._given
        # A resumed model vouches for the name of its own label, which no row need have yet.
        label = given.schema_.label if given else args.label
        start = SlowStart(
            source,
            label if args.label in (None, label) else None,
            argv if bookmark.is_restartable else None,
        )
        if n_lines := start.restore(bookmark.earlier):
            self._given = None
            bookmark.start_again(n_lines)
            callbacks.lines_answered = n_lines
        if self._given:
            return self._fit(start.whole())
        callbacks.slow_start, callbacks.arrivals = start, start.arrivals
        needs_labels = args.label and not args.classes and args.default_label is None
        return start.fit(self._fit, callbacks.unscored if needs_labels else None)

    def _fit(self, source: Any) -> Summary:
        args, params, callbacks = self._args, self._params, self._callbacks
        family = _family(args, params, source)
        model = self._given or source.on_sample(partial(new_model, family, args))
        model = configured(model, with_earlier_columns(model, params))
        check_exact_options(args, model.get_params())
        if (why := model.refusals.get("resume")) and (args.checkpoint_every or args.predictions):
            raise SettingsError(f"{why}, so no --checkpoint-every or --predictions")
        if why and args.resume:
            raise SettingsError(f"{why}, so no --resume")
        if args.valid and not self.valid:
            self.valid = open_beside(source, args.valid, self._expected, self._stack)
            refuse_overlap([self.valid], _outputs(args))
        if args.relabel:
            sources = [source, *filter(None, [self.valid])]
            model.relabel_sources(sources, args.label, dict(args.relabel))
        self.model, self.source = model, source
        callbacks.follow(model, self._log)
        if not (args.scheduler or why):
            self._bookmark.follow(source)
            callbacks.bookmark = self._bookmark
        job = job_of(args, self.valid, callbacks)
        job = job._replace(
            classes=tuple(args.classes or ()),
            only_classes=bool(args.classes and args.skip_bad_rows),
            add_columns=args.add_columns,
        )
        job = monitored(args, self._metrics, model, source, live_job(args, model, job))
        return model.fit_source(source, job)


def _family(args: argparse.Namespace, params: dict[str, Any], source: Any) -> str:
    """Trees need a file on this machine, and no option that only the linear model has."""
    is_linear = args.scheduler or args.predictions or is_live(args) or source.is_stream
    return str(args.model or ("linear" if is_linear or asks_for_linear(params.items()) else "auto"))


def _outputs(args: argparse.Namespace) -> list[str]:
    paths = args.output, args.predictions, args.coefficients, args.metrics, args.report
    return [path for path in paths if path]


def _check_outputs(args: argparse.Namespace, source: Source) -> None:
    """Fail now, and not after hours of learning."""
    inputs = [source, *filter(None, [args.valid, args.schema_from])]
    refuse_overlap(inputs, _outputs(args))
    refuse_overlap(filter(None, [args.resume]), filter(None, [args.metrics, args.report]))
    if args.predictions:
        refuse_overlap(filter(None, [args.resume]), [args.predictions])
        check_writable(args.predictions)
        if args.predictions == args.output == "-":
            raise SettingsError("the model and the predictions cannot both go to stdout")
    check_writable(args.output)
    if args.temp_dir and not args.scheduler:  # else it is the workers'
        scratch_file(args.temp_dir).close()
