"""Cython modules that pass buffers to C without the GIL and raise its errors."""
