#include "arima/arma.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double MAX_PARTIAL = 1 - 1e-7; /* the largest stable partial autocorrelation */
static const double MAX_VARIANCE = 1e10;

/* 1 - a(B) = (1 - B)^n */
static void binomial(int n, double *a) {
    double term = -1;
    for (int i = 0; i < n; i++) {
        term *= -(double)(n - i) / (i + 1);
        a[i] = term;
    }
}

void sl_arma_integration(const sl_arma_order *o, sl_lags *out) {
    double plain[SL_ARMA_MAX_ORDER], seasonal[SL_ARMA_MAX_SEASONAL_ORDER];
    binomial(o->d, plain);
    binomial(o->D, seasonal);
    sl_lags_product(out, -1, plain, o->d, seasonal, o->D, o->season);
}

/* The step of Levinson's recursion, both ways: a[i] = scale (a[i] - partial a[n - 1 - i]). */
static void reflect(double *a, int n, double partial, double scale) {
    for (int i = 0, j = n - 1; i <= j; i++, j--) {
        const double low = a[i], high = a[j];
        a[i] = scale * (low - partial * high);
        a[j] = scale * (high - partial * low);
    }
}

/* Turns AR coefficients into partial autocorrelations, in place. False if they are unstable. */
static bool to_partials(double *a, int n) {
    while (n--) {
        if (!(fabs(a[n]) < MAX_PARTIAL)) return false;
        if (n && a[n] != 0) reflect(a, n, -a[n], 1 / (1 - a[n] * a[n]));
    }
    return true;
}

bool sl_arma_is_stable(double sign, const double *a, int n) {
    double copy[SL_ARMA_MAX_ORDER];
    for (int i = 0; i < n; i++) copy[i] = -sign * a[i];
    return to_partials(copy, n);
}

/* Partial autocorrelations in (-1, 1) give exactly the stable polynomials (Jones 1980). The
 * likelihood often peaks at an MA unit root, so the MA side takes a sine, which gets there. */
void sl_arma_constrain(const sl_arma_order *o, const double *unbounded, double *coefs) {
    const int sizes[] = {o->p, o->q, o->P, o->Q};
    for (int part = 0; part < 4; coefs += sizes[part], unbounded += sizes[part++]) {
        const bool is_ma = part % 2;
        for (int i = 0; i < sizes[part]; i++) {
            coefs[i] = is_ma ? (1 - 1e-4) * sin(unbounded[i]) : (1 - 1e-6) * tanh(unbounded[i]);
            reflect(coefs, i, is_ma ? -coefs[i] : coefs[i], 1);
        }
    }
}

/* The autocovariances of the AR part alone, up to lag n >= ar->degree. */
static bool ar_autocovariances(const sl_lags *ar, int n, double *gamma) {
    double a[SL_ARMA_MAX_LAGS];
    memset(a, 0, ar->degree * sizeof *a);
    for (int i = 0; i < ar->n; i++) a[ar->lag[i] - 1] += ar->weight[i];
    if (!to_partials(a, ar->degree)) return false;
    double unexplained = 1;
    for (int k = 0; k < ar->degree; k++) unexplained /= 1 - a[k] * a[k];
    gamma[0] = unexplained;
    for (int k = 0; k < ar->degree; k++) {
        double sum = a[k] * unexplained;
        for (int i = 0; i < k; i++) sum += a[i] * gamma[k - i];
        gamma[k + 1] = sum;
        unexplained *= 1 - a[k] * a[k];
        reflect(a, k, a[k], 1);
    }
    for (int k = ar->degree + 1; k <= n; k++) {
        gamma[k] = 0;
        for (int i = 0; i < ar->n; i++) gamma[k] += ar->weight[i] * gamma[k - ar->lag[i]];
    }
    return gamma[0] < MAX_VARIANCE;
}

bool sl_arma_autocovariances(const sl_lags *ar, const sl_lags *ma, int n, double *gamma) {
    /* z = (1 + ma(B)) u for the pure AR process u: apply that filter backward, then forward. */
    double of_u[2 * SL_ARMA_MAX_LAGS + 2], cross[2 * SL_ARMA_MAX_LAGS + 2];
    const int reach = n + ma->degree;
    if (!ar_autocovariances(ar, reach > ar->degree ? reach : ar->degree, of_u)) return false;
    for (int k = 0; k <= reach; k++) {
        cross[k] = of_u[k];
        for (int i = 0; i < ma->n; i++) cross[k] += ma->weight[i] * of_u[abs(k - ma->lag[i])];
    }
    for (int k = 0; k <= n; k++) {
        gamma[k] = cross[k];
        for (int i = 0; i < ma->n; i++) gamma[k] += ma->weight[i] * cross[k + ma->lag[i]];
    }
    return true;
}

void sl_arma_impulse_response(const sl_lags *ar, const sl_lags *ma, int n, double *psi) {
    for (int k = 0; k < n; k++) {
        psi[k] = k == 0;
        for (int i = 0; i < ma->n; i++)
            if (ma->lag[i] == k) psi[k] += ma->weight[i];
        for (int i = 0; i < ar->n; i++)
            if (ar->lag[i] <= k) psi[k] += ar->weight[i] * psi[k - ar->lag[i]];
    }
}
