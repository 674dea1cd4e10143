"""What the JSON of each kind of model must look like; `check_shape` gives the notation.

Only what restoring would take on trust is listed: a value that is first used later, that sizes
an allocation, or that must agree with another. Every released file has to pass.
"""

import math
from collections.abc import Callable
from typing import Any

from streamlearn.io.model_file import ModelFile
from streamlearn.models.base.columns import KINDS
from streamlearn.saved import COUNT, check_shape


def _within(least: float, most: float) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, int | float) and least <= value <= most


def _length(count: int) -> Callable[[Any], bool]:
    return lambda value: len(value) == count


def _has(target: str) -> Callable[[Any], bool]:
    return lambda state: state.keys() & {"classes", "quantity"} == {target}


def _are_distinct(names: list[str]) -> bool:
    return len(set(names)) == len(names)


def _has_an_output_for_each_class(state: dict[str, Any]) -> bool:
    classes = state.get("classes", {"names": [], "counts": []})
    count, outputs = len(classes["names"]), state["engine"]["settings"]["outputs"]
    return len(classes["counts"]) == count and bool(outputs == (count if count > 2 else 1))


def _has_a_place_for_each_field(columns: dict[str, Any]) -> bool:
    each = zip(columns["schema"]["fields"], columns["places"], strict=True)
    numbers = [number for number, *_ in columns["places"] if number >= 0]
    return numbers == list(range(len(numbers))) and all(
        coding["name"] == field["name"] if coding else bag < 0 for field, (_, bag, coding) in each
    )


_NUMBER, _SIZE = int | float, _within(0, math.inf)
_NAMES = [str], _are_distinct
_SCHEMA = {
    "fields": [
        dict.fromkeys(["name", "kind", "note"], str)
        | dict.fromkeys(["unit", "date_order"], lambda text: text.encode() or True)
    ],
    **dict.fromkeys(["label", "weight"], str | None),
}
_ENGINE: dict[str, dict[Any, Any]] = {
    "settings": {
        **dict.fromkeys(["bits", "outputs", "first_class"], (COUNT, lambda n: type(n) is int)),
        **dict.fromkeys(["terms", "factors"], ([lambda term: term.encode("latin-1")],)),
        **dict.fromkeys(["crossed_only", "copies"], lambda text: text.encode("latin-1") or True),
        ...: int | float | str,
    },
}
_OF_A_TABLE = {
    "params": dict.fromkeys([*KINDS, "cross"], str | list | dict | None),
    "notes": {"_width": (None, COUNT), "_labels": {...: str | int | float | None}},
}
_LINEAR = {
    "encoding": {"schema": _SCHEMA, "rows": _within(0, 2**63), "moments": [[_NUMBER]]},
    "engine": _ENGINE,
    "classes": {"names": _NAMES, "counts": [_SIZE]},
    "quantity": {"centre": _NUMBER, "scale": _SIZE},
    "label_moments": ([_NUMBER], lambda moments: len(moments) in (3, 6) and moments[2] >= 0),
    "kernel": {"gamma": _within(0, 1e30), "landmarks": range(1, 2**16)},
    "rows_learnt": COUNT,
    "curve": {"spans": [([_NUMBER], _length(3))], "repeats_after": (None, COUNT)},
}
_FACTORS = _LINEAR | {
    "engine": _ENGINE
    | {
        "seed": range(2**32),
        "usual_weight": _within(1e-30, 1e30),
        "state": {...: _within(-1e38, 1e308)},
    },
    "kernel": (None, lambda _: False),
    "item": str | int | None,
    "catalogue": {"column": str, "is_whole": bool},
}
_BAYES = {"columns": ({"schema": _SCHEMA}, _has_a_place_for_each_field), "classes": _NAMES}
_KMEANS = {
    "k": range(1, 2**16 + 1),
    "capacity": range(2, 2**28 + 1),
    "batch_rows": range(1, 2**63),
    "scatter": _NUMBER,
    "condensed_at": COUNT,
    "revised": ([_NUMBER], _length(3)),
    "layout": {
        "width": COUNT,
        "names": (None, [str]),
        "schema": (None, _SCHEMA),
        "vectors": (None, {...: COUNT}),
    },
}
_ARIMA = {
    "capacity": range(2, 2**64),
    "memory": _within(0, 1),
    "names": _NAMES,
    "n_dropped": COUNT,
    "fitted": (None, {"n_exact": COUNT, "log_likelihood": _NUMBER}),
}
_TREES = {
    "encoding": {"schema": _SCHEMA},
    "columns": [
        dict.fromkeys(["name", "source", "kind"], str)
        | {"categories": [str], "centre": _within(-1e308, 1e308), "scale": _SIZE}
    ],
    "classes": {"names": (*_NAMES, len), "counts": [_SIZE]},
    "quantity": {"centre": _NUMBER, "scale": _SIZE},
    "are_logits": bool,
    "base": [_within(-1e308, 1e308)],
    "factor": _within(0, 1),
    "importance": {...: _SIZE},
    "curve": {"spans": _length(0), "descent": _length(0), "rounds": [_NUMBER]},
}
_SHAPES = {
    **{
        f"{family}-{task}": _OF_A_TABLE | {"state": (_TREES, _has(target))}
        for family in ("tree", "forest", "boosting")
        for task, target in (("classifier", "classes"), ("regressor", "quantity"))
    },
    **{
        f"factor-{task}": _OF_A_TABLE
        | {"state": (_FACTORS, _has(target), _has_an_output_for_each_class)}
        for task, target in (("classifier", "classes"), ("regressor", "quantity"))
    },
    "arima": {"state": _ARIMA},
    "arima-panel": {"state": [{"key": [str], "state": (None, _ARIMA)}]},
    "kmeans": {"state": _KMEANS},
    "linear-classifier": _OF_A_TABLE
    | {"state": (_LINEAR, lambda state: "classes" in state, _has_an_output_for_each_class)},
    "linear-regressor": _OF_A_TABLE
    | {"state": (_LINEAR, lambda state: "classes" not in state, _has_an_output_for_each_class)},
    "naive-bayes": _OF_A_TABLE | {"state": _BAYES},
    "vw": {"state": {"engine": _ENGINE, "counters": {...: _NUMBER}}},
}


def check_contents(file: ModelFile) -> None:
    if file.meta["state"] is not None:
        check_shape(file.meta, _SHAPES.get(file.kind, {}))
