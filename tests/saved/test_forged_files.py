"""What fuzzing has found: files whose checksums are right, and whose contents are not."""

import json
import struct
from functools import reduce
from importlib import import_module
from operator import getitem

import pytest
from xxhash import xxh3_64_digest

import streamlearn as sl
from fuzz import cache, vw_model
from fuzz.model import ROWS, SAVED
from streamlearn.errors import DataError, ModelFileError
from streamlearn.vw.cache import _PREFIX_BYTES, MAGIC
from tests.common.command import run

pytestmark = pytest.mark.usefixtures("in_tmp")


def forged(name, place, value):
    """A copy of a saved model, with `value` at the dotted `place` of its header or its settings."""
    data = min(SAVED.glob(f"{name}-[0-9]*.sl")).read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    meta = json.loads(header["__metadata__"]["meta"])
    *path, last = (int(key) if key.isdigit() else key for key in place.split("."))
    reduce(getitem, path, header if path[0] in header else meta)[last] = value
    header["__metadata__"]["meta"] = json.dumps(meta)
    text = json.dumps(header, separators=(",", ":")).encode()
    data = struct.pack("<Q", len(text)) + text + data[end:-8]
    with open("forged", "wb") as file:
        file.write(data + xxh3_64_digest(data))
    return "forged"


@pytest.mark.parametrize("name", ["text", "cache", "model", "vw_model"])
def test_each_fuzz_target_passes_on_its_seeds(name):
    target = import_module(f"fuzz.{name}")
    assert [target.check(seed) for seed in target.seeds()]


def test_a_model_cannot_name_a_file_for_the_command_to_write(in_tmp):
    (in_tmp / "notes").write_text("mine")
    model = forged("vw", "state.flags.predictions", "notes")
    done = run("vw", "-t", "-i", model, stdin="| a", status=1)
    assert "forged: cannot load this model" in done.stderr
    assert (in_tmp / "notes").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [
        ("linear", "__metadata__.kind", []),
        ("linear", "weight.shape.0", -1),
        ("linear", "weight.dtype", "F16"),
        ("linear", "params.unheard_of", 1),
        ("linear", "state.classes.counts", [1]),
        ("linear", "state.engine.settings.copies", None),
        ("linear", "notes._labels", None),
        ("regressor", "state.quantity.scale", None),
        ("regressor-online", "state.label_moments", [1, 0]),
        ("regressor-online", "state.encoding.open.kinds.text", [1]),
        ("bayes", "state.columns.places.0.2.name", "other"),
        ("kmeans", "state.capacity", 2**40),
        ("kmeans", "state.batch_rows", 0),
        ("kmeans", "state.layout.sparse", True),
        ("kmeans-sparse", "state.layout.schema.fields", []),
        ("arima", "state.names", []),
        ("arima-young", "state.capacity", 3),
        ("arima-young", "state.request.season", -1),
        ("arima-young", "state.request.season", 2.0),
        ("arima-panel", "state.0.state.memory", -1),
        ("neural", "state.engine.shape.units", 40),
        ("neural", "state.engine.shape.embeddings", 1),
        ("neural", "state.engine.fields.1", 33),
        ("neural", "state.engine.settings.outputs", 1),
        ("factor", "state.classes.names", []),
        ("factor", "state.engine.state.n_owned", 3),
        ("factor", "state.engine.state.intercept", float("nan")),
        ("factor", "state.encoding.schema.fields.0.date_order", "\ud800"),
        ("factor-ratings", "state.engine.settings.outputs", True),
        ("factor-ratings", "state.quantity.scale", None),
        ("factor-ratings", "state.catalogue.column", 7),
        ("linear-kernel", "state.kernel.landmarks", 3),
        ("tree", "state.base", []),
        ("vw", "state.flags.quadratic", "ab"),
        ("vw", "state.counters.rows", "many"),
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused(name, place, value):
    with pytest.raises(ModelFileError, match=r"^forged: cannot load this model: "):
        sl.load(forged(name, place, value))


@pytest.mark.parametrize("time", [-3.0, 1e300])
def test_the_time_of_an_arima_filter_cannot_point_outside_it(time):
    model = sl.load(SAVED / "arima-0.1.sl")
    model.learner.final.filter.array[0] = time
    model.save("forged")
    with pytest.raises(ModelFileError, match="totals are impossible"):
        sl.load("forged")


def test_a_width_that_no_columns_back_up_costs_nothing():
    model = sl.load(forged("regressor", "notes._width", 2**40))
    assert model.predict_one(ROWS[0]) == sl.load(SAVED / "regressor-0.1.sl").predict_one(ROWS[0])


def vw_model_with(options):
    data = next(vw_model.seeds()).replace(b"--quadratic ab", options)
    vw_model.FILE.write_bytes(vw_model.repaired(data))
    return sl.load(vw_model.FILE)


def test_the_options_of_a_vw_model_cannot_ask_for_help():
    with pytest.raises(ModelFileError, match="among its options"):
        vw_model_with(b"-th")


def test_the_options_of_a_vw_model_do_not_depend_on_the_files_at_hand(in_tmp):
    (in_tmp / "cd").touch()
    assert vw_model_with(b"--quadratic ab cd")._model.flags["quadratic"] == ["ab", "cd"]


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"about"', b'"abou"'), (b'"counts"', b"counts"), (b'skipped": ""', b'skipped": 1')],
)
def test_a_cache_whose_trailer_does_not_fit_is_refused(old, new):
    cache.FILE.write_bytes(cache.repaired(next(cache.seeds())[1:].replace(old, new)))
    with pytest.raises(DataError, match="this cache is damaged"):
        cache.run(cache.RUNS[0])


def test_a_cached_label_that_has_no_name_is_shown_as_a_number():
    choice, *data = next(seed for seed in cache.seeds() if "named_labels" in cache.RUNS[seed[0]])
    struct.pack_into("f", data := bytearray(data), len(MAGIC) + _PREFIX_BYTES, 5)
    cache.FILE.write_bytes(cache.repaired(data))
    cache.run(cache.RUNS[choice])
    assert len(cache.OUTPUT.read_text().splitlines()) == 6


def test_the_nodes_of_a_tree_cannot_share_children():
    model = sl.load(SAVED / "tree-0.2.sl")
    nodes = model.learner.trees.nodes.copy()
    nodes[1] = nodes[2] = [3, *nodes[0, 1:]]
    about, arrays = model.get_state()
    model.get_state = lambda: (about, arrays | {"nodes": nodes})
    model.save("forged")
    with pytest.raises(ModelFileError, match="parents"):
        sl.load("forged")


def test_a_date_beyond_the_calendar_is_still_printed():
    assert "day <= " in sl.load(forged("tree", "state.columns.0.centre", 1e300)).rules()
