from libc.stdlib cimport free


cdef extern from "common/buffer.h":
    ctypedef struct sl_buffer:
        char *data
        size_t size, capacity
        bint failed


cdef inline sl_buffer empty_buffer() noexcept:
    return sl_buffer(NULL, 0, 0, False)


cdef inline bytes taken(sl_buffer buffer):
    """The buffer's text. The buffer is released."""
    try:
        if buffer.failed:
            raise MemoryError
        return buffer.data[:buffer.size] if buffer.size else b""
    finally:
        free(buffer.data)
