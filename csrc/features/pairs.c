#include "features/pairs.h"

#include <math.h>
#include <stdlib.h>

void sl_pick_features(const sl_batch *b, const sl_place *places, size_t n_places, uint32_t *hashes,
                      float *values, uint8_t *reached) {
    const size_t n_rows = b->size.rows;
    const sl_section *latest[SL_N_GROUPS] = {0};
    for (size_t r = 0; r < n_rows; r++) {
        const sl_section *first = b->sections + b->rows[r].section;
        for (const sl_section *s = first; s < b->sections + b->rows[r + 1].section; s++)
            latest[s->group] = s;
        for (size_t p = 0, at = r; p < n_places; p++, at += n_rows) {
            const sl_section *s = latest[places[p].group % SL_N_GROUPS];
            hashes[at] = 0;
            values[at] = 0;
            if (!s || s < first) continue;
            const size_t wanted = (size_t)s->start + places[p].position;
            const size_t i = wanted < s[1].start ? wanted : s[1].start - 1;
            hashes[at] = b->hashes[i];
            values[at] = b->values[i];
            reached[p] |= i == wanted;
        }
    }
}

enum { CELL_BITS = 16, N_CELLS = 1 << CELL_BITS };

typedef struct {
    double sum, squares, count;
} cell;

typedef struct {
    cell cells[N_CELLS]; /* all zero between pairs */
    uint32_t used[N_CELLS + 1];
} cell_table;

static double score_cells(cell_table *t, size_t n_used, double prior_rows) {
    double products = 0, variance = 0;
    for (size_t i = 0; i < n_used; i++) {
        const cell c = t->cells[t->used[i]];
        t->cells[t->used[i]] = (cell){0};
        if (c.count < 2) continue;
        const double shrink = 1 / (c.count + prior_rows), squares = shrink * c.squares;
        products += shrink * (c.sum * c.sum - c.squares);
        variance += 2 * squares * squares * (1 - 1 / c.count);
    }
    return variance > 0 ? products / sqrt(variance) : 0;
}

bool sl_score_pairs(const uint32_t *hashes, const float *values, size_t n_lines, size_t n_rows,
                    const double *errors, double prior_rows, double *scores) {
    cell_table *t = calloc(1, sizeof *t);
    if (!t) return false;
    for (size_t line = 1; line < n_lines; line++) {
        size_t n_used = 0;
        for (size_t r = 0, other = line * n_rows; r < n_rows; r++, other++) {
            const uint64_t both = (uint64_t)hashes[r] << 32 | hashes[other];
            const uint32_t index = (both ^ both >> 29) * 0x9e3779b97f4a7c15 >> (64 - CELL_BITS);
            const double error = errors[r] * values[r] * values[other];
            cell *c = t->cells + index;
            t->used[n_used] = index;
            n_used += c->count == 0;
            c->sum += error;
            c->squares += error * error;
            c->count++;
        }
        scores[line - 1] = score_cells(t, n_used, prior_rows);
    }
    free(t);
    return true;
}
