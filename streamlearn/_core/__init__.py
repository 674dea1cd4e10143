"""Cython: hands buffers to C without the GIL and turns status codes into exceptions."""
