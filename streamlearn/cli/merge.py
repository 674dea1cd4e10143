"""`streamlearn merge`: one model from those of several shards."""

import sys
from collections.abc import Sequence

from streamlearn.atomic_write import check_writable, refuse_overlap
from streamlearn.cli.sources import Parser
from streamlearn.messages import counted, without_secrets
from streamlearn.models.merging import merge

EXAMPLES = """\
streamlearn train part1.csv --label click -o part1.sl
streamlearn train part2.csv --schema-from part1.sl -o part2.sl
streamlearn merge part*.sl -o model.sl"""


def main(argv: Sequence[str]) -> None:
    parser = Parser(
        "merge",
        "MODEL... -o FILE",
        "Join models that have learnt different rows into one.",
        EXAMPLES,
    )
    parser.add_argument(
        "models", nargs="+", metavar="MODEL", help="linear, naive Bayes or k-means; all of one kind"
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the model to write")
    parser.add_argument("--quiet", action="store_true", help="print only errors")
    args = parser.parse_intermixed_args(argv)
    # A second `merge *.sl -o all.sl` would otherwise count every row twice.
    refuse_overlap(args.models, [args.output])
    check_writable(args.output)
    merge(args.models).save(args.output)
    if not args.quiet:
        count = len(args.models)
        name = without_secrets(args.output)
        print(f"merged {counted(count, 'model')}; saved {name}", file=sys.stderr)
