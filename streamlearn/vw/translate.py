"""From VW's flags, with VW's defaults, to the settings of the reader and the engine."""

import math

from streamlearn.data.vw_text import TextOptions
from streamlearn.errors import SettingsError
from streamlearn.models.sgd import Settings
from streamlearn.vw.flags import Flags

RULE_PARTS = ("adaptive", "normalized", "invariant")
TERM_FLAGS = ("quadratic", "cubic", "interactions")
_LOG_ODDS_LIMIT = 50.0


def engine_settings(flags: Flags) -> Settings:
    loss = flags.get("loss_function", "squared")
    if "quantile_tau" in flags and loss != "quantile":
        raise SettingsError("--quantile_tau needs --loss_function quantile")
    if flags.get("decay_learning_rate", 1) <= 0:
        raise SettingsError("--decay_learning_rate must be above 0")
    named = "sgd" in flags or any(part in flags for part in RULE_PARTS)
    adaptive, normalized, invariant = (part in flags or not named for part in RULE_PARTS)
    is_plain = not adaptive and not normalized
    low, high, fixed_range = _score_range(flags, loss)
    settings = Settings(
        bits=flags.get("bit_precision", 18),
        rule="ftrl" if "ftrl" in flags else "gradient",
        adaptive=adaptive,
        normalized=normalized,
        invariant=invariant,
        loss=loss,
        tau=flags.get("quantile_tau", 0.5),
        link=flags.get("link", "identity"),
        rate=flags.get("learning_rate", 0.5 if adaptive and normalized else 10.0),
        power_t=flags.get("power_t", 0.5),
        initial_t=flags.get("initial_t", float(is_plain)),
        l1=flags.get("l1", 0.0),
        l2=flags.get("l2", 0.0),
        alpha=flags.get("ftrl_alpha", 0.5),
        beta=flags.get("ftrl_beta", 1.0),
        initial_weight=flags.get("initial_weight", 0.0),
        low=low,
        high=high,
        fixed_range=fixed_range,
        constant="noconstant" not in flags,
        terms=tuple(term for name in TERM_FLAGS for term in flags.get(name, ())),
        permutations="permutations" in flags,
        duplicate_terms="leave_duplicate_interactions" in flags,
    )
    settings.check()
    if is_plain:  # so that the schedule (t0 / t)^power_t starts at the given rate
        settings = settings._replace(rate=settings.rate * settings.initial_t**settings.power_t)
    return settings


def _score_range(flags: Flags, loss: str) -> tuple[float, float, bool]:
    is_fixed = "min_prediction" in flags or "max_prediction" in flags
    limit = _LOG_ODDS_LIMIT if loss in ("logistic", "poisson") else math.inf if is_fixed else 0.0
    return flags.get("min_prediction", 0 - limit), flags.get("max_prediction", limit), is_fixed


def text_options(flags: Flags) -> TextOptions:
    loss = flags.get("loss_function")
    ignored = set("".join(flags.get("ignore", ())))
    if "keep" in flags:
        ignored = set(map(chr, range(256))) - set("".join(flags["keep"]))
    return TextOptions(
        training="testonly" not in flags,
        skip_bad_rows="skip_bad_rows" in flags,
        zero_is_negative=loss in ("logistic", "hinge") or "binary" in flags,
        min_label={"logistic": -1.0, "poisson": 0.0}.get(loss or "", -math.inf),
        max_label=1.0 if loss == "logistic" else math.inf,
        ignored="".join(sorted(ignored)),
    )
