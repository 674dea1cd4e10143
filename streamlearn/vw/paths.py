"""Which files a run reads and writes, checked before any is touched."""

import errno
import os

from streamlearn.atomic_write import refuse_overlap
from streamlearn.errors import SettingsError
from streamlearn.vw.flags import Flags
from streamlearn.vw.replay import is_stream

MODEL_OUTPUTS = ("final_regressor", "export_vw", "readable_model", "invert_hash")
ROW_OUTPUTS = ("predictions", "raw_predictions")


def cache_path(flags: Flags) -> str | None:
    named: list[str] = flags.get("cache_file", [])
    if len(named) > 1:
        raise SettingsError("give one --cache_file; it can hold any number of data files")
    if named:
        return named[0]
    first = flags.get("data", ["-"])[0]
    return f"{first}.cache" if "cache" in flags and not is_stream(first) else None


def output_paths(flags: Flags) -> dict[str, str]:
    """Outputs take their places in reverse order, so the model goes last."""
    paths = {name: flags[name] for name in (*MODEL_OUTPUTS, *ROW_OUTPUTS) if name in flags}
    return {name: "-" if path == "stdout" else path for name, path in paths.items()}


def check_paths(flags: Flags) -> None:
    data = flags.get("data", ["-"])
    for path in data:
        if path != "-" and not os.path.exists(path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    outputs = output_paths(flags)
    models = [outputs.pop(name) for name in ("final_regressor", "export_vw") if name in outputs]
    others = [cache_path(flags), flags.get("port_file"), flags.get("pid_file")]
    rest = [*outputs.values(), *filter(None, others)]
    if "save_per_pass" in flags:
        if not models or "-" in models:
            raise SettingsError("--save_per_pass needs -f MODEL, to write MODEL.1, MODEL.2, ...")
        numbered = {f"{model}.{path.rpartition('.')[2]}" for model in models for path in data}
        refuse_overlap(data, (path for path in numbered if path.rpartition(".")[2].isdigit()))
    refuse_overlap(data, [*models, *rest])
    if "initial_regressor" in flags:  # updating a model in place is fine
        refuse_overlap([flags["initial_regressor"]], rest)
