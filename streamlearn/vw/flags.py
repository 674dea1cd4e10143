"""VW's command line, as a table. A flag that is not in it is refused."""

import argparse
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from streamlearn import __version__
from streamlearn._core.linear import LINKS, LOSSES
from streamlearn.errors import SettingsError

Flags = dict[str, Any]  # by long name; only those that were given


def real(text: str) -> float:
    if not math.isfinite(value := float(text)):
        raise ValueError(text)
    return value


def count(text: str) -> int:
    if not 0 <= (value := int(text)) < 2**63:
        raise ValueError(text)
    return value


def positive(text: str) -> int:
    if not (value := count(text)):
        raise ValueError(text)
    return value


def groups(text: str) -> str:
    """A character for each byte, which `\\xHH` can spell."""
    spelled = os.fsencode(text).decode("latin-1")
    return re.sub(r"\\x([0-9a-fA-F]{2})", lambda match: chr(int(match[1], 16)), spelled)


def _exactly(n_groups: int) -> Callable[[str], str]:
    def term(text: str) -> str:
        if len(letters := groups(text)) != n_groups:
            raise argparse.ArgumentTypeError(
                f"expected the first letters of {n_groups} namespaces, found {text!r}"
            )
        return letters

    return term


class Flag(NamedTuple):
    spellings: str  # the last is the name
    kind: Any  # what converts its value, a tuple of choices, or None for a switch
    help: str
    repeats: bool = False

    @property
    def name(self) -> str:
        return self.spellings.split()[-1].removeprefix("--").replace("-", "_")


# A model keeps the flags of these sections, so that -i needs none of them again.
KEPT = {
    "features": [
        Flag("-b --bit_precision", positive, "hash into 2^N slots (18)"),
        Flag("-q --quadratic", _exactly(2), "cross two namespaces; ':' is any", True),
        Flag("--cubic", _exactly(3), "cross three namespaces", True),
        Flag("--interactions", groups, "cross two or more namespaces", True),
        Flag("--permutations", None, "cross a namespace with itself in both orders"),
        Flag("--leave_duplicate_interactions", None, "keep both ab and ba"),
        Flag("--ignore", groups, "drop these namespaces", True),
        Flag("--keep", groups, "drop all other namespaces", True),
        Flag("--noconstant", None, "leave out the constant feature"),
    ],
    "update rule (by default adaptive, normalized and invariant)": [
        Flag("--sgd", None, "plain gradient descent"),
        Flag("--adaptive", None, "a rate for each feature, from its gradients"),
        Flag("--normalized", None, "a rate for each feature, from its scale"),
        Flag("--invariant", None, "steps that never overshoot the label"),
        Flag("--ftrl", None, "FTRL-Proximal"),
        Flag("--ftrl_alpha", real, "its learning rate (0.5)"),
        Flag("--ftrl_beta", real, "its smoothing (1)"),
        Flag("-l --learning_rate", real, "0.5 if adaptive and normalized, otherwise 10"),
        Flag("--power_t", real, "how fast the rate falls (0.5)"),
        Flag("--initial_t", real, "the time at which the rate starts"),
        Flag("--decay_learning_rate", real, "multiplies the rate after each pass (1)"),
        Flag("--l1", real, "L1 penalty"),
        Flag("--l2", real, "L2 penalty"),
        Flag("--initial_weight", real, "of every slot (0)"),
    ],
    "loss and prediction": [
        Flag("--loss_function", LOSSES, "(squared)"),
        Flag("--quantile_tau", real, "the quantile to predict (0.5)"),
        Flag("--link", LINKS, "applied to each prediction (identity)"),
        Flag("--binary", None, "predict -1 or 1, and report the error rate"),
        Flag("--min_prediction", real, "clamp predictions from below"),
        Flag("--max_prediction", real, "clamp predictions from above"),
    ],
}
PER_RUN = {
    "input": [
        Flag("-d --data", str, "a file, perhaps compressed; without any, stdin", True),
        Flag("--skip_bad_rows --skip-bad-rows", None, "drop and count malformed lines"),
        Flag("--threads", positive, "for parsing; results do not depend on it"),
    ],
    "passes": [
        Flag("--passes", positive, "over the data (1)"),
        Flag("-c --cache", None, "keep the parsed data in DATA.cache"),
        Flag("--cache_file", str, "keep it in this file", True),
        Flag("-k --kill_cache", None, "parse again even if the cache is good"),
        Flag("--temp_dir --temp-dir", str, "where a temporary cache goes ($TMPDIR)"),
        Flag("--holdout_off", None, "learn every line"),
        Flag("--holdout_period", positive, "with several passes, hold out every Nth line (10)"),
        Flag("--holdout_after", count, "hold out the lines after the Nth instead"),
        Flag("--early_terminate", count, "stop after N passes without a better holdout (3)"),
    ],
    "models and output": [
        Flag("-i --initial_regressor", str, "start from this model"),
        Flag("-t --testonly", None, "predict without learning"),
        Flag("-f --final_regressor", str, "save the model"),
        Flag("--readable_model", str, "save the weights as text"),
        Flag("-p --predictions", str, "write a prediction per row; 'stdout' is standard output"),
        Flag("-r --raw_predictions", str, "the same before clamping and the link"),
        Flag("--quiet", None, "print only warnings and errors"),
    ],
}
KEPT_NAMES = {flag.name for flags in KEPT.values() for flag in flags}
_BY_SPELLING = {
    spelling: flag
    for flags in (PER_RUN | KEPT).values()
    for flag in flags
    for spelling in flag.spellings.split()
}

_EXAMPLE = """example:
  streamlearn vw train.vw --loss_function logistic -q ff --passes 5 -f model.vw
  streamlearn vw test.vw -t -i model.vw --link logistic -p predictions.txt"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message}\nSee `streamlearn vw --help`.")


def parse(argv: Sequence[str]) -> Flags:
    parser = _Parser(
        "streamlearn vw",
        usage="%(prog)s [FILE ...] [flags]",
        description="Train or predict with Vowpal Wabbit's flags, text format and numbers.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"streamlearn {__version__}")
    for title, flags in (PER_RUN | KEPT).items():
        section = parser.add_argument_group(title)
        for flag in flags:
            section.add_argument(*flag.spellings.split(), help=flag.help, **_conversion(flag))
    return vars(parser.parse_args(list(_spelled_out(argv))))


def _conversion(flag: Flag) -> dict[str, Any]:
    if flag.kind is None:
        return {"dest": flag.name, "action": "store_true"}
    if isinstance(flag.kind, tuple):
        return {"dest": flag.name, "choices": flag.kind}
    metavar = {real: "X", count: "N", positive: "N", str: "PATH"}.get(flag.kind, "TEXT")
    action = "append" if flag.repeats else "store"
    return {"dest": flag.name, "type": flag.kind, "metavar": metavar, "action": action}


def _spelled_out(argv: Sequence[str]) -> Iterator[str]:
    """Every value as --name=value: as in VW, one may start with a dash, and a bare one is data."""
    words = iter(argv)
    for word in words:
        flag = _BY_SPELLING.get(word)
        if word == "-" or not word.startswith("-"):
            yield f"--data={word}"
        elif flag and flag.kind and (value := next(words, None)) is not None:
            is_flag = value in _BY_SPELLING
            yield from (word, value) if is_flag else [f"{flag.spellings.split()[-1]}={value}"]
        elif word.startswith("--") and word.partition("=")[0] not in _KNOWN:
            raise SettingsError(_refusal(word.partition("=")[0]))
        else:
            yield word


_KNOWN = {*_BY_SPELLING, "--help", "--version"}


def _refusal(spelling: str) -> str:
    import difflib

    near = difflib.get_close_matches(spelling, _KNOWN, 1, 0.8)
    advice = f"Did you mean {near[0]}?" if near else "`streamlearn vw --help` lists the flags."
    return f"{spelling} is not supported\n{advice}"
