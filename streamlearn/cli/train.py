"""`streamlearn train`: from a table to a model."""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from streamlearn.cli.exact import check_exact_options, penalty, report_exact
from streamlearn.cli.figures import figure_lines
from streamlearn.cli.progress import Display
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    open_source,
    report_skipped,
)
from streamlearn.cli.watching import TrainingWatcher, interval
from streamlearn.data.block import listed
from streamlearn.data.labels import label_of, suggests_classes
from streamlearn.data.output import CsvWriter
from streamlearn.data.source import Source
from streamlearn.errors import SettingsError
from streamlearn.files import refuse_overlap, replacing, scratch_file
from streamlearn.models.base import load
from streamlearn.models.supervised import TableModel
from streamlearn.training.job import Job, Summary

EXAMPLES = """\
streamlearn train clicks.csv.gz --label click -o model.sl
streamlearn train mail.tsv --label spam --text body --model bayes -o mail.sl
tail -f events.jsonl | streamlearn train - --label bought --checkpoint-every 5m -o live.sl"""

# The class for each --model and task. Each is a TableModel, and is imported only when chosen.
MODELS = {
    "linear": {
        "classify": "streamlearn.models.linear:LinearClassifier",
        "regress": "streamlearn.models.linear:LinearRegressor",
    },
    "bayes": {"classify": "streamlearn.models.bayes:NaiveBayes"},
}
COLUMN_OPTIONS = ("numeric", "categorical", "mixed", "text", "date", "lists", "ignore")


def _add_parameters(parser: Parser, only_linear: bool = False) -> list[str]:
    """Add the options that are parameters of a model, and return their names."""
    actions = []

    def add(*flags: str, **options: Any) -> None:
        actions.append(group.add_argument(*flags, **options))

    switch = argparse.BooleanOptionalAction
    group = parser.add_argument_group("columns (worked out from a sample unless given)")
    for name, meaning in zip(COLUMN_OPTIONS, _COLUMN_HELP, strict=True):
        add_columns_option(group, f"--{name}", meaning)
    group = parser.add_argument_group("features")
    add(
        "--cross", action="append", metavar="A:B", help="a feature per combination; may be repeated"
    )
    add("--encoding", metavar="KIND", help="plain takes columns as they are (auto)")
    add("--ngrams", type=int, metavar="N", help="runs of up to N words (1)")
    add("--tfidf", action=switch, help="weigh words by tf-idf, not by presence (yes)")
    add("--bins", action=switch, help="bin numbers too (yes; for regression, if it helps)")
    add("--bits", type=int, metavar="N", help="hash into 2**N weights (from the sample)")
    add("--names", action=switch, help="save features' names, which are data, for explain (yes)")
    group = parser.add_argument_group("learning")
    add("--passes", type=int, metavar="N", help="(files: while held-out loss falls; pipes: 1)")
    add("--shuffle", action=switch, help="(files: yes; pipes: no)")
    add("--loss", help="logistic or hinge; squared, quantile or poisson (the first of each)")
    add("--quantile", type=float, metavar="Q", help="for quantile loss (0.5)")
    add("--optimizer", help="adaptive, sgd, ftrl, coin; or exact: lbfgs, newton (adaptive)")
    add("--learning-rate", type=float, metavar="RATE")
    add("--l1", type=penalty, help="penalty that makes weights zero; cv, for lbfgs, picks it (0)")
    add("--l2", type=penalty, help="penalty that keeps weights small, or cv (0; for lbfgs, cv)")
    add("--class-weight", type=_by_class("balanced"), metavar="SPEC", help="balanced, or as yes=10")
    add(
        "--negative-rate",
        type=float,
        metavar="SHARE",
        help="learn this share of the commonest class",
    )
    add("--seed", type=int, metavar="N", help="for shuffling and the holdout (0)")
    if only_linear:
        return [*COLUMN_OPTIONS, *(action.dest for action in actions)]
    group = parser.add_argument_group("naive Bayes (--model bayes)")
    add("--likelihood", help="gaussian, multinomial, bernoulli, complement or categorical (auto)")
    add("--alpha", type=float, help="added to each count (0.1)")
    add("--var-smoothing", type=float, metavar="SHARE", help="of a column's variance, added (1e-9)")
    add("--class-prior", type=_by_class("uniform"), metavar="SPEC", help="uniform, or as a=1,b=3")
    add("--half-life", type=float, metavar="N", help="rows until one's weight halves (never)")
    add("--memory-mb", type=float, metavar="MB", help="for the counts of words and names (256)")
    return [*COLUMN_OPTIONS, *(action.dest for action in actions)]


_COLUMN_HELP = (
    "quantities",
    "names, even if they look like numbers",
    "quantities, whose other cells are names",
    "words",
    "dates and times",
    'sets of names, as ["a", "b"] or a|b',
    "columns to leave out",
)


def _by_class(word: str) -> Callable[[str], str | dict[str, float]]:
    def read(text: str) -> str | dict[str, float]:
        if text == word:
            return text
        try:
            pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
            return {name: float(weight) for name, weight in pairs}
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {word}, or pairs such as yes=10") from None

    return read


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    parser = Parser("train", "Learn to predict one column of a table from the others.", EXAMPLES)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="the model to write")
    add(
        "--label", metavar="COLUMN", help="what to predict; without a header, columns are 1, 2, ..."
    )
    add("--weight", metavar="COLUMN", help="each row's importance")
    add("--task", choices=["classify", "regress"], help="(as the labels suggest)")
    add("--model", choices=MODELS, help="(linear)")
    add("--valid", metavar="FILE", help="rows to test on, instead of a holdout")
    add("--resume", metavar="MODEL", help="go on from this model, with its columns and settings")
    add("--temp-dir", metavar="FOLDER", help="for the rows kept for shuffling and later passes")
    add("--coefficients", metavar="FILE", help="write an exact fit's table as CSV, not to stdout")
    add("--quiet", action="store_true", help="print only warnings and errors")
    names = _add_parameters(parser)
    group = parser.add_argument_group("streams (SIGUSR1 saves; SIGTERM saves and stops)")
    group.add_argument("--checkpoint-every", metavar="N", help="rows, or a time such as 30s or 5m")
    group.add_argument("--predictions", metavar="FILE", help="of each row, before it is learnt")
    add_columns_option(group, "--keep", "input columns to write with those predictions")
    add_source_options(parser)
    args = parser.parse_intermixed_args(argv)
    if args.keep and not args.predictions:
        parser.error("--keep needs --predictions")
    return args, {name: value for name in names if (value := getattr(args, name)) is not None}


def main(argv: Sequence[str]) -> None:
    began = time.monotonic()
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    args, params = _parse(argv)
    every = interval(args.checkpoint_every)
    model = _resumed(args) if args.resume else None
    expected = [name for option in COLUMN_OPTIONS for name in params.get(option, [])]
    expected += [*filter(None, [args.label, args.weight]), *(args.keep or [])]
    if model:
        expected += [*model._input_names(), model._schema.label or ""]
    source = open_source(args, expected)
    _check_outputs(args, source)

    with ExitStack() as stack:
        display = stack.enter_context(Display(args.quiet))
        watcher = TrainingWatcher(args.output, display, every, source.is_stream, args.keep or [])
        stack.enter_context(watcher.guarding())
        model = _configured(model or _new_model(args, source), params)
        check_exact_options(args, model.get_params())
        table = args.coefficients and stack.enter_context(replacing(args.coefficients))
        valid = args.valid and Source(
            args.valid, source.options, [*expected, *source.sample().names]
        )
        log = args.predictions and stack.enter_context(replacing(args.predictions, live=True))
        watcher.follow(model, CsvWriter(log) if log else None)
        summary = model._fit_source(
            source, Job(args.label, args.weight, valid, args.temp_dir, watcher)
        )
        with watcher.changing():
            model.save(args.output)
        if summary.exact:
            report_exact(summary.exact, display, table, prints=args.output != "-")
    _report(summary, display, f"{time.monotonic() - began:.1f} s; saved {args.output}")
    for each in filter(None, [source, valid]):
        report_skipped(each)
    for doubt in _doubts(model, summary):
        print(f"warning: {doubt}", file=sys.stderr)
    if source.unknown_keys and not args.resume:
        print(
            f"warning: the sample did not show the keys {listed(sorted(source.unknown_keys))}, so "
            "they were not learnt; name them in --numeric, --categorical or --text",
            file=sys.stderr,
        )


def _resumed(args: argparse.Namespace) -> TableModel:
    model = load(args.resume)
    if not isinstance(model, TableModel) or "warm_start" not in model.get_params():
        raise SettingsError(f"{args.resume}: train cannot go on from a {type(model).__name__}")
    if args.task or args.model:
        raise SettingsError("--task and --model come from the model that is resumed")
    return model.set_params(warm_start=True)


def _new_model(args: argparse.Namespace, source: Source) -> TableModel:
    tasks = MODELS[args.model or "linear"]
    sample = source.sample()
    label = label_of(sample, args.label)
    named = len(tasks) == 1 or args.label in (args.categorical or [])
    task = args.task or ("classify" if named or suggests_classes(sample, label) else "regress")
    if task not in tasks:
        raise SettingsError(f"--model {args.model} cannot {task}")
    module, name = tasks[task].split(":")
    model: TableModel = getattr(import_module(module), name)()
    return model


def _configured(model: TableModel, params: dict[str, Any]) -> TableModel:
    for name in sorted(params.keys() - model.get_params().keys()):
        option = "--" + name.replace("_", "-")
        raise SettingsError(f"{option} is not for a {type(model).__name__}; see --task and --model")
    return model.set_params(**params)


class _OnlyTestingError(Exception):
    pass


def _check_outputs(args: argparse.Namespace, source: Source) -> None:
    """Fail now, and not after hours of learning."""
    inputs = [*args.data, *source.names, *filter(None, [args.valid])]
    refuse_overlap(inputs, filter(None, [args.output, args.predictions, args.coefficients]))
    if args.predictions:
        refuse_overlap(filter(None, [args.resume]), [args.predictions])
        if args.predictions == args.output == "-":
            raise SettingsError("the model and the predictions cannot both go to stdout")
    if not Path(args.output).is_fifo():  # whose reader would take this for the end
        with suppress(_OnlyTestingError), replacing(args.output):
            raise _OnlyTestingError
    if args.temp_dir:
        scratch_file(args.temp_dir).close()


def _report(summary: Summary, display: Display, ending: str) -> None:
    if figures := summary.figures:
        display.note(f"\nOn {summary.tested_on} ({figures['rows']:,}):")
        display.note("\n".join(figure_lines(figures)) + "\n")
    passes = f"{summary.passes} pass{'es' * (summary.passes > 1)}"
    display.note(f"learnt {summary.rows:,} rows in {passes}, {ending}")
    if summary.unlabelled_rows:
        print(f"rows without a label, not learnt: {summary.unlabelled_rows:,}", file=sys.stderr)


def _doubts(model: TableModel, summary: Summary) -> Iterator[str]:
    if model._classes and len(model._classes) == 1:
        yield f"every label was {listed(model._classes.names)}, so the model predicts nothing else"
    params, figures = model.get_params(), summary.figures
    # These aim at something other than the lowest log loss or RMSE.
    if params.get("class_weight") or params.get("loss") in ("hinge", "quantile"):
        return
    loss = "log_loss" if model._classes else "rmse"
    if figures and figures["rows"] >= 100 and figures[loss] > 1.05 * figures["baseline"][loss]:
        chooses_well = figures.get("accuracy", 0) > figures["baseline"].get("accuracy", 0)
        verdict = "is too sure of its answers" if chooses_well else "is worse than a constant"
        yield f"on {summary.tested_on}, the model {verdict}"
