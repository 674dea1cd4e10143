/* Exponential smoothing with a damped trend, several seasons and AR(2) errors (Hyndman et al.
 * 2008; Taylor 2003), in the innovations form:
 *
 *     y[t] = level + drift + phi trend + (the sum of the seasonal states) + u[t]
 *     u[t] = ar1 u[t - 1] + ar2 u[t - 2] + e[t]
 *     level += drift + phi trend + alpha e[t],   trend = phi trend + alpha beta e[t]
 *     each season's current state += gamma (1 - alpha) e[t]
 *
 * A season has ceil(period) states, evenly spaced over its cycle. If the period is fractional, a
 * time falls between two states and is interpolated. So a value costs the same for any period.
 *
 * A model is one array of doubles, which the caller owns. MODEL FILES HOLD THAT ARRAY, so the
 * layout of sl_smoother is fixed. */
#ifndef SL_SMOOTHING_H
#define SL_SMOOTHING_H

#include <stddef.h>

enum { SL_MAX_SEASONS = 3 };
/* The AR part is given by its partial autocorrelations, so that any in (-1, 1) are stationary. */
enum { SL_ALPHA, SL_BETA, SL_PHI, SL_PACF1, SL_PACF2, SL_GAMMA };
enum { SL_N_SMOOTHING_PARAMS = SL_GAMMA + SL_MAX_SEASONS };

typedef struct {
    double params[SL_N_SMOOTHING_PARAMS];
    double period[SL_MAX_SEASONS]; /* 0 from the first that is not used */
    double phase[SL_MAX_SEASONS];  /* of the next value, in states: from 0 up to ceil(period) */
    double level, trend, drift;
    double variance; /* the mean of e^2, over about the latest `memory` values */
    double memory;
    double n_scored;   /* the number of errors in that mean, up to `memory` */
    double u[2];       /* the latest, then the one before */
    double outlier;    /* the latest error if it was an outlier, or else 0 */
    double seasonal[]; /* the states of each season in turn */
} sl_smoother;

/* Returns how many doubles the model takes, with its seasonal states. */
size_t sl_smoother_size(const sl_smoother *m);

/* Takes in n values, where NaN is a gap, and returns the sum of Huber's loss on their errors.
 * An outlier moves the states only as far as a large ordinary error would. If the next value is
 * an outlier on the same side, the series has shifted, and that one counts in full. */
double sl_smoother_learn(sl_smoother *m, const double *y, size_t n);

/* Sets the parameters, within their bounds, to those near the present ones with the least loss
 * on y. The states do not move. `scratch` has room for a copy of the model. */
void sl_smoother_optimize(sl_smoother *m, const double *y, size_t n, const double *lower,
                          const double *upper, sl_smoother *scratch);

/* Writes the mean and the error variance of each of the next `horizon` values. */
void sl_smoother_forecast(const sl_smoother *m, size_t horizon, double *mean, double *variance);

#endif
