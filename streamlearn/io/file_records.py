"""Recognises the files that a model has learnt, even if they have grown or have another name."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Self

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from streamlearn.errors import DataError
from streamlearn.io.locations import Location
from streamlearn.io.streams import decompressed
from streamlearn.model_file_types import Count

HASHED_BYTES = 1 << 16  # at each end of a file


class FileRecord(Struct, frozen=True):
    """A file, and how much of it has been learnt."""

    name: str
    size: Count  # as stored
    head_size: Count  # of the decompressed start, whose hash is `head`
    head: str
    tail: str  # the hash of the stored bytes that end at `size`
    is_compressed: bool
    rows: Count = 0
    is_finished: bool = False

    @classmethod
    def of(cls, file: Location) -> Self:
        (head, is_compressed), size = _head(file), file.size or 0
        hashes = xxh3_64_hexdigest(head), _tail(file, size)
        return cls(file.name, size, len(head), *hashes, is_compressed)


def recognised(
    files: Sequence[Location], records: Sequence[FileRecord], named: Container[str]
) -> dict[int, FileRecord]:
    """Return the record of each file that has one, by the file's place. No two files share one.

    A file is known by its content. Among copies, the record goes to the one that has its name.
    One that has been edited is refused, unless the user has `named` it.
    """
    unused: dict[tuple[int, str], list[FileRecord]] = defaultdict(list)
    for record in records:
        unused[record.head_size, record.head].append(record)
    head_sizes = sorted({record.head_size for record in records}, reverse=True)
    by_name = {record.name: record for record in records}
    found: dict[int, FileRecord] = {}

    def candidates(file: Location, sizes: Sequence[int]) -> Iterator[tuple[FileRecord, bool]]:
        """Yield the records whose file began as this one does, and whether this one extends it."""
        head, is_compressed = _head(file)
        for size in sizes:
            for record in unused.get((size, xxh3_64_hexdigest(memoryview(head)[:size])), []):
                was_packed = is_compressed and not record.is_compressed  # as logrotate does
                yield record, was_packed or _tail(file, record.size) == record.tail

    def take(index: int, record: FileRecord) -> None:
        found[index] = record
        unused[record.head_size, record.head].remove(record)

    for index, file in enumerate(files):
        own = by_name.get(file.name)
        if own and file.size and (own, True) in candidates(file, [own.head_size]):
            take(index, own)
    for index, file in enumerate(files):
        if index in found or not (file.size and any(unused.values())):
            continue
        for record, extends in candidates(file, head_sizes):
            if extends:
                take(index, record)
                break
            if record.name == file.name and file.name not in named:
                raise DataError(
                    f"{file.name}: it has changed since it was learnt, so some of its rows would "
                    "be learnt twice\nMove it out of the folder, or rename it to have it learnt"
                )
    return found


def _head(file: Location) -> tuple[bytes, bool]:
    """Return the start of a file's content, and whether the file is compressed."""
    with file.open() as stored:
        content = decompressed(stored, file.name)
        return content.read(HASHED_BYTES), content is not stored


def _tail(file: Location, end: int) -> str:
    with file.open() as stored:
        start = stored.seek(max(end - HASHED_BYTES, 0))
        return xxh3_64_hexdigest(stored.read(end - start))
