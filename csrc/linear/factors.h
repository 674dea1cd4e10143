/* Low-rank quadratic terms, as VW's --lrq learns them: a pair of features weighs the dot product
 * of their factors. With one side's factors held fixed the model is linear in the other's, so a
 * row is learnt as two linear rows, one for each side. */
#ifndef SL_FACTORS_H
#define SL_FACTORS_H

#include "linear/linear.h"

typedef struct {
    uint8_t groups[2];
    uint32_t rank;
} sl_factor_pair;

/* Feature i has its weight in slot i << shift, and its factors in the slots that follow. */
typedef struct {
    unsigned shift;
    size_t n_pairs;
    const sl_factor_pair *pairs;
} sl_factors;

/* As sl_learn() or sl_score(), for one output. Which side goes first alternates with
 * `first_turn` + the row's line. After SL_DIVERGED, the row may be learnt for one side. */
sl_status sl_process_factors(sl_learner *m, bool learning, const sl_crossing *crossing,
                             const sl_factors *factors, uint64_t first_turn, const sl_batch *batch,
                             size_t *next, const sl_scores *scores);

#endif
