/* Loops that pay one visit of rules.h to every feature of a block. */
#ifndef SL_SWEEPS_H
#define SL_SWEEPS_H

#include "linear/kernels/expand.h"
#include "linear/kernels/rules.h"

#define VECTORISE _Pragma("omp simd")

SL_INLINE bool has_terms(visit_kind kind) {
    return kind == SCORE || kind == ADAPT || kind == ADAPT_POW || kind == COIN_BET;
}

/* One output: vectors run across features. ------------------------------------------------------
 * The block's slots are copied out plane by plane, visited there, and copied back. A slot that
 * occurs again is found by its mark, and then takes over the state of its previous occurrence. */

enum { GAP = BLOCK + 48 }; /* not a multiple of the cache's way size */

typedef struct {
    _Alignas(64) float planes[SL_MAX_PLANES * GAP];
    float first_terms[GAP], second_terms[GAP];
    uint32_t marks[GAP]; /* 1 + the position of the previous occurrence, or 0 */
    uint32_t repeats[GAP];
    size_t n_repeats;
    bool are_out; /* so they have yet to be copied back */
} copies;

typedef uint32_t __attribute__((may_alias)) mark_word;

/* An x86 address scales its index by at most 8 bytes. So a block counts in halves of the longer
 * slots, which saves an instruction at every visit. */
SL_INLINE uint32_t slot_shift(const sl_table *t) { return t->n_outputs == 1 && t->n_planes > 1; }

SL_INLINE size_t quads_in_slot(size_t n_planes) { return n_planes > SL_MARK ? 2 : 1; }

typedef struct {
    sl_sum first, second;
} sums;

/* The functions that end in `_lanes` do one vector of features, from the i-th. A loop calls several
 * of them in turn, so that what they hand on stays in registers. */
#define EACH_VECTOR(i, b) for (size_t i = 0, n_features = (b)->n; i < n_features; i += SL_LANES)

/* One plane is only the weights. That is enough to score, and writes nothing to the table.
 * Returns the weights, since to load them again would hold up the score. */
SL_INLINE vfloat copy_out_lanes(const sl_table *t, const size_t n_planes, const size_t stride,
                                const block *b, copies *c, size_t i, const bool marks) {
    if (n_planes == 1)
        return SL_AT(vfloat, c->planes + i) = sl_gather(t->floats, b->slots + i, stride);
    const size_t n_quads = quads_in_slot(n_planes);
    sl_quad quads[2][SL_LANES];
    SL_UNROLL for (int k = 0; k < SL_LANES; k++) {
        float *slot = t->floats + stride * b->slots[i + k];
        for (size_t q = 0; q < n_quads; q++) quads[q][k] = SL_AT(sl_quad, slot + 4 * q);
        if (marks) ((mark_word *)slot)[SL_MARK] = i + k + 1;
    }
    vfloat weights = {0};
    SL_UNROLL for (size_t q = 0; q < n_quads; q++) {
        vuint words[4];
        sl_from_quads(quads[q], words);
        if (!q) weights = (vfloat)words[0];
        const unsigned repeated = q ? 0 : sl_lane_bits(words[SL_MARK] != 0);
        if (SL_UNLIKELY(repeated)) {
            SL_AT(vuint, c->marks + i) = words[SL_MARK];
            sl_store_kept(c->repeats + c->n_repeats, sl_lane_numbers() + (uint32_t)i, repeated);
            c->n_repeats += __builtin_popcount(repeated);
        }
        SL_UNROLL for (size_t p = 0; p < 3; p++) SL_AT(vfloat, c->planes + (3 * q + p) * GAP + i) =
            (vfloat)words[p];
    }
    return weights;
}

/* In order, so the last occurrence of a slot wins. This also clears the marks. */
SL_INLINE void copy_back_lanes(const sl_table *t, const size_t n_planes, const block *b,
                               const copies *c, size_t i) {
    const size_t n_quads = quads_in_slot(n_planes);
    SL_UNROLL for (size_t q = 0; q < n_quads; q++) {
        vuint words[4] = {{0}};
        sl_quad quads[SL_LANES];
        SL_UNROLL for (size_t p = 0; p < 3; p++) words[p] =
            (vuint)SL_AT(vfloat, c->planes + (3 * q + p) * GAP + i);
        sl_to_quads(words, quads);
        SL_UNROLL for (int k = 0; k < SL_LANES; k++)
            SL_AT(sl_quad, t->floats + 2 * n_quads * b->slots[i + k] + 4 * q) = quads[k];
    }
}

/* The slots of a later row that have yet to be prefetched. */
typedef struct {
    const float *floats;
    size_t stride;
    const uint32_t *slots, *end;
} prefetcher;

SL_INLINE void prefetch_lanes(prefetcher *p) {
    if (p->slots >= p->end) return;
    SL_UNROLL for (int k = 0; k < SL_LANES; k++)
        __builtin_prefetch(p->floats + p->slots[k] * p->stride);
    p->slots += SL_LANES;
}

SL_INLINE void visit_lanes(const visit_kind kind, const constants *k, const block *b, copies *c,
                           size_t i, float *slots, float coefficient, float mean_norm, sums *sum) {
    float first[SL_LANES], second[SL_LANES];
    VECTORISE for (size_t j = 0; j < SL_LANES; j++) {
        float *slot = slots + j;
        const terms t = visit(kind, k, slot, GAP, b->values[i + j], coefficient, mean_norm);
        first[j] = t.first, second[j] = t.second;
        if (kind == ADAPT || kind == ADAPT_POW) slot[3 * GAP] = t.rate;
    }
    if (!has_terms(kind)) return;
    sl_sum_add(&sum->first, i, SL_AT(vfloat, first));
    sl_sum_add(&sum->second, i, SL_AT(vfloat, second));
    if (!k->keeps_terms) return;
    SL_AT(vfloat, c->first_terms + i) = SL_AT(vfloat, first);
    SL_AT(vfloat, c->second_terms + i) = SL_AT(vfloat, second);
}

/* Copies the block's slots out, and returns the sums of SCORE. The table comes by value, here and
 * below, because a store to a slot could otherwise have changed it. */
SL_INLINE sums copy_out_by(const constants *k, const sl_table t, const size_t n_planes,
                           const size_t stride, const block *b, copies *c) {
    sums sum = {0};
    c->n_repeats = 0, c->are_out = n_planes > 1;
    EACH_VECTOR(i, b) {
        /* The marks of the last vector could only show a repeat within it. */
        const bool is_last = n_planes > 1 && i + SL_LANES >= n_features;
        float weights[SL_LANES];
        SL_AT(vfloat, weights) = is_last && sl_are_known_distinct(SL_AT(vuint, b->slots + i))
                                     ? copy_out_lanes(&t, n_planes, stride, b, c, i, false)
                                     : copy_out_lanes(&t, n_planes, stride, b, c, i, true);
        visit_lanes(SCORE, k, b, c, i, weights, 0, 0, &sum);
    }
    return sum;
}

SL_INLINE sums copy_out(const constants *k, const sl_table t, const size_t n_planes, const block *b,
                        copies *c) {
    if (n_planes > 1) return copy_out_by(k, t, n_planes, 2 * quads_in_slot(n_planes), b, c);
    return t.n_planes == 1   ? copy_out_by(k, t, 1, 1, b, c)
           : t.n_planes == 3 ? copy_out_by(k, t, 1, 2, b, c)
                             : copy_out_by(k, t, 1, 4, b, c);
}

SL_INLINE void copy_back(const sl_table t, const size_t n_planes, const block *b, copies *c) {
    EACH_VECTOR(i, b) copy_back_lanes(&t, n_planes, b, c, i);
    c->are_out = false;
}

SL_INLINE void step_and_copy_back(const constants *k, const sl_table t, const block *b, copies *c,
                                  float u) {
    EACH_VECTOR(i, b) {
        visit_lanes(STEP_KEPT, k, b, c, i, c->planes + i, u, 0, NULL);
        copy_back_lanes(&t, 3, b, c, i);
    }
    c->are_out = false;
}

/* A step is linear in x and uses the slot's final rate, so its last occurrence can take all. */
SL_INLINE void pool_repeats(block *b, const copies *c) {
    for (size_t r = 0, n = c->n_repeats; r < n; r++)
        b->values[c->repeats[r]] += b->values[c->marks[c->repeats[r]] - 1];
}

SL_INLINE void sweep_copies(const visit_kind kind, const constants *shared, block *b, copies *c,
                            float coefficient, float mean_norm, sums *total, prefetcher *ahead) {
    const constants k = *shared;
    const size_t n_repeats = c->n_repeats;
    const bool linear = kind == STEP || kind == STEP_POW || kind == STEP_KEPT;
    if (kind == STEP || kind == STEP_POW) pool_repeats(b, c);
    /* Any other change starts from the state that the previous occurrence will leave. */
    const size_t n_planes = kind == COIN_STEP ? 6 : 3;
    for (size_t r = 0; !linear && kind != SCORE && kind != COIN_BET && r < n_repeats; r++) {
        const size_t i = c->repeats[r], previous = c->marks[i] - 1;
        float slot[SL_MAX_PLANES];
        for (size_t p = 0; p < n_planes; p++) slot[p] = c->planes[p * GAP + previous];
        visit(kind, &k, slot, 1, b->values[previous], coefficient, mean_norm);
        for (size_t p = 0; p < n_planes; p++) c->planes[p * GAP + i] = slot[p];
    }
    sums sum = *total;
    EACH_VECTOR(i, b) {
        visit_lanes(kind, &k, b, c, i, c->planes + i, coefficient, mean_norm, &sum);
        if (ahead) prefetch_lanes(ahead); /* free beside the arithmetic; all at once would stall */
    }
    *total = sum;
    if (kind == ADAPT || kind == ADAPT_POW) pool_repeats(b, c); /* early, for STEP_KEPT */
}

/* With no state to carry, stepping in place is fastest, and repeats take care of themselves.
 * The steps are dithered in vectors, by the sizes of the weights that copy_out() has left. */
SL_INLINE void step_in_place(const sl_table t, const block *b, copies *c, float u, float dither) {
    EACH_VECTOR(i, b) {
        float steps[SL_LANES];
        VECTORISE for (size_t j = 0; j < SL_LANES; j++) {
            const float x = b->values[i + j];
            steps[j] = sl_dithered(c->planes[i + j], u * x, dither_at(x, dither));
        }
        SL_UNROLL for (size_t j = 0; j < SL_LANES; j++) t.floats[b->slots[i + j]] += steps[j];
    }
}

/* Several outputs: vectors run across outputs, one feature after another. -----------------------
 * Each array has an item per output. */

typedef struct {
    float *coefficients, *mean_norms;
    float *live; /* 1, or 0 for an output that must not change */
    float *first_sums, *second_sums;
} per_output;

/* `count` outputs from the `first`, for the features [start, end). Their sums stay in registers. */
SL_INLINE void visit_outputs(const visit_kind kind, const constants *k, const sl_table *t,
                             const block *b, size_t start, size_t end, per_output o, size_t first,
                             const size_t count) {
    float live[SL_LANES], coefficients[SL_LANES], mean_norms[SL_LANES], sums[2][SL_LANES];
    VECTORISE for (size_t j = 0; j < count; j++) {
        live[j] = o.live[first + j], coefficients[j] = o.coefficients[first + j];
        mean_norms[j] = o.mean_norms[first + j];
        sums[0][j] = o.first_sums[first + j], sums[1][j] = o.second_sums[first + j];
    }
    for (size_t i = start; i < end; i++) {
        const float x = b->values[i];
        float *slot = t->floats + b->slots[i] * t->slot_floats + first;
        VECTORISE for (size_t j = 0; j < count; j++) {
            const float own_x = kind == SCORE ? x : x * live[j];
            const terms term =
                visit(kind, k, slot + j, t->width, own_x, coefficients[j], mean_norms[j]);
            sums[0][j] += term.first, sums[1][j] += term.second;
        }
    }
    if (!has_terms(kind)) return;
    VECTORISE for (size_t j = 0; j < count; j++) o.first_sums[first + j] = sums[0][j],
                                                                      o.second_sums[first + j] =
                                                                          sums[1][j];
}

SL_INLINE void sweep_outputs(const visit_kind kind, const constants *shared, const sl_table *table,
                             const block *b, per_output o) {
    const constants k = *shared;
    const sl_table t = *table;
    /* Long slots are read from end to end, so that the hardware's prefetching can follow. */
    const size_t width = t.width, step = width <= 64 ? BLOCK : 1;
    for (size_t i = 0, n = b->n; i < n; i += step) {
        const size_t end = i + step < n ? i + step : n;
        size_t j = 0;
        for (; j + SL_LANES <= width; j += SL_LANES)
            visit_outputs(kind, &k, &t, b, i, end, o, j, SL_LANES);
        if (SL_LANES > 8 && j + 8 <= width) visit_outputs(kind, &k, &t, b, i, end, o, j, 8), j += 8;
        if (SL_LANES > 4 && j < width) visit_outputs(kind, &k, &t, b, i, end, o, j, 4);
    }
}

#endif
