"""The table of conversions from Arrow's types to columns of cells.

Parquet, Polars, DuckDB and the extension types of pandas all come through here. A value gets the
meaning that it has in a dict (`_core/values.py`), and a type that the table lacks is refused.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from streamlearn._core.table import Table
from streamlearn._core.values import plain_value
from streamlearn.errors import DataError
from streamlearn.messages import quoted

MAX_KEYS = 2_000  # of a map; every row has room for every key
LARGE_SHARE = 16  # 64-bit offsets of a dictionary, for each row, that are worth narrowing
_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UTC = ("UTC", "Etc/UTC", "+00:00", "Z")
Named = tuple[str, Any]


def _is_any(*tests: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda kind: any(test(kind) for test in tests)


_is_list_view = _is_any(types.is_list_view, types.is_large_list_view)
_is_list = _is_any(types.is_list, types.is_large_list, types.is_fixed_size_list, _is_list_view)
_is_string = _is_any(types.is_string, types.is_large_string, types.is_string_view)
_is_bytes = _is_any(
    types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary
)


def columns_of(batch: Any) -> list[Named]:
    """Return the named columns of a record batch or a table, with structs taken apart."""
    each = zip(batch.schema, batch.columns, strict=True)
    if not any(b"ARROW:extension:name" in (field.metadata or ()) for field in batch.schema):
        return [leaf for field, array in each for leaf in leaves(field.name, array)]
    return [leaf for field, array in each for leaf in leaves(field.name, _declared(field, array))]


def _declared(field: Any, array: Any) -> Any:
    """Give an array the type that pandas declared, which Arrow knows only if pandas is loaded."""
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name", b"").decode()
    if name not in ("pandas.period", "pandas.interval"):
        return array
    kind = _PandasType(array.type, name, metadata[b"ARROW:extension:metadata"])
    return kind.wrap_array(array)


class _PandasType(pa.ExtensionType):  # type: ignore[misc]
    def __init__(self, storage: Any, name: str, settings: bytes) -> None:
        self.settings = settings
        super().__init__(storage, name)

    def __arrow_ext_serialize__(self) -> bytes:
        return self.settings

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: Any, settings: bytes) -> Any:
        return cls(storage, "pandas." + ("interval" if storage.num_fields else "period"), settings)


def leaves(name: str, array: Any) -> Iterator[Named]:
    """Yield a column, or the fields of a struct: field b of a is "a.b", as in JSON Lines."""
    if types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from leaves(f"{name}.{field.name}", child)
    else:
        yield name, array


def is_map(column: Any) -> bool:
    return hasattr(column, "null_count") and types.is_map(column.type)


def with_keys(columns: list[Named]) -> list[Named]:
    """Add a column for each key that a map has in these rows, as a dict under a key gives."""
    found = list(columns)
    for name, array in found:  # which grows, as a map may hold maps
        if is_map(array):
            found += [leaf for entry in _entries(name, whole(array)) for leaf in leaves(*entry)]
    return found


def _entries(name: str, array: Any) -> Iterator[Named]:
    lists = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    keys, items = lists.flatten().flatten()
    keys, rows = keys.dictionary_encode(), _rows_of_items(lists)
    if len(keys.dictionary) > MAX_KEYS:
        raise DataError(
            f"column {quoted(name)} has more than {MAX_KEYS:,} different keys. "
            "Put sparse names in a list"
        )
    places = np.full((len(keys.dictionary), len(array)), -1, np.int32)
    places[_values(keys.indices, "i4"), rows] = np.arange(len(keys))
    for key, place in zip(keys.dictionary.to_pylist(), places, strict=True):
        yield f"{name}.{key}", items.take(pa.array(place, mask=place < 0))


def _lengths(lists: Any) -> Any:
    return lists.value_lengths().fill_null(0).to_numpy()


def _rows_of_items(lists: Any) -> Any:
    return np.repeat(np.arange(len(lists)), _lengths(lists))


def chunks_of(array: Any) -> list[Any]:
    """Return the chunks that have rows. Arrow can fail to join one that is an empty slice."""
    return [chunk for chunk in getattr(array, "chunks", [array]) if len(chunk)]


def whole(array: Any) -> Any:
    if not hasattr(array, "chunks"):
        return array
    chunks = chunks_of(array) or [pa.nulls(0, array.type)]
    try:
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)
    except pa.ArrowInvalid:  # dictionaries that hold a null, or together outgrow their codes
        if not types.is_dictionary(array.type):
            raise
        return pa.concat_arrays([_decoded(chunk, "") for chunk in chunks]).dictionary_encode()


def declared_kinds(columns: list[Named], metadata: Any = None) -> dict[str, str]:
    """Return what the columns' types say of their kinds. `metadata` is that of their schema."""
    kinds = {name: kind for name, array in columns if (kind := _declared_kind(array))}
    try:
        pandas = json.loads((metadata or {}).get(b"pandas", "{}"))
        for column in pandas.get("columns", ()):
            if column["pandas_type"] == "categorical":  # Parquet keeps only those of strings
                kinds.setdefault(column.get("field_name") or str(column["name"]), "category")
        return kinds | {n: "index" for n in pandas.get("index_columns", ()) if isinstance(n, str)}
    except (ValueError, KeyError, TypeError, AttributeError):  # another program wrote it
        return kinds


def _declared_kind(array: Any) -> str:
    kind = getattr(array, "type", None) if hasattr(array, "null_count") else None
    if kind is None or kind.id in _PLAIN or kind.id in _TEXTS:
        return ""
    if types.is_dictionary(kind):
        return "categorical" if _extension(kind.value_type) == "pandas.interval" else "category"
    if _extension(kind) == "pandas.interval":
        return "categorical"
    kind = getattr(kind, "storage_type", kind)
    if _is_list(kind) and _is_any(types.is_floating, types.is_decimal)(kind.value_type):
        return "vector"
    return ""


def _extension(kind: Any) -> str:
    return str(getattr(kind, "extension_name", ""))


def set_column(table: Table, index: int, array: Any, name: str) -> None:
    """Fill a column of the table. Plain strings and wide numbers are not copied."""
    array = whole(array)
    if types.is_dictionary(array.type) and types.is_timestamp(array.type.value_type):
        array = _decoded(array, name)  # so that the original shows its zone
    if array.type.id not in _PLAIN and array.type.id not in _TEXTS:
        table.originals[index] = array
    while array is not None and array.null_count < len(array):
        convert = _BY_TYPE.get(array.type.id) or _conversion(array.type, name)
        if (simpler := convert(table, index, array, name)) is None and array.null_count:
            bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
            table.set_valid(index, bits[array.offset : array.offset + len(array)].view(bool))
        array = simpler


def _conversion(kind: Any, name: str) -> Callable[[Table, int, Any, str], Any]:
    for matches, convert in CONVERSIONS:
        if matches(kind):
            _BY_TYPE[kind.id] = convert
            return convert
    raise DataError(
        f"column {quoted(name)} has the type {kind}, which cannot be read. Cast it, or drop it"
    )


def _values(array: Any, code: str) -> Any:
    return np.frombuffer(array.buffers()[1], code, array.offset + len(array))[array.offset :]


def _number_code(kind: Any) -> str:
    code = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
    return f"{code}{kind.byte_width}"


def _set_numbers(table: Table, index: int, array: Any, name: str) -> None:
    table.set_numbers(index, _values(array, _number_code(array.type)))


def _set_times(table: Table, index: int, array: Any, name: str) -> None:
    ticks = _values(array, f"i{array.type.byte_width}")
    unit = "ms" if types.is_date64(array.type) else getattr(array.type, "unit", None)
    table.set_numbers(index, ticks / _PER_SECOND[unit] if unit else ticks * 86400.0, True)


def _set_durations(table: Table, index: int, array: Any, name: str) -> None:
    table.set_numbers(index, _values(array, "i8") / _PER_SECOND[array.type.unit])


def _set_intervals(table: Table, index: int, array: Any, name: str) -> None:
    """A month has 30 days, as it has when DuckDB gives an interval to Python."""
    parts = _values(array, "i4,i4,i8")
    table.set_numbers(index, (30.0 * parts["f0"] + parts["f1"]) * 86400 + parts["f2"] / 1e9)


def _set_strings(table: Table, index: int, array: Any, name: str) -> None:
    _, offsets, text = array.buffers()
    offsets = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    table.set_strings(index, text or b"", offsets)


def _set_large_strings(table: Table, index: int, array: Any, name: str) -> Any:
    """Only the offsets are copied. A cast would also load Arrow's compute functions."""
    _, offsets, text = array.buffers()
    offsets = np.frombuffer(offsets, np.int64, len(array) + 1, 8 * array.offset)
    if offsets[-1] - offsets[0] >= 2**31:
        return _spelt(array, name)
    text = text.slice(int(offsets[0])) if text else b""
    table.set_strings(index, text, (offsets - offsets[0]).astype(np.int32))
    return None


def _set_dictionary(table: Table, index: int, array: Any, name: str) -> Any:
    """The cells point into a dictionary of strings, so no text is copied."""
    values = array.dictionary
    is_large = types.is_large_string(values.type)
    is_plain = (is_large or types.is_string(values.type)) and not values.null_count
    is_costly = is_large and len(values) > LARGE_SHARE * len(array)
    if not is_plain or is_costly or values.get_total_buffer_size() >= 2**31:
        return _decoded(array, name)
    _, offsets, text = values.buffers()
    offsets = np.frombuffer(offsets, "i8" if is_large else "i4", values.offset + len(values) + 1)
    codes = _values(array.indices, _number_code(array.type.index_type))
    offsets, codes = (
        each.astype(np.int32, copy=False) for each in (offsets[values.offset :], codes)
    )
    table.set_coded_strings(index, text or b"", offsets, codes)
    return None


def _through(simplify: Callable[[Any, str], Any]) -> Callable[[Table, int, Any, str], Any]:
    """Make a conversion that gives an array of a simpler type, which is converted in turn."""
    return lambda table, index, array, name: simplify(array, name)


def _spelt(array: Any, name: str) -> Any:
    """For the types that text holds exactly, and a double does not."""
    return array.cast(pa.string())


def _spelt_by_python(array: Any, name: str) -> Any:
    cells = (plain_value(cell, name) for cell in _as_python(array))
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _as_python(array: Any) -> list[Any]:
    """As `to_pylist`, but a map is a dict wherever it lies."""

    def convert(value: Any, kind: Any) -> Any:
        if value is None or not types.is_nested(kind) or types.is_union(kind):
            return value
        if types.is_map(kind):
            return {key: convert(item, kind.item_type) for key, item in value}
        if types.is_struct(kind):
            return {field.name: convert(value[field.name], field.type) for field in kind}
        return [convert(item, kind.value_type) for item in value]

    return [convert(cell, array.type) for cell in array.to_pylist()]


def _spelt_lists(array: Any, name: str) -> Any:
    """Write lists as JSON does, with every digit of their items."""
    import pyarrow.compute as pc

    items = array.flatten()
    if types.is_dictionary(items.type):
        items = _decoded(items, name)
    if types.is_float16(items.type):
        items = items.cast(pa.float32())
    is_simple = _is_any(_is_string, types.is_integer, types.is_floating, types.is_decimal)
    if not (is_simple(items.type) or types.is_boolean(items.type)):
        return _spelt_by_python(array, name)
    has_escapes, items = _is_string(items.type), items.cast(pa.string()).fill_null("")
    for special in '\\"' if has_escapes else "":
        items = pc.replace_substring(items, special, "\\" + special)
    offsets = pa.array(np.r_[0, _lengths(array).cumsum()], pa.int32())
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, items), '","')
    return pc.if_else(array.is_valid(), pc.binary_join_element_wise('["', joined, '"]', ""), None)


def _decoded(array: Any, name: str) -> Any:
    values = array.dictionary
    if _extension(values.type):
        values = _unwrapped(values, name)
    return selectable(values).take(array.indices)


def selectable(array: Any) -> Any:
    """Replace views of strings, because Arrow cannot select rows from them."""

    def without_views(kind: Any) -> Any:
        if types.is_dictionary(kind):
            return pa.dictionary(kind.index_type, without_views(kind.value_type))
        return _VIEWS.get(kind.id, kind)

    kind = without_views(array.type)
    return array if kind.id == array.type.id and not types.is_dictionary(kind) else array.cast(kind)


def _run_end_decoded(array: Any, name: str) -> Any:
    import pyarrow.compute as pc

    return pc.run_end_decode(array)


def _unwrapped(array: Any, name: str) -> Any:
    """Periods and intervals read as pandas writes them to CSV; other types read as stored."""
    extension = _extension(array.type)
    if extension == "arrow.uuid":
        return _spelt_by_python(array, name)
    if extension == "arrow.bool8":
        return array.storage.cast(pa.bool_())
    if extension not in ("pandas.period", "pandas.interval"):
        is_struct = types.is_struct(array.storage.type)
        return _spelt_by_python(array.storage, name) if is_struct else array.storage
    try:
        import pandas as pd
    except ImportError:
        raise DataError(f"column {quoted(name)} is a {extension}; install pandas") from None
    settings = json.loads(array.type.__arrow_ext_serialize__())
    if extension == "pandas.period":
        ordinals = array.storage.fill_null(0).to_numpy()
        values = pd.PeriodIndex.from_ordinals(ordinals, freq=settings["freq"])
    else:
        ends = (end.to_pandas() for end in array.storage.flatten())
        values = pd.IntervalIndex.from_arrays(*ends, closed=settings["closed"])
    is_null = array.is_null().to_numpy(zero_copy_only=False)
    return pa.array(np.array(list(map(str, values)), object), pa.string(), mask=is_null)


def _is_wide_integer(kind: Any) -> bool:
    return bool(types.is_uint64(kind) or types.is_decimal(kind))


# The first line that matches applies. A conversion fills the column, or gives a simpler array.
CONVERSIONS: list[tuple[Callable[[Any], bool], Callable[[Table, int, Any, str], Any]]] = [
    (lambda kind: bool(_extension(kind)), _through(_unwrapped)),
    (_is_any(_is_wide_integer, types.is_boolean, types.is_time), _through(_spelt)),
    (_is_any(types.is_integer, types.is_floating), _set_numbers),
    (_is_any(types.is_timestamp, types.is_date), _set_times),
    (types.is_duration, _set_durations),
    (lambda kind: kind == pa.month_day_nano_interval(), _set_intervals),
    (lambda kind: kind.id in _PLAIN, _set_strings),
    (types.is_large_string, _set_large_strings),
    (_is_string, _through(_spelt)),
    (_is_bytes, _through(lambda array, name: array.cast(pa.binary()))),
    (types.is_dictionary, _set_dictionary),
    (types.is_run_end_encoded, _through(_run_end_decoded)),
    (types.is_map, _through(lambda array, name: pa.nulls(len(array)))),  # its keys are columns
    (_is_list, _through(_spelt_lists)),
    (types.is_union, _through(_spelt_by_python)),
]
_BY_TYPE: dict[int, Callable[[Table, int, Any, str], Any]] = {}  # the lines found so far
# The commonest types, whose cells say all there is to say.
_PLAIN: set[int] = {
    kind.id
    for kind in (pa.string(), pa.binary(), pa.int32(), pa.int64(), pa.float32(), pa.float64())
}
_TEXTS = {pa.large_string().id, pa.string_view().id}
_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}


def has_offset(array: Any) -> bool:
    """Return whether these are times in a zone other than UTC."""
    return getattr(array.type, "tz", None) not in (None, *_UTC)


def set_local_times(table: Table, index: int) -> None:
    """Have a column of zoned times read as their own clocks show them."""
    import pyarrow.compute as pc

    _set_times(table, index, pc.local_timestamp(table.originals[index]), "")


def set_as_released(table: Table, index: int) -> None:
    """Read a column as releases 0.1 and 0.2 did, for their models: nested values by their repr."""
    array = table.originals[index]
    kind = array.type
    if isinstance(kind, _PandasType) or _extension(kind) == "pandas.period":
        cells = array.storage.to_pylist()
    elif types.is_map(kind) or (_is_list(kind) and types.is_nested(kind.value_type)):
        cells = array.to_pylist()
    elif _is_list(kind) and types.is_temporal(kind.value_type):  # as Arrow spells them
        cells = _spelt_lists(array.cast(pa.list_(pa.string())), "").to_pylist()
    elif kind == pa.month_day_nano_interval() or types.is_fixed_size_binary(kind):
        try:
            cells = array.cast(pa.string()).to_pylist()
        except pa.ArrowException:
            cells = array.to_pylist()
    else:
        return
    texts = pa.array(["" if cell is None else str(cell) for cell in cells], pa.string())
    _set_strings(table, index, texts, "")


def as_written(array: Any) -> Any:
    """Return the text of a column whose cells would not print all of it, or else None."""
    if types.is_map(array.type):
        cells = (
            row and json.dumps(row, ensure_ascii=False, default=str) for row in _as_python(array)
        )
        return pa.array([cell or None for cell in cells], pa.string())
    if not types.is_timestamp(array.type):
        return None
    import pyarrow.compute as pc

    text = array.cast(pa.string())
    for pattern, shorter in [(r"\.0+($|[-+Z])", r"\1"), (r"([-+]\d\d)(\d\d)$", r"\1:\2")]:
        text = pc.replace_substring_regex(text, pattern, shorter)
    return pc.replace_substring_regex(text, " 00:00:00$", "")


def decoded_bytes(array: Any) -> int:
    """Return about how much memory an array takes once dictionaries have been expanded."""
    if hasattr(array, "chunks"):
        return sum(map(decoded_bytes, array.chunks))
    kind = array.type
    if kind.id in _VIEWS and len(array):  # which may share their text, or leave much of it unused
        lengths = _values(array, "4i4")[:: len(array) // 4096 + 1, 0]
        return int(len(array) * (8 + lengths.clip(0).mean()))
    if kind.id in _PLAIN or kind.id in _TEXTS:
        return int(array.nbytes)
    if types.is_struct(kind) or _is_list(kind):
        children = array.flatten()
        return sum(map(decoded_bytes, children if types.is_struct(kind) else [children]))
    if types.is_dictionary(kind) and len(array.dictionary):
        return int(len(array) * array.dictionary.nbytes // len(array.dictionary))
    return int(array.get_total_buffer_size() if types.is_nested(kind) else array.nbytes)
