/* From a row of a batch to its slots and values, crosses included. */
#ifndef SL_EXPAND_H
#define SL_EXPAND_H

#include "common/hash.h"
#include "common/simd.h"
#include "linear/linear.h"

enum { BLOCK = 2048 };

/* A row's features or, for a huge row, some of them. Whole vectors can be read: the lanes after
 * the n-th have the value 0. */
typedef struct {
    _Alignas(64) uint32_t slots[BLOCK + 2 * 16];
    float values[BLOCK + 2 * 16];
    size_t n;
} block;

typedef struct {
    const uint32_t *hashes;
    const float *values;
    size_t n;
} run;

typedef struct expander {
    const sl_batch *batch;
    const sl_crossing *crossing;
    uint32_t mask;
    bool pads_with_spares; /* or else with slot 0 */
    /* Takes each full block of a huge row. Without it, such a row is left unfinished. */
    void (*drain)(void *context, block *full);
    void *context;
    uint32_t section_of[SL_N_GROUPS]; /* may be stale; group_in() checks */
} expander;

/* Where the next features go. It is passed by value, so that it stays in registers. */
typedef struct {
    block *out;
    size_t n; /* above BLOCK if the row was left unfinished */
} cursor;

SL_INLINE void seal(const expander *e, block *out, size_t n) {
    const vuint spares = sl_lane_numbers() + e->mask + 1;
    SL_AT(vuint, out->slots + n) = spares & -(uint32_t)e->pads_with_spares;
    SL_AT(vfloat, out->values + n) = (vfloat){0};
    out->n = n;
}

SL_INLINE void copy_lanes(cursor to, uint32_t mask, run from, size_t i, uint32_t hash,
                          float value) {
    SL_AT(vuint, to.out->slots + to.n + i) = (SL_AT(vuint, from.hashes + i) ^ hash) & mask;
    SL_AT(vfloat, to.out->values + to.n + i) = value * SL_AT(vfloat, from.values + i);
}

/* Copies whole vectors, so it reads and writes a little past the n-th feature. */
SL_INLINE void copy_run(cursor to, uint32_t mask, run from, uint32_t hash, float value) {
    size_t i = 0;
    do copy_lanes(to, mask, from, i, hash, value);
    while ((i += SL_LANES) < from.n);
}

SL_INLINE run rest_of(run whole, size_t first) {
    return (run){whole.hashes + first, whole.values + first, whole.n - first};
}

static size_t append_in_blocks(const expander *e, cursor to, run from, uint32_t hash, float value) {
    if (!e->drain) return BLOCK + 1;
    for (; to.n + from.n > BLOCK; from = rest_of(from, BLOCK - to.n), to.n = 0) {
        copy_run(to, e->mask, (run){from.hashes, from.values, BLOCK - to.n}, hash, value);
        to.out->n = BLOCK;
        e->drain(e->context, to.out);
    }
    copy_run(to, e->mask, from, hash, value);
    return to.n + from.n;
}

/* Appends a run, each feature crossed with (hash, value). Returns the new count. */
SL_INLINE size_t append(const expander *e, uint32_t mask, cursor to, run from, uint32_t hash,
                        float value) {
    if (SL_UNLIKELY(to.n + from.n > BLOCK)) return append_in_blocks(e, to, from, hash, value);
    copy_run(to, mask, from, hash, value);
    return to.n + from.n;
}

SL_INLINE run sections_run(const sl_batch *b, size_t first, size_t end) {
    const size_t start = b->sections[first].start;
    return (run){b->hashes + start, b->values + start, b->sections[end].start - start};
}

SL_INLINE void index_groups(expander *e, const sl_row *row) {
    for (uint32_t s = row->section, end = row[1].section; s < end; s++)
        e->section_of[e->batch->sections[s].group] = s;
}

SL_INLINE run group_in(const expander *e, const sl_row *row, uint8_t group) {
    const uint32_t s = e->section_of[group];
    const bool present =
        s >= row->section && s < row[1].section && e->batch->sections[s].group == group;
    return present ? sections_run(e->batch, s, s + 1) : (run){NULL, NULL, 0};
}

/* Crosses (hash, value) with a feature of `outer` and then of each of `n_groups` more groups.
 * Where a group follows itself, each combination is taken once: its run does not go back. */
SL_INLINE size_t cross_once(const expander *e, const sl_row *row, cursor to, run outer,
                            const uint8_t *groups, size_t n_groups, uint32_t hash, float value);

static size_t cross(const expander *e, const sl_row *row, cursor to, run outer,
                    const uint8_t *groups, size_t n_groups, uint32_t hash, float value) {
    return cross_once(e, row, to, outer, groups, n_groups, hash, value);
}

SL_INLINE size_t cross_once(const expander *e, const sl_row *row, cursor to, run outer,
                            const uint8_t *groups, size_t n_groups, uint32_t hash, float value) {
    const bool goes_on = groups[0] == groups[-1] && !e->crossing->permutations;
    const run next = goes_on ? outer : group_in(e, row, groups[0]);
    const uint32_t mask = e->mask, submodel = e->crossing->submodel;
    if (n_groups == 1 && next.n <= SL_LANES && to.n + outer.n * next.n <= BLOCK) {
        /* The usual case, without the checks: each run is one vector, and they all fit. */
        for (size_t i = 0; i < outer.n && next.n; i++) {
            const run inner = rest_of(next, goes_on ? i : 0);
            copy_lanes(to, mask, inner, 0, ((hash ^ outer.hashes[i]) * SL_CROSS_PRIME) ^ submodel,
                       value * outer.values[i]);
            to.n += inner.n;
        }
        return to.n;
    }
    for (size_t i = 0; i < outer.n && next.n && to.n <= BLOCK; i++) {
        const uint32_t h = (hash ^ outer.hashes[i]) * SL_CROSS_PRIME;
        const float v = value * outer.values[i];
        const run inner = rest_of(next, goes_on ? i : 0);
        to.n = n_groups == 1 ? append(e, mask, to, inner, h ^ submodel, v)
                             : cross(e, row, to, inner, groups + 1, n_groups - 1, h, v);
    }
    return to.n;
}

/* Features that count towards a row's size and its sum of squares, though no slot is theirs. */
typedef struct {
    uint32_t n;
    float squares;
} left_out;

/* Fills `out` with the row, or with what remains after draining. False if it is unfinished. */
SL_INLINE bool expand(expander *e, size_t r, block *out, left_out *unlisted) {
    static const uint32_t constant_hash[16] = {SL_CONSTANT_HASH};
    static const float constant_value[16] = {1};
    const sl_crossing *c = e->crossing;
    const sl_row *row = e->batch->rows + r;
    cursor to = {out, 0};
    uint32_t first = row->section;
    *unlisted = (left_out){0, 0};
    for (uint32_t s = first; c->has_crossed_only && s < row[1].section; s++) {
        if (!c->crossed_only[e->batch->sections[s].group]) continue;
        to.n = append(e, e->mask, to, sections_run(e->batch, first, s), c->submodel, 1);
        const run skipped = sections_run(e->batch, s, first = s + 1);
        if (c->is_copy[e->batch->sections[s].group]) continue;
        unlisted->n += skipped.n;
        for (size_t i = 0; i < skipped.n; i++)
            unlisted->squares += skipped.values[i] * skipped.values[i];
    }
    to.n = append(e, e->mask, to, sections_run(e->batch, first, row[1].section), c->submodel, 1);
    if (c->constant)
        to.n = append(e, e->mask, to, (run){constant_hash, constant_value, 1}, c->submodel, 1);
    if (c->terms_length) index_groups(e, row);
    for (const uint8_t *term = c->terms, *end = term + c->terms_length; term < end;
         term += 1 + *term)
        to.n = cross_once(e, row, to, group_in(e, row, term[1]), term + 2, *term - 1, 0, 1);
    if (to.n > BLOCK) return false;
    seal(e, out, to.n);
    return true;
}

/* The number of crosses in a row, without making them. */
static double count_crosses(expander *e, size_t r) {
    const sl_crossing *c = e->crossing;
    const sl_row *row = e->batch->rows + r;
    index_groups(e, row);
    double total = 0;
    for (const uint8_t *term = c->terms; term < c->terms + c->terms_length; term += 1 + *term) {
        double count = 1; /* k of one group's n features combine in C(n + k - 1, k) ways */
        for (size_t i = 1, k = 0; i <= *term; i++) {
            k = i > 1 && term[i] == term[i - 1] && !c->permutations ? k + 1 : 1;
            count *= (double)(group_in(e, row, term[i]).n + k - 1) / k;
        }
        total += count;
    }
    return total;
}

#endif
