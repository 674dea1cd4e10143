#include "forecasting/smoothing.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

/* In standard deviations. The variance sees more of an outlier than the states do, or else it
 * would shrink to nothing on a series of zeros with rare sales. */
static const double OUTLIER = 3.5, OUTLIER_IN_VARIANCE = 8;
static const double LEAST_VARIANCE = 1e-30; /* for values of about unit size */
static const double FIRST_STEP = 0.2, LAST_STEP = 0.02;
enum { MAX_SWEEPS = 24 };

/* A position in a season's cycle. */
typedef struct {
    size_t first, size; /* of its states in `seasonal` */
    double phase, speed;
} cursor;

static inline int open_cursors(const sl_smoother *m, cursor *seasons) {
    size_t first = 0;
    int k = 0;
    for (; k < SL_MAX_SEASONS && m->period[k] > 0; k++) {
        const double size = ceil(m->period[k]);
        seasons[k] = (cursor){first, size, m->phase[k], size / m->period[k]};
        first += size;
    }
    return k;
}

static inline double seasonal_state(const double *seasonal, const cursor *at) {
    const double *states = seasonal + at->first;
    const long i = at->phase;
    if (at->speed == 1) return states[i];
    const size_t next = (size_t)i + 1 < at->size ? i + 1 : 0;
    return states[i] + (at->phase - i) * (states[next] - states[i]);
}

static inline void add_to_season(double *seasonal, const cursor *at, double change) {
    double *states = seasonal + at->first;
    const long i = at->phase;
    const double share = at->phase - i;
    states[i] += (1 - share) * change;
    if (share > 0) states[(size_t)i + 1 < at->size ? i + 1 : 0] += share * change;
}

static inline void advance(cursor *at) {
    at->phase += at->speed;
    if (at->phase >= (long)at->size) at->phase -= (long)at->size;
}

size_t sl_smoother_size(const sl_smoother *m) {
    size_t size = sizeof *m / sizeof(double);
    for (int k = 0; k < SL_MAX_SEASONS; k++) size += ceil(m->period[k]);
    return size;
}

double sl_smoother_learn(sl_smoother *m, const double *y, size_t n) {
    cursor seasons[SL_MAX_SEASONS];
    const int n_seasons = open_cursors(m, seasons);
    sl_smoother s = *m; /* a copy that the seasonal states cannot alias */
    const double alpha = s.params[SL_ALPHA], beta = alpha * s.params[SL_BETA];
    const double ar2 = s.params[SL_PACF2], ar1 = s.params[SL_PACF1] * (1 - ar2);
    double loss = 0;
    for (size_t t = 0; t < n; t++) {
        double seasonal = 0;
        for (int k = 0; k < n_seasons; k++) seasonal += seasonal_state(m->seasonal, seasons + k);
        s.trend *= s.params[SL_PHI];
        s.level += s.drift + s.trend;
        const double u = ar1 * s.u[0] + ar2 * s.u[1];
        double e = 0;
        if (!isnan(y[t])) {
            const double error = y[t] - seasonal - u - s.level;
            const double variance = s.variance + LEAST_VARIANCE;
            double square = error * error, outlier = 0;
            e = error;
            if (square > OUTLIER * OUTLIER * variance) {
                outlier = error;
                if (error * s.outlier <= 0) {
                    e = copysign(OUTLIER * sqrt(variance), error);
                    square = fmin(square, OUTLIER_IN_VARIANCE * OUTLIER_IN_VARIANCE * variance);
                }
            }
            loss += e * (2 * error - e);
            s.outlier = outlier;
            if (s.n_scored < s.memory) s.n_scored++;
            s.variance += (square - s.variance) * (1 / s.n_scored);
        }
        s.level += alpha * e;
        s.trend += beta * e;
        s.u[1] = s.u[0];
        s.u[0] = u + e;
        for (int k = 0; k < n_seasons; k++) {
            const double gamma = s.params[SL_GAMMA + k] * (1 - alpha);
            if (gamma > 0) add_to_season(m->seasonal, seasons + k, gamma * e);
            advance(seasons + k);
        }
    }
    for (int k = 0; k < n_seasons; k++) s.phase[k] = seasons[k].phase;
    *m = s;
    return loss;
}

static double loss_of(const sl_smoother *m, const double *y, size_t n, sl_smoother *scratch) {
    memcpy(scratch, m, sl_smoother_size(m) * sizeof(double));
    return sl_smoother_learn(scratch, y, n);
}

/* A compass search in which each parameter has its own step. The loss is too rough for
 * derivatives, and more precision than LAST_STEP would not change a forecast. */
void sl_smoother_optimize(sl_smoother *m, const double *y, size_t n, const double *lower,
                          const double *upper, sl_smoother *scratch) {
    double steps[SL_N_SMOOTHING_PARAMS];
    for (int i = 0; i < SL_N_SMOOTHING_PARAMS; i++) {
        m->params[i] = fmin(fmax(m->params[i], lower[i]), upper[i]);
        steps[i] = lower[i] < upper[i] ? FIRST_STEP : 0;
    }
    double best = loss_of(m, y, n, scratch);
    for (int sweep = 0; sweep < MAX_SWEEPS; sweep++)
        for (int i = 0; i < SL_N_SMOOTHING_PARAMS; i++) {
            if (fabs(steps[i]) < LAST_STEP) continue;
            const double start = m->params[i], range = upper[i] - lower[i];
            bool improved = false;
            for (int side = 0; side < 2 && !improved; side++) {
                m->params[i] = fmin(fmax(start + steps[i] * range, lower[i]), upper[i]);
                const double loss = m->params[i] == start ? best : loss_of(m, y, n, scratch);
                improved = loss < best;
                if (improved)
                    best = loss;
                else
                    steps[i] = -steps[i];
            }
            if (!improved) {
                m->params[i] = start;
                steps[i] /= 3;
            }
        }
}

void sl_smoother_forecast(const sl_smoother *m, size_t horizon, double *mean, double *variance) {
    cursor seasons[SL_MAX_SEASONS];
    const int n_seasons = open_cursors(m, seasons);
    const double alpha = m->params[SL_ALPHA], phi = m->params[SL_PHI];
    const double ar2 = m->params[SL_PACF2], ar1 = m->params[SL_PACF1] * (1 - ar2);
    double level = m->level, trend = m->trend, u[2] = {m->u[0], m->u[1]};
    /* The same states' response to one unit error, and the sum of the squared responses of y. */
    double level_response = alpha, trend_response = alpha * m->params[SL_BETA];
    double u_response[2] = {1, 0}, squares = 1;
    size_t steps_in_cycle[SL_MAX_SEASONS] = {0};
    for (size_t h = 0; h < horizon; h++) {
        const double next_u = ar1 * u[0] + ar2 * u[1];
        u[1] = u[0];
        u[0] = next_u;
        trend *= phi;
        level += m->drift + trend;
        mean[h] = level + next_u;
        variance[h] = m->variance * squares;

        const double next_response = ar1 * u_response[0] + ar2 * u_response[1];
        u_response[1] = u_response[0];
        u_response[0] = next_response;
        trend_response *= phi;
        level_response += trend_response;
        double response = level_response + next_response;
        for (int k = 0; k < n_seasons; k++) {
            mean[h] += seasonal_state(m->seasonal, seasons + k);
            advance(seasons + k);
            if (++steps_in_cycle[k] == seasons[k].size) {
                steps_in_cycle[k] = 0;
                response += m->params[SL_GAMMA + k] * (1 - alpha);
            }
        }
        squares += response * response;
    }
}
