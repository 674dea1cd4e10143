"""Options that are the parameters of models. They are written from the models' declarations."""

import argparse
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from streamlearn.cli.sources import Parser, add_positive_option
from streamlearn.errors import SettingsError
from streamlearn.features.targets import label_of, suggests_classes
from streamlearn.io.column_names import suggests_class
from streamlearn.io.memory.labels import NUMBER
from streamlearn.io.options import ReadOptions
from streamlearn.io.source import Source
from streamlearn.messages import flag_of, quoted, with_article
from streamlearn.models.base.loading import load
from streamlearn.models.base.table import TableEstimator
from streamlearn.parameters import Name, Names, Parameter, as_names
from streamlearn.registry import families
from streamlearn.training.job import Callbacks, Job

DEFAULT_FAMILY = "linear"
_NOT_OPTIONS = {"warm_start", *ReadOptions._fields}  # --resume and the reading options set these


def add_model_option(parser: Parser, default: str = DEFAULT_FAMILY) -> None:
    add = parser.add_argument
    add("--model", choices=families(), help=f"the kind of learner ({default})")
    add(
        "--task",
        choices=["classify", "regress"],
        help="classes, or a quantity (as the loss or the labels suggest)",
    )
    add_positive_option(parser, "as the names tell, or else the rarer")


def add_split_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--time", metavar="COLUMN", help="hold out its latest rows (one the rows are sorted by)")
    add("--no-time", dest="time", action="store_const", const=False, help="hold out random rows")
    add("--group", metavar="COLUMN", help="rows that agree in it are held out together")


def job_of(args: argparse.Namespace, valid: Source | None, callbacks: Callbacks) -> Job:
    job = Job(args.label, args.weight, valid, args.temp_dir, callbacks)
    return job._replace(time=args.time, group=args.group, positive=args.positive)


def parse_with_parameters(
    new_parser: Callable[[], Parser], argv: Sequence[str]
) -> tuple[Parser, argparse.Namespace, dict[str, Any]]:
    """Parse a command that has `--model`. Returns the parameters that were given, too.

    Only the chosen family is imported, unless there is some option that it lacks, such as --help.
    """
    chooser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    chooser.add_argument("--model", nargs="?")
    family = chooser.parse_known_args(argv)[0].model
    parser = new_parser()
    names = add_parameters(parser, [family if family in families() else DEFAULT_FAMILY])
    if {"-h", "--help"} & set(argv) or parser.parse_known_intermixed_args(argv)[1]:
        parser = new_parser()
        names = add_parameters(parser, families())
    args = parser.parse_intermixed_args(argv)
    return parser, args, given_parameters(args, names)


def add_parameters(parser: Parser, chosen: Iterable[str]) -> list[str]:
    """Add an option for each parameter of these families, in a group for those that share it."""
    declarations: dict[str, dict[str, list[Parameter]]] = {}  # by name and family
    for family in chosen:
        for entry in families()[family]:
            for name, declared in entry.load().parameters.items():
                declarations.setdefault(name, {}).setdefault(family, []).append(declared)
    groups: dict[tuple[str, ...], Any] = {}
    names = [name for name in declarations if name not in _NOT_OPTIONS]
    for name in sorted(names, key=lambda name: -len(declarations[name])):
        by_family = declarations[name]
        if (key := tuple(by_family)) not in groups:
            title = "every model" if len(key) == len(families()) else f"--model {', '.join(key)}"
            groups[key] = parser.add_argument_group(f"for {title}")
        first = by_family[key[0]][0]
        groups[key].add_argument(flag_of(name), help=_help(by_family), **first.domain.argument())
    return names


def _help(by_family: Mapping[str, list[Parameter]]) -> str:
    """Where families declare a parameter differently, each later declaration follows the first."""
    helps: dict[tuple[str, str], str] = {}
    for family, declarations in by_family.items():
        for text, default in map(Parameter.help, declarations):
            is_repeated = any(text == earlier for earlier, _ in helps)
            prefix = "" if family == next(iter(by_family)) else f"{family}: "
            whole = f"{text} ({default})" if default else text
            helps.setdefault((text, default), prefix + (default if is_repeated else whole))
    return "; ".join(helps.values())


def given_parameters(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def expected_columns(args: argparse.Namespace, params: Mapping[str, Any]) -> list[str]:
    """Return the columns that the options name, which the input must have."""
    entries = families()[args.model or DEFAULT_FAMILY]
    named = [
        column
        for name, declared in entries[0].load().parameters.items()
        if type(declared.domain) in (Name, Names)
        for column in as_names(params.get(name))
    ]
    return [*named, *filter(None, [args.label, args.weight, args.time, args.group])]


def new_model(family: str | None, args: argparse.Namespace, source: Source) -> TableEstimator:
    """Return a model with default parameters, for the task that is given or the labels suggest."""
    classes = [entry.load() for entry in families()[family or DEFAULT_FAMILY]]
    by_task = {"classify" if cls.is_classifier else "regress": cls for cls in classes}
    sample = source.sample()
    label = label_of(sample, args.label)
    possible = [
        task for task, cls in by_task.items() if _takes_loss(cls, getattr(args, "loss", None))
    ]
    possible = possible or list(by_task)
    task = args.task or (possible[0] if len(possible) == 1 else None)
    task = task or (None if args.positive is None else "classify")
    if task is None:
        numbers = sample.numbers(label)
        # If it takes only two classes, then labels such as whole stars are ratings.
        fits = len(set(numbers[np.isfinite(numbers)].tolist())) <= by_task["classify"].max_classes
        is_declared = args.label in (getattr(args, "categorical", None) or [])
        task = (
            "classify" if is_declared or (fits and suggests_classes(sample, label)) else "regress"
        )
    if task not in by_task:
        raise SettingsError(f"--model {family} cannot {task}")
    return by_task[task]()  # type: ignore[no-any-return]


def _takes_loss(cls: Any, loss: str | None) -> bool:
    declared = cls.parameters.get("loss")
    return not (loss and declared) or declared.domain.accept(loss) is not None


def task_warning(model: TableEstimator, args: argparse.Namespace) -> str | None:
    """Return a line on how to change the task, if whole numbers were guessed to be classes."""
    names, label = model.learner.target.names, model.schema_.label or ""
    is_declared = label in (getattr(args, "categorical", None) or [])
    if args.task or getattr(args, "loss", None) or is_declared or suggests_class(label):
        return None
    can_regress = len(families()[args.model or DEFAULT_FAMILY]) > 1
    if not can_regress or len(names) <= 2 or not all(map(NUMBER.fullmatch, names)):
        return None
    return (
        f"the numbers in {quoted(label)} were taken for {len(names)} classes; for counts, amounts "
        "or ratings pass --task regress, or else --task classify"
    )


def configured(model: TableEstimator, params: dict[str, Any]) -> TableEstimator:
    for name in sorted(params):
        if name not in model.parameters:
            why = (
                f": {model.refusals[name]}"
                if name in model.refusals
                else "; see --task and --model"
            )
            raise SettingsError(
                f"{flag_of(name)} is not for {with_article(type(model).__name__)}{why}"
            )
    return model.set_params(**params)


def with_schema_of(path: str, params: dict[str, Any]) -> TableEstimator:
    """Return a new model with a saved one's schema, and its settings where none are given."""
    origin = load(path)
    if not (isinstance(origin, TableEstimator) and origin.is_supervised):
        raise SettingsError(f"{path}: a {type(origin).__name__} does not predict a label")
    of_one_run = [name for name, declared in origin.parameters.items() if declared.scope == "run"]
    kept = {name: value for name, value in origin.get_params().items() if name not in of_one_run}
    model = configured(type(origin)(**kept), params)
    model.take_schema(origin, path)
    return model
