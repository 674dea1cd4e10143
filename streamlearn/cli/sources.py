"""The options and messages that every command which reads tables shares."""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from streamlearn.errors import SettingsError
from streamlearn.io.options import FORMATS, ReadOptions
from streamlearn.messages import counted, printable
from streamlearn.parameters import Names

if TYPE_CHECKING:
    from streamlearn.io.source import Source
    from streamlearn.models.rules.baskets import Baskets

LOG_COLUMNS = {
    "action": "the action that was taken",
    "reward": "its reward; higher is better",
    "probability": "the probability with which it was taken; or a number, if all had the same",
    "actions": "the actions that were on offer, as a list",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, operands: str, description: str, example: str) -> None:
        examples = example.replace("\n", "\n  ")
        super().__init__(
            f"streamlearn {command}",
            usage=f"%(prog)s {operands} [options]",
            description=description,
            epilog=f"Defaults are in parentheses.\n\nexamples:\n  {examples}",
            # Asking for the terminal's width loads several modules, so that waits for --help.
            formatter_class=partial(argparse.HelpFormatter, width=80),
            allow_abbrev=False,
        )

    def format_help(self) -> str:
        self.formatter_class = argparse.RawDescriptionHelpFormatter
        return super().format_help()

    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message}; see {self.prog} --help")


def add_columns_option(parser: Any, flag: str, help: str) -> None:
    """Add an option that takes `a,b`, and may be repeated."""
    parser.add_argument(flag, help=help, **Names().argument())


def add_log_options(parser: Any) -> None:
    for name, help in LOG_COLUMNS.items():
        read = _number_or_name if name == "probability" else str
        parser.add_argument(f"--{name}", type=read, metavar="COLUMN", help=help)


def _number_or_name(text: str) -> float | str:
    return float(text) if "." in text and text.replace(".", "", 1).isdecimal() else text


def add_positive_option(parser: Parser, default: str) -> None:
    parser.add_argument("--positive", metavar="CLASS", help=f"the positive one of two ({default})")


def add_relabel_option(parser: argparse.ArgumentParser) -> None:
    help = "rename a class; may be repeated"
    parser.add_argument("--relabel", nargs=2, action="append", metavar=("FROM", "TO"), help=help)


def add_source_options(parser: argparse.ArgumentParser, optional: bool = False) -> None:
    """Add the inputs, as `data`, and an option for each field of `ReadOptions`."""
    help = "files, folders, globs or URIs; - for standard input"
    parser.add_argument("data", nargs="*" if optional else "+", metavar="DATA", help=help)
    add = parser.add_argument_group("reading (worked out from the file unless given)").add_argument
    add("--format", choices=FORMATS, help="of the rows")
    add("--separator", type=_separator, metavar="CHAR", help="between cells, such as ';' or tab")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row is names")
    add("--skip-lines", type=int, metavar="N", help="lines above the table")
    add("--no-quotes", dest="quotes", action="store_false", help="quotes are plain characters")
    add("--charset", metavar="NAME", help="such as shift-jis")
    add("--decimal", choices=".,", metavar="MARK", help="the decimal mark: . or ,")
    add("--date-order", choices=["dmy", "mdy"], help="for dates such as 01/02/2024")
    add("--sheet", metavar="NAME", help="of a workbook (the first)")
    add("--list-files", action="store_true", help="name each file that is read or skipped")
    add("--skip-bad-rows", action="store_true", help="drop and count them, instead of stopping")
    help = "go on where a column holds other values than in training"
    add("--no-check-columns", dest="check_columns", action="store_false", help=help)
    add("--threads", type=int, metavar="N", help="for reading; results do not depend on it")


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def read_options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(*(getattr(args, name) for name in ReadOptions._fields))


def open_source(args: argparse.Namespace, expected: Sequence[str] = ()) -> "Source":
    from streamlearn.io.source import Source  # which loads NumPy

    # Arrow's own allocator holds on to tens of megabytes a thread.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    return Source(args.data, read_options(args), expected)


def report_skipped(source: "Source | Baskets") -> None:
    for note in source.notes:
        print(printable(note), file=sys.stderr)
    if source.n_skipped:
        count = counted(source.n_skipped, "bad row")
        print(f"skipped {count}, such as {source.first_skipped}", file=sys.stderr)
