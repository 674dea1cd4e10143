"""The parameters of `NaiveBayes`, checked."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

from streamlearn._core.encoder import MAX_NGRAMS
from streamlearn.errors import SettingsError
from streamlearn.io.memory.labels import class_name

LIKELIHOODS = ("auto", "gaussian", "multinomial", "bernoulli", "complement", "categorical")
RANGES = {
    "alpha": (Real, 1e-10, 1e10),
    "var_smoothing": (Real, 0, 1e10),
    "half_life": (Real, 1, 1e15),
    "ngrams": (Integral, 1, MAX_NGRAMS),
    "memory_mb": (Real, 1, 16_384),
}


class Settings(NamedTuple):
    """Those that can change in a model that has learnt."""

    alpha: float
    var_smoothing: float
    growth: float  # of each row's weight over that of the row before
    prior: dict[str, float] | str | None
    most_bytes: int
    names: bool


def checked(params: Mapping[str, Any]) -> Settings:
    if params["likelihood"] not in LIKELIHOODS:
        choices = ", ".join(LIKELIHOODS)
        raise SettingsError(f"likelihood must be one of {choices}, not {params['likelihood']!r}")
    for name, (kind, least, most) in RANGES.items():
        value: Any = params[name]
        if not (isinstance(value, kind) and least <= params[name] <= most) and (
            value is not None or name != "half_life"
        ):
            number = "a whole number" if kind is Integral else "a number"
            raise SettingsError(
                f"{name} must be {number} from {least:g} to {most:g}, not {value!r}"
            )
    half_life = params["half_life"]
    return Settings(
        float(params["alpha"]),
        float(params["var_smoothing"]),
        2 ** (1 / float(half_life)) if half_life else 1.0,
        _prior(params["class_prior"], params["likelihood"]),
        int(params["memory_mb"] * 2**20),
        bool(params.get("names", True)),
    )


def _prior(given: Any, likelihood: str) -> dict[str, float] | str | None:
    if given is None:
        # The complement's scores already favour the larger classes.
        return "uniform" if likelihood == "complement" else None
    if isinstance(given, str) and given == "uniform":
        return given
    if isinstance(given, dict) and all(
        isinstance(share, Real) and 0 < float(share) < 1e100 for share in given.values()
    ):
        return {class_name(label): float(share) for label, share in given.items()}
    raise SettingsError("class_prior must be uniform, or a share above 0 for each class")
