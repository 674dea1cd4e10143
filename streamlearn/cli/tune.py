"""`streamlearn tune`: a leaderboard of settings, and a model with the best."""

import argparse
import json
import math
import os
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from streamlearn.atomic_write import (
    check_writable,
    refuse_overlap,
    reopened,
    replacing,
    scratch_file,
)
from streamlearn.cli.callbacks import CommandCallbacks
from streamlearn.cli.parameters import (
    DEFAULT_FAMILY,
    add_model_option,
    add_split_options,
    configured,
    expected_columns,
    job_of,
    new_model,
    parse_with_parameters,
    task_warning,
)
from streamlearn.cli.progress import Display
from streamlearn.cli.sources import (
    Parser,
    add_relabel_option,
    add_source_options,
    open_source,
    report_skipped,
)
from streamlearn.cli.summary import report_summary
from streamlearn.errors import SettingsError
from streamlearn.inspection.reports.charts import line_chart
from streamlearn.inspection.reports.page import bar, card, page, paragraph, table
from streamlearn.inspection.reports.text import aligned
from streamlearn.io.locations import Location
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.messages import flag_of, printable, without_secrets
from streamlearn.models.base.columns import KINDS
from streamlearn.models.base.table import TableEstimator
from streamlearn.models.linear.estimator import LinearModel
from streamlearn.parameters import refuse_unknown
from streamlearn.training.job import Callbacks
from streamlearn.tuning.search import LEAST_LEAD, Search, search

EXAMPLES = """\
streamlearn tune clicks.csv --label click -o best.sl
streamlearn tune houses.csv --label price --model boosting --report tuning.html -o best.sl
streamlearn tune clicks.csv --label click --grid l2=0,1e-6 --grid cross=none,user:ad -o best.sl"""
MOST_CURVES, MOST_FEATURES, LONGEST_SETTINGS = 6, 20, 200
_ONLY_LINEAR = "note: these are linear models; train adds boosted trees, and may do better untuned"
_AXIS_FORM = "expected a name and its values, as l2=0,1e-6"


def _parser() -> Parser:
    about = "Compare many settings of a learner on held-out rows, and save a model with the best."
    parser = Parser(
        "tune", "DATA... -o FILE", f"{about}\nThe settings that you give are kept.", EXAMPLES
    )
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="the model to write")
    add("--label", metavar="COLUMN", help="what to predict")
    add_relabel_option(parser)
    add("--weight", metavar="COLUMN", help="each row's importance")
    add_model_option(parser)
    add_split_options(parser)
    add("--temp-dir", metavar="FOLDER", help="for the rows kept for the trials")
    add("--json", action="store_true", help="print the leaderboard as one object")
    add("--report", metavar="FILE", help="also write it as an HTML page")
    add("--quiet", action="store_true", help="print no progress")
    add = parser.add_argument_group("search").add_argument
    add("--trials", type=int, metavar="N", help="settings to try, without a grid (32)")
    add("--grid", action="append", type=_axis, metavar="NAME=A,B", help="values to combine")
    add("--folds", type=int, metavar="K", help="cross-validate (5; over 10,000 rows, a holdout)")
    add("--valid", metavar="FILE", help="rows to test on instead")
    add_source_options(parser)
    return parser


def _parse(argv: Sequence[str]) -> tuple[argparse.Namespace, dict[str, Any]]:
    parser, args, params = parse_with_parameters(_parser, argv)
    if len(dict(args.grid or ())) < len(args.grid or ()):
        parser.error("--grid names a setting twice; list its values once, as l2=0,1e-6")
    if args.output == "-" or args.report == "-":
        parser.error("the leaderboard goes to stdout, so name a file for the model and the report")
    return args, params


def _axis(text: str) -> tuple[str, list[str]]:
    name, _, listed = text.partition("=")
    values = [value.strip() for value in listed.split(",")]
    if not all(values):
        raise argparse.ArgumentTypeError(f"{_AXIS_FORM}; got {text!r}")
    return name.replace("-", "_"), values


def _grid(model: TableEstimator, axes: list[tuple[str, list[str]]]) -> dict[str, list[Any]]:
    """Parse each value by its parameter's domain. "none" leaves an optional parameter unset."""
    refuse_unknown(dict(axes), model.parameters, f"the grid of a {type(model).__name__}")
    grid = {}
    for name, texts in axes:
        declared = model.parameters[name]
        unset = ["none"] if declared.default is None else []
        try:
            grid[name] = [None if text in unset else declared.domain.parse(text) for text in texts]
        except ValueError:
            raise SettingsError(
                f"--grid: {_AXIS_FORM}; each of {flag_of(name)} is {declared.domain.description}"
            ) from None
    return grid


def main(argv: Sequence[str]) -> None:
    began = time.monotonic()
    args, params = _parse(argv)
    args.task = args.task or ("classify" if args.relabel else None)
    expected = expected_columns(args, params)
    source = open_source(args, expected)
    inputs = [source, Source(args.valid)] if args.valid else [source]
    refuse_overlap(inputs, filter(None, [args.output, args.report]))
    check_writable(args.output)
    if args.temp_dir:
        scratch_file(args.temp_dir).close()

    with ExitStack() as stack:
        report = args.report and stack.enter_context(replacing(args.report))
        if source.is_stream:
            copies = [_rereadable(path, args.temp_dir, stack) for path in args.data]
            source = Source(copies, source.options, expected)
        display = stack.enter_context(Display(args.quiet))
        model = configured(new_model(args.model, args, source), params)
        callbacks = CommandCallbacks(args.output, display, (0, 0), is_endless=False)
        callbacks.follow(model, None)
        valid = args.valid and Source(
            args.valid, source.options, [*expected, *source.sample().names]
        )
        if args.relabel:
            model.relabel_sources([source, *filter(None, [valid])], args.label, dict(args.relabel))
        job = job_of(args, valid, callbacks)
        grid = args.grid and _grid(model, args.grid)
        trying = Callbacks(display.show)
        found, summary = search(model, source, job, grid, args.trials, args.folds, params, trying)
        model.save(args.output)
        command = _command(args, model, params | found.changes)
        if report:
            report.write(_page(found, command, model))
    name = without_secrets(args.output)
    report_summary(summary, display, f"{time.monotonic() - began:.1f} s; saved {name}\n")
    print(_json(found, command) if args.json else "\n".join(_lines(found, command)))
    for each in filter(None, [source, valid]):
        report_skipped(each)
    if not (args.model or args.quiet):
        print(_ONLY_LINEAR, file=sys.stderr)
    if guessed := task_warning(model, args):
        print(f"warning: {guessed}", file=sys.stderr)


def _rereadable(path: str, folder: str | None, stack: ExitStack) -> str | Location:
    """Return the path or, for a pipe, a nameless copy, since tuning reads the rows again."""
    if not (source := Source(path)).is_stream:
        return path
    copy = stack.enter_context(scratch_file(folder))
    with source.files[0].open() as pipe:
        shutil.copyfileobj(pipe, copy, 1 << 20)
    copy.flush()
    return Location("<stdin>" if path == "-" else path, partial(reopened, copy), copy.tell())


def _options(values: Mapping[str, Any]) -> Iterator[str]:
    """Parameters as `train` takes them."""
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{'no-' * (not value)}{flag}"
            continue
        if isinstance(value, dict):
            value = ",".join(f"{key}={weight!r}" for key, weight in value.items())
        for item in value if isinstance(value, list) else [value] * (value is not None):
            text = str(item)
            if name in KINDS and ("," in text or '"' in text):
                text = '"' + text.replace('"', '""') + '"'
            yield from [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]


def _command(args: argparse.Namespace, model: TableEstimator, params: Mapping[str, Any]) -> str:
    names = [
        "label",
        "weight",
        "model",
        "task",
        "positive",
        "valid",
        "time",
        "group",
        *ReadOptions._fields,
    ]
    usual = ReadOptions()._asdict()
    given = {name: getattr(args, name) for name in names if getattr(args, name) != usual.get(name)}
    given["model"] = args.model or DEFAULT_FAMILY  # which is not that of train
    # A pipe would get one pass, in order.
    if args.data == ["-"] and "shuffle" in model.parameters and "shuffle" not in params:
        params = {**params, "shuffle": True}
    options = _options({**given, **params, "output": args.output})
    renames = [word for pair in args.relabel or [] for word in ("--relabel", *pair)]
    return " ".join(map(_shell_word, ["streamlearn", "train", *args.data, *renames, *options]))


def _shell_word(text: str) -> str:
    """Control characters cannot be printed, so they are spelt as bytes in the shell's $'...'."""
    if printable(text) == text:
        return shlex.quote(text)
    spelt = (
        chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\{b:03o}" for b in os.fsencode(text)
    )
    return f"$'{''.join(spelt)}'"


def _rows(found: Search) -> list[list[str]]:
    rows = [["settings", found.loss, "against defaults", "round", "rows learnt"]]
    for trial in found.trials:
        settings = printable(shlex.join(_options(trial.changes)))
        left_out = ", ".join(map(flag_of, trial.changes))
        change = trial.loss / (trial.default_loss or math.nan) - 1
        rows.append(
            [
                settings or (f"(without {left_out})" if trial.changes else "(defaults)"),
                f"{trial.loss:.5g}" if trial.loss < math.inf else "failed",
                f"{change:+.2%}" if trial.changes and math.isfinite(change) else "",
                str(trial.round),
                f"{trial.rows:,}",
            ]
        )
    return rows


def _verdict(found: Search) -> str:
    if not found.changes:
        return (
            f"On {printable(found.tested_on)}, nothing beat the defaults by {LEAST_LEAD:g} "
            "standard errors, so they stay."
        )
    lead = found.trials[0].lead
    margin = f"beat the defaults by {lead:.1f} standard errors"
    outcome = margin if lead < math.inf else "won, as the defaults diverged"
    return f"On {printable(found.tested_on)}, the first {outcome}."


def _lines(found: Search, command: str) -> list[str]:
    ending = [_verdict(found), "To train the same model:", printable(command)]
    return [*aligned(_rows(found), longest=LONGEST_SETTINGS), "", *ending]


def _page(found: Search, command: str, model: TableEstimator) -> bytes:
    header, *rows = _rows(found)
    curves = {
        row[0]: ([count for count, _ in trial.curve], [loss for _, loss in trial.curve])
        for row, trial in zip(rows[:MOST_CURVES], found.trials, strict=False)
    }
    parts = [
        paragraph(f"{_verdict(found)} To train the same model:"),
        paragraph(command),
        card("Learning curves", line_chart(curves, "rows learnt", found.loss, log_x=True)),
        card("Leaderboard", table(header, rows)),
    ]
    features = []
    if isinstance(model, LinearModel) and model.names and not model.learner.kernel:
        features = model.explain(MOST_FEATURES).features
    if features:
        features = sorted(features, key=lambda feature: -feature.importance)[:MOST_FEATURES]
        most = features[0].importance or 1
        rows = [
            [
                f.name,
                f.label or "",
                f"{f.weight:+.4g}",
                bar(math.copysign(f.importance / most, f.weight)),
            ]
            for f in features
        ]
        header = ["feature", "class", "weight", "importance"]
        parts.append(card("Strongest features", table(header, rows, left=[1, 3])))
    return page(f"Tuning for {model.schema_.label}", *parts)


def _json(found: Search, command: str) -> str:
    trials = [trial._asdict() for trial in found.trials]
    for trial in trials:  # JSON has no infinity
        del trial["curve"]
        trial |= {
            k: None for k, v in trial.items() if isinstance(v, float) and not math.isfinite(v)
        }
    return json.dumps({**found._asdict(), "trials": trials, "command": command})
