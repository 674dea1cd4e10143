/* Which rows have their features listed: a share that falls as they come, to fit a budget. */
#ifndef SL_NAME_SAMPLER_H
#define SL_NAME_SAMPLER_H

#include <stdint.h>

#include "common/buffer.h"
#include "common/cpu.h"
#include "io/spool.h"

enum { SL_NAME_SAMPLER_SEED = 0x6E616D65 };

typedef struct {
    uint32_t row, entry, hash, column;
    float value;
} sl_use;

/* Each row gets a draw from 0 to 1. The probe is the uses of the rows whose draw is below a bar. */
typedef struct {
    size_t probe_size; /* in uses; it holds up to half as many again */
    uint64_t n_drawn;
    double rows, features; /* that the listed ones stand for */
    double share, bar;
    sl_buffer chosen;             /* the draws of the rows that were chosen last */
    sl_buffer probe, probe_draws; /* of sl_use, and a double for each of its rows */
} sl_name_sampler;

typedef struct {
    double features, least_share;
} sl_budget;

/* The budget's share of the features so far, and of those expected in `ahead` more rows. */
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
    s->share = share, s->chosen.size = 0;
    for (size_t r = 0; r < n_rows; r++) {
        const double draw = sl_name_sampler_draw(s, r);
        if (draw >= share) continue;
        rows[s->chosen.size / sizeof draw] = r;
        sl_buffer_add(&s->chosen, &draw, sizeof draw);
    }
    s->n_drawn += n_rows;
    return s->chosen.size / sizeof(double);
}

/* Takes the uses of the row that was chosen nth. False without memory. */
bool sl_name_sampler_add(sl_name_sampler *survey, size_t nth, const sl_use *uses, size_t n_uses);
/* Drops the rows of the probe that are no longer below the bar. */
void sl_name_sampler_settle(sl_name_sampler *survey);
void sl_name_sampler_free(sl_name_sampler *survey);

#endif
