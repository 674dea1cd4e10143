/* The online rule's answer to data that changes, for any learner that steps by AdaGrad.
 *
 * AdaGrad's steps shrink for ever, which is right only while the data stays the same. Two
 * sequential tests, in kernels/change_detection.h, tell when they have become too small. Each alarm
 * forgets three quarters of the sums of squared gradients, which doubles the steps for good, and
 * doubles them once more for a few hundred rows. A large change raises one alarm after another
 * until the model has caught up, and a false alarm costs little. With a half-life there are no
 * tests, and the sums fade at a fixed pace.
 *
 * To forget takes no pass over the table: the stored sums are `inflation` times the true ones. */
#ifndef SL_DRIFT_H
#define SL_DRIFT_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SL_DRIFT_BUCKETS = 32,
    SL_DRIFT_SPANS = 4,
    SL_DRIFT_LEAST_ROWS = 5,
    SL_DRIFT_COOL_ROWS = 16384,
    SL_DRIFT_COOL_SQUARES = 20, /* about as many rows of a rare class */
    SL_DRIFT_LEAKY_AGE = 1024,
    SL_CYCLE_PERIOD = 64, /* rows */
    SL_CYCLE_LEAST_ROWS = 256,
    SL_CYCLE_SHARES = 16,
};

/* Beyond this, the learner divides its sums by the inflation, before they overflow. */
#define SL_MAX_INFLATION 0x1p48

typedef struct {
    double inflation;
    float gain; /* the passing factor on the steps, 1 or more */
    double age; /* how many rows the sums stand for */
    double n_rows;
    double noise, n_noise; /* the mean of (importance * slope)^2, and of how many rows */
    double long_noise;  /* the same over rows that no alarm shortens, so it recalls rare labels */
    double row_squares; /* the mean that a row adds to the intercept's sum */
    double recent_mean, recent_noise; /* of importance * slope, in the last rows of batches */
    double quiet;                     /* rows since a label was last above its prediction */
    double n_tested;                  /* rows, by the gradient test */
    double urgent;                    /* rows for which the horizon is still set aside */
    /* Alarms come in bursts, and a burst that follows a calm is one change. */
    uint64_t alarms, changes, burst;
    double calm; /* rows since the last alarm */
    float loss_evidence, evidence[SL_DRIFT_SPANS];
    float agreement_squares[SL_DRIFT_SPANS], bucket_squares[SL_DRIFT_BUCKETS];
    float momentum[SL_DRIFT_SPANS * SL_DRIFT_BUCKETS];
} sl_drift_state;

typedef struct {
    bool detects;  /* whether the tests run */
    double growth; /* otherwise, of the inflation with each row: 2^(1 / half-life) */
    /* 0 for a stream. For a shuffled batch, its rows: the model will then stand still for about as
     * long, so a passing change is not worth following. Infinite for rows that come again.
     * Negative for rows whose labels came late: a passing change is over before it can be learnt.
     */
    double horizon;
    /* The caller's: for each cycle of features, such as the months, its length and its hashes.
     * Every row has one of a cycle, so they share in the intercept, and a weight of 0 would make
     * the score jump. One that was never learnt takes the weight of the last before it that was,
     * unless that has under 1 / SL_CYCLE_SHARES of the largest sum, so is a poor guide. */
    const uint32_t *cycles;
    size_t cycles_length;
    sl_drift_state state;
} sl_drift;

/* The factor on a step that was worked out from the stored sums. */
static inline float sl_drift_speed(const sl_drift *drift) {
    return drift->state.gain * sqrtf((float)drift->state.inflation);
}

static inline bool sl_drift_has_forgotten(const sl_drift *drift) {
    return drift->state.alarms || drift->growth > 1;
}

/* The least stored sum of a feature whose value is 1. Forgetting would leave a rare feature with
 * none, so that it took a full step for any error, however small, and wandered off. */
static inline float sl_drift_least_squares(const sl_drift *drift) {
    const sl_drift_state *s = &drift->state;
    const double least = SL_DRIFT_LEAST_ROWS * s->row_squares * s->inflation;
    return !sl_drift_has_forgotten(drift) ? 0 : least < 1e38 ? least : 1e38;
}

/* Steps that fall as 1 / sqrt(G) stay noisy for long, most of all where labels are rare. So once a
 * feature's sum G is large, they fall as 1 / G (Robbins and Monro 1951), which is safe because the
 * tests notice a model that lags. Returns 1 / that G, as stored, for a value of 1; or 0. */
static inline float sl_drift_cooling(const sl_drift *drift) {
    if (!drift->detects || isinf(drift->horizon) || drift->state.age < SL_DRIFT_COOL_ROWS) return 0;
    /* Such steps converge only if that G is well above (noise / curvature)^2. The ratio is 1 for a
     * class; for a count in units of its mean, the curvature is 1. */
    const double noise = drift->state.row_squares, of_rows = SL_DRIFT_COOL_ROWS * noise;
    const double least = SL_DRIFT_COOL_SQUARES * (noise > 1 ? noise * noise : 1);
    return 1 / ((of_rows > least ? of_rows : least) * drift->state.inflation);
}

/* Where forgetting never stops, weights that offset each other, such as a column's categories and
 * the intercept, would part without bound, and a new category would get an extreme score. So they
 * fade too, by this share of what the sums do. Not in an old model, which would be slow to mend it.
 */
static inline float sl_drift_leak(const sl_drift *drift) {
    return sl_drift_has_forgotten(drift) && drift->state.age < SL_DRIFT_LEAKY_AGE ? 0.02f : 0;
}

static inline bool sl_cycles_are_due(const sl_drift *drift) {
    const int64_t rows = (int64_t)drift->state.n_rows;
    return drift->cycles_length && (rows < SL_CYCLE_PERIOD || rows % SL_CYCLE_PERIOD == 0);
}

/* The least stored sum of a cycle's feature, given the intercept's. In a stream each day is the
 * youngest feature in turn, and with the largest steps it would take up every passing error. */
static inline float sl_cycle_least_squares(const sl_drift *drift, double of_intercept) {
    if (isinf(drift->horizon)) return 0;
    const double own = SL_CYCLE_LEAST_ROWS * drift->state.row_squares * drift->state.inflation;
    return fmin(fmax(own, of_intercept / SL_CYCLE_SHARES), 1e36);
}

#endif
