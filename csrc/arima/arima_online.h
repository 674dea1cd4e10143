/* Recursive prediction-error estimation (Ljung and Soderstrom 1983) on top of the filter. */
#ifndef SL_ARIMA_ONLINE_H
#define SL_ARIMA_ONLINE_H

#include "arima/arima_filter.h"

/* Takes in the next value, or NaN for a gap. What was learnt earlier keeps the share `memory` of
 * its weight. Unless `adapt`, the coefficients stay as they are; otherwise they take one
 * Gauss-Newton step, and remain stationary and invertible. */
void sl_arima_learn(sl_arima_filter *f, double y, const double *regressors, double memory,
                    bool adapt);

#endif
