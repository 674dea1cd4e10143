"""How much of the machine this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache


def machine_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def usable_cores() -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return min([len(allowed) if allowed else os.cpu_count() or 1, *quotas()])


@cache
def quotas(root: str = "") -> list[int]:
    """Return the CPU limits of this process's control groups, such as a container's."""
    limits = []
    for folder in _groups(root):
        for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            with suppress(OSError, ValueError):  # no such file, or "max" for no limit
                quota, period = map(int, " ".join(_text(f"{folder}/{n}") for n in names).split())
                if quota > 0:
                    limits.append(math.ceil(quota / period))
    return limits


def _groups(root: str) -> Iterator[str]:
    with suppress(OSError):
        for line in _text(f"{root}/proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):  # version 2, or version 1
                steps = path.rstrip("/").split("/")
                for depth in range(len(steps)):
                    yield f"{root}/sys/fs/cgroup/{controllers}" + "/".join(steps[: depth + 1])


def _text(path: str) -> str:
    with open(path, errors="surrogateescape") as file:
        return file.read()
