"""The flags that a model file holds, checked as those of a command line are."""

from typing import Any

from streamlearn.model_file_checks import is_list_of, require_valid
from streamlearn.vw import values
from streamlearn.vw.flags import SAVED, Flag, Flags

_BY_NAME = {flag.name: flag for flags in SAVED.values() for flag in flags}


def check_saved(flags: Flags) -> None:
    """A run obeys its model's flags, so none may be one that names a file or opens a port."""
    for name, value in flags.items():
        flag = _BY_NAME[name]
        has_type = is_list_of(value, str) if flag.repeats else isinstance(value, str | int | float)
        each = value if flag.repeats else [value]
        require_valid(has_type and all(_is_valid(flag, one) for one in each), f"--{name}")


def _is_valid(flag: Flag, value: Any) -> bool:
    if not callable(flag.kind):
        return value in (flag.kind or [True])
    word = str(value)
    if isinstance(value, str) and flag.kind not in (values.text, values.names):
        word = "".join(f"\\x{byte:02x}" for byte in value.encode("latin-1"))
    return bool(flag.kind(word) == value)
