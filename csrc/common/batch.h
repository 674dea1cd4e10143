/* Some thousands of hashed rows in flat arrays: what every source makes and every learner takes.
 *
 *     rows[r] owns sections [rows[r].section, rows[r + 1].section)
 *             and the tag   tags[rows[r].tag .. rows[r + 1].tag)
 *     sections[s] owns features [sections[s].start, sections[s + 1].start)
 *
 * A section holds all of a row's features of one group, so a group occurs at most once in a row.
 * No section is empty, no value is zero, and the square of every value is finite. */
#ifndef SL_BATCH_H
#define SL_BATCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    SL_N_GROUPS = 256,
    SL_SLACK = 64, /* items past the end of every array that vector code may read or overwrite */
};

typedef struct {
    float label;       /* NaN if there is none; the class's index, for several classes */
    float weight;      /* importance */
    float base;        /* added to the score */
    uint32_t line;     /* in the source, counted from the batch's first line */
    uint32_t held_out; /* scored, but never learnt */
    uint32_t section, tag;
} sl_row;

typedef struct {
    uint32_t start, group;
} sl_section;

typedef struct {
    size_t rows, sections, features, tag_bytes;
} sl_batch_size;

typedef struct {
    sl_batch_size size, capacity;
    sl_row *rows;         /* and one more, written by sl_batch_seal() */
    sl_section *sections; /* likewise */
    uint32_t *hashes;     /* unmasked, so one cache serves every table size */
    float *values;
    char *tags;
} sl_batch;

/* Makes room for `more` beyond the present size. A zeroed struct is an empty batch.
 * False means no memory, or more than 32-bit offsets can address; the content is intact. */
bool sl_batch_reserve(sl_batch *batch, sl_batch_size more);
/* Writes the closing row and section. Call it after appending, before the batch is read. */
void sl_batch_seal(sl_batch *batch);
void sl_batch_free(sl_batch *batch);

/* Appends the given rows of `from` and seals. False as for sl_batch_reserve(). */
bool sl_batch_take(sl_batch *to, const sl_batch *from, const uint32_t *rows, size_t n_rows);
/* Whether all offsets and groups are in range, as a batch that was read from a file must prove. */
bool sl_batch_is_valid(const sl_batch *batch);
bool sl_batch_all_ones(const sl_batch *batch);
void sl_batch_fill_ones(sl_batch *batch);
/* Sets present[g] for every group g that occurs. */
void sl_batch_groups(const sl_batch *batch, uint8_t present[SL_N_GROUPS]);
/* With lines counted k = lines_before + 1, ...: holds out a labelled row if k > after or, where
 * `after` is 0, if `period` divides k. */
void sl_batch_hold_out(sl_batch *batch, uint64_t lines_before, uint64_t period, uint64_t after);

static inline uint32_t sl_row_start(const sl_batch *batch, size_t row) {
    return batch->sections[batch->rows[row].section].start;
}

#endif
