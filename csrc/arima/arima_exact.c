#include "arima/arima_exact.h"

#include <math.h>
#include <string.h>

/* A product of variances. It takes a logarithm only when `factor` nears overflow, to save time. */
typedef struct {
    double log, factor;
} product;

static inline void multiply(product *p, double factor) {
    p->factor *= factor;
    if (p->factor > 1e100) *p = (product){p->log + log(p->factor), 1};
}

static size_t apply_determinant(product p, size_t n_scored, double *residuals, size_t n) {
    const double scale = exp((p.log + log(p.factor)) / (2.0 * n_scored));
    for (size_t t = 0; t < n; t++) residuals[t] *= scale;
    return n_scored;
}

size_t sl_arima_residuals(sl_arima_filter *f, const double *coefs, const double *y,
                          const double *regressors, size_t n, double *residuals) {
    if (!sl_arima_start(f, coefs)) return 0;
    product determinant = {0, 1};
    size_t n_scored = 0;
    for (size_t t = 0; t < n; t++, regressors += f->order.n_regressors) {
        sl_arima_note_regressors(f, regressors);
        const sl_arima_prediction predicted = sl_arima_observe(f, y[t]);
        residuals[t] = 0;
        if (isnan(y[t]) || isinf(predicted.variance)) continue;
        residuals[t] = (y[t] - predicted.mean) / sqrt(predicted.variance);
        multiply(&determinant, predicted.variance);
        n_scored++;
    }
    return apply_determinant(determinant, n_scored, residuals, n);
}

/* z = w - beta . c */
static void subtract_regression(const sl_arma_order *o, const double *beta, const double *w,
                                const double *regressors, size_t n, double *z) {
    const double mean = o->n_trend ? beta[0] : 0, slope = o->n_trend > 1 ? beta[1] : 0;
    for (size_t t = 0; t < n; t++) z[t] = w[t] - mean - slope * (int)(t + 1);
    for (int j = 0; j < o->n_regressors; j++)
        for (size_t t = 0; t < n; t++)
            z[t] -= beta[o->n_trend + j] * regressors[t * o->n_regressors + j];
}

/* Returns the value that follows x[0..r) under the AR recursion. */
static inline double ar_forecast(const sl_lags *ar, const double *x, int r) {
    double sum = 0;
    for (int i = 0; i < ar->n; i++) sum += ar->weight[i] * x[r - ar->lag[i]];
    return sum;
}

static bool is_negligible(const double *x, int n) {
    for (int i = 0; i < n; i++)
        if (fabs(x[i]) > 1e-8) return false;
    return true;
}

/* The state is the forecast of the next r values. From a stationary start, its covariance changes
 * by rank one at each step, so the gain follows from that vector alone (Morf, Sidhu and Kailath
 * 1974). Once the change has died out, the gain is constant. */
size_t sl_arma_residuals(const sl_arma_order *o, const double *coefs, const double *w,
                         const double *regressors, size_t n, double *residuals) {
    enum { SIZE = SL_ARMA_MAX_LAGS + 2, CHECK_EVERY = 16 };
    sl_lags ar, ma;
    sl_arma_expand(o, coefs, &ar, &ma);
    const int r = ar.degree > ma.degree ? ar.degree : ma.degree + 1;
    double gamma[SIZE], change[SIZE], state[SIZE], *gain = gamma + 1;
    if (!sl_arma_autocovariances(&ar, &ma, r, gamma)) return 0;
    memcpy(change, gain, r * sizeof(double));
    memset(state, 0, r * sizeof(double));
    subtract_regression(o, coefs + sl_arma_n_lagged(o), w, regressors, n, residuals);

    double variance = gamma[0], inverse = 1 / variance, scale = sqrt(inverse);
    product determinant = {0, 1};
    size_t n_scored = 0;
    bool steady = false;
    for (size_t t = 0; t < n; t++) {
        double error = 0;
        if (!isnan(residuals[t])) {
            error = residuals[t] - state[0];
            multiply(&determinant, variance);
            n_scored++;
        }
        residuals[t] = error * scale;
        const double scaled_error = error * inverse, last = ar_forecast(&ar, state, r);
        for (int i = 0; i < r - 1; i++) state[i] = state[i + 1] + gain[i] * scaled_error;
        state[r - 1] = last + gain[r - 1] * scaled_error;
        if (steady) continue;

        const double partial = change[0] * inverse;
        change[r] = ar_forecast(&ar, change, r);
        for (int i = 0; i < r; i++) {
            const double shifted = change[i + 1];
            change[i] = shifted - partial * gain[i];
            gain[i] -= partial * shifted;
        }
        variance *= 1 - partial * partial;
        if (!(variance > 0.999)) return 0; /* it is at least 1, unless rounding has taken over */
        inverse = 1 / variance;
        scale = sqrt(inverse);
        steady = t % CHECK_EVERY == 0 && is_negligible(change, r);
    }
    return apply_determinant(determinant, n_scored, residuals, n);
}
