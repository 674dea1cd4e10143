#include "vw/vw_records.h"

#include "common/number.h"
#include "linear/weights.h"

static size_t record_bytes(const sl_record_layout *l) {
    return l->number_bytes + l->n_floats * sizeof(float);
}

static float *cell(const sl_table *t, size_t slot, size_t output, size_t plane) {
    return t->floats + slot * t->slot_floats + sl_plane_offset(t, plane) + output;
}

static uint64_t number_of(const sl_record_layout *l, const char *record) {
    uint32_t halves[2] = {0};
    memcpy(halves, record, 4);
    if (l->number_bytes == 8) memcpy(halves + 1, record + 4, 4);
    return halves[0] | (uint64_t)halves[1] << 32;
}

static float float_of(const sl_record_layout *l, const char *record, size_t k) {
    float value;
    memcpy(&value, record + l->number_bytes + k * sizeof value, sizeof value);
    return value;
}

void sl_write_records(const sl_record_layout *l, const sl_table *t, const uint32_t *slots,
                      size_t n_slots, sl_buffer *out) {
    char *record = sl_buffer_room(out, n_slots * t->n_outputs * record_bytes(l));
    if (!record) return;
    for (size_t i = 0; i < n_slots; i++)
        for (size_t c = 0; c < t->n_outputs; c++) {
            memcpy(record, &(uint64_t){((uint64_t)slots[i] << l->shift) + c}, 8);
            bool is_used = false;
            for (size_t k = 0; k < l->n_floats; k++) {
                const float *value = cell(t, slots[i], c, l->planes[k]);
                memcpy(record + l->number_bytes + k * sizeof *value, value, sizeof *value);
                is_used |= *value != 0;
            }
            if (is_used) record += record_bytes(l);
        }
    out->size = record - out->data;
}

bool sl_read_records(const sl_record_layout *l, const sl_table *t, const char *record,
                     size_t n_records) {
    for (; n_records--; record += record_bytes(l)) {
        const uint64_t number = number_of(l, record), slot = number >> l->shift,
                       output = number - (slot << l->shift);
        if (slot >= t->n_slots) return false;
        for (size_t k = 0; k < l->n_floats; k++) {
            const float value = float_of(l, record, k);
            if (!isfinite(value)) return false;
            if (output < t->n_outputs && l->planes[k] < t->n_planes)
                *cell(t, slot, output, l->planes[k]) = value;
        }
    }
    return true;
}

static char *put(char *out, const char *text, size_t length) {
    return (char *)memcpy(out, text, length) + length;
}

/* "name:", "name[class]:" or "lrq^name^factor:" */
static char *print_name(char *out, const sl_record_names *names, const char *name, size_t length,
                        uint64_t part) {
    const bool is_factor = part && names->are_factors;
    out = put(is_factor ? put(out, "lrq^", 4) : out, name, length);
    if (part) {
        *out++ = is_factor ? '^' : '[';
        out = sl_write_integer(out, part);
    }
    if (part && !is_factor) *out++ = ']';
    return put(out, ":", 1);
}

void sl_print_records(const sl_record_layout *l, const sl_record_names *names, const char *record,
                      size_t n_records, sl_buffer *text) {
    for (; n_records--; record += record_bytes(l)) {
        const uint64_t number = number_of(l, record), slot = number >> names->shift;
        size_t length = 0;
        const char *name = names->slots ? sl_slot_name(names->slots, slot, &length) : NULL;
        char *out = sl_buffer_room(text, length + (l->n_floats + 4) * SL_MAX_GENERAL_LENGTH);
        if (!out) return;
        if (name)
            out = print_name(out, names, name, length, number - (slot << names->shift));
        else if (names->marks_unnamed)
            *out++ = ':';
        out = sl_write_integer(out, number);
        for (size_t k = 0; k < l->n_floats; k++) {
            *out++ = k ? ' ' : ':';
            out = sl_write_general(out, float_of(l, record, k));
        }
        *out++ = '\n';
        text->size = out - text->data;
    }
}
