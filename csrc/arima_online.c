#include "arima_online.h"

#include <math.h>
#include <string.h>

enum { MAX_HALVINGS = 4 };
static const double MIN_BETA_INFORMATION = 0.01; /* for regressors whose spread is about 1 */
static const double MIN_INFORMATION = 1e-200;
static const double RUNAWAY_ERROR = 8, RUNAWAY_GRADIENT = 1e9; /* times the largest |z| */

static inline double larger(double a, double b) { return a > b ? a : b; }

/* With a(B) b(B^s) one side of the model, the derivative by a[i] is B^i b(B^s) slow[t], and that
 * by b[j] is B^(s j) a(B) slow[t]. */
static inline void factor_gradient(const double *slow, int64_t t, int64_t mask, int n, int stride,
                                   double sign, const double *other, int n_other, int other_stride,
                                   double *gradient) {
    for (int i = 0; i < n; i++) {
        const int64_t at = t - (i + 1) * stride;
        double sum = 0;
        for (int j = 0; j < n_other; j++)
            sum += other[j] * slow[(at - (j + 1) * other_stride) & mask];
        gradient[i] = slow[at & mask] + sign * sum;
    }
}

/* The derivative of the prediction for time t by each coefficient. Returns z[t]. */
static inline double differentiate(sl_arima_filter *f, int64_t t, double *gradient) {
    const sl_arma_order *o = &f->order;
    const int64_t mask = f->mask, now = t & mask;
    const int ar = 0, ma = o->p, sar = ma + o->q, sma = sar + o->P, beta = sma + o->Q;
    const int s = o->season;
    const double *coefs = f->coefs;
    factor_gradient(f->slow_z, t, mask, o->p, 1, -1, coefs + sar, o->P, s, gradient + ar);
    factor_gradient(f->slow_e, t, mask, o->q, 1, +1, coefs + sma, o->Q, s, gradient + ma);
    factor_gradient(f->slow_z, t, mask, o->P, s, -1, coefs + ar, o->p, 1, gradient + sar);
    factor_gradient(f->slow_e, t, mask, o->Q, s, +1, coefs + ma, o->q, 1, gradient + sma);
    double z = f->w[now];
    for (int j = 0; j < sl_arma_n_beta(o); j++) {
        const double *c = f->c + j * (mask + 1);
        double *slow = f->slow_c + j * (mask + 1);
        gradient[beta + j] = slow[now] =
            c[now] - sl_lags_apply(&f->ar, c, t, mask) - sl_lags_apply(&f->ma, slow, t, mask);
        z -= coefs[beta + j] * c[now];
    }
    return z;
}

/* Adds weight g g' to the information R, and solves R step = weight g error. Rotations of the
 * factors (Gentleman 1973) cannot make R indefinite, as updating its inverse would. A floor under
 * D bounds the step where the data say nothing, such as along a flat stretch. */
static inline void gauss_newton(sl_arima_filter *f, const double *gradient, double error,
                                double weight, double memory, double *step) {
    const int k = sl_arma_n_coefs(&f->order), n_lagged = sl_arma_n_lagged(&f->order);
    const double noise = f->totals->squares / f->totals->weight + MIN_INFORMATION;
    double rest[SL_ARMA_MAX_COEFS];
    const double *g = gradient;
    for (int i = 0; i < k; i++, g = rest) {
        double *row = f->information + i * k;
        const double before = larger(memory * row[i], i < n_lagged ? noise : MIN_BETA_INFORMATION);
        const double x = g[i], after = before + weight * x * x, inverse = 1 / after;
        const double cosine = before * inverse, sine = weight * x * inverse;
        for (int j = i + 1; j < k; j++) {
            const double u = row[j], g_j = g[j];
            row[j] = cosine * u + sine * g_j;
            rest[j] = g_j - x * u;
        }
        row[i] = after;
        step[i] = sine * error;
        weight *= cosine;
    }
    for (int i = k - 2; i >= 0; i--)
        for (int j = k - 1; j > i; j--) step[i] -= f->information[i * k + j] * step[j];
}

/* Shortens one factor's step until it leads to a stable polynomial. */
static inline void keep_stable(double sign, const double *a, int n, double *step) {
    for (int attempt = 0; attempt <= MAX_HALVINGS; attempt++) {
        double moved[SL_ARMA_MAX_ORDER], size = 0;
        for (int i = 0; i < n; i++) size += fabs(moved[i] = a[i] + step[i]);
        if (size < 0.999 || sl_arma_is_stable(sign, moved, n)) return;
        for (int i = 0; i < n; i++) step[i] = attempt < MAX_HALVINGS ? step[i] / 2 : 0;
    }
}

/* Moves the coefficients, and returns by how much that would have moved the prediction. */
static inline double take_step(sl_arima_filter *f, const double *gradient, double *step) {
    const sl_arma_order *o = &f->order;
    const int sizes[] = {o->p, o->q, o->P, o->Q};
    for (int part = 0, at = 0; part < 4; at += sizes[part++])
        if (sizes[part]) keep_stable(part % 2 ? 1 : -1, f->coefs + at, sizes[part], step + at);
    double moved = 0;
    for (int i = 0; i < sl_arma_n_coefs(o); i++) {
        f->coefs[i] += step[i];
        moved += gradient[i] * step[i];
    }
    sl_arma_expand(o, f->coefs, &f->ar, &f->ma);
    return moved;
}

/* A recursion can grow when its coefficients keep changing, although each set is stable. */
static inline void stop_runaway(sl_arima_filter *f, int64_t now) {
    const double peak = f->totals->peak;
    if (fabs(f->e[now]) <= RUNAWAY_ERROR * peak && fabs(f->slow_z[now]) <= RUNAWAY_GRADIENT * peak)
        return;
    memset(f->e, 0, (f->mask + 1) * sizeof(double));
    memset(f->slow_z, 0, (f->covariance - f->slow_z) * sizeof(double));
}

double sl_arima_learn(sl_arima_filter *f, double y, const double *regressors, double memory,
                      bool adapt) {
    sl_arima_totals *totals = f->totals;
    const int64_t t = totals->n_seen, now = t & f->mask;
    const sl_arima_prediction predicted = sl_arima_observe(f, y, regressors);
    if (t < f->integration.degree) return predicted.mean;

    double gradient[SL_ARMA_MAX_COEFS], step[SL_ARMA_MAX_COEFS];
    const double z = differentiate(f, t, gradient), error = y - predicted.mean;
    const double echo_z = sl_lags_apply(&f->ma, f->slow_z, t, f->mask);
    const double echo_e = sl_lags_apply(&f->ma, f->slow_e, t, f->mask);
    const bool scored = !isnan(y) && isfinite(predicted.variance);
    const double weight = scored ? 1 / predicted.variance : 0;
    if (scored) {
        totals->n_scored++;
        totals->weight = memory * totals->weight + 1;
        totals->squares = memory * totals->squares + weight * error * error;
        totals->peak = larger(memory * totals->peak, fabs(z));
        gauss_newton(f, gradient, error, weight, memory, step);
        /* The residual under the new coefficients is the better estimate of e. */
        if (adapt) f->e[now] -= weight * take_step(f, gradient, step);
    }
    /* An error reaches e, and so later predictions, only with its weight. */
    f->slow_z[now] = z - weight * echo_z;
    f->slow_e[now] = f->e[now] - weight * echo_e;
    if (scored && adapt) stop_runaway(f, now);
    return predicted.mean;
}
