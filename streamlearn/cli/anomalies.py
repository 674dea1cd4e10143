"""`streamlearn anomalies`: the strange rows of a table or a stream."""

import argparse
import heapq
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from streamlearn.atomic_write import check_writable, refuse_overlap, replacing
from streamlearn.cli.callbacks import CommandCallbacks, interval
from streamlearn.cli.parameters import given_parameters
from streamlearn.cli.progress import Display
from streamlearn.cli.sources import (
    Parser,
    add_columns_option,
    add_source_options,
    open_source,
    report_skipped,
)
from streamlearn.errors import SettingsError
from streamlearn.io.block import Block
from streamlearn.io.output import Column, CsvWriter, Kept
from streamlearn.io.source import Source
from streamlearn.messages import flag_of
from streamlearn.models.anomalies.estimator import AnomalyDetector
from streamlearn.models.anomalies.learner import Findings, is_anomaly
from streamlearn.models.base.loading import load
from streamlearn.models.base.sources import free_name
from streamlearn.parameters import Integer
from streamlearn.training.job import Callbacks, Job, Progress

EXAMPLES = """\
streamlearn anomalies payments.csv --top 100
streamlearn anomalies payments.csv --all --keep id -o scores.csv --save usual.sl
tail -f events.jsonl | streamlearn anomalies - --contamination 0.001
streamlearn predict usual.sl today.csv --keep id"""
USUAL_TOP, MOST_TOP = 20, 1_000_000
_SETTINGS = [name for name in AnomalyDetector.parameters if name != "warm_start"]


def _parser() -> Parser:
    description = "List a file's strangest rows, or score each row of a stream and then learn it."
    parser = Parser("anomalies", "DATA...", description, EXAMPLES)
    add = parser.add_argument
    for name in _SETTINGS:
        text, default = (declared := AnomalyDetector.parameters[name]).help()
        text += "; only those are listed" if name == "contamination" else ""
        help = f"{text} ({default})" if default else text
        add(flag_of(name), help=help, **declared.domain.argument())
    add("--online", action="store_true", help="take a file as a stream, in the order of its rows")
    add("--resume", metavar="FILE", help="go on from a saved detector, as on a stream")
    add = (group := parser.add_argument_group("output")).add_argument
    add("--top", type=int, metavar="N", help=f"list so many rows, strangest first ({USUAL_TOP})")
    add("--all", action="store_true", help="list every row, in order (the default for a stream)")
    add_columns_option(group, "--keep", "input columns to write (all)")
    add("-o", "--output", default="-", metavar="FILE", help="instead of stdout")
    add("--verbatim", action="store_true", help="put no apostrophe before formulas")
    add("--save", metavar="FILE", help="write the detector, for `predict` and --resume")
    add("--checkpoint-every", metavar="N", help="with --save: rows, or a time such as 30s or 5m")
    add("--quiet", action="store_true", help="show no progress")
    add_source_options(parser)
    return parser


class _Listing:
    """Writes rows in the order of the input: all of them, or the anomalies."""

    def __init__(
        self, model: AnomalyDetector, source: Source, args: argparse.Namespace, file: BinaryIO
    ) -> None:
        self._model, self._n_rows = model, 0
        self._writer = CsvWriter(file, verbatim=args.verbatim)
        self._lists_all = args.all or args.contamination is None
        sample = source.sample()
        # A separator at the end of every row makes a column with no name and no cells.
        names = [n for n in sample.names if n not in sample.header.nameless or sample.strings(n)]
        self._keep = [sample.resolve(name) for name in args.keep or ()] or names

    def add(self, block: Block, found: Findings) -> None:
        is_listed = is_anomaly(found.shares, self._model.contamination) | self._lists_all
        self._writer.write(self._columns(block, found, np.flatnonzero(is_listed)))
        self._n_rows += len(block)

    def finish(self) -> None:
        """Write what has been held back."""

    def _columns(self, whole: Block, found: Findings, chosen: Any) -> list[Column]:
        block = whole.part(0, len(whole))
        block.rows = block.rows[chosen]
        columns: dict[str, Column] = {"row": self._n_rows + chosen + 1}
        columns |= self._model.learner.columns(found.rows(chosen), self._model.contamination)
        self._writer.names = [*(free_name(name, self._keep) for name in columns), *self._keep]
        cells: list[Column] = [
            [""] * len(block) if block.header.find(name) is None else Kept(block, name)
            for name in self._keep
        ]
        return [*columns.values(), *cells]


class _Ranking(_Listing):
    """Keeps the lines of the strangest rows. Of equal scores, the earlier row comes first."""

    def __init__(self, top: int, *args: Any) -> None:
        super().__init__(*args)
        self._top = top
        self._heap: list[tuple[float, int, bytes]] = []

    def add(self, block: Block, found: Findings) -> None:
        heap = self._heap
        rows = np.flatnonzero(found.scores > (heap[0][0] if len(heap) == self._top else -1))
        rows = np.sort(rows[np.argsort(-found.scores[rows], kind="stable")[: self._top]])
        lines = self._writer.format_each(self._columns(block, found, rows))
        for row, line in zip(rows.tolist(), lines, strict=True):
            push = heapq.heappush if len(heap) < self._top else heapq.heappushpop
            push(heap, (float(found.scores[row]), -self._n_rows - row, line))
        self._n_rows += len(block)

    def finish(self) -> None:
        ranked = sorted(self._heap, reverse=True)
        self._writer.write_formatted(b"".join(line for *_, line in ranked))


def main(argv: Sequence[str]) -> None:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if args.top is not None and args.all:
        parser.error("pass --top or --all, not both")
    if args.checkpoint_every and not args.save:
        parser.error("--checkpoint-every needs --save")
    if args.save == args.output == "-":
        parser.error("the rows and the detector cannot both go to stdout")
    model = _resumed(args.resume) if args.resume else AnomalyDetector()
    model.set_params(**given_parameters(args, _SETTINGS)).checked_params()
    top = USUAL_TOP if args.top is None else Integer(1, MOST_TOP).check("top", args.top)
    known = model.schema_.names() if args.resume else []
    source = open_source(args, [*model.named_columns(), *known, *(args.keep or ())])
    refuse_overlap([source], filter(None, [args.output, args.save]))
    refuse_overlap(filter(None, [args.resume]), [args.output])
    is_online = bool(source.is_stream or args.online or args.resume)
    if args.top and is_online and not args.resume:
        source.wait_for_sample()
        model.preview(source)

    with ExitStack() as stack:
        is_ranked = args.top or not (is_online or args.all or args.contamination)
        shows_rows = is_online and not is_ranked and args.output == "-"
        display = stack.enter_context(Display(args.quiet or shows_rows))
        callbacks = Callbacks(display.show)
        if args.save:
            check_writable(args.save)
            every = interval(args.checkpoint_every)
            callbacks = CommandCallbacks(args.save, display, every, source.is_stream)
            callbacks.follow(model, None)
            stack.enter_context(callbacks.handling_interruptions())
        file = stack.enter_context(replacing(args.output, live=source.is_stream and not is_ranked))
        place = model, source, args, file
        listing = _Ranking(top, *place) if is_ranked else _Listing(*place)
        if is_online:
            callbacks.wants_predictions = True
            callbacks.predicted = listing.add  # type: ignore[assignment,method-assign]
        model.fit_source(source, Job(callbacks=callbacks))
        if not is_online:
            _score_again(model, open_source(args, args.keep or ()), listing, display)
        listing.finish()
        if args.save:
            with callbacks.changing():
                model.save(args.save)
    report_skipped(source)


def _score_again(
    model: AnomalyDetector, source: Source, listing: _Listing, display: Display
) -> None:
    learner, n_rows = model.learner, 0

    def scored(block: Block) -> tuple[Block, Findings]:
        learner.encoder.schema.align(block)
        return block, learner.findings(learner.encoder.encode(block))

    for block, found in source.map(scored):
        listing.add(block, found)
        n_rows += len(block)
        display.show(Progress("scoring", n_rows, block.progress or None))


def _resumed(path: str) -> AnomalyDetector:
    if not isinstance(model := load(path), AnomalyDetector):
        raise SettingsError(f"{path} is not an anomaly detector")
    return model.set_params(warm_start=True)
