/* The vector half of the VW text parser: finds, hashes and converts many tokens at once.
 * It knows only the common forms of a feature; kernels/parse.c owns the grammar. */
#ifndef SL_TOKENS_H
#define SL_TOKENS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Offsets count from `text`, which starts and ends with LF. 128 bytes on either side can be read.
 * Each array has room for one item per byte of text, and 128 more. */
typedef struct {
    const char *text;
    size_t length;
    const void *destinations[2]; /* of the hashes and the values, only to be prefetched */
    bool has_odd_bytes;          /* a control byte, or a CR without its LF */

    /* A mark is an LF or a bar. The word that touches a bar names a namespace. */
    size_t n_marks;
    uint32_t *mark_end;      /* the offset after the mark */
    uint32_t *mark_name_end; /* at a separator or a colon */
    uint32_t *mark_hash;
    uint32_t *mark_token; /* the number of tokens before it */

    /* A token is any other word after a line's first bar: name [":" value]. */
    size_t n_tokens;
    uint32_t *start, *name_end, *end;
    uint32_t *hash;
    float *value; /* NaN for an uncommon form */

    uint32_t *blocks; /* scratch */
} sl_tokens;

/* Fills in everything after `destinations`. Returns the number of tokens. */
size_t sl_tokenize(sl_tokens *tokens, uint32_t hash_seed);

/* Replaces each of n seeds by sl_hash_name() of a name in `text`, which must not start or end with
 * a space or a control byte. Each array has 16 spare items, which are 0 in `start` and `end`, and
 * 16 bytes after each name can be read. */
void sl_hash_names(const char *text, const uint32_t *start, const uint32_t *end, size_t n,
                   uint32_t *seeds);

#endif
