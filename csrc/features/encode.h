/* Cells to hashed features: a fixed function of a field's settings. Saved models depend on it.
 *
 *     number    its standardised value, and a token for its coarse and its fine bin
 *     category  a token for its name
 *     text      its words and n-grams, as counts or tf-idf
 *     date      its standardised time, and tokens for year, month, day, weekday and hour
 *     list      a token for each item;  vector: each item's value, by position
 *     pairs     libsvm's index:value, as they are
 *
 * A missing number, category or date is a token of its own. */
#ifndef SL_ENCODE_H
#define SL_ENCODE_H

#include "common/batch.h"
#include "common/hash.h"
#include "io/column.h"

typedef enum {
    SL_NUMERIC,
    SL_MIXED, /* a number if it is one, or else a category */
    SL_CATEGORICAL,
    SL_DATE,
    SL_WORDS, /* this and the later kinds give any number of features */
    SL_LIST,
    SL_VALUES,
    SL_PAIRS,
} sl_field_kind;

enum {
    SL_COARSE_EDGES = 16,
    SL_FINE_EDGES = 32,
    SL_MAX_NGRAMS = 4,
    SL_MAX_FOLDED = 128,    /* bytes; a longer name is taken as it is */
    SL_MAX_COMPOSED = 1024, /* likewise */
    SL_LONG_TEXT = 1 << 16, /* bytes, from which it pays to count words before making room */
    SL_IDF_SLOTS = 1 << 18,
    SL_FIXED_FEATURES = 6, /* the most that a cell of the earlier kinds gives */
    /* What a feature's hash adds to its field's seed: */
    SL_AT_VALUE = 0,
    SL_AT_MISSING = 1,
    SL_AT_COARSE = 2,
    SL_AT_FINE = SL_AT_COARSE + SL_COARSE_EDGES + 1,
};

typedef struct sl_field {
    sl_field_kind kind;
    uint32_t seed, group;
    char date_order;   /* for a column whose own cells do not tell */
    bool folds;        /* whether names match in any case and width, with or without a full stop */
    bool plain_spaces; /* and then, whether a no-break space matches a plain one */
    bool unpads;       /* whether 02139 and 2139 are one name */
    /* The value is (x - centre) * inverse_scale, clipped to +-limit. */
    bool sparse; /* then x = centre gives no feature at all */
    bool has_coarse, has_fine;
    double centre, inverse_scale, limit;
    float coarse[SL_COARSE_EDGES], fine[SL_FINE_EDGES]; /* of x - centre; unused ones are NaN */
    uint32_t ngrams;
    bool counts;        /* without an idf, whether a word's value is its count, or else 1 */
    const uint8_t *idf; /* SL_IDF_SLOTS, none zero, by hash; or NULL */
    uint32_t (*lower)(uint32_t code); /* of a code point */
    /* If set, it writes the text in normal form C and gives its size, or 0 if that is larger. */
    size_t (*compose)(const char *text, size_t length, char *out);
    /* If set, it is told what each word, item and part of a date was made from. */
    void (*on_name)(const struct sl_field *field, uint32_t hash, const char *name, size_t length);
    void *on_name_context;
} sl_field;

typedef enum { SL_ENCODED, SL_PARSE_ERROR, SL_NO_ROOM } sl_outcome;

/* Where the next feature goes. */
typedef struct {
    uint32_t *hash;
    float *value;
} sl_out;

SL_INLINE void sl_emit(sl_out *out, uint32_t hash, float value) {
    *out->hash = hash, *out->value = value;
    out->hash += value != 0, out->value += value != 0;
}

SL_INLINE uint32_t sl_bin(const float *edges, int count, float x) {
    uint32_t bin = 0;
#pragma GCC unroll 1 /* or it is unrolled before it can be vectorised */
    for (int i = 0; i < count; i++) bin += edges[i] <= x;
    return bin;
}

SL_INLINE float sl_scaled(const sl_field *field, double offset) {
    const double value = offset * field->inverse_scale;
    return value > field->limit ? field->limit : value < -field->limit ? -field->limit : value;
}

/* `x` is finite, or NaN if it is missing. False if its feature would be too large. */
SL_INLINE bool sl_encode_number(const sl_field *field, double x, sl_out *out) {
    if (isnan(x)) return sl_emit(out, field->seed + SL_AT_MISSING, 1), true;
    x -= field->centre;
    const float value = sl_scaled(field, x);
    sl_emit(out, field->seed + SL_AT_VALUE, value);
    const float token = !field->sparse | (x != 0);
    if (field->has_coarse)
        sl_emit(out, field->seed + SL_AT_COARSE + sl_bin(field->coarse, SL_COARSE_EDGES, x), token);
    if (field->has_fine)
        sl_emit(out, field->seed + SL_AT_FINE + sl_bin(field->fine, SL_FINE_EDGES, x), token);
    return fabsf(value) < SL_MAX_VALUE;
}

/* MurmurHash3 of the one spelling that the field gives to a name. */
uint32_t sl_name_hash(const sl_field *field, const char *name, size_t length);

SL_INLINE void sl_encode_category(const sl_field *field, sl_cell cell, const sl_style *style,
                                  sl_out *out) {
    char buffer[SL_NAME_BYTES];
    const sl_cell name = sl_cell_name(cell, style, buffer);
    *out->hash++ = name.kind == SL_MISSING ? field->seed + SL_AT_MISSING
                                           : sl_name_hash(field, name.text, name.length);
    *out->value++ = 1;
}

/* What is hashed for a part of a date: 0 to 4 are the year, month, day, weekday and hour. */
SL_INLINE uint32_t sl_calendar_key(uint32_t part, int value) { return value << 3 | part; }

bool sl_encode_date(const sl_field *field, sl_cell cell, const sl_style *style, sl_out *out);
/* One item of a list or a vector; it gives one feature at most. */
bool sl_encode_item(const sl_field *field, sl_cell item, uint32_t position, sl_out *out);
/* Any cell of the later kinds. It needs room for sl_most_features(), all of which it may use. */
bool sl_encode_many(const sl_field *field, sl_cell cell, const sl_style *style, sl_out *out);
void sl_encode_words(const sl_field *field, const char *text, size_t length, sl_out *out);
size_t sl_most_words(const char *text, size_t length);

SL_INLINE size_t sl_most_features(const sl_field *field, sl_cell cell) {
    const size_t length = cell.kind == SL_TEXT ? cell.length : SL_NAME_BYTES;
    if (field->kind != SL_WORDS) return length;
    const size_t words = length > SL_LONG_TEXT ? sl_most_words(cell.text, length) : length + 1;
    /* Words also need a table that counts them, of up to four slots for each, and room for a
     * composed copy of the text. */
    return 5 * field->ngrams * words + length / sizeof(float);
}

/* Appends a cell's features to `batch`, which has room for SL_FIXED_FEATURES. After a cell of
 * the later kinds, it has room for `spare` more. */
SL_INLINE sl_outcome sl_encode_cell(const sl_field *field, sl_cell cell, const sl_style *style,
                                    size_t spare, sl_batch *batch, sl_out *out) {
    double x = 0;
    if (field->kind <= SL_MIXED) {
        if (sl_cell_number(cell, style, &x))
            return sl_encode_number(field, x, out) ? 0 : SL_PARSE_ERROR;
        if (field->kind == SL_NUMERIC) return SL_PARSE_ERROR;
    }
    if (field->kind <= SL_CATEGORICAL) return sl_encode_category(field, cell, style, out), 0;
    sl_out moved = *out; /* a copy, so that `out` can stay in registers */
    bool fits;
    if (field->kind == SL_DATE) {
        fits = sl_encode_date(field, cell, style, &moved);
    } else {
        const size_t used = batch->size.features = out->hash - batch->hashes;
        const sl_batch_size more = {.features = sl_most_features(field, cell) + spare};
        if (!sl_batch_reserve(batch, more)) return SL_NO_ROOM;
        moved = (sl_out){batch->hashes + used, batch->values + used};
        fits = sl_encode_many(field, cell, style, &moved);
    }
    *out = moved;
    return fits ? SL_ENCODED : SL_PARSE_ERROR;
}

/* Appends the listed rows, unlabelled, and seals. Field f reads columns[f], and the fields of a
 * group lie together. A row with a parse error gets no features, and parse_errors[r] is that field
 * plus one; otherwise it is 0. Returns the count of such rows, or -1 without memory. */
ptrdiff_t sl_encode_rows(const sl_field *fields, const sl_column *columns, size_t n_fields,
                         const uint32_t *rows, size_t n_rows, sl_batch *batch,
                         uint32_t *parse_errors);

#endif
