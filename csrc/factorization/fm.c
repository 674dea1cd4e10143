#include "factorization/fm.h"

#include <string.h>

#include "io/spool.h"

size_t sl_fm_entries(size_t n_owned) {
    size_t n = 1024;
    while (n < 4 * n_owned) n *= 2; /* so sparse that most searches end at the first entry */
    return n;
}

static void enter(const sl_fm *m, size_t slot) {
    const uint32_t hash = sl_fm_slot_at(m, slot)->hash;
    *sl_fm_entry_of(m, hash) = (sl_fm_entry){hash, slot};
}

void sl_fm_reindex(sl_fm *m) {
    enum { AHEAD = 16 };
    memset(m->index, 0, m->n_entries * sizeof *m->index);
    m->n_entries = sl_fm_entries(m->n_owned);
    for (size_t slot = 1; slot <= m->n_owned; slot++) {
        if (slot + AHEAD <= m->n_owned)
            __builtin_prefetch(m->index + sl_fm_home(m, sl_fm_slot_at(m, slot + AHEAD)->hash));
        enter(m, slot);
    }
}

sl_fm_slot *sl_fm_take(sl_fm *m, uint32_t hash, float bound) {
    sl_fm_slot *slot = sl_fm_find(m, hash);
    if (slot->unit) return slot;
    if (slot == sl_fm_slot_at(m, 0)) {
        slot = sl_fm_slot_at(m, ++m->n_owned);
        slot->hash = hash;
        if (4 * m->n_owned > m->n_entries)
            sl_fm_reindex(m);
        else
            enter(m, m->n_owned);
    }
    slot->unit = 1e18f; /* which the first value lowers */
    const uint64_t stream = (uint64_t)m->settings.seed << 32 | hash;
    for (size_t k = 0; bound && k < m->rank; k++)
        slot->factors[k] = (int32_t)(sl_random(stream, k) >> 32) * (bound * 0x1p-31f);
    return slot;
}

void sl_fm_deflate(sl_fm *m) {
    const double factor = 1 / m->drift->state.inflation;
    const size_t n_used = m->n_owned + (m->n_owned == m->most_owned ? m->n_shared : 0);
    for (size_t slot = 1; slot <= n_used; slot++) sl_fm_slot_at(m, slot)->squares *= factor;
    m->squares *= factor, m->count *= factor;
    m->drift->state.inflation = 1;
}

static void fill_cycle(sl_fm *m, const uint32_t *hashes, size_t n, float least_squares) {
    const sl_fm_slot *last = NULL;
    float enough = 0;
    for (size_t i = 0; i < n; i++) {
        const sl_fm_slot *slot = sl_fm_find(m, hashes[i]);
        if (!slot->count || slot->squares < enough) continue;
        last = slot, enough = fmaxf(enough, slot->squares / SL_CYCLE_SHARES);
    }
    for (size_t i = 0; last && i < n; i++) {
        sl_fm_slot *slot = sl_fm_take(m, hashes[i], 0);
        slot->squares = fmaxf(slot->squares, least_squares);
        if (slot->count && slot->squares >= enough) last = slot;
        if (!slot->count) {
            slot->weight = last->weight, slot->unit = last->unit;
            memcpy(slot->factors, last->factors, m->width * sizeof(float));
        }
    }
}

void sl_fm_fill_cycles(sl_fm *m) {
    const sl_drift *drift = m->drift;
    if (m->most_owned - m->n_owned < 2 * drift->cycles_length) return;
    const float least = sl_cycle_least_squares(drift, m->squares);
    for (size_t at = 0; at < drift->cycles_length; at += 1 + drift->cycles[at])
        fill_cycle(m, drift->cycles + at + 1, drift->cycles[at], least);
}
