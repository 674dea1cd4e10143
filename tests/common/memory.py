"""Measures what this process has allocated. Unlike its resident size, that is free of chance."""

import ctypes
import gc
import sys

import pytest

_LIBC = ctypes.CDLL(None)


class _MallocInfo(ctypes.Structure):
    _names = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _names.split()]


def allocated_bytes():
    """Return the bytes in use from malloc, and at least 16 for each of Python's small objects."""
    mallinfo2 = getattr(_LIBC, "mallinfo2", None)
    if mallinfo2 is None:
        pytest.skip("only glibc tells how much memory is in use")
    mallinfo2.restype = _MallocInfo
    gc.collect(1)
    info = mallinfo2()
    return info.uordblks + info.hblkhd + 16 * sys.getallocatedblocks()
