/* Features that are made from other features: affixes, copies of namespaces, and n-grams. */
#ifndef SL_DERIVE_H
#define SL_DERIVE_H

#include "features/names.h"
#include "io/text.h"

enum { SL_AFFIX_GROUP = 0x84, SL_MAX_GRAM = 255 };

typedef struct {
    uint8_t group, length;
    bool is_prefix;
} sl_affix;

/* Copies the features of one namespace into a group of their own, so that an interaction can refer
 * to that namespace alone. */
typedef struct {
    uint32_t hash;
    uint8_t from_group, to_group;
} sl_copy;

typedef struct {
    uint8_t gram[SL_N_GROUPS], skips[SL_N_GROUPS]; /* a gram of 0 or 1 makes none */
    uint32_t sort_mask; /* unless 0: order each group by hash & mask, and drop repeats */
    size_t n_affixes, n_copies;
    const sl_affix *affixes;
    const sl_copy *copies;
} sl_derivation;

/* Where a batch came from, as sl_parse_text() left it. */
typedef struct {
    const sl_text_options *options;
    const char *text;
    size_t length;
    const uint32_t *tokens; /* may be NULL if no affixes, copies or names are needed */
} sl_origin;

/* Fills the empty `to`, and `names` unless it is NULL. False means no memory. */
bool sl_derive(const sl_derivation *derivation, const sl_batch *from, const sl_origin *origin,
               sl_batch *to, sl_names *names);

#endif
