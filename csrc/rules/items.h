/* Encodes baskets of named items as numbers. Names are matched byte for byte, so counts are exact.
 *
 * A stream holds the item numbers of each basket, followed by SL_END. A vocabulary has the name and
 * count of each item, in the order of those numbers. A list of purchases has a (basket, item) pair
 * for each item of each basket. Both are sequences of records, each being two uint32 and then the
 * bytes that they describe. */
#ifndef SL_ITEMS_H
#define SL_ITEMS_H

#include "common/buffer.h"
#include "io/split.h"

#define SL_END UINT32_MAX

typedef struct {
    size_t start; /* of its name */
    uint32_t length, hash;
    uint64_t count;
    uint32_t last_basket; /* counted from 1 */
} sl_item;

/* A zeroed struct is empty. Once memory has run out, the content means nothing. */
typedef struct {
    sl_buffer names, list, stream;
    uint32_t *slots; /* an item's number plus one, by open addressing */
    uint32_t n_slots, n_items, n_baskets;
    bool failed;
} sl_items;

void sl_items_free(sl_items *items);
bool sl_items_failed(const sl_items *items);
/* The number of a name, which is added if it is new. SL_END for a blank one. */
uint32_t sl_items_number(sl_items *items, const char *name, size_t length);
/* Puts an item in the open basket, unless it is there; SL_END closes the basket. */
void sl_items_put(sl_items *items, uint32_t number);

/* Adds a basket for each line that has an item. The text is as split.h wants it. Returns how many
 * lines were left out for an open quote, and the first of them in `first_bad`. */
size_t sl_items_add_lines(sl_items *items, char *text, size_t size, sl_dialect dialect,
                          size_t *first_bad);

void sl_add_purchase(sl_buffer *purchases, const char *basket, size_t basket_length,
                     const char *item, size_t item_length);
/* Partitions purchases by the hash of their basket, so that each basket stays whole. */
void sl_partition_purchases(const char *purchases, size_t size, uint32_t seed,
                            sl_buffer *partitions, size_t n_partitions);
void sl_items_add_purchases(sl_items *items, const char *purchases, size_t size);

void sl_items_vocabulary(const sl_items *items, sl_buffer *vocabulary);
/* Adds as candidates the items of a vocabulary whose count is at least `least`. */
void sl_items_add_candidates(sl_items *items, const char *vocabulary, size_t size, uint32_t least);
/* Adds the counts in a vocabulary to the items that are already present. */
void sl_items_count(sl_items *items, const char *vocabulary, size_t size);
/* Rewrites a stream in the numbers of `items`, ascending within each basket. Other items go, and
 * so do baskets that are left with fewer than two. Returns the new length, or -1 without memory. */
ptrdiff_t sl_items_renumber(const sl_items *items, const char *vocabulary, size_t size,
                            uint32_t *stream, size_t length);

static inline int sl_by_first_uint32(const void *a, const void *b) {
    const uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x > y) - (x < y);
}

/* Sorts in place. Most baskets are short. */
static inline void sl_sort_items(uint32_t *numbers, size_t count) {
    if (count > 64) {
        qsort(numbers, count, sizeof *numbers, sl_by_first_uint32);
        return;
    }
    /* The numbers differ, so each one's place is how many are smaller. This has no branches. */
    uint32_t copy[64];
    memcpy(copy, numbers, count * sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        uint32_t place = 0;
        for (size_t j = 0; j < count; j++) place += copy[j] < copy[i];
        numbers[place] = copy[i];
    }
}

#endif
