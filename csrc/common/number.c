#include "common/number.h"

#include <stdio.h>
#include <stdlib.h>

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

/* The first six digits of a positive number, and the power of ten of the first. */
static uint32_t six_digits(double magnitude, int *exponent) {
    static const double powers[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
    uint64_t bits;
    memcpy(&bits, &magnitude, sizeof bits);
    /* 1233 / 4096 is log10(2), so this is at most one too low. */
    for (*exponent = ((int)(bits >> 52) - 1023) * 1233 >> 12;; ++*exponent) {
        const int shift = abs(5 - *exponent);
        const double power = shift < 16 ? powers[shift] : pow(10, shift);
        const double scaled = *exponent > 5 ? magnitude / power : magnitude * power;
        if (scaled < 999999.5) return (uint32_t)(scaled + 0x1p52 - 0x1p52);
    }
}

char *sl_write_general(char *out, float value) {
    if (value == 0 || !isfinite(value)) return sl_write_fixed(out, value);
    *out = '-';
    out += value < 0;
    int exponent;
    char digits[6];
    sl_write_digits(digits, six_digits(fabsf(value), &exponent), 6);
    const bool is_plain = exponent >= -4 && exponent < 6;
    const int n_whole = is_plain ? exponent + 1 : 1;
    int count = 6;
    while (count > n_whole && digits[count - 1] == '0') count--;
    if (n_whole <= 0) {
        memcpy(out, "0.000", 5);
        out += 2 - n_whole;
    }
    for (int i = 0; i < count; i++) {
        if (i && i == n_whole) *out++ = '.';
        *out++ = digits[i];
    }
    if (is_plain) return out;
    *out++ = 'e';
    *out++ = exponent < 0 ? '-' : '+';
    return sl_write_digits(out, abs(exponent), 2);
}
