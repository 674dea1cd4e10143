"""`streamlearn predict`: a model's answer for each row."""

from collections.abc import Sequence

from streamlearn.cli.progress import Display
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    open_source,
    report_skipped,
)
from streamlearn.data.block import Block, quoted
from streamlearn.data.output import Column, CsvWriter, Kept
from streamlearn.data.source import BLOCK_ROWS
from streamlearn.errors import DataError, SettingsError
from streamlearn.files import refuse_overlap, replacing
from streamlearn.models.base import load
from streamlearn.training.job import Progress

EXAMPLES = """\
streamlearn predict model.sl new.csv --keep id -o predictions.csv
tail -f events.jsonl | streamlearn predict model.sl -"""


def main(argv: Sequence[str]) -> None:
    parser = Parser("predict", "Write a model's prediction for each row, as CSV.", EXAMPLES)
    parser.add_argument("model")
    add_source_options(parser)
    parser.add_argument("-o", "--output", default="-", metavar="FILE", help="instead of stdout")
    add_columns_option(parser, "--keep", "input columns to write before the prediction")
    parser.add_argument(
        "--verbatim",
        action="store_true",
        help="put no apostrophe before text that a spreadsheet would run as a formula",
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    args = parser.parse_intermixed_args(argv)

    model = load(args.model)
    if not hasattr(model, "_predict_block"):
        raise SettingsError(f"{args.model}: a {type(model).__name__} does not predict table rows")
    keep = args.keep or []
    source = open_source(args, [*model._input_names(), *keep])
    refuse_overlap([args.model, *args.data, *source.names], [args.output])
    quiet = args.quiet or args.output == "-"
    with replacing(args.output, live=source.is_stream) as file, Display(quiet) as display:
        writer = CsvWriter(file, verbatim=args.verbatim)

        def predicted(block: Block) -> tuple[list[str], bytes, int, float]:
            columns = with_kept(block, keep, model._predict_block(block))
            return list(columns), writer.format(list(columns.values())), len(block), block.progress

        done = 0
        max_rows = model._block_rows() if hasattr(model, "_block_rows") else BLOCK_ROWS
        for writer.names, lines, rows, share in source.map(predicted, max_rows):
            if rows:
                writer.write_formatted(lines)
            display.show(Progress("predicting", done := done + rows, share or None))
        if not done and not source.n_skipped:
            raise DataError(f"{source.name}: it holds no rows")
        writer.write_formatted(b"")
    report_skipped(source)


def with_kept(block: Block, keep: Sequence[str], results: dict[str, Column]) -> dict[str, Column]:
    for name in results.keys() & keep:
        raise SettingsError(f"cannot keep {quoted(name)}: the output has a column of that name")
    return {**{name: Kept(block, name) for name in keep}, **results}
