"""JSON Lines and libsvm."""

from collections.abc import Sequence

import numpy as np

from streamlearn._core.split import Grid, split_json, split_libsvm
from streamlearn.data.block import Block, Header
from streamlearn.data.formats.text import HEAD_BYTES, Text, TextPart
from streamlearn.data.options import ReadOptions
from streamlearn.errors import DataError

MAX_KEYS = 2_000  # every row has room for every key


class JsonLines(TextPart):
    """The columns are the keys that the sample shows, and those that the reader expects."""

    def __init__(self, text: Text, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(text, options)
        self._set_keys([])
        self._find_keys(text.start(HEAD_BYTES))
        unseen = [name for name in dict.fromkeys(expected) if self.header.find(name) is None]
        self._set_keys([*self.header.names, *unseen])

    def _set_keys(self, names: list[str]) -> None:
        self.header = Header(names, sparse=True)
        keys = [name.encode() for name in names]
        ends = np.cumsum([0, *map(len, keys)], dtype=np.uint32)
        self._key_text, self._keys = b"".join(keys), np.column_stack([ends[:-1], ends[1:]])

    def _find_keys(self, text: bytes) -> None:
        while found := self._split(text).new_keys:
            names = {key.lower(): key.decode(errors="replace") for key in reversed(found) if key}
            new = [name for name in reversed(names.values()) if name not in self.header.names]
            if not new:
                return
            if len(self.header.names) + len(new) > MAX_KEYS:
                raise DataError(
                    f"{self.name}: its rows have more than {MAX_KEYS:,} different keys. "
                    "Put sparse names in a list, or use libsvm or VW text"
                )
            self._set_keys([*self.header.names, *new])

    def _sample_block(self, text: bytes) -> Block:
        self._find_keys(text)
        return super()._sample_block(text)

    def _split(self, text: bytes) -> Grid:
        return split_json(text, self._key_text, self._keys)


class Libsvm(TextPart):
    def __init__(self, text: Text, options: ReadOptions) -> None:
        super().__init__(text, options)
        self.header = Header(["label", "features"], kinds={"label": "label", "features": "pairs"})

    def _split(self, text: bytes) -> Grid:
        return split_libsvm(text)
