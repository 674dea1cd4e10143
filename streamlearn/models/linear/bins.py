"""Decides from the sample whether a linear model's numbers are binned too."""

import math

from streamlearn.features.curvature import is_straight
from streamlearn.features.hashing import HashingEncoder
from streamlearn.features.targets import Classes, Numeric, Target
from streamlearn.io.source import Source
from streamlearn.models.linear.learner import LinearLearner
from streamlearn.models.linear.settings import EXACT, FEWEST_BITS
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.training.job import Job
from streamlearn.training.learner import Schedule, Setup
from streamlearn.training.loop import train
from streamlearn.training.split_choice import splitter_for

BINS_MUST_GAIN = 0.03  # of held-out error, since bins cannot extrapolate
MOST_SOLVED_TRIAL_ROWS = 5_000  # a larger sample may stand for data too large to solve


def with_bins_if_useful(
    binned: HashingEncoder, target: Target, settings: Settings, setup: Setup
) -> HashingEncoder:
    """Return the encoder, or one without its bins, unless the user has made that choice."""
    if setup.params["bins"] is not None or not any(c.coarse or c.fine for c in binned.codings):
        return binned
    if isinstance(target, Numeric):
        return _with_bins_if_better(binned, target, settings, setup)
    assert isinstance(target, Classes)
    return _with_bins_if_curved(binned, target, setup)


def _with_bins_if_curved(binned: HashingEncoder, classes: Classes, setup: Setup) -> HashingEncoder:
    """Held-out loss would be unfair to bins, which pay only with more rows than a sample has."""
    if binned.crosses:  # which may need bins where no single column shows it
        return binned
    plain = binned.without_bins()
    settings = Settings(FEWEST_BITS, loss="logistic", softmax=True, detects_change=True)
    trial = LinearLearner(plain, classes, {}, settings)
    trial.horizon = 0
    seed = setup.params["seed"]
    return plain if is_straight(setup.sample, binned, classes, trial.learn, seed) else binned


def _with_bins_if_better(
    binned: HashingEncoder, target: Numeric, settings: Settings, setup: Setup
) -> HashingEncoder:
    if setup.params.get("optimizer") in EXACT:
        settings = settings._replace(adaptive=True, normalized=True, invariant=True)
    splitter = splitter_for(setup.source, binned.schema, setup.job, setup.params["seed"])
    job = Job(temp_dir=setup.job.temp_dir, splitter=splitter)
    plain, errors = binned.without_bins(), []
    for encoder in binned, plain:
        trial = LinearLearner(encoder, target.blank(), {}, settings)
        solver = trial.solver(job) if len(setup.sample) <= MOST_SOLVED_TRIAL_ROWS else None
        schedule = Schedule(seed=setup.params["seed"], only_testing=True, solver=solver)
        metrics = train(trial, Source(setup.sample), schedule, job).figures
        errors.append(metrics.get("pinball_loss", metrics["rmse"]) if metrics else math.nan)
    return binned if errors[0] < (1 - BINS_MUST_GAIN) * errors[1] - 1e-3 * target.scale else plain
