#include "rules/itemsets.h"

#include "io/print_rows.h"

static bool grow(sl_itemsets *all, size_t n_slots) {
    sl_itemset *sets = realloc(all->sets, n_slots / 2 * sizeof *sets);
    if (sets) all->sets = sets;
    uint32_t *slots = sets ? calloc(n_slots, sizeof *slots) : NULL;
    if (!slots) return false;
    free(all->slots);
    all->slots = slots;
    all->n_slots = n_slots;
    for (size_t set = all->n_items + 1; set < all->n_sets; set++)
        *sl_itemset_slot(all, sets[set].parent, sets[set].item) = set;
    return true;
}

bool sl_itemsets_reserve(sl_itemsets *all) {
    return all->n_sets < all->n_slots / 2 || grow(all, 2 * all->n_slots);
}

bool sl_itemsets_start(sl_itemsets *all, const uint64_t *counts, size_t n_items) {
    size_t n_slots = 4096;
    while (n_slots / 2 <= n_items) n_slots *= 2;
    if (!grow(all, n_slots)) return false;
    all->sets[0] = (sl_itemset){.count = counts[0]};
    for (size_t item = 0; item < n_items; item++)
        all->sets[item + 1] = (sl_itemset){counts[item + 1], 0, item, 1, item};
    all->n_items = n_items;
    all->n_sets = n_items + 1;
    return true;
}

void sl_itemsets_free(sl_itemsets *all) {
    free(all->sets);
    free(all->slots);
}

/* A stable radix sort by ascending key. */
static bool sort_results(sl_result *results, size_t n) {
    enum { BITS = 11, DIGITS = 1 << BITS };
    sl_result *spare = malloc((n + 1) * sizeof *spare), *from = results, *to = spare;
    if (!spare) return false;
    uint64_t differing = 0;
    for (size_t i = 0; i < n; i++) differing |= results[i].key ^ results->key;
    for (int shift = 0; shift < 64; shift += BITS) {
        if (!((differing >> shift) % DIGITS)) continue;
        size_t starts[DIGITS + 1] = {0};
        for (size_t i = 0; i < n; i++) starts[(from[i].key >> shift) % DIGITS + 1]++;
        for (size_t digit = 0; digit < DIGITS; digit++) starts[digit + 1] += starts[digit];
        for (size_t i = 0; i < n; i++) to[starts[(from[i].key >> shift) % DIGITS]++] = from[i];
        sl_result *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != results) memcpy(results, from, n * sizeof *results);
    free(spare);
    return true;
}

sl_mining sl_itemsets_frequent(const sl_itemsets *all, uint64_t least, sl_buffer *sets) {
    sl_result *results = malloc(all->n_sets * sizeof *results);
    uint32_t *order = calloc(all->n_sets, sizeof *order);
    bool is_fine = results && order;
    size_t n = 0;
    for (size_t set = 1; is_fine && set < all->n_sets; set++)
        if (all->sets[set].count >= least)
            results[n++] = (sl_result){all->sets[set].length, set, SL_END};
    is_fine = is_fine && sort_results(results, n);
    for (size_t start = 0, end = 0; is_fine && start < n; start = end) {
        for (const uint64_t length = results[start].key; end < n && results[end].key == length;) {
            const sl_itemset *set = &all->sets[results[end].set];
            results[end++].key = (uint64_t)order[set->parent] << 32 | set->item;
        }
        is_fine = sort_results(results + start, end - start);
        for (size_t i = start; i < end; i++) order[results[i].set] = i;
    }
    for (size_t i = 0; i < n; i++) results[i].key = ~all->sets[results[i].set].count;
    free(order);
    *sets = (sl_buffer){.data = (char *)results, .size = n * sizeof *results};
    return is_fine && sort_results(results, n) ? SL_MINED : SL_MINING_NO_MEMORY;
}

sl_mining sl_itemsets_rules(const sl_itemsets *all, const sl_result *sets, size_t n_sets,
                            size_t min_length, double confidence, sl_buffer *rules) {
    for (const sl_result *each = sets; each < sets + n_sets; each++) {
        const size_t length = all->sets[each->set].length;
        if (length < min_length) continue;
        uint32_t lower[SL_LONGEST_ITEMSET], ancestor = each->set;
        for (size_t k = 0; k < length; k++) {
            /* To drop the k-th item, start from the ancestor without it and add the lower items. */
            lower[k] = all->sets[ancestor].item;
            ancestor = all->sets[ancestor].parent;
            sl_result rule = {.set = each->set, .antecedent = ancestor};
            for (size_t j = k; j--;)
                rule.antecedent = sl_itemset_child(all, rule.antecedent, lower[j]);
            const sl_measures measures = sl_rule_measures(all, rule);
            if (measures.confidence < confidence) continue;
            /* Positive doubles sort as their bits do, so the inverted bits sort by descending
             * lift. */
            memcpy(&rule.key, &measures.lift, sizeof rule.key);
            rule.key = ~rule.key;
            sl_buffer_add(rules, &rule, sizeof rule);
        }
        if (rules->size / sizeof *sets > all->max_results) return SL_TOO_MANY;
    }
    if (rules->failed) return SL_MINING_NO_MEMORY;
    return sort_results((sl_result *)rules->data, rules->size / sizeof *sets) ? SL_MINED
                                                                              : SL_MINING_NO_MEMORY;
}

size_t sl_itemset_places(const sl_itemsets *all, uint32_t set, const uint32_t *places,
                         uint32_t *out) {
    size_t n = 0;
    for (; set; set = all->sets[set].parent) out[n++] = places[all->sets[set].item];
    sl_sort_items(out, n);
    return n;
}

static void print_set(const sl_itemsets *all, uint32_t set, const sl_spelling *spelling,
                      sl_buffer *out) {
    uint32_t places[SL_LONGEST_ITEMSET];
    const size_t n = sl_itemset_places(all, set, spelling->places, places);
    sl_buffer_add(out, "\"", 1);
    for (size_t i = 0; i < n; i++) {
        const uint64_t *ends = spelling->ends + places[i];
        if (i) sl_buffer_add(out, ", ", 2);
        sl_buffer_add(out, spelling->text + ends[0], ends[1] - ends[0]);
    }
    sl_buffer_add(out, "\",", 2);
}

void sl_print_results(const sl_itemsets *all, const sl_result *results, size_t count,
                      const sl_spelling *spelling, sl_buffer *out) {
    enum { DIGITS = 15 };
    for (const sl_result *each = results; each < results + count; each++) {
        const bool is_rule = each->antecedent != SL_END;
        print_set(all, is_rule ? each->antecedent : each->set, spelling, out);
        if (is_rule) print_set(all, sl_consequent(all, *each) + 1, spelling, out);
        char *at = sl_buffer_room(out, 3 * SL_NAME_BYTES);
        if (!at) return;
        if (is_rule) {
            const sl_measures measures = sl_rule_measures(all, *each);
            at = sl_print_real(at, measures.support, DIGITS);
            *at++ = ',';
            at = sl_print_real(at, measures.confidence, DIGITS);
            *at++ = ',';
            at = sl_print_real(at, measures.lift, DIGITS);
        } else {
            const uint64_t n = all->sets[each->set].count;
            at = sl_print_real(at, (double)n / all->sets[0].count, DIGITS);
            *at++ = ',';
            at = sl_write_integer(at, n);
        }
        *at++ = '\n';
        out->size = at - out->data;
    }
}
