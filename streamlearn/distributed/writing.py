"""CSV that the workers write, a part for each shard, on a file system that they share.

Parts go to a hidden folder, and take the place of the output only when all are complete.
"""

import asyncio
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

from streamlearn.atomic_write import (
    DRAFT_SUFFIX,
    StrPath,
    check_writable,
    refuse_overlap,
    replacing,
)
from streamlearn.distributed.dispatcher import result_of
from streamlearn.distributed.source import ClusterSource, Skipped
from streamlearn.distributed.tasks import Shard
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.source import Source
from streamlearn.messages import either

Write = Callable[[Source, BinaryIO], tuple[int, int]]  # gives the rows, and the header's bytes


def write_on_workers(source: ClusterSource, write: Write, output: StrPath, stem: str) -> int:
    """Write every shard, and return the number of rows.

    In a folder, parts are named `stem`-00000.csv and so on.
    """
    name = os.fspath(output)
    if name == "-" or "://" in name or name.startswith("/dev/"):
        raise SettingsError(
            "the workers write the output themselves, so name a file or a folder "
            f"(with {either(python='output', command='-o')}) on a file system that they share"
        )

    def on_worker(function: Callable[..., Any], *args: Any) -> Any:
        return result_of(source.submit(partial(function, *args)))

    is_folder = name.endswith(os.sep)
    target = on_worker(_Output, Path(name).absolute(), is_folder, stem, source.names)
    try:
        parts = source.dispatcher.map(_write_part, write, target)
        source.count_skipped([skipped for *_, skipped in parts])
        headers = {index: size for index, _, size, _ in parts if size}
        if not headers:
            raise DataError(f"{source.name}: it holds no rows")
        on_worker(target.publish, headers)
    finally:
        # A task would have to wait for a thread, and after Ctrl-C they are all still writing.
        with suppress(Exception):  # the cluster may be what has failed
            if source.client.status == "running":
                workers = list(source.client.nthreads())[:1]
                source.client.run(
                    asyncio.to_thread, shutil.rmtree, target.draft, True, workers=workers
                )
    return sum(rows for _, rows, _, _ in parts)


class _Output:
    """The output and its draft folder. A worker makes it, as the client may not see its files."""

    def __init__(self, path: Path, is_folder: bool, stem: str, inputs: Sequence[str]) -> None:
        self._path, self._is_folder, self._stem = path, is_folder or path.is_dir(), stem
        refuse_overlap(inputs, self._earlier_parts() if self._is_folder else [path])
        if not self._is_folder:
            check_writable(path)
        folder = path if self._is_folder else path.parent
        self.draft = folder / f".{stem}.{uuid4().hex}{DRAFT_SUFFIX}"
        self.draft.mkdir(parents=True)

    def part(self, index: int) -> Path:
        return self.draft / f"{self._stem}-{index:05}.csv"

    def _earlier_parts(self) -> list[Path]:
        return list(self._path.glob(f"{self._stem}-{'[0-9]' * 5}.csv"))

    def publish(self, header_bytes: dict[int, int]) -> None:
        """Move or join the parts into the output, given the size of each one's header by number."""
        parts = [self.part(index) for index in header_bytes]
        if self._is_folder:
            stale = set(self._earlier_parts()) - {self._path / part.name for part in parts}
            for part in parts:
                # A task that is repeated, after its worker has died, finds some already moved.
                if part.exists() or not (self._path / part.name).exists():
                    part.replace(self._path / part.name)
            for path in stale:
                path.unlink()
            return
        with replacing(self._path) as whole:
            for part, skipped in zip(parts, header_bytes.values(), strict=True):
                with part.open("rb") as file:
                    file.seek(0 if part is parts[0] else skipped)
                    shutil.copyfileobj(file, whole, 1 << 20)


def _write_part(shard: Shard, write: Write, target: _Output) -> tuple[int, int, int, Skipped]:
    if not target.draft.is_dir():
        raise SettingsError(
            f"{target.draft.parent}: not every worker has this folder; "
            "write to a file system that they share"
        )
    with target.part(shard.index).open("wb") as file:
        rows, header_bytes = write(shard.source, file)
        file.flush()
        os.fsync(file)
    return shard.index, rows, header_bytes, Skipped.of(shard.source)
