"""From VW's flags, with VW's defaults, to the settings of the reader and the engine."""

import math
import re
from typing import Any

from streamlearn._core.text import hash_name
from streamlearn.errors import SettingsError
from streamlearn.io.streams import CHUNK_BYTES
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.vw import reductions
from streamlearn.vw.flags import FULL_NAMES, LETTER_TERMS, Flags

RULE_PARTS = ("adaptive", "normalized", "invariant")
DAEMON_FLAGS = ("daemon", "port", "pid_file")  # each of which starts VW's
LOG_ODDS_LIMIT = 50.0
MAX_GRAM_PATTERNS = 256
_EVERY_GROUP = "".join(map(chr, range(256)))
_SPARE_GROUPS = _EVERY_GROUP[0x85:0xA0]  # bytes that start no character of UTF-8 or Latin-1
_EXCLUSIVE: tuple[tuple[str, str], ...]
_EXCLUSIVE = (("ftrl", "coin"), ("oaa", "binary"), ("oaa", "lrq"), ("audit", "lrq"))
_EXCLUSIVE += tuple(("learners", other) for other in ("lrq", "audit", "bfgs", *DAEMON_FLAGS))
_EXCLUSIVE += (("classweight", "bfgs"), ("json", "dsjson"))
_NEED_TEXT = ("affix", FULL_NAMES, "audit", "invert_hash", *DAEMON_FLAGS)
_EXCLUSIVE += tuple((form, other) for form in ("json", "dsjson") for other in _NEED_TEXT)
_NEEDS = {"skips": "ngram", "probabilities": "oaa", "scores": "oaa"}


def class_shift(flags: Flags) -> int:
    """VW gives each feature 2**class_shift of its slots, for the classes."""
    return int(flags.get("oaa", 1) - 1).bit_length()


def first_class(flags: Flags) -> int | None:
    """The label of the first class, as the reader gives it; None until the labels tell."""
    return 0 if "named_labels" in flags else int(flags["indexing"]) if "indexing" in flags else None


def _check_together(flags: Flags) -> None:
    reductions.check(flags)
    for one, other in _EXCLUSIVE:
        if one in flags and other in flags:
            raise SettingsError(f"--{one} is not supported together with --{other}")
    for name, needed in _NEEDS.items():
        if name in flags and needed not in flags:
            raise SettingsError(f"--{name} needs --{needed}")
    if "dsjson" in flags and not reductions.is_bandit(flags):
        raise SettingsError("--dsjson needs a bandit, such as --cb_explore_adf")
    if "quantile_tau" in flags and flags.get("loss_function") != "quantile":
        raise SettingsError("--quantile_tau needs --loss_function quantile")
    if flags.get("decay_learning_rate", 1) <= 0:
        raise SettingsError("--decay_learning_rate must be above 0")
    if "named_labels" in flags:
        _check_names(flags)
    if "oaa" not in flags:
        return
    if flags["oaa"] < 2 or class_shift(flags) > flags.get("bit_precision", 18):
        raise SettingsError("--oaa needs at least 2 classes, and at most as many as -b has slots")
    if flags.get("loss_function") == "poisson":
        raise SettingsError("--oaa learns the labels -1 and 1, which poisson loss cannot take")


def _check_names(flags: Flags) -> None:
    if (name := "csoaa" if "csoaa" in flags else "oaa") not in flags:
        raise SettingsError("--named_labels needs --oaa or --csoaa")
    if (n := flags["named_labels"].count(",") + 1) != flags[name]:
        raise SettingsError(f"--named_labels lists {n} classes, but --{name} says {flags[name]}")


def class_weights(flags: Flags) -> dict[int, float]:
    """The factors of --classweight, by label as the reader gives it."""
    given = {label: w for pairs in flags.get("classweight", ()) for label, w in pairs.items()}
    if "named_labels" in flags:  # which VW numbers from 1
        return {label - 1: weight for label, weight in given.items()}
    has_alias = 0 in given and _label_options(flags).get("zero_is_negative")
    if has_alias and given.setdefault(-1, given[0]) != given[0]:
        raise SettingsError("the labels 0 and -1 are one class here; give it one --classweight")
    return given


def engine_settings(flags: Flags) -> Settings:
    _check_together(flags)
    loss, copies = flags.get("loss_function", "squared"), _copies(flags)
    named = "sgd" in flags or any(part in flags for part in RULE_PARTS)
    adaptive, normalized, invariant = (part in flags or not named for part in RULE_PARTS)
    is_plain = not adaptive and not normalized
    low, high, fixed_range = _score_range(flags, loss)
    settings = Settings(
        bits=flags.get("bit_precision", 18) - class_shift(flags),
        outputs=flags.get("oaa", 1),
        first_class=int(first_class(flags) != 0),
        rule="ftrl" if "ftrl" in flags else "coin" if "coin" in flags else "gradient",
        adaptive=adaptive,
        normalized=normalized,
        invariant=invariant,
        approximate_step="approximate_step" in flags,
        loss=loss,
        tau=flags.get("quantile_tau", 0.5),
        link="identity" if "probabilities" in flags else flags.get("link", "identity"),
        rate=flags.get("learning_rate", 0.5 if adaptive and normalized else 10.0),
        power_t=flags.get("power_t", 0.5),
        initial_t=flags.get("initial_t", float(is_plain)),
        l1=flags.get("l1", 0.0),
        l2=flags.get("l2", 0.0),
        alpha=flags.get("ftrl_alpha", 4.0 if "coin" in flags else 0.5),
        beta=flags.get("ftrl_beta", 1.0),
        initial_weight=flags.get("initial_weight", 0.0),
        low=low,
        high=high,
        fixed_range=fixed_range,
        constant="noconstant" not in flags,
        terms=(
            *(term for name in LETTER_TERMS for term in flags.get(name, ())),
            *("".join(map(copies.__getitem__, t.split("|"))) for t in flags.get(FULL_NAMES, ())),
        ),
        permutations="permutations" in flags,
        duplicate_terms="leave_duplicate_interactions" in flags,
        crossed_only="".join(flags.get("ignore_linear", ())),
        copies="".join(copies.values()),
        factors=tuple(sorted(set(flags.get("lrq", ())))),
    )
    settings.check()
    if flags.get("bit_precision", 18) > 32:
        raise SettingsError("hashes have 32 bits, so -b can be no larger")
    if is_plain:  # so that the schedule (t0 / t)^power_t starts at the given rate
        settings = settings._replace(rate=settings.rate * settings.initial_t**settings.power_t)
    return settings


def _score_range(flags: Flags, loss: str) -> tuple[float, float, bool]:
    is_fixed = "min_prediction" in flags or "max_prediction" in flags
    limit = LOG_ODDS_LIMIT if loss in ("logistic", "poisson") else math.inf if is_fixed else 0.0
    return flags.get("min_prediction", 0 - limit), flags.get("max_prediction", limit), is_fixed


def _copies(flags: Flags) -> dict[str, str]:
    """A group for each namespace that a cross gives by its whole name. They rise in VW's order,
    which decides how a term is spelled."""
    spaces = {space for term in flags.get(FULL_NAMES, ()) for space in term.split("|")}
    if spaces & {"", ":"} or not all("|" in term for term in flags.get(FULL_NAMES, ())):
        raise SettingsError("a cross by whole names takes two or more, and no ':': 'user|item'")
    if len(spaces) > len(_SPARE_GROUPS):
        raise SettingsError(f"at most {len(_SPARE_GROUPS)} namespaces can be crossed by whole name")
    hashing = flags.get("hash_seed", 0), flags.get("hash") == "all"
    ordered = sorted(spaces, key=lambda s: (s[0], hash_name(s.encode("latin-1"), *hashing)))
    return dict(zip(ordered, _SPARE_GROUPS, strict=False))


def _by_group(words: list[str]) -> dict[str, int]:
    """From words such as 2, for every group, and a2."""
    numbers: dict[str, int] = {}
    for word in words:
        is_general = word[0] in "0123456789"
        numbers |= (
            dict.fromkeys(_EVERY_GROUP, int(word)) if is_general else {word[0]: int(word[1:])}
        )
    return numbers


def _grams(flags: Flags) -> tuple[tuple[str, int, int], ...]:
    lengths, skips = _by_group(flags.get("ngram", [])), _by_group(flags.get("skips", []))
    grams = tuple((group, n, skips.get(group, 0)) for group, n in lengths.items() if n > 1)
    for n, k in {gram[1:] for gram in grams}:
        if (patterns := math.comb(n + k, n - 1) - 1) > MAX_GRAM_PATTERNS:
            raise SettingsError(
                f"--ngram {n} --skips {k} makes {patterns:,} features of each one; "
                f"the limit is {MAX_GRAM_PATTERNS}"
            )
    return grams


def _affixes(flags: Flags) -> tuple[tuple[str, int], ...]:
    rules = re.findall(r"([-+]?[1-7])([^,]?)", flags.get("affix", ""))
    return tuple((group or " ", int(length)) for length, group in rules)


def _label_options(flags: Flags) -> dict[str, Any]:
    names = (
        {"label_names": tuple(flags["named_labels"].split(","))} if "named_labels" in flags else {}
    )
    loss = flags.get("loss_function", "squared")
    limits = {
        "min_label": {"logistic": -1.0, "poisson": 0.0}.get(loss, -math.inf),
        "max_label": 1.0 if loss == "logistic" else math.inf,
    }
    if reductions.chosen(flags):
        return reductions.event_options(flags) | names | limits
    if names:
        return {"classes": True} | names
    if "oaa" in flags:
        first = first_class(flags)
        return {"classes": True, "min_label": first or 0, "max_label": flags["oaa"] - (first == 0)}
    return {"zero_is_negative": loss in ("logistic", "hinge") or "binary" in flags} | limits


def text_options(flags: Flags) -> TextOptions:
    ignored = set("".join(flags.get("ignore", ())))
    if "keep" in flags:
        ignored = set(_EVERY_GROUP) - set("".join(flags["keep"]))
    return TextOptions(
        hash_seed=flags.get("hash_seed", 0),
        hash_all=flags.get("hash") == "all",
        training="testonly" not in flags,
        skip_bad_rows="skip_bad_rows" in flags,
        ignored="".join(sorted(ignored)),
        max_lines=flags.get("examples"),
        affixes=_affixes(flags),
        copies=tuple(_copies(flags).items()),
        sort_bits=flags.get("bit_precision", 18) if "sort_features" in flags else 0,
        grams=_grams(flags),
        feature_names="audit" in flags or "invert_hash" in flags,
        json=next(filter(flags.__contains__, ("json", "dsjson")), ""),
        chain_hash="chain_hash" in flags,
        **_label_options(flags),
    )


def batch_divisor(flags: Flags) -> int:
    """A batch has a score for each row and class, so many classes call for fewer rows."""
    return min(int(flags.get("oaa", 1)) // 32 + 1, 256)


def text_reader(flags: Flags, threads: int) -> TextReader:
    return TextReader(text_options(flags), threads, CHUNK_BYTES // batch_divisor(flags))
