"""`--plot FILE`, for every command that draws. Matplotlib is imported only on use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from streamlearn.atomic_write import StrPath, replacing
from streamlearn.errors import SettingsError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")
STYLE = {
    "text.parse_math": False,  # a column called "$ in, $ out" is text, not a formula
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "legend.frameon": False,
    "date.converter": "concise",
}


@contextmanager
def drawing(path: StrPath, size: tuple[float, float] = (8, 4.5)) -> Iterator["Figure"]:
    """Yield a figure of `size` inches, and save it to `path` if the block ends without error.

    Enter it before reading any data, so that a wrong name or a missing library costs no work.
    """
    file_format = os.path.splitext(path)[1][1:].lower()
    if file_format not in FORMATS:
        endings = ", ".join(f".{name}" for name in FORMATS)
        raise SettingsError(f"--plot {path}: the name must end in one of {endings}")
    try:
        from matplotlib import style
        from matplotlib.figure import Figure
    except ImportError:
        raise SettingsError("--plot needs Matplotlib: pip install matplotlib") from None
    with replacing(path) as file, style.context(STYLE):
        figure = Figure(figsize=size, dpi=120, layout="constrained")
        yield figure
        figure.savefig(file, format=file_format)
