from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t


cdef extern from "io/column.h" nogil:
    enum: SL_NAME_BYTES, SL_N_FLAGS, SL_ZONED_TIMES
    const char sl_flag_words[SL_N_FLAGS][2][6]
    ctypedef enum sl_cell_kind:
        SL_MISSING, SL_TEXT, SL_INTEGER, SL_REAL, SL_TIME
    ctypedef struct sl_cell:
        sl_cell_kind kind
        uint32_t length
        const char *text
        int64_t integer
        double real
    ctypedef struct sl_style:
        char decimal, date_order
        char unit[14]
        uint8_t rules, flag
    ctypedef struct sl_span:
        uint32_t start, end
    ctypedef enum sl_layout:
        SL_NULLS, SL_SPANS, SL_INT32S, SL_INT64S, SL_FLOAT32S, SL_FLOAT64S, SL_SECONDS
    ctypedef struct sl_column:
        sl_layout layout
        sl_style style
        const char *items
        const char *text
        const char *text_end
        Py_ssize_t stride
        const uint8_t *valid
    sl_cell sl_text_cell(const char *, size_t)
    sl_cell sl_real_cell(double)
    sl_cell sl_integer_cell(int64_t)
    sl_cell sl_time_cell(double)
    sl_cell sl_column_cell(const sl_column *, size_t)
    sl_cell sl_cell_name(sl_cell, const sl_style *, char *)
    size_t sl_columns_numbers(
        const sl_column *, const uint32_t *, size_t, const uint32_t *, size_t, double *
    )
    size_t sl_column_times(const sl_column *, const uint32_t *, size_t, double *)
    Py_ssize_t sl_column_codes(const sl_column *, const uint32_t *, size_t, int32_t *, uint32_t *)


cdef class Table:
    cdef sl_column *columns
    cdef readonly size_t width, height
    cdef list owners
    cdef readonly dict originals
    cdef sl_column *column(self, size_t index) except NULL
    cdef const uint32_t *checked(self, const uint32_t[::1] rows) except? NULL
