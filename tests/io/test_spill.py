"""The spill buffer gives back what it was given, from memory and from disk alike."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamlearn.errors import SettingsError
from streamlearn.io.spill import SpillBuffer


@pytest.mark.parametrize("max_bytes", [0, 30, 1000])
def test_bytes_and_arrays_come_back_with_their_changes(max_bytes, tmp_path):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    items = [b"first", matrix, b"", np.zeros((0, 2)), b"x" * 40, b"z"]
    expected = [b"first", matrix + 1, *items[2:]]
    with SpillBuffer(max_bytes, tmp_path) as buffer:
        assert [buffer.add(item) for item in items] == list(range(6))
        changed = buffer.read(1)
        changed += 1
        buffer.write(1, changed)
        for found, wanted in zip(buffer, expected, strict=True):
            assert_array_equal(found, wanted, strict=True)
        assert buffer.n_bytes == 70


def test_only_what_exceeds_the_limit_needs_the_disk(tmp_path):
    with SpillBuffer(4, tmp_path / "absent") as buffer:
        buffer.add(b"1234")
        with pytest.raises(SettingsError, match="no such folder"):
            buffer.add(b"5")
