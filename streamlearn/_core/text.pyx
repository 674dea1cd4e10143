# cython: show_performance_hints=False
"""The parser of csrc/text.h."""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint32_t

from streamlearn._core.batch cimport Batch, sl_batch


cdef extern from "text.h" nogil:
    ctypedef struct sl_text_options:
        uint32_t hash_seed
        bint hash_all, training, skip_bad_rows, zero_is_negative
        float min_label, max_label
        unsigned char ignored[256]
        size_t n_names
        const char **names
    ctypedef struct sl_text_report:
        int status
        size_t bad_line, bad_start, bad_end
        size_t lines, skipped_rows, missing_values, zero_labels, negative_weights
    sl_text_report sl_parse_text(const sl_text_options *, const char *, size_t, sl_batch *)

cdef extern from "hash.h":
    uint32_t sl_murmur(const char *, size_t, uint32_t)

# In the order of sl_text_status.
FAULTS = (
    None, "no memory", "label", "label range", "label or tag", "weight", "extra word", "no bar",
    "scale", "value", "no value", "too large", "lone CR",
)


def murmur(bytes data, uint32_t seed):
    return sl_murmur(data, len(data), seed)


cdef class TextParser:
    cdef sl_text_options c
    cdef tuple names

    def __cinit__(
        self, *, hash_seed, hash_all, training, skip_bad_rows, zero_is_negative, min_label,
        max_label, ignored, label_names,
    ):
        self.names = tuple([name.encode(errors="surrogateescape") for name in label_names])
        cdef const char **names = <const char **>PyMem_Malloc(len(self.names) * sizeof(char *))
        if not names:
            raise MemoryError
        for index in range(len(self.names)):
            names[index] = <bytes>self.names[index]
        self.c.names, self.c.n_names = names, len(self.names)
        self.c.hash_seed, self.c.hash_all = hash_seed, hash_all
        self.c.training, self.c.skip_bad_rows = training, skip_bad_rows
        self.c.zero_is_negative = zero_is_negative
        self.c.min_label, self.c.max_label = min_label, max_label
        for group in ignored:
            self.c.ignored[ord(group)] = True

    def __dealloc__(self):
        PyMem_Free(<void *>self.c.names)

    def parse(self, const unsigned char[::1] text, Batch batch not None):
        cdef sl_text_report report
        if text.shape[0] >= 1 << 30:
            raise ValueError("text is parsed in pieces of less than 1 GiB")
        cdef const char *start = <const char *>&text[0] if text.shape[0] else NULL
        with nogil:
            report = sl_parse_text(&self.c, start, text.shape[0], &batch.c)
        if FAULTS[report.status] == "no memory":
            raise MemoryError
        batch.n_lines = report.lines
        return <dict>report | {"status": FAULTS[report.status]}
