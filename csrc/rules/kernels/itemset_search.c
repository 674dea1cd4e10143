/* Depth-first search for frequent itemsets. The baskets that hold a set are kept as a list while
 * its extensions are sparse in them (the occurrence deliver of LCM, Uno et al. 2004), and then as a
 * bitmap for each extension (Eclat, Zaki 2000).
 *
 * Extensions are tried from the lowest item, which has the fewest extensions itself. A set is
 * therefore found after most of its subsets, so `max_results` also bounds the depth. */
#include "rules/itemsets.h"

#ifdef __BMI2__
#include <immintrin.h>
#endif

enum {
    DENSE = 24, /* bitmaps are used when at least one bit in this many is set */
    MANY = 8,   /* with this many extensions, compacting the bitmaps pays off */
    /* Where few baskets hold a set, storing it takes far longer than finding it. So a search that
     * has stored LARGE sets first counts them all, to refuse too many without storing more. */
    FEW_BASKETS = 100,
    LARGE = 1 << 17,
    CHECK_INTERVAL = 1 << 24 /* steps between looks at `is_stopped` */
};

typedef struct {
    uint32_t item, set, count;
} extension;

typedef struct {
    sl_itemsets *all;
    const sl_search *search;
    uint32_t *by_item; /* scratch, which is all zero between uses */
    uint32_t *seen;    /* scratch for a list of items */
    size_t steps;
    sl_mining status;
    bool only_counts; /* if so nothing is stored, and a set is known by its length alone */
    size_t n_counted;
} miner;

static sl_mining mine(miner m);

SL_INLINE bool has_last_children(const miner *m, uint32_t set) {
    return (m->only_counts ? set : m->all->sets[set].length) + 1 == m->all->max_length;
}

static bool should_continue(miner *m, size_t steps) {
    if (m->status) return false;
    m->steps += steps;
    if (m->steps > CHECK_INTERVAL) {
        m->steps = 0;
        if (m->search->is_stopped()) m->status = SL_MINING_STOPPED;
    }
    return !m->status;
}

static void *zeroed(miner *m, size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory && !m->status) m->status = SL_MINING_NO_MEMORY;
    return memory;
}

/* Records that `count` baskets contain both the set `parent` and `item`. Returns the number of the
 * extended set, or 0 if it is dropped. */
static uint32_t record_count(miner *m, uint32_t parent, uint32_t item, uint32_t count) {
    sl_itemsets *all = m->all;
    if (!count || count < m->search->least || m->status) return 0;
    if (m->only_counts) {
        if (++m->n_counted > all->max_results) m->status = SL_TOO_MANY;
        return parent + 1;
    }
    if (!parent) return item + 1;
    if (!sl_itemsets_reserve(all)) {
        m->status = SL_MINING_NO_MEMORY;
        return 0;
    }
    uint32_t *slot = sl_itemset_slot(all, parent, item);
    if (!*slot) {
        if (!m->search->least) return 0;
        if (all->n_sets == LARGE && m->search->least < FEW_BASKETS) {
            m->status = mine((miner){.all = all, .search = m->search, .only_counts = true});
            if (m->status) return 0;
        }
        const sl_itemset above = all->sets[parent];
        if (all->n_sets > all->max_results || above.length + 1 == SL_LONGEST_ITEMSET) {
            m->status = SL_TOO_MANY;
            return 0;
        }
        all->sets[all->n_sets] = (sl_itemset){0, parent, item, above.length + 1, above.mix ^ item};
        *slot = all->n_sets++;
    }
    all->sets[*slot].count += count;
    return *slot;
}

/* Packs together the bits of `word` that `mask` selects. `word` must have no other bits set. */
SL_INLINE uint64_t extract(uint64_t word, uint64_t mask) {
#ifdef __BMI2__
    return _pext_u64(word, mask);
#else
    uint64_t bits = 0;
    for (; word; word &= word - 1) bits |= 1ull << __builtin_popcountll(mask & ~word & (word - 1));
    return bits;
#endif
}

/* Compacts `n` bitmaps, all subsets of `mask`, to the baskets in `mask`. Returns their new length
 * in words. */
static size_t compact(uint64_t *maps, size_t n, size_t words, const uint64_t *mask) {
    uint64_t *out = maps;
    for (const uint64_t *map = maps; map < maps + n * words; map += words) {
        uint64_t pending = 0, used = 0;
        for (size_t w = 0; w < words; w++) {
            const uint64_t bits = extract(map[w], mask[w]);
            const uint64_t total = used + __builtin_popcountll(mask[w]);
            pending |= bits << used;
            *out = pending;
            pending = total < 64 ? pending : bits >> 1 >> (63 - used);
            out += total / 64;
            used = total % 64;
        }
        if (used) *out++ = pending;
    }
    return (out - maps) / n;
}

/* Extends each of `n` siblings by those before it. `maps` has a bitmap of `words` for each. */
static void search_bitmaps(miner *m, const extension *siblings, size_t n, const uint64_t *maps,
                           size_t words) {
    const bool is_last = has_last_children(m, siblings->set);
    extension *children = zeroed(m, n, sizeof *children);
    uint64_t *shared = malloc(n * words * sizeof *shared);
    if (!shared && !m->status) m->status = SL_MINING_NO_MEMORY;
    for (size_t i = 1; i < n && should_continue(m, i * (words + 8)); i++) {
        size_t n_children = 0;
        for (size_t j = 0; j < i; j++) {
            const uint32_t parent = siblings[i].set, item = siblings[j].item;
            if (!m->search->least && !sl_itemset_child(m->all, parent, item)) continue;
            const uint64_t *a = maps + i * words, *b = maps + j * words;
            uint64_t *both = shared + n_children * words, count = 0;
#pragma GCC unroll 4
            for (size_t w = 0; w < words; w++) {
                both[w] = a[w] & b[w];
                count += __builtin_popcountll(both[w]);
            }
            const uint32_t set = record_count(m, parent, item, count);
            if (set) children[n_children++] = (extension){item, set, count};
        }
        if (n_children < 2 || is_last) continue;
        const bool is_sparse = n_children >= MANY && words > 4 && siblings[i].count < 40 * words;
        search_bitmaps(m, children, n_children, shared,
                       is_sparse ? compact(shared, n_children, words, maps + i * words) : words);
    }
    free(children);
    free(shared);
}

/* Visits the items of each of `n` baskets that come before its end. */
#define EACH_ITEM(m, ends, n, row, at)                                                             \
    for (size_t row = 0; row < n; row++)                                                           \
        for (const uint32_t *at = (prefetch(m, ends, row, n), m->search->baskets + ends[row] - 1); \
             *at != SL_END; at--)

SL_INLINE void prefetch(const miner *m, const uint32_t *ends, size_t row, size_t n) {
    if (row + 8 < n) __builtin_prefetch(m->search->baskets + ends[row + 8] - 1);
}

/* The extensions of a set that are worth keeping, by ascending item. */
static extension *extensions(miner *m, uint32_t set, const uint32_t *ends, size_t n,
                             size_t *n_found) {
    uint32_t *counts = m->by_item, *seen = m->seen;
    size_t n_seen = 0;
    EACH_ITEM(m, ends, n, row, at) {
        seen[n_seen] = *at;
        n_seen += !counts[*at]++;
    }
    extension *found = zeroed(m, n_seen, sizeof *found);
    for (size_t i = 0; i < n_seen; i++) {
        const uint32_t item = seen[i], child = record_count(m, set, item, counts[item]);
        if (child) found[(*n_found)++] = (extension){item, child, counts[item]};
        m->steps += counts[item];
        counts[item] = 0;
    }
    if (found) qsort(found, *n_found, sizeof *found, sl_by_first_uint32);
    return found;
}

static void clear_places(miner *m, const extension *found, size_t n_found) {
    for (size_t i = 0; i < n_found; i++) m->by_item[found[i].item] = 0;
}

/* Finds all that extends a set. `ends` has the place of its lowest item in each of its baskets. */
static void search_lists(miner *m, uint32_t set, const uint32_t *ends, size_t n) {
    size_t n_found = 0, total = 0;
    extension *found = extensions(m, set, ends, n, &n_found);
    if (n_found < 2 || has_last_children(m, set)) {
        free(found);
        return;
    }
    /* Infrequent items keep place 0, a dummy, so that the loops need no branch. */
    uint32_t *places = m->by_item;
    for (size_t i = 0; i < n_found; i++) total += found[i].count;
    if (n_found * n <= DENSE * total) {
        const size_t words = (n + 63) / 64;
        uint64_t *maps = zeroed(m, (n_found + 1) * words, sizeof *maps);
        for (size_t i = 0; i < n_found; i++) places[found[i].item] = (i + 1) * words;
        if (maps) EACH_ITEM(m, ends, n, row, at) maps[places[*at] + row / 64] |= 1ull << row % 64;
        clear_places(m, found, n_found);
        if (maps) search_bitmaps(m, found, n_found, maps + words, words);
        free(maps);
    } else {
        uint32_t *lists = zeroed(m, total, sizeof *lists);
        for (size_t i = 0, start = 1; i < n_found; start += found[i++].count)
            places[found[i].item] = start;
        if (lists) EACH_ITEM(m, ends, n, row, at) {
                const uint32_t place = places[*at];
                lists[place] = at - m->search->baskets;
                places[*at] += place != 0;
            }
        clear_places(m, found, n_found);
        for (size_t i = 0, start = 1; i < n_found && should_continue(m, 0);
             start += found[i++].count)
            if (i) search_lists(m, found[i].set, lists + start, found[i].count);
        free(lists);
    }
    free(found);
}

static sl_mining mine(miner m) {
    const sl_itemsets *all = m.all;
    const sl_search *search = m.search;
    m.by_item = zeroed(&m, all->n_items, sizeof *m.by_item);
    m.seen = zeroed(&m, all->n_items, sizeof *m.seen);
    uint32_t *ends = zeroed(&m, search->length / 3, sizeof *ends);
    uint64_t random = 0, n = 0;
    for (size_t at = 1; ends && at < search->length; at++) {
        if (search->baskets[at] != SL_END) continue;
        random = random * 6364136223846793005 + 1442695040888963407; /* Knuth's MMIX */
        if ((random >> 32) < search->share * 0x1p32) ends[n++] = at;
    }
    if (!m.status && all->max_length > 1) search_lists(&m, 0, ends, n);
    free(m.by_item);
    free(m.seen);
    free(ends);
    return m.status;
}

SL_KERNEL(sl_mining, sl_itemsets_search, (sl_itemsets * all, const sl_search *search),
          (all, search)) {
    return mine((miner){.all = all, .search = search});
}
