#include "arima/arima_online.h"

#include <math.h>
#include <string.h>

#include "common/cpu.h"

#define UNROLLED _Pragma("GCC unroll 8")

enum { MAX_HALVINGS = 4 };
static const double MIN_BETA_INFORMATION = 0.01; /* for regressors whose spread is about 1 */
static const double MIN_INFORMATION = 1e-100;
static const double RUNAWAY_ERROR = 8, RUNAWAY_GRADIENT = 1e9; /* times the largest |z| */

static inline double larger(double a, double b) { return a > b ? a : b; }

/* With a(B) b(B^s) one side of the model, the derivative by a[i] is B^i b(B^s) ring[t], and that
 * by b[j] is B^(s j) a(B) ring[t]. This adds `scale` times those of one factor. */
typedef struct {
    const double *coefs;
    int n, stride;
} factor;

SL_INLINE void add_factor(double *gradient, double scale, const double *ring, int64_t t,
                          int64_t mask, double sign, factor own, factor other) {
    for (int i = 0; i < own.n; i++) {
        const int64_t at = t - (i + 1) * own.stride;
        double sum = ring[at & mask];
        for (int j = 0; j < other.n; j++)
            sum += sign * other.coefs[j] * ring[(at - (j + 1) * other.stride) & mask];
        gradient[i] += scale * sum;
    }
}

/* sum += lags(B) ring[t], for a ring of vectors. */
SL_INLINE void add_lags(double *restrict sum, const sl_lags *lags, const double *ring, int64_t t,
                        int64_t mask, int k) {
    for (int term = 0; term < lags->n; term++) {
        const double *earlier = ring + ((t - lags->lag[term]) & mask) * k;
        for (int i = 0; i < k; i++) sum[i] += lags->weight[term] * earlier[i];
    }
}

/* The derivative of the predicted w[t] by each coefficient, if the past y and w are known. */
SL_INLINE void differentiate(const sl_arima_filter *f, const sl_arma_order *o, int64_t t,
                             double *gradient) {
    const int64_t mask = f->mask;
    const int at_ma = o->p, at_sar = at_ma + o->q, at_sma = at_sar + o->P, at_beta = at_sma + o->Q;
    const factor ar = {f->coefs, o->p, 1}, sar = {f->coefs + at_sar, o->P, o->season};
    const factor ma = {f->coefs + at_ma, o->q, 1}, sma = {f->coefs + at_sma, o->Q, o->season};
    for (int i = 0; i < at_beta; i++) gradient[i] = 0;
    add_factor(gradient, 1, f->w, t, mask, -1, ar, sar);
    add_factor(gradient + at_sar, 1, f->w, t, mask, -1, sar, ar);
    add_factor(gradient + at_ma, 1, f->e, t, mask, +1, ma, sma);
    add_factor(gradient + at_sma, 1, f->e, t, mask, +1, sma, ma);
    for (int j = 0; j < sl_arma_n_beta(o); j++) {
        const double *c = f->c + j * (mask + 1), beta = f->coefs[at_beta + j];
        add_factor(gradient, -beta, c, t, mask, -1, ar, sar);
        add_factor(gradient + at_sar, -beta, c, t, mask, -1, sar, ar);
        gradient[at_beta + j] = c[t & mask] - sl_lags_apply(&f->ar, c, t, mask);
    }
    add_lags(gradient, &f->ma, f->de, t, mask, sl_arma_n_coefs(o));
}

/* When the past state is uncertain, its derivatives get the same Kalman update as the state, with
 * the gain treated as fixed. `gradient` becomes that of the predicted y[t]. */
static void differentiate_uncertain(sl_arima_filter *f, int64_t t, bool is_gap, double *gradient) {
    const int k = sl_arma_n_coefs(&f->order);
    const int64_t mask = f->mask, now = (t & mask) * k;
    add_lags(gradient, &f->ar, f->dw, t, mask, k);
    for (int i = 0; i < k; i++) {
        f->dw[now + i] = gradient[i];
        f->de[now + i] = 0;
    }
    add_lags(gradient, &f->integration, f->dy, t, mask, k);
    for (int i = 0; i < k; i++) f->dy[now + i] = gradient[i];
    if (is_gap) return;

    double *rings[] = {f->dy, f->dw, f->de};
    const double *gain = f->gain;
    for (int part = 0; part < 3; part++)
        for (int lag = 0; lag < f->span[part]; lag++, gain++) {
            double *derivatives = rings[part] + ((t - lag) & mask) * k;
            if (*gain != 0)
                for (int i = 0; i < k; i++) derivatives[i] -= *gain * gradient[i];
        }
    if (!f->totals->unsettled) memset(f->dy, 0, (f->de - f->dy) * sizeof(double));
}

/* Adds g g' / variance to the information R, and solves R step = g error / variance. Rotations of
 * the factors (Gentleman 1973) cannot make R indefinite, as updating its inverse would. A floor
 * under D bounds the step where the data say nothing, such as along a flat stretch. */
SL_INLINE void rotate(sl_arima_filter *f, const int k, const double *gradient, double error,
                      double variance, double memory, double *step) {
    const int n_lagged = sl_arma_n_lagged(&f->order);
    const double noise = f->totals->squares / f->totals->weight + MIN_INFORMATION;
    double *restrict factors = f->information;
    double rest[SL_ARMA_MAX_COEFS], weight = 1 / variance;
    UNROLLED for (int i = 0; i < k; i++) rest[i] = gradient[i];
    UNROLLED for (int i = 0; i < k; i++) {
        double *row = factors + i * k;
        const double before = larger(memory * row[i], i < n_lagged ? noise : MIN_BETA_INFORMATION);
        const double x = rest[i], ratio = x / before, earlier = variance;
        row[i] = before + weight * x * x;
        variance += ratio * x; /* a running sum, so that no division waits for another */
        weight = 1 / variance;
        const double cosine = earlier * weight, sine = ratio * weight;
        UNROLLED for (int j = i + 1; j < k; j++) {
            const double u = row[j];
            row[j] = cosine * u + sine * rest[j];
            rest[j] -= x * u;
        }
        rest[i] = sine * error;
    }
    UNROLLED for (int i = k - 1; i >= 0; i--) {
        UNROLLED for (int j = k - 1; j > i; j--) rest[i] -= factors[i * k + j] * rest[j];
        step[i] = rest[i];
    }
}

/* With a constant size, the loops unroll and their values stay in registers. */
static void gauss_newton(sl_arima_filter *f, const double *gradient, double error, double variance,
                         double memory, double *step) {
#define SIZED(k)                                                                                   \
    case k: rotate(f, k, gradient, error, variance, memory, step); break
    const int k = sl_arma_n_coefs(&f->order);
    switch (k) {
        SIZED(1);
        SIZED(2);
        SIZED(3);
        SIZED(4);
        SIZED(5);
        SIZED(6);
        SIZED(7);
        SIZED(8);
    default: rotate(f, k, gradient, error, variance, memory, step);
    }
}

/* Shortens one factor's step until it leads to a stable polynomial. */
SL_INLINE void keep_stable(double sign, const double *a, int n, double *step) {
    for (int attempt = 0; attempt <= MAX_HALVINGS; attempt++) {
        double moved[SL_ARMA_MAX_ORDER], size = 0;
        for (int i = 0; i < n; i++) {
            moved[i] = a[i] + step[i];
            size += fabs(moved[i]);
        }
        if (size < 0.999 || sl_arma_is_stable(sign, moved, n)) return;
        for (int i = 0; i < n; i++) step[i] = attempt < MAX_HALVINGS ? step[i] / 2 : 0;
    }
}

/* Moves the coefficients, and returns by how much that would have moved the prediction. */
SL_INLINE double take_step(sl_arima_filter *f, const sl_arma_order *o, const double *gradient,
                           double *step) {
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
SL_INLINE void stop_runaway(sl_arima_filter *f, const sl_arma_order *o, int64_t now,
                            const double *gradient) {
    const int n_lagged = sl_arma_n_lagged(o);
    double z = f->w[now], size = 0;
    for (int j = 0; j < sl_arma_n_beta(o); j++)
        z -= f->coefs[n_lagged + j] * f->c[j * (f->mask + 1) + now];
    for (int i = 0; i < n_lagged; i++) size += fabs(gradient[i]);
    const double peak = f->totals->peak = larger(f->totals->peak, fabs(z));
    if (fabs(f->e[now]) <= RUNAWAY_ERROR * peak && size <= RUNAWAY_GRADIENT * peak) return;
    memset(f->e, 0, (f->mask + 1) * sizeof(double));
    memset(f->dy, 0, (f->covariance - f->dy) * sizeof(double));
}

void sl_arima_learn(sl_arima_filter *f, double y, const double *regressors, double memory,
                    bool adapt) {
    const sl_arma_order *o = &f->order;
    sl_arima_totals *totals = f->totals;
    const int k = sl_arma_n_coefs(o);
    const int64_t t = totals->n_seen, now = t & f->mask;
    if (t < f->integration.degree) {
        sl_arima_observe(f, y);
        return;
    }
    /* The gradient must not see this value, which the filter uses to revise an uncertain past. */
    double gradient[SL_ARMA_MAX_COEFS], step[SL_ARMA_MAX_COEFS];
    sl_arima_note_regressors(f, regressors);
    differentiate(f, o, t, gradient);
    const bool is_uncertain = totals->unsettled || isnan(y);
    const sl_arima_prediction predicted = sl_arima_observe(f, y);
    if (is_uncertain)
        differentiate_uncertain(f, t, isnan(y), gradient);
    else
        for (int i = 0; i < k; i++) f->de[now * k + i] = -gradient[i];
    if (isnan(y) || isinf(predicted.variance)) return;

    const double error = y - predicted.mean, weight = is_uncertain ? 1 / predicted.variance : 1;
    totals->n_scored++;
    totals->weight = memory * totals->weight + 1;
    totals->squares = memory * totals->squares + weight * error * error;
    totals->peak = larger(memory * totals->peak, adapt ? 0 : fabs(f->e[now]));
    gauss_newton(f, gradient, error, predicted.variance, memory, step);
    if (!adapt) return;
    /* The residual under the new coefficients is the better estimate of e. */
    f->e[now] -= weight * take_step(f, o, gradient, step);
    stop_runaway(f, o, now, gradient);
}
