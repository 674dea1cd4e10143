"""What the estimators of a series share: their forms of input, their times and their forecasts."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict
from itertools import islice
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamlearn.errors import NotFittedError, SettingsError, not_fitted
from streamlearn.io.block import Floats
from streamlearn.io.memory.forms import first_or_only, is_cursor, is_files
from streamlearn.io.memory.labels import require_same_order
from streamlearn.io.model_file import ModelFile
from streamlearn.io.options import ReadOptions
from streamlearn.models.base.estimator import Estimator
from streamlearn.models.forecasting.future import FutureRegressors
from streamlearn.models.forecasting.inputs import as_regressors, as_series, dates_of
from streamlearn.models.forecasting.series import TableSeries
from streamlearn.models.forecasting.table import DatedValues, SeriesReader
from streamlearn.models.forecasting.timeline import Timeline
from streamlearn.parameters import Integer, Real, as_names

HORIZON = Integer(1, 1_000_000)
LEVEL = Real(0, math.nextafter(1, 0), above=True)
LEVEL.description = "between 0 and 1, such as 0.95"


class _Arrays(NamedTuple):
    mean: Floats
    lower: Floats
    upper: Floats
    standard_error: Floats


class Forecast(_Arrays):
    """Forecasts and their prediction intervals. It unpacks as the first four of these.

    Attributes
    ----------
    mean : ndarray of shape (horizon,)
        The forecast of each step ahead.
    lower, upper : ndarray of shape (horizon,)
        The ends of each interval.
    standard_error : ndarray of shape (horizon,)
        The standard deviation of each forecast's error.
    time : ndarray of shape (horizon,) or None
        The time of each step, if the series had times. Those with a zone are `datetime` objects.
    """

    timeline: Timeline | None = None

    @property
    def time(self) -> NDArray[Any] | None:
        return self.timeline.times(np.arange(1, len(self.mean) + 1)) if self.timeline else None

    def to_pandas(self) -> Any:
        """Make a table of the forecasts.

        Returns
        -------
        pandas.DataFrame
            A column for each array. The index is the times, or else the steps ahead from 1.
        """
        import pandas as pd

        steps = pd.RangeIndex(1, len(self.mean) + 1, name="step")
        index = pd.Index(self.time, name="time") if self.timeline else steps
        return pd.DataFrame(self._asdict(), index)


class SeriesEstimator(Estimator):
    """The base of the estimators of one series.

    Attributes
    ----------
    n_seen_ : int
        The number of values that it has learnt. Gaps count.
    """

    learner_class: ClassVar[Any]
    buffer_size: int
    learner: Any
    timeline: Timeline | None
    first_time: float | None  # of a series of one row, which shows no step yet

    def __new__(cls, *args: Any, **params: Any) -> Self:
        self = super().__new__(cls)
        self.learner = self.timeline = self.first_time = None
        return self

    def fit_values(self, pieces: Iterator[Any], X: Any) -> None:
        """Fit a new model to values that come in pieces. With `X`, there is one piece."""
        raise NotImplementedError

    def learn_values(self, y: Any, X: Any) -> None:
        """Learn the next values, whatever their dates."""
        raise NotImplementedError

    def end_of_table(self) -> None:
        """Hear that all of a table's rows have been learnt."""

    def forecast_values(self, x: Floats, level: float) -> Forecast:
        """Forecast a step for each row of regressors."""
        raise NotImplementedError

    @property
    def is_empty(self) -> bool:
        """Whether it has no value to forecast from."""
        raise NotImplementedError

    @property
    def season_length(self) -> int:
        """The steps in its main season, or 1."""
        raise NotImplementedError

    def title(self) -> str:
        """Describe the fitted model in a few words."""
        raise NotImplementedError

    def summary(self) -> str:
        raise NotImplementedError

    def results(self) -> dict[str, Any]:
        """Return what `forecast --json` says of the fitted model."""
        raise NotImplementedError

    def fit(
        self,
        y: Any,
        X: Any = None,
        *,
        column: str | None = None,
        time: str | Literal[False] | None = None,
        regressors: Sequence[str] | None = None,
        blank_lines: str | None = None,
        **reading: Any,
    ) -> Self:
        """Learn a series afresh.

        Parameters
        ----------
        y : array-like, iterator, data frame or path
            The values, oldest first, or a table that holds them. NaN and None are gaps. The dates
            of a table or of a pandas index order the values, show the gaps and suggest seasons.
        X : array-like of shape (n_values, n_regressors), optional
            Regressors. Those in a data frame or in dicts are matched by name. If they and `y` have
            an index of dates, their rows are matched by date.
        column : str, optional
            The table's column of values, if it has several columns of numbers.
        time : str or False, optional
            The table's column of times, or False to take the rows as they come.
        regressors : list of str, optional
            The table's columns of regressors.
        blank_lines : {"gap", "skip"}, optional
            What a blank line means in a file of one column.
        **reading
            How to read the table, as for `streamlearn.read`.

        Returns
        -------
        self
        """
        options = ReadOptions.for_call(self.fit, reading)
        new = type(self)(**self.get_params())
        new.checked_params()
        if _is_table(y, X, column):
            names = as_names(regressors)
            new = new._with_rows(SeriesReader.open(y, options, column, time, names, blank_lines))
        elif reading or column or time or regressors or blank_lines:
            raise SettingsError("fit takes either values and X, or a table and options to read it")
        elif time is None and (dates := dates_of(y)) is not None:
            new = new._with_rows(DatedValues(y, dates, X, None))
        else:
            new.fit_values(_pieces(y, X), X)
        return self._become(new)

    def _with_rows(self, reader: SeriesReader | DatedValues, is_fit: bool = True) -> Self:
        """Return the model after a reader's rows: a new one, if this has learnt nothing."""
        series = TableSeries(self, reader.layout)
        for rows, _, _ in reader:
            series.add(rows, is_fit)
        series.finish(is_fit)
        return series.model  # type: ignore[return-value]

    def _become(self, other: Self) -> Self:
        with self.lock.turn:
            vars(self).update(vars(other))
        return self

    def partial_fit(
        self,
        y: Any,
        X: Any = None,
        *,
        column: str | None = None,
        time: str | Literal[False] | None = None,
    ) -> Self:
        """Learn the next values. How they are split into calls makes no difference.

        Parameters
        ----------
        y : array-like of shape (n_values,), data frame or path
            The next values. NaN and None are gaps. Their dates are used as in `fit`, unless the
            model began without dates.
        X : array-like of shape (n_values, n_regressors), optional
            Their regressors.
        column, time : str, optional
            The columns of a table, as for `fit`.

        Returns
        -------
        self
        """
        with self.lock.turn:
            if self.n_seen_ and not self.timeline and self.first_time is None:
                time = time or False
            names = self.regressor_names if self.learner else None
            if _is_table(y, X, column):
                reader = SeriesReader.open(y, ReadOptions(), column, time, names or [], None)
                # A bad row may come after others have been learnt, so a copy learns them.
                return self._become(deepcopy(self)._with_rows(reader, is_fit=False))
            if column or time:
                raise SettingsError("column and time name the columns of a table, and y is none")
            if time is None and (dates := dates_of(y)) is not None:
                return self._become(self._with_rows(DatedValues(y, dates, X, names), is_fit=False))
        for piece in _pieces(y, X):
            with self.lock.turn:
                self.learn_values(piece, X)
        return self

    def learn_one(self, value: float | None, x: Any = None) -> None:
        """Learn the next value.

        Parameters
        ----------
        value : float or None
            The value. NaN and None are gaps.
        x : dict or sequence, optional
            Its regressors.

        Returns
        -------
        None
        """
        with self.lock.turn:
            self.learn_values([value], x)

    def checked_values(self, y: Any, X: Any, learner: Any) -> tuple[Floats, Floats, list[str]]:
        """Return the values, their regressors and the names of those, which `learner` may fix."""
        require_same_order(y, "y", X=X)
        values = as_series(y)
        return values, *as_regressors(X, len(values), learner.names if learner else None)

    def forecast(self, horizon: int = 1, X: Any = None, *, level: float = 0.95) -> Forecast:
        """Forecast the next values.

        Parameters
        ----------
        horizon : int, default=1
            The number of steps ahead.
        X : array-like of shape (horizon, n_regressors), optional
            The regressors of those steps, if the model has any. If the series had dates, those in
            a table's index or in one of its columns choose the rows.
        level : float, default=0.95
            The probability with which each interval holds its value.

        Returns
        -------
        Forecast
        """
        check_horizon(horizon, level)
        with self.lock.turn:
            if self.is_empty:
                raise self.not_fitted_error()
            timeline = self.current_timeline()
            forecast = self.forecast_values(self._future_regressors(X, horizon, timeline), level)
            forecast.timeline = timeline
        return forecast

    def _future_regressors(self, X: Any, horizon: int, timeline: Timeline | None) -> Floats:
        names = self.regressor_names
        has_dates = bool(timeline and names) and dates_of(X) is not None
        if has_dates or (names and hasattr(type(X), "columns") and _width(X) > len(names)):
            table = X if hasattr(type(X), "columns") else X.to_frame(names[0])
            if set(names) <= set(table.columns):
                reader = SeriesReader.open(table, ReadOptions(), False, None, names, None)
                return FutureRegressors(reader).for_series((), timeline, horizon)
        return as_regressors(X, horizon, names)[0]

    def predict_one(self, x: Any = None) -> float:
        """Forecast the next value.

        Parameters
        ----------
        x : dict or sequence, optional
            Its regressors.

        Returns
        -------
        float
            NaN if the model has no values yet.
        """
        return math.nan if self.is_empty else float(self.forecast(1, x).mean[0])

    def current_timeline(self) -> Timeline | None:
        """Return the timeline, moved on over any values that were learnt without their times."""
        return self.timeline and self.timeline.at_step(self.n_seen_)

    @property
    def regressor_names(self) -> list[str]:
        return self.learner.names if self.learner else []

    @property
    def n_seen_(self) -> int:
        with self.lock.turn:
            return self.learner.n_seen if self.learner else 0

    def not_fitted_error(self) -> NotFittedError:
        return not_fitted("this model has no values yet; call fit, partial_fit or learn_one")

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        if self.learner is None:
            return None, {}
        state, arrays = self.learner.state()
        times = None if self.first_time is None else {"lone_time": self.first_time}
        times = asdict(self.timeline) if self.timeline else times
        return {**state, "timeline": times, "arrays": list(arrays)}, arrays

    def set_state(self, state: Any, file: ModelFile, prefix: str = "") -> None:
        if state is not None:
            arrays = {name: np.array(file.read(prefix + name)) for name in state["arrays"]}
            self.learner = self.learner_class.restored(state, arrays)
            times = state["timeline"] or {}
            self.timeline = Timeline(**times) if "step" in times else None
            self.first_time = times.get("lone_time")


def check_horizon(horizon: int, level: float) -> None:
    HORIZON.check("horizon", horizon)
    LEVEL.check("level", level)


def _width(y: Any) -> int:
    """Return the number of columns of a table in memory, or 0 if it is none."""
    if hasattr(type(y), "collect_schema"):  # a Polars LazyFrame warns if asked for its columns
        return len(y.collect_schema())
    if isinstance(y, Mapping):
        return len(y)
    return len(y.columns) if hasattr(type(y), "columns") else 0


def _is_table(y: Any, X: Any, column: str | None) -> bool:
    """Whether `y` is read as the command reads a table, and is not just a column of values."""
    first = first_or_only(y)
    is_path = isinstance(first, str | os.PathLike) and (first is y or os.path.exists(first))
    is_table = is_path or is_files(y) or is_cursor(y) or _width(y) > (0 if column else 1)
    if is_table and X is not None:
        raise SettingsError("a table's regressors are its columns; name them in fit's regressors")
    return is_table


def _pieces(y: Any, X: Any) -> Iterator[Any]:
    """An iterator may be longer than memory, so it is taken a piece at a time."""
    if isinstance(y, Iterator) and X is None:
        return iter(lambda: list(islice(y, 1 << 16)), [])
    return iter([list(y) if isinstance(y, Iterator) else y])
