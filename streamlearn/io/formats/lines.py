"""JSON Lines, libsvm and VW text."""

import re
from collections.abc import Sequence

import numpy as np

from streamlearn._core.split import Grid, split_json, split_libsvm, split_vw
from streamlearn.errors import DataError
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Block, Header
from streamlearn.io.formats.decoding import HEAD_BYTES, Text
from streamlearn.io.formats.text import TextPart
from streamlearn.io.options import ReadOptions
from streamlearn.io.vw_text import TextOptions, TextReader

MAX_KEYS = 2_000  # every row has room for every key
_VW_READER = TextReader(TextOptions(skip_bad_rows=True))


class JsonLines(TextPart):
    """The columns are the keys that the sample shows, and those that the reader expects."""

    def __init__(self, text: Text, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(text, options)
        self._expected, self.header = expected, Header([])
        start = text.start(HEAD_BYTES)
        self._find_keys(start)
        if start.lstrip().startswith((b"[", b"{\n", b"{\r")):
            raise DataError(
                f"{self.name}: expected one JSON object on each line\n"
                "Convert an array of objects with: jq -c '.[]'"
            )

    def _set_keys(self, seen: list[str], unseen: Sequence[str] = ()) -> None:
        names = [*seen, *unseen]
        self.header = Header(names, unseen=unseen)
        keys = [name.encode() for name in names]
        ends = np.cumsum([0, *map(len, keys)], dtype=np.uint32)
        self._key_text, self._keys = b"".join(keys), np.column_stack([ends[:-1], ends[1:]])

    def _find_keys(self, text: bytes) -> None:
        self._set_keys([name for name in self.header.names if name not in self.header.unseen])
        while found := self.split(text).new_keys:
            names = {key.lower(): key.decode(errors="replace") for key in reversed(found) if key}
            new = [name for name in reversed(names.values()) if name not in self.header.names]
            if not new:
                break
            if len(self.header.names) + len(new) > MAX_KEYS:
                raise DataError(
                    f"{self.name}: its rows have more than {MAX_KEYS:,} different keys. "
                    "Put sparse names in a list, or use libsvm or VW text"
                )
            self._set_keys([*self.header.names, *new])
        unseen = [name for name in dict.fromkeys(self._expected) if self.header.find(name) is None]
        self._set_keys(self.header.names, unseen)

    def parse_sample(self, text: bytes) -> Block:
        self._find_keys(text)
        return super().parse_sample(text)

    def split(self, text: bytes) -> Grid:
        return split_json(text, self._key_text, self._keys)

    def grid_block(self, grid: Grid, first_line: int, skip_bad_rows: bool) -> Block:
        block = super().grid_block(grid, first_line, skip_bad_rows)
        block.unknown_keys = grid.new_keys
        return block


class Libsvm(TextPart):
    def __init__(self, text: Text, options: ReadOptions) -> None:
        super().__init__(text, options)
        self.header = Header(["label", "features"], kinds={"label": "label", "features": "pairs"})

    def split(self, text: bytes) -> Grid:
        return split_libsvm(text)


class VwText(TextPart):
    """Labels, weights and tags are columns; the features come hashed as VW hashes them."""

    def __init__(self, text: Text, options: ReadOptions) -> None:
        super().__init__(text, options)
        roles = ["label", "weight", "tag"]
        self.header = Header(roles, kinds={role: role for role in roles})

    def split(self, text: bytes) -> Grid:
        return split_vw(text)

    def grid_block(self, grid: Grid, first_line: int, skip_bad_rows: bool) -> Block:
        block = super().grid_block(grid, first_line, skip_bad_rows)
        parsed = _VW_READER.parse(memoryview(grid.features))
        block.batch, block.text = parsed.batch, grid.features
        if parsed.report["status"]:
            unparsed = ~np.isin(block.lines[block.rows], rows_of(parsed.batch)["line"])
            cause = _VW_READER.cause(parsed)
            block.reject(unparsed, lambda _: cause)
        return block

    def parse_sample(self, text: bytes) -> Block:
        found = set(re.findall(rb"\|([^\s:|]+)", text[: 8 * HEAD_BYTES]))
        self.header.namespaces = frozenset(name.decode(errors="replace") for name in found)
        return super().parse_sample(text)
