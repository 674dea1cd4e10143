"""`streamlearn rules`: which items go together."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack

from streamlearn.atomic_write import refuse_overlap, replacing
from streamlearn.cli.progress import Display
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    read_options,
    report_skipped,
)
from streamlearn.models.rules import settings as defaults
from streamlearn.models.rules.mining import mine
from streamlearn.models.rules.opening import open_baskets
from streamlearn.models.rules.settings import LAYOUTS, MiningSettings, basket_layout

EXAMPLES = """\
streamlearn rules baskets.txt --support 0.01 --confidence 0.6
streamlearn rules orders.parquet --basket order_id --item product -o rules.csv
streamlearn rules survey.csv --ignore name --max-length 3 --itemsets itemsets.csv"""


def _parser() -> Parser:
    parser = Parser(
        "rules", "DATA...", "Find all association rules, and write them as CSV.", EXAMPLES
    )
    add = parser.add_argument
    add("-o", "--output", default="-", metavar="FILE", help="instead of stdout")
    add("--itemsets", metavar="FILE", help="also write the frequent itemsets; - for only those")
    for flag, default, help in [
        ("--support", defaults.SUPPORT, "the least share of baskets that hold all of a rule"),
        ("--confidence", defaults.CONFIDENCE, "the least share of times that a rule is right"),
        ("--min-length", 1, "items in a rule; 2 leaves out empty antecedents"),
        ("--max-length", defaults.MAX_LENGTH, "items in a rule or an itemset"),
        ("--max-results", defaults.MAX_RESULTS, "refuse more itemsets or rules than this"),
    ]:
        metavar = "N" if isinstance(default, int) else "SHARE"
        help += f" ({default:,})"
        add(flag, type=type(default), default=default, metavar=metavar, help=help)
    add("--temp-dir", metavar="FOLDER", help="for a compact copy of a large input")
    add("--quiet", action="store_true", help="show no progress or summary")
    group = parser.add_argument_group("what makes a basket (worked out unless given)")
    group.add_argument("--layout", choices=LAYOUTS, help="items, column=value cells, or flags")
    add_columns_option(group, "--item", "these hold the items, or a list of them")
    add_columns_option(group, "--basket", "rows that agree in these are one basket")
    add_columns_option(group, "--numeric", "cut these into ranges")
    add_columns_option(group, "--categorical", "take each value of these as it is")
    add_columns_option(group, "--ignore", "leave these out")
    help = f"ranges for a numeric column ({defaults.BINS})"
    group.add_argument("--bins", type=int, default=defaults.BINS, metavar="N", help=help)
    add_source_options(parser)
    return parser


def main(argv: Sequence[str]) -> None:
    args = _parser().parse_intermixed_args(argv)
    settings = MiningSettings._make(
        getattr(args, name) for name in MiningSettings._fields
    ).checked()
    columns = args.basket, args.item, args.numeric, args.categorical, args.ignore
    layout = basket_layout(args.layout, args.bins, *columns)
    outputs = {"rules": args.output, "itemsets": args.itemsets}
    if args.itemsets is None:
        del outputs["itemsets"]
    elif args.itemsets == args.output == "-":
        del outputs["rules"]

    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # as in `open_source`
    baskets = open_baskets(args.data, layout, read_options(args), args.temp_dir)
    refuse_overlap([baskets], outputs.values())
    with ExitStack() as stack:
        files = {what: stack.enter_context(replacing(path)) for what, path in outputs.items()}
        with Display(args.quiet) as display:
            found = mine(baskets, settings, display.show)
        for what, file in files.items():
            (found if what == "rules" else found.itemsets).write(file, args.threads)
            file.flush()  # before either output takes its place
    report_skipped(baskets)
    if not args.quiet:
        counts = f"{len(found):,} rules and {len(found.itemsets):,} itemsets"
        print(f"{counts} in {found.n_baskets:,} baskets, read as {found.read_as}", file=sys.stderr)
        if not found:
            print("For some rules, lower --support or --confidence", file=sys.stderr)
