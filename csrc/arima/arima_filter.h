/* A Kalman filter for the model of arma.h, whose state is the recent past of y, w and e.
 *
 * That past is uncertain only at the start and after a gap. Once it is known, the covariance is
 * zero and the filter is the plain recursion for residuals, at a few operations per coefficient.
 *
 * All that changes is in one array of doubles, which the caller owns. MODEL FILES HOLD THAT ARRAY,
 * so its layout is fixed: the fields from `totals` to `covariance`, in the order below. */
#ifndef SL_ARIMA_FILTER_H
#define SL_ARIMA_FILTER_H

#include <stddef.h>
#include <stdint.h>

#include "arima/arma.h"

typedef struct {
    double n_seen;          /* values and gaps: the time t of the next value */
    double n_diffuse;       /* gaps among the first d + s D values that are not yet made up for */
    double diffuse_above;   /* the variance that marks a prediction which rests on such a gap */
    double unsettled;       /* whether `covariance` has any entry but zero */
    double n_scored;        /* prediction errors so far */
    double weight, squares; /* their number and sum of squares, after forgetting */
    double peak;            /* the largest |z|, after forgetting */
} sl_arima_totals;

typedef struct {
    sl_arima_totals *totals;
    double *coefs;
    double *information; /* U' D U as a square: D on the diagonal, and U above it */
    /* Rings, with time t at index t & mask. Those of c follow one another. */
    double *y, *w, *e, *c;
    double *dy, *dw, *de; /* rings of vectors: the derivatives by each coefficient */
    /* Of the latest y, w and e. Part i has span[i] rows, with time t in row t mod span[i]. */
    double *covariance;

    sl_arma_order order;
    sl_lags integration, ar, ma;
    int64_t mask;
    int span[3], n_states;
    /* How far the last error moved each state, per unit: y[t], y[t - 1], ..., w[t], ..., e[t], ...
     * It is set only by a step that met a gap or began unsettled. */
    double gain[SL_ARMA_MAX_LAGS + 3];
} sl_arima_filter;

typedef struct {
    double mean, variance;
} sl_arima_prediction;

/* Sets the filter up for `order`, and returns how many doubles it needs. */
size_t sl_arima_plan(sl_arima_filter *f, const sl_arma_order *order);
/* Gives it those doubles: zeros, or what another filter of the same order has left. */
void sl_arima_attach(sl_arima_filter *f, double *memory);
/* Goes back to time 0, with these coefficients. False as for sl_arma_autocovariances(). */
bool sl_arima_start(sl_arima_filter *f, const double *coefs);
/* The next two need sl_arima_note_regressors() first. This one gives the expected next value. */
double sl_arima_expect(const sl_arima_filter *f);
/* Predicts the next value, then takes it in; NaN is a gap. The variance is infinite if the
 * differences do not yet have the earlier values that they need. */
sl_arima_prediction sl_arima_observe(sl_arima_filter *f, double y);

/* Writes c[t] for the next value. */
static inline void sl_arima_note_regressors(sl_arima_filter *f, const double *regressors) {
    const int64_t t = f->totals->n_seen;
    const int n_trend = f->order.n_trend;
    for (int j = 0; j < sl_arma_n_beta(&f->order); j++)
        f->c[j * (f->mask + 1) + (t & f->mask)] = j >= n_trend ? regressors[j - n_trend]
                                                  : j          ? t + 1
                                                               : 1;
}

/* lags(B) ring[t] */
static inline double sl_lags_apply(const sl_lags *lags, const double *ring, int64_t t,
                                   int64_t mask) {
    double sum = 0;
    for (int i = 0; i < lags->n; i++) sum += lags->weight[i] * ring[(t - lags->lag[i]) & mask];
    return sum;
}

#endif
