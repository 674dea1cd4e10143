"""`streamlearn explain`: a model's strongest features, or the parts of each row's score."""

import argparse
import json
from collections.abc import Sequence

import numpy as np

from streamlearn.atomic_write import refuse_overlap, replacing
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    open_source,
    read_options,
    report_skipped,
)
from streamlearn.errors import DataError, SettingsError
from streamlearn.inspection.reports.text import aligned
from streamlearn.io.block import Block
from streamlearn.io.options import VW_READ_OPTIONS
from streamlearn.io.output import Coded, Column, CsvWriter
from streamlearn.messages import printable, with_article
from streamlearn.models.base import explaining
from streamlearn.models.base.explaining import Explainable
from streamlearn.models.base.loading import load
from streamlearn.serving.predict import with_kept
from streamlearn.vw.estimator import VWModel

EXAMPLES = """\
streamlearn explain model.sl --top 30
streamlearn explain model.sl new.csv --keep id -o reasons.csv
streamlearn explain model.sl --without-names shared.sl"""
BLOCK_ROWS = 4096


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    about = "Name a model's strongest features or, given rows, the parts of each row's score."
    parser = Parser("explain", "MODEL [DATA...]", about, EXAMPLES)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a saved model")
    add("-o", "--output", default="-", metavar="FILE", help="instead of stdout")
    add("--top", type=int, metavar="N", help="features to list (20); parts of each row (10)")
    add("--class", dest="label", metavar="NAME", help="the class whose score to explain")
    add = parser.add_argument_group("without rows").add_argument
    add(
        "--by",
        choices=explaining.ORDERS,
        help="rank by effect on all rows (importance), or on those with the feature",
    )
    add("--depth", type=int, metavar="N", help="print a tree's rules only so far down")
    add("--json", action="store_true", help="write one object")
    add("--csv", action="store_true", help="write the features (for trees, the columns) as CSV")
    add(
        "--without-names",
        metavar="FILE",
        help="just save a copy of the model without its features' names",
    )
    group = parser.add_argument_group("with rows")
    help = "list the features and columns, as measured on these rows"
    group.add_argument("--importance", action="store_true", help=help)
    add_columns_option(group, "--keep", "input columns to write before each part")
    group.add_argument("--verbatim", action="store_true", help="put no apostrophe before formulas")
    add_source_options(parser, optional=True)
    args = parser.parse_intermixed_args(argv)
    if args.top is not None and args.top < 1:
        parser.error("--top must be 1 or more")
    if args.data and args.without_names:
        parser.error("--without-names takes no rows")
    if args.data and not args.importance and (args.by or args.depth or args.json):
        parser.error("--by, --depth and --json take no rows, except with --importance")
    if (args.keep or args.importance) and not args.data:
        parser.error(f"{'--keep' if args.keep else '--importance'} needs rows")
    if args.keep and args.importance:
        parser.error("--importance writes no rows, so there is nothing to --keep")
    return args


def main(argv: Sequence[str]) -> None:
    args = _parse(argv)
    model = load(args.model)
    refuse_overlap([args.model, *args.data], [args.output])
    if isinstance(model, VWModel):
        return _explain_lines(model, args)
    if not isinstance(model, Explainable):
        kind = with_article(type(model).__name__)
        raise SettingsError(f"{args.model}: {kind} has no score to split into features")
    if args.without_names:
        model.set_params(names=False).save(args.without_names)
    elif args.data and not args.importance:
        _explain_rows(model, args)
    else:
        _explain_model(model, args)


def _explain_model(model: Explainable, args: argparse.Namespace) -> None:
    rows = open_source(args, model.schema_.names()) if args.data else None
    features, columns = model.explain(args.top or 20, args.by or "importance", args.label, rows)
    if rows:
        refuse_overlap([rows], [args.output])
        report_skipped(rows)
    rules = {"rules": model.rules(args.depth)} if hasattr(model, "rules") else {}
    if args.depth is not None and not rules:
        raise SettingsError("--depth is for the rules of a single tree, as --model tree makes")
    is_csv = args.csv or args.output.lower().endswith(".csv")
    with replacing(args.output) as file:
        if args.json:
            found = {"features": [feature._asdict() for feature in features], "columns": columns}
            file.write(json.dumps(found | rules).encode() + b"\n")
        elif is_csv and not model.has_feature_weights:
            writer = CsvWriter(file, ["column", "importance"], args.verbatim)
            writer.write([list(columns), np.array(list(columns.values()), np.float32)])
        elif is_csv:
            cells: list[Column] = [[f[k] or "" for f in features] for k in range(3)]  # type: ignore[misc]
            cells += [np.array([f[k] for f in features], np.float32) for k in range(3, 6)]
            CsvWriter(file, explaining.Feature._fields, args.verbatim).write(cells)
        else:
            tables = "\n".join(_lines(model.schema_.label, features, columns))
            file.write("\n\n".join([*rules.values(), tables]).encode())


def _lines(
    target: str | None, features: list[explaining.Feature], columns: dict[str, float]
) -> list[str]:
    lines = []
    for label in dict.fromkeys(feature.label for feature in features):
        rows = [
            [printable(f.name), f"{f.weight:+.4g}", f"{f.importance:.4g}", f"{f.share:.2%}"]
            for f in features
            if f.label == label
        ]
        subject = printable(target or "label")
        subject += "" if label is None else f" = {printable(label)}"
        subject = subject if label else f"a higher {subject}"
        lines += [f"Strongest features; a positive weight speaks for {subject}"]
        lines += [*aligned([["feature", "weight", "importance", "rows"], *rows]), ""]
    total = sum(columns.values()) or 1
    rows = [[printable(name), f"{v:.4g}", f"{v / total:.1%}"] for name, v in columns.items()]
    return [*lines, *aligned([["column", "importance", "share"], *rows]), ""]


def _explain_rows(model: Explainable, args: argparse.Namespace) -> None:
    keep = args.keep or []
    source = open_source(args, [*model.schema_.names(), *keep])
    refuse_overlap([source], [args.output])
    classes, done = model.learner.target, 0

    def explained(block: Block) -> tuple[Block, list[explaining.Contributions]]:
        return block, model.contributions(block, args.top or 10, args.label)

    with replacing(args.output, live=source.is_stream) as file:
        writer = CsvWriter(file, verbatim=args.verbatim)
        for block, pieces in source.map(
            explained, min(BLOCK_ROWS, model.learner.target.block_rows)
        ):
            for parts in pieces:
                results = _columns(parts, done, classes.names)
                repeated = block.part(0, 0)
                repeated.rows = block.rows[parts.rows]
                columns = with_kept(repeated, keep, results)
                writer.names = list(columns)
                writer.write(list(columns.values()))
            done += len(block)
        if not done and not source.n_skipped:
            raise DataError(f"{source.name}: it holds no rows")
    report_skipped(source)


def _explain_lines(model: VWModel, args: argparse.Namespace) -> None:
    if args.importance or not args.data:
        raise SettingsError(
            f"{args.model}: a vw model holds no names of features\n"
            "Give it rows to explain, or list its weights with streamlearn vw --invert_hash"
        )
    if args.keep or read_options(args) not in VW_READ_OPTIONS:
        raise SettingsError("a vw model reads rows by its own flags: no --keep, no reading options")
    done = 0
    with replacing(args.output, live="-" in args.data) as file:
        writer = CsvWriter(file, verbatim=args.verbatim)
        for path in args.data:
            for parts in model.contributions(path, args.top or 10, args.label):
                classes = list(map(str, model.classes_)) if model.is_multiclass else None
                columns = _columns(parts, done - int(parts.rows[0]), classes)
                writer.names = list(columns)
                writer.write(list(columns.values()))
                done += int(parts.rows[-1] - parts.rows[0]) + 1
        if not done:
            raise DataError(f"{args.data[0]}: it holds no rows")


def _columns(
    parts: explaining.Contributions, before: int, classes: list[str] | None
) -> dict[str, Column]:
    columns: dict[str, Column] = {"row": parts.rows + before + 1}
    if classes:
        columns["class"] = Coded(parts.labels, classes)
    columns["score"] = np.bincount(parts.rows, parts.values)[parts.rows]
    return columns | {"feature": Coded(parts.codes, parts.names), "contribution": parts.values}
