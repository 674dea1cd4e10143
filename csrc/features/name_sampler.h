/* Samples the rows whose feature names are recorded. The sampling rate falls as rows arrive, so
 * that the work stays within a budget. */
#ifndef SL_NAME_SAMPLER_H
#define SL_NAME_SAMPLER_H

#include <stdint.h>

#include "common/buffer.h"
#include "common/cpu.h"
#include "io/spool.h"

enum { SL_NAME_SAMPLER_SEED = 0x6E616D65 };

typedef struct {
    /* One occurrence of a feature in a row. `entry` is its index in the name table. */
    uint32_t row, entry, hash, column;
    float value;
} sl_use;

/* Each row gets a uniform random draw from 0 to 1, and is sampled if that is below `share`. The
 * probe is a smaller sample, which keeps every feature of the rows whose draw is below `threshold`.
 */
typedef struct {
    size_t probe_size; /* the target number of occurrences; it may reach 1.5 times this */
    uint64_t n_drawn;
    double rows, features; /* estimated totals, including the rows that were not sampled */
    double share, threshold;
    sl_buffer chosen;             /* the draws of the rows that were chosen last */
    sl_buffer probe, probe_draws; /* of sl_use, and a double for each of its rows */
} sl_name_sampler;

typedef struct {
    double features, least_share;
} sl_budget;

/* Returns the sampling rate: the budget divided by the number of features seen so far and expected
 * in `ahead` more rows, but at least the minimum rate. */
SL_INLINE double sl_name_sampler_share(const sl_name_sampler *s, sl_budget budget, double ahead) {
    const double expected = s->features * (ahead && s->rows ? 1 + ahead / s->rows : 1);
    const double share = expected > budget.features ? budget.features / expected : 1;
    return share > budget.least_share ? share : budget.least_share;
}

SL_INLINE double sl_name_sampler_draw(const sl_name_sampler *s, size_t ahead) {
    return (sl_random(SL_NAME_SAMPLER_SEED, s->n_drawn + ahead) >> 11) * 0x1p-53;
}

/* Chooses a share of the next n_rows. Writes their positions, and returns their number. */
SL_INLINE size_t sl_name_sampler_choose(sl_name_sampler *s, double share, size_t n_rows,
                                        uint32_t *rows) {
    s->share = share;
    s->chosen.size = 0;
    for (size_t r = 0; r < n_rows; r++) {
        const double draw = sl_name_sampler_draw(s, r);
        if (draw >= share) continue;
        rows[s->chosen.size / sizeof draw] = r;
        sl_buffer_add(&s->chosen, &draw, sizeof draw);
    }
    s->n_drawn += n_rows;
    return s->chosen.size / sizeof(double);
}

/* Adds the feature occurrences of the nth chosen row. Returns false if memory runs out. */
bool sl_name_sampler_add(sl_name_sampler *sampler, size_t nth, const sl_use *uses, size_t n_uses);
/* Drops the rows of the probe whose draw is no longer below the threshold. */
void sl_name_sampler_prune(sl_name_sampler *sampler);
void sl_name_sampler_free(sl_name_sampler *sampler);

#endif
