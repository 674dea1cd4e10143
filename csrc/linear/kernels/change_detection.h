/* The two tests of drift.h. Both are CUSUMs of a supermartingale, so on steady data the chance of
 * a false alarm falls as e^-threshold, however rare the labels or heavy their tails. The threshold
 * grows as the log of the age, so false alarms do not keep a model from converging.
 *
 * The gradient test asks whether a row's gradient agrees with the recent ones. Near the optimum it
 * does not (Pflug 1983); if it does, larger steps would have paid. Gradients are hashed into a few
 * buckets, and "recent" has four spans, for sudden changes and for slow ones.
 *
 * The loss test asks whether errors have grown. It sees changes that are spread over too many
 * features for the buckets, or that lie in crosses and factors. */
#ifndef SL_CHANGE_DETECTION_H
#define SL_CHANGE_DETECTION_H

#include "common/batch.h"
#include "common/elementary.h"
#include "common/simd.h"
#include "linear/drift.h"

#define DRIFT_YOUNGEST 64. /* rows; alarms leave at least so many in the sums */
#define DRIFT_MAX_GAIN 4.f
#define DRIFT_GAIN_ROWS 256.f    /* in which the gain fades */
#define DRIFT_BUCKET_ROWS 1024.f /* over which a bucket's size is measured */
#define DRIFT_CALM_ROWS 1000.    /* the fewest between two changes */
#define DRIFT_SAMPLED_CALM 16384.
#define DRIFT_LONG_ROWS 65536.
#define DRIFT_OUTLIER_SQUARE 1e5 /* of a slope, as labels are in units of their spread or mean */
#define DRIFT_QUIET_SLOPE 8      /* for each quiet row before it, which makes no outlier */
#define DRIFT_LOSS_STAKE 0.25f
/* After a batch the sums keep at least so many horizons, unless its errors have about tripled,
 * which overcomes the handicap, or the model has lost its skill. Then batches count as a stream a
 * while. */
#define DRIFT_HORIZONS 32
#define DRIFT_HANDICAP 0.8f
#define DRIFT_RECENT_ROWS 128.
#define DRIFT_SKILL_LOST 1.6
#define DRIFT_LEVEL_SHARE 0.02
#define DRIFT_URGENT_ROWS 2000
/* Late labels count as batches of so many rows, whatever their delay, and are never urgent. The
 * steps then stay too small to chase a spell, but follow a change in a few thousand rows. */
#define DRIFT_LATE_HORIZON 128
/* The odds that raise an alarm, for each row of age. Real errors come in spells that are no change,
 * so the loss test needs far more. */
#define DRIFT_GRADIENT_ODDS 8.f
#define DRIFT_LOSS_ODDS 1000.f

/* The row's features, summed by bucket. Those that share a weight, by `mask`, share a bucket. */
SL_INLINE void drift_sketch(const sl_batch *b, size_t r, uint32_t mask, float *buckets) {
    buckets[0] = 1; /* the intercept */
    for (size_t i = sl_row_start(b, r), end = sl_row_start(b, r + 1); i < end; i++) {
        const uint32_t mixed = (b->hashes[i] & mask) * 0x9e3779b1u;
        buckets[(uint64_t)mixed * SL_DRIFT_BUCKETS >> 32] += b->values[i];
    }
}

/* `error` is the slope over its root mean square. For x of mean zero, the mean of
 * exp(x - x^2 / 6 - E x^2 / 3) is at most 1 (Delyon 2009). */
SL_INLINE bool gradients_agree(sl_drift_state *s, const float *buckets, float error) {
    static const float fading[] = {1 / 16.f, 1 / 128.f, 1 / 1024.f, 1 / 8192.f};
    /* 2 / sqrt(span): the weakest agreement that each span can tell from noise. */
    static const float stakes[] = {0.5f, 0.177f, 0.0625f, 0.0221f};
    const float share = 1 / (float)++s->n_tested, step = sl_max(share, 1 / DRIFT_BUCKET_ROWS);
    float sizes[SL_DRIFT_BUCKETS], agreements[SL_DRIFT_SPANS];
    /* The small constants keep idle buckets clear of subnormal floats, which are slow. */
    _Pragma("omp simd") for (size_t k = 0; k < SL_DRIFT_BUCKETS; k++) {
        const float x = sl_max(sl_min(buckets[k], 1e18f), -1e18f);
        s->bucket_squares[k] = s->bucket_squares[k] * (1 - step) + (x * x + 1e-30f) * step;
        sizes[k] = x / sqrtf(s->bucket_squares[k]);
    }
    SL_UNROLL for (size_t span = 0; span < SL_DRIFT_SPANS; span++) {
        sl_sum sum = {0};
        SL_UNROLL for (size_t k = 0; k < SL_DRIFT_BUCKETS; k += SL_LANES) {
            const vfloat x = SL_AT(vfloat, sizes + k);
            vfloat_at *momentum = &SL_AT(vfloat, s->momentum + span * SL_DRIFT_BUCKETS + k);
            sl_sum_add(&sum, k, *momentum * x);
            *momentum = *momentum * (1 - fading[span]) + (x * error + 1e-12f);
        }
        agreements[span] = sl_sum_total(&sum);
    }
    _Pragma("omp simd") for (size_t span = 0; span < SL_DRIFT_SPANS; span++) {
        const float a = agreements[span], pace = sl_max(share, fading[span]);
        float *squares = s->agreement_squares + span;
        *squares = *squares * (1 - pace) + (a * a + 1e-30f) * pace;
        const float stake = stakes[span] * a / sqrtf(*squares), x = sl_min(stake * error, 3);
        const float gained = x - x * x * (1.f / 6) - stake * stake * (1.f / 3);
        s->evidence[span] = sl_max(s->evidence[span] + gained, 0);
    }
    const float *e = s->evidence, most = sl_max(sl_max(e[0], e[1]), sl_max(e[2], e[3]));
    return most > 8 && sl_exp(most) > DRIFT_GRADIENT_ODDS * (s->age + DRIFT_CALM_ROWS);
}

/* The winnings of a bet that `square`, in units of the noise, is above 1. No single row can more
 * than quadruple them. */
SL_INLINE bool errors_grew(sl_drift_state *s, float square, float handicap) {
    const float won = sl_min(1 + DRIFT_LOSS_STAKE * (square - 1), 4);
    s->loss_evidence = sl_max(s->loss_evidence, 1) * (won * handicap);
    return s->loss_evidence > DRIFT_LOSS_ODDS * s->age;
}

/* Whether recent errors are far larger than usual, and not just because the level has moved. */
SL_INLINE bool lost_its_skill(sl_drift_state *s, double error) {
    s->recent_mean += (error - s->recent_mean) * (1 / DRIFT_RECENT_ROWS);
    s->recent_noise += (error * error - s->recent_noise) * (1 / DRIFT_RECENT_ROWS);
    return s->recent_noise > DRIFT_SKILL_LOST * s->long_noise &&
           s->recent_mean * s->recent_mean < DRIFT_LEVEL_SHARE * s->recent_noise;
}

static inline void drift_alarm(sl_drift_state *s, double horizon) {
    s->loss_evidence = 0;
    memset(s->evidence, 0, sizeof s->evidence);
    if (s->age < 2 * DRIFT_HORIZONS * horizon) return;
    if (s->calm >= fmax(s->age / 2, DRIFT_CALM_ROWS))
        s->burst = 1;
    else if (s->burst && ++s->burst == 2)
        s->changes++;
    s->alarms++, s->calm = 0;
    const double age =
        fmin(s->age, fmax(s->age / 4, fmax(DRIFT_YOUNGEST, DRIFT_HORIZONS * horizon)));
    s->inflation *= s->age / age;
    s->age = age, s->n_noise = fmin(s->n_noise, age);
    if (!horizon) s->gain = sl_min(2 * s->gain, DRIFT_MAX_GAIN);
}

/* After a long calm the gradient test, which takes most of the time, sees one row in four, in no
 * fixed period. Where errors are rare it can spare none. */
SL_INLINE bool is_sampled(const sl_drift_state *s, float importance) {
    if (s->calm < DRIFT_SAMPLED_CALM || s->long_noise < 0.02 * importance * importance) return true;
    return (uint32_t)(int64_t)s->n_rows * 0x9e3779b1u < 1u << 30;
}

/* weight * square; but an outlier, which would silence the tests, can at most double its sum. A
 * count that comes once in n rows is n times the mean, so it is no outlier after n quiet rows. */
SL_INLINE double capped(double square, double weight, double sum, double quiet) {
    if (square <= DRIFT_OUTLIER_SQUARE) return weight * square;
    const double slope = DRIFT_QUIET_SLOPE * quiet;
    return fmin(weight * square, fmax(weight * fmax(DRIFT_OUTLIER_SQUARE, slope * slope), sum));
}

/* Takes note of row r, once it is learnt. `slope` is that of its loss, and `squares` the mean
 * over the outputs of its square. A penalty holds the weights off the optimum, so that gradients
 * would always agree. */
SL_INLINE void sl_drift_update(sl_drift *drift, const sl_batch *b, size_t r, uint32_t mask,
                               float importance, float slope, float squares, bool is_penalised) {
    sl_drift_state *s = &drift->state;
    s->age++, s->calm++, s->n_noise++;
    s->gain = 1 + (s->gain < 1.001f ? 0 : (s->gain - 1) * (1 - 1 / DRIFT_GAIN_ROWS));
    const double square = capped((double)slope * slope, (double)importance * importance,
                                 s->long_noise * s->n_rows, s->quiet);
    const double long_step = 1 / (++s->n_rows < DRIFT_LONG_ROWS ? s->n_rows : DRIFT_LONG_ROWS);
    s->noise += (square - s->noise) * (2 / (s->n_noise + 1)); /* later rows count for more */
    s->long_noise += (square - s->long_noise) * long_step;
    const double added = capped(squares, importance, s->row_squares * s->n_rows, s->quiet);
    s->row_squares += (added - s->row_squares) * long_step;
    s->quiet = (s->quiet + 1) * (slope >= 0);
    if (isinf(drift->horizon)) return;
    if (!drift->detects) {
        s->inflation *= drift->growth, s->age /= drift->growth;
        return;
    }
    if (!(s->noise > 0)) return;
    double horizon = s->urgent > 0 ? 0 : drift->horizon;
    s->urgent -= s->urgent > 0;
    bool is_alarm = errors_grew(s, square / s->noise, horizon > 0 ? DRIFT_HANDICAP : 1);
    bool is_urgent = is_alarm;
    if (!is_penalised && is_sampled(s, importance)) {
        float buckets[SL_DRIFT_BUCKETS] = {0};
        drift_sketch(b, r, mask, buckets);
        /* By the recent noise alone, a run of the common class would pass for a lagging model. */
        const double noise = s->noise > s->long_noise ? s->noise : s->long_noise;
        is_alarm |= gradients_agree(s, buckets, copysignf(sqrtf(square / noise), slope));
    }
    if (drift->horizon < 0) horizon = DRIFT_LATE_HORIZON, is_urgent = false;
    if (drift->horizon > 0)
        is_urgent |= lost_its_skill(s, copysign(sqrt(square), slope)) && is_alarm;
    if (is_urgent && horizon) s->urgent = DRIFT_URGENT_ROWS, horizon = 0;
    if (is_alarm) drift_alarm(s, horizon);
}

#endif
