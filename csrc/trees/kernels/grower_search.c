/* The best split of a leaf, from the histograms of its columns. */
#include <math.h>
#include <string.h>

#include "common/simd_bytes.h"
#include "trees/grower.h"

enum { N_DOUBLES = SL_LANES / 2, PADDED_BINS = SL_BINS + N_DOUBLES };
typedef double doubles SL_VECTOR(4 * SL_LANES) __attribute__((aligned(8)));

/* A gain below this share of the node's G^2 / H may come from rounding alone. */
static const double LEAST_GAIN = 1e-12;

/* What a threshold that was not drawn must gain beyond the others, in units of noise. */
static const double UNDRAWN_VARIANCES = 20;

/* The search of one leaf. */
typedef struct {
    sl_grower *g;
    uint32_t node;
    bool may_split;
    const double *all; /* the leaf's totals */
    double score;      /* the sum of G^2 / (H + l2) */
    double noise;      /* the mean gain of one cut, if the leaf's targets are pure noise */
    sl_split_candidate *best;
} leaf_search;

/* With `splits_ties`, a leaf with mixed targets accepts a gain of zero. In a balanced design such
 * as XOR, an interaction only shows below a split that gains nothing itself. */
static leaf_search start_search(sl_grower *g, uint32_t node) {
    const double *all = g->totals + node * g->stride, squares = all[SL_SQUARES];
    leaf_search s = {
        g, node, sl_may_split(g, node) && all[SL_H] > 0, all, 0, 0, g->candidates + node};
    for (size_t k = SL_G; k < g->stride; k++) s.score += all[k] * all[k];
    s.score /= all[SL_H] + g->params.l2;
    s.noise = squares > s.score ? (squares - s.score) / all[SL_COUNT] : 0;
    s.best->gain = g->params.splits_ties && s.score < 0.999 * squares ? -1e-9 * squares : 0;
    s.best->is_useful = false;
    return s;
}

/* Writes the children's score for each of the first `n_cuts` prefixes of the bins in `order` as the
 * left child, or -infinity if a child would be too small. Returns the highest. */
SL_INLINE double score_cuts(const leaf_search *s, const double *histogram, const uint8_t *order,
                            size_t n_cuts, const bool has_one_output, double *scores) {
    const size_t stride = has_one_output ? SL_N_STATS : s->g->stride;
    const double *all = s->all, l2 = s->g->params.l2, fewest = s->g->params.min_rows;
    /* The left child's G or, of several outputs, each child's sum of G^2. */
    double counts[PADDED_BINS], hs[PADDED_BINS], lefts[PADDED_BINS], rights[PADDED_BINS];
    double count = 0, h = 0, g = 0, *restrict gs = s->g->scratch;
    if (!has_one_output) memset(gs, 0, stride * sizeof *gs);
    for (size_t i = 0; i < n_cuts; i++) {
        const double *bin = histogram + order[i] * stride;
        counts[i] = count += bin[SL_COUNT];
        hs[i] = h += bin[SL_H];
        if (has_one_output) {
            lefts[i] = g += bin[SL_G];
            continue;
        }
        lefts[i] = rights[i] = 0;
        for (size_t k = SL_G; k < stride; k++) {
            gs[k] += bin[k];
            lefts[i] += gs[k] * gs[k];
            rights[i] += (all[k] - gs[k]) * (all[k] - gs[k]);
        }
    }
#define AT(array, i) (*(doubles *)(array + i))
    AT(counts, n_cuts) = AT(hs, n_cuts) = AT(lefts, n_cuts) = AT(rights, n_cuts) = (doubles){0};
    const doubles never = SL_SPLAT(doubles, -(double)INFINITY);
    doubles most = never;
    for (size_t i = 0; i < n_cuts; i += N_DOUBLES) {
        const doubles left = AT(lefts, i), right = all[SL_G] - left, n_left = AT(counts, i);
        const doubles on_left = has_one_output ? left * left : left;
        const doubles on_right = has_one_output ? right * right : AT(rights, i);
        const doubles h_left = AT(hs, i) + l2, h_right = all[SL_H] - AT(hs, i) + l2;
        const doubles product = h_left * h_right;
        const vint is_valid =
            (vint)((product > 0) & (n_left >= fewest) & (n_left <= all[SL_COUNT] - fewest));
        const doubles ratio = (on_left * h_right + on_right * h_left) / product;
        const doubles score = SL_SELECT(is_valid, ratio, never);
        AT(scores, i) = score;
        most = SL_SELECT((vint)(score > most), score, most);
    }
#undef AT
    double highest = -INFINITY;
    for (size_t k = 0; k < N_DOUBLES; k++) highest = most[k] > highest ? most[k] : highest;
    return highest;
}

/* One way to order a column's bins. About `n_drawn` of its cuts are drawn by `key`; 0 is all. */
typedef struct {
    const double *histogram;
    const uint8_t *bins;
    size_t count, n_drawn;
    uint64_t key;
    double cost; /* which is subtracted from the gain */
} ordering;

/* If the best prefix, as the left child, beats the leaf's candidate, this records its gain and left
 * totals and returns its length, and the caller records the test. Otherwise it returns 0. */
static size_t best_cut(const leaf_search *s, ordering o) {
    const size_t n_cuts = o.count - 1, stride = s->g->stride;
    const double whole = s->score + o.cost;
    double scores[PADDED_BINS], best = (whole + s->best->gain) * (1 + LEAST_GAIN);
    const double highest = stride == SL_N_STATS
                               ? score_cuts(s, o.histogram, o.bins, n_cuts, true, scores)
                               : score_cuts(s, o.histogram, o.bins, n_cuts, false, scores);
    if (!(highest > best)) return 0;
    size_t length = 0;
    double fee = 0;
    if (o.n_drawn && n_cuts >= o.n_drawn) {
        /* Every so many cuts are drawn, from a random start. */
        const uint32_t step = 1 + (uint32_t)n_cuts / (uint32_t)o.n_drawn;
        const uint64_t draw = sl_random(s->g->seed, (s->node + 1ull) << 32 | o.key) >> 32;
        for (size_t i = draw * step >> 32; i < n_cuts; i += step) {
            length = scores[i] > best ? i + 1 : length;
            best = scores[i] > best ? scores[i] : best;
        }
        fee = UNDRAWN_VARIANCES * s->noise;
    }
    if (highest - fee > best) {
        best = highest - fee;
        for (length = 1; scores[length - 1] != highest;) length++;
    }
    if (!length) return 0;
    s->best->gain = best - whole;
    s->best->is_useful = true;
    double *left = s->g->left_totals + s->node * stride;
    sl_sums first = {0};
    for (size_t i = 0; i < length; i++)
        first += *(const sl_sums *)(o.histogram + o.bins[i] * stride);
    *(sl_sums *)left = first;
    for (size_t k = SL_N_STATS; k < stride; k++) {
        left[k] = 0;
        for (size_t i = 0; i < length; i++) left[k] += o.histogram[o.bins[i] * stride + k];
    }
    return length;
}

/* A missing value or category that the leaf did not see in training goes to the larger child. */
static bool right_is_larger(const leaf_search *s) {
    return 2 * s->g->left_totals[s->node * s->g->stride + SL_COUNT] < s->all[SL_COUNT];
}

/* Missing values are tried on both sides. A threshold lies midway between the bins with rows. */
static void try_ordered(const leaf_search *s, uint32_t column, const double *histogram,
                        const uint8_t *bins, size_t count) {
    const bool has_missing = bins[0] == 0;
    const size_t n_drawn = s->g->params.n_thresholds;
    sl_node *split = &s->best->split;
    size_t n = best_cut(s, (ordering){histogram, bins, count, n_drawn, 2 * column, 0});
    if (n) {
        *split = (sl_node){0, column, bins[n - 1] ? (bins[n - 1] + bins[n] - 1) / 2 : 0};
        if (!has_missing && right_is_larger(s)) split->test += SL_MISSING_RIGHT;
    }
    if (!has_missing) return;
    /* Skipping bin 0 sends missing values to the right. */
    bins++;
    n = best_cut(s, (ordering){histogram, bins, count - 1, n_drawn, 2 * column + 1, 0});
    if (n) *split = (sl_node){0, column, (bins[n - 1] + bins[n] - 1) / 2 + SL_MISSING_RIGHT};
}

/* The output whose mean differs most among the bins. */
static size_t most_varying_output(const sl_grower *g, const double *all, const double *histogram,
                                  const uint8_t *bins, size_t count) {
    size_t best = SL_G;
    double most = 0;
    for (size_t k = SL_G; k < g->stride && g->params.n_outputs > 1; k++) {
        double between_bins = -all[k] * all[k] / all[SL_H];
        for (size_t i = 0; i < count; i++) {
            const double *sums = histogram + bins[i] * g->stride;
            if (sums[SL_H] > 0) between_bins += sums[k] * sums[k] / sums[SL_H];
        }
        if (between_bins > most) {
            most = between_bins;
            best = k;
        }
    }
    return best;
}

/* Sorts by descending key, keeping ties in order. For so few, counting each bin's place is quicker
 * than a sort that branches. */
static void sort_bins(const uint8_t *bins, const double *keys, size_t count, uint8_t *sorted) {
    uint8_t n_tied[SL_BINS] = {0};
    for (size_t i = 0; i < count; i++) {
        vint n_above = {0};
        for (size_t j = 0; j < count; j += N_DOUBLES)
            n_above -= (vint)(*(const doubles *)(keys + j) > keys[i]);
        size_t place = 0;
        for (size_t k = 0; k < SL_LANES; k += 2) place += n_above[k];
        sorted[place + n_tied[place]++] = bins[i];
    }
}

/* For one output, the best subset is a prefix of the categories sorted by their mean (Fisher 1958).
 * Sorting also finds a spurious gain in pure noise, of up to one row's variance per category, so
 * that much is subtracted from the gain. */
static void try_unordered(const leaf_search *s, uint32_t column, const double *histogram,
                          const uint8_t *bins, size_t count) {
    const sl_grower *g = s->g;
    const double *all = s->all;
    const size_t k = most_varying_output(g, all, histogram, bins, count);
    const double mean = all[k] / all[SL_H],
                 prior = g->params.category_smoothing * all[SL_H] / all[SL_COUNT];
    double keys[PADDED_BINS];
    for (size_t i = 0; i < count; i++) {
        const double *sums = histogram + bins[i] * g->stride, h = sums[SL_H] + prior;
        const double key = (mean * sums[SL_H] - sums[k]) / h;
        keys[i] = h > 0 && !isnan(key) ? key : 0;
    }
    *(doubles *)(keys + count) = SL_SPLAT(doubles, -(double)INFINITY);
    uint8_t sorted[SL_BINS];
    sort_bins(bins, keys, count, sorted);
    const size_t n =
        best_cut(s, (ordering){histogram, sorted, count, .cost = s->noise * (count - 2)});
    if (!n) return;
    s->best->split = (sl_node){0, column, SL_FIXED_SETS + s->node};
    const bool others_right = right_is_larger(s);
    sl_bin_set *set =
        memset(&g->sets[SL_FIXED_SETS + s->node], others_right ? 0xff : 0, sizeof *set);
    for (size_t i = others_right ? 0 : n; i < (others_right ? n : count); i++)
        set->words[sorted[i] / 64] ^= 1ull << sorted[i] % 64;
}

/* `bins` are those of the column that have rows. */
static void try_column(const leaf_search *s, uint32_t column, const double *histogram,
                       const uint8_t *bins, size_t count) {
    if (count < 2 || !s->may_split) return;
    if (s->g->params.is_unordered[column])
        try_unordered(s, column, histogram, bins, count);
    else
        try_ordered(s, column, histogram, bins, count);
}

static void add_to_root(sl_grower *g, const double *histogram, size_t n_bins) {
    for (size_t bin = 0; bin < n_bins; bin++)
        for (size_t k = 0; k < g->stride; k++) g->totals[k] += histogram[bin * g->stride + k];
}

/* Searches the columns of `slot` in the histograms at `place`, and clears the bins that were used.
 */
static void search_sampled(sl_grower *g, size_t slot, size_t place) {
    const size_t n_tried = g->params.n_tried, stride = g->stride;
    double *histogram = g->slots + place * g->slot_size;
    char *marks = g->marks + place * n_tried * SL_BINS;
    if (g->is_at_root) add_to_root(g, histogram, g->widest);
    const leaf_search s = start_search(g, g->planned[slot]);
    for (size_t j = 0; j < n_tried; j++, histogram += g->widest * stride, marks += SL_BINS) {
        uint8_t bins[SL_BINS + 64], *end = bins;
        for (size_t first = 0; first < SL_BINS; first += 64) {
            end = sl_append_bytes(end, sl_bytes_equal(marks + first, 1), first);
            memset(marks + first, 0, 64);
        }
        try_column(&s, g->tried[slot * n_tried + j], histogram, bins, end - bins);
        for (const uint8_t *bin = bins; bin < end; bin++) {
            if (stride == SL_N_STATS)
                ((sl_sums *)histogram)[*bin] = (sl_sums){0};
            else
                memset(histogram + *bin * stride, 0, stride * sizeof(double));
        }
    }
}

static sl_sums *stored_histograms(const sl_grower *g, uint32_t node) {
    return (sl_sums *)(g->stored + g->candidates[node].stored * g->slot_size);
}

static void try_stored(const leaf_search *s, uint32_t column, const sl_sums *histogram,
                       size_t n_bins) {
    uint8_t bins[SL_BINS];
    size_t count = 0;
    for (size_t bin = 0; bin < n_bins && s->may_split; bin++) {
        bins[count] = bin;
        count += histogram[bin][SL_COUNT] > 0;
    }
    try_column(s, column, (const double *)histogram, bins, count);
}

/* Sums the threads' histograms of one slot, and searches its leaf and that leaf's sibling. It goes
 * column by column, so that each histogram is searched while it is in the cache. */
static void search_with_subtraction(sl_grower *g, size_t slot) {
    const uint32_t node = g->planned[slot], *offsets = g->params.offsets;
    const uint32_t sibling = g->is_at_root ? node : sl_sibling(node);
    for (size_t thread = 0; thread < g->params.n_threads && g->is_at_root; thread++)
        add_to_root(g, (const double *)sl_thread_histograms(g, slot, thread), offsets[1]);
    const leaf_search smaller = start_search(g, node), larger = start_search(g, sibling);
    for (uint32_t c = 0; c < g->params.n_columns; c++) {
        const size_t n_bins = offsets[c + 1] - offsets[c];
        sl_sums *own = stored_histograms(g, node) + offsets[c];
        sl_sums *rest = stored_histograms(g, sibling) + offsets[c];
        for (size_t thread = 0; thread < g->params.n_threads; thread++) {
            sl_sums *part = sl_thread_histograms(g, slot, thread) + offsets[c];
            for (size_t bin = 0; bin < n_bins; bin++) {
                own[bin] = thread ? own[bin] + part[bin] : part[bin];
                part[bin] = (sl_sums){0};
            }
        }
        try_stored(&smaller, c, own, n_bins);
        if (g->is_at_root) continue;
        for (size_t bin = 0; bin < n_bins; bin++) rest[bin] -= own[bin];
        try_stored(&larger, c, rest, n_bins);
    }
}

SL_KERNEL(void, sl_grower_search,
          (sl_grower * g, size_t slot, size_t thread, const sl_chunk *chunks, size_t n_chunks),
          (g, slot, thread, chunks, n_chunks)) {
    if (g->params.filling == SL_BY_SUBTRACTION) {
        search_with_subtraction(g, slot);
    } else if (g->params.filling == SL_BY_LEAF) {
        for (size_t i = 0; i < n_chunks; i++) sl_fill_leaf(g, chunks + i, slot, thread);
        search_sampled(g, slot, thread);
    } else {
        search_sampled(g, slot, slot);
    }
}
