#include "linear/pooling.h"

#include <float.h>
#include <string.h>

#include "linear/weights.h"

enum { PIECE_FLOATS = 4096 }; /* so that going plane by plane stays within the cache */

static size_t piece_end(const sl_table *t, size_t first, size_t stop) {
    const size_t end = first + 1 + PIECE_FLOATS / t->slot_floats;
    return end < stop ? end : stop;
}

/* Runs over the places of the weights of the slots [first, end). */
#define EACH_WEIGHT(at)                                                                            \
    for (size_t k = 0; k < t->n_outputs; k++)                                                      \
        for (size_t at = first * t->slot_floats + k; at < end * t->slot_floats;                    \
             at += t->slot_floats)

void sl_hand_out(const sl_table *t, float *copy, size_t n_copies, const uint8_t *roles) {
    const float part = 1.0f / n_copies;
    for (size_t first = 0, end; first < t->n_slots; first = end) {
        end = piece_end(t, first, t->n_slots);
        const size_t start = first * t->slot_floats;
        memcpy(copy + start, t->floats + start, (end - first) * t->slot_floats * sizeof(float));
        for (size_t p = 0; p < t->n_planes; p++) {
            float *plane = copy + sl_plane_offset(t, p);
            if (roles[p] == SL_SUM) EACH_WEIGHT(at) plane[at] *= part;
        }
    }
}

static float joined(float *const *copies, size_t n_copies, size_t at, sl_role role) {
    double total = 0;
    float largest = 0;
    for (size_t c = 0; c < n_copies; c++)
        total += copies[c][at], largest = sl_max(largest, copies[c][at]);
    if (role == SL_SUM) return sl_max(sl_min(total, FLT_MAX), -FLT_MAX);
    return role == SL_MEAN ? total / n_copies : largest;
}

/* The mean of the weights at `at`, each shrunk from its own scale to the largest. */
static float rescaled(float *const *copies, size_t n_copies, size_t at, size_t scale_at,
                      float largest) {
    double total = 0;
    for (size_t c = 0; c < n_copies; c++) {
        const float own = copies[c][scale_at];
        total += 0 < own && own < largest ? copies[c][at] * (own / largest) : copies[c][at];
    }
    return total / n_copies;
}

void sl_pool(const sl_table *t, float *const *copies, size_t n_copies, const uint8_t *roles,
             size_t first, size_t stop) {
    for (size_t end; first < stop; first = end) {
        end = piece_end(t, first, stop);
        for (size_t p = 0; p < t->n_planes; p++) {
            const size_t offset = sl_plane_offset(t, p);
            EACH_WEIGHT(at) {
                const float value = joined(copies, n_copies, at + offset, roles[p]);
                t->floats[at + offset] = value;
                if (roles[p] == SL_SCALE)
                    t->floats[at] = rescaled(copies, n_copies, at, at + offset, value);
            }
        }
    }
}
