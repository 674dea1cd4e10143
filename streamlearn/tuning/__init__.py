"""Choosing a linear model's settings by letting many learn side by side."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from streamlearn.errors import SettingsError
from streamlearn.files import StrPath
from streamlearn.io.options import ReadOptions
from streamlearn.models.base.sources import SourceFactory
from streamlearn.models.linear.estimator import LinearModel
from streamlearn.training.job import Callbacks, Progress
from streamlearn.tuning.search import Trial, search


class Tuning(NamedTuple):
    model: Any  # the winner, fitted to all rows
    changes: dict[str, Any]  # the parameters in which it differs from the model that was given
    trials: list[Trial]  # the leaderboard


def tune(
    model: LinearModel,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    grid: Mapping[str, Any] | None = None,
    trials: int | None = None,
    folds: int | None = None,
    label: str | None = None,
    weight: str | None = None,
    valid: Any = None,
    temp_dir: StrPath | None = None,
    progress: Callable[[Progress], object] | None = None,
    **reading: Any,
) -> Tuning:
    """Find better settings for a linear model, and fit a copy of it with them.

    The data is given as to `fit`. The model's own settings stay unless others beat them on
    held-out rows by more than chance explains.

    Parameters
    ----------
    grid : dict, optional
        Lists of values for optimizer, learning_rate, l1, l2, loss, bits or cross; with a kernel,
        also gamma or landmarks. Without it, the search covers those that the model leaves at their
        defaults, and finds crosses or the kernel's gamma.
    trials : int, default=32
        How many settings to try, without a grid.
    folds : int, optional
        Cross-validate. By default 5 folds up to 10,000 rows, and a held-out fifth beyond.

    Examples
    --------
    >>> from streamlearn import LinearClassifier
    >>> best = tune(LinearClassifier(), "examples/customers.csv", label="left", trials=8)
    >>> best.model.classes_.tolist()
    ['no', 'yes']
    """
    if not isinstance(model, LinearModel):
        raise SettingsError("tune takes a LinearClassifier or a LinearRegressor, and then the data")
    params, defaults = model.get_params(), model.default_params()
    new = type(model)(**params)
    sources = SourceFactory(new, label, weight, ReadOptions.for_call(tune, reading))
    source, tests = sources.source(X, y, sample_weight), sources.validation(valid)
    job = sources.job(valid=tests, temp_dir=temp_dir, callbacks=Callbacks(progress))
    fixed = [name for name, value in params.items() if repr(value) != repr(defaults[name])]
    found, summary = search(new, source, job, grid, trials, folds, fixed)
    new.summary_ = summary
    return Tuning(new, found.changes, found.trials)
