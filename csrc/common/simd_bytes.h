/* The part of common/simd.h that has a byte in each lane. */
#ifndef SL_SIMD_BYTES_H
#define SL_SIMD_BYTES_H

#include "common/simd.h"

enum { SL_BYTE_LANES = 4 * SL_LANES };
typedef uint8_t vbytes SL_VECTOR(SL_BYTE_LANES);
typedef vbytes vbytes_at __attribute__((aligned(1), may_alias));

/* Appends base + k for each set bit k, and returns the new end. May overwrite 64 bytes more. */
SL_INLINE uint8_t *sl_append_bytes(uint8_t *out, uint64_t bits, uint8_t base) {
#if defined(SL_TARGET_avx512)
    const __m512i numbers = (__m512i)((vbytes)(sl_lane_numbers() * 0x04040404 + 0x03020100) + base);
    SL_AT(vbytes, out) = (vbytes)_mm512_mask_compress_epi8(numbers, bits, numbers);
    return out + __builtin_popcountll(bits);
#else
    for (; bits; bits &= bits - 1) *out++ = base + __builtin_ctzll(bits);
    return out;
#endif
}

/* As a comparison: whether the set of 256 bits has the bit that each byte names. */
SL_INLINE vbytes sl_bytes_in_set(vbytes v, const uint64_t set[4]) {
#if defined(SL_TARGET_avx512)
#define LOOK_UP(table, index)                                                                      \
    (vbytes) _mm512_shuffle_epi8(_mm512_broadcast_i32x4(table), (__m512i)(index))
#elif defined(SL_TARGET_avx2)
#define LOOK_UP(table, index)                                                                      \
    (vbytes) _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), (__m256i)(index))
#endif
#if defined(LOOK_UP)
    /* An index with its top bit set gives 0, so each half of the set answers only for itself. */
    const vbytes byte = (v >> 3 & 15) | (v & 128);
    const vbytes found = LOOK_UP((__m128i)SL_AT(sl_quad, set), byte) |
                         LOOK_UP((__m128i)SL_AT(sl_quad, set + 2), byte ^ 128);
    return (vbytes)((found & LOOK_UP(_mm_set1_epi64x(0x8040201008040201), v & 7)) != 0);
#undef LOOK_UP
#else
    for (int k = 0; k < SL_BYTE_LANES; k++) v[k] = -(set[v[k] / 64] >> v[k] % 64 & 1);
    return v;
#endif
}

#endif
