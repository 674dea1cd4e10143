/* Rows as self-contained records of 32-bit words, so that any run of them can be read back alone
 * and in any order. Tags, bases and lines are not kept. */
#ifndef SL_SPOOL_H
#define SL_SPOOL_H

#include "common/batch.h"

enum { SL_CHUNK_WORDS = 8 };

typedef struct {
    uint64_t seed;
    uint64_t n_rows, n_words; /* packed so far */
    uint64_t next_piece;      /* the word from which a record starts a new piece */
    uint64_t piece_words;
} sl_spool;

/* A well-mixed function of both arguments (SplitMix64). */
static inline uint64_t sl_random(uint64_t seed, uint64_t index) {
    uint64_t z = seed * 0xd1342543de82ef95 + (index + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

size_t sl_packed_words(const sl_batch *batch); /* at most */
/* Packs the labelled rows that are not held out, and advances `spool`. Each gets its item of `keys`
 * or, if that is NULL, a random key from its number. Lists in `starts` the word at which each new
 * piece starts, and returns their count. */
size_t sl_pack(sl_spool *spool, const sl_batch *batch, const uint32_t *keys, uint32_t *words,
               uint64_t *starts);
/* Lists the key of each record. */
void sl_record_keys(const uint32_t *words, size_t n_words, uint32_t *keys);

/* Appends the records, shuffled unless `seed` is 0, and seals. A row whose key is below
 * `holdout_below` goes to `held_out` instead, or nowhere if that is NULL. False means no memory.
 * SL_CHUNK_WORDS after the last record must be readable. */
bool sl_unpack(const uint32_t *words, size_t n_words, uint64_t seed, uint32_t holdout_below,
               sl_batch *batch, sl_batch *held_out);

#endif
