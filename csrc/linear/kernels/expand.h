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

typedef struct {
    uint32_t mask, shift;
} slot_rule;

SL_INLINE vuint slots_of(slot_rule rule, vuint hashes) {
    return (hashes & rule.mask) << rule.shift;
}

typedef struct expander {
    const sl_batch *batch;
    const sl_crossing *crossing;
    slot_rule rule;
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
    const vuint spares = (sl_lane_numbers() + e->rule.mask + 1) << e->rule.shift;
    SL_AT(vuint, out->slots + n) = spares & -(uint32_t)e->pads_with_spares;
    SL_AT(vfloat, out->values + n) = (vfloat){0};
    out->n = n;
}

SL_INLINE void copy_lanes(cursor to, slot_rule rule, run from, size_t i, uint32_t hash,
                          float value) {
    SL_AT(vuint, to.out->slots + to.n + i) = slots_of(rule, SL_AT(vuint, from.hashes + i) ^ hash);
    SL_AT(vfloat, to.out->values + to.n + i) = value * SL_AT(vfloat, from.values + i);
}

/* Copies whole vectors, so it reads and writes a little past the n-th feature. */
SL_INLINE void copy_run(cursor to, slot_rule rule, run from, uint32_t hash, float value) {
    size_t i = 0;
    do copy_lanes(to, rule, from, i, hash, value);
    while ((i += SL_LANES) < from.n);
}

SL_INLINE run rest_of(run whole, size_t first) {
    return (run){whole.hashes + first, whole.values + first, whole.n - first};
}

static size_t append_in_blocks(const expander *e, cursor to, run from, uint32_t hash, float value) {
    if (!e->drain) return BLOCK + 1;
    for (; to.n + from.n > BLOCK; from = rest_of(from, BLOCK - to.n), to.n = 0) {
        copy_run(to, e->rule, (run){from.hashes, from.values, BLOCK - to.n}, hash, value);
        to.out->n = BLOCK;
        e->drain(e->context, to.out);
    }
    copy_run(to, e->rule, from, hash, value);
    return to.n + from.n;
}

/* Appends a run, each feature crossed with (hash, value). Returns the new count. */
SL_INLINE size_t append(const expander *e, slot_rule rule, cursor to, run from, uint32_t hash,
                        float value) {
    if (SL_UNLIKELY(to.n + from.n > BLOCK)) return append_in_blocks(e, to, from, hash, value);
    copy_run(to, rule, from, hash, value);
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

/* Each i <= j < 16, a hex digit apiece. A smaller triangle is the end of this one. */
enum { N_PAIRS = 136 };
static const uint32_t triangle[N_PAIRS + 16] = {
    0x00, 0x01, 0x02, 0x03, 0x04, 0x05, 0x06, 0x07, 0x08, 0x09, 0x0a, 0x0b, 0x0c, 0x0d, 0x0e, 0x0f,
    0x11, 0x12, 0x13, 0x14, 0x15, 0x16, 0x17, 0x18, 0x19, 0x1a, 0x1b, 0x1c, 0x1d, 0x1e, 0x1f, 0x22,
    0x23, 0x24, 0x25, 0x26, 0x27, 0x28, 0x29, 0x2a, 0x2b, 0x2c, 0x2d, 0x2e, 0x2f, 0x33, 0x34, 0x35,
    0x36, 0x37, 0x38, 0x39, 0x3a, 0x3b, 0x3c, 0x3d, 0x3e, 0x3f, 0x44, 0x45, 0x46, 0x47, 0x48, 0x49,
    0x4a, 0x4b, 0x4c, 0x4d, 0x4e, 0x4f, 0x55, 0x56, 0x57, 0x58, 0x59, 0x5a, 0x5b, 0x5c, 0x5d, 0x5e,
    0x5f, 0x66, 0x67, 0x68, 0x69, 0x6a, 0x6b, 0x6c, 0x6d, 0x6e, 0x6f, 0x77, 0x78, 0x79, 0x7a, 0x7b,
    0x7c, 0x7d, 0x7e, 0x7f, 0x88, 0x89, 0x8a, 0x8b, 0x8c, 0x8d, 0x8e, 0x8f, 0x99, 0x9a, 0x9b, 0x9c,
    0x9d, 0x9e, 0x9f, 0xaa, 0xab, 0xac, 0xad, 0xae, 0xaf, 0xbb, 0xbc, 0xbd, 0xbe, 0xbf, 0xcc, 0xcd,
    0xce, 0xcf, 0xdd, 0xde, 0xdf, 0xee, 0xef, 0xff};

/* Where each run fits one vector, the crosses are permutations of them. */
SL_INLINE size_t cross_vectors(cursor to, slot_rule rule, run outer, run inner, bool is_triangle,
                               uint32_t hash, float value, uint32_t submodel) {
    const vuint outer_hashes = (SL_AT(vuint, outer.hashes) ^ hash) * SL_CROSS_PRIME;
    const vuint outer_slots = slots_of(rule, outer_hashes ^ submodel);
    const vuint inner_slots = slots_of(rule, SL_AT(vuint, inner.hashes));
    const vuint outer_values = (vuint)(value * SL_AT(vfloat, outer.values));
    const vuint inner_values = SL_AT(vuint, inner.values);
    const uint32_t n = inner.n, count = is_triangle ? n * (n + 1) / 2 : n * outer.n;
    for (uint32_t first = 0; first < count; first += SL_LANES) {
        vuint i, j;
        if (is_triangle) {
            j = SL_AT(vuint, triangle + N_PAIRS - count + first) - (16 - n) * 0x11, i = j >> 4;
        } else {
            const vuint k = sl_lane_numbers() + first;
            i = k * (65535 / n + 1) >> 16, j = k - i * n; /* k / n and k % n */
        }
        SL_AT(vuint, to.out->slots + to.n + first) =
            sl_permute(outer_slots, i) ^ sl_permute(inner_slots, j);
        SL_AT(vfloat, to.out->values + to.n + first) =
            (vfloat)sl_permute(outer_values, i) * (vfloat)sl_permute(inner_values, j);
    }
    return to.n + count;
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
    const slot_rule rule = e->rule;
    const uint32_t submodel = e->crossing->submodel;
    for (size_t i = 0; i < outer.n && next.n && to.n <= BLOCK;) {
        const run inner = rest_of(next, goes_on ? i : 0);
        run some = rest_of(outer, i);
        some.n = some.n < SL_LANES ? some.n : SL_LANES;
        if (n_groups == 1 && inner.n <= SL_LANES && to.n + some.n * inner.n <= BLOCK) {
            to.n = cross_vectors(to, rule, some, inner, goes_on, hash, value, submodel);
            i += some.n;
            continue;
        }
        const uint32_t h = (hash ^ outer.hashes[i]) * SL_CROSS_PRIME;
        const float v = value * outer.values[i++];
        to.n = n_groups == 1 ? append(e, rule, to, inner, h ^ submodel, v)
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
        to.n = append(e, e->rule, to, sections_run(e->batch, first, s), c->submodel, 1);
        const run skipped = sections_run(e->batch, s, first = s + 1);
        if (c->is_copy[e->batch->sections[s].group]) continue;
        unlisted->n += skipped.n;
        for (size_t i = 0; i < skipped.n; i++)
            unlisted->squares += skipped.values[i] * skipped.values[i];
    }
    to.n = append(e, e->rule, to, sections_run(e->batch, first, row[1].section), c->submodel, 1);
    if (c->constant)
        to.n = append(e, e->rule, to, (run){constant_hash, constant_value, 1}, c->submodel, 1);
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
