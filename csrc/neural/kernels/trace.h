/* All that is worked out for one row, between scoring it and learning it. */
#ifndef SL_NET_TRACE_H
#define SL_NET_TRACE_H

#include "linear/loss.h"
#include "neural/kernels/vectors.h"
#include "neural/network.h"

/* The features of one section that have an embedding: a range of the trace's `embedded`. */
typedef struct {
    uint32_t field, first, count;
} span;

/* Arrays by feature are padded with zeros to a multiple of SL_FM_LANES. */
typedef struct {
    size_t n_features, n_embedded, n_shown, n_spans;
    sl_fm_slot **slots;
    float *z, *pair_z, *shown_z; /* as the linear part, the pairs and the first layer see it */
    float *weights, *squares;    /* those of the slots; and then, what is added to them */
    uint32_t *embeddings;        /* each feature's row, or 0 */
    uint32_t *embedded, *shown;  /* the features that have one; those that dropout leaves */
    float *linear_rates, *embedding_rates, *embedding_decays, *factor_rates, *factor_decays;
    span *spans;
    float *activations;          /* h_1, h_2, ..., and then p */
    uint32_t *active, *n_active; /* for each layer, the units that are not zero */
    float *sums;                 /* S, with a row for each field; and then, the gradient by it */
    float *by_output, *by_layer; /* gradients: by the scores; by each layer's sums, and then by p */
    sl_miss miss;
    float importance, step, layer_rate, own_rate;
    float boost;        /* of its importance, in its update: 0 if it has none */
    bool learns;        /* it has a label and a weight */
    bool has_newcomers; /* a group, a feature or a value for which the tables must change */
    sl_status status;
} trace;

/* Hands out the next bytes of `memory`; or with no memory, only counts them. */
SL_INLINE void *carve(char *memory, size_t *used, size_t bytes) {
    void *start = memory ? memory + *used : NULL;
    *used += (bytes + 63) / 64 * 64;
    return start;
}

/* Points the arrays of a row of up to n features into `memory`, and returns their size. */
static size_t lay_out(const sl_net *net, size_t n, char *memory, trace *t) {
    const sl_net_shape s = net->shape;
    const size_t all_units = s.n_layers * s.width;
    size_t used = 0;
    n = padded(n);
#define CARVE(member, count) t->member = carve(memory, &used, (count) * sizeof *t->member)
    CARVE(slots, n), CARVE(z, n), CARVE(pair_z, n), CARVE(shown_z, n);
    CARVE(weights, n), CARVE(squares, n), CARVE(embeddings, n), CARVE(embedded, n), CARVE(shown, n);
    CARVE(linear_rates, n), CARVE(embedding_rates, n), CARVE(embedding_decays, n);
    CARVE(factor_rates, n), CARVE(factor_decays, n), CARVE(spans, s.factors_width ? n : 0);
    CARVE(activations, all_units + s.pairs_width), CARVE(by_layer, all_units + s.pairs_width);
    CARVE(active, all_units), CARVE(n_active, s.n_layers);
    CARVE(sums, s.n_fields * s.factors_width), CARVE(by_output, padded(s.n_outputs));
#undef CARVE
    return used;
}

/* The floats of each v_i, and of each row of S, that the fields so far have filled. */
SL_INLINE size_t used_factors(const sl_net *net) {
    return net->n_fields_seen < 2 ? 0 : padded(net->n_fields_seen * net->shape.rank_width);
}

/* The inputs of the output layer that those fields have filled: h_last, and then p. */
SL_INLINE size_t used_top(const sl_net *net) {
    return net->shape.width + padded(net->n_fields_seen * (net->n_fields_seen - 1) / 2);
}

SL_INLINE float *output_row(const sl_net *net, size_t c) {
    return net->output + c * (net->shape.width + net->shape.pairs_width);
}

/* The e_i that the first layer adds up. */
SL_INLINE selection shown_embeddings(const sl_net *net, const trace *t) {
    const size_t stride = net->shape.width + net->shape.factors_width;
    return (selection){net->embeddings, stride, t->embeddings, t->shown, t->n_shown};
}

/* The v_i of a span. */
SL_INLINE selection factors_of(const sl_net *net, const trace *t, span s) {
    const size_t width = net->shape.width, stride = width + net->shape.factors_width;
    return (selection){net->embeddings + width, stride, t->embeddings, t->embedded + s.first,
                       s.count};
}

/* The rows of weights that lead on from the active units of layer l, counted from 0. */
SL_INLINE selection active_rows(const sl_net *net, const trace *t, size_t l) {
    const size_t width = net->shape.width;
    return (selection){net->hidden + l * width * width, width, NULL, t->active + l * width,
                       t->n_active[l]};
}

#endif
