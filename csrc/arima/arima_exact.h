/* The exact Gaussian likelihood of a series, as a least-squares problem.
 *
 * With prediction errors v of variance F, and the variance of e at its best value, the likelihood
 * falls with the sum of squares of the residuals v[t] / sqrt(F[t]) * sqrt(geometric mean of F). */
#ifndef SL_ARIMA_EXACT_H
#define SL_ARIMA_EXACT_H

#include "arima/arima_filter.h"

/* Both write n residuals, zero for a value that is not scored, and return how many are scored.
 * They return 0 if the coefficients are not stationary. `regressors` has a row per value. */

/* From the series y, which may have gaps. The time per value is quadratic in the longest lag. */
size_t sl_arima_residuals(sl_arima_filter *scratch, const double *coefs, const double *y,
                          const double *regressors, size_t n, double *residuals);
/* From the differenced series w, in linear time. It is exact only if there are no gaps. */
size_t sl_arma_residuals(const sl_arma_order *order, const double *coefs, const double *w,
                         const double *regressors, size_t n, double *residuals);

#endif
