/* Nyström features of the kernel k(x, y) = exp(-gamma |x - y|^2) (Williams and Seeger 2001).
 * Saved models depend on this function.
 *
 * A row's features that are among `hashes` make its point x. They give way to z = k(x, L) W, where
 * L are the landmarks and W W' is the inverse of k(L, L), so that z(x) . z(y) is about k(x, y).
 * The row's other features stay as they are. */
#ifndef SL_RBF_H
#define SL_RBF_H

#include "linear/linear.h"

enum {
    SL_RBF_MOST_INPUTS = 4096,
    SL_RBF_PANEL = 64,
    SL_RBF_BLOCK = 128, /* W is upper triangular in blocks of this size */
};

typedef struct {
    size_t n_inputs, n_landmarks;
    size_t width;           /* n_landmarks, rounded up to whole panels; the padding is zero */
    float scale;            /* sqrt(gamma) */
    const uint32_t *hashes; /* of each input, in rising order */
    const float *centres;   /* of each input */
    const float *landmarks; /* [input][width], less the centres and times the scale */
    const float *norms;     /* [width]: the sums of their squares */
    const float *whitening; /* W, as [panel][landmark][SL_RBF_PANEL] */
} sl_rbf;

/* Appends the features of rows [first, end) of `from`, and seals. False means no memory. */
bool sl_rbf_rows(const sl_rbf *rbf, const sl_batch *from, size_t first, size_t end, sl_batch *to);

/* As sl_learn() or sl_score() on those features, which exist for only a few rows at a time. */
sl_status sl_rbf_process(const sl_rbf *rbf, sl_learner *m, bool learning,
                         const sl_crossing *crossing, const sl_batch *batch, size_t *next,
                         const sl_scores *scores);

#endif
