#include "number.h"

#include <stdio.h>

char *sl_write_fixed(char *out, float value) {
    const double magnitude = fabsf(value);
    if (!(magnitude < 1e18)) return out + snprintf(out, SL_MAX_FIXED_LENGTH, "%.0f", value);
    *out = '-';
    out += signbit(value) != 0;
    if (magnitude == (double)(int64_t)magnitude) return sl_write_integer(out, (int64_t)magnitude);
    /* The product is exact, and adding 2^52 rounds it half to even. */
    const int64_t millionths = (int64_t)(magnitude * 1e6 + 0x1p52 - 0x1p52);
    out = sl_write_integer(out, millionths / 1000000);
    *out = '.';
    return sl_write_digits(out + 1, millionths % 1000000, 6);
}
