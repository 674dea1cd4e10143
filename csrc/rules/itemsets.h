/* Frequent itemsets, and the rules that they give.
 *
 * Items are numbered from the most frequent. Each itemset is an earlier one, its parent, plus an
 * item with a lower number than any of the parent's. Set 0 is empty, and set i + 1 is item i. */
#ifndef SL_ITEMSETS_H
#define SL_ITEMSETS_H

#include "rules/items.h"

/* A set this long has more subsets than can be numbered. */
enum { SL_LONGEST_ITEMSET = 32 };

typedef enum { SL_MINED, SL_TOO_MANY, SL_MINING_NO_MEMORY, SL_MINING_STOPPED } sl_mining;

typedef struct {
    uint64_t count;
    uint32_t parent, item, length;
    /* The XOR of its items. XORing this with a subset's gives the one item that the subset
     * lacks. */
    uint32_t mix;
} sl_itemset;

typedef struct {
    sl_itemset *sets;
    uint32_t *slots; /* sets of two or more, by parent and item, in open addressing */
    size_t n_sets, n_slots, n_items;
    size_t max_length, max_results;
} sl_itemsets;

typedef struct {
    const uint32_t *baskets; /* SL_END, then a stream from sl_items_renumber() */
    size_t length;
    /* The minimum count for a set to be added. If it is 0, only known sets are counted. */
    uint32_t least;
    double share;            /* of the baskets to look at, drawn at random */
    int (*is_stopped)(void); /* asked many times a second */
} sl_search;

/* A rule is a set and its antecedent. A line with no antecedent stands for the set itself. */
typedef struct {
    uint64_t key;
    uint32_t set, antecedent;
} sl_result;

typedef struct {
    double support, confidence, lift;
} sl_measures;

/* `counts` has one for the empty set and one for each item. On failure it must still be freed. */
bool sl_itemsets_start(sl_itemsets *all, const uint64_t *counts, size_t n_items);
void sl_itemsets_free(sl_itemsets *all);
/* Makes sure of room for one more set. */
bool sl_itemsets_reserve(sl_itemsets *all);
/* Adds the counts in these baskets to the sets of two or more items that it finds. */
sl_mining sl_itemsets_search(sl_itemsets *all, const sl_search *search);

/* These two fill an empty buffer with results. Sets go by falling count, then by length, then by
 * their items, whatever the order that they were found in. Rules go by falling lift, then as their
 * sets do. */
sl_mining sl_itemsets_frequent(const sl_itemsets *all, uint64_t least, sl_buffer *sets);
sl_mining sl_itemsets_rules(const sl_itemsets *all, const sl_result *sets, size_t n_sets,
                            size_t min_length, double confidence, sl_buffer *rules);

/* How to show items: item i is the places[i]-th name, which ends at text + ends[places[i] + 1]. */
typedef struct {
    const uint32_t *places;
    const uint64_t *ends;
    const char *text;
} sl_spelling;

/* Writes the places of a set's items in ascending order, and returns their count. */
size_t sl_itemset_places(const sl_itemsets *all, uint32_t set, const uint32_t *places,
                         uint32_t *out);
/* Adds a line of CSV for each result. */
void sl_print_results(const sl_itemsets *all, const sl_result *results, size_t count,
                      const sl_spelling *spelling, sl_buffer *out);

SL_INLINE uint32_t *sl_itemset_slot(const sl_itemsets *all, uint32_t parent, uint32_t item) {
    for (size_t at = ((uint64_t)item << 32 | parent) * 0x9e3779b97f4a7c15 >> 32;; at++) {
        uint32_t *slot = &all->slots[at & (all->n_slots - 1)];
        if (!*slot || (all->sets[*slot].parent == parent && all->sets[*slot].item == item))
            return slot;
    }
}

/* The set with one item more, or 0 if it is not known. */
SL_INLINE uint32_t sl_itemset_child(const sl_itemsets *all, uint32_t parent, uint32_t item) {
    return parent ? *sl_itemset_slot(all, parent, item) : item + 1;
}

SL_INLINE uint32_t sl_consequent(const sl_itemsets *all, sl_result rule) {
    return all->sets[rule.set].mix ^ all->sets[rule.antecedent].mix;
}

/* A quotient of counts is rounded once, as a threshold is. So 3 of 5 is at least 0.6. */
SL_INLINE sl_measures sl_rule_measures(const sl_itemsets *all, sl_result rule) {
    const double n = all->sets[0].count, both = all->sets[rule.set].count;
    const double left = all->sets[rule.antecedent].count;
    const double right = all->sets[sl_consequent(all, rule) + 1].count;
    return (sl_measures){both / n, both / left, both * n / (left * right)};
}

#endif
