#include "vw/action_scores.h"

#include "common/cpu.h"
#include "common/hash.h"
#include "linear/weights.h"

/* Up to this size, the squares of a row's values cannot overflow, even after crossing. */
#define SAFE_VALUE 1e6f

typedef struct {
    uint32_t start, end;
} run;

/* Passed by value, so that it stays in registers. */
typedef struct {
    const float *weights, *values;
    const uint32_t *hashes;
    size_t stride;
    uint32_t mask, submodel, kept, action;
    unsigned shift;
    float gravity;
    bool shrinks, only_prefetches; /* constant in each caller */
} lookup;

typedef struct {
    float sum;
    size_t n_features;
} total;

SL_INLINE uint32_t rehashed(lookup k, uint32_t hash) {
    return ((hash & k.kept) + k.action) << k.shift;
}

SL_INLINE float weight_at(lookup k, uint32_t hash) {
    const float *weight = k.weights + (hash & k.mask) * k.stride;
    if (k.only_prefetches) __builtin_prefetch(weight);
    return k.shrinks ? sl_shrink(*weight, k.gravity) : *weight;
}

/* The sum of w x over the features, each crossed with `outer`. */
SL_INLINE float dot(lookup k, run features, uint32_t outer) {
    float sum = 0;
    for (size_t i = features.start; i < features.end; i++)
        sum += weight_at(k, rehashed(k, k.hashes[i]) ^ outer) * k.values[i];
    return sum;
}

/* With `once`, the two runs are the same, and each pair is taken in one order. */
SL_INLINE void add_pairs(total *t, lookup k, run outer, run inner, bool once) {
    if (inner.start == inner.end) return;
    for (size_t i = outer.start; i < outer.end; i++, inner.start += once) {
        const uint32_t hash = rehashed(k, k.hashes[i]) * SL_CROSS_PRIME;
        t->sum += k.values[i] * dot(k, inner, hash ^ k.submodel);
        t->n_features += inner.end - inner.start;
    }
}

SL_INLINE run features_of(const sl_batch *b, const sl_row *first, const sl_row *end) {
    return (run){b->sections[first->section].start, b->sections[end->section].start};
}

SL_INLINE run group_of(const sl_batch *b, const sl_row *row, uint8_t group) {
    for (const sl_section *s = b->sections + row->section; s < b->sections + row[1].section; s++)
        if (s->group == group) return (run){s->start, s[1].start};
    return (run){0, 0};
}

/* What a row's features add, alone and crossed with each other. */
SL_INLINE total row_total(lookup k, const sl_crossing *c, const sl_batch *b, const sl_row *row) {
    const run all = features_of(b, row, row + 1);
    total t = {dot(k, all, k.submodel), all.end - all.start};
    for (const uint8_t *term = c->terms; term < c->terms + c->terms_length; term += 3)
        add_pairs(&t, k, group_of(b, row, term[1]), group_of(b, row, term[2]),
                  term[1] == term[2] && !c->permutations);
    return t;
}

SL_INLINE total context_total(lookup k, const sl_crossing *c, const sl_actions *actions) {
    total t = row_total(k, c, actions->batch, actions->context);
    if (c->constant) t.sum += weight_at(k, rehashed(k, SL_CONSTANT_HASH) ^ k.submodel);
    t.n_features += c->constant;
    return t;
}

/* In a group that both have, the action's features come first, and then the context's. */
SL_INLINE size_t score_own_rows(lookup k, const sl_crossing *c, const sl_actions *actions,
                                float *scores) {
    const sl_batch *b = actions->batch;
    const sl_row *context = actions->context, *rows = context + 1;
    const total shared = context_total(k, c, actions);
    size_t n_features = shared.n_features * (actions->end - actions->first);
    for (size_t a = actions->first; a < actions->end; a++) {
        const total own = row_total(k, c, b, rows + a);
        if (!k.only_prefetches) scores[a] = shared.sum + own.sum, n_features += own.n_features;
    }
    for (const uint8_t *term = c->terms; term < c->terms + c->terms_length; term += 3) {
        const run left = group_of(b, context, term[1]), right = group_of(b, context, term[2]);
        const bool has_left = left.start < left.end && (term[1] != term[2] || c->permutations),
                   has_right = right.start < right.end;
        for (size_t a = actions->first; (has_left || has_right) && a < actions->end; a++) {
            total t = {0};
            if (has_left) add_pairs(&t, k, left, group_of(b, rows + a, term[2]), false);
            if (has_right) add_pairs(&t, k, group_of(b, rows + a, term[1]), right, false);
            if (!k.only_prefetches) scores[a] += t.sum, n_features += t.n_features;
        }
    }
    return n_features;
}

/* A first walk asks for all the slots, so that their cache misses overlap. A later submodel's slots
 * lie beside those of the first, which has been scored. */
SL_INLINE size_t prefetch_and_score(lookup k, const sl_crossing *c, const sl_actions *actions,
                                    float *scores) {
    k.only_prefetches = true;
    if (!k.submodel) score_own_rows(k, c, actions, scores);
    k.only_prefetches = false;
    return score_own_rows(k, c, actions, scores);
}

static bool is_simple(const sl_crossing *c, const sl_actions *actions) {
    for (const uint8_t *term = c->terms; term < c->terms + c->terms_length; term += 1 + *term)
        if (*term != 2) return false;
    const sl_row *end = actions->context + 1 + actions->has_own_rows * actions->end;
    const run all = features_of(actions->batch, actions->context, end);
    unsigned n_large = 0;
    for (size_t i = all.start; i < all.end; i++)
        n_large += fabsf(actions->batch->values[i]) > SAFE_VALUE;
    const double n = all.end - all.start;
    return !c->has_crossed_only && !n_large && (!c->terms_length || n * n <= c->max_features);
}

size_t sl_score_actions(const sl_learner *m, const sl_crossing *c, const sl_actions *actions,
                        float *scores) {
    if (!is_simple(c, actions)) return 0;
    const sl_action_hashing hashing = actions->hashing;
    lookup k = {
        .weights = m->table.floats,
        .values = actions->batch->values,
        .hashes = actions->batch->hashes,
        .stride = m->table.slot_floats,
        .mask = m->table.n_slots - 1,
        .submodel = c->submodel,
        .kept = UINT32_MAX,
        .shift = hashing.shift,
        .gravity = m->state.gravity,
    };
    size_t n_features = 0;
    if (!actions->has_own_rows) {
        k.kept = ~hashing.action_bits, k.shrinks = true;
        for (k.action = actions->first; k.action < actions->end; k.action++) {
            const total t = context_total(k, c, actions);
            scores[k.action] = t.sum, n_features += t.n_features;
        }
    } else if (k.gravity) { /* each of these three is compiled for its own case */
        k.shrinks = true;
        n_features = prefetch_and_score(k, c, actions, scores);
    } else if (k.shift) {
        n_features = prefetch_and_score(k, c, actions, scores);
    } else {
        k.shift = 0;
        n_features = prefetch_and_score(k, c, actions, scores);
    }
    bool are_finite = true;
    for (size_t a = actions->first; a < actions->end; a++)
        are_finite &= isfinite(scores[a] *= (float)m->state.contraction) != 0;
    return are_finite ? n_features : 0;
}
