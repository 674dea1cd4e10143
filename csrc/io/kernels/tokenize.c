#include <math.h>

#include "common/hash.h"
#include "common/simd.h"
#include "io/tokens.h"

/* For one block of 64 bytes: a bit for each token that starts in it, and the number of tokens
 * before it. */
typedef struct __attribute__((packed, may_alias)) {
    uint64_t starts;
    uint32_t n_before;
} block_index;

/* Shifts each bit to the position of the next byte. *carry takes the top bit to the next block. */
SL_INLINE uint64_t after(uint64_t bits, uint64_t *carry) {
    const uint64_t shifted = bits << 1 | *carry;
    *carry = bits >> 63;
    return shifted;
}

/* Adding a bit to a run of ones clears the rest of the run and sets the bit behind it. */
SL_INLINE uint64_t ripple(uint64_t starts, uint64_t runs, uint64_t *carry) {
    uint64_t sum;
    *carry = __builtin_add_overflow(runs, starts | *carry, &sum);
    return sum;
}

static void find_boundaries(sl_tokens *t) {
    uint32_t *mark_end = t->mark_end, *mark_name_end = t->mark_name_end;
    uint32_t *start = t->start, *name_end = t->name_end, *end = t->end;
    block_index *block = (block_index *)t->blocks;
    const uint32_t *const first_start = start;
    const char *const text = t->text;
    uint64_t odd = 0, carry[8] = {0};
    for (size_t at = 0, length = t->length; at <= length; at += 64) {
        const char *p = text + at;
        const uint64_t lf = sl_bytes_equal(p, '\n'), bar = sl_bytes_equal(p, '|'), mark = lf | bar;
        uint64_t word = ~(mark | sl_bytes_equal(p, ' '));
        const uint64_t control = sl_bytes_within(p, 0, ' ' - 1) & ~lf;
        if (control | carry[0]) {
            const uint64_t cr = sl_bytes_equal(p, '\r'), blank = cr | sl_bytes_equal(p, '\t');
            odd |= (control & ~blank) | (after(cr, &carry[0]) & ~lf);
            word &= ~blank;
        }
        const uint64_t name = word & ~sl_bytes_equal(p, ':');
        const uint64_t after_mark = after(mark, &carry[1]);
        const uint64_t head = ~mark & ~ripple(after(lf, &carry[2]), ~mark, &carry[3]);
        const uint64_t starts = word & ~after(word, &carry[4]) & ~after_mark & ~head;

        *block++ = (block_index){starts, start - first_start};
        const uint64_t mark_names = ripple(after_mark, name, &carry[5]) & ~name;
        if (after_mark | mark_names) {
            mark_end = sl_append_positions(mark_end, after_mark, at);
            mark_name_end = sl_append_positions(mark_name_end, mark_names, at);
        }
        start = sl_append_positions(start, starts, at);
        name_end = sl_append_positions(name_end, ripple(starts, name, &carry[6]) & ~name, at);
        end = sl_append_positions(end, ripple(starts, word, &carry[7]) & ~word, at);
    }
    t->has_odd_bytes = odd;
    t->n_marks = mark_end - t->mark_end;
    t->n_tokens = start - t->start;
    /* The spare lanes of each last vector get empty words. */
    SL_AT(vuint, mark_end) = SL_AT(vuint, mark_name_end) = (vuint){0};
    SL_AT(vuint, start) = SL_AT(vuint, name_end) = SL_AT(vuint, end) = (vuint){0};
}

/* Lane k of `words` gets the 16 bytes at text + offsets[k]. */
SL_INLINE void load_words(const char *text, const uint32_t *offsets, vuint words[4]) {
    sl_quad quads[SL_LANES];
    SL_UNROLL for (int k = 0; k < SL_LANES; k++) quads[k] = SL_AT(sl_quad, text + offsets[k]);
    sl_from_quads(quads, words);
}

/* A mask of the first `count` bytes of a word, for any count. */
SL_INLINE vuint first_bytes(vint count) {
    const vuint partial = (SL_SPLAT(vuint, 1) << ((vuint)count << 3 & 24)) - 1;
    return (partial | (vuint)(count > 3)) & (vuint)(count > 0);
}

/* These two take bytes that have been XORed with '0', so that a digit is 0 to 9. */
SL_INLINE vuint non_digits(vuint bytes) { return ((bytes + 0x76767676) | bytes) & 0x80808080; }

SL_INLINE vuint four_digits(vuint bytes) {
    const vuint pairs = (bytes * (1 + (10 << 8)) >> 8) & 0x00ff00ff;
    return pairs * (1 + (100 << 16)) >> 16;
}

/* sl_hash_name() of a vector of names that have no control bytes. */
SL_INLINE vuint hash_names(const char *text, const uint32_t *start, const uint32_t *end,
                           vuint seed) {
    const vuint length = SL_AT(vuint, end) - SL_AT(vuint, start);
    vuint h = seed, number = {0}, not_number = {0}, words[4];
    vint left = (vint)length;
    load_words(text, start, words);
    for (;;) {
        SL_UNROLL for (int j = 0; j < 4; j++) {
            const vuint mask = first_bytes(left), digits = (words[j] ^ 0x30303030) & mask;
            const vint whole = left > 3;
            h ^= SL_MURMUR_SCRAMBLE(words[j] & mask); /* a word of zeros leaves h unchanged */
            h = SL_SELECT(whole, SL_MURMUR_STIR(h), h);

            not_number |= non_digits(digits);
            const vuint scale = /* 10 to the number of bytes */
                1 + (mask & 9) + (mask >> 8 & 90) + ((vuint)(left > 2) & 900) +
                ((vuint)whole & 9000);
            number = number * scale + four_digits(digits << ((vuint)(-left & ~whole) << 3 & 24));
            left -= 4;
            if (j % 2 && !sl_lane_bits(left > 0))
                return SL_SELECT(not_number == 0, number + seed, SL_MURMUR_FINISH(h, length));
        }
        uint32_t next[SL_LANES];
        SL_AT(vuint, next) = SL_AT(vuint, end) - (vuint)(left & (left > 0));
        load_words(text, next, words);
    }
}

/* sl_read_number() of the `length` bytes before each end, if they are at most 16 of the form
 * [-]digits[.digits][e-dd] with at most 15 decimal places. Other lanes get NaN. */
SL_INLINE vfloat read_values(const char *text, const uint32_t *end, vint length) {
    typedef double vdouble SL_VECTOR(8 * SL_LANES);
    enum { POINT = '.' ^ '0' };
    vuint words[4];
    load_words(text - 16, end, words);
    vint valid = length <= 16, places = {0};

    const vuint tail = words[3] ^ 0x30302d65; /* "e-00" */
    const vint has_exponent =
        (((tail & 0xffdf) | non_digits(tail & 0xffff0000)) == 0) & (length > 4);
    if (sl_lane_bits(has_exponent)) {
        places = (vint)((tail >> 16 & 15) * 10 + (tail >> 24)) & has_exponent;
        length -= 4 & has_exponent;
        SL_UNROLL for (int j = 3; j > 0; j--) words[j] =
            SL_SELECT(has_exponent, words[j - 1], words[j]);
    }

    /* Bytes before the first digit count as zeros. */
    vint first = 16 - length;
    vuint lead = {0};
    SL_UNROLL for (int j = 0; j < 4; j++) lead = SL_SELECT(first >> 2 == j, words[j], lead);
    const vint negative = (lead >> ((vuint)first << 3 & 24) & 255) == '-';
    first -= negative;
    SL_UNROLL for (int j = 0; j < 4; j++) words[j] =
        (words[j] ^ 0x30303030) & ~first_bytes(first - 4 * j);

    /* Remove the decimal point: going from right to left, the digits before it move up by one
     * byte. */
    vuint has_point = {0}, wrong = {0}, kept = {0}, fours[4] = {{0}};
    SL_UNROLL for (int j = 3; j >= 0; j--) {
        if (j < 3 && !sl_lane_bits(first < 4 * j + 4)) continue;
        const vuint flags = non_digits(words[j]), found = (vuint)(flags != 0);
        const vuint moved = has_point | (((flags << 1) - 1) & found);
        wrong |= (flags & (flags - 1)) | (flags & has_point);
        wrong |= (words[j] ^ 0x01010101 * POINT) & ((flags << 1) - (flags >> 7));
        has_point |= found;
        kept += ~moved & 0x01010101;
        const vuint shifted = words[j] << 8 | (j ? words[j - 1] >> 24 : (vuint){0});
        fours[j] = four_digits((shifted & moved) | (words[j] & ~moved));
    }
    places += (vint)(kept * 0x01010101 >> 24 & has_point);
    valid &= (wrong == 0) & (first - (vint)has_point < 16) & (places < 16);

#define EITHER(mask, yes, no) SL_SELECT(mask, SL_SPLAT(vfloat, yes), SL_SPLAT(vfloat, no))
#define POWER(bit, factor) EITHER((places & bit) != 0, factor, 1.0f)
#define WIDE(v) __builtin_convertvector(v, vdouble)
    const vdouble mantissa =
        WIDE((vint)(fours[0] * 10000 + fours[1])) * 1e8 + WIDE((vint)(fours[2] * 10000 + fours[3]));
    const vdouble divisor =
        WIDE(POWER(1, 1e1f) * POWER(2, 1e2f) * POWER(4, 1e4f)) * WIDE(POWER(8, 1e8f));
    return __builtin_convertvector(mantissa / divisor, vfloat) * EITHER(negative, -1.0f, 1.0f) *
           EITHER(valid, 1.0f, NAN);
}

/* Hashes the namespaces, and leaves each token's seed in the place of its hash. */
static void seed_tokens(const sl_tokens t, uint32_t hash_seed) {
    const vuint seed = SL_SPLAT(vuint, hash_seed),
                unnamed = SL_SPLAT(vuint, sl_murmur("", 0, hash_seed));
    for (size_t m = 0; m < t.n_marks; m += SL_LANES)
        SL_AT(vuint, t.mark_hash + m) =
            SL_SELECT(SL_AT(vuint, t.mark_end + m) == SL_AT(vuint, t.mark_name_end + m), unnamed,
                      hash_names(t.text, t.mark_end + m, t.mark_name_end + m, seed));
    uint32_t token = t.mark_token[0] = 0;
    for (size_t m = 1; m < t.n_marks; m++) {
        const uint32_t at = t.mark_end[m];
        const block_index block = ((const block_index *)t.blocks)[at / 64];
        const uint32_t next =
            block.n_before + __builtin_popcountll(block.starts & ((1ull << at % 64) - 1));
        const vuint seeds = SL_SPLAT(vuint, t.mark_hash[m - 1]);
        do SL_AT(vuint, t.hash + token) = seeds;
        while ((token += SL_LANES) < next);
        token = t.mark_token[m] = next;
    }
}

SL_KERNEL(size_t, sl_tokenize, (sl_tokens * tokens, uint32_t hash_seed), (tokens, hash_seed)) {
    find_boundaries(tokens);
    const sl_tokens t = *tokens;
    seed_tokens(t, hash_seed);
    for (size_t i = 0; i < t.n_tokens; i += SL_LANES)
        SL_AT(vuint, t.hash + i) =
            hash_names(t.text, t.start + i, t.name_end + i, SL_AT(vuint, t.hash + i));
    for (size_t i = 0; i < t.n_tokens; i += SL_LANES) {
        const vint name_end = SL_AT(vint, t.name_end + i),
                   length = SL_AT(vint, t.end + i) - name_end - 1;
        vfloat value = SL_SPLAT(vfloat, 1.0f);
        if (sl_lane_bits(length >= 0)) {
            value = SL_SELECT(length >= 0, read_values(t.text, t.end + i, length), value);
            value = SL_SELECT(name_end == SL_AT(vint, t.start + i), SL_SPLAT(vfloat, NAN), value);
        }
        SL_AT(vfloat, t.value + i) = value;
    }
    return t.n_tokens;
}
