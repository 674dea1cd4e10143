#include "trees/grower.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_TRIES = 4, LINE = 64 };

static int by_rank(const void *first, const void *second) {
    const sl_ranked *a = first, *b = second;
    return a->key != b->key ? (a->key < b->key) - (a->key > b->key) : a->index > b->index ? 1 : -1;
}

void sl_rank(sl_ranked *items, size_t count) { qsort(items, count, sizeof *items, by_rank); }

/* So that no bin of four doubles lies across two cache lines. */
static double *zeros_on_a_line(size_t count) {
    const size_t size = (count * sizeof(double) / LINE + 1) * LINE;
    double *memory = aligned_alloc(LINE, size);
    return memory ? memset(memory, 0, size) : NULL;
}

bool sl_grower_init(sl_grower *g, const sl_growth *how) {
    *g = (sl_grower){.how = *how, .stride = SL_G + how->n_outputs};
    for (size_t c = 0; c < how->n_columns; c++)
        if (how->offsets[c + 1] - how->offsets[c] > g->widest)
            g->widest = how->offsets[c + 1] - how->offsets[c];
    g->widest += 2; /* at a stride of 256 bins, every column's zeros would share a cache set */
    if (how->n_threads) g->how.n_slots = (how->max_leaves + 1) / 2;
    const size_t n_nodes = 2 * (size_t)how->max_leaves, n_slots = g->how.n_slots;
    g->slot_size =
        g->stride * (how->n_threads ? how->offsets[how->n_columns] : how->n_tried * g->widest);
#define TAKE(array, count) (g->array = calloc(count, sizeof *g->array))
    return TAKE(nodes, n_nodes) && TAKE(buds, n_nodes) && TAKE(sets, SL_FIXED_SETS + n_nodes) &&
           TAKE(totals, n_nodes * g->stride) && TAKE(left_totals, n_nodes * g->stride) &&
           TAKE(slot_of, n_nodes) && TAKE(waiting, n_nodes) && TAKE(planned, n_slots) &&
           TAKE(ripe, n_nodes) && TAKE(tried, n_slots * how->n_tried) &&
           TAKE(deck, how->n_columns) && TAKE(marks, n_slots * how->n_tried) &&
           TAKE(scratch, g->stride) &&
           (g->slots = zeros_on_a_line(g->slot_size * n_slots * (how->n_threads ?: 1))) &&
           (g->kept = zeros_on_a_line(how->n_threads ? g->slot_size * how->max_leaves : 0));
}

void sl_grower_free(sl_grower *g) {
    void *arrays[] = {g->nodes,   g->buds,    g->sets,    g->totals, g->left_totals,
                      g->slot_of, g->waiting, g->planned, g->ripe,   g->tried,
                      g->deck,    g->marks,   g->scratch, g->slots,  g->kept};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
}

static double *totals_of(const sl_grower *g, uint32_t node) { return g->totals + node * g->stride; }

static uint32_t new_leaf(sl_grower *g, uint32_t depth) {
    const uint32_t node = g->n_nodes++;
    g->nodes[node] = (sl_node){.left = node, .test = SL_LEAF};
    g->buds[node] = (sl_bud){.depth = depth};
    g->slot_of[node] = -1;
    return node;
}

void sl_grower_start(sl_grower *g, uint64_t seed) {
    g->seed = seed, g->n_draws = g->n_nodes = g->n_ripe = 0;
    g->is_at_root = true;
    g->waiting[0] = new_leaf(g, 0), g->n_waiting = 1;
    memset(g->totals, 0, g->stride * sizeof(double));
    for (uint32_t c = 0; c < g->how.n_columns; c++) g->deck[c] = c;
}

static bool may_split(const sl_grower *g, uint32_t node) {
    const double *totals = totals_of(g, node);
    bool is_pure = g->how.n_outputs == 1 && totals[SL_G] == 0;
    for (size_t k = SL_G; k < g->stride; k++) is_pure |= totals[k] == totals[SL_H];
    return g->buds[node].depth < g->how.max_depth && totals[SL_COUNT] >= 2 * g->how.min_rows &&
           !(is_pure && g->how.has_classes);
}

/* The root is node 0, so a left child is odd. */
static uint32_t sibling(uint32_t node) { return node % 2 ? node + 1 : node - 1; }

static void split(sl_grower *g, uint32_t node) {
    const sl_bud bud = g->buds[node];
    const uint32_t left = new_leaf(g, bud.depth + 1), right = new_leaf(g, bud.depth + 1);
    g->nodes[node] = (sl_node){left, bud.split.column, bud.split.test};
    for (size_t k = 0; k < g->stride; k++) {
        totals_of(g, left)[k] = g->left_totals[node * g->stride + k];
        totals_of(g, right)[k] = totals_of(g, node)[k] - totals_of(g, left)[k];
    }
    if (!g->how.n_threads) {
        if (may_split(g, left)) g->waiting[g->n_waiting++] = left;
        if (may_split(g, right)) g->waiting[g->n_waiting++] = right;
    } else if (may_split(g, left) || may_split(g, right)) {
        const uint32_t smaller = left + (*totals_of(g, right) < *totals_of(g, left));
        g->buds[smaller].kept = right / 2, g->buds[sibling(smaller)].kept = bud.kept;
        g->waiting[g->n_waiting++] = smaller;
    }
}

/* Taking only the best leaf would cost a pass for each, and taking all would waste the leaves on
 * weak splits. So a round uses half of those that are left. */
static void split_best(sl_grower *g) {
    const uint32_t room = g->how.max_leaves - (g->n_nodes + 1) / 2;
    uint32_t count = room <= g->how.max_leaves / 8 ? room : (room + 1) / 2;
    if (count < g->n_ripe)
        sl_rank(g->ripe, g->n_ripe);
    else
        count = g->n_ripe;
    for (uint32_t i = 0; i < count; i++) split(g, g->ripe[i].index);
    memmove(g->ripe, g->ripe + count, (g->n_ripe -= count) * sizeof *g->ripe);
    if (count == room) g->n_ripe = g->n_waiting = 0;
}

static void draw_columns(sl_grower *g, uint32_t *tried) {
    const uint32_t n_columns = g->how.n_columns;
    for (uint32_t i = 0; i < g->how.n_tried; i++) {
        uint32_t other = i;
        if (g->how.n_tried < n_columns) other += sl_random(g->seed, g->n_draws++) % (n_columns - i);
        tried[i] = g->deck[other], g->deck[other] = g->deck[i], g->deck[i] = tried[i];
    }
}

bool sl_grower_plan(sl_grower *g) {
    while (!g->n_waiting && g->n_ripe) split_best(g);
    g->n_planned = g->n_waiting < g->how.n_slots ? g->n_waiting : g->how.n_slots;
    for (uint32_t slot = 0; slot < g->n_planned; slot++) {
        g->slot_of[g->planned[slot] = g->waiting[slot]] = slot;
        draw_columns(g, g->tried + (size_t)slot * g->how.n_tried);
    }
    g->n_waiting -= g->n_planned;
    memmove(g->waiting, g->waiting + g->n_planned, g->n_waiting * sizeof *g->waiting);
    return g->n_planned;
}

static void sum_root(sl_grower *g, const double *histogram, size_t n_bins) {
    for (size_t i = 0; i < n_bins * g->stride; i++) g->totals[i % g->stride] += histogram[i];
}

/* A leaf whose columns were of no use may draw others. */
static void file_leaf(sl_grower *g, uint32_t node) {
    sl_bud *bud = &g->buds[node];
    if (bud->gain > sl_least_gain(g, node))
        g->ripe[g->n_ripe++] = (sl_ranked){bud->gain, node};
    else if (g->how.n_tried < g->how.n_columns && ++bud->n_tries < MOST_TRIES)
        g->waiting[g->n_waiting++] = node;
}

static void settle_marked(sl_grower *g, size_t slot) {
    const uint32_t node = g->planned[slot];
    if (g->is_at_root) sum_root(g, g->slots, g->widest);
    const bool searches = may_split(g, node);
    g->buds[node].gain = sl_least_gain(g, node);
    for (size_t i = slot * g->how.n_tried; i < (slot + 1) * g->how.n_tried; i++) {
        double *histogram = g->slots + i * g->widest * g->stride;
        if (searches) sl_try_column(g, node, g->tried[i], histogram, g->marks[i]);
        for (size_t w = 0; w < SL_BINS / 64; w++)
            for (uint64_t *word = &g->marks[i].words[w]; *word; *word &= *word - 1)
                memset(histogram + (64 * w + __builtin_ctzll(*word)) * g->stride, 0,
                       g->stride * sizeof(double));
    }
    if (searches) file_leaf(g, node);
}

static double *kept_by(const sl_grower *g, uint32_t node) {
    return g->kept + g->buds[node].kept * g->slot_size;
}

static void search_kept(sl_grower *g, uint32_t node) {
    if (!may_split(g, node)) return;
    g->buds[node].gain = sl_least_gain(g, node);
    for (uint32_t c = 0; c < g->how.n_columns; c++) {
        const double *histogram = kept_by(g, node) + g->how.offsets[c] * g->stride;
        sl_bin_set used = {0};
        for (size_t bin = 0; bin < g->how.offsets[c + 1] - g->how.offsets[c]; bin++)
            used.words[bin / 64] |= (uint64_t)(histogram[bin * g->stride] > 0) << bin % 64;
        sl_try_column(g, node, c, histogram, used);
    }
    file_leaf(g, node);
}

static void settle_kept(sl_grower *g, size_t slot) {
    const uint32_t node = g->planned[slot];
    double *own = memset(kept_by(g, node), 0, g->slot_size * sizeof(double));
    for (size_t thread = 0; thread < g->how.n_threads; thread++) {
        double *part = g->slots + (thread * g->how.n_slots + slot) * g->slot_size;
        for (size_t i = 0; i < g->slot_size; i++) own[i] += part[i], part[i] = 0;
    }
    if (g->is_at_root) sum_root(g, own, g->how.offsets[1]);
    search_kept(g, node);
    if (g->is_at_root) return;
    double *rest = kept_by(g, sibling(node));
    for (size_t i = 0; i < g->slot_size; i++) rest[i] -= own[i];
    search_kept(g, sibling(node));
}

void sl_grower_settle(sl_grower *g) {
    for (size_t slot = 0; slot < g->n_planned; slot++) {
        g->slot_of[g->planned[slot]] = -1;
        (g->how.n_threads ? settle_kept : settle_marked)(g, slot);
    }
    g->is_at_root = false;
}
