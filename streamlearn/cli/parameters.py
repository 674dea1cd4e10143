"""The model families, and the options that are their parameters."""

import argparse
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from streamlearn.cli.exact import penalty
from streamlearn.cli.sources import Parser, add_columns_option
from streamlearn.errors import SettingsError
from streamlearn.features.targets import label_of, suggests_classes
from streamlearn.io.source import Source
from streamlearn.models.base.estimator import imported
from streamlearn.models.base.supervised import TableModel
from streamlearn.text import flag_of

# The class for each --model and task. Each is a TableModel, and is imported only when chosen.
MODELS = {
    "linear": {
        "classify": "streamlearn.models.linear.estimator:LinearClassifier",
        "regress": "streamlearn.models.linear.estimator:LinearRegressor",
    },
    "factor": {
        "classify": "streamlearn.models.factorization:FactorClassifier",
        "regress": "streamlearn.models.factorization:FactorRegressor",
    },
    "bayes": {"classify": "streamlearn.models.naive_bayes:NaiveBayes"},
    **{
        family: {
            "classify": f"streamlearn.models.trees:{family.title()}Classifier",
            "regress": f"streamlearn.models.trees:{family.title()}Regressor",
        }
        for family in ("tree", "forest", "boosting")
    },
}
COLUMN_OPTIONS = ("numeric", "categorical", "mixed", "text", "date", "lists", "ignore")


def add_parameters(parser: Parser, only_linear: bool = False) -> list[str]:
    """Add the options that are parameters of a model, and return their names."""
    actions = []

    def add(*flags: str, **options: Any) -> None:
        actions.append(group.add_argument(*flags, **options))

    switch = argparse.BooleanOptionalAction
    group = parser.add_argument_group("columns (worked out from a sample unless given)")
    for name, meaning in zip(COLUMN_OPTIONS, _COLUMN_HELP, strict=True):
        add_columns_option(group, f"--{name}", meaning)
    group = parser.add_argument_group("features")
    add(
        "--cross", action="append", metavar="A:B", help="a feature per combination; may be repeated"
    )
    add("--encoding", metavar="KIND", help="auto, or plain for no bins, clipping or tf-idf (auto)")
    add("--ngrams", type=int, metavar="N", help="runs of up to N words (1)")
    add("--tfidf", action=switch, help="weigh words by tf-idf, not by presence (yes)")
    add("--bins", action=switch, help="bin numbers too (unless straight lines will do)")
    add("--bits", type=int, metavar="N", help="hash into 2**N weights (from the sample)")
    add("--names", action=switch, help="save features' names, which are data, for explain (yes)")
    group = parser.add_argument_group("kernel (the model file then holds rows of the data)")
    add("--kernel", metavar="rbf", help="fit a curved surface; with --loss hinge, a kernel SVM")
    add("--gamma", type=float, help="of exp(-gamma * distance^2) (1 / the sample's variance)")
    add("--landmarks", type=int, metavar="N", help="rows that each row is compared with (512)")
    group = parser.add_argument_group("learning")
    add(
        "--passes",
        type=int,
        metavar="N",
        help="over the rows (while held-out loss falls; pipes, --resume: 1)",
    )
    add("--shuffle", action=switch, help="learn the rows in random order (yes; pipes: no)")
    add("--loss", help="logistic, hinge, squared, quantile or poisson (logistic or squared)")
    add("--quantile", type=float, metavar="Q", help="for quantile loss (0.5)")
    add("--optimizer", help="adaptive, sgd, ftrl, coin; or exact: lbfgs, newton (adaptive)")
    add(
        "--learning-rate",
        type=float,
        metavar="RATE",
        help="the size of the steps (0.5 for a default linear model)",
    )
    add(
        "--half-life",
        type=float,
        metavar="N",
        help="rows until one's weight halves (on a change; naive Bayes: never)",
    )
    add("--l1", type=penalty, help="penalty that makes weights zero; cv, for lbfgs, picks it (0)")
    add("--l2", type=penalty, help="penalty that keeps weights small, or cv (0; for lbfgs, cv)")
    add("--class-weight", type=_by_class("balanced"), metavar="SPEC", help="balanced, or as yes=10")
    add(
        "--negative-rate",
        type=float,
        metavar="SHARE",
        help="learn this share of the commonest class",
    )
    add("--learners", type=int, metavar="N", help="threads that learn copies, to be pooled (1)")
    add("--seed", type=int, metavar="N", help="for shuffling and the holdout (0)")
    if only_linear:
        return [*COLUMN_OPTIONS, *(action.dest for action in actions)]
    group = parser.add_argument_group("factorisation machines (--model factor)")
    add("--rank", type=int, metavar="N", help="factors of each feature (16)")
    add("--user", metavar="COLUMN", help="the users, for recommend (by its title)")
    add("--item", metavar="COLUMN", help="the items, whose names the model keeps (by its title)")
    group = parser.add_argument_group("naive Bayes (--model bayes)")
    add("--likelihood", help="gaussian, multinomial, bernoulli, complement or categorical (auto)")
    add("--alpha", type=float, help="added to each count (0.1)")
    add("--var-smoothing", type=float, metavar="SHARE", help="of a column's variance, added (1e-9)")
    add("--class-prior", type=_by_class("uniform"), metavar="SPEC", help="uniform, or as a=1,b=3")
    add("--memory-mb", type=float, metavar="MB", help="for the counts of words and names (256)")
    group = parser.add_argument_group(
        "trees (--model tree, forest or boosting; the last also takes --learning-rate and --l2)"
    )
    add("--trees", type=int, metavar="N", help="of a forest; the most rounds of boosting (100)")
    add("--max-leaves", type=int, metavar="N", help="of a tree (4096; forest: 8192; boosting: 32)")
    add("--max-depth", type=int, metavar="N", help="conditions from the root to a leaf (any)")
    add("--min-leaf-rows", type=int, metavar="N", help="the fewest in a leaf (1; boosting: 20)")
    add("--max-features", type=float, metavar="SHARE", help="of the columns, drawn for each split")
    add("--prune", action=switch, help="cut a single tree back, by held-out rows (yes)")
    add("--patience", type=int, metavar="N", help="stop after N rounds with no gain; 0 never (20)")
    return [*COLUMN_OPTIONS, *(action.dest for action in actions)]


_COLUMN_HELP = (
    "quantities",
    "names, even if they look like numbers",
    "quantities, whose other cells are names",
    "words",
    "dates and times",
    'sets of names, as ["a", "b"] or a|b',
    "columns to leave out",
)


def _by_class(word: str) -> Callable[[str], str | dict[str, float]]:
    def read(text: str) -> str | dict[str, float]:
        if text == word:
            return text
        try:
            pairs = [pair.rsplit("=", 1) for pair in text.split(",")]
            return {name: float(weight) for name, weight in pairs}
        except ValueError:
            raise argparse.ArgumentTypeError(f"expected {word}, or pairs such as yes=10") from None

    return read


def given_parameters(args: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def expected_columns(args: argparse.Namespace) -> list[str]:
    """The columns that the options mention, which the input must have."""
    names = [name for option in COLUMN_OPTIONS for name in getattr(args, option) or []]
    roles = [getattr(args, role, None) for role in ("label", "weight", "user", "item")]
    return [*names, *filter(None, roles)]


def new_model(family: str, args: argparse.Namespace, source: Source) -> TableModel:
    """A model with default parameters, for the task that is given or that the labels suggest."""
    tasks = MODELS[family]
    sample = source.sample()
    label = label_of(sample, args.label)
    named = len(tasks) == 1 or args.label in (args.categorical or [])
    are_classes = suggests_classes(sample, label)
    if are_classes and family == "factor":  # it takes two at most, so whole stars are ratings
        numbers = sample.numbers(label)
        are_classes = len(set(numbers[np.isfinite(numbers)].tolist())) <= 2
    task = args.task or ("classify" if named or are_classes else "regress")
    if task not in tasks:
        raise SettingsError(f"--model {family} cannot {task}")
    model: TableModel = imported(tasks[task])()
    return model


def configured(model: TableModel, params: dict[str, Any]) -> TableModel:
    for name in sorted(params.keys() - model.get_params().keys()):
        option = flag_of(name)
        why = (
            f": {model._refusals[name]}" if name in model._refusals else "; see --task and --model"
        )
        raise SettingsError(f"{option} is not for a {type(model).__name__}{why}")
    return model.set_params(**params)
