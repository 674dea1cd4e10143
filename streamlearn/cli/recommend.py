"""`streamlearn recommend`: each user's best items."""

import argparse
import sys
from collections.abc import Sequence

import numpy as np

from streamlearn.atomic_write import check_writable, refuse_overlap, replacing
from streamlearn.cli.sources import Parser, add_source_options, read_options, report_skipped
from streamlearn.errors import SettingsError
from streamlearn.features.class_names import positive_by_name
from streamlearn.io.output import Coded, CsvWriter
from streamlearn.io.source import Source
from streamlearn.messages import listed, quoted
from streamlearn.models.base.loading import load
from streamlearn.models.factorization.estimator import FactorModel
from streamlearn.models.factorization.recommending import NO_KEYS, joined

EXAMPLES = """\
streamlearn recommend model.sl --user 42 --seen ratings.csv
streamlearn recommend model.sl users.csv --items in_stock.csv --top 5 -o offers.csv"""
ABOUT = """\
Write each user's best items, as CSV.
The users are those of --user or of DATA, or else all those of --seen."""


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = Parser("recommend", "MODEL [DATA...]", ABOUT, EXAMPLES)
    add = parser.add_argument
    add("model", metavar="MODEL", help="one that train made with --model factor")
    add_source_options(parser, optional=True)
    add("-o", "--output", default="-", metavar="FILE", help="instead of stdout")
    add(
        "--user",
        action="append",
        default=[],
        metavar="NAME",
        help="a user to recommend for; may be repeated",
    )
    add("--top", type=int, default=10, metavar="N", help="items for each user (10)")
    add("--seen", action="append", metavar="FILE", help="pairs of user and item to leave out")
    add(
        "--exclude",
        action="append",
        default=[],
        metavar="ITEM",
        help="an item that nobody gets; may be repeated",
    )
    add(
        "--items", metavar="FILE", help="a table of items to choose from (all that the model knows)"
    )
    add("--verbatim", action="store_true", help="put no apostrophe before formulas")
    args = parser.parse_intermixed_args(argv)
    if args.top < 1:
        parser.error("--top must be 1 or more")
    if not (args.user or args.data or args.seen):
        parser.error("say who it is for, with --user, a table of users, or --seen")
    return args


def main(argv: Sequence[str]) -> None:
    args = _parse(argv)
    if not isinstance(model := load(args.model), FactorModel):
        raise SettingsError(
            f"{args.model}: a {type(model).__name__} cannot recommend; train with --model factor"
        )
    view, options = model.recommender(), read_options(args)
    asked, pairs, offered = (
        Source(paths, options, expected) if paths else None
        for paths, expected in [
            (args.data, [view.user]),
            (args.seen, [view.user, view.item]),
            (args.items, [view.item]),
        ]
    )
    sources = list(filter(None, [asked, pairs, offered]))
    refuse_overlap([args.model, *sources], [args.output])
    check_writable(args.output)
    if not (asked or args.user) and (asked := pairs) and asked.is_stream:
        raise SettingsError("--seen is a pipe, so it cannot also list the users; add --user")
    items = view.items(view.read(offered, view.item)) if offered else view.kept_items()
    named = [view.named(view.user, args.user)] if args.user else []
    users = joined([*named, *([joined(view.read(asked, view.user))] if asked else [])])
    seen = view.seen(pairs, users) if pairs else NO_KEYS
    excluded, item_names = view.named(view.item, args.exclude), items.names

    with replacing(args.output) as file:
        writer = CsvWriter(file, [view.user, "rank", view.item, "prediction"], args.verbatim)
        for found in view.best(users, items, args.top, excluded.keys, seen):
            who, codes = np.unique(found.users, return_inverse=True)
            names = Coded(codes, users.names[who].tolist()), item_names[found.items].tolist()
            writer.write([names[0], found.ranks, names[1], found.predictions.astype(np.float32)])
    for source in sources:
        report_skipped(source)
    notes, target = [], model.learner.target
    if target.positive_name and not positive_by_name(target.names):
        notes.append(
            f"ranked by the probability of the positive class, {quoted(target.positive_name)}"
        )
    if n_new := view.count_new(users):
        notes.append(f"users who are new to the model, so get the usual favourites: {n_new:,}")
    if strangers := excluded.names[~np.isin(excluded.keys, items.keys)].tolist():
        notes.append(f"--exclude names what is not among the items: {listed(strangers)}")
    if pairs and not np.isin(seen.astype(np.uint32), items.keys).any():
        notes.append("--seen has no pair of these users and items, so it left nothing out")
    if absent := [n for n in model.schema_.names() if n not in users.columns | items.columns]:
        notes.append(f"not given with the users or in --items, so left out: {listed(absent)}")
    sys.stderr.writelines(f"{note}\n" for note in notes)
