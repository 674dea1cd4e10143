from libc.stdint cimport uint32_t

from streamlearn._core.batch cimport sl_batch


cdef extern from "io/text.h" nogil:
    ctypedef struct sl_text_options:
        uint32_t hash_seed
        bint hash_all, training, skip_bad_rows, zero_is_negative, classes
        float min_label, max_label
        unsigned char ignored[256]
        size_t n_names
        const char **names
    ctypedef struct sl_text_report:
        int status
        size_t bad_line, bad_start, bad_end
        size_t lines, skipped_rows, missing_values, zero_labels, negative_weights, save_commands
    sl_text_report sl_parse_text(const sl_text_options *, const char *, size_t, sl_batch *, uint32_t *)
