"""`streamlearn describe`: what each column of a table holds."""

import json
from collections.abc import Sequence

from streamlearn.cli.progress import Display
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    open_source,
    report_skipped,
)
from streamlearn.inspection.describe.page import description_page
from streamlearn.inspection.describe.scan import scan
from streamlearn.inspection.reports.page import report_file
from streamlearn.training.job import Callbacks

EXAMPLES = """\
streamlearn describe clicks.csv.gz
streamlearn describe customers.csv --label left --report customers.html"""
KINDS = ("numeric", "categorical", "text", "date")


def main(argv: Sequence[str]) -> None:
    parser = Parser(
        "describe", "DATA...", "Summarise each column, in one pass and bounded memory.", EXAMPLES
    )
    add = parser.add_argument
    add("--label", metavar="COLUMN", help="measure the others against it, and look for leaks")
    add("--task", choices=["classify", "regress"], help="if the labels suggest the wrong one")
    add("--json", action="store_true", help="print one JSON object")
    add("--report", metavar="FILE", help="also write an HTML page")
    group = parser.add_argument_group("columns (worked out from a sample unless given)")
    for kind in KINDS:
        add_columns_option(group, f"--{kind}", f"read these as {kind}")
    add_columns_option(group, "--ignore", "leave these out")
    add_source_options(parser)
    args = parser.parse_intermixed_args(argv)

    kinds = {kind: getattr(args, kind) for kind in KINDS} | {"ignored": args.ignore}
    named = [name for names in kinds.values() for name in names or ()]
    source = open_source(args, [*filter(None, [args.label]), *named])
    with report_file(args.report, [source]) as file:
        with Display() as display:
            found = scan(source, args.label, args.task, kinds, Callbacks(display.show))
        if file:
            file.write(description_page(found))
    report_skipped(source)
    if args.report != "-":
        text = json.dumps(found.to_json()) if args.json else str(found)
        print(text)
