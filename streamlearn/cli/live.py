"""The options of `train` for a model that serves: labels that come late, and monitoring."""

import argparse
import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from streamlearn.cli.progress import Display
from streamlearn.cli.scheduler import refuse_on_cluster
from streamlearn.cli.sources import Parser
from streamlearn.errors import SettingsError
from streamlearn.io.memory.labels import NUMBER, class_name
from streamlearn.io.source import Source
from streamlearn.messages import flag_of, folded, listed, quoted, with_article
from streamlearn.models.base.live import LiveEstimator
from streamlearn.models.base.table import TableEstimator
from streamlearn.periods import period
from streamlearn.training.job import Job, Summary
from streamlearn.training.recent import RECENT_ROWS
from streamlearn.training.waiting import DEFAULT_MEGABYTES, WaitingRows

if TYPE_CHECKING:
    from streamlearn.cli.metrics_log import MetricsLog

_METRICS_EVERY = "10s"
_OF_WAITING = ("label_wait", "default_label", "label_memory")


def add_live_options(parser: Parser) -> None:
    add = parser.add_argument_group("late labels").add_argument
    add("--id", metavar="COLUMN", help="a row without a label waits for a line with its id")
    add("--label-wait", metavar="N", help="for so many rows, or a time such as 30m")
    add("--default-label", metavar="LABEL", help="of a row that gets none (it is dropped)")
    help = f"for the waiting rows ({DEFAULT_MEGABYTES})"
    add("--label-memory", type=float, metavar="MB", help=help)
    add = parser.add_argument_group("monitoring").add_argument
    add("--metrics", metavar="FILE", help="add a JSON line of recent figures at intervals")
    add("--report", metavar="FILE", help="a page that draws those figures against time")
    add("--metrics-every", metavar="N", help=f"rows, or a time ({_METRICS_EVERY})")
    help = f"how many labelled rows are recent ({RECENT_ROWS})"
    add("--recent-rows", type=int, metavar="N", help=help)
    help = "compare columns with the next rows from now on, and not with training"
    add("--new-profile", action="store_true", default=None, help=help)


def is_live(args: argparse.Namespace) -> bool:
    """Return whether the options ask for one pass in order, with each row scored as it comes."""
    return bool(_cause(args))


def check_live_options(args: argparse.Namespace, resumed: TableEstimator | None) -> None:
    """A model whose rows are waiting goes on with its own --id."""
    waiting = getattr(resumed, "waiting_", None)
    if waiting is not None:
        args.id = args.id or waiting.column
    if args.id and waiting and not waiting.column:
        raise SettingsError(
            f"{args.resume}: {len(waiting):,} rows that were remembered in Python wait for their "
            "labels, and --id cannot take them; go on in Python"
        )
    for name in _OF_WAITING:
        if getattr(args, name) is not None and not args.id:
            raise SettingsError(f"{flag_of(name)} needs --id")
    # Bad settings are refused before any row is awaited. A resumed model may have its own wait.
    WaitingRows(args.label_wait, args.default_label if waiting is None else None, args.label_memory)
    if args.id and folded(args.id) in map(folded, filter(None, [args.label, args.weight])):
        raise SettingsError(f"column {quoted(args.id)} cannot be the id and the label or weight")
    for name in "metrics_every", "recent_rows", "new_profile":
        if getattr(args, name) is not None and not (args.metrics or args.report):
            raise SettingsError(f"{flag_of(name)} needs --metrics or --report")
    outputs = args.output, args.predictions, args.metrics, args.report
    if "-" in outputs[2:] and outputs.count("-") > 1:
        raise SettingsError("only one output can go to stdout")
    refuse_on_cluster(args, "--id", "--metrics", "--report")
    for name in "time", "group":
        if is_live(args) and getattr(args, name):
            raise SettingsError(f"{_cause(args)} holds out no rows, so leave out {flag_of(name)}")


def _cause(args: argparse.Namespace) -> str:
    return next((flag_of(name) for name in ("id", "metrics", "report") if getattr(args, name)), "")


def metrics_log(
    args: argparse.Namespace, display: Display, stack: ExitStack
) -> "MetricsLog | None":
    """Open the outputs of monitoring, if there are any. Closing `stack` writes the last line."""
    if not (args.metrics or args.report):
        return None
    from streamlearn.cli.metrics_log import MetricsLog

    every = period(args.metrics_every or _METRICS_EVERY, "metrics_every")
    return stack.enter_context(MetricsLog(args.metrics, args.report, every, display.note))


def monitored(
    args: argparse.Namespace, log: "MetricsLog | None", model: Any, source: Source, job: Job
) -> Job:
    """Return a job whose figures go to the log. It has been through `live_job`."""
    if log is None:
        return job
    recent_rows = RECENT_ROWS if args.recent_rows is None else args.recent_rows
    model.monitor(recent_rows, new_profile=bool(args.new_profile))
    monitor, waiting = model.watch_.monitor, job.waiting
    log.follow(
        monitor,
        lambda: monitor.figures(source.n_skipped, None if waiting is None else waiting.counts),
    )
    return job._replace(monitor=monitor)


def live_job(args: argparse.Namespace, model: TableEstimator, job: Job) -> Job:
    """Give the model its waiting rows, and return a job that uses them."""
    if not is_live(args):
        return job
    params = model.get_params()
    if not isinstance(model, LiveEstimator):
        kind = with_article(type(model).__name__)
        raise SettingsError(f"{_cause(args)} needs a model that learns row by row, unlike {kind}")
    if params.get("shuffle") or params.get("passes") not in (None, 1):
        raise SettingsError(
            f"{_cause(args)} means one pass in order, so it cannot shuffle or repeat"
        )
    job.callbacks.wants_predictions = True
    return _with_waiting(args, model, job) if args.id else job


def _with_waiting(args: argparse.Namespace, model: LiveEstimator, job: Job) -> Job:
    waiting = model.waiting_ = WaitingRows() if model.waiting_ is None else model.waiting_
    default = None if args.default_label is None else _default_label(args.default_label, model)
    waiting.configure(args.label_wait, default, args.label_memory)
    waiting.column = args.id
    classes = (waiting.default,) if model.is_classifier and waiting.default is not None else ()
    return job._replace(waiting=waiting, ignore=[args.id], classes=(*job.classes, *classes))


def _default_label(text: str, model: LiveEstimator) -> str | float:
    if not model.is_classifier:
        if not NUMBER.fullmatch(text.strip()):
            raise SettingsError(f"--default-label of a regression is a number, not {quoted(text)}")
        return float(text)
    if not text.strip():
        raise SettingsError("--default-label cannot be empty")
    name = model.class_name(class_name(text))
    known = model.learner_.target.names if model.learner_ else []
    if len(known) > 1 and name not in known:
        raise SettingsError(f"--default-label {quoted(name)} is none of {listed(known)}")
    return name


def report_waiting(args: argparse.Namespace, model: TableEstimator, summary: Summary) -> None:
    if not args.id or (waiting := getattr(model, "waiting_", None)) is None:
        return
    counts = waiting.counts
    if not args.quiet:
        told = [f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n]
        print(f"late labels: {', '.join(told) or 'none'}", file=sys.stderr)
    if counts["evicted"]:
        print(
            f"warning: {counts['evicted']:,} rows stopped waiting early for lack of memory; "
            "raise --label-memory, or shorten --label-wait",
            file=sys.stderr,
        )
    if not summary.rows:
        print(
            f"warning: no row was learnt. {len(waiting):,} still wait, and are saved with the "
            "model; to replay a log, give --label-wait in rows",
            file=sys.stderr,
        )
