#include "linear/weights.h"

#include <float.h>
#include <string.h>

sl_table sl_table_shape(size_t n_slots, size_t n_outputs, size_t n_planes) {
    const size_t width = n_outputs > 1 ? (n_outputs + 3) / 4 * 4 : 1;
    const size_t padded = n_planes == 1 ? 1 : n_planes <= SL_MARK ? 4 : 8;
    return (sl_table){n_slots, n_outputs, width, n_planes, width > 1 ? n_planes * width : padded,
                      NULL};
}

void sl_table_fill(const sl_table *t, size_t plane, float value) {
    float *first = t->floats + sl_plane_offset(t, plane);
    for (size_t i = 0; i < t->n_slots; i++)
        for (size_t k = 0; k < t->n_outputs; k++) first[i * t->slot_floats + k] = value;
}

int64_t sl_table_used(const sl_table *t, const float *initial, uint64_t *used) {
    int64_t count = 0;
    bool finite = true;
    for (size_t first = 0; first < t->n_slots; first += 64) {
        const size_t n = t->n_slots - first < 64 ? t->n_slots - first : 64;
        uint64_t bits = 0;
        for (size_t plane = 0; plane < t->n_planes; plane++)
            for (size_t k = 0; k < t->n_outputs; k++) {
                const float *x = t->floats + first * t->slot_floats + sl_plane_offset(t, plane) + k;
                for (size_t i = 0; i < n; i++, x += t->slot_floats) {
                    bits |= (uint64_t)(*x != initial[plane]) << i;
                    finite &= isfinite(*x) != 0;
                }
            }
        count += __builtin_popcountll(used[first / 64] = bits);
    }
    return finite ? count : -1;
}

size_t sl_list_slots(const uint64_t *used, size_t n_words, size_t first, uint32_t *slots) {
    size_t n = 0;
    for (size_t w = 0; w < n_words; w++)
        for (uint64_t bits = used[w]; bits; bits &= bits - 1)
            slots[n++] = first + 64 * w + __builtin_ctzll(bits);
    return n;
}

bool sl_table_copy(const sl_table *t, size_t plane, const uint32_t *slots, size_t n_slots,
                   size_t n_outputs, float *values, bool into_table) {
    float *first = t->floats + sl_plane_offset(t, plane);
    for (size_t i = 0; i < n_slots; i++, values += n_outputs) {
        if (slots[i] >= t->n_slots) return false;
        float *stored = first + slots[i] * t->slot_floats;
        float *to = into_table ? stored : values, *from = into_table ? values : stored;
        if (n_outputs == 1)
            *to = *from;
        else
            memcpy(to, from, n_outputs * sizeof *to);
    }
    return true;
}

static void deflate(const sl_table *t, sl_drift_state *drift) {
    const float factor = 1 / drift->inflation;
    float *first = t->floats + sl_plane_offset(t, 1);
    for (size_t i = 0; i < t->n_slots; i++)
        for (float *G = first + i * t->slot_floats, *end = G + t->n_outputs; G < end; G++)
            if (*G != 0) *G = sl_max(*G * factor, FLT_MIN);
    drift->inflation = 1;
}

void sl_settle(sl_learner *m) {
    const sl_table *t = &m->table;
    if (m->drift && m->drift->state.inflation != 1) deflate(t, &m->drift->state);
    const float gravity = m->state.gravity, contraction = m->state.contraction;
    if (gravity == 0 && contraction == 1) return;
    for (size_t i = 0; i < t->n_slots; i++)
        for (float *w = t->floats + i * t->slot_floats, *end = w + t->n_outputs; w < end; w++)
            if (*w != 0) *w = sl_shrink(*w, gravity) * contraction; /* unused pages stay unmapped */
    m->state.gravity = 0, m->state.contraction = 1;
}
