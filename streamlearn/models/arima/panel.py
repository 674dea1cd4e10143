"""The models of many series, in one file."""

from typing import Any

from msgspec import convert

from streamlearn.io.model_file import ModelFile
from streamlearn.models.arima.estimator import ARIMA
from streamlearn.models.base.estimator import Estimator


class Panel(Estimator):
    """What `forecast --by` saves. `models` maps the values of the `by` columns to an ARIMA, and
    `settings` are the parameters for a series that is yet to come."""

    def __init__(self, by: list[str], settings: dict[str, Any]) -> None:
        self.by = by
        self.settings = settings
        self.models: dict[tuple[str, ...], ARIMA] = {}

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
            model = self.models[convert(series["key"], tuple[str, ...])] = ARIMA(**series["params"])
            model.set_state(series["state"], file, prefix=f"{index}.")
