"""The settings to try for a linear model. Their ranges depend on the optimizer and the data."""

import itertools
import operator
from collections.abc import Iterator

from streamlearn._core.records import uniform
from streamlearn.errors import SettingsError
from streamlearn.messages import option
from streamlearn.models.linear.estimator import LinearModel
from streamlearn.models.linear.rbf import LEAST_GAMMA, MOST_GAMMA
from streamlearn.models.linear.settings import OPTIMIZERS
from streamlearn.training.learner import Params
from streamlearn.tuning.candidates import MOST_SETTINGS

# These leave the encoding of the rows as it is, or only add to it.
TUNABLE = ("optimizer", "learning_rate", "l1", "l2", "loss", "bits", "cross", "gamma", "landmarks")
_OPTIMIZER = LinearModel.parameters["optimizer"]
ONLINE = (_OPTIMIZER.default, *_OPTIMIZER.search)
OTHER_LOSS = {"logistic": "hinge", "squared": "quantile"}
GAMMA_FACTORS = (2, 1 / 2, 4, 1 / 4, 8, 1 / 10, 20)
# Powers of ten. FTRL and coin betting weigh a penalty against all rows, the others against each.
_RATES: dict[str, tuple[float, float]] = {
    "adaptive": (-1.5, 0.7),
    "ftrl": (-2, 0.3),
    "coin": (0, 1.5),
    "sgd": (-2, 0.5),
}
_PENALTIES: dict[str, dict[str, tuple[float, float]]] = {
    "adaptive": {"l1": (-8, -5.5), "l2": (-7.5, -4)},
    "sgd": {"l1": (-8, -5.5), "l2": (-7.5, -4)},
    "ftrl": {"l1": (-1.5, 1), "l2": (-0.5, 2)},
    "coin": {"l1": (-2, 0), "l2": (-1, 1)},
}


def check_tunable(params: Params, changes: Params) -> None:
    """Raise if a candidate cannot learn side by side with the others, on rows encoded once."""
    for name in changes:
        if name not in TUNABLE:
            raise SettingsError(
                f"a linear model's grid cannot vary {name!r}; choose from {', '.join(TUNABLE)}"
            )
    tried = params | changes
    if tried["optimizer"] not in ONLINE:
        raise SettingsError(f"tune compares {', '.join(ONLINE)}, not {tried['optimizer']!r}")
    if "cv" in (tried["l1"], tried["l2"]):
        lbfgs = option("optimizer", "lbfgs")
        raise SettingsError(f"tune chooses penalties itself; cv is for training with {lbfgs}")


def around_defaults(
    base: Params, fixed: set[str], crosses: list[str], gamma: float | None = None
) -> Iterator[Params]:
    """Yield the most promising changes, and then random ones. None changes what is `fixed`.

    `gamma` is that of the model's kernel, if it has one.
    """
    if fixed & {"learning_rate", "l1", "l2"}:  # which mean other things to another optimizer
        fixed = fixed | {"optimizer"}
    optimizers = [base["optimizer"]] if "optimizer" in fixed else list(ONLINE)
    likely: list[Params] = [{"cross": [cross]} for cross in crosses]
    likely += [{"cross": crosses}] if crosses else []
    gammas = [float(f"{gamma * factor:.2g}") for factor in GAMMA_FACTORS] if gamma else []
    widths = [{"gamma": each} for each in gammas if LEAST_GAMMA <= each <= MOST_GAMMA]
    likely += widths
    for factor in 1, 0.4, 2, 0.2, 4, 0.1:
        for name in optimizers[:2]:
            usual = OPTIMIZERS[name].get("rate") or OPTIMIZERS[name]["alpha"]
            rate = None if factor == 1 else _rounded(factor * usual)
            likely.append({"optimizer": name, "learning_rate": rate})
    likely += [{"optimizer": name} for name in optimizers[2:]]
    likely += [{"loss": OTHER_LOSS.get(base["loss"], base["loss"])}]
    others = map(operator.or_, _random(optimizers, base["seed"]), itertools.cycle(widths or [{}]))
    for changes in itertools.chain(likely, others):
        yield {name: value for name, value in changes.items() if name not in fixed}


def _random(optimizers: list[str], seed: int) -> Iterator[Params]:
    turns = itertools.cycle(optimizers[:2] * 3 + optimizers[2:])
    for number, name in zip(range(20 * MOST_SETTINGS), turns, strict=False):
        ranges = {"learning_rate": _RATES[name], **_PENALTIES[name]}
        *draws, which = uniform(seed + 3, 4 * number, 4).tolist()
        changes: Params = {"optimizer": name}
        for (key, (low, high)), draw in zip(ranges.items(), draws, strict=True):
            changes[key] = _rounded(10 ** (low + draw * (high - low)))
        changes.pop("l1" if which < 0.5 else "l2" if which < 0.75 else "", None)
        yield changes


def _rounded(value: float) -> float:
    return float(f"{value:.1g}")
