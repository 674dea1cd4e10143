/* Moves a chunk's rows down the tree, and sums them into histograms. */
#include <string.h>

#include "trees/grower.h"

enum { ROWS_AHEAD = 12 };

/* Lists the rows that are learnt, and then the others. The first make the root's run. */
SL_INLINE void start_partition(const sl_chunk *chunk, uint16_t *restrict others) {
    uint16_t *restrict order = chunk->order;
    size_t n_learnt = 0;
    for (size_t r = 0; r < chunk->n_rows; r++) {
        order[n_learnt] = others[r - n_learnt] = r;
        n_learnt += chunk->stats[r * SL_N_STATS + SL_COUNT] > 0;
    }
    memcpy(order + n_learnt, others, (chunk->n_rows - n_learnt) * sizeof *order);
    chunk->partition->n_learnt = n_learnt;
    chunk->partition->n_runs = n_learnt > 0;
    chunk->partition->runs[0] = (sl_run){0, 0, n_learnt};
}

/* Puts the rows that go left first, and returns their number. Each side stays in order. */
SL_INLINE size_t divide(const uint8_t *column, size_t n_columns, const sl_bin_set *set,
                        uint16_t *restrict rows, size_t count, uint16_t *restrict right) {
    size_t n_right = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        const size_t r = rows[i];
        rows[i - n_right] = right[n_right] = r;
        n_right += sl_has_bin(set, column[r * n_columns]);
    }
    memcpy(rows + count - n_right, right, n_right * sizeof *rows);
    return count - n_right;
}

/* Divides run k until it is in a leaf. The parts that go right become new runs. */
SL_INLINE sl_run settled(const sl_grower *g, const sl_chunk *chunk, size_t k, uint16_t *scratch) {
    sl_partition *partition = chunk->partition;
    sl_run run = partition->runs[k];
    for (sl_node node; (node = g->nodes[run.node]).test != SL_LEAF; partition->runs[k] = run) {
        const size_t middle =
            run.start + divide(chunk->bins + node.column, g->params.n_columns, &g->sets[node.test],
                               chunk->order + run.start, run.end - run.start, scratch);
        run.node = node.left + (middle == run.start);
        if (run.start < middle && middle < run.end) {
            partition->runs[partition->n_runs++] = (sl_run){node.left + 1, middle, run.end};
            run.end = middle;
        }
    }
    return run;
}

SL_INLINE void round_stats(const float *stats, const sl_sums *rounding, sl_sums *rounded) {
    const sl_sums given = {stats[0], stats[1], stats[2], stats[3]};
    *rounded = (given + *rounding) - *rounding;
}

SL_INLINE void add_to_all(const sl_grower *g, const sl_chunk *chunk, sl_run run, sl_sums *bins) {
    const size_t n_columns = g->params.n_columns;
    const uint32_t *offsets = g->params.offsets;
    const sl_sums rounding = *(const sl_sums *)g->params.rounding;
    for (size_t i = run.start; i < run.end; i++) {
        const size_t ahead = chunk->order[i + ROWS_AHEAD < run.end ? i + ROWS_AHEAD : i];
        __builtin_prefetch(chunk->bins + ahead * n_columns);
        __builtin_prefetch(chunk->bins + (ahead + 1) * n_columns - 1);
        __builtin_prefetch(chunk->stats + ahead * SL_N_STATS);
        const uint8_t *row = chunk->bins + chunk->order[i] * n_columns;
        sl_sums stats;
        round_stats(chunk->stats + chunk->order[i] * SL_N_STATS, &rounding, &stats);
        size_t c = 0;
        for (; c + 4 <= n_columns; c += 4) {
            /* All four places are found first, as a store might alias the row. */
            uint32_t places[4];
            for (size_t k = 0; k < 4; k++) places[k] = offsets[c + k] + row[c + k];
            for (size_t k = 0; k < 4; k++) bins[places[k]] += stats;
        }
        for (; c < n_columns; c++) bins[offsets[c] + row[c]] += stats;
    }
}

/* Uses the columns of `slot`, and the histograms at `place`. */
SL_INLINE void add_to_tried(const sl_grower *g, const sl_chunk *chunk, sl_run run, size_t slot,
                            size_t place, const bool by_class) {
    const size_t n_tried = g->params.n_tried, stride = by_class ? g->stride : SL_N_STATS;
    const size_t n_columns = g->params.n_columns, column_size = g->widest * stride;
    const uint32_t *tried = g->tried + slot * n_tried;
    const sl_sums rounding = *(const sl_sums *)g->params.rounding;
    double *const histograms = g->slots + place * g->slot_size;
    char *const all_marks = g->marks + place * n_tried * SL_BINS;
    for (size_t i = run.start; i < run.end; i++) {
        const size_t r = chunk->order[i];
        const uint8_t *row = chunk->bins + r * n_columns;
        sl_sums stats;
        round_stats(chunk->stats + r * SL_N_STATS, &rounding, &stats);
        const size_t output = by_class ? SL_G + (size_t)chunk->labels[r] : SL_G;
        const double target = stats[SL_G];
        if (by_class) stats[SL_G] = 0;
        double *histogram = histograms;
        char *marks = all_marks;
        for (size_t j = 0; j < n_tried; j++, histogram += column_size, marks += SL_BINS) {
            const size_t bin = row[tried[j]];
            marks[bin] = 1;
            *(sl_sums *)(histogram + bin * stride) += stats;
            if (by_class) histogram[bin * stride + output] += target;
        }
    }
}

SL_KERNEL(void, sl_grower_scan, (const sl_grower *g, const sl_chunk *rows, size_t thread),
          (g, rows, thread)) {
    /* A local copy stays in registers, because no store to a histogram can alias it. */
    const sl_chunk chunk = *rows;
    uint16_t scratch[SL_MOST_CHUNK_ROWS];
    if (g->is_at_root) start_partition(&chunk, scratch);
    for (size_t k = 0; k < chunk.partition->n_runs; k++) {
        const sl_run run = settled(g, &chunk, k, scratch);
        const int32_t slot = g->slot_of[run.node];
        if (slot < 0 || g->params.filling == SL_BY_LEAF) continue;
        if (g->params.filling == SL_BY_SUBTRACTION)
            add_to_all(g, &chunk, run, sl_thread_histograms(g, slot, thread));
        else if (g->params.n_outputs > 1)
            add_to_tried(g, &chunk, run, slot, slot, true);
        else
            add_to_tried(g, &chunk, run, slot, slot, false);
    }
}

SL_KERNEL(void, sl_fill_leaf,
          (const sl_grower *g, const sl_chunk *rows, size_t slot, size_t thread),
          (g, rows, slot, thread)) {
    const sl_chunk chunk = *rows;
    const sl_run *run = chunk.partition->runs, *end = run + chunk.partition->n_runs;
    while (run < end && run->node != g->planned[slot]) run++;
    if (run < end) add_to_tried(g, &chunk, *run, slot, thread, false);
}

SL_KERNEL(void, sl_grower_add,
          (const sl_grower *g, const sl_chunk *chunk, const float *values, size_t output),
          (g, chunk, values, output)) {
    sl_partition *partition = chunk->partition;
    float *scores = chunk->scores + output * chunk->n_rows;
    uint16_t scratch[SL_MOST_CHUNK_ROWS];
    if (partition->n_learnt < chunk->n_rows)
        partition->runs[partition->n_runs++] = (sl_run){0, partition->n_learnt, chunk->n_rows};
    for (size_t k = 0; k < partition->n_runs; k++) {
        const sl_run run = settled(g, chunk, k, scratch);
        const float value = values[run.node];
        for (size_t i = run.start; i < run.end; i++) scores[chunk->order[i]] += value;
    }
    partition->n_runs = 0; /* so that a second call cannot overfill the runs */
    partition->n_learnt = chunk->n_rows;
}
