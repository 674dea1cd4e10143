"""`streamlearn neighbors`: the nearest rows of a table to each of some queries."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamlearn.atomic_write import check_writable, refuse_overlap, replacing
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    open_source,
    read_options,
    report_skipped,
)
from streamlearn.errors import DataError
from streamlearn.io.block import Block
from streamlearn.io.output import Coded, Column, CsvWriter
from streamlearn.io.source import Source
from streamlearn.messages import listed
from streamlearn.models.neighbors.tables import METRICS, Finder, encoder_for, read_queries

ABOUT = "Write the exact nearest rows to each query, as CSV. DATA is read once."
EXAMPLES = """\
streamlearn neighbors items.parquet --queries q.csv -k 10
streamlearn neighbors items.jsonl --queries q.jsonl --metric cosine --keep title -o near.csv"""


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser("neighbors", "DATA... --queries FILE", ABOUT, EXAMPLES)
    add = parser.add_argument
    add("--queries", required=True, metavar="FILE", help="a table with the same columns")
    add("-k", type=int, default=10, metavar="N", help="neighbours of each query (10)")
    add("--metric", choices=METRICS, default=METRICS[0], help="the distance (euclidean)")
    add("-o", "--output", default="-", metavar="FILE", help="instead of stdout")
    add_columns_option(parser, "--columns", "to measure by (all numbers and vectors, except IDs)")
    add_columns_option(parser, "--ignore", "columns to leave out")
    add_columns_option(parser, "--keep", "columns of DATA to write with each neighbour")
    add_columns_option(parser, "--keep-query", "columns of the queries to write, as query_NAME")
    add("--verbatim", action="store_true", help="put no apostrophe before formulas")
    add_source_options(parser)
    args = parser.parse_intermixed_args(argv)
    args.keep, args.keep_query = args.keep or [], args.keep_query or []
    own = ["query", *(f"query_{name}" for name in args.keep_query), "rank", "row", "distance"]
    if clashes := [name for name in args.keep if name in own]:
        parser.error(f"cannot keep {listed(clashes)}: the output has a column of that name")
    if args.queries == "-" and "-" in args.data:
        parser.error("only one of DATA and --queries can be standard input")
    return args


def main(argv: Sequence[str]) -> None:
    args = _parse(argv)
    ignore = args.ignore or []
    source = open_source(args, [*(args.columns or []), *ignore, *args.keep])
    encoder = encoder_for(source, args.columns, ignore)
    asked = Source(args.queries, read_options(args), [*encoder.inputs, *args.keep_query])
    refuse_overlap([source, asked], [args.output])
    check_writable(args.output)
    print(f"columns: {listed(encoder.inputs)}", file=sys.stderr)
    query_cells: list[list[str]] = []
    queries = read_queries(asked, encoder, lambda b: query_cells.extend(_cells(b, args.keep_query)))
    if not len(queries):
        raise DataError(f"{asked.name}: it holds no rows")
    finder = Finder(queries, encoder, args.k, args.metric, source.threads)
    kept = _scan(finder, source, args.keep)
    distances, rows = finder.result()
    query, rank = np.indices(rows.shape).reshape(2, -1)
    found, codes = np.unique(rows.ravel(), return_inverse=True)
    columns: dict[str, Column] = {"query": query + 1}
    for place, name in enumerate(args.keep_query):
        columns[f"query_{name}"] = Coded(query, [cells[place] for cells in query_cells])
    columns |= {"rank": rank + 1, "row": rows.ravel() + 1}
    for place, name in enumerate(args.keep):
        columns[name] = Coded(codes, [kept[row][place] for row in found.tolist()])
    columns["distance"] = distances.ravel()
    with replacing(args.output) as file:
        CsvWriter(file, list(columns), args.verbatim).write(list(columns.values()))
    report_skipped(asked)
    report_skipped(source)


def _scan(finder: Finder, source: Source, keep: list[str]) -> dict[int, list[str]]:
    """Make the pass. Returns the kept cells of the rows that may be among the nearest."""
    kept: dict[int, list[str]] = {}
    for block in finder.scan(source):
        if not keep:
            continue
        nearest, first = finder.search.rows, finder.search.n_rows - len(block)
        new = np.unique(nearest[nearest >= first])
        kept.update(zip(new.tolist(), _cells(block, keep, new - first), strict=True))
        if len(kept) > 2 * nearest.size:
            kept = {row: kept[row] for row in nearest[nearest >= 0].tolist()}
    return kept


def _cells(block: Block, names: list[str], rows: Any = slice(None)) -> list[list[str]]:
    part = block.part(0, 0)
    part.rows = block.rows[rows]
    return [list(cells) for cells in zip(*map(part.strings, names), strict=True)]
