#include <string.h>

#include "common/simd.h"
#include "trees/trees.h"

SL_INLINE unsigned n_below(const float *edges, float value) {
    unsigned count = 0;
    for (int i = 0; i < SL_EDGE_RUN; i += SL_LANES)
        count += __builtin_ctz(~sl_lane_bits(SL_AT(vfloat, edges + i) < SL_SPLAT(vfloat, value)));
    return count;
}

SL_KERNEL(void, sl_bin_rows,
          (const sl_binner *binner, const uint32_t *starts, const uint32_t *hashes,
           const float *values, size_t n_rows, uint8_t *bins),
          (binner, starts, hashes, values, n_rows, bins)) {
    const sl_binner b = *binner;
    for (size_t r = 0; r < n_rows; r++, bins += b.n_columns) {
        memcpy(bins, b.defaults, b.n_columns);
        for (uint32_t i = starts[r], end = starts[r + 1]; i < end; i++) {
            const sl_bin_key key = b.keys[sl_key_slot(&b, hashes[i])];
            if (key.column == UINT32_MAX) continue;
            if (key.bin == SL_BY_VALUE) {
                const size_t first = (size_t)key.column * SL_BINS;
                const size_t run = n_below(b.coarse + first / SL_EDGE_RUN, values[i]);
                const size_t start = run * SL_EDGE_RUN % SL_BINS;
                bins[key.column] = 1 + start + n_below(b.edges + first + start, values[i]);
            } else if (bins[key.column] == b.defaults[key.column]) {
                bins[key.column] = key.bin;
            }
        }
    }
}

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

/* As in `descend`, but it is the trees that go down together. */
SL_KERNEL(void, sl_row_leaves,
          (const sl_trees *trees, const uint8_t *row, uint32_t *moving, uint32_t *leaves),
          (trees, row, moving, leaves)) {
    const sl_trees t = *trees;
    for (size_t tree = 0; tree < t.n_trees; tree++) {
        leaves[tree] = t.roots[tree];
        moving[tree] = tree;
    }
    for (size_t count = t.n_trees, n_moving; count; count = n_moving) {
        n_moving = 0;
        for (size_t i = 0; i < count; i++) {
            const uint32_t tree = moving[i], child = sl_child(&t.nodes[leaves[tree]], t.sets, row);
            const uint32_t reached = leaves[tree] = sl_child(&t.nodes[child], t.sets, row);
            moving[n_moving] = tree;
            n_moving += t.nodes[reached].test != SL_LEAF;
        }
    }
}

SL_KERNEL(void, sl_tree_sums,
          (const sl_trees *trees, const uint8_t *bins, size_t n_rows, double *sums),
          (trees, bins, n_rows, sums)) {
    const sl_trees t = *trees;
    uint32_t leaves[TILE];
    for (size_t tree = 0; tree < t.n_trees; tree++) {
        double *to = sums + tree * t.width % t.n_outputs;
        for (size_t first = 0; first < n_rows; first += TILE) {
            const size_t count = tile_size(n_rows - first);
            descend(&t, tree, bins + first * t.n_columns, count, leaves);
            for (size_t k = 0; k < t.width; k++)
                for (size_t r = 0; r < count; r++)
                    to[(first + r) * t.n_outputs + k] += t.values[leaves[r] * t.width + k];
        }
    }
}

SL_KERNEL(void, sl_tree_parts,
          (const sl_trees *trees, const uint8_t *bins, size_t n_rows, const uint32_t *outputs,
           double *parts),
          (trees, bins, n_rows, outputs, parts)) {
    const sl_trees t = *trees;
    for (size_t tree = 0; tree < t.n_trees; tree++) {
        const size_t first_output = tree * t.width % t.n_outputs;
        for (size_t r = 0; r < n_rows; r++) {
            const size_t k = outputs[r] - first_output, row = r * t.n_columns;
            for (uint32_t at = t.roots[tree]; k < t.width && t.nodes[at].test != SL_LEAF;) {
                const uint32_t child = sl_child(&t.nodes[at], t.sets, bins + row);
                parts[row + t.nodes[at].column] +=
                    (double)t.values[child * t.width + k] - t.values[at * t.width + k];
                at = child;
            }
        }
    }
}
