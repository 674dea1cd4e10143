/* Learning is AdaGrad with one sum of squares G_i for a feature's weight and all its factors:
 *
 *     r_i = rate / sqrt((G_i + 10 noise) size),   size = 1 + sum_i z_i^2
 *     w_i -= r_i g z_i
 *     v_i = v_i / (1 + decay_i) - b r_i g z_i (S - v_i z_i),   b = 14 / sqrt(size (reach + 1/2))
 *
 * `noise` is the mean of g^2 over all rows, so a new feature starts as if it had met ten of them.
 * g is the loss's importance-invariant step, which cannot overshoot. `reach` is about |S|^2, so
 * small factors grow quickly and large ones are not shaken. Factors grow only where the gradients
 * agree from row to row, and elsewhere they decay: by a penalty that follows the noise, and by
 * 1 / (2 age), which is strong only while a feature is rare. Rows that come only once can hardly
 * be overfitted, so for them both are a tenth as strong. */
#include <float.h>
#include <stdlib.h>

#include "common/rounding.h"
#include "common/simd.h"
#include "factorization/fm.h"
#include "linear/kernels/change_detection.h"
#include "linear/loss.h"

#define PRIOR_ROWS 10.f
/* Shared among a row's features, so that a wide row starts no noisier. */
#define FIRST_LENGTH 0.15f
#define BOOST 14.f
#define LEAST_REACH 0.5f
#define NOISE_PENALTY 0.025f
#define FRESH_CAUTION 0.1f

enum {
    WINDOW = 64,       /* features whose slots are found together, so their cache misses overlap */
    ON_STACK = 512,    /* features */
    PER_CALL = 1 << 22 /* likewise; then the caller may look for a signal */
};

typedef struct {
    sl_fm_slot *slot;
    float z, rate;
} use;

typedef struct {
    vfloat sum[SL_FM_MAX_RANK / SL_LANES]; /* S = sum_i v_i z_i */
    float score;
    float reach; /* (|S|^2 + sum_i |v_i z_i|^2) / 2, which stands in for each |S - v_i z_i|^2 */
} forward;

SL_INLINE void score_pairs(const use *uses, size_t n, size_t width, forward *f) {
    sl_sum pairs = {0}, reach = {0};
    SL_EACH_VECTOR(k, width) {
        vfloat sum = {0}, products = {0};
        for (size_t i = 0; i < n; i++) {
            const vfloat term = SL_AT(vfloat, uses[i].slot->factors + k) * uses[i].z;
            products += sum * term, sum += term;
        }
        f->sum[k / SL_LANES] = sum;
        sl_sum_add(&pairs, j, products);
        sl_sum_add(&reach, j, sum * sum - products);
    }
    f->score = sl_sum_total(&pairs);
    f->reach = sl_sum_total(&reach);
}

SL_INLINE sl_status learn_row(sl_fm *m, sl_miss miss, float e, const uint32_t *hashes,
                              const float *values, use *uses, size_t n, size_t width,
                              const forward *f) {
    const sl_fm_settings s = m->settings;
    const float inflation = m->drift->state.inflation;
    if (!isfinite(e * miss.slope * miss.slope)) return SL_DIVERGED;
    const float squared = sl_min(e * miss.slope * miss.slope * inflation, 1e36f);
    if (!miss.is_off) return SL_OK;
    m->squares += squared, m->count += e * inflation;
    const float noise = (float)(m->squares / m->count);
    const float prior = (PRIOR_ROWS * noise + 1e-20f) * inflation;
    /* At half the linear rate, steps must cool four times as late to converge as fast. */
    const float dither = sl_dither(m->count), cooling = sl_drift_cooling(m->drift) / 4;
    const float leak = sl_drift_leak(m->drift) * e * noise * inflation;
    float size = 1, q = 0;
    for (size_t i = 0; i < n; i++) {
        use *u = &uses[i];
        if (!u->slot->unit) u->slot = sl_fm_take(m, hashes[i], FIRST_LENGTH / sqrtf(n));
        sl_fm_slot *slot = u->slot;
        sl_fm_widen(slot, values[i]);
        u->z = values[i] * slot->unit;
        const float zz = u->z * u->z;
        slot->squares = sl_add(slot->squares, squared * zz, dither);
        slot->count = sl_add(slot->count, e, dither);
        u->rate = sl_fm_rate(slot->squares + prior, cooling);
        size += zz, q += u->rate * zz;
    }
    const float own = sl_fm_rate((float)m->squares + prior, cooling), narrowing = 1 / sqrtf(size);
    /* The rate is half the linear model's, to keep factors quiet, so a change needs more gain. */
    const float speed = sl_drift_speed(m->drift) * (2 - 1 / m->drift->state.gain);
    const float rate = s.rate * narrowing * speed;
    const float boost = BOOST * narrowing / sqrtf(f->reach + LEAST_REACH);
    q = q * (1 + boost * f->reach) + own;
    const float step = rate * sl_invariant_step(s.loss, miss, e, rate * q);
    /* After a change, stale factors fade sooner than they could be unlearnt. */
    const float caution = (m->is_repeating ? 1 : FRESH_CAUTION) + 4 * (m->drift->state.gain - 1);
    const float penalty = (s.l2 + caution * NOISE_PENALTY * sqrtf(noise)) * e * rate * boost;
    const float oldest = sl_drift_has_forgotten(m->drift) ? m->drift->state.age : FLT_MAX;
    m->intercept = sl_add(m->intercept, step * own, dither);
    for (size_t i = 0; i < n; i++) {
        const use u = uses[i];
        const float move = step * u.rate * u.z, pull = boost * move;
        const float age = sl_min(u.slot->count, oldest) + 2 * PRIOR_ROWS;
        const float decay = age * (penalty * u.rate * u.z * u.z) + caution * e / 2; /* x age */
        const float lost = decay / (age + decay) + pull * u.z; /* 1 - lost would round to 1 */
        const float leaked = u.slot->weight * sl_min(leak * (u.rate * u.z) * (u.rate * u.z), 0.01f);
        u.slot->weight = sl_add(u.slot->weight, move - leaked, dither);
        SL_EACH_VECTOR(k, width) {
            vfloat_at *v = &SL_AT(vfloat, u.slot->factors + k);
            *v += f->sum[k / SL_LANES] * pull - *v * lost;
        }
    }
    return SL_OK;
}

SL_INLINE sl_status process_row(sl_fm *m, bool learning, const sl_batch *b, size_t r, use *uses,
                                size_t width, float *scores, float *sums) {
    const sl_row *row = &b->rows[r];
    const size_t start = sl_row_start(b, r), n = sl_row_start(b, r + 1) - start;
    const uint32_t *hashes = b->hashes + start;
    const float *values = b->values + start;
    const bool learns = learning && !isnan(row->label) && !row->held_out && row->weight > 0;
    float linear = row->base;
    for (size_t i = 0; i < n; i++) {
        /* An earlier row of the window may have given the feature its slot. */
        if (learning && !uses[i].slot->unit) uses[i].slot = sl_fm_find(m, hashes[i]);
        const float z = values[i] * uses[i].slot->unit;
        uses[i].z = sl_clamp(z, -1, 1);
        linear += uses[i].slot->weight * (learns ? uses[i].z : z);
    }
    forward f;
    score_pairs(uses, n, width, &f);
    scores[r] = f.score = (f.score + linear) + m->intercept;
    if (!isfinite(f.score)) return learns ? SL_DIVERGED : SL_OVERFLOW;
    if (sums) memcpy(sums + r * width, f.sum, width * sizeof *sums);
    if (!learns) return SL_OK;
    const sl_miss miss = sl_miss_of(m->settings.loss, m->settings.tau, f.score, row->label);
    const float e = row->weight / m->settings.usual_weight;
    const sl_status status = learn_row(m, miss, e, hashes, values, uses, n, width, &f);
    if (status) return status;
    sl_drift_update(m->drift, b, r, UINT32_MAX, e, miss.slope, miss.slope * miss.slope, false);
    if (m->drift->state.inflation > SL_MAX_INFLATION) sl_fm_deflate(m);
    if (sl_cycles_are_due(m->drift)) sl_fm_fill_cycles(m);
    return SL_OK;
}

SL_INLINE sl_status process_window(sl_fm *m, bool learning, const sl_batch *b, size_t *next,
                                   size_t width, float *scores, float *sums) {
    const size_t first = sl_row_start(b, *next), last = sl_row_start(b, b->size.rows);
    size_t stop = *next + 1;
    while (stop < b->size.rows && sl_row_start(b, stop + 1) - first <= WINDOW) stop++;
    const size_t n = sl_row_start(b, stop) - first;
    use few[ON_STACK], *uses = n <= ON_STACK ? few : malloc(n * sizeof *uses);
    if (!uses) return SL_NO_MEMORY;
    for (size_t i = first; i < first + n; i++) {
        if (i + WINDOW < last) __builtin_prefetch(m->index + sl_fm_home(m, b->hashes[i + WINDOW]));
        sl_fm_slot *slot = uses[i - first].slot = sl_fm_find(m, b->hashes[i]);
        __builtin_prefetch(slot), __builtin_prefetch(slot->factors + SL_FM_LANES - 1);
    }
    sl_status status = SL_OK;
    while (*next < stop && !status) {
        use *row_uses = uses + (sl_row_start(b, *next) - first);
        status = process_row(m, learning, b, *next, row_uses, width, scores, sums);
        *next += !status;
    }
    if (uses != few) free(uses);
    return status;
}

SL_KERNEL(sl_status, sl_fm_process,
          (sl_fm * m, bool learning, const sl_batch *b, size_t *next, float *scores, float *sums),
          (m, learning, b, next, scores, sums)) {
    const size_t enough = sl_row_start(b, *next) + (size_t)PER_CALL;
    sl_status status = SL_OK;
    while (*next < b->size.rows && sl_row_start(b, *next) < enough && !status)
        status = m->width == SL_FM_LANES
                     ? process_window(m, learning, b, next, SL_FM_LANES, scores, sums)
                     : process_window(m, learning, b, next, m->width, scores, sums);
    return status;
}
