"""Text that is parsed once and then replayed from a cache, which is never trusted blindly."""

import json
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from xxhash import xxh3_64_hexdigest

from streamlearn import __version__
from streamlearn._core.batch import Batch
from streamlearn.atomic_write import replacing, scratch_file
from streamlearn.errors import DataError, SettingsError
from streamlearn.io.vw_text import TextReader
from streamlearn.model_file_checks import is_list_of, refusing, require_valid
from streamlearn.vw.cache import MAGIC, CacheReader, CacheWriter, DamagedCacheError

_SAMPLE_BYTES = 1 << 16


def is_stream(path: str) -> bool:
    """Whether reading `path` again might give other data, or none."""
    return path in ("-", "/dev/stdin") or path.startswith("/dev/fd/") or not os.path.isfile(path)


class _NoInputError(Exception):
    pass


class Replay:
    """Gives the batches of `paths` pass after pass. Without paths it reads standard input or, if
    that is empty, the cache alone. Without a `cache_path`, the cache is a temporary file."""

    def __init__(
        self,
        reader: TextReader,
        paths: Sequence[str],
        cache_path: str | None,
        temp_dir: str | None,
        say: Callable[[str], None],
        cleanup: ExitStack,
    ) -> None:
        self._reader, self._paths, self._path = reader, paths, cache_path
        self._temp_dir, self._say, self._cleanup = temp_dir, say, cleanup
        self._from_files = bool(paths) and not any(map(is_stream, paths))
        self._cache: CacheReader | None = None
        self.reads_stdin = True
        if cache_path:
            _refuse_to_replace_other_files(cache_path)

    def reuse_cache(self) -> None:
        """Take the cache that is there, if it holds what parsing would give."""
        if not (self._from_files and self._path and os.path.exists(self._path)):
            return
        try:
            self._open(self._key())
        except DataError as error:
            self._say(f"{error}; rebuilding it")

    def batches(self) -> Iterator[Batch]:
        lines_given = 0
        if self._cache:
            try:
                for batch in self._cache.batches(self._reader.threads):
                    lines_given = batch.lines_before + batch.n_lines
                    yield batch
                return
            except DamagedCacheError as error:
                if not self._from_files or self._cache.about["key"] != self._key():
                    raise DataError(f"{error}; run again with -k and the data") from None
                self._say(f"{error}; rebuilding it")
        try:
            for batch in self._parse_into_cache():
                if batch.lines_before + batch.n_lines > lines_given:
                    yield _from_line(batch, lines_given)
        except _NoInputError:
            self._open({"settings": self._key()["settings"]})
            yield from self.batches()

    def _parse_into_cache(self) -> Iterator[Batch]:
        key, name = self._key(), self._path or "the temporary cache"
        cache_may_serve = not self._paths and os.path.isfile(self._path or "")
        if cache_may_serve and (os.isatty(0) or not self.reads_stdin):
            raise _NoInputError
        self._say(f"creating cache_file = {self._path or 'a temporary file'}")
        self._reader.counts.clear()
        target = replacing(self._path, sync=False) if self._path else scratch_file(self._temp_dir)
        with target as file:
            writer = CacheWriter(file)
            for batch in self._reader.batches(self._paths or ["-"] * self.reads_stdin):
                cache_may_serve = False
                writer.add(batch)
                yield batch
            if cache_may_serve:
                raise _NoInputError
            notes = {"counts": self._reader.counts, "first_skipped": self._reader.first_skipped}
            writer.finish({"key": key, "sample": self._reader.sample, **notes})
            # By descriptor, as another run may put its own cache under the same name.
            self._cache = CacheReader(self._until_cleanup(os.dup(file.fileno())), name)

    def _open(self, key: dict[str, Any]) -> None:
        assert self._path
        cache = CacheReader(self._until_cleanup(os.open(self._path, os.O_RDONLY)), self._path)
        with refusing(cache.error):
            about = cache.about
            counts = about["counts"].values()
            require_valid(all(isinstance(n, int) and 0 <= n < 2**64 for n in counts), "counts")
            require_valid(
                is_list_of([about["first_skipped"], about.get("sample", "")], str), "text"
            )
            for part, value in key.items():
                if about["key"][part] != value:
                    raise DataError(f"{self._path}: this cache was made with different {part}")
            self._reader.counts.update(about["counts"])
            self._reader.first_skipped = about["first_skipped"]
            self._reader.sample = about.get("sample", "")
        self._say(f"using cache_file = {self._path}")
        self._cache = cache

    def _key(self) -> Any:
        settings = [__version__, self._reader.options._replace(training=False, feature_names=False)]
        data = [_fingerprint(path) for path in self._paths] if self._from_files else None
        return json.loads(json.dumps({"settings": settings, "data": data}))

    def _until_cleanup(self, descriptor: int) -> int:
        self._cleanup.callback(os.close, descriptor)
        return descriptor


def _fingerprint(path: str) -> list[Any]:
    """The change time catches an edit that keeps the size and restores the modification time."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        places = (0, status.st_size // 2, max(status.st_size - _SAMPLE_BYTES, 0))
        sample = b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, place) for place in places)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, xxh3_64_hexdigest(sample)]


def _from_line(batch: Batch, line: int) -> Batch:
    """The rows of `batch` that come after the first `line` lines of the whole input."""
    if batch.lines_before >= line:
        return batch
    rest = Batch()
    rest.source, rest.n_lines = batch.source, batch.n_lines
    rest.first_line, rest.lines_before = batch.first_line, batch.lines_before
    rows = (r for r in range(len(batch)) if batch.lines_before + batch.row(r)["line"] >= line)
    rest.extend(batch, array("I", rows))
    return rest


def _refuse_to_replace_other_files(path: str) -> None:
    if not os.path.exists(path):
        return
    if not os.path.isfile(path):
        raise SettingsError(f"{path}: a cache must be an ordinary file")
    with open(path, "rb") as file:
        start = file.read(len(MAGIC) - 2)  # any version
        file.seek(max(os.path.getsize(path) - len(MAGIC), 0))
        is_ours = MAGIC.startswith(start) or file.read() == MAGIC
    is_vws = start[1:8] == bytes(7) and start[8:9].isdigit() and b"." in start[9:11]
    if not (is_ours or is_vws or path.endswith(".cache")):
        raise SettingsError(f"{path} exists and is not a cache; name another cache file")
