#include "features/name_sampler.h"

void sl_name_sampler_prune(sl_name_sampler *s) {
    sl_use *uses = (sl_use *)s->probe.data;
    double *draws = (double *)s->probe_draws.data;
    const size_t n_uses = s->probe.size / sizeof *uses;
    size_t u = 0, uses_kept = 0, rows_kept = 0;
    for (size_t row = 0; row < s->probe_draws.size / sizeof *draws; row++) {
        const bool stays = draws[row] < s->threshold;
        for (; u < n_uses && uses[u].row == row; u++) {
            if (stays) {
                uses[uses_kept] = uses[u];
                uses[uses_kept++].row = rows_kept;
            }
        }
        if (stays) draws[rows_kept++] = draws[row];
    }
    s->probe.size = uses_kept * sizeof *uses;
    s->probe_draws.size = rows_kept * sizeof *draws;
}

bool sl_name_sampler_add(sl_name_sampler *s, size_t nth, const sl_use *uses, size_t n_uses) {
    s->rows += 1 / s->share;
    s->features += n_uses / s->share;
    if (s->share < s->threshold) s->threshold = s->share;
    const double draw = ((const double *)s->chosen.data)[nth];
    if (draw >= s->threshold) return true;
    sl_use *added = (sl_use *)sl_buffer_room(&s->probe, n_uses * sizeof *uses);
    if (!added || !sl_buffer_room(&s->probe_draws, sizeof draw)) return false;
    for (size_t u = 0; u < n_uses; u++) {
        added[u] = uses[u];
        added[u].row = s->probe_draws.size / sizeof draw;
    }
    s->probe.size += n_uses * sizeof *uses;
    sl_buffer_add(&s->probe_draws, &draw, sizeof draw);
    /* Rows count too, as some may have no features. */
    const size_t size = s->probe.size / sizeof *uses + s->probe_draws.size / sizeof draw;
    if (2 * size > 3 * s->probe_size) {
        s->threshold *= 2. / 3;
        sl_name_sampler_prune(s);
    }
    return true;
}

void sl_name_sampler_free(sl_name_sampler *s) {
    free(s->chosen.data);
    free(s->probe.data);
    free(s->probe_draws.data);
}
