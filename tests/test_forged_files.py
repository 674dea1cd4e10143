"""What fuzzing has found: files whose checksums are right, and whose contents are not."""

import json
import struct
from functools import reduce
from importlib import import_module
from operator import getitem

import pytest
from xxhash import xxh3_64_digest

import streamlearn as sl
from fuzz import cache
from fuzz.model import SAVED
from streamlearn.errors import DataError, ModelFileError
from tests.command import run

pytestmark = pytest.mark.usefixtures("in_tmp")


def forged(name, place, value):
    """A copy of a saved model, with `value` at the dotted `place` of its header or its settings."""
    data = (SAVED / f"{name}-0.1.sl").read_bytes()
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
        ("vw", "state.flags.quadratic", "ab"),
        ("vw", "state.counters.rows", "many"),
    ],
)
def test_a_model_whose_parts_do_not_fit_is_refused(name, place, value):
    with pytest.raises(ModelFileError, match=r"^forged: cannot load this model: "):
        sl.load(forged(name, place, value))


@pytest.mark.parametrize(
    ("old", "new"),
    [(b'"about"', b'"abou"'), (b'"counts"', b"counts"), (b'skipped": ""', b'skipped": 1')],
)
def test_a_cache_whose_trailer_does_not_fit_is_refused(old, new):
    cache.FILE.write_bytes(cache.repaired(next(cache.seeds())[1:].replace(old, new)))
    with pytest.raises(DataError, match="this cache is damaged"):
        cache.run(cache.RUNS[0])
