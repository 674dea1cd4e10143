/* Decimal text to numbers and back, whatever the locale. */
#ifndef SL_NUMBER_H
#define SL_NUMBER_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The largest magnitude whose square is a finite float. */
#define SL_MAX_VALUE 1.8446743e19f

static inline bool sl_is_digit(char c) { return (uint8_t)(c - '0') <= 9; }

/* Appends digits to `mantissa` while it has room; *lost counts those that come after. */
static inline const char *sl_read_digits(const char *p, const char *end, uint64_t *mantissa,
                                         int64_t *lost) {
    uint64_t m = *mantissa, eight;
    for (; end - p >= 8 && m < 10000000000; p += 8) {
        memcpy(&eight, p, 8);
        eight ^= 0x3030303030303030;
        if (((eight + 0x7676767676767676) | eight) & 0x8080808080808080) break;
        eight = (eight * 10 + (eight >> 8)) & 0x00ff00ff00ff00ff; /* pairs, fours, all eight */
        eight = (eight * 100 + (eight >> 16)) & 0x0000ffff0000ffff;
        m = m * 100000000 + (uint32_t)(eight * 10000 + (eight >> 32));
    }
    for (; p < end && sl_is_digit(*p); p++) {
        if (m < 1000000000000000000)
            m = m * 10 + (uint64_t)(*p - '0');
        else
            ++*lost;
    }
    *mantissa = m;
    return p;
}

/* Reads the longest number at the start of [p, end), such as -1, +.5 or 2.5e-3, with `point` as
 * its decimal mark. Returns where it ends, which is p if there is none. The result is correctly
 * rounded for up to 15 digits and 10^-22..10^22, and otherwise within two units in the last place.
 */
static inline const char *sl_read_number(const char *p, const char *end, char point, double *out) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    const char *const start = p;
    if (p == end) return start;
    const bool negative = *p == '-';
    p += negative | (*p == '+');
    const char *const digits = p;
    uint64_t mantissa = 0;
    int64_t exponent = 0;
    p = sl_read_digits(p, end, &mantissa, &exponent);
    const bool has_point = p < end && *p == point;
    if (has_point) {
        const char *fraction = p + 1;
        p = sl_read_digits(fraction, end, &mantissa, &exponent);
        exponent -= p - fraction;
    }
    if (p - digits == has_point) return start;
    if (end - p >= 2 && (*p | 0x20) == 'e') {
        const char *q = p + 1 + (p[1] == '-' || p[1] == '+'), *const first = q;
        int64_t e = 0;
        for (; q < end && sl_is_digit(*q); q++) e = e < INT32_MAX ? e * 10 + (*q - '0') : e;
        if (q > first) {
            exponent += p[1] == '-' ? -e : e;
            p = q;
        }
    }
    double value = (double)mantissa;
    if (exponent < -22 || exponent > 22)
        value = mantissa ? value * pow(10, (double)exponent) : 0;
    else if (exponent < 0)
        value /= powers[-exponent];
    else
        value *= powers[exponent];
    *out = negative ? -value : value;
    return p;
}

/* Writes `count` digits of `number`, with leading zeros, and returns their end. */
static inline char *sl_write_digits(char *out, uint64_t number, int count) {
    for (int i = count; i--; number /= 10) out[i] = (char)('0' + number % 10);
    return out + count;
}

static inline char *sl_write_integer(char *out, uint64_t number) {
    int count = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10) count++;
    return sl_write_digits(out, number, count);
}

enum { SL_MAX_FIXED_LENGTH = 48, SL_MAX_GENERAL_LENGTH = 16 };

/* Writes as printf's "%f" does, or "%.0f" for a whole number. Returns the end; no NUL follows. */
char *sl_write_fixed(char *out, float value);
/* Likewise as "%g" does. */
char *sl_write_general(char *out, float value);

#endif
