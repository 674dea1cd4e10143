/* The algebra of a seasonal ARIMA model, with B the lag operator and s the season:
 *
 *     w[t] = (1 - B)^d (1 - B^s)^D y[t]                    the differenced series
 *     z[t] = w[t] - beta . c[t]                            c[t] = (1, t + 1, regressors...)
 *     (1 - phi(B)) (1 - Phi(B^s)) z[t] = (1 + theta(B)) (1 + Theta(B^s)) e[t]
 *
 * Coefficients are always in the order phi, theta, Phi, Theta, beta. Variances and covariances
 * are in units of the variance of e. */
#ifndef SL_ARMA_H
#define SL_ARMA_H

#include <stdbool.h>

enum {
    SL_ARMA_MAX_ORDER = 50,         /* of p, d and q */
    SL_ARMA_MAX_SEASONAL_ORDER = 5, /* of P, D and Q */
    SL_ARMA_MAX_REGRESSORS = 100,
    SL_ARMA_MAX_LAGS = 2048, /* p + d + q + s (P + D + Q) */
    SL_ARMA_MAX_TERMS = (SL_ARMA_MAX_ORDER + 1) * (SL_ARMA_MAX_SEASONAL_ORDER + 1),
    SL_ARMA_MAX_COEFS = 2 * (SL_ARMA_MAX_ORDER + SL_ARMA_MAX_SEASONAL_ORDER) + 2 +
        SL_ARMA_MAX_REGRESSORS,
};

typedef struct {
    int p, d, q, P, D, Q, season;
    int n_trend;      /* how many of (1, t + 1) c[t] begins with */
    int n_regressors; /* which the caller has differenced like y */
} sl_arma_order;

/* The sum of weight[i] B^lag[i]. A seasonal product is mostly zeros, which this leaves out. */
typedef struct {
    int n, degree;
    int lag[SL_ARMA_MAX_TERMS];
    double weight[SL_ARMA_MAX_TERMS];
} sl_lags;

static inline int sl_arma_n_lagged(const sl_arma_order *o) { return o->p + o->q + o->P + o->Q; }
static inline int sl_arma_n_beta(const sl_arma_order *o) { return o->n_trend + o->n_regressors; }
static inline int sl_arma_n_coefs(const sl_arma_order *o) {
    return sl_arma_n_lagged(o) + sl_arma_n_beta(o);
}

/* Solves 1 + sign out(B) = (1 + sign a(B)) (1 + sign b(B^season)). */
static inline void sl_lags_product(sl_lags *out, double sign, const double *a, int n_a,
                                   const double *b, int n_b, int season) {
    int n = 0;
    for (; n < n_a; n++) {
        out->lag[n] = n + 1;
        out->weight[n] = a[n];
    }
    for (int j = 0; j < n_b; j++)
        for (int i = 0; i <= n_a; i++, n++) {
            out->lag[n] = i + (j + 1) * season;
            out->weight[n] = i ? sign * a[i - 1] * b[j] : b[j];
        }
    out->n = n;
    out->degree = n_a + n_b * season;
}

/* Multiplies the model out to z[t] = ar(B) z[t] + ma(B) e[t] + e[t]. */
static inline void sl_arma_expand(const sl_arma_order *o, const double *coefs, sl_lags *ar,
                                  sl_lags *ma) {
    const double *seasonal = coefs + o->p + o->q;
    sl_lags_product(ar, -1, coefs, o->p, seasonal, o->P, o->season);
    sl_lags_product(ma, +1, coefs + o->p, o->q, seasonal + o->P, o->Q, o->season);
}

/* y[t] = w[t] + out(B) y[t] */
void sl_arma_integration(const sl_arma_order *o, sl_lags *out);
/* Whether every root of 1 + sign a(B) lies outside the unit circle. */
bool sl_arma_is_stable(double sign, const double *a, int n);
/* Maps any real numbers to stationary and invertible phi, theta, Phi and Theta. */
void sl_arma_constrain(const sl_arma_order *o, const double *unbounded, double *coefs);
/* gamma[k] = cov(z[t], z[t - k]) for k <= n, where n is at most SL_ARMA_MAX_LAGS + 1.
 * False if z is not stationary, or so nearly that a filter would lose its precision. */
bool sl_arma_autocovariances(const sl_lags *ar, const sl_lags *ma, int n, double *gamma);
/* psi[k] = cov(z[t], e[t - k]) for k < n. */
void sl_arma_impulse_response(const sl_lags *ar, const sl_lags *ma, int n, double *psi);

#endif
