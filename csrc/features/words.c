/* Text to word features, in any script.
 *
 * A word is a run of letters, marks and digits, in lower case. Scripts that are written without
 * spaces give each character, and each pair of neighbours. A symbol or emoji is a word. */
#include "features/encode.h"

typedef enum { GAP, LETTER, UNSPACED, SYMBOL } role;

/* This uses fixed ranges, so that a new version of the Unicode database cannot change a model. */
static role role_of(uint32_t code) {
    static const struct {
        uint32_t last;
        role role;
    } ranges[] = {
        {0xa1, GAP},        {0xa5, SYMBOL},    {0xbf, GAP},        {0x60b, LETTER},
        {0x60c, GAP},       {0x61a, LETTER},   {0x61f, GAP},       {0x6d3, LETTER},
        {0x6d4, GAP},       {0x963, LETTER},   {0x965, GAP},       {0xdff, LETTER},
        {0x109f, UNSPACED}, {0x135f, LETTER},  {0x1368, GAP},      {0x177f, LETTER},
        {0x17ff, UNSPACED}, {0x1fff, LETTER},  {0x206f, GAP},      {0x2bff, SYMBOL},
        {0x2dff, LETTER},   {0x3004, GAP},     {0x3007, UNSPACED}, {0x303f, GAP},
        {0xa4cf, UNSPACED}, {0xabff, LETTER},  {0xfaff, UNSPACED}, {0xfdff, LETTER},
        {0xfe6f, GAP},      {0xfefe, LETTER},  {0xff65, GAP},      {0xffdf, UNSPACED},
        {0xffff, GAP},      {0x1efff, LETTER}, {0x1ffff, SYMBOL},  {0x3ffff, UNSPACED},
    };
    for (size_t i = 0; i < sizeof ranges / sizeof *ranges; i++)
        if (code <= ranges[i].last) return ranges[i].role;
    return GAP;
}

/* Reads a character that is not ASCII. Bytes that are not UTF-8 give some code, and no fault. */
static uint32_t read_code(const uint8_t **at, const uint8_t *end) {
    uint32_t code = *(*at)++;
    int more = (code >= 0xc0) + (code >= 0xe0) + (code >= 0xf0);
    for (code &= 0x3f >> more; more && *at < end; more--) code = code << 6 | (*(*at)++ & 0x3f);
    return code - 0xff01 < 0x5e ? code - 0xfee0 : code; /* full-width forms of ASCII */
}

/* Accents, Arabic's madda and hamza, Hangul's vowels and finals, and kana's voicing marks. */
static bool joins_the_previous(uint32_t code) {
    return code - 0x300 < 0x70 || code - 0x653 < 3 || code - 0x1161 < 0x62 || code - 0x3099 < 2;
}

SL_INLINE bool is_ascii(const char *text, size_t length) {
    uint64_t bits = 0, word;
    for (size_t i = 0; i + 8 < length; i += 8) {
        memcpy(&word, text + i, 8);
        bits |= word;
    }
    if (length >= 8) {
        memcpy(&word, text + length - 8, 8);
        bits |= word;
    }
    for (size_t i = 0; length < 8 && i < length; i++) bits |= (uint8_t)text[i];
    return !(bits & 0x8080808080808080);
}

/* Returns `text`, or its NFC form in `buffer` if it has combining characters. `buffer` needs room
 * for `*length` bytes. */
SL_INLINE const char *composed(const sl_field *field, const char *text, size_t *length,
                               char *buffer) {
    if (!field->compose || is_ascii(text, *length)) return text;
    for (const uint8_t *at = (const uint8_t *)text, *end = at + *length; at < end;) {
        if (*at < 0xcc) { /* features/kernels/encode_rows.c also knows how these characters start */
            at++;
        } else if (joins_the_previous(read_code(&at, end))) {
            const size_t size = field->compose(text, *length, buffer);
            if (!size) return text;
            *length = size;
            return buffer;
        }
    }
    return text;
}

static size_t padding_zeros(const char *name, size_t length) {
    size_t zeros = 0;
    while (zeros + 1 < length && name[zeros] == '0') zeros++;
    for (size_t i = zeros; zeros && i < length; i++)
        if (!sl_is_digit(name[i])) return 0;
    return zeros;
}

/* For ASCII with no full stop, this is MurmurHash3 of the name in lower case. */
static uint32_t folded_hash(const sl_field *field, const char *name, size_t length) {
    bool is_folded = name[length - 1] != '.';
    for (size_t i = 0; is_folded && i < length; i++)
        is_folded = (uint8_t)name[i] < 0x80 && (uint8_t)(name[i] - 'A') >= 26;
    if (is_folded || length > SL_MAX_FOLDED) return sl_murmur(name, length, field->seed);
    char folded[3 * SL_MAX_FOLDED], *out = folded;
    const uint8_t *at = (const uint8_t *)name, *end = at + length - (name[length - 1] == '.');
    while (at < end) {
        uint32_t code = *at < 0x80 ? *at++ : read_code(&at, end);
        if (field->plain_spaces && (code == 0xa0 || code == 0x202f)) code = ' ';
        code = code < 0x80 ? code | (code - 'A' < 26) << 5 : field->lower(code);
        if (code >= 0x80) {
            *out++ = 0x80 | code >> 16;
            *out++ = code >> 8;
        }
        *out++ = code;
    }
    return sl_murmur(folded, out - folded, field->seed);
}

uint32_t sl_name_hash(const sl_field *field, const char *name, size_t length) {
    char buffer[SL_MAX_COMPOSED];
    const size_t zeros = field->unpads ? padding_zeros(name, length) : 0;
    name += zeros;
    length -= zeros;
    if (length <= sizeof buffer) name = composed(field, name, &length, buffer);
    return field->folds ? folded_hash(field, name, length) : sl_murmur(name, length, field->seed);
}

SL_INLINE uint32_t ascii_letter(uint32_t code) {
    return (code | ' ') - 'a' < 26 || code - '0' < 10 ? code | ' ' : 0;
}

/* Any byte but an ASCII letter or digit may end a word, and a symbol is one more. */
size_t sl_most_words(const char *text, size_t length) {
    size_t count = 0;
    for (const uint8_t *at = (const uint8_t *)text, *end = at + length; at < end; at++)
        count += !ascii_letter(*at) + (*at == '$' || *at >= 0x80);
    return 1 + (count < length ? count : length);
}

SL_INLINE uint32_t extended(uint32_t hash, uint32_t code) { return (hash ^ code) * SL_CROSS_PRIME; }

SL_INLINE uint32_t finished(uint32_t hash) { return SL_MURMUR_FINISH(hash, 0); }

typedef struct {
    uint32_t *next;
    uint32_t n_recent, recent[SL_MAX_NGRAMS]; /* recent[k]: the last k + 1 words */
    const sl_field *reporting;            /* the field, if its callback should receive the words */
    const uint8_t *starts[SL_MAX_NGRAMS]; /* and then where each of `recent` starts */
} word_list;

/* Adds a word, and the n-grams of up to `longest` words that end with it. */
SL_INLINE void add_word(word_list *list, uint32_t hash, uint32_t longest, const uint8_t *start,
                        const uint8_t *end) {
    hash = finished(hash);
    list->n_recent = list->n_recent < longest ? list->n_recent + 1 : longest;
    for (uint32_t k = list->n_recent - 1; k; k--) {
        list->recent[k] = finished(list->recent[k - 1] * SL_CROSS_PRIME + hash);
        *list->next++ = list->recent[k];
    }
    list->recent[0] = hash;
    *list->next++ = hash;
    for (uint32_t k = list->n_recent; list->reporting && k--;) {
        const uint8_t *first = list->starts[k] = k ? list->starts[k - 1] : start;
        list->reporting->on_name(list->reporting, list->recent[k], (const char *)first,
                                 end - first);
    }
}

SL_INLINE size_t list_words(const sl_field *field, const uint8_t *at, const uint8_t *end,
                            uint32_t *hashes, const sl_field *reporting) {
    word_list list = {.next = hashes, .reporting = reporting};
    const uint8_t *start = at;
    const uint32_t ngrams = field->ngrams, seed = field->seed;
    uint32_t hash = seed, code;
    bool in_word = false;
    while (at < end) {
        for (; at < end; at++) {
            code = ascii_letter(*at);
            if (!code) break;
            hash = extended(hash, code);
            in_word = true;
        }
        if (at == end) break;
        const uint8_t *here = at;
        code = *at < 0x80 ? *at++ : read_code(&at, end);
        const role role = code >= 0x80         ? role_of(code)
                          : ascii_letter(code) ? LETTER
                          : code == '$'        ? SYMBOL
                                               : GAP;
        if (role == LETTER) {
            code = field->lower(code);
            /* Greek final sigma counts as an ordinary sigma. */
            hash = extended(hash, code == 0x3c2 ? 0x3c3 : code);
            in_word = true;
            continue;
        }
        if (in_word) {
            add_word(&list, hash, ngrams, start, here);
            hash = seed;
            in_word = false;
        }
        if (role != GAP)
            add_word(&list, extended(seed, code), role == UNSPACED && ngrams < 2 ? 2 : ngrams, here,
                     at);
        start = at;
    }
    if (in_word) add_word(&list, hash, ngrams, start, end);
    return list.next - hashes;
}

/* Removes duplicate hashes and counts each one. The memory after the `n` hashes is used as a hash
 * table. Returns the number of distinct hashes. */
static size_t count_words(uint32_t *hashes, float *counts, size_t n) {
    size_t size = 4, distinct = 0;
    while (size < 2 * n) size *= 2;
    uint32_t *slots = memset(hashes + n, 0, size * sizeof *slots); /* a position plus one */
    for (size_t i = 0; i < n; i++) {
        const uint32_t hash = hashes[i];
        size_t slot = hash & (size - 1);
        while (slots[slot] && hashes[slots[slot] - 1] != hash) slot = (slot + 1) & (size - 1);
        if (!slots[slot]) {
            hashes[distinct] = hash;
            counts[distinct] = 0;
            slots[slot] = ++distinct;
        }
        counts[slots[slot] - 1]++;
    }
    return distinct;
}

void sl_encode_words(const sl_field *field, const char *text, size_t length, sl_out *out) {
    /* The values are not written until all the words are listed. */
    const uint8_t *bytes = (const uint8_t *)composed(field, text, &length, (char *)out->value);
    uint32_t *hashes = out->hash;
    float *values = out->value, squares = 0;
    const size_t n_words = field->on_name ? list_words(field, bytes, bytes + length, hashes, field)
                                          : list_words(field, bytes, bytes + length, hashes, NULL);
    const size_t n = count_words(hashes, values, n_words);
    out->hash += n;
    out->value += n;
    if (!field->idf) {
        for (size_t i = 0; i < n && !field->counts; i++) values[i] = 1;
        return;
    }
    /* sqrt(tf) * idf at unit length. Unlike a logarithm, the root rounds alike everywhere. */
    for (size_t i = 0; i < n; i++) {
        values[i] = sqrtf(values[i]) * field->idf[hashes[i] % SL_IDF_SLOTS];
        squares += values[i] * values[i];
    }
    const float scale = 1 / sqrtf(squares);
    for (size_t i = 0; i < n; i++) values[i] *= scale;
}
