#include "linear/weights.h"

/* An output's weight of the feature, whose largest |x| is 0 until it has been learnt. */
static float *weight_of(const sl_table *t, uint32_t hash, size_t output, bool *is_learnt) {
    float *weight = t->floats + (hash & (t->n_slots - 1)) * t->slot_floats + output;
    *is_learnt = weight[sl_plane_offset(t, 2)] > 0;
    return weight;
}

static void fill_cycle(const sl_table *t, const uint32_t *hashes, size_t n, size_t output) {
    bool is_learnt = false;
    float last = 0;
    for (size_t i = n; i-- && !is_learnt;) last = *weight_of(t, hashes[i], output, &is_learnt);
    if (!is_learnt) return;
    for (size_t i = 0; i < n; i++) {
        float *weight = weight_of(t, hashes[i], output, &is_learnt);
        if (is_learnt)
            last = *weight;
        else
            *weight = last;
    }
}

void sl_fill_cycles(const sl_learner *m) {
    if (!m->drift) return;
    for (size_t at = 0; at < m->cycles_length; at += 1 + m->cycles[at])
        for (size_t output = 0; output < m->table.n_outputs; output++)
            fill_cycle(&m->table, m->cycles + at + 1, m->cycles[at], output);
}
