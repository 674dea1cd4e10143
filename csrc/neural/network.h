/* A neural network over hashed rows: a linear part, hidden layers and field-aware pairs, side by
 * side as in DeepFM (Guo et al. 2017). Saved models depend on the score of output c:
 *
 *     score_c = intercept_c + sum_i w_ic z_i + <output_c, (h_last, p)>,   z_i = x_i * unit_i
 *     h_1 = relu(bias_1 + sum_i e_i z_i),   h_l = relu(bias_l + h_(l-1) W_l)
 *     p_fg = <S_fg, S_gf> for fields f < g,   S_fg = sum_{i in f} v_ig z_i   (Juan et al. 2016)
 *
 * A field is a group of the batch. In the pairs, z is clamped to +-1, the range that was learnt.
 * Every feature has its w in the table of a factorisation machine. Only one that recurs also gets
 * an embedding (e, v), so that a long tail of ids takes little memory and adds no noise. */
#ifndef SL_NETWORK_H
#define SL_NETWORK_H

#include "common/team.h"
#include "factorization/fm.h"

enum { SL_NET_MAX_FIELDS = 32, SL_NET_RANK_STEP = 8 };

/* Widths are padded with weights of zero, which stay so. */
typedef struct {
    size_t n_outputs, n_layers, n_fields;
    size_t units, width;     /* of a hidden layer; the width is a multiple of SL_FM_LANES */
    size_t rank, rank_width; /* of each v_ig; likewise of SL_NET_RANK_STEP */
    size_t factors_width;    /* of all v_i; likewise of SL_FM_LANES */
    size_t pairs_width;      /* of p, where p_fg is at g (g - 1) / 2 + f; likewise */
    size_t most_embeddings;
} sl_net_shape;

typedef struct {
    /* Its `intercept` is unused. With several outputs, a slot's factors are its w for each. */
    sl_fm *table;
    sl_net_shape shape;
    float dropout;
    size_t batch_rows; /* the most in a step */
    size_t threads;    /* the parts of a step, with which the team may help */
    sl_team team;
    size_t n_embeddings, n_fields_seen;
    /* The arrays are the caller's. */
    uint8_t *fields;   /* by group: 1 + its field, or 0 until it is first learnt */
    float *embeddings; /* an idle row, and then most_embeddings of e and v; a slot tells its own */
    float *biases;     /* a row for each layer */
    float *hidden;     /* W_2, W_3, ...: a row for each input */
    float *output;     /* a row for each output */
    float *intercepts;
} sl_net;

/* As sl_learn() and sl_score(), for `scores->raw` alone. Rows are learnt in steps: all of a step's
 * are scored, and then each moves the weights in turn. The threads make no difference to that. */
sl_status sl_net_process(sl_net *net, bool learning, const sl_batch *batch, size_t *next,
                         float *scores);

#endif
