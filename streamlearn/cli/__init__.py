"""The `streamlearn` command: picks a subcommand, and turns failures into messages."""

import _thread
import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from streamlearn import __version__
from streamlearn.atomic_write import remove_open_drafts
from streamlearn.cli.standard_streams import prepare_standard_streams
from streamlearn.errors import SettingsError, StreamlearnError
from streamlearn.messages import speak_of_flags

# Each is a module of this package with a `main(argv)`. It is imported only when chosen.
COMMANDS = {
    "train": "learn to predict a column of a table",
    "predict": "write a model's prediction for each row",
    "recommend": "write each user's best items, by a factorisation machine",
    "evaluate": "measure a model on labelled rows",
    "describe": "summarise each column of a table",
    "explain": "name a model's strongest features, or the parts of each row's score",
    "tune": "compare many settings at once, and save a model with the best",
    "cluster": "group rows by k-means",
    "neighbors": "find the nearest rows to each of some queries",
    "anomalies": "find the strange rows of a table or a stream",
    "bandit": "learn which action to take, from a log of decisions and rewards",
    "forecast": "forecast time series, with their seasons and intervals",
    "rules": "find the items that go together in baskets",
    "merge": "join models that have learnt different rows into one",
    "checkpoint": "show where in its input a model was saved",
    "vw": "train or predict with Vowpal Wabbit's flags and text format",
}
EXAMPLES = """\
examples:
  streamlearn train customers.csv --label left -o model.sl
  streamlearn predict model.sl new_customers.csv --keep customer_id"""


def main(argv: Sequence[str] | None = None) -> NoReturn:
    # Commands run their own threads; idle BLAS threads would only spin beside them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # As exceptions, these signals unwind the stack and so remove unfinished files.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = _repeat_a_lost_signal
    closed = prepare_standard_streams()
    status = _run(sys.argv[1:] if argv is None else argv, closed)
    remove_open_drafts()
    sys.stderr.flush()
    os._exit(status)  # a thread may still be blocked on a pipe, and all files are closed


def _repeat_a_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that a signal raises within a finaliser."""
    error = lost.exc_value
    if isinstance(error, KeyboardInterrupt | SystemExit):
        number = int(getattr(error, "code", 128 + signal.SIGINT)) - 128
        # From another thread, or it would be raised and dropped again, here.
        _thread.start_new_thread(signal.pthread_kill, (_thread.get_ident(), number))
    else:
        sys.__unraisablehook__(lost)


def _run(argv: Sequence[str], closed: Sequence[str]) -> int:
    try:
        try:
            _dispatch_and_flush(argv)
        finally:  # The outcome is settled, and a signal must not interrupt its report.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda *_: None)
    except SystemExit as exit:
        return int(exit.code or 0)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except StreamlearnError as error:
        return _fail(str(error), 2 if isinstance(error, SettingsError) else 1)
    except OSError as error:
        if error.errno == errno.EBADF and closed:
            return _fail(f"{' or '.join(closed[:2])} is closed; redirect it, or name a file")
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError as error:
        return _fail(str(error) or "out of memory")
    return 0


def _dispatch_and_flush(argv: Sequence[str]) -> None:
    try:
        _dispatch(argv)
    except RuntimeError as error:
        # A signal within Condition.wait can leave its lock released, which fails on the way out.
        cause = error.__context__
        while isinstance(cause, RuntimeError):
            cause = cause.__context__
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause from None
        raise
    finally:
        sys.stdout.flush()


def _dispatch(argv: Sequence[str]) -> None:
    command = argv[0] if argv else "--help"
    if command in COMMANDS:
        speak_of_flags()
        gc.disable()  # imports make many objects, and no garbage
        module = import_module(f"streamlearn.cli.{command}")
        gc.freeze()
        gc.enable()
        module.main(argv[1:])
    elif command == "--version":
        print(__version__)
    elif command in ("-h", "--help"):
        print("usage: streamlearn COMMAND [options]\n")
        print(*(f"  {name:12}{summary}" for name, summary in COMMANDS.items()), sep="\n")
        print(f"\nFor a command's options: streamlearn COMMAND --help\n\n{EXAMPLES}")
    else:
        raise SettingsError(f"unknown command {command!r}; choose from {', '.join(COMMANDS)}")


def _fail(message: str, status: int = 1) -> int:
    print(f"streamlearn: {message}", file=sys.stderr)
    return status
