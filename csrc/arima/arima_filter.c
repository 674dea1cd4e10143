#include "arima/arima_filter.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { Y, W, E, N_PARTS, N_TOTALS = sizeof(sl_arima_totals) / sizeof(double) };
static const double KNOWN = 1e-11; /* a variance below this is zero */
static const double DIFFUSE = 1e6; /* the variance of a value about which nothing is known */

static size_t n_doubles(const sl_arima_filter *f) {
    const size_t k = sl_arma_n_coefs(&f->order), n_rings = 3 + sl_arma_n_beta(&f->order) + 3 * k;
    return N_TOTALS + k + k * k + n_rings * (f->mask + 1) + (size_t)f->n_states * f->n_states;
}

size_t sl_arima_plan(sl_arima_filter *f, const sl_arma_order *o) {
    f->order = *o;
    sl_arma_integration(o, &f->integration);
    f->span[Y] = f->integration.degree + 1;
    f->span[W] = o->p + o->season * o->P + 1;
    f->span[E] = o->q + o->season * o->Q + 1;
    f->n_states = f->span[Y] + f->span[W] + f->span[E];
    f->mask = 0;
    for (int part = 0; part < N_PARTS; part++)
        while (f->mask + 1 < f->span[part]) f->mask = 2 * f->mask + 1;
    return n_doubles(f);
}

void sl_arima_attach(sl_arima_filter *f, double *memory) {
    const size_t k = sl_arma_n_coefs(&f->order), ring = f->mask + 1;
    f->totals = (sl_arima_totals *)memory;
    f->coefs = memory + N_TOTALS;
    f->information = f->coefs + k;
    f->y = f->information + k * k;
    f->w = f->y + ring;
    f->e = f->w + ring;
    f->c = f->e + ring;
    f->dy = f->c + ring * sl_arma_n_beta(&f->order);
    f->dw = f->dy + ring * k;
    f->de = f->dw + ring * k;
    f->covariance = f->de + ring * k;
    sl_arma_expand(&f->order, f->coefs, &f->ar, &f->ma);
}

/* Where one part of the state is in the covariance at some time. */
typedef struct {
    int first, span, now;
} rows;

static rows rows_at(const sl_arima_filter *f, int part, int64_t t) {
    const int first = (part > Y ? f->span[Y] : 0) + (part > W ? f->span[W] : 0);
    return (rows){first, f->span[part], (int)(t % f->span[part])};
}

static inline int row(rows part, int lag) {
    return part.first + part.now - lag + (lag > part.now ? part.span : 0);
}

bool sl_arima_start(sl_arima_filter *f, const double *coefs) {
    memset(f->totals, 0, n_doubles(f) * sizeof(double));
    memcpy(f->coefs, coefs, sl_arma_n_coefs(&f->order) * sizeof *coefs);
    sl_arma_expand(&f->order, f->coefs, &f->ar, &f->ma);
    double gamma[SL_ARMA_MAX_LAGS + 1], psi[SL_ARMA_MAX_LAGS];
    if (!sl_arma_autocovariances(&f->ar, &f->ma, f->ar.degree, gamma)) return false;
    sl_arma_impulse_response(&f->ar, &f->ma, f->ma.degree, psi);

    /* Filtering begins once there are enough values to difference, from the stationary law. */
    const int n = f->n_states, t = f->integration.degree;
    const rows w = rows_at(f, W, t), e = rows_at(f, E, t);
    double *P = f->covariance;
    for (int i = 1; i < w.span; i++) {
        for (int j = 1; j < w.span; j++) P[row(w, i) * n + row(w, j)] = gamma[abs(i - j)];
        for (int j = i; j < e.span; j++)
            P[row(w, i) * n + row(e, j)] = P[row(e, j) * n + row(w, i)] = psi[j - i];
    }
    for (int j = 1; j < e.span; j++) P[row(e, j) * (n + 1)] = 1;
    f->totals->diffuse_above = sqrt(DIFFUSE) * gamma[0];
    f->totals->unsettled = true;
    return true;
}

static inline double expected_w(const sl_arima_filter *f, int64_t t) {
    const int64_t mask = f->mask;
    const int n_beta = sl_arma_n_beta(&f->order);
    const double *beta = f->coefs + sl_arma_n_lagged(&f->order);
    double w = sl_lags_apply(&f->ar, f->w, t, mask) + sl_lags_apply(&f->ma, f->e, t, mask);
    for (int j = 0; j < n_beta; j++) {
        const double *c = f->c + j * (mask + 1);
        w += beta[j] * (c[t & mask] - sl_lags_apply(&f->ar, c, t, mask));
    }
    return w;
}

double sl_arima_expect(const sl_arima_filter *f) {
    const int64_t t = f->totals->n_seen;
    return expected_w(f, t) + sl_lags_apply(&f->integration, f->y, t, f->mask);
}

static inline void add_scaled(double *restrict to, double scale, const double *restrict from,
                              int n) {
    for (int i = 0; i < n; i++) to[i] += scale * from[i];
}

static void clear_state(double *P, int n, int state) {
    memset(P + state * n, 0, n * sizeof *P);
    for (int i = 0; i < n; i++) P[i * n + state] = 0;
}

/* A state that is a weighted sum of others has that sum of their covariances. */
typedef struct {
    const sl_lags *lags;
    rows part;
} summand;

static void define_state(double *P, int n, int state, int plus, const summand *sums, int n_sums) {
    double *own = P + state * n;
    memcpy(own, P + plus * n, n * sizeof *P);
    for (const summand *s = sums; s < sums + n_sums; s++)
        for (int i = 0; i < s->lags->n; i++)
            add_scaled(own, s->lags->weight[i], P + row(s->part, s->lags->lag[i]) * n, n);
    own[state] = own[plus];
    for (const summand *s = sums; s < sums + n_sums; s++)
        for (int i = 0; i < s->lags->n; i++)
            own[state] += s->lags->weight[i] * own[row(s->part, s->lags->lag[i])];
    for (int i = 0; i < n; i++) P[i * n + state] = own[i];
}

/* The Kalman step, from rings that hold the predictions for time t. Returns y's variance. */
static double filter_uncertain(sl_arima_filter *f, int64_t t, double error) {
    const int n = f->n_states;
    const rows parts[] = {rows_at(f, Y, t), rows_at(f, W, t), rows_at(f, E, t)};
    const int y = row(parts[Y], 0), w = row(parts[W], 0), e = row(parts[E], 0);
    double *P = f->covariance;
    clear_state(P, n, e);
    P[e * (n + 1)] = 1;
    define_state(P, n, w, e, (summand[]){{&f->ar, parts[W]}, {&f->ma, parts[E]}}, 2);
    define_state(P, n, y, w, (summand[]){{&f->integration, parts[Y]}}, 1);
    /* The variance is at least 1, apart from rounding error. */
    const double variance = P[y * (n + 1)] > 1 ? P[y * (n + 1)] : 1;
    f->totals->unsettled = true;
    if (isnan(error)) return variance;

    double gain[SL_ARMA_MAX_LAGS + N_PARTS], *rings[] = {f->y, f->w, f->e};
    const double scale = 1 / sqrt(variance);
    for (int i = 0; i < n; i++) gain[i] = scale * P[y * n + i];
    for (int part = 0, i = 0; part < N_PARTS; part++)
        for (int lag = 0; lag < parts[part].span; lag++, i++) {
            f->gain[i] = scale * gain[row(parts[part], lag)];
            rings[part][(t - lag) & f->mask] += f->gain[i] * error;
        }
    for (int i = 0; i < n; i++)
        if (gain[i] != 0) add_scaled(P + i * n, -gain[i], gain, n);

    bool unsettled = false;
    for (int i = 0; i < n; i++) {
        if (i != y && P[i * (n + 1)] > KNOWN)
            unsettled = true;
        else if (gain[i] != 0 || P[i * (n + 1)] != 0)
            clear_state(P, n, i);
    }
    f->totals->unsettled = unsettled;
    return variance;
}

/* One of the first d + s D values, which are not predicted. */
static sl_arima_prediction take_initial(sl_arima_filter *f, int64_t t, double y) {
    f->y[t] = y;
    for (int j = 0; j < sl_arma_n_beta(&f->order); j++) f->c[j * (f->mask + 1) + t] = 0; /* z = 0 */
    if (isnan(y)) {
        f->y[t] = t ? f->y[t - 1] : 0;
        f->covariance[t * (f->n_states + 1)] = sqrt(DIFFUSE) * f->totals->diffuse_above;
        f->totals->n_diffuse++;
    }
    return (sl_arima_prediction){NAN, INFINITY};
}

sl_arima_prediction sl_arima_observe(sl_arima_filter *f, double y) {
    sl_arima_totals *totals = f->totals;
    const int64_t t = totals->n_seen++, now = t & f->mask;
    if (t < f->integration.degree) return take_initial(f, t, y);
    const double carried = sl_lags_apply(&f->integration, f->y, t, f->mask);
    const double w = expected_w(f, t), error = y - carried - w;
    if (!totals->unsettled && !isnan(y)) {
        f->y[now] = y;
        f->w[now] = y - carried;
        f->e[now] = error;
        return (sl_arima_prediction){carried + w, 1};
    }
    f->y[now] = carried + w;
    f->w[now] = w;
    f->e[now] = 0;
    double variance = filter_uncertain(f, t, error);
    if (totals->n_diffuse && variance > totals->diffuse_above) {
        totals->n_diffuse -= !isnan(y);
        variance = INFINITY;
    }
    return (sl_arima_prediction){carried + w, variance};
}
