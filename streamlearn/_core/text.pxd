from libc.stdint cimport uint32_t, uint64_t

from streamlearn._core.batch cimport sl_batch


cdef extern from "io/text.h" nogil:
    ctypedef struct sl_text_options:
        uint32_t hash_seed
        bint hash_all, training, skip_bad_rows, zero_is_negative, classes, skips_heads
        float min_label, max_label
        unsigned char ignored[256]
        size_t n_names
        const char **names
    ctypedef struct sl_text_report:
        int status
        size_t bad_line, bad_start, bad_end
        size_t lines, skipped_rows, missing_values, zero_labels, negative_weights, save_commands
    sl_text_report sl_parse_text(const sl_text_options *, const char *, size_t, sl_batch *, uint32_t *)

cdef extern from "vw/events.h" nogil:
    ctypedef enum sl_event_form:
        pass
    ctypedef struct sl_event_shape:
        sl_event_form form
        uint32_t n_actions, first
    void sl_gather_events(
        const sl_text_options *, sl_event_shape, const char *, size_t, const sl_batch *, sl_batch *,
        sl_text_report *,
    )
    bint sl_list_events(const sl_batch *, sl_event_shape, sl_batch *, uint32_t *)
    size_t sl_hold_out_events(sl_batch *, uint64_t, uint64_t, uint64_t)


cdef inline sl_event_shape event_shape(options) except *:
    """From the fields of TextOptions."""
    cdef int form = ("", "logged action", "class costs", "action lines").index(options.events)
    return sl_event_shape(<sl_event_form>form, options.n_actions, options.first_action)
