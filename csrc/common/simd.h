/* Vectors of the target's own width, for kernels/. All that differs between targets is here. */
#ifndef SL_SIMD_H
#define SL_SIMD_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#if defined(SL_TARGET_avx512)
#define SL_LANES 16
#elif defined(SL_TARGET_avx2)
#define SL_LANES 8
#else
#define SL_LANES 4
#endif

#define SL_VECTOR(bytes) __attribute__((vector_size(bytes)))
typedef float vfloat SL_VECTOR(4 * SL_LANES);
typedef uint32_t vuint SL_VECTOR(4 * SL_LANES);
typedef int32_t vint SL_VECTOR(4 * SL_LANES); /* also what comparisons give: 0 or -1 */
typedef uint32_t sl_quad SL_VECTOR(16);

/* The vector at any address, as an lvalue: SL_AT(vfloat, x + i) *= 2. */
typedef vfloat vfloat_at __attribute__((aligned(1), may_alias));
typedef vuint vuint_at __attribute__((aligned(1), may_alias));
typedef vint vint_at __attribute__((aligned(1), may_alias));
typedef sl_quad sl_quad_at __attribute__((aligned(1), may_alias));
#define SL_AT(type, address) (*(type##_at *)(address))

#define SL_SPLAT(type, scalar) ((scalar) - (type){0})
#define SL_SELECT(mask, yes, no)                                                                   \
    ((__typeof__(yes))(((vint)(yes) & (mask)) | ((vint)(no) & ~(mask))))
#define SL_UNROLL _Pragma("GCC unroll 16")
#define SL_ALL_LANES ((1u << SL_LANES) - 1)

/* For memory that another core has used, and must first give up. Any address will do. */
SL_INLINE void sl_prefetch_to_write(const void *start, size_t offset) {
    const char *place = (const char *)((uintptr_t)start + offset);
#if defined(SL_TARGET_avx512) || defined(SL_TARGET_avx2)
    __asm__("prefetchw (%0)" : : "r"(place)); /* the builtin would only prefetch to read */
#else
    __builtin_prefetch(place, 1);
#endif
}

SL_INLINE vuint sl_lane_numbers(void) {
    static const uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return SL_AT(vuint, numbers);
}

/* Bit k tells whether lane k of a comparison is true. */
SL_INLINE unsigned sl_lane_bits(vint mask) {
#if defined(SL_TARGET_avx512)
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(SL_TARGET_avx2)
    return _mm256_movemask_ps((__m256)mask);
#elif defined(__x86_64__)
    return _mm_movemask_ps((__m128)mask);
#else
    mask &= (vint){1, 2, 4, 8};
    return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

/* True only if no two lanes are equal, and always false where no instruction tells. */
SL_INLINE bool sl_are_known_distinct(vuint v) {
#if defined(SL_TARGET_avx512)
    const __m512i earlier_equals = _mm512_conflict_epi32((__m512i)v);
    return !_mm512_test_epi32_mask(earlier_equals, earlier_equals);
#else
    return (void)v, false;
#endif
}

/* Shifts in which a count of 32 or more gives 0. */
SL_INLINE vuint sl_shift_left(vuint v, vuint count) {
#if defined(SL_TARGET_avx512)
    return (vuint)_mm512_sllv_epi32((__m512i)v, (__m512i)count);
#elif defined(SL_TARGET_avx2)
    return (vuint)_mm256_sllv_epi32((__m256i)v, (__m256i)count);
#else
    return v << (count & 31) & (vuint)(count < 32);
#endif
}

SL_INLINE vuint sl_shift_right(vuint v, vuint count) {
#if defined(SL_TARGET_avx512)
    return (vuint)_mm512_srlv_epi32((__m512i)v, (__m512i)count);
#elif defined(SL_TARGET_avx2)
    return (vuint)_mm256_srlv_epi32((__m256i)v, (__m256i)count);
#else
    return v >> (count & 31) & (vuint)(count < 32);
#endif
}

SL_INLINE vint sl_larger(vint a, vint b) {
#if defined(SL_TARGET_avx512)
    return (vint)_mm512_max_epi32((__m512i)a, (__m512i)b);
#elif defined(SL_TARGET_avx2)
    return (vint)_mm256_max_epi32((__m256i)a, (__m256i)b);
#else
    return SL_SELECT(a > b, a, b);
#endif
}

/* Lane k gets v[places[k] % SL_LANES]. */
SL_INLINE vuint sl_permute(vuint v, vuint places) {
#if defined(SL_TARGET_avx512)
    return (vuint)_mm512_permutexvar_epi32((__m512i)places, (__m512i)v);
#elif defined(SL_TARGET_avx2)
    return (vuint)_mm256_permutevar8x32_epi32((__m256i)v, (__m256i)places);
#else
    places &= 3;
    return (vuint){v[places[0]], v[places[1]], v[places[2]], v[places[3]]};
#endif
}

/* Lane k gets table[places[k] % 8]. */
SL_INLINE vuint sl_look_up(const uint32_t table[8], vuint places) {
#if defined(SL_TARGET_avx512)
    const __m512i twice = _mm512_broadcast_i32x8(_mm256_loadu_si256((const __m256i *)table));
    return (vuint)_mm512_permutexvar_epi32((__m512i)places, twice);
#elif defined(SL_TARGET_avx2)
    return (vuint)_mm256_permutevar8x32_epi32((__m256i)SL_AT(vuint, table), (__m256i)places);
#else
    places &= 7;
    return (vuint){table[places[0]], table[places[1]], table[places[2]], table[places[3]]};
#endif
}

/* The number that each lane's four bytes spell. They are 0 to 9, the highest place first. */
SL_INLINE vuint sl_four_digits(vuint bytes) {
#if defined(SL_TARGET_avx512)
    const __m512i pairs = _mm512_maddubs_epi16((__m512i)bytes, _mm512_set1_epi16(10 + (1 << 8)));
    return (vuint)_mm512_madd_epi16(pairs, _mm512_set1_epi32(100 + (1 << 16)));
#elif defined(SL_TARGET_avx2)
    const __m256i pairs = _mm256_maddubs_epi16((__m256i)bytes, _mm256_set1_epi16(10 + (1 << 8)));
    return (vuint)_mm256_madd_epi16(pairs, _mm256_set1_epi32(100 + (1 << 16)));
#else
    const vuint pairs = (bytes * (1 + (10 << 8)) >> 8) & 0x00ff00ff;
    return pairs * (1 + (100 << 16)) >> 16;
#endif
}

/* A sum in sixteen lanes at any vector width, so that every target rounds alike. */
typedef struct {
    vfloat part[16 / SL_LANES];
} sl_sum;

/* Adds the terms at positions i, i + 1, ...; i is a multiple of SL_LANES. */
SL_INLINE void sl_sum_add(sl_sum *sum, size_t i, vfloat terms) {
    sum->part[i / SL_LANES % (16 / SL_LANES)] += terms;
}

SL_INLINE float sl_sum_total(const sl_sum *sum) {
    typedef float four SL_VECTOR(16);
#if defined(SL_TARGET_avx512)
    const __m256 half =
        _mm512_castps512_ps256(sum->part[0]) + _mm512_extractf32x8_ps(sum->part[0], 1);
    four f = _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#elif defined(SL_TARGET_avx2)
    const __m256 half = sum->part[0] + sum->part[1];
    four f = _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#else
    four f = (sum->part[0] + sum->part[2]) + (sum->part[1] + sum->part[3]);
#endif
    f += (four){f[2], f[3], f[2], f[3]};
    return f[0] + f[1];
}

/* Transposes the 4 x 4 words in each 16 bytes of the four vectors. */
SL_INLINE void sl_transpose(vuint v[4]) {
#if defined(SL_TARGET_avx512)
#define ZIP(half, bits, a, b) (vuint) _mm512_unpack##half##_epi##bits((__m512i)a, (__m512i)b)
#elif defined(SL_TARGET_avx2)
#define ZIP(half, bits, a, b) (vuint) _mm256_unpack##half##_epi##bits((__m256i)a, (__m256i)b)
#else
#define ZIP(half, bits, a, b) ZIP_##half##bits(a, b)
#define ZIP_lo32(a, b) {a[0], b[0], a[1], b[1]}
#define ZIP_hi32(a, b) {a[2], b[2], a[3], b[3]}
#define ZIP_lo64(a, b) (vuint){a[0], a[1], b[0], b[1]}
#define ZIP_hi64(a, b)                                                                             \
    (vuint) { a[2], a[3], b[2], b[3] }
#endif
    const vuint a = ZIP(lo, 32, v[0], v[1]), b = ZIP(lo, 32, v[2], v[3]);
    const vuint c = ZIP(hi, 32, v[0], v[1]), d = ZIP(hi, 32, v[2], v[3]);
    v[0] = ZIP(lo, 64, a, b);
    v[1] = ZIP(hi, 64, a, b);
    v[2] = ZIP(lo, 64, c, d);
    v[3] = ZIP(hi, 64, c, d);
#undef ZIP
}

/* Makes lane k of words[j] the j-th word of quads[k]: far cheaper than four gathers. */
SL_INLINE void sl_from_quads(const sl_quad quads[SL_LANES], vuint words[4]) {
    SL_UNROLL for (int j = 0; j < 4; j++) {
        const sl_quad *q = quads + j;
#if defined(SL_TARGET_avx512)
        __m512i v = _mm512_inserti32x4(_mm512_castsi128_si512((__m128i)q[0]), (__m128i)q[4], 1);
        v = _mm512_inserti32x4(v, (__m128i)q[8], 2);
        words[j] = (vuint)_mm512_inserti32x4(v, (__m128i)q[12], 3);
#elif defined(SL_TARGET_avx2)
        words[j] = (vuint)_mm256_set_m128i((__m128i)q[4], (__m128i)q[0]);
#else
        words[j] = q[0];
#endif
    }
    sl_transpose(words);
}

/* The inverse; `words` is used up. */
SL_INLINE void sl_to_quads(vuint words[4], sl_quad quads[SL_LANES]) {
    sl_transpose(words);
    SL_UNROLL for (int j = 0; j < 4; j++) {
        sl_quad *q = quads + j;
#if defined(SL_TARGET_avx512)
        q[0] = (sl_quad)_mm512_castsi512_si128((__m512i)words[j]);
        q[4] = (sl_quad)_mm512_extracti32x4_epi32((__m512i)words[j], 1);
        q[8] = (sl_quad)_mm512_extracti32x4_epi32((__m512i)words[j], 2);
        q[12] = (sl_quad)_mm512_extracti32x4_epi32((__m512i)words[j], 3);
#elif defined(SL_TARGET_avx2)
        q[0] = (sl_quad)_mm256_castsi256_si128((__m256i)words[j]);
        q[4] = (sl_quad)_mm256_extracti128_si256((__m256i)words[j], 1);
#else
        q[0] = words[j];
#endif
    }
}

/* Lane k gets floats[places[k] * stride]. In fours, as one chain of insertions is slow, and so are
 * the gather instructions of many processors. */
SL_INLINE vfloat sl_gather(const float *floats, const uint32_t *places, size_t stride) {
    typedef float four SL_VECTOR(16);
    four q[SL_LANES / 4];
    SL_UNROLL for (int j = 0; j < SL_LANES / 4; j++, places += 4) q[j] =
        (four){floats[places[0] * stride], floats[places[1] * stride], floats[places[2] * stride],
               floats[places[3] * stride]};
#if defined(SL_TARGET_avx512)
    const __m512 low = _mm512_castps256_ps512(_mm256_set_m128(q[1], q[0]));
    return _mm512_insertf32x8(low, _mm256_set_m128(q[3], q[2]), 1);
#elif defined(SL_TARGET_avx2)
    return _mm256_set_m128(q[1], q[0]);
#else
    return q[0];
#endif
}

/* Stores the lanes whose bit is set in `keep` side by side; may overwrite a whole vector. */
SL_INLINE void sl_store_kept(void *out, vuint v, unsigned keep) {
#if defined(SL_TARGET_avx512)
    SL_AT(vuint, out) = (vuint)_mm512_mask_compress_epi32((__m512i)v, keep, (__m512i)v);
#elif defined(SL_TARGET_avx2)
    /* The places of the set bits of four, a byte each. A table, as pext is slow on some processors.
     */
    static const uint32_t places[16] = {0,     0,       1,       0x100,    2,     0x200,
                                        0x201, 0x20100, 3,       0x300,    0x301, 0x30100,
                                        0x302, 0x30200, 0x30201, 0x3020100};
    const uint64_t high = places[keep >> 4 & 15] + 0x04040404;
    const uint64_t order = places[keep & 15] | high << 8 * __builtin_popcount(keep & 15);
    SL_AT(vuint, out) = (vuint)_mm256_permutevar8x32_epi32(
        (__m256i)v, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(order)));
#else
    if (!(keep & (keep + 1))) { /* no gaps */
        SL_AT(vuint, out) = v;
        return;
    }
    SL_UNROLL for (int k = 0; k < SL_LANES; k++) {
        memcpy(out, &(uint32_t){v[k]}, 4);
        out = (char *)out + 4 * (keep >> k & 1);
    }
#endif
}

/* Bit k tells whether low <= bytes[k] <= high, for 64 bytes. */
SL_INLINE uint64_t sl_bytes_within(const char *bytes, uint8_t low, uint8_t high) {
#if defined(SL_TARGET_avx512)
    const __m512i v = _mm512_loadu_si512(bytes);
    if (low == high) return _mm512_cmpeq_epi8_mask(v, _mm512_set1_epi8(low));
    return _mm512_cmple_epu8_mask(_mm512_sub_epi8(v, _mm512_set1_epi8(low)),
                                  _mm512_set1_epi8(high - low));
#else
    typedef uint8_t vbyte SL_VECTOR(4 * SL_LANES);
    uint64_t bits = 0;
    SL_UNROLL for (int i = 0; i < 64; i += sizeof(vbyte)) {
        const vbyte v = (vbyte)SL_AT(vuint, bytes + i);
        const vbyte in =
            low == high ? (vbyte)(v == low) : (vbyte)(v - low <= (uint8_t)(high - low));
#if defined(SL_TARGET_avx2)
        bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8((__m256i)in) << i;
#elif defined(__x86_64__)
        bits |= (uint64_t)_mm_movemask_epi8((__m128i)in) << i;
#else
        const uint8x16_t place =
            in & (vbyte){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
        bits |= (uint64_t)(vaddv_u8(vget_low_u8(place)) | vaddv_u8(vget_high_u8(place)) << 8) << i;
#endif
    }
    return bits;
#endif
}

SL_INLINE uint64_t sl_bytes_equal(const char *bytes, char c) {
    return sl_bytes_within(bytes, c, c);
}

/* Appends base + k for each set bit k, and returns the new end. May overwrite 16 items more. */
SL_INLINE uint32_t *sl_append_positions(uint32_t *out, uint64_t bits, uint32_t base) {
    uint32_t *const end = out + __builtin_popcountll(bits);
#if defined(SL_TARGET_avx512)
    const __m512i numbers = (__m512i)(sl_lane_numbers() * 0x04040404 + 0x03020100);
    __m512i packed = _mm512_mask_compress_epi8(numbers, bits, numbers);
    for (;;) {
        SL_AT(vuint, out) = (vuint)_mm512_cvtepu8_epi32(_mm512_castsi512_si128(packed)) + base;
        if (SL_LIKELY((out += 16) >= end)) break;
        packed = _mm512_alignr_epi32(packed, packed, 4);
    }
#else
    for (; out < end; out += 4) /* in fours, as the count is hard to predict */
        SL_UNROLL for (int k = 0; k < 4; k++, bits &= bits - 1) out[k] =
            base + __builtin_ctzll(bits | 1ull << 63);
#endif
    return end;
}

#endif
