# cython: show_performance_hints=False
"""The records of csrc/io/spool.h, and reading many small pieces of a file at once."""

from libc.errno cimport EIO, errno
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memchr, memmove
from posix.unistd cimport pread

from streamlearn._core.batch cimport Batch, sl_batch

import os

import numpy as np


cdef extern from "io/spool.h" nogil:
    ctypedef struct sl_spool:
        uint64_t seed, n_rows, n_words, next_piece, piece_words
    enum: SL_CHUNK_WORDS
    uint64_t sl_random(uint64_t, uint64_t)
    size_t sl_packed_words(const sl_batch *)
    size_t sl_pack(sl_spool *, const sl_batch *, const uint32_t *, uint32_t *, uint64_t *)
    void sl_record_keys(const uint32_t *, size_t, uint32_t *)
    bint sl_unpack(const uint32_t *, size_t, uint64_t, uint32_t, sl_batch *, sl_batch *)


cdef extern from * nogil:
    """
    #include <fcntl.h>
    #ifdef POSIX_FADV_WILLNEED
    #define will_need(file, offset, size) posix_fadvise(file, offset, size, POSIX_FADV_WILLNEED)
    #else
    #define will_need(file, offset, size) ((void)0)
    #endif
    """
    void will_need(int, uint64_t, size_t)

cdef enum:
    LINE_GUESS = 1024  # bytes to read past a piece, in the hope that its last line ends there


def uniform(uint64_t seed, uint64_t first, size_t count):
    cdef double[::1] out = np.empty(count)
    cdef size_t i
    for i in range(count):
        out[i] = (sl_random(seed, first + i) >> 11) / 9007199254740992.0
    return out.base


cdef class Packer:
    cdef sl_spool c
    cdef object words

    def __cinit__(self, uint64_t seed, size_t piece_words):
        self.c.seed, self.c.piece_words, self.words = seed, piece_words, ()

    @property
    def n_rows(self):
        return self.c.n_rows

    @property
    def n_words(self):
        return self.c.n_words

    def pack(self, Batch batch not None, const uint32_t[::1] keys=None):
        if keys is not None and keys.shape[0] != len(batch):
            raise ValueError("expected a key for each row")
        cdef const uint32_t *given = &keys[0] if keys is not None and len(batch) else NULL
        if <size_t>len(self.words) <= sl_packed_words(&batch.c):
            self.words = np.empty(sl_packed_words(&batch.c) * 5 // 4 + 1, np.uint32)
        cdef uint32_t[::1] words = self.words
        cdef uint64_t[::1] starts = np.empty(len(batch) + 1, np.uint64)
        cdef size_t before = self.c.n_words, n_starts
        with nogil:
            n_starts = sl_pack(&self.c, &batch.c, given, &words[0], &starts[0])
        return self.words[: self.c.n_words - before], starts.base[:n_starts]

    def keys(self, int file):
        cdef uint32_t[::1] words = np.empty(self.c.n_words + 1, np.uint32)
        cdef uint32_t[::1] keys = np.empty(self.c.n_rows + 1, np.uint32)
        read_at(file, &words[0], 4 * self.c.n_words, 0)
        sl_record_keys(&words[0], self.c.n_words, &keys[0])
        return keys.base[:-1]


cdef int read_at(int file, void *to, size_t size, uint64_t offset) except -1 nogil:
    cdef ssize_t count
    while size:
        count = pread(file, to, size, offset)
        if count <= 0:
            with gil:
                code = errno if count else EIO
                raise OSError(code, os.strerror(code), "a file that was being read")
        to, size, offset = <char *>to + count, size - count, offset + count
    return 0


def piece_bounds(int index_file, const uint64_t[::1] pieces):
    cdef uint64_t[:, ::1] bounds = np.empty((pieces.shape[0], 2), np.uint64)
    cdef Py_ssize_t p
    with nogil:
        for p in range(pieces.shape[0]):
            read_at(index_file, &bounds[p, 0], 16, 8 * pieces[p])
    return bounds.base


def unpack(int file, const uint64_t[:, ::1] bounds, uint64_t seed, uint32_t holdout_below, Batch held_out):
    cdef size_t n_words = 0, size
    cdef Py_ssize_t p
    for p in range(bounds.shape[0]):
        n_words += bounds[p, 1] - bounds[p, 0]
    cdef uint32_t[::1] words = np.empty(n_words + SL_CHUNK_WORDS, np.uint32)
    cdef Batch batch = Batch()
    cdef sl_batch *other = NULL if held_out is None else &held_out.c
    cdef bint done
    with nogil:
        n_words = 0
        for p in range(bounds.shape[0]):
            size = bounds[p, 1] - bounds[p, 0]
            read_at(file, &words[n_words], 4 * size, 4 * bounds[p, 0])
            n_words += size
        done = sl_unpack(&words[0], n_words, seed, holdout_below, &batch.c, other)
    if not done:
        raise MemoryError
    return batch


def prefetch(int file, const uint64_t[:] offsets, size_t size):
    cdef Py_ssize_t i
    with nogil:
        for i in range(offsets.shape[0]):
            will_need(file, offsets[i], size)


def gather_lines(int file, const uint64_t[::1] pieces, size_t length, size_t start, size_t end):
    cdef size_t room = 4 * (pieces.shape[0] + 16) * (length + LINE_GUESS), used = 0
    cdef uint32_t[::1] ends = np.empty(pieces.shape[0], np.uint32)
    cdef char[::1] text = np.empty(room, np.int8)
    cdef size_t offset, size, more, searched
    cdef char *piece
    cdef char *first
    cdef char *last
    cdef Py_ssize_t p
    with nogil:
        for p in range(pieces.shape[0]):
            # The byte before a piece tells whether a line starts with it.
            piece, offset, size, last = &text[used], start + pieces[p] * length, 0, NULL
            if offset == start:
                piece[0], size = b"\n", 1
            more, searched = length + LINE_GUESS, length
            while not last:
                more = min(more, end - (offset + size - 1))
                if used + size + more + 2 > room:
                    with gil:
                        return None
                read_at(file, piece + size, more, offset + size - 1)
                size += more
                if offset + size - 1 == end and piece[size - 1] != b"\n":
                    piece[size], size = b"\n", size + 1
                searched = min(searched, size - 1)
                last = <char *>memchr(piece + searched, b"\n", size - searched)
                searched = size
            first = <char *>memchr(piece, b"\n", size)
            memmove(piece, first + 1, last - first)
            used += last - first
            ends[p] = used
    return (&text[0])[:used], ends.base
