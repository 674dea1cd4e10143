/* exp and log without branches or tables, so that loops which call them are vectorised.
 * Both are within 2e-7, relative, of the true value. */
#ifndef SL_ELEMENTARY_H
#define SL_ELEMENTARY_H

#include <stdint.h>

#include "common/cpu.h"
#include "linear/weights.h"

typedef union {
    float value;
    int32_t bits;
} sl_float_bits;

/* condition ? yes : no, in a form that a compiler cannot turn into a branch. */
SL_INLINE float sl_pick(bool condition, float yes, float no) {
    const int32_t a = (sl_float_bits){yes}.bits, b = (sl_float_bits){no}.bits;
    return (sl_float_bits){.bits = b ^ ((a ^ b) & -(int32_t)condition)}.value;
}

/* e^x = 2^n e^r with |r| <= ln(2) / 2; x is first limited to where the result is a normal float. */
SL_INLINE float sl_exp(float x) {
    x = sl_max(sl_min(x, 88), -87);
    const float n = (x * 1.44269504f + 0x1.8p23f) - 0x1.8p23f;
    const float r = (x - n * 0.693359375f) + n * 2.12194440e-4f, r2 = r * r; /* ln 2 in two parts */
    const float tail = (1.f / 24 + r * (1.f / 120)) + r2 * (1.f / 720 + r * (1.f / 5040));
    const float series = (1 + r) + r2 * ((0.5f + r * (1.f / 6)) + r2 * tail);
    return series * (sl_float_bits){.bits = ((int32_t)n + 127) << 23}.value;
}

/* e^x - 1, without the cancellation near 0. Within 1e-6, relative. */
SL_INLINE float sl_expm1(float x) {
    if (fabsf(x) > 0.5f) return sl_exp(x) - 1;
    const float x2 = x * x;
    const float tail = (1.f / 24 + x * (1.f / 120)) + x2 * (1.f / 720 + x * (1.f / 5040));
    return x + x2 * ((0.5f + x * (1.f / 6)) + x2 * tail);
}

/* 2 atanh(s) = ln((1 + s) / (1 - s)), for |s| <= 1/3. */
SL_INLINE float sl_twice_atanh(float s) {
    const float z = s * s, z2 = z * z; /* in pairs, which shortens the chain of operations */
    const float tail = (2.f / 9 + z * (2.f / 11)) + z2 * (2.f / 13);
    return s * (((2 + z * (2.f / 3)) + z2 * (2.f / 5 + z * (2.f / 7))) + z2 * z2 * tail);
}

/* ln x = n ln 2 + ln m with m within a factor sqrt(2) of 1, for a positive normal x. */
SL_INLINE float sl_log(float x) {
    const uint32_t bits = (sl_float_bits){x}.bits; /* unsigned, so that any x is harmless */
    const int32_t n = (int32_t)(bits - 0x3f3504f3) >> 23;
    const float m = (sl_float_bits){.bits = bits - ((uint32_t)n << 23)}.value;
    return n * 0.693147181f + sl_twice_atanh((m - 1) / (m + 1));
}

SL_INLINE float sl_pow(float x, float y) { return sl_exp(y * sl_log(x)); }

/* ln(1 + e^x) */
SL_INLINE float sl_softplus(float x) {
    const float e = sl_exp(-fabsf(x));
    return sl_max(x, 0) + sl_twice_atanh(e / (2 + e));
}

#endif
