"""The options and the printed results of `train` that belong to exact fits."""

import argparse
from typing import Any, BinaryIO

from streamlearn.cli.progress import Display
from streamlearn.errors import SettingsError
from streamlearn.inspection.reports.text import aligned
from streamlearn.io.output import CsvWriter
from streamlearn.messages import listed
from streamlearn.training.job import ExactFit

MOST_PRINTED = 200
_FORMATS = {"coefficient": ".9g", "z": ".2f", "t": ".2f", "p": ".3g", "features": ",.0f"}


def penalty(text: str) -> float | str:
    return text if text == "cv" else float(text)


def check_exact_options(args: argparse.Namespace, params: dict[str, Any]) -> None:
    optimizer = params.get("optimizer")
    if optimizer in ("lbfgs", "newton") and (args.checkpoint_every or args.predictions):
        raise SettingsError(
            f"{optimizer} has no model until it ends, so no --checkpoint-every or --predictions"
        )
    is_listed = optimizer == "lbfgs" and (params["l1"] or params["encoding"] == "plain")
    if args.coefficients and not (is_listed or optimizer == "newton"):
        raise SettingsError(
            "--coefficients needs --optimizer newton, or lbfgs with --l1 or --encoding plain"
        )


def report_exact(fit: ExactFit, display: Display, file: BinaryIO | None, prints: bool) -> None:
    if fit.path:
        display.note("\nOn held-out rows:\n" + "\n".join(_lines(fit.path)))
    facts = (f"{key.replace('_', ' ')}: {_shown(value)}" for key, value in fit.statistics.items())
    display.note("\n" + "\n".join(facts) + "\n")
    if file:
        CsvWriter(file, list(fit.coefficients)).write(list(fit.coefficients.values()))
    elif fit.coefficients and prints:
        print("\n".join(_lines(fit.coefficients)), flush=True)
        if (more := len(fit.coefficients["term"]) - MOST_PRINTED) > 0:
            print(f"and {more:,} more; --coefficients FILE writes them", flush=True)


def _lines(table: dict[str, Any]) -> list[str]:
    columns = [
        [key, *(_shown(cell, _FORMATS.get(key, ".6g")) for cell in cells[:MOST_PRINTED])]
        for key, cells in table.items()
    ]
    return aligned(
        list(map(list, zip(*columns, strict=True))),
        left=[k for k, key in enumerate(table) if key in ("class", "term")],
    )


def _shown(value: Any, form: str = ".9g") -> str:
    if isinstance(value, list):
        return listed(value, 30) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else "" if value != value else f"{value:{form}}"
