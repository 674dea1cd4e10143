"""VW's command line, as a table. A flag that is not in it is refused."""

import argparse
import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, NoReturn

from streamlearn import __version__
from streamlearn._core.linear import LINKS, LOSSES
from streamlearn.errors import SettingsError
from streamlearn.vw import values
from streamlearn.vw.values import count, groups, positive, real

Flags = dict[str, Any]  # by long name; only those that were given
FULL_NAMES = "experimental_full_name_interactions"
LETTER_TERMS = ("quadratic", "cubic", "interactions")


class Flag(NamedTuple):
    spellings: str  # the last is the name
    kind: Any  # what converts its value, a tuple of choices, or None for a switch
    help: str
    repeats: bool = False

    @property
    def name(self) -> str:
        return self.spellings.split()[-1].removeprefix("--").replace("-", "_")


# A model keeps the flags of these sections, so that -i needs none of them again.
SAVED = {
    "features": [
        Flag("-b --bit_precision", positive, "hash into 2^N slots (18)"),
        Flag("--hash", ("strings", "all"), "'all' hashes names that are numbers too (strings)"),
        Flag("--hash_seed", values.seed, "start the hash of each name from this number (0)"),
        Flag("--chain_hash", None, "in JSON, hash a string value as the text format does"),
        Flag("-q --quadratic", values.term(2), "cross two namespaces: ab, a:, 'user|item'", True),
        Flag("--cubic", values.term(3), "cross three namespaces", True),
        Flag("--interactions", groups, "cross two or more namespaces", True),
        Flag(f"--{FULL_NAMES}", groups, "cross by whole names: 'user|item'", True),
        Flag("--lrq", values.factor_pair, "cross through factors of low rank: ab4", True),
        Flag("--permutations", None, "cross a namespace with itself in both orders"),
        Flag("--leave_duplicate_interactions", None, "keep both ab and ba"),
        Flag("--ignore", groups, "drop these namespaces", True),
        Flag("--keep", groups, "drop all other namespaces", True),
        Flag("--ignore_linear", groups, "use these namespaces only in crosses", True),
        Flag("--ngram", values.group_count, "add runs of up to N features: 2, or a2 for one", True),
        Flag("--skips", values.group_count, "such a run may leave out N features", True),
        Flag("--affix", values.affixes, "add prefixes and suffixes of names: +2a,-3b"),
        Flag("--sort_features", None, "ignore the order of features, and repeats"),
        Flag("--noconstant", None, "leave out the constant feature"),
    ],
    "update rule (by default adaptive, normalized and invariant)": [
        Flag("--sgd", None, "plain gradient descent"),
        Flag("--adaptive", None, "a rate for each feature, from its gradients"),
        Flag("--normalized", None, "a rate for each feature, from its scale"),
        Flag("--invariant", None, "steps that never overshoot the label"),
        Flag("--approximate_step", None, "VW's own step, digit for digit; biased on long runs"),
        Flag("--ftrl", None, "FTRL-Proximal"),
        Flag("--coin", None, "coin betting, which has no learning rate"),
        Flag("--ftrl_alpha", real, "FTRL's learning rate (0.5), or the first stake (4)"),
        Flag("--ftrl_beta", real, "the smoothing of either (1)"),
        Flag("-l --learning_rate", real, "0.5 if adaptive and normalized, otherwise 10"),
        Flag("--power_t", real, "how fast the rate falls (0.5)"),
        Flag("--initial_t", real, "the time at which the rate starts"),
        Flag("--decay_learning_rate", real, "multiplies the rate after each pass (1)"),
        Flag("--l1", real, "L1 penalty"),
        Flag("--l2", real, "L2 penalty"),
        Flag("--initial_weight", real, "of every slot (0)"),
        Flag("-C --constant", real, "the initial weight of the constant feature"),
    ],
    "loss and prediction": [
        Flag("--loss_function", LOSSES, "what learning minimises (squared)"),
        Flag("--quantile_tau", real, "the quantile to predict (0.5)"),
        Flag("--link", LINKS, "applied to each prediction (identity)"),
        Flag("--binary", None, "predict -1 or 1, and report the error rate"),
        Flag("--min_prediction", real, "clamp predictions from below"),
        Flag("--max_prediction", real, "clamp predictions from above"),
        Flag("--oaa", positive, "choose among N classes, one against all"),
        Flag("--indexing", ("0", "1"), "the first class; otherwise the labels tell"),
        Flag("--named_labels", values.names, "the classes: cat,dog,bird"),
        Flag("--id", values.text, "any text, to keep in the model"),
    ],
    "bandits and costs": [
        Flag("--cb", positive, "choose among N actions, from lines action:cost:probability | ..."),
        Flag("--cb_explore", positive, "the same, and predict a probability for each action"),
        Flag(
            "--cb_adf", None, "choose among actions that have a line each; a blank line ends them"
        ),
        Flag("--cb_explore_adf", None, "the same, and predict a probability for each action"),
        Flag("--cb_type", ("mtr", "ips", "dr", "dm"), "how costs are estimated (mtr)"),
        Flag("--clip_p", values.share, "raise logged probabilities to this (0)"),
        Flag("--rank_all", None, "predict each action's cost, not just the best action"),
        Flag(
            "--epsilon", values.share, "the share of uniform exploration (0.05, or 0 with these:)"
        ),
        Flag("--softmax", None, "explore in proportion to exp(-lambda * cost)"),
        Flag("--lambda", real, "of --softmax (1)"),
        Flag("--squarecb", None, "explore less, the worse an action is and the more was learnt"),
        Flag("--gamma_scale", values.size, "SquareCB's greed is this (10) times"),
        Flag("--gamma_exponent", values.size, "the number of events to this power (0.5)"),
        Flag("--csoaa", positive, "choose among N classes, from lines class:cost class:cost | ..."),
    ],
}
PER_RUN = {
    "input": [
        Flag("-d --data", str, "a file, perhaps compressed; without any, stdin", True),
        Flag("--json", None, "each line is a JSON object"),
        Flag("--dsjson", None, "each line is an event from the log of a decision service"),
        Flag("--skip_bad_rows --skip-bad-rows", None, "drop and count malformed lines"),
        Flag("--threads", positive, "for parsing; results do not depend on it"),
        Flag("--onethread", None, "the same as --threads 1"),
        Flag("--learners", positive, "threads that learn copies of the model, to be pooled (1)"),
        Flag("--examples", count, "read only the first N lines"),
        Flag("--classweight", values.class_weights, "multiply importances: 1:5,-1:0.5", True),
        Flag("--no_stdin", None, "without a file, read nothing"),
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
    "exact fit": [
        Flag("--bfgs", None, "go to the optimum by L-BFGS, in at most --passes"),
        Flag("--mem", positive, "the steps that it remembers (15)"),
        Flag("--termination", real, "stop once ten steps gain less than this share (0.001)"),
        Flag("--no_bias_regularization", None, "do not penalise the constant"),
    ],
    "models and output": [
        Flag("-i --initial_regressor", str, "start from this model"),
        Flag("-t --testonly", None, "predict without learning"),
        Flag("-f --final_regressor", str, "save the model"),
        Flag("--export_vw --export-vw", str, "save the model in the format that VW loads"),
        Flag("--readable_model", str, "save the weights as text"),
        Flag("--invert_hash", str, "the same with the names of the features"),
        Flag("--predict_only_model", None, "save only the weights, not the rule's state"),
        Flag("--save_per_pass", None, "also save MODEL.1, MODEL.2, ..."),
        Flag("--preserve_performance_counters", None, "go on from the counts and loss of -i"),
        Flag("-p --predictions", str, "write a prediction per row; 'stdout' is standard output"),
        Flag("-r --raw_predictions", str, "the same before clamping and the link"),
        Flag("--probabilities", None, "with --oaa, predict each class's probability"),
        Flag("--scores", None, "with --oaa, predict each class's score"),
        Flag("-a --audit", None, "print each row's features and weights"),
        Flag("-P --progress", values.interval, "a table row every N rows, or each X.Y-fold (2.0)"),
        Flag("--quiet", None, "print only warnings and errors"),
    ],
    "daemon": [
        Flag("--daemon", None, "answer lines over TCP"),
        Flag("--port", values.port, "0 picks a free one (26542)"),
        Flag("--bind", values.text, "the address to listen on (127.0.0.1)"),
        Flag("--port_file", str, "write the port here"),
        Flag("--pid_file", str, "write the process id here"),
        Flag("--foreground", None, "do not detach"),
    ],
    "accepted, as streamlearn needs none of them": [
        Flag("--save_resume", None, "models can resume by default"),
        Flag("--compressed", None, "compression is recognised by content"),
        Flag("--strict_parse", None, "a malformed line is an error by default"),
        Flag("--sparse_weights", None, "slots take memory only once they are near a used one"),
        Flag("--random_seed", count, "no supported flag draws random numbers"),
        Flag("--num_children", count, "the daemon has a thread for each client"),
        Flag("--ring_size --example_queue_limit", count, "read-ahead is bounded by itself"),
    ],
}
SAVED_NAMES = {flag.name for flags in SAVED.values() for flag in flags}
_REPEATING = {flag.name for flags in (PER_RUN | SAVED).values() for flag in flags if flag.repeats}
_BY_SPELLING = {
    spelling: flag
    for flags in (PER_RUN | SAVED).values()
    for flag in flags
    for spelling in flag.spellings.split()
}

_METAVARS = dict.fromkeys((real, values.share, values.size), "X") | {str: "PATH"}
_EXAMPLE = """examples:
  streamlearn vw train.vw --loss_function logistic -q ff --passes 5 -f model.vw
  streamlearn vw test.vw -t -i model.vw --link logistic -p predictions.txt"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(f"{message}\nSee `streamlearn vw --help`.")


def parse(argv: Sequence[str], is_typed: bool = True) -> Flags:
    """Words that come from a model, and not from the user, name no file and ask for no help."""
    given = vars(_parser(is_typed).parse_args(list(_spelled_out(argv, is_typed))))
    return _with_full_names_apart({name: _value(name, found) for name, found in given.items()})


@cache
def _parser(helps: bool) -> _Parser:
    parser = _Parser(
        "streamlearn vw",
        usage="%(prog)s [FILE ...] [flags]",
        description="Train or predict with Vowpal Wabbit's flags, text format and numbers.\n"
        "Defaults are in parentheses.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
        add_help=helps,
    )
    if helps:
        parser.add_argument("--version", action="version", version=f"streamlearn {__version__}")
    for title, flags in (PER_RUN | SAVED).items():
        section = parser.add_argument_group(title)
        for flag in flags:
            section.add_argument(*flag.spellings.split(), help=flag.help, **_conversion(flag))
    return parser


def _value(name: str, found: Any) -> Any:
    """Of two values, VW takes the first or refuses, where most programs take the last."""
    if found is True or name in _REPEATING:
        return found
    for other in found:
        if other != found[0]:
            raise SettingsError(f"--{name} is given as both {found[0]} and {other}; keep one")
    return found[0]


def _with_full_names_apart(flags: Flags) -> Flags:
    """No namespace starts with a bar, so any flag for crosses can take 'user|item'."""
    for name in filter(flags.__contains__, LETTER_TERMS):
        for term in flags.pop(name):
            flags.setdefault(FULL_NAMES if "|" in term else name, []).append(term)
    return flags


def _conversion(flag: Flag) -> dict[str, Any]:
    if flag.kind is None:
        return {"dest": flag.name, "action": "store_true"}
    if isinstance(flag.kind, tuple):
        return {"dest": flag.name, "choices": flag.kind, "action": "append"}
    is_whole = flag.kind in (count, positive, values.seed, values.port)
    metavar = "N" if is_whole else _METAVARS.get(flag.kind, "TEXT")
    return {"dest": flag.name, "type": flag.kind, "metavar": metavar, "action": "append"}


def _spelled_out(argv: Sequence[str], is_typed: bool) -> Iterator[str]:
    """Every value as --name=value: as in VW, one may start with a dash, and a bare one is data."""
    words, flag = iter(argv), None
    for word in words:
        if flag and _is_further_value(flag, word) and not (is_typed and os.path.exists(word)):
            yield f"--{flag.name}={word}"
            continue
        flag = _BY_SPELLING.get(word)
        if word == "-" or not word.startswith("-"):
            yield f"--data={word}"
        elif flag and flag.kind and (value := next(words, None)) is not None:
            is_flag = value in _BY_SPELLING
            yield from (word, value) if is_flag else [f"{flag.spellings.split()[-1]}={value}"]
        elif word.startswith("--") and word.partition("=")[0] not in _KNOWN:
            from streamlearn.vw.refusals import refusal

            raise refusal(word.partition("=")[0], _KNOWN)
        else:
            yield word


def _is_further_value(flag: Flag, word: str) -> bool:
    """As in `-q ab cd`. A word that looks like a path stays one, so a typo is reported."""
    is_path = "." in word or "/" in word
    return flag.repeats and flag.name in SAVED_NAMES and not (is_path or word.startswith("-"))


_KNOWN = {*_BY_SPELLING, "--help", "--version"}
