"""Tunes glibc's allocator on Dask workers.

Dask starts workers with glibc set to give freed memory straight back to the system. Each block
of rows would then fault its pages in anew, which doubles the time of reading.
"""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's parameters
_USUAL_MMAP_BYTES, _MOST_MMAP_BYTES = 128 << 10, 32 << 20


def keep_freed_memory(keep: bool) -> None:
    """Keep as much freed memory as glibc would by default, or restore the environment's limits."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim.isdecimal() or platform.libc_ver()[0] != "glibc":
        return
    mapped = int(os.environ.get("MALLOC_MMAP_THRESHOLD_") or _USUAL_MMAP_BYTES)
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, 2 * _MOST_MMAP_BYTES if keep else int(trim))
    mallopt(_MMAP_THRESHOLD, _MOST_MMAP_BYTES if keep else mapped)
