/* Scores an event's actions without making a row of each. A score is a sum over features, so
 * what the context alone adds to it is summed once for all actions. */
#ifndef SL_ACTION_SCORES_H
#define SL_ACTION_SCORES_H

#include "linear/linear.h"

/* A feature's hash for an action is ((hash & ~action_bits) + (action & action_bits)) << shift. */
typedef struct {
    uint32_t action_bits; /* which --cb replaces by the action's index */
    unsigned shift;       /* makes room for the submodels */
} sl_action_hashing;

typedef struct {
    const sl_batch *batch;
    const sl_row *context; /* the row that all actions share */
    bool has_own_rows;     /* each action's row follows the context's */
    size_t first, end;     /* the actions to score */
    sl_action_hashing hashing;
} sl_actions;

/* Sets scores[a] to each action's raw score, and returns the number of features in all their rows.
 * It returns 0 for what it leaves to sl_score(): crosses of more than two groups, groups that are
 * only crossed, and anything that may be too large. */
size_t sl_score_actions(const sl_learner *m, const sl_crossing *crossing, const sl_actions *actions,
                        float *scores);

#endif
