#include "io/spool.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The header of a record. It is followed by the sections, the hashes, and the values without any
 * trailing ones. */
typedef struct {
    float label, weight;
    uint32_t key, n_sections, n_features, n_values;
} record;

enum { HEAD_WORDS = sizeof(record) / 4 };

static size_t words_of(const record *r) {
    return HEAD_WORDS + 2 * r->n_sections + r->n_features + r->n_values;
}

size_t sl_packed_words(const sl_batch *b) {
    return HEAD_WORDS * b->size.rows + 2 * (b->size.sections + b->size.features);
}

size_t sl_pack(sl_spool *spool, const sl_batch *b, const uint32_t *keys, uint32_t *words,
               uint64_t *starts) {
    size_t n_starts = 0;
    for (size_t i = 0; i < b->size.rows; i++) {
        const sl_row *row = &b->rows[i];
        if (isnan(row->label) || row->held_out) continue;
        const uint32_t start = sl_row_start(b, i), n = sl_row_start(b, i + 1) - start;
        record r = {row->label,
                    row->weight,
                    keys ? keys[i] : sl_random(spool->seed, spool->n_rows) >> 32,
                    row[1].section - row->section,
                    n,
                    n};
        while (r.n_values && b->values[start + r.n_values - 1] == 1) r.n_values--;
        if (spool->n_words >= spool->next_piece) {
            starts[n_starts++] = spool->n_words;
            spool->next_piece = spool->n_words + spool->piece_words;
        }
        spool->n_rows++;
        spool->n_words += words_of(&r);
        memcpy(words, &r, sizeof r);
        words += HEAD_WORDS;
        for (const sl_section *s = b->sections + row->section; s < b->sections + row[1].section;
             s++) {
            *words++ = s->start - start;
            *words++ = s->group;
        }
        memcpy(words, b->hashes + start, 4 * n);
        memcpy(words + n, b->values + start, 4 * r.n_values);
        words += n + r.n_values;
    }
    return n_starts;
}

void sl_record_keys(const uint32_t *words, size_t n_words, uint32_t *keys) {
    record r;
    for (size_t at = 0; at < n_words; at += words_of(&r)) {
        memcpy(&r, words + at, sizeof r);
        *keys++ = r.key;
    }
}

/* Copies whole chunks, and so may write past the end. Rows are short, so this is faster than a call
 * to memcpy() with the exact size. */
static inline void copy_chunks(void *to, const uint32_t *from, size_t n_words) {
    for (size_t i = 0; i < n_words; i += SL_CHUNK_WORDS)
        memcpy((uint32_t *)to + i, from + i, 4 * SL_CHUNK_WORDS);
}

/* The caller must have reserved room for the row. */
static inline void append(sl_batch *b, const record *r, const uint32_t *words) {
    static const float ones[SL_CHUNK_WORDS] = {1, 1, 1, 1, 1, 1, 1, 1};
    const size_t start = b->size.features, section = b->size.sections;
    b->rows[b->size.rows++] = (sl_row){r->label, r->weight, .section = section};
    b->size.sections += r->n_sections;
    b->size.features += r->n_features;
    for (size_t s = 0; s < r->n_sections; s++, words += 2)
        b->sections[section + s] = (sl_section){start + words[0], words[1]};
    float *values = b->values + start;
    copy_chunks(b->hashes + start, words, r->n_features);
    copy_chunks(values, words + r->n_features, r->n_values);
    for (size_t i = r->n_values; i < r->n_features; i += SL_CHUNK_WORDS)
        memcpy(values + i, ones, sizeof ones);
}

bool sl_unpack(const uint32_t *words, size_t n_words, uint64_t seed, uint32_t holdout_below,
               sl_batch *batch, sl_batch *held_out) {
    enum { AHEAD = 16, MOST_LINES = 6 };
    uint32_t *order = calloc(n_words / HEAD_WORDS + AHEAD + 1, sizeof *order);
    if (!order) return false;
    record r;
    size_t n = 0;
    sl_batch_size sizes[2] = {{0}}; /* of the rows to learn, and of those held out */
    for (size_t at = 0; at < n_words; at += words_of(&r), n++) { /* Fisher-Yates, inside out */
        __builtin_prefetch(words + (at + 512 < n_words ? at + 512 : at));
        memcpy(&r, words + at, sizeof r);
        const size_t other = seed ? (sl_random(seed, n) >> 32) * (n + 1) >> 32 : n;
        order[n] = order[other];
        order[other] = at;
        sl_batch_size *size = sizes + (r.key < holdout_below);
        size->rows++;
        size->sections += r.n_sections;
        size->features += r.n_features;
    }
    sl_batch *const targets[2] = {batch, held_out};
    const bool done =
        sl_batch_reserve(batch, sizes[0]) && (!held_out || sl_batch_reserve(held_out, sizes[1]));
    const size_t n_lines = n ? n_words / n / 16 + 2 : 0; /* cache lines in an average record */
    for (size_t i = 0; i < n && done; i++) {
        for (size_t line = 0; line < n_lines && line < MOST_LINES; line++)
            __builtin_prefetch(words + order[i + AHEAD] + 16 * line);
        memcpy(&r, words + order[i], sizeof r);
        sl_batch *to = targets[r.key < holdout_below];
        if (to) append(to, &r, words + order[i] + HEAD_WORDS);
    }
    free(order);
    sl_batch_seal(batch);
    if (held_out) sl_batch_seal(held_out);
    return done;
}
