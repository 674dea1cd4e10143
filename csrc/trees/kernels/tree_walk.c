/* Takes rows of bins down trees. */
#include <stdlib.h>
#include <string.h>

#include "common/simd_bytes.h"
#include "trees/trees.h"

enum { TILE = 256 };

/* The rows descend together, so that their memory loads overlap. Rows drop out at their leaves. */
SL_INLINE void descend(const sl_trees *t, size_t tree, const uint8_t *bins, size_t n_rows,
                       uint32_t *restrict leaves) {
    uint32_t moving[TILE];
    for (size_t r = 0; r < n_rows; r++) {
        leaves[r] = t->roots[tree];
        moving[r] = r;
    }
    while (n_rows) {
        size_t n_moving = 0;
        for (size_t i = 0; i < n_rows; i++) {
            const uint32_t r = moving[i];
            const uint8_t *row = bins + r * t->n_columns;
            const uint32_t child = sl_child(&t->nodes[leaves[r]], t->sets, row);
            leaves[r] = sl_child(&t->nodes[child], t->sets, row);
            moving[n_moving] = r;
            n_moving += t->nodes[leaves[r]].test != SL_LEAF;
        }
        n_rows = n_moving;
    }
}

SL_INLINE size_t tile_size(size_t left) { return left < TILE ? left : TILE; }

SL_KERNEL(void, sl_tree_leaves,
          (const sl_trees *trees, size_t tree, const uint8_t *bins, size_t n_rows,
           uint32_t *leaves),
          (trees, tree, bins, n_rows, leaves)) {
    for (size_t r = 0; r < n_rows; r += TILE)
        descend(trees, tree, bins + r * trees->n_columns, tile_size(n_rows - r), leaves + r);
}

/* As in `descend`, but it is the trees of a group that go down together. */
SL_INLINE void descend_trees(const sl_trees *t, size_t first, size_t count, const uint8_t *row,
                             uint32_t *restrict leaves) {
    uint32_t moving[SL_GROUP_TREES];
    for (size_t i = 0; i < count; i++) {
        leaves[i] = t->roots[first + i];
        moving[i] = i;
    }
    for (size_t n_moving; count; count = n_moving) {
        n_moving = 0;
        for (size_t i = 0; i < count; i++) {
            const uint32_t tree = moving[i],
                           child = sl_child(&t->nodes[leaves[tree]], t->sets, row);
            const uint32_t reached = leaves[tree] = sl_child(&t->nodes[child], t->sets, row);
            moving[n_moving] = tree;
            n_moving += t->nodes[reached].test != SL_LEAF;
        }
    }
}

#if defined(SL_LOOK_UP)
/* Takes a row through the steps of a group, with a tree in each lane. */
SL_INLINE void label_row(const sl_trees *t, const sl_tree_group *group, const uint8_t *row,
                         uint8_t *out) {
    _Alignas(SL_BYTE_LANES) uint8_t first_bins[256], bins[SL_MOST_STEPS * SL_GROUP_TREES];
    const size_t n_first = t->n_columns < 256 ? t->n_columns : 256, n_steps = group->n_steps;
    memset(first_bins + (n_first - 1) / 16 * 16, 0, 16);
    memcpy(first_bins, row, n_first);
    for (size_t k = 1; k < n_steps; k++)
        for (size_t lane = 0; lane < SL_GROUP_TREES; lane += SL_BYTE_LANES) {
            vbytes columns = SL_AT(vbytes, group->steps[k].column + lane), found = {0};
            for (size_t c = 0; c < n_first; c += 16, columns -= 16)
                found |= SL_LOOK_UP(first_bins + c, columns) & (vbytes)(columns < 16);
            SL_AT(vbytes, bins + k * SL_GROUP_TREES + lane) = found;
        }
    for (const sl_odd_step *odd = group->odd, *end = odd + group->n_odd; odd < end; odd++)
        bins[odd->place] = sl_has_bin(&t->sets[odd->test], row[odd->column]);
    for (size_t lane = 0; lane < SL_GROUP_TREES; lane += SL_BYTE_LANES) {
        vbytes labels = {0};
        for (size_t k = 1; k < n_steps; k++) {
            const sl_group_step *step = group->steps + k;
            const vbytes shifted =
                SL_AT(vbytes, bins + k * SL_GROUP_TREES + lane) - SL_AT(vbytes, step->shift + lane);
            labels = sl_replace_above(labels, SL_AT(vbytes, step->from + lane), shifted,
                                      SL_AT(vbytes, step->last_left + lane), k);
        }
        SL_AT(vbytes, out + lane) = labels;
    }
}
#endif

/* Finds the row's leaves in the group that begins at tree `first`, and returns their number. */
static size_t group_leaves(const sl_trees *t, size_t first, const uint8_t *row,
                           uint32_t *restrict leaves) {
    const size_t count = t->n_trees - first < SL_GROUP_TREES ? t->n_trees - first : SL_GROUP_TREES;
#if defined(SL_LOOK_UP)
    const sl_tree_group *group = t->groups + first / SL_GROUP_TREES;
    if (group->n_steps) {
        uint8_t labels[SL_GROUP_TREES];
        label_row(t, group, row, labels);
        for (size_t i = 0; i < count; i++)
            leaves[i] = t->steps[t->first_steps[first + i] + labels[i]].leaf;
        return count;
    }
#endif
    descend_trees(t, first, count, row, leaves);
    return count;
}

SL_KERNEL(void, sl_row_leaves, (const sl_trees *trees, const uint8_t *row, uint32_t *leaves),
          (trees, row, leaves)) {
    for (size_t first = 0; first < trees->n_trees; first += SL_GROUP_TREES)
        group_leaves(trees, first, row, leaves + first);
}

SL_INLINE void sum_row(const sl_trees *t, const uint8_t *row, double *restrict sums) {
    uint32_t leaves[SL_GROUP_TREES];
    for (size_t first = 0, output = 0; first < t->n_trees; first += SL_GROUP_TREES) {
        const size_t count = group_leaves(t, first, row, leaves);
        if (t->n_outputs == 1) {
            for (size_t i = 0; i < count; i++) sums[0] += t->values[leaves[i]];
            continue;
        }
        for (size_t i = 0; i < count; i++) {
            for (size_t k = 0; k < t->width; k++)
                sums[output++] += t->values[leaves[i] * t->width + k];
            output = output < t->n_outputs ? output : 0;
        }
    }
}

/* Adds one tree by descent. Its first output is at `sums`. */
SL_INLINE void sum_by_descent(const sl_trees *t, size_t tree, const uint8_t *bins, size_t n_rows,
                              double *sums) {
    uint32_t leaves[TILE];
    for (size_t first = 0; first < n_rows; first += TILE) {
        const size_t count = tile_size(n_rows - first);
        descend(t, tree, bins + first * t->n_columns, count, leaves);
        for (size_t k = 0; k < t->width; k++)
            for (size_t r = 0; r < count; r++)
                sums[(first + r) * t->n_outputs + k] += t->values[leaves[r] * t->width + k];
    }
}

enum { N_VECTORS = 4, BLOCK = N_VECTORS * SL_BYTE_LANES };

/* Takes a block of rows through the steps of a tree. `columns` has BLOCK bins for each column. */
SL_INLINE void label_block(const sl_step *steps, size_t n_steps, const sl_bin_set *sets,
                           const uint8_t *columns, uint8_t *out) {
    vbytes labels[N_VECTORS] = {0};
    for (size_t k = 1; k < n_steps; k++) {
        const sl_step step = steps[k];
        const vbytes_at *bins = (const vbytes_at *)(columns + (size_t)step.column * BLOCK);
        const vbytes from = SL_SPLAT(vbytes, (uint8_t)step.from);
        uint8_t shift, last_left;
        if (sl_as_threshold(step.test, &shift, &last_left)) {
            const vbytes limit = SL_SPLAT(vbytes, last_left);
            SL_UNROLL for (int v = 0; v < N_VECTORS; v++) {
                labels[v] = sl_replace_above(labels[v], from, bins[v] - shift, limit, k);
            }
        } else {
            SL_UNROLL for (int v = 0; v < N_VECTORS; v++) {
                const vbytes is_right = sl_bytes_in_set(bins[v], sets[step.test].words);
                labels[v] = sl_replace_above(labels[v], from, is_right, (vbytes){0}, k);
            }
        }
    }
    memcpy(out, labels, sizeof labels);
}

/* `totals` has BLOCK sums for each output. */
SL_INLINE void sum_block(const sl_trees *t, const uint8_t *columns, size_t count,
                         double *restrict totals) {
    for (size_t tree = 0, output = 0; tree < t->n_trees; tree++) {
        const sl_step *steps = t->steps + t->first_steps[tree];
        const size_t n_steps = t->first_steps[tree + 1] - t->first_steps[tree];
        uint8_t labels[BLOCK];
        float values[SL_MOST_STEPS];
        label_block(steps, n_steps, t->sets, columns, labels);
        for (size_t k = 0; k < t->width; k++, output++) {
            for (size_t i = 0; i < n_steps; i++)
                values[i] = t->values[steps[i].leaf * t->width + k];
            sl_add_looked_up(totals + output * BLOCK, values, n_steps, labels, count);
        }
        output = output < t->n_outputs ? output : 0;
    }
}

/* Returns false, unchanged, if some tree has no steps or if memory runs out. */
SL_INLINE bool sum_by_blocks(const sl_trees *t, const uint8_t *bins, size_t n_rows, double *sums) {
    const size_t n_columns = t->n_columns, n_outputs = t->n_outputs;
    for (size_t tree = 0; tree < t->n_trees; tree++)
        if (t->first_steps[tree] == t->first_steps[tree + 1]) return false;
    const size_t size = BLOCK * (n_outputs * sizeof(double) + n_columns);
    double *totals = aligned_alloc(SL_BYTE_LANES, size);
    if (!totals) return false;
    uint8_t *restrict columns =
        (uint8_t *)memset(totals, 0, size) + BLOCK * n_outputs * sizeof(double);
    for (size_t first = 0; first < n_rows; first += BLOCK) {
        const size_t count = n_rows - first < BLOCK ? n_rows - first : BLOCK;
        double *own = sums + first * n_outputs;
        for (size_t c = 0; c < n_columns; c++)
#pragma GCC unroll 4
            for (size_t r = 0; r < count; r++)
                columns[c * BLOCK + r] = bins[(first + r) * n_columns + c];
        for (size_t k = 0; k < n_outputs; k++)
            for (size_t r = 0; r < count; r++) totals[k * BLOCK + r] = own[r * n_outputs + k];
        sum_block(t, columns, count, totals);
        for (size_t k = 0; k < n_outputs; k++)
            for (size_t r = 0; r < count; r++) own[r * n_outputs + k] = totals[k * BLOCK + r];
    }
    free(totals);
    return true;
}

enum { FEWEST_BLOCK_ROWS = 12, MOST_COLUMNS_A_TREE = 16 };

/* Every way adds the trees in their order, and so gives the same bits. */
SL_KERNEL(void, sl_tree_sums,
          (const sl_trees *trees, const uint8_t *bins, size_t n_rows, double *sums),
          (trees, bins, n_rows, sums)) {
    const sl_trees t = *trees;
    if (n_rows < FEWEST_BLOCK_ROWS) {
        for (size_t r = 0; r < n_rows; r++)
            sum_row(&t, bins + r * t.n_columns, sums + r * t.n_outputs);
        return;
    }
    /* Blocks need the bins by column, which only enough trees repay. */
    if (t.n_columns <= MOST_COLUMNS_A_TREE * t.n_trees && sum_by_blocks(&t, bins, n_rows, sums))
        return;
    for (size_t tree = 0; tree < t.n_trees; tree++)
        sum_by_descent(&t, tree, bins, n_rows, sums + tree * t.width % t.n_outputs);
}

/* Adds one tree's contributions for up to TILE rows, which go down together as in `descend`. */
SL_INLINE void add_parts(const sl_trees *t, size_t tree, const uint8_t *bins, size_t n_rows,
                         const uint32_t *outputs, double *restrict parts) {
    const size_t first_output = tree * t->width % t->n_outputs;
    const uint32_t root = t->roots[tree];
    struct {
        uint32_t row, node;
    } moving[TILE];
    size_t count = 0;
    for (size_t r = 0; r < n_rows && t->nodes[root].test != SL_LEAF; r++) {
        moving[count].row = r;
        moving[count].node = root;
        count += outputs[r] - first_output < t->width;
    }
    for (size_t n_moving; count; count = n_moving) {
        n_moving = 0;
        for (size_t i = 0; i < count; i++) {
            const size_t r = moving[i].row, at = moving[i].node, k = outputs[r] - first_output;
            const uint32_t child = sl_child(&t->nodes[at], t->sets, bins + r * t->n_columns);
            parts[r * t->n_columns + t->nodes[at].column] +=
                (double)t->values[child * t->width + k] - t->values[at * t->width + k];
            moving[n_moving].row = r;
            moving[n_moving].node = child;
            n_moving += t->nodes[child].test != SL_LEAF;
        }
    }
}

SL_KERNEL(void, sl_tree_parts,
          (const sl_trees *trees, const uint8_t *bins, size_t n_rows, const uint32_t *outputs,
           double *parts),
          (trees, bins, n_rows, outputs, parts)) {
    const sl_trees t = *trees;
    for (size_t r = 0; r < n_rows; r += TILE)
        for (size_t tree = 0; tree < t.n_trees; tree++)
            add_parts(&t, tree, bins + r * t.n_columns, tile_size(n_rows - r), outputs + r,
                      parts + r * t.n_columns);
}
