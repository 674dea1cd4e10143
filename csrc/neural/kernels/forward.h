/* The score of one row, in stages. They change nothing but its trace. */
#ifndef SL_NET_FORWARD_H
#define SL_NET_FORWARD_H

#include "io/spool.h"
#include "neural/kernels/trace.h"

typedef float factors SL_VECTOR(4 * SL_NET_RANK_STEP);
typedef factors factors_at __attribute__((aligned(1), may_alias));

SL_INLINE void find_slots(const sl_net *net, const sl_batch *b, size_t r, trace *t) {
    const sl_fm table = *net->table; /* a copy, which no store can alias */
    const size_t start = sl_row_start(b, r), n = sl_row_start(b, r + 1) - start;
    const uint32_t *hashes = b->hashes + start;
    sl_fm_slot **slots = t->slots;
    for (size_t i = 0; i < n; i++) __builtin_prefetch(slots[i] = sl_fm_find(&table, hashes[i]));
    for (size_t i = n; i < padded(n); i++) slots[i] = sl_fm_slot_at(&table, 0);
    t->n_features = n;
}

/* Makes lane k of words[j] the j-th word from `offset` of slots[k]. */
SL_INLINE void read_slots(sl_fm_slot *const *slots, size_t offset, vuint words[4]) {
    sl_quad quads[SL_LANES];
    SL_UNROLL for (int k = 0; k < SL_LANES; k++) quads[k] =
        SL_AT(sl_quad, (char *)slots[k] + offset);
    sl_from_quads(quads, words);
}

/* `admission` is the count at which a feature is due an embedding. `draw` decides the dropout. */
SL_INLINE void read_features(const sl_net *net, const float *values, float admission, uint32_t draw,
                             trace *t) {
    const float dropout = t->learns ? net->dropout : 0;
    const uint32_t n = t->n_features, hidden_below = (uint32_t)(dropout * 0x1p32);
    const vfloat one = SL_SPLAT(vfloat, 1.f);
    size_t n_embedded = 0, n_shown = 0;
    vint is_new = {0};
    for (uint32_t k = 0; k < padded(n); k += SL_LANES) {
        vuint head[4], tail[4];
        read_slots(t->slots + k, 0, head);
        read_slots(t->slots + k, offsetof(sl_fm_slot, count), tail);
        const vint is_feature = sl_lane_numbers() + k < n, has_embedding = tail[1] != 0;
        const vfloat x = (vfloat)(SL_AT(vint, values + k) & is_feature), unit = (vfloat)head[2];
        vfloat z = x * unit;
        const vfloat pair_z = clamped(z);
        const vint is_due = ~has_embedding & ((vfloat)tail[0] >= admission);
        is_new |= is_feature & ((unit == 0) | (z != pair_z) | is_due);
        if (t->learns) z = SL_SELECT(is_feature & (unit == 0), SL_SELECT(x < 0, -one, one), pair_z);
        vuint draws = (sl_lane_numbers() + k + draw) * 0x9e3779b1u;
        const vint is_shown = has_embedding & (SL_MURMUR_FINISH(draws, 0) >= hidden_below);
        SL_AT(vfloat, t->z + k) = z;
        SL_AT(vfloat, t->pair_z + k) = pair_z;
        SL_AT(vint, t->shown_z + k) = (vint)(z * (1 / (1 - dropout))) & is_shown;
        SL_AT(vuint, t->weights + k) = head[1];
        SL_AT(vuint, t->squares + k) = head[3];
        SL_AT(vuint, t->embeddings + k) = tail[1];
        n_embedded = add_places(t->embedded, n_embedded, k, has_embedding);
        n_shown = add_places(t->shown, n_shown, k, is_shown);
    }
    t->n_embedded = n_embedded;
    t->n_shown = n_shown;
    t->has_newcomers = sl_lane_bits(is_new);
}

SL_INLINE void find_spans(const sl_net *net, const sl_batch *b, size_t r, trace *t) {
    const size_t start = sl_row_start(b, r), n_embedded = used_factors(net) ? t->n_embedded : 0;
    size_t n_spans = 0, at = 0;
    for (size_t s = b->rows[r].section; s < b->rows[r + 1].section; s++) {
        const size_t field = net->fields[b->sections[s].group], first = at;
        while (at < n_embedded && t->embedded[at] < b->sections[s + 1].start - start) at++;
        if (field && at > first) t->spans[n_spans++] = (span){field - 1, first, at - first};
        t->has_newcomers |= !field;
    }
    t->n_spans = n_spans;
}

SL_INLINE void score_layers(const sl_net *net, trace *t) {
    const size_t width = net->shape.width;
    for (size_t l = 0; l < net->shape.n_layers; l++) {
        float *h = t->activations + l * width;
        if (l)
            sum_rows(active_rows(net, t, l - 1), width, h - width, net->biases + l * width, h);
        else
            sum_rows(shown_embeddings(net, t), width, t->shown_z, net->biases, h);
        size_t n_active = 0;
        for (size_t k = 0; k < width; k += SL_LANES) {
            const vint is_active = SL_AT(vfloat, h + k) > 0;
            SL_AT(vint, h + k) &= is_active;
            n_active = add_places(t->active + l * width, n_active, k, is_active);
        }
        t->n_active[l] = n_active;
    }
}

SL_INLINE void pair_products(const float *sums, size_t n_fields, size_t stride, size_t rank,
                             float *p) {
    for (size_t g = 1; g < n_fields; g++) {
        for (size_t f = 0; f < g; f++) {
            const float *fg = sums + f * stride + g * rank, *gf = sums + g * stride + f * rank;
            factors sum = SL_AT(factors, fg) * SL_AT(factors, gf);
            for (size_t k = SL_NET_RANK_STEP; k < rank; k += SL_NET_RANK_STEP)
                sum += SL_AT(factors, fg + k) * SL_AT(factors, gf + k);
            typedef float four SL_VECTOR(16);
            four half =
                (four){sum[0], sum[1], sum[2], sum[3]} + (four){sum[4], sum[5], sum[6], sum[7]};
            half += (four){half[2], half[3], half[2], half[3]};
            *p++ = half[0] + half[1];
        }
    }
}

SL_INLINE void score_pairs(const sl_net *net, trace *t) {
    const size_t used = used_factors(net), n_fields = net->n_fields_seen,
                 rank = net->shape.rank_width;
    if (!used) return;
    uint32_t filled = 0; /* a bit for each field. Groups share one when there are too many. */
    for (const span *s = t->spans; s < t->spans + t->n_spans; filled |= 1u << s++->field) {
        float *sum = t->sums + s->field * used;
        if (filled >> s->field & 1)
            sum_rows(factors_of(net, t, *s), used, t->pair_z, sum, sum);
        else
            sum_rows(factors_of(net, t, *s), used, t->pair_z, NULL, sum);
    }
    for (size_t f = 0; f < n_fields; f++)
        if (!(filled >> f & 1)) memset(t->sums + f * used, 0, used * sizeof(float));
    float *p = t->activations + net->shape.n_layers * net->shape.width;
    memset(p + used_top(net) - net->shape.width - SL_FM_LANES, 0, SL_FM_LANES * sizeof(float));
    if (rank == SL_NET_RANK_STEP)
        pair_products(t->sums, n_fields, used, SL_NET_RANK_STEP, p);
    else
        pair_products(t->sums, n_fields, used, rank, p);
}

SL_INLINE void sum_linear_block(size_t first, size_t n, const trace *t, float *out) {
    vfloat sums[BLOCK_VECTORS] = {0};
    for (size_t i = 0; i < t->n_features; i++)
        EACH_OF_BLOCK(n) sums[v] += NTH(t->slots[i]->factors + first, v) * t->z[i];
    EACH_OF_BLOCK(n) NTH(out + first, v) = sums[v];
}

/* False if a score is not finite. */
SL_INLINE bool score_outputs(const sl_net *net, trace *t, float base, float *scores) {
    const size_t n_outputs = net->shape.n_outputs;
    const float *top = t->activations + (net->shape.n_layers - 1) * net->shape.width;
    float *linear = t->by_output, check = 0;
    if (n_outputs == 1) *linear = dot(t->weights, t->z, padded(t->n_features));
    IN_BLOCKS(net->table->width, sum_linear_block, t, linear);
    for (size_t c = 0; c < n_outputs; c++) {
        const float deep = dot(output_row(net, c), top, used_top(net));
        scores[c] = (deep + linear[c]) + (net->intercepts[c] + base);
        check += 0 * scores[c];
    }
    return check == 0;
}

#endif
