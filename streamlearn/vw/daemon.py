"""--daemon: answers lines of VW's text format over TCP, on a thread for each client."""

import errno
import os
import re
import signal
import socket
import stat
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NoReturn

from streamlearn.atomic_write import replacing
from streamlearn.errors import DataError, SettingsError, StreamlearnError
from streamlearn.io.pipeline import ordered_map
from streamlearn.io.vw_text import Parsed
from streamlearn.vw.flags import Flags
from streamlearn.vw.session import Session, warn
from streamlearn.vw.translate import batch_divisor

MAX_CLIENTS = 1000
MAX_LINE_BYTES = 1 << 20
MAX_ROW_FEATURES = 10_000_000  # the other clients wait while a row is learnt
_RECEIVE_BYTES = 1 << 19
_SAMPLE_BYTES = 1 << 13  # from which the length of a client's lines is estimated
_PIPELINING_BYTES = 1 << 15  # if so much arrives at once, parsing is worth more threads
_MAX_PARSERS = 4
_MAX_PIPELINES = 4  # clients whose lines are parsed ahead of their replies
_LINES_AT_A_TIME = 4096  # as a row takes far more memory than a short line
_TOO_LONG = b""  # no other text is empty
_FILE_FLAGS = ("data", "cache", "cache_file", "examples", "holdout_after", "save_per_pass")
# VW's binary rows, and a web page that makes a browser post lines to this port.
_OTHER_PROTOCOL = re.compile(rb"\0|[A-Z]+ \S+ HTTP/")


def run(flags: Flags) -> None:
    for name in flags.keys() & {*_FILE_FLAGS, "skip_bad_rows"}:
        raise SettingsError(f"--{name} is for files and pipes, and does not go with --daemon")
    with ExitStack() as cleanup:
        session = Session(flags, cleanup, MAX_ROW_FEATURES)
        listener = cleanup.enter_context(_listen(flags))
        host, port = listener.getsockname()[:2]
        session.introduce(f"clients of {host}, port {port}")
        server, stops = Server(session), [signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
            stops.append(signal.SIGHUP)
        with suppress(KeyboardInterrupt):
            for number in stops:
                signal.signal(number, signal.default_int_handler)
            _start(flags, port)
            server.accept(listener)
        for number in stops:
            signal.signal(number, signal.SIG_IGN)  # a second one must not cost the model
        listener.close()
        server.stop()
    session.summarise()


def _listen(flags: Flags) -> socket.socket:
    host, port = flags.get("bind", "127.0.0.1"), flags.get("port", 26542)
    if not host:  # which would mean every address
        raise SettingsError("--bind needs an address")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=MAX_CLIENTS)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise OSError(error.errno, cause, f"{host}, port {port}") from None


def _start(flags: Flags, port: int) -> None:
    """Detach, unless told not to. The files exist by the time that the command returns."""
    with ExitStack() as opened:  # before forking, so that a bad path fails the command
        names = [name for name in ("port_file", "pid_file") if name in flags]
        files = {name: opened.enter_context(replacing(flags[name])) for name in names}
        ready = None if "foreground" in flags else _fork()
        for name, file in files.items():
            file.write(b"%d\n" % (port if name == "port_file" else os.getpid()))
    if ready is None:
        return
    # Whoever reads our output through a pipe would wait for as long as we hold it, and a terminal
    # may close.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        if descriptor == 0 or stat.S_ISFIFO(os.fstat(descriptor).st_mode) or os.isatty(descriptor):
            os.dup2(nowhere, descriptor)
    os.write(ready, b"1")


def _fork() -> int:
    """Returns in the child, with a pipe. The parent exits once that has had a byte."""
    sys.stderr.flush()
    waiting, ready = os.pipe()
    if os.fork():
        os.close(ready)
        os._exit(0 if os.read(waiting, 1) else 1)
    os.setsid()
    return ready


class Server:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._places = threading.Semaphore(MAX_CLIENTS)
        self._pipelines = threading.Semaphore(_MAX_PIPELINES)
        self._turnstile, self._model = threading.Lock(), threading.Lock()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """The model's lock. Past the turnstile, a busy client cannot take it twice in a row."""
        with self._turnstile:
            self._model.acquire()
        try:
            yield
        finally:
            self._model.release()

    def accept(self, listener: socket.socket) -> NoReturn:
        while True:
            try:
                client = listener.accept()[0]
            except OSError as error:
                if error.errno not in (errno.EMFILE, errno.ENFILE, errno.ECONNABORTED):
                    raise
                time.sleep(0.05)  # until another client leaves
                continue
            if refusal := self._admit(client):
                with client, suppress(OSError):
                    client.send(_error(refusal))

    def _admit(self, client: socket.socket) -> str | None:
        """Give the client a thread, or return why it cannot have one."""
        if not self._places.acquire(blocking=False):
            return f"the limit of {MAX_CLIENTS} clients is reached"
        try:
            threading.Thread(target=self._serve, args=[client], daemon=True).start()
        except (RuntimeError, MemoryError):
            self._places.release()
            return "the system has no thread for another client; try again"
        return None

    def stop(self) -> None:
        """Save the model. No client gets another turn."""
        self._turnstile.acquire()
        self._model.acquire()
        if self._session.would_lose_a_model():
            raise DataError("nothing was learnt, so the existing model is left as it is")
        self._session.note_progress()
        self._session.save()

    def _serve(self, client: socket.socket) -> None:
        try:
            with client, suppress(ConnectionError, TimeoutError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                try:
                    self._converse(client)
                finally:
                    with suppress(OSError):
                        client.shutdown(socket.SHUT_RDWR)  # wakes a thread that is receiving
        except (OSError, MemoryError) as error:
            warn([f"a client was dropped: {error or 'out of memory'}"])
        finally:
            self._places.release()

    def _converse(self, client: socket.socket) -> None:
        """A client that does not read its replies is not read either, so nothing piles up."""
        n_lines = 0
        with closing(self._requests(client)) as requests:
            for text, parsed in requests:
                if text == _TOO_LONG:
                    n_lines += 1
                    limit = f"{MAX_LINE_BYTES >> 20} MiB"
                    client.sendall(_error(f"input:{n_lines}: the line is longer than {limit}"))
                start = 0
                while start < len(text):  # the parser stops at each bad line
                    if start:
                        parsed = self._session.reader.parse(memoryview(text)[start:])
                    parsed.batch.source, parsed.batch.first_line = "input", n_lines
                    parsed.batch.lines_before = n_lines
                    for reply in self._replies(parsed):
                        client.sendall(reply)
                    if not parsed.report["status"]:
                        n_lines += parsed.batch.n_lines
                        break
                    n_lines += parsed.batch.n_lines + 1
                    start = text.index(b"\n", start + parsed.report["bad_start"]) + 1

    def _requests(self, client: socket.socket) -> Generator[tuple[bytes, Parsed], None, None]:
        """Handing a lone line to another thread would take longer than answering it."""
        reader = self._session.reader
        texts = _texts(client, _LINES_AT_A_TIME // batch_divisor(self._session.flags))
        for text in texts:
            yield text, reader.parse(text)
            if len(text) >= _PIPELINING_BYTES and self._pipelines.acquire(blocking=False):
                threads = min(reader.threads, _MAX_PARSERS)
                try:
                    yield from ordered_map(
                        lambda t: (t, reader.parse(t)), texts, threads, blocking=True
                    )
                finally:
                    self._pipelines.release()

    def _replies(self, parsed: Parsed) -> Iterator[bytes]:
        session, pieces = self._session, self._session.process(parsed.batch)
        while True:
            with self._turn():
                if not (answers := next(pieces, None)):
                    break
                reply = session.predictor.lines(answers)
            yield reply + _error(answers.error) if answers.error else reply
        if parsed.report["save_commands"]:
            self._checkpoint()
        if parsed.report["status"]:
            yield _error(session.reader.describe(parsed))

    def _checkpoint(self) -> None:
        try:
            with self._turn():
                if self._session.training and not self._session.would_lose_a_model():
                    self._session.checkpoint()
        except (OSError, StreamlearnError) as error:  # a reply would be taken for the next line's
            warn([f"the model was not saved: {error}"])


def _error(cause: object) -> bytes:
    return f"error: {str(cause).splitlines()[0]}\n".encode(errors="replace")


def _texts(client: socket.socket, n_lines: int) -> Iterator[bytes]:
    """Whole lines as they arrive, up to about `n_lines` at a time, and _TOO_LONG in the place of
    a line that is."""
    unfinished, is_dropping = bytearray(), False
    data = client.recv(_SAMPLE_BYTES)
    if _OTHER_PROTOCOL.match(data):
        client.sendall(_error("expected lines of text such as `1 | price:3 red`"))
        return
    while data:
        first_end = data.find(b"\n") + 1
        if not is_dropping and len(unfinished) + (first_end or len(data)) > MAX_LINE_BYTES:
            unfinished, is_dropping = bytearray(), True
            yield _TOO_LONG
        if is_dropping and first_end:
            data, is_dropping = data[first_end:], False
        if not is_dropping:
            if end := data.rfind(b"\n") + 1:
                yield b"".join([unfinished, memoryview(data)[:end]])
                unfinished = bytearray()
            unfinished += data[end:]
        sample = data[:_SAMPLE_BYTES]
        line_bytes = len(sample) // (sample.count(b"\n") or 1) + 1
        data = client.recv(min(n_lines * line_bytes, _RECEIVE_BYTES))
    if unfinished:
        yield bytes(unfinished + b"\n")
