"""`streamlearn evaluate`: how well a model does on labelled rows."""

import json
from collections.abc import Sequence

from streamlearn.cli.figures import confusion_lines, figure_lines
from streamlearn.cli.sources import Parser, add_source_options, open_source, report_skipped
from streamlearn.data.block import quoted
from streamlearn.errors import SettingsError
from streamlearn.models.base import load
from streamlearn.models.supervised import TableModel

EXAMPLES = """\
streamlearn evaluate model.sl test.csv
streamlearn evaluate model.sl test.csv --relabel Y yes --relabel N no --json"""


def main(argv: Sequence[str]) -> None:
    parser = Parser("evaluate", "Measure a model on labelled rows.", EXAMPLES)
    parser.add_argument("model")
    add_source_options(parser)
    add = parser.add_argument
    add("--label", metavar="COLUMN", help="if it is not named as in training")
    add("--relabel", nargs=2, action="append", metavar=("FROM", "TO"), help="rename a class")
    add("--json", action="store_true", help="print one JSON object")
    args = parser.parse_intermixed_args(argv)

    model = load(args.model)
    if not isinstance(model, TableModel):
        raise SettingsError(f"{args.model}: a {type(model).__name__} does not predict a label")
    source = open_source(args, [*model._input_names(), args.label or model._schema.label or ""])
    report = model._evaluate(source, args.label, dict(args.relabel or []))
    report_skipped(source)
    if args.json:
        print(json.dumps(report))
        return
    title = f"{report['rows']:,} rows"
    if report["unlabelled_rows"]:
        title += f", and {report['unlabelled_rows']:,} without a label"
    if classes := report.get("classes"):
        two = len(classes) == 2
        title += f"; the positive class is {quoted(classes[1])}" if two else "; means over classes"
    print(title, *figure_lines(report), sep="\n")
    if classes:
        print("", *confusion_lines(classes, report["confusion"]), sep="\n")
