"""From a linear model's parameters and a source to its state: all the defaults are chosen here."""

import math
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np

from streamlearn._core.encoder import MAX_NGRAMS
from streamlearn._core.linear import table_bytes
from streamlearn.errors import DataError, SettingsError
from streamlearn.features.curvature import is_straight
from streamlearn.features.hashing import HashingEncoder, centre_and_scale, fit_encoder
from streamlearn.features.inference import infer_schema
from streamlearn.features.targets import Classes, label_of, sampled_classes, usual_weight, weighty
from streamlearn.io.batch_arrays import hashes_of
from streamlearn.io.memory.labels import class_name
from streamlearn.io.schema import Sample
from streamlearn.io.source import Source
from streamlearn.models.base.columns import KINDS, as_names, declared_kinds
from streamlearn.models.linear import kernel as rbf
from streamlearn.models.linear.sgd.engine import Settings
from streamlearn.models.linear.sgd.parallel import MOST_LEARNERS, ParallelSGD
from streamlearn.models.linear.state import LinearState
from streamlearn.text import listed
from streamlearn.training.examples import Examples, Numeric, outputs_of
from streamlearn.training.job import Job, Summary
from streamlearn.training.learner import Schedule, Solver
from streamlearn.training.loop import train

Params = dict[str, Any]

FEWEST_BITS, MOST_BITS = 18, 22
SLOTS_PER_FEATURE = 32
ROOMY_BYTES = 256 << 20  # past this, fewer collisions are not worth the memory
BINS_MUST_GAIN = 0.03  # of held-out error, since bins cannot extrapolate
MOST_SOLVED_TRIAL_ROWS = 5_000  # a larger sample may stand for data too large to solve
FIXED_AT_FIRST = (*KINDS, "cross", "ngrams", "tfidf", "bins", "bits", "loss", "optimizer")
FIXED_AT_FIRST += ("encoding", "rank", "user", "item", *rbf.PARAMETERS)
EXACT, ENCODINGS = ("lbfgs", "newton"), ("auto", "plain")
OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adaptive": {"rate": 0.5},
    "sgd": {"rate": 0.5, "adaptive": False, "normalized": False, "invariant": False},
    "ftrl": {"rule": "ftrl", "alpha": 0.1, "beta": 1.0},
    "coin": {"rule": "coin", "alpha": 4.0, "beta": 1.0},
}
_POWERS_OF_THE_WEIGHT: dict[str, dict[str, float]] = {
    "adaptive": {"rate": -0.5, "l1": -0.5, "l2": -0.5},
    "sgd": {"rate": -0.5},
    "ftrl": {"beta": 1, "l1": 1, "l2": 1},
    "coin": {"alpha": 1, "beta": 1},
}
LOSSES = {True: ("logistic", "hinge"), False: ("squared", "quantile", "poisson")}


def check(params: Params, classify: bool) -> None:
    if params["encoding"] not in ENCODINGS:
        raise SettingsError(
            f"encoding must be auto or plain, not {params['encoding']!r}; "
            "a file's character set is given by --charset"
        )
    for name, allowed in {"loss": LOSSES[classify], "optimizer": (*OPTIMIZERS, *EXACT)}.items():
        if params[name] not in allowed:
            raise SettingsError(f"{name} must be one of {', '.join(allowed)}, not {params[name]!r}")
    whole = {
        "passes": (1, 10**6),
        "ngrams": (1, MAX_NGRAMS),
        "seed": (0, 2**32 - 1),
        "bits": (1, 31),
        "learners": (1, MOST_LEARNERS),
    }
    for name, (least, most) in whole.items():
        value = params[name]
        if value is not None and not (isinstance(value, Integral) and least <= int(value) <= most):
            raise SettingsError(f"{name} must be a whole number from {least} to {most:,}")
    for name, most in {"learning_rate": 10**6, "negative_rate": 1, "quantile": 1}.items():
        if params.get(name) is not None and not 0 < params[name] <= most:
            raise SettingsError(f"{name} must be above 0 and at most {most:,.0f}")
    if (half_life := params["half_life"]) is not None:
        if not (isinstance(half_life, Real) and float(half_life) >= 1):
            raise SettingsError(f"half_life must be 1 row or more, not {half_life!r}")
        if params["optimizer"] != "adaptive":
            raise SettingsError("half_life needs the adaptive optimizer, which is the default")
    if params.get("quantile", 0.5) != 0.5 and params["loss"] != "quantile":
        raise SettingsError("quantile needs the loss to be quantile")
    weights = params.get("class_weight")
    if weights not in (None, "balanced") and not (
        isinstance(weights, dict) and all(0 <= weight <= 1e9 for weight in weights.values())
    ):
        raise SettingsError("class_weight must be balanced, or a weight of 0 or more by class")
    rbf.check(params, params["optimizer"] in EXACT)
    _check_exact(params)
    settings_for(params).check()


def _check_exact(params: Params) -> None:
    optimizer, penalties = params["optimizer"], [params["l1"], params["l2"] or 0]
    for penalty in penalties:
        if not (0 <= float(penalty) <= 1e18 if isinstance(penalty, Real) else penalty == "cv"):
            raise SettingsError(f"l1 and l2 must be from 0 to 1e+18, or cv, not {penalty!r}")
    if penalties.count("cv") > (optimizer == "lbfgs"):
        raise SettingsError("cv needs --optimizer lbfgs, and chooses either l1 or l2")
    if is_plain(params) and params["bins"]:
        raise SettingsError("the plain encoding has no bins")
    if optimizer not in EXACT:
        return
    if params["loss"] in ("hinge", "quantile"):
        raise SettingsError(f"{optimizer} needs a smooth loss: logistic, squared or poisson")
    if params["learners"] != 1:
        raise SettingsError(f"{optimizer} uses every thread already, so leave out learners")
    if params["learning_rate"] is not None:
        raise SettingsError(f"{optimizer} has no learning rate")
    reweighs = params.get("class_weight") or params.get("negative_rate", 1) < 1
    if optimizer == "newton" and (any(penalties) or reweighs or params["passes"]):
        raise SettingsError(
            "newton's standard errors do not hold with l1, l2, class_weight, negative_rate or "
            "a limit on passes; use --optimizer lbfgs --encoding plain"
        )


def is_plain(params: Params) -> bool:
    return bool(params["encoding"] == "plain" or params["optimizer"] == "newton")


def settings_for(params: Params, weight_unit: float = 1) -> Settings:
    """Those that the parameters give. A row whose weight is `weight_unit` counts as one row."""
    if params["optimizer"] in EXACT:  # which need no state beside the weights
        return settings_for(params | {"optimizer": "sgd", "l1": 0.0, "l2": 0.0}, weight_unit)
    chosen = dict(OPTIMIZERS[params["optimizer"]])
    if params["learning_rate"] is not None:
        chosen["rate" if "rate" in chosen else "alpha"] = params["learning_rate"]
    if params["loss"] in ("logistic", "poisson"):
        chosen |= {"low": -50, "high": 50}
    tau = params.get("quantile", 0.5)
    chosen |= {"l1": params["l1"], "l2": params["l2"] or 0.0}
    if params["half_life"] is not None:
        chosen["half_life"] = float(params["half_life"])
    elif params["optimizer"] == "adaptive":
        chosen["detects_change"] = True
    if weight_unit != 1:  # each setting is scaled as the sums that it stands beside are
        powers = _POWERS_OF_THE_WEIGHT[params["optimizer"]]
        chosen |= {name: chosen[name] * weight_unit**power for name, power in powers.items()}
    return Settings(loss=params["loss"], tau=tau, weight_unit=weight_unit, **chosen)


def _weight_unit(sample: Sample, column: str | None) -> float:
    """Weights near 1 may be counts, so they stay as they are."""
    usual = usual_weight(sample, column)
    return 1.0 if 0.1 <= usual <= 10 else min(max(usual, 1e-12), 1e12)


def new_state(params: Params, classify: bool, source: Source, job: Job) -> LinearState:
    sample = source.sample()
    label = label_of(sample, job.label)
    kinds = declared_kinds(params)
    schema = infer_schema(sample, label, job.weight, kinds)
    sample = weighty(sample, schema.weight)
    schema.require_inputs(source.name)
    target = (
        sampled_classes(sample, label, source.name)
        if classify
        else _quantity(sample, label, params)
    )
    tfidf = params["tfidf"] and not is_plain(params)
    has_kernel = bool(params.get("kernel"))  # it needs numbers tamed as for bins, but no bins
    options = {"ngrams": params["ngrams"], "tfidf": tfidf, "clip": classify or has_kernel}
    bins = (params["bins"] is not False or has_kernel) and not is_plain(params)
    encoding = fit_encoder(sample, schema, as_names(params["cross"]), bins=bins, **options)
    encoding = encoding.plain() if is_plain(params) else encoding
    kernel = None
    if has_kernel:
        points = rbf.Points.sampled(sample, encoding := encoding.without_bins(), params["seed"])
        kernel = points.kernel(params["gamma"], params["landmarks"])
    bits = params["bits"] or _bits(sample, encoding, source.is_stream)
    outputs = outputs_of(target)
    while (
        not params["bits"]
        and bits > FEWEST_BITS
        and table_bytes(1 << bits, outputs, 3) > ROOMY_BYTES
    ):
        bits -= 1
    settings = settings_for(params, _weight_unit(sample, schema.weight))
    settings = settings._replace(bits=int(bits), terms=encoding.terms)
    may_drop_bins = params["bins"] is None and any(c.coarse or c.fine for c in encoding.codings)
    if may_drop_bins and isinstance(target, Classes):
        encoding = _with_bins_if_curved(encoding, target, sample, params["seed"])
    elif may_drop_bins:
        rule: Params = {"adaptive": True, "normalized": True, "invariant": True}
        trial = settings._replace(**rule) if params["optimizer"] in EXACT else settings
        encoding = _with_bins_if_better(encoding, target, trial, sample, params["seed"], job)
    return LinearState(encoding, target, settings, params["bits"] is not None, kernel=kernel)


def _quantity(sample: Sample, label: str, params: Params) -> Numeric:
    values = sample.numbers(label)
    values = values[np.isfinite(values)]
    centre, scale = centre_and_scale(values) if len(values) else (0.0, 1.0)
    if params["loss"] == "poisson":
        return Numeric(0.0, centre if centre > 0 else 1.0, is_count=True)
    return Numeric(centre, scale)


def _bits(sample: Sample, encoding: HashingEncoder, is_stream: bool) -> int:
    """Enough for the sample's features to collide rarely, and for many more to come."""
    if encoding.crosses or (
        is_stream and len(encoding.schema.names("numeric")) < len(encoding.codings)
    ):
        return MOST_BITS
    seen = np.zeros(1 << MOST_BITS, bool)
    for block in sample.blocks:
        seen[hashes_of(encoding.encode(block)) % len(seen)] = True
    bits = math.ceil(math.log2(SLOTS_PER_FEATURE * (np.count_nonzero(seen) + 1)))
    return min(max(bits, FEWEST_BITS), MOST_BITS)


def _with_bins_if_curved(
    binned: HashingEncoder, classes: Classes, sample: Sample, seed: int
) -> HashingEncoder:
    """Held-out loss would be unfair to bins, which pay only with more rows than a sample has."""
    if binned.crosses:  # which may need bins where no single column shows it
        return binned
    plain = binned.without_bins()
    trial = LinearState(plain, classes, Settings(FEWEST_BITS, loss="logistic", detects_change=True))
    trial.horizon = 0
    return plain if is_straight(sample, binned, classes, trial.learn, seed) else binned


def _with_bins_if_better(
    binned: HashingEncoder, target: Any, settings: Settings, sample: Sample, seed: int, job: Job
) -> HashingEncoder:
    errors = []
    for encoding in binned, (plain := binned.without_bins()):
        state = LinearState(encoding, target, settings)
        examples = Examples(Source(sample), encoding, target)
        solver = solver_for(state, job) if len(sample) <= MOST_SOLVED_TRIAL_ROWS else None
        schedule = Schedule(seed=seed, only_testing=True, solver=solver)
        figures = train(state, examples, None, schedule, Job(temp_dir=job.temp_dir)).figures
        errors.append(figures["rmse"] if figures else math.nan)
    return binned if errors[0] < (1 - BINS_MUST_GAIN) * errors[1] - 1e-3 * target.scale else plain


def solver_for(state: LinearState, job: Job) -> Solver | None:
    """Only for the default rule on squared loss: other rules and penalties are the user's wish."""
    chosen = state.settings
    is_default = chosen.rule == "gradient" and chosen.normalized and not (chosen.l1 or chosen.l2)
    if chosen.loss != "squared" or not is_default or chosen.factors or not state.is_linear:
        return None
    from streamlearn.models.linear.solvers.ridge import Ridge

    return Ridge(state, job.temp_dir)


def resume(state: LinearState, params: Params, first_params: Params, job: Job) -> None:
    """Take on the parameters that can change in a trained model."""
    for name in FIXED_AT_FIRST:
        if params.get(name) != first_params.get(name):
            raise SettingsError(f"{name} cannot change in a model that is resumed")
    old = state.encoding
    schema = replace(
        old.schema, label=job.label or old.schema.label, weight=job.weight or old.schema.weight
    )
    state.encoding = old.with_schema(schema)
    new = settings_for(params, state.settings.weight_unit)
    changes = {
        name: getattr(new, name) for name in ("l1", "l2", "tau", "detects_change", "half_life")
    }
    if params["learning_rate"] != first_params["learning_rate"]:
        changes |= {"rate": new.rate, "alpha": new.alpha}
    state.configure(state.settings._replace(**changes))


def fit(state: LinearState, params: Params, source: Source, job: Job) -> Summary:
    schedule = replace(_schedule(state, params, source, job), solver=solver_for(state, job))
    encoding, target = state.encoding, state.target
    thinned = weigh_classes(state, params, source)
    see = state.see if params["names"] else None
    examples = Examples(
        source,
        encoding,
        target,
        thinned=thinned,
        seed=schedule.seed,
        see=see,
        sums=state.label_sums,
    )
    valid = Examples(job.valid, encoding, target, frozen=True) if job.valid else None
    job.callbacks.started(encoding.schema)
    if params["optimizer"] in EXACT:
        from streamlearn.models.linear.solvers import fit as exact

        encoded = {"encoding": "plain"} if is_plain(params) else {}
        return exact.fit(state, params | encoded, examples, valid, job)
    is_new = not (before := state.rows_learnt)
    if not schedule.in_parallel:
        state.kernel_threads = source.threads
    # Shuffled rows can show no change among themselves, but can against what a model knew.
    is_online = schedule.passes == 1 and not (schedule.in_parallel or (schedule.shuffle and is_new))
    if is_online:
        state.horizon = len(source.sample()) if schedule.shuffle else 0
    try:
        summary = train(state, examples, valid, schedule, job)
    finally:
        state.kernel_threads, state.horizon = 1, math.inf
    if state.is_linear and not is_online:  # a solver, or other threads, may have set the weights
        state.ready_engine().learner.fill_cycles()
    mark_first_pass(state, before + summary.rows)
    if isinstance(target, Classes) and len(target) < 2 and is_new and not source.is_stream:
        state.forget()
        raise DataError(
            f"{source.name}: every label is {listed(target.names)}, "
            "and with one class there is nothing to learn"
        )
    return summary


def weigh_classes(state: LinearState, params: Params, source: Source) -> tuple[int, float] | None:
    """Set the classes' weights. Returns the class to thin, if any, and the share of it to learn."""
    encoding, target = state.encoding, state.target
    thinned = None
    if isinstance(target, Classes):
        state.class_weight = class_weights(params["class_weight"], target, source)
        if params["negative_rate"] < 1:
            counts = source.sample().counts(encoding.schema.label or "")
            common = class_name(max(counts, key=counts.__getitem__, default=""))
            target.add([common] * bool(counts), source.name)
            thinned = (target.names.index(common), params["negative_rate"]) if counts else None
    return thinned


def mark_first_pass(state: LinearState, last_row: int) -> None:
    """Tell the curve where the rows began to repeat, if they did."""
    if state.rows_learnt > last_row and not state.curve.repeats_after:
        state.curve.repeats_after = last_row


def _schedule(state: LinearState, params: Params, source: Source, job: Job) -> Schedule:
    passes, shuffle = params["passes"], params["shuffle"]
    if job.callbacks.wants_predictions and (shuffle or passes not in (None, 1)):
        raise SettingsError("--predictions means one pass in order, so it cannot shuffle or repeat")
    if job.callbacks.wants_predictions:
        passes, shuffle = 1, False
    has_order = source.is_stream or params["half_life"] is not None
    # More passes over a resumed model's new rows would crowd out what it had learnt.
    if passes is None and (state.rows_learnt or (has_order and not shuffle)):
        passes = 1
    if shuffle is None:
        shuffle = not (has_order and passes == 1)
    schedule = Schedule(
        passes, bool(shuffle), int(params["seed"]), added_row_bytes=state.added_row_bytes
    )
    if params["learners"] == 1:
        return schedule
    if params["half_life"] is not None:
        raise SettingsError("half_life needs the rows in order, so learners cannot share them out")
    if job.callbacks.wants_predictions or (source.is_stream and passes == 1 and not shuffle):
        raise SettingsError(
            "learners share out rows that are kept, so they cannot follow a stream or write "
            "--predictions; to keep a stream's rows, pass --shuffle"
        )
    return replace(
        schedule, in_parallel=partial(state.learn_in_parallel, ParallelSGD(params["learners"]))
    )


def class_weights(given: Any, classes: Classes, source: Source) -> dict[str, float] | str | None:
    if not isinstance(given, dict):
        return None if given is None else "balanced"
    weights = {class_name(label): float(weight) for label, weight in given.items()}
    if (unknown := weights.keys() - set(classes.names)) and not source.is_stream:
        raise SettingsError(
            f"class_weight names {listed(sorted(unknown))}, "
            f"but the classes are {listed(classes.names)}"
        )
    return weights
