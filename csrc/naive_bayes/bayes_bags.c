#include <stdlib.h>

#include "naive_bayes/bayes.h"

bool sl_bag_reserve(const sl_bayes *m, sl_bag *bag, size_t more) {
    size_t capacity = bag->capacity ? bag->capacity : 16;
    while (capacity < bag->size + more) capacity *= 2;
    if (capacity == bag->capacity) return true;
    uint32_t *keys = realloc(bag->keys, capacity * sizeof *keys);
    if (keys) bag->keys = keys;
    double *cells = realloc(bag->cells, capacity * sl_bag_stride(m, bag) * sizeof *cells);
    if (cells) bag->cells = cells;
    sl_bag_entry *index = keys && cells ? calloc(2 * capacity, sizeof *index) : NULL;
    if (!index) return false;
    free(bag->index);
    bag->index = index;
    bag->capacity = capacity;
    for (uint32_t i = 0; i < bag->size; i++)
        *sl_bag_find(bag, keys[i]) = (sl_bag_entry){keys[i], i + 1};
    return true;
}

bool sl_bag_merge(sl_bayes *m, sl_bag *bag, const uint32_t *keys, const double *cells, size_t n,
                  size_t width) {
    if (!sl_bag_reserve(m, bag, n)) return false;
    for (size_t i = 0; i < n; i++, cells += width * sl_bag_planes(bag)) {
        double *to = sl_bag_cells(m, bag, keys[i] & m->mask);
        for (size_t k = 0; k < width; k++) {
            if (bag->likelihood != SL_GAUSSIAN) {
                to[k] += cells[k];
                continue;
            }
            const sl_moments old = sl_moments_at(to + k, m->width);
            sl_moments_put(to + k, m->width, sl_moments_join(old, sl_moments_at(cells + k, width)));
        }
    }
    return true;
}

bool sl_bayes_rebuild(sl_bayes *m, size_t width, uint32_t mask) {
    sl_bayes new = *m;
    new.width = width;
    new.mask = mask;
    new.n_cells = 0;
    sl_bag *bags = malloc((m->n_bags + 1) * sizeof *bags);
    bool fitted = bags;
    size_t made = 0;
    for (; fitted && made < m->n_bags; made++) {
        const sl_bag *old = &m->bags[made];
        sl_bag *bag = &bags[made];
        *bag = *old;
        bag->size = bag->capacity = 0;
        bag->index = NULL;
        bag->keys = NULL;
        bag->cells = NULL;
        fitted = sl_bag_merge(&new, bag, old->keys, old->cells, old->size, m->width);
    }
    for (size_t b = 0; b < made; b++) {
        sl_bag_free(fitted ? &m->bags[b] : &bags[b]);
        if (fitted) m->bags[b] = bags[b];
    }
    free(bags);
    if (fitted) *m = new;
    return fitted;
}

void sl_bag_free(sl_bag *bag) {
    free(bag->index);
    free(bag->keys);
    free(bag->cells);
}

/* Scales `planes` consecutive arrays of `length` values, skipping the arrays of means. */
static void scale_planes(double *values, size_t planes, size_t length, double factor) {
    for (size_t p = 0; p < planes; p++)
        for (size_t i = 0; i < length && p % SL_N_MOMENTS != SL_MEAN; i++)
            values[p * length + i] *= factor;
}

void sl_bayes_rescale(sl_bayes *m) {
    const double factor = 1 / m->gain;
    scale_planes(m->weights, 1, m->width, factor);
    scale_planes(m->moments, m->width * SL_N_MOMENTS, m->stride, factor);
    for (sl_bag *bag = m->bags; bag < m->bags + m->n_bags; bag++) {
        scale_planes(bag->totals, 1, m->width, factor);
        if (bag->likelihood == SL_GAUSSIAN)
            scale_planes(bag->cells, bag->size * SL_N_MOMENTS, m->width, factor);
        else
            scale_planes(bag->cells, 1, bag->size * m->width, factor);
    }
    m->gain = 1;
}

void sl_bayes_locate(const sl_bayes *m, const sl_batch *batch, size_t r, sl_bayes_row *row) {
    const sl_section *first = batch->sections + batch->rows[r].section, *at = first;
    const sl_section *last = batch->sections + batch->rows[r + 1].section;
    row->hashes = batch->hashes;
    row->values = batch->values;
    for (size_t b = 0; b < m->n_bags; b++) {
        const sl_bag *bag = &m->bags[b];
        if (b && bag->group < bag[-1].group) at = first; /* a row's groups are in order */
        while (at < last && (int)at->group < bag->group) at++;
        sl_range range = {0, 0};
        if (bag->group == SL_WHOLE)
            range = (sl_range){first->start, last->start};
        else if (at < last && (int)at->group == bag->group)
            range = (sl_range){at->start, at[1].start};
        if (bag->position != SL_WHOLE) {
            range.start += bag->position;
            if (range.start < range.end) range.end = range.start + 1;
        }
        row->ranges[b] = range.start < range.end ? range : (sl_range){0, 0};
    }
}
