"""`streamlearn evaluate`: how well a model does on labelled rows."""

import argparse
import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from streamlearn.cli.metrics import confusion_lines, metric_lines
from streamlearn.cli.scheduler import add_cluster_options, open_anywhere
from streamlearn.cli.sources import (
    LOG_COLUMNS,
    Parser,
    add_log_options,
    add_positive_option,
    add_relabel_option,
    add_source_options,
    open_source,
    read_options,
    report_skipped,
)
from streamlearn.inspection.evaluate import is_policy, is_vw, measure, measure_lines, refuse_for_vw
from streamlearn.inspection.reports.metrics import group_rows, rows_measured
from streamlearn.inspection.reports.page import report_file
from streamlearn.inspection.reports.text import aligned
from streamlearn.messages import counted
from streamlearn.models.base.loading import load
from streamlearn.models.base.predictors import require_supervised

EXAMPLES = """\
streamlearn evaluate model.sl test.csv --report report.html
streamlearn evaluate model.sl test.csv --by shop --threshold 0.8 --precision 0.9
streamlearn evaluate policy.sl later_log.csv
streamlearn evaluate model.sl test.csv --relabel Y yes --relabel N no --json"""


def main(argv: Sequence[str]) -> None:
    parser = Parser("evaluate", "MODEL DATA...", "Measure a model on labelled rows.", EXAMPLES)
    parser.add_argument(
        "model", metavar="MODEL", help="a saved classifier, regressor, bandit or vw model"
    )
    add_source_options(parser)
    add = parser.add_argument
    add("--label", metavar="COLUMN", help="if it is not named as in training")
    add_relabel_option(parser)
    add("--by", metavar="COLUMN", help="also measure the rows with each of its values")
    add_positive_option(parser, "the model's own")
    for flag, text in (
        ("--threshold", "choose the positive class from this probability"),
        ("--precision", "give the highest recall with this precision, and its threshold"),
        ("--false-positive-rate", "likewise, with at most this rate"),
    ):
        add(flag, type=float, metavar="P", help=text)
    add("--json", action="store_true", help="print one JSON object")
    add("--report", metavar="FILE", help="also write an HTML page with charts")
    add_log_options(parser.add_argument_group("for a bandit's log (as in its training)"))
    add_cluster_options(parser)
    args = parser.parse_intermixed_args(argv)

    model = load(args.model)
    columns = {name: getattr(args, name) for name in LOG_COLUMNS}
    others = args.relabel, args.by, args.report, args.scheduler, args.shards, *_asked(args).values()
    if is_policy(model, columns, *others, name=args.model):
        return _estimate(model, args, columns)
    report = _measure_lines(model, args) if is_vw(model) else _measure_table(model, args)
    if args.report == "-":
        return
    if args.json:
        print(json.dumps(report))
        return
    print(rows_measured(report), *metric_lines(report), sep="\n")
    if classes := report.get("classes"):
        print("", *confusion_lines(classes, report["confusion"]), sep="\n")
    if args.by:
        print("", *aligned(group_rows(report)), sep="\n")


def _estimate(policy: Any, args: argparse.Namespace, columns: dict[str, Any]) -> None:
    from streamlearn.models.bandits.estimates import report_lines

    columns["reward"] = columns["reward"] or args.label
    source = open_source(args)
    report = policy.estimate(source, read_options(args), **columns)
    rows = counted(report["rows"], "decision")
    rows += f", worth {report['effective_rows']:,.0f} to this policy"
    print(json.dumps(report) if args.json else "\n".join([rows, *aligned(report_lines(report))]))
    report_skipped(source)
    for warning in report["warnings"]:
        print(f"warning: the log cannot support an answer: {warning}", file=sys.stderr)


def _asked(args: argparse.Namespace) -> dict[str, Any]:
    names = "positive", "threshold", "precision", "false_positive_rate"
    return {name: getattr(args, name) for name in names}


def _measure_table(model: Any, args: argparse.Namespace) -> dict[str, Any]:
    require_supervised(model, f"{args.model}: ")
    expected = [*model.schema_.names(), args.label or model.schema_.label or ""]
    expected += filter(None, [args.by])
    with ExitStack() as stack:
        source = open_anywhere(args, expected, stack)
        file = stack.enter_context(report_file(args.report, [args.model, source]))
        relabel = dict(args.relabel or [])
        report = measure(model, source, args.label, None, relabel, file, args.by, _asked(args))
    report_skipped(source)
    return report


def _measure_lines(model: Any, args: argparse.Namespace) -> dict[str, Any]:
    refuse_for_vw(
        read_options(args), args.label, args.relabel, args.by, args.scheduler, args.shards
    )
    with report_file(args.report, [args.model, *args.data]) as file:
        return measure_lines(model, args.data, file, _asked(args))
