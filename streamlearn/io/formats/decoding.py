"""A file or stream as UTF-8 text, whose start can be looked at before it is read."""

import codecs
from collections.abc import Iterable, Iterator

from streamlearn.errors import DataError, shrank
from streamlearn.io.locations import Location
from streamlearn.io.stream_reader import StreamReader
from streamlearn.io.streams import decompressed
from streamlearn.messages import option

CHUNK_BYTES = 1 << 20
HEAD_BYTES = 1 << 17
MAX_ROW_BYTES = 64 << 20
# Seconds after a stream's first bytes at which we go on with the lines that have come.
HEAD_PATIENCE, SAMPLE_PATIENCE = 0.3, 1.5


class NoRowsError(DataError):
    """A file holds nothing but white space, which is no fault if there are other files."""


class Text:
    """Bytes of any encoding and compression, as UTF-8 with "\\n" or "\\r\\n" line ends."""

    def __init__(self, location: Location, encoding: str | None) -> None:
        self.location = location
        self.progress = 0.0
        self.is_plain = False  # whether the file's bytes are the text's
        self._stream = location.reader or StreamReader(location) if location.size is None else None
        if self._stream:
            start = self._stream.peek(HEAD_BYTES, HEAD_PATIENCE, lines=1)
        else:
            with location.open() as file:
                stream = decompressed(file, location.name)
                start, self.is_plain = stream.read(HEAD_BYTES), stream is file
        self.magic = start[:4096]
        self._encoding = codecs.lookup(encoding or _encoding_of(start[:HEAD_BYTES])).name
        self._bare_returns = b"\r" in start and b"\n" not in start
        self.is_plain &= self._encoding in ("ascii", "utf-8") and not self._bare_returns

    def start(self, size: int, patience: float = HEAD_PATIENCE, lines: int = 1) -> bytes:
        """Return whole lines from the start: about `size` bytes, and at least `lines` lines."""
        while size <= 2 * MAX_ROW_BYTES:
            if self._stream:
                data = self._stream.peek(size, patience, lines)[:size]
            else:
                data = next(self._read(size), b"")
            [text] = self._converted([data])
            if len(data) < size and not (self._stream and text.count(b"\n") >= lines):
                return text
            if text.count(b"\n") >= lines:
                return text[: text.rfind(b"\n") + 1]
            size *= 4
        raise row_too_long(self.location.name, 0)

    def chunks(self) -> Iterator[bytes]:
        """Yield all of the text, in chunks that may end within a line."""
        return self._converted(self._stream or self._read(CHUNK_BYTES))

    def between(self, start: int, end: int) -> Iterator[bytes]:
        """Yield a range of a plain file's bytes, in chunks that may end within a line."""
        with self.location.open() as file:
            file.seek(start)
            for at in range(start, end, CHUNK_BYTES):
                size = min(CHUNK_BYTES, end - at)
                data = file.read(size)
                if len(data) < size:
                    raise shrank(self.location.name)
                self.progress = (at + size - start) / (end - start)
                yield data

    def checked(self, text: bytes, first_line: int) -> bytes:
        """Validate the encoding of whole lines, as it was detected from the file's start alone."""
        if text.isascii():
            return text
        try:
            text.decode()
        except UnicodeDecodeError as error:
            if self._encoding == "ascii" and (encoding := _encoding_of(text)) == "cp1252":
                return text.decode(encoding).encode()
            raise self._not_encoded(first_line + text.count(b"\n", 0, error.start)) from None
        return text

    def _read(self, size: int) -> Iterator[bytes]:
        with self.location.open() as file:
            stream = decompressed(file, self.location.name)
            while data := stream.read(size):
                self.progress = file.tell() / (self.location.size or 1)
                yield data
            if file.tell() < (self.location.size or 0):
                raise shrank(self.location.name)

    def _converted(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self._encoding)()
        n_lines = 0
        for index, data in enumerate(chunks):
            if self._encoding not in ("ascii", "utf-8"):
                try:
                    data = decoder.decode(data).encode()
                except UnicodeError as error:
                    before = data.count(b"\n", 0, getattr(error, "start", 0))
                    raise self._not_encoded(n_lines + before) from None
                n_lines += data.count(b"\n")
            if index == 0:
                data = data.removeprefix(codecs.BOM_UTF8)
            yield data.replace(b"\r", b"\n") if self._bare_returns else data

    def _not_encoded(self, line: int) -> DataError:
        encoding = self._encoding.replace("ascii", "utf-8")
        return DataError(
            f"{self.location.name}:{line + 1}: this line is not {encoding} text\n"
            f"Name the file's character set with {option('charset')}, or save it as UTF-8"
        )


def _encoding_of(data: bytes) -> str:
    if data.isascii():
        return "ascii"
    from charset_normalizer import from_bytes

    whole = data[: len(data) & ~3] if b"\0" in data[:4] else data[: data.rfind(b"\n") + 1] or data
    candidates = ["utf_8", "utf_16", "utf_32", "cp1252"]
    found = from_bytes(whole, cp_isolation=candidates, threshold=10, preemptive_behaviour=False)
    # Other text is hardly ever valid UTF-8, so that outweighs how natural the characters look.
    match = min(found, key=lambda match: match.encoding != "utf_8", default=None)
    return match.encoding if match else "utf_8"


def row_too_long(name: str, line: int) -> DataError:
    return DataError(
        f"{name}:{line + 1}: the row is longer than {MAX_ROW_BYTES >> 20} MB. "
        f"If a quote opens here and never closes, correct it or pass {option('quotes', False)}"
    )
