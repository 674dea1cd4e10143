#include "common/cpu.h"
#include "linear/exact.h"

enum { PARTS = 32 };

#define RETURN_DOT(a, b, n)                                                                        \
    double parts[PARTS] = {0}, total = 0;                                                          \
    size_t i = 0;                                                                                  \
    for (; i + PARTS <= n; i += PARTS)                                                             \
        for (size_t k = 0; k < PARTS; k++) parts[k] += a[i + k] * b[i + k];                        \
    for (; i < n; i++) total += a[i] * b[i];                                                       \
    for (size_t k = 0; k < PARTS; k++) total += parts[k];                                          \
    return total

SL_KERNEL(double, sl_dot, (const double *a, const double *b, size_t n), (a, b, n)) {
    RETURN_DOT(a, b, n);
}

SL_KERNEL(double, sl_mixed_dot, (const float *a, const double *b, size_t n), (a, b, n)) {
    RETURN_DOT(a, b, n);
}

SL_KERNEL(void, sl_add_multiple, (double factor, const float *a, double *to, size_t n),
          (factor, a, to, n)) {
    for (size_t i = 0; i < n; i++) to[i] += factor * a[i];
}
