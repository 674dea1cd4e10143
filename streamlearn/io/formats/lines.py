"""JSON Lines, libsvm and VW text."""

import re
from collections import Counter
from collections.abc import Sequence
from copy import copy
from functools import partial

import numpy as np

from streamlearn._core.split import Grid, split_json, split_libsvm, split_vw
from streamlearn.errors import DataError
from streamlearn.io.batch_arrays import rows_of
from streamlearn.io.block import Block, Header
from streamlearn.io.formats.decoding import HEAD_BYTES, Text
from streamlearn.io.formats.text import TextPart
from streamlearn.io.options import ReadOptions
from streamlearn.io.vw_text import TextOptions, TextReader
from streamlearn.messages import quoted

MAX_KEYS = 2_000  # every row has room for every key
_LABELS = re.compile(rb"(?m)^[ \t]*([^\s:#,]+,[^\s:#]+)(?!\S)")
_VW_READER = TextReader(TextOptions(skip_bad_rows=True))


class JsonLines(TextPart):
    """The columns are the keys that the sample shows, and those that the reader expects."""

    def __init__(self, text: Text, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(text, options)
        self._expected, self.header = expected, Header([])
        self._awaited = text.location.awaited
        self._wider: JsonLines | None = None  # a reader that has the keys which came late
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
        """Keys that differ only in case are one column, unless a row has both."""
        known = [name for name in self.header.names if name not in self.header.unseen]
        self._set_keys(known)
        while found := split_json(text, self._key_text, self._keys, exact=True).new_keys:
            names = (key.decode(errors="replace") for key in found if key)
            new = [name for name in dict.fromkeys(names) if name not in self.header.names]
            if not new:
                break
            if len(self.header.names) + len(new) > MAX_KEYS:
                raise DataError(
                    f"{self.name}: its rows have more than {MAX_KEYS:,} different keys. "
                    "Put sparse names in a list, or use libsvm or VW text"
                )
            self._set_keys([*self.header.names, *new])
        self._set_keys(self._without_respellings(text, len(known)))
        awaited = [name for name in self._awaited if self.header.find(name) is None]
        self._set_keys([*self.header.names, *awaited])
        expected = list(dict.fromkeys(self._expected))
        spellings = Counter(map(str.lower, expected))
        unseen = [
            name
            for name in expected
            if self.header.find(name) is None
            or (spellings[name.lower()] > 1 and name not in self.header.names)
        ]
        self._set_keys(self.header.names, unseen)

    def _without_respellings(self, text: bytes, n_known: int) -> list[str]:
        names = self.header.names
        if len({name.encode().lower() for name in names}) == len(names):
            return names
        grid = self.split(text)
        has_key = grid.spans[1 : 2 * len(grid) * len(names) : 2].reshape(-1, len(names)) > 0
        kept: list[str] = []
        rows_with: dict[bytes, np.ndarray] = {}
        for column, name in enumerate(names):
            earlier = rows_with.get(key := name.encode().lower())
            is_apart = column < n_known or name in self._expected
            if earlier is None or is_apart or (earlier & has_key[:, column]).any():
                kept.append(name)
            rows_with[key] = has_key[:, column] | (False if earlier is None else earlier)
        return kept

    def parse(self, text: bytes, first_line: int = 0, skip_bad_rows: bool = True) -> Block:
        block = TextPart.parse(self._wider or self, text, first_line, skip_bad_rows)
        block.read_unknown_keys = partial(self._read_unknown_keys, text)
        return block

    def _read_unknown_keys(self, text: bytes, block: Block) -> None:
        """Give the block, and those that are parsed from now on, a column for each of its keys."""
        wider = copy(self._wider or self)  # other threads may be parsing by the present keys
        header = wider.header
        wider._find_keys(text)
        unseen, wider.header = wider.header.unseen, header.with_names(wider.header.names)
        wider.header.unseen = unseen
        parsed = TextPart.parse(wider, text)
        self._wider, block.header, block.table = wider, parsed.header, parsed.table
        block.unknown_keys = []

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

    def parse(self, text: bytes, first_line: int = 0, skip_bad_rows: bool = True) -> Block:
        if b"," in text and self.options.decimal != "," and (found := _LABELS.search(text)):
            labels = quoted(found[1].decode(errors="replace"))
            raise DataError(
                f"{self.name}: a row has several labels, {labels}\n"
                "This is multilabel data, which is not supported; train a model for each label"
            )
        return super().parse(text, first_line, skip_bad_rows)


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
