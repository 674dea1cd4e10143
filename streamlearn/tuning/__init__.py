"""Chooses a model's parameters by successive halving."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from streamlearn.atomic_write import StrPath
from streamlearn.errors import SettingsError
from streamlearn.io.options import ReadOptions
from streamlearn.models.base.predictors import Classifier, Regressor
from streamlearn.models.base.sources import SourceFactory
from streamlearn.training.job import Callbacks, Progress
from streamlearn.tuning.search import search
from streamlearn.tuning.successive_halving import Trial


class Tuning(NamedTuple):
    """The result of `tune`.

    Attributes
    ----------
    model : estimator
        A new model with the best parameters, fitted to all the rows.
    changes : dict
        The parameters in which it differs from the model that was given.
    trials : list of Trial
        The leaderboard, the best first.
    """

    model: Any
    changes: dict[str, Any]
    trials: list[Trial]


def tune(
    model: Classifier | Regressor,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
    trials: int | None = None,
    folds: int | None = None,
    label: str | None = None,
    weight: str | None = None,
    positive: Any = None,
    valid: Any = None,
    time: str | Literal[False] | None = None,
    group: str | None = None,
    temp_dir: StrPath | None = None,
    progress: Callable[[Progress], object] | None = None,
    **reading: Any,
) -> Tuning:
    """Find better parameters for a model, and fit a clone of it with them.

    The model's own parameters stay, unless others beat them on held-out rows by two standard
    errors.

    Parameters
    ----------
    model : classifier or regressor
        Any of streamlearn's. It is not changed.
    X : table
        Rows in any form that `fit` takes, except a stream, which can be read only once.
    y : array-like of shape (n_rows,), optional
        The labels, unless they are a column of X.
    sample_weight : array-like of shape (n_rows,), optional
        Each row's importance, unless that is a column of X.
    grid : dict, optional
        A list of values for each of some parameters. Every combination is tried. Without it, the
        search covers parameters that the model leaves at their defaults.
    trials : int, default=32
        The most settings to try, without a grid.
    folds : int, optional
        The folds of cross-validation. By default 5 up to 10,000 rows, and one holdout beyond.
    label, weight : str, optional
        The columns of X that hold the labels and the weights.
    positive : label, optional
        As for `fit`.
    valid : table or (X, y), optional
        Rows to test on, in place of folds.
    time, group : str, optional
        As for `fit`. Rows that are split by time are tested on the latest fifth.
    temp_dir : path, optional
        The folder for temporary files.
    progress : callable, optional
        Is called with a `Progress` from time to time.
    **reading
        How to read files, as for `fit`.

    Returns
    -------
    Tuning
        The fitted model, its changed parameters, and the leaderboard.

    Examples
    --------
    >>> from streamlearn import LinearClassifier
    >>> best = tune(LinearClassifier(), "examples/customers.csv", label="left", trials=8)
    >>> best.model.classes_.tolist()
    ['no', 'yes']
    """
    if not isinstance(model, Classifier | Regressor):
        raise SettingsError("tune takes a classifier or a regressor, and then the data")
    params, defaults = model.get_params(), model.default_params()
    new = type(model)(**params)
    sources = SourceFactory(new, label, weight, ReadOptions.for_call(tune, reading))
    source, tests = sources.source(X, y, sample_weight), sources.validation(valid)
    job = sources.job(valid=tests, temp_dir=temp_dir, callbacks=Callbacks(progress))
    job = job._replace(time=time, group=group, positive=positive)
    fixed = [name for name, value in params.items() if repr(value) != repr(defaults[name])]
    found, summary = search(new, source, job, grid, trials, folds, fixed)
    new.summary_ = summary
    return Tuning(new, found.changes, found.trials)
