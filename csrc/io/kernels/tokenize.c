/* Each job here is a long chain of dependent steps, and a processor can overlap only short ones.
 * So each is cut into stages, and a stage is done for many blocks or vectors before the next. */
#include <math.h>

#include "common/hash.h"
#include "common/simd.h"
#include "io/tokens.h"

/* A bitmap has a bit for each byte of the text, in blocks of 64. Block -1 is empty. */
typedef uint64_t __attribute__((may_alias)) block;

/* A span covers a run of bytes and the byte behind it. */
typedef struct {
    size_t n_blocks;
    block *lf, *unmarked, *word, *name;
    block *line_starts, *mark_ends, *token_starts;
    block *head_spans, *mark_name_spans, *name_spans, *token_spans;
    block *n_before; /* no bitmap, but the number of tokens before each block */
} bitmaps;

SL_INLINE bitmaps lay_out_bitmaps(const sl_tokens *t) {
    const size_t n_blocks = t->length / 64 + 1;
    block *maps[12], *next = (block *)t->blocks;
    for (size_t k = 0; k < 12; k++, next += n_blocks) *next++ = 0, maps[k] = next;
    return (bitmaps){n_blocks, maps[0], maps[1], maps[2], maps[3],  maps[4], maps[5],
                     maps[6],  maps[7], maps[8], maps[9], maps[10], maps[11]};
}

#define EACH_BLOCK(i, b) _Pragma("omp simd") for (size_t i = 0; i < (b).n_blocks; i++)

/* Block i of a bitmap whose bits have each moved to the next byte. */
SL_INLINE uint64_t after(const block *bits, size_t i) { return bits[i] << 1 | (bits - 1)[i] >> 63; }

/* Adding a bit to a run of ones flips the rest of the run and the bit behind it, so this is one
 * long addition. Blocks are added side by side, unless a carry has to pass through a whole one. */
static void find_spans(size_t n_blocks, const block *starts, const block *runs, block *spans) {
    uint64_t passes_through = 0;
    _Pragma("omp simd reduction(|: passes_through)") for (size_t i = 0; i < n_blocks; i++) {
        const uint64_t last = (runs - 1)[i], carry = (last & ~(last + (starts - 1)[i])) >> 63;
        const uint64_t sum = runs[i] + starts[i];
        spans[i] = (sum + carry) ^ runs[i];
        passes_through |= sum & ~(sum + carry);
    }
    uint64_t sum, carry = 0;
    for (size_t i = 0; passes_through >> 63 && i < n_blocks; i++) {
        carry = __builtin_add_overflow(runs[i], starts[i] | carry, &sum);
        spans[i] = sum ^ runs[i];
    }
}

/* Returns whether there are control bytes other than LF. */
SL_INLINE bool classify_bytes(const char *text, const bitmaps b) {
    uint64_t controls = 0;
    for (size_t i = 0; i < b.n_blocks; i++, text += 64) {
        const uint64_t lf = sl_bytes_equal(text, '\n'), mark = lf | sl_bytes_equal(text, '|');
        const uint64_t word = ~(mark | sl_bytes_equal(text, ' '));
        const uint64_t name = word & ~sl_bytes_equal(text, ':');
        controls |= sl_bytes_within(text, 0, ' ' - 1) ^ lf;
        b.lf[i] = lf, b.unmarked[i] = ~mark, b.word[i] = word, b.name[i] = name;
    }
    return controls;
}

/* Makes spaces of tabs and CRs. Returns whether there are other control bytes, or a lone CR. */
SL_INLINE bool settle_controls(const char *text, const bitmaps b) {
    uint64_t odd = 0, last_cr = 0;
    for (size_t i = 0; i < b.n_blocks; i++, text += 64) {
        const uint64_t cr = sl_bytes_equal(text, '\r'), blank = cr | sl_bytes_equal(text, '\t');
        odd |= ((sl_bytes_within(text, 0, ' ' - 1) & ~blank) | cr << 1 | last_cr >> 63) & ~b.lf[i];
        b.word[i] &= ~blank, b.name[i] &= ~blank, last_cr = cr;
    }
    return odd;
}

/* Makes spaces of the bytes that follow the text in its last block. */
SL_INLINE void blank_margin(const bitmaps b, size_t length) {
    const uint64_t margin = ~0ull << length % 64, i = b.n_blocks - 1;
    b.lf[i] &= ~margin, b.word[i] &= ~margin, b.name[i] &= ~margin, b.unmarked[i] |= margin;
}

/* Returns whether any token has a colon. */
SL_INLINE bool find_edges(const bitmaps b) {
    EACH_BLOCK(i, b) b.line_starts[i] = after(b.lf, i), b.mark_ends[i] = ~after(b.unmarked, i);
    b.mark_ends[0] &= ~1ull;
    find_spans(b.n_blocks, b.line_starts, b.unmarked, b.head_spans);
    find_spans(b.n_blocks, b.mark_ends, b.name, b.mark_name_spans);
    EACH_BLOCK(i, b)
    b.token_starts[i] = b.word[i] & ~(after(b.word, i) | b.mark_ends[i] | b.head_spans[i]);
    find_spans(b.n_blocks, b.token_starts, b.name, b.name_spans);
    find_spans(b.n_blocks, b.token_starts, b.word, b.token_spans);
    return memcmp(b.name_spans, b.token_spans, b.n_blocks * sizeof(block));
}

SL_INLINE void list_marks(sl_tokens *t, const bitmaps b) {
    block *const marked = b.line_starts; /* which has served. Most blocks have no mark. */
    size_t n_marked = 0;
    for (size_t i = 0; i < b.n_blocks; i++) {
        marked[n_marked] = i;
        n_marked += b.mark_name_spans[i] != 0;
    }
    uint32_t *end = t->mark_end, *name_end = t->mark_name_end;
    for (size_t k = 0; k < n_marked; k++) {
        const size_t i = marked[k];
        end = sl_append_positions(end, b.mark_ends[i], 64 * i);
        name_end = sl_append_positions(name_end, b.mark_name_spans[i] & ~b.name[i], 64 * i);
    }
    t->n_marks = end - t->mark_end;
    /* The spare lanes of each last vector get empty words. */
    SL_AT(vuint, end) = SL_AT(vuint, name_end) = (vuint){0};
}

SL_INLINE void list_tokens(sl_tokens *t, const bitmaps b, const bool has_colons) {
    uint32_t *const first = t->start, *start = first, *name_end = t->name_end, *end = t->end;
    const void *const hashes = t->destinations[0], *const values = t->destinations[1];
    for (size_t i = 0; i < b.n_blocks; i++) {
        b.n_before[i] = start - first;
        sl_prefetch_to_write(hashes, 4 * (start - first));
        sl_prefetch_to_write(values, 4 * (start - first));
        start = sl_append_positions(start, b.token_starts[i], 64 * i);
        end = sl_append_positions(end, b.token_spans[i] & ~b.word[i], 64 * i);
        if (has_colons)
            name_end = sl_append_positions(name_end, b.name_spans[i] & ~b.name[i], 64 * i);
    }
    t->n_tokens = start - first;
    SL_AT(vuint, start) = SL_AT(vuint, name_end) = SL_AT(vuint, end) = (vuint){0};
    if (!has_colons) t->name_end = t->end;
}

/* Lane k of `words` gets the 16 bytes at text + offsets[k]. */
SL_INLINE void load_words(const char *text, const uint32_t *offsets, vuint words[4]) {
    sl_quad quads[SL_LANES];
    SL_UNROLL for (int k = 0; k < SL_LANES; k++) quads[k] = SL_AT(sl_quad, text + offsets[k]);
    sl_from_quads(quads, words);
}

static const uint32_t powers_of_ten[8] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000};

/* The top bit of each byte that is no digit, after an XOR with '0' has made digits 0 to 9. */
SL_INLINE vuint non_digits(vuint bytes) { return ((bytes + 0x76767676) | bytes) & 0x80808080; }

/* The longest of the spans [start[i], end[i]). Loops take their number of words from this, once
 * for all tokens, since a choice for each vector would often be mispredicted. */
static int32_t longest(const uint32_t *start, const uint32_t *end, size_t n) {
    vint lengths = {0};
    for (size_t i = 0; i < n; i += SL_LANES)
        lengths = sl_larger(lengths, SL_AT(vint, end + i) - SL_AT(vint, start + i));
    int32_t most = 0;
    for (int k = 0; k < SL_LANES; k++) most = lengths[k] > most ? lengths[k] : most;
    return most;
}

/* sl_hash_name() of a vector of names that have no control bytes. With fewer than four words,
 * no name is longer than those. */
SL_INLINE vuint hash_vector(const char *text, const uint32_t *start, const uint32_t *end,
                            vuint seed, const int n_words) {
    const vuint length = SL_AT(vuint, end) - SL_AT(vuint, start);
    vuint h = seed, number = {0}, not_number = {0}, words[4];
    vint left = (vint)length;
    load_words(text, start, words);
    for (;;) {
        SL_UNROLL for (int j = 0; j < n_words; j++) {
            const vint later = sl_larger(left - 4, (vint){0}), n_bytes = left - later;
            const vuint spare_bits = (vuint)(32 - 8 * n_bytes);
            const vuint word = words[j] & sl_shift_right(~(vuint){0}, spare_bits);
            h ^= SL_MURMUR_SCRAMBLE(word); /* a word of zeros leaves h unchanged */
            h = SL_SELECT(left > 3, SL_MURMUR_STIR(h), h);

            const vuint digits = sl_shift_left(words[j] ^ 0x30303030, spare_bits);
            not_number |= non_digits(digits);
            number = number * sl_look_up(powers_of_ten, (vuint)n_bytes) + sl_four_digits(digits);
            left = later;
        }
        if (n_words < 4 || !sl_lane_bits(left > 0))
            return SL_SELECT(not_number == 0, number + seed, SL_MURMUR_FINISH(h, length));
        uint32_t next[SL_LANES];
        SL_AT(vuint, next) = SL_AT(vuint, end) - (vuint)left;
        load_words(text, next, words);
    }
}

/* Calls a macro with the words that hold `length` bytes, as a constant of at most four. */
#define BY_WORDS(length, call)                                                                     \
    switch (((length) + 3) / 4) {                                                                  \
    case 0:                                                                                        \
    case 1: call(1); break;                                                                        \
    case 2: call(2); break;                                                                        \
    case 3: call(3); break;                                                                        \
    default: call(4);                                                                              \
    }

/* Replaces each of n seeds by the hash of its name. */
__attribute__((noinline)) static void hash_names(const char *text, const uint32_t *start,
                                                 const uint32_t *end, size_t n, uint32_t *seeds) {
#define HASH_ALL(n_words)                                                                          \
    for (size_t i = 0; i < n; i += SL_LANES)                                                       \
    SL_AT(vuint, seeds + i) =                                                                      \
        hash_vector(text, start + i, end + i, SL_AT(vuint, seeds + i), n_words)
    BY_WORDS(longest(start, end, n), HASH_ALL)
}

SL_KERNEL(void, sl_hash_names,
          (const char *text, const uint32_t *start, const uint32_t *end, size_t n, uint32_t *seeds),
          (text, start, end, n, seeds)) {
    hash_names(text, start, end, n, seeds);
}

/* Of the bytes of `words`, the one that starts at `bit`. */
SL_INLINE vuint byte_at(const vuint *words, const int n_words, vint bit) {
    vuint byte = {0};
    SL_UNROLL for (int j = 0; j < n_words; j++) byte |=
        sl_shift_right(words[j], (vuint)bit - 32 * j);
    return byte & 255;
}

/* A mask of the bits of word j that come at or after `bit`. */
SL_INLINE vuint bits_from(vint bit, int j) {
    return sl_shift_left(~(vuint){0}, (vuint)sl_larger(bit - 32 * j, (vint){0}));
}

/* A vector of values on its way from text to floats. The result is that of sl_read_number() if a
 * value fits the words and has the form [-]digits[.digits][e-dd], with at most 15 decimal places.
 * Otherwise it is NaN. */
typedef struct {
    vuint words[4]; /* the text, which ends with the last word; then its digits; then their value */
    vint length, negative, places;
    vint wrong;   /* where it is below zero */
    vuint others; /* bit 8 k + j is set if byte k of word j is no digit */
} numerals;

SL_INLINE void load_numerals(numerals *v, const sl_tokens *t, size_t i, const int n_words) {
    vuint words[4];
    load_words(t->text - 4 * n_words, t->end + i, words);
    const vint name_end = SL_AT(vint, t->name_end + i);
    vint length = SL_AT(vint, t->end + i) - name_end - 1;
    v->wrong = (4 * n_words - length) | (name_end - SL_AT(vint, t->start + i) - 1); /* or no name */
    v->places = (vint){0};
    const vuint tail = words[n_words - 1] ^ 0x30302d65; /* "e-00" */
    const vint has_exponent =
        (((tail & 0xffdf) | non_digits(tail & 0xffff0000)) == 0) & (length > 4);
    if (n_words > 1 && sl_lane_bits(has_exponent)) {
        v->places = (vint)((tail >> 16 & 15) * 10 + (tail >> 24)) & has_exponent;
        length -= 4 & has_exponent;
        SL_UNROLL for (int j = n_words - 1; j > 0; j--) words[j] =
            SL_SELECT(has_exponent, words[j - 1], words[j]);
    }
    SL_UNROLL for (int j = 0; j < n_words; j++) v->words[j] = words[j];
    v->length = length;
}

/* The sign, and the bytes before the value, become zeros. */
SL_INLINE void find_digits(numerals *v, const int n_words) {
    v->negative = byte_at(v->words, n_words, 8 * (4 * n_words - v->length)) == '-';
    v->length += v->negative;
    v->others = (vuint){0};
    SL_UNROLL for (int j = 0; j < n_words; j++) {
        v->words[j] = (v->words[j] ^ 0x30303030) & bits_from(8 * (4 * n_words - v->length), j);
        v->others |= non_digits(v->words[j]) >> (7 - j);
    }
}

/* The digits before the point move up by one byte, over it. Leaves the value of the last eight
 * digits in the first word, and that of the others in the second. */
SL_INLINE void add_up_digits(numerals *v, const int n_words) {
    const vint others = (vint)v->others, has_point = -others >> 31;
    const vint bit = ((vint) __builtin_convertvector(others, vfloat) >> 23) - 127;
    const vint point = (bit & 3) << 5 | (bit & 24), after_point = (point + 8) & has_point;
    v->places += (4 * n_words - (after_point >> 3)) & has_point;
    v->wrong |= -(others & (others - 1)) | (v->length + has_point - 1) | (15 - v->places);
    v->wrong |= -(vint)(byte_at(v->words, n_words, point) ^ ('.' ^ '0')) & has_point;
    vuint eights[2] = {{0}};
    SL_UNROLL for (int j = 0; j < n_words; j++) {
        const vuint moved = v->words[j] << 8 | (j ? v->words[j - 1] >> 24 : (vuint){0});
        const vuint four =
            sl_four_digits(SL_SELECT((vint)bits_from(after_point, j), v->words[j], moved));
        const int place = n_words - 1 - j;
        eights[place / 2] += place % 2 ? four * 10000 : four;
    }
    v->words[0] = eights[0], v->words[1] = eights[1];
}

/* Both parts of the fraction are exact, so one division rounds it correctly. */
SL_INLINE vfloat quotients(const numerals *v, const int n_words) {
    typedef double vdouble SL_VECTOR(8 * SL_LANES);
#define WIDE(v) __builtin_convertvector((vint)(v), vdouble)
    vdouble mantissa = WIDE(v->words[0]),
            divisor = WIDE(sl_look_up(powers_of_ten, (vuint)v->places));
    if (n_words > 2) mantissa += WIDE(v->words[1]) * 1e8;
    if (n_words > 1) divisor *= WIDE(1 + (99999999 & -(v->places >> 3 & 1)));
    const vint value = (vint) __builtin_convertvector(mantissa / divisor, vfloat);
    return (vfloat)(value | (v->negative & INT32_MIN) | v->wrong >> 31); /* all ones is a NaN */
}

SL_INLINE void read_values(const sl_tokens t, const int n_words) {
    enum { GROUP = 32 };
    for (size_t i = 0; i < t.n_tokens;) {
        numerals group[GROUP];
        uint32_t firsts[GROUP];
        size_t n = 0;
        for (; i < t.n_tokens && n < GROUP; i += SL_LANES) {
            firsts[n] = i;
            n += sl_lane_bits(SL_AT(vint, t.end + i) > SL_AT(vint, t.name_end + i)) != 0;
            SL_AT(vfloat, t.value + i) = SL_SPLAT(vfloat, 1.0f);
        }
        for (size_t k = 0; k < n; k++) load_numerals(group + k, &t, firsts[k], n_words);
        for (size_t k = 0; k < n; k++) find_digits(group + k, n_words);
        for (size_t k = 0; k < n; k++) add_up_digits(group + k, n_words);
        for (size_t k = 0; k < n; k++) {
            const size_t at = firsts[k];
            SL_AT(vfloat, t.value + at) =
                SL_SELECT(SL_AT(vint, t.end + at) > SL_AT(vint, t.name_end + at),
                          quotients(group + k, n_words), SL_SPLAT(vfloat, 1.0f));
        }
    }
}

/* Hashes the namespaces, and leaves each token's seed in the place of its hash. */
SL_INLINE void seed_tokens(const sl_tokens t, const bitmaps b, uint32_t hash_seed) {
    for (size_t m = 0; m < t.n_marks; m += SL_LANES)
        SL_AT(vuint, t.mark_hash + m) = SL_SPLAT(vuint, hash_seed);
    hash_names(t.text, t.mark_end, t.mark_name_end, t.n_marks, t.mark_hash);
    const vuint unnamed = SL_SPLAT(vuint, sl_murmur("", 0, hash_seed));
    for (size_t m = 0; m < t.n_marks; m += SL_LANES)
        SL_AT(vuint, t.mark_hash + m) =
            SL_SELECT(SL_AT(vuint, t.mark_end + m) == SL_AT(vuint, t.mark_name_end + m), unnamed,
                      SL_AT(vuint, t.mark_hash + m));
    for (size_t m = 0; m < t.n_marks; m++) {
        const uint32_t at = t.mark_end[m];
        const uint64_t earlier = b.token_starts[at / 64] & ~(~0ull << at % 64);
        t.mark_token[m] = b.n_before[at / 64] + __builtin_popcountll(earlier);
    }
    for (size_t m = 1, token = 0; m < t.n_marks; m++) {
        const uint32_t seed = t.mark_hash[m - 1], next = t.mark_token[m];
        do SL_AT(vuint, t.hash + token) = SL_SPLAT(vuint, seed);
        while (SL_UNLIKELY((token += SL_LANES) < next));
        token = next;
    }
}

SL_KERNEL(size_t, sl_tokenize, (sl_tokens * tokens, uint32_t hash_seed), (tokens, hash_seed)) {
    const bitmaps b = lay_out_bitmaps(tokens);
    tokens->has_odd_bytes = classify_bytes(tokens->text, b) && settle_controls(tokens->text, b);
    blank_margin(b, tokens->length);
    const bool has_colons = find_edges(b);
    list_marks(tokens, b);
    has_colons ? list_tokens(tokens, b, true) : list_tokens(tokens, b, false);
    const sl_tokens t = *tokens;
    seed_tokens(t, b, hash_seed);
    hash_names(t.text, t.start, t.name_end, t.n_tokens, t.hash);
#define READ_ALL(n_words) read_values(t, n_words)
    BY_WORDS(longest(t.name_end, t.end, t.n_tokens) - 1, READ_ALL)
    return t.n_tokens;
}
