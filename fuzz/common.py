"""What the targets for files share."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from streamlearn.errors import StreamlearnError
from streamlearn.models.linear.sgd import engine as sgd

_FOLDER = TemporaryDirectory(prefix="streamlearn-fuzz-")
FILE, OUTPUT = (Path(_FOLDER.name, name) for name in ("input", "output"))
LINES = ["1 2 'tag|a x:2 y |b z", "2 |a y:-1 w w |b 7", "1 |b z:.5 |c v"]
EVENTS = "shared 't|a x:2 y\n|b z |a w\n0:-1:0.5 |b 7\n\n1:0.5:1 |b z\n|c v\n\n|b y\n"


@contextmanager
def refusals_allowed():
    """A sound model may ask for a table as large as the memory, so the machine seems small."""
    try:
        with mock.patch.object(sgd, "machine_bytes", lambda: 16 << 20):  # noqa: PT008  a mock is slow
            yield
    except StreamlearnError:
        pass
    except MemoryError as error:
        if "use fewer bits" not in str(error):
            raise
