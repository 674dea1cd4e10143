"""The models of many series, in one file."""

from typing import Any

from msgspec import convert

from streamlearn.io.model_file import ModelFile
from streamlearn.models.base.estimator import Estimator
from streamlearn.models.forecasting.base import SeriesEstimator
from streamlearn.registry import KINDS

MODELS = "forecaster", "arima"  # the kinds that it may hold


class Panel(Estimator):
    """What `forecast --by` saves.

    `models` maps the values of the `by` columns to a model of the kind `model`, and `settings` are
    the parameters for a series that is yet to come.
    """

    def __init__(self, by: list[str], settings: dict[str, Any], model: str = "arima") -> None:
        self.by = by
        self.settings = settings
        self.model = model
        self.models: dict[tuple[str, ...], SeriesEstimator] = {}

    def new_model(self, params: dict[str, Any]) -> SeriesEstimator:
        if self.model not in MODELS:
            raise ValueError(f"{self.model!r} is no model of a series")
        return KINDS[self.model].load()(**params)  # type: ignore[no-any-return]

    def get_state(self) -> tuple[Any, dict[str, Any]]:
        series = []
        arrays: dict[str, Any] = {}
        for index, (key, model) in enumerate(self.models.items()):
            state, own = model.get_state()
            series.append({"key": key, "params": model.get_params(), "state": state})
            arrays |= {f"{index}.{name}": array for name, array in own.items()}
        return series, arrays

    def set_state(self, state: Any, file: ModelFile) -> None:
        for index, series in enumerate(state):
            key = convert(series["key"], tuple[str, ...])
            model = self.models[key] = self.new_model(series["params"])
            model.set_state(series["state"], file, prefix=f"{index}.")
