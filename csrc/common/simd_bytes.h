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

/* Lane by lane, v == old && x > limit ? replacement : v. */
SL_INLINE vbytes sl_replace_above(vbytes v, vbytes old, vbytes x, vbytes limit,
                                  uint8_t replacement) {
#if defined(SL_TARGET_avx512)
    const __mmask64 above = _mm512_cmpgt_epu8_mask((__m512i)x, (__m512i)limit);
    const __mmask64 chosen = _mm512_mask_cmpeq_epi8_mask(above, (__m512i)v, (__m512i)old);
    return (vbytes)_mm512_mask_mov_epi8((__m512i)v, chosen, _mm512_set1_epi8(replacement));
#else
    return v ^ ((vbytes)((v == old) & (x > limit)) & (old ^ replacement));
#endif
}

/* sums[i] += table[indices[i]] for `count` items, and perhaps up to the next multiple of SL_LANES.
 */
SL_INLINE void sl_add_looked_up(double *restrict sums, const float *table, size_t table_size,
                                const uint8_t *indices, size_t count) {
#if defined(SL_TARGET_avx512)
    if (table_size <= 2 * SL_LANES) {
        const uint64_t used = (1ull << table_size) - 1;
        const __m512 low = _mm512_maskz_loadu_ps(used, table);
        const __m512 high = _mm512_maskz_loadu_ps(used >> SL_LANES, table + SL_LANES);
        for (size_t i = 0; i < count; i += SL_LANES) {
            const __m512i wide = _mm512_cvtepu8_epi32((__m128i)SL_AT(sl_quad, indices + i));
            const vfloat found = _mm512_permutex2var_ps(low, wide, high);
            *(__m512d_u *)(sums + i) += _mm512_cvtps_pd(_mm512_castps512_ps256(found));
            *(__m512d_u *)(sums + i + 8) += _mm512_cvtps_pd(_mm512_extractf32x8_ps(found, 1));
        }
        return;
    }
#endif
    (void)table_size;
    for (size_t i = 0; i < count; i++) sums[i] += table[indices[i]];
}

/* Lane by lane, the byte at an index in a table of 16; or 0, if the index has its top bit set. */
#if defined(SL_TARGET_avx512)
#define SL_LOOK_UP(table, index)                                                                   \
    (vbytes) _mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)SL_AT(sl_quad, table)),           \
                                 (__m512i)(index))
#elif defined(SL_TARGET_avx2)
#define SL_LOOK_UP(table, index)                                                                   \
    (vbytes) _mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)SL_AT(sl_quad, table)),      \
                                 (__m256i)(index))
#endif

/* As a comparison: whether the set of 256 bits has the bit that each byte names. */
SL_INLINE vbytes sl_bytes_in_set(vbytes v, const uint64_t set[4]) {
#if defined(SL_LOOK_UP)
    static const uint8_t bits[16] = {1, 2, 4, 8, 16, 32, 64, 128};
    const vbytes byte = (v >> 3 & 15) | (v & 128); /* each half of the set answers for itself */
    const vbytes found = SL_LOOK_UP(set, byte) | SL_LOOK_UP(set + 2, byte ^ 128);
    return (vbytes)((found & SL_LOOK_UP(bits, v & 7)) != 0);
#else
    for (int k = 0; k < SL_BYTE_LANES; k++) v[k] = -(set[v[k] / 64] >> v[k] % 64 & 1);
    return v;
#endif
}

#endif
