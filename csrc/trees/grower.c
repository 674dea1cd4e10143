#include "trees/grower.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TRIES = 4, CACHE_LINE = 64 };

/* By descending key, and then by ascending index. */
static int by_rank(const void *first, const void *second) {
    const sl_ranked *a = first, *b = second;
    if (a->key != b->key) return (a->key < b->key) - (a->key > b->key);
    return a->index > b->index ? 1 : -1;
}

/* Allocates zeros at the start of a cache line, so that no bin of four doubles spans two lines. */
static double *aligned_zeros(size_t count) {
    const size_t size = (count * sizeof(double) / CACHE_LINE + 1) * CACHE_LINE;
    double *memory = aligned_alloc(CACHE_LINE, size);
    return memory ? memset(memory, 0, size) : NULL;
}

bool sl_grower_init(sl_grower *g, const sl_growth_params *params) {
    *g = (sl_grower){.params = *params, .stride = SL_G + params->n_outputs};
    for (size_t c = 0; c < params->n_columns; c++)
        if (params->offsets[c + 1] - params->offsets[c] > g->widest)
            g->widest = params->offsets[c + 1] - params->offsets[c];
    /* With a stride of exactly 256 bins, bin 0 of every column would share one cache set. */
    g->widest += 2;
    const bool subtracts = params->filling == SL_BY_SUBTRACTION;
    if (params->filling != SL_BY_CHUNK)
        g->params.n_slots = subtracts ? (params->max_leaves + 1) / 2 : params->max_leaves;
    const size_t n_nodes = 2 * (size_t)params->max_leaves, n_slots = g->params.n_slots;
    const size_t n_filled = params->n_threads * (params->filling == SL_BY_LEAF ? 1 : n_slots);
    g->slot_size =
        g->stride * (subtracts ? params->offsets[params->n_columns] : params->n_tried * g->widest);
    g->slots = aligned_zeros(g->slot_size * n_filled);
    g->stored = aligned_zeros(subtracts ? g->slot_size * params->max_leaves : 0);
#define ALLOCATE(array, count) (g->array = calloc(count, sizeof *g->array))
    return g->slots && g->stored && ALLOCATE(nodes, n_nodes) && ALLOCATE(candidates, n_nodes) &&
           ALLOCATE(sets, SL_FIXED_SETS + n_nodes) && ALLOCATE(totals, n_nodes * g->stride) &&
           ALLOCATE(left_totals, n_nodes * g->stride) && ALLOCATE(slot_of, n_nodes) &&
           ALLOCATE(waiting, n_nodes) && ALLOCATE(planned, n_slots) &&
           ALLOCATE(splittable, n_nodes) && ALLOCATE(tried, n_slots * params->n_tried) &&
           ALLOCATE(shuffled, params->n_columns) &&
           ALLOCATE(marks, subtracts ? 1 : n_filled * params->n_tried * SL_BINS) &&
           ALLOCATE(scratch, g->stride);
}

void sl_grower_free(sl_grower *g) {
    void *arrays[] = {g->nodes,    g->candidates, g->sets,    g->totals,     g->left_totals,
                      g->slot_of,  g->waiting,    g->planned, g->splittable, g->tried,
                      g->shuffled, g->marks,      g->scratch, g->slots,      g->stored};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
}

static double *totals_of(const sl_grower *g, uint32_t node) { return g->totals + node * g->stride; }

static uint32_t new_leaf(sl_grower *g, uint32_t depth) {
    const uint32_t node = g->n_nodes++;
    g->nodes[node] = (sl_node){.left = node, .test = SL_LEAF};
    g->candidates[node] = (sl_split_candidate){.depth = depth};
    g->slot_of[node] = -1;
    return node;
}

void sl_grower_start(sl_grower *g, uint64_t seed) {
    g->seed = seed;
    g->n_draws = g->n_nodes = g->n_splittable = 0;
    g->is_at_root = true;
    g->waiting[0] = new_leaf(g, 0);
    g->n_waiting = 1;
    memset(g->totals, 0, g->stride * sizeof(double));
    for (uint32_t c = 0; c < g->params.n_columns; c++) g->shuffled[c] = c;
}

bool sl_may_split(const sl_grower *g, uint32_t node) {
    const double *totals = totals_of(g, node);
    bool is_pure = g->params.n_outputs == 1 && totals[SL_G] == 0;
    for (size_t k = SL_G; k < g->stride; k++) is_pure |= totals[k] == totals[SL_H];
    return g->candidates[node].depth < g->params.max_depth &&
           totals[SL_COUNT] >= 2 * g->params.min_rows && !(is_pure && g->params.has_classes);
}

static void split(sl_grower *g, uint32_t node) {
    const sl_split_candidate candidate = g->candidates[node];
    const uint32_t left = new_leaf(g, candidate.depth + 1),
                   right = new_leaf(g, candidate.depth + 1);
    g->nodes[node] = (sl_node){left, candidate.split.column, candidate.split.test};
    for (size_t k = 0; k < g->stride; k++) {
        totals_of(g, left)[k] = g->left_totals[node * g->stride + k];
        totals_of(g, right)[k] = totals_of(g, node)[k] - totals_of(g, left)[k];
    }
    if (g->params.filling != SL_BY_SUBTRACTION) {
        if (sl_may_split(g, left)) g->waiting[g->n_waiting++] = left;
        if (sl_may_split(g, right)) g->waiting[g->n_waiting++] = right;
    } else if (sl_may_split(g, left) || sl_may_split(g, right)) {
        const uint32_t smaller = left + (*totals_of(g, right) < *totals_of(g, left));
        g->candidates[smaller].stored = right / 2;
        g->candidates[sl_sibling(smaller)].stored = candidate.stored;
        g->waiting[g->n_waiting++] = smaller;
    }
}

/* Moves the leaves that gain enough to the front, and returns their number. */
static uint32_t gather_strong(sl_grower *g) {
    sl_ranked *leaves = g->splittable;
    double best = 0;
    for (uint32_t i = 0; i < g->n_splittable; i++)
        best = leaves[i].key > best ? leaves[i].key : best;
    if (!(best * g->params.least_share > 0)) return g->n_splittable;
    uint32_t count = 0;
    for (uint32_t i = 0; i < g->n_splittable; i++) {
        const sl_ranked leaf = leaves[i];
        if (leaf.key < best * g->params.least_share) continue;
        leaves[i] = leaves[count];
        leaves[count++] = leaf;
    }
    return count;
}

/* Splitting only the best leaf would cost one pass per leaf, and splitting all of them would spend
 * max_leaves on weak splits. So each round uses at most half of the remaining budget of leaves. */
static void split_best(sl_grower *g) {
    const uint32_t room = g->params.max_leaves - (g->n_nodes + 1) / 2, n_strong = gather_strong(g);
    uint32_t count = room <= g->params.max_leaves / 8 ? room : (room + 1) / 2;
    if (count < n_strong)
        qsort(g->splittable, n_strong, sizeof *g->splittable, by_rank);
    else
        count = n_strong;
    for (uint32_t i = 0; i < count; i++) split(g, g->splittable[i].index);
    g->n_splittable -= count;
    memmove(g->splittable, g->splittable + count, g->n_splittable * sizeof *g->splittable);
    if (count == room) g->n_splittable = g->n_waiting = 0;
}

/* Samples n_tried columns without replacement, by a partial Fisher-Yates shuffle. */
static void draw_columns(sl_grower *g, uint32_t *tried) {
    const uint32_t n_columns = g->params.n_columns;
    for (uint32_t i = 0; i < g->params.n_tried; i++) {
        uint32_t other = i;
        if (g->params.n_tried < n_columns)
            other += sl_random(g->seed, g->n_draws++) % (n_columns - i);
        tried[i] = g->shuffled[other];
        g->shuffled[other] = g->shuffled[i];
        g->shuffled[i] = tried[i];
    }
}

bool sl_grower_plan(sl_grower *g) {
    while (!g->n_waiting && g->n_splittable) split_best(g);
    g->n_planned = g->n_waiting < g->params.n_slots ? g->n_waiting : g->params.n_slots;
    for (uint32_t slot = 0; slot < g->n_planned; slot++) {
        g->planned[slot] = g->waiting[slot];
        g->slot_of[g->planned[slot]] = slot;
        draw_columns(g, g->tried + (size_t)slot * g->params.n_tried);
    }
    g->n_waiting -= g->n_planned;
    memmove(g->waiting, g->waiting + g->n_planned, g->n_waiting * sizeof *g->waiting);
    return g->n_planned;
}

/* Queues a leaf for splitting. If its sampled columns had no useful split, it is queued for a new
 * sample of columns instead. Where thresholds are drawn, that would cost too many passes. */
static void queue_leaf(sl_grower *g, uint32_t node) {
    sl_split_candidate *candidate = &g->candidates[node];
    if (!sl_may_split(g, node)) return;
    if (candidate->is_useful)
        g->splittable[g->n_splittable++] = (sl_ranked){candidate->gain, node};
    else if (g->params.n_tried < g->params.n_columns && !g->params.n_thresholds &&
             ++candidate->n_tries < MAX_TRIES)
        g->waiting[g->n_waiting++] = node;
}

void sl_grower_end_pass(sl_grower *g) {
    for (size_t slot = 0; slot < g->n_planned; slot++) {
        const uint32_t node = g->planned[slot];
        const bool has_sibling = g->params.filling == SL_BY_SUBTRACTION && !g->is_at_root;
        g->slot_of[node] = -1;
        /* Siblings are queued left first, as they are when both have slots. */
        const uint32_t first = has_sibling && node % 2 == 0 ? node - 1 : node;
        queue_leaf(g, first);
        if (has_sibling) queue_leaf(g, first + 1);
    }
    g->is_at_root = false;
}

void sl_grower_steps(const sl_grower *g, double learning_rate, double largest, float *values) {
    for (uint32_t node = 0; node < g->n_nodes; node++) {
        const double *totals = totals_of(g, node);
        const double step = totals[SL_G] / fmax(totals[SL_H] + g->params.l2, 1e-300);
        values[node] = learning_rate * (step > largest    ? largest
                                        : step < -largest ? -largest
                                                          : step);
    }
}
