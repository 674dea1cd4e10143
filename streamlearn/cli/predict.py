"""`streamlearn predict`: a model's answer for each row."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack

from streamlearn.atomic_write import refuse_overlap
from streamlearn.cli.progress import Display
from streamlearn.cli.scheduler import add_cluster_options, open_anywhere
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_positive_option,
    add_source_options,
    report_skipped,
)
from streamlearn.errors import SettingsError
from streamlearn.messages import quoted
from streamlearn.models.base.loading import load
from streamlearn.serving.predict import Predicting, decision_of

EXAMPLES = """\
streamlearn predict model.sl new.csv --keep id -o predictions.csv
streamlearn predict model.sl '/data/*.csv' --scheduler tcp://10.0.0.1:8786 -o /data/scores/
tail -f events.jsonl | streamlearn predict model.sl -"""


def main(argv: Sequence[str]) -> None:
    parser = Parser(
        "predict", "MODEL DATA...", "Write a model's prediction for each row, as CSV.", EXAMPLES
    )
    parser.add_argument("model", metavar="MODEL", help="a saved model")
    add_source_options(parser)
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="instead of stdout")
    add_columns_option(parser, "--keep", "input columns to write before the prediction")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="predict the positive class from this probability",
    )
    add_positive_option(parser, "the model's own")
    parser.add_argument(
        "--interval",
        type=float,
        metavar="LEVEL",
        help="for a regression, add the columns lower and upper, which cover this share of labels",
    )
    parser.add_argument(
        "--verbatim",
        action="store_true",
        help="put no apostrophe before text that a spreadsheet would run as a formula",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    add_cluster_options(parser)
    args = parser.parse_intermixed_args(argv)

    model = load(args.model)
    if not hasattr(model, "predict_block"):
        raise SettingsError(f"{args.model}: a {type(model).__name__} does not predict table rows")
    decision = decision_of(model, args.threshold, args.positive)
    job = Predicting(model, args.keep or [], args.verbatim, decision, args.interval)
    if decision and not args.quiet:
        name = quoted(decision.name or "")
        print(f"predicting {name} from a probability of {decision.threshold:g}", file=sys.stderr)
    refuse_overlap([args.model, *args.data], [args.output])
    with ExitStack() as stack:
        source = open_anywhere(args, job.expected(), stack)
        display = stack.enter_context(Display(args.quiet or args.output == "-"))
        job.save(source, args.output, display.show)
    report_skipped(source)
