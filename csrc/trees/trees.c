#include "trees/trees.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* An odd step costs about half as much as one of a descent, which has some eight for a tree. */
enum { MOST_ODD_STEPS = 16 * SL_GROUP_TREES };

/* Returns their number, or 0 if there would be too many. */
static uint32_t list_steps(const sl_node *nodes, uint32_t root, sl_step *steps) {
    uint32_t count = 1;
    steps[0] = (sl_step){.leaf = root};
    for (uint32_t label = 0; label < count; label++)
        for (sl_node node; (node = nodes[steps[label].leaf]).test != SL_LEAF;) {
            if (count == SL_MOST_STEPS) return 0;
            steps[label].leaf = node.left;
            steps[count++] = (sl_step){node.column, node.test, label, node.left + 1};
        }
    return count;
}

/* `first_steps` is that of the group's first tree. */
static bool group_steps(const sl_step *steps, const uint32_t *first_steps, size_t n_trees,
                        sl_tree_group *group) {
    size_t longest = 0, n_odd = 0;
    for (size_t t = 0; t < n_trees; t++) {
        const size_t count = first_steps[t + 1] - first_steps[t];
        if (!count) return true;
        longest = count > longest ? count : longest;
    }
    if (!(group->steps = aligned_alloc(SL_GROUP_TREES, longest * sizeof *group->steps)))
        return false;
    /* A last_left of 255 pads the shorter trees with steps that send no row right. */
    memset(group->steps, 255, longest * sizeof *group->steps);
    sl_odd_step odd[MOST_ODD_STEPS];
    for (size_t t = 0; t < n_trees; t++)
        for (size_t k = 1; k < first_steps[t + 1] - first_steps[t]; k++) {
            const sl_step step = steps[first_steps[t] + k];
            sl_group_step *to = group->steps + k;
            to->column[t] = step.column;
            to->from[t] = step.from;
            if (sl_as_threshold(step.test, to->shift + t, to->last_left + t) && step.column < 256)
                continue;
            if (n_odd == MOST_ODD_STEPS) return true;
            to->shift[t] = to->last_left[t] = 0;
            odd[n_odd++] = (sl_odd_step){step.column, step.test, k * SL_GROUP_TREES + t};
        }
    if (!(group->odd = malloc(n_odd * sizeof *odd + 1))) return false;
    memcpy(group->odd, odd, n_odd * sizeof *odd);
    group->n_steps = longest;
    group->n_odd = n_odd;
    return true;
}

bool sl_list_steps(sl_trees *t, size_t n_leaves) {
    uint32_t *first = t->first_steps = calloc(t->n_trees + 1, sizeof *first);
    t->steps = malloc(n_leaves * sizeof *t->steps);
    t->groups = calloc(t->n_trees / SL_GROUP_TREES + 1, sizeof *t->groups);
    if (!(first && t->steps && t->groups)) return false;
    for (size_t i = 0; i < t->n_trees; i++)
        first[i + 1] = first[i] + list_steps(t->nodes, t->roots[i], t->steps + first[i]);
    for (size_t i = 0; i < t->n_trees; i += SL_GROUP_TREES) {
        const size_t count = t->n_trees - i < SL_GROUP_TREES ? t->n_trees - i : SL_GROUP_TREES;
        if (!group_steps(t->steps, first + i, count, t->groups + i / SL_GROUP_TREES)) return false;
    }
    return true;
}

void sl_free_steps(sl_trees *t) {
    for (size_t i = 0; t->groups && i <= t->n_trees / SL_GROUP_TREES; i++) {
        free(t->groups[i].steps);
        free(t->groups[i].odd);
    }
    free(t->first_steps);
    free(t->steps);
    free(t->groups);
}

void sl_tree_probabilities(const double *scores, size_t n_rows, size_t n_outputs, size_t n_classes,
                           bool are_logits, double *out) {
    for (size_t r = 0; r < n_rows; r++, scores += n_outputs, out += n_classes) {
        if (n_outputs == 1 && are_logits && n_classes == 2) { /* as below, without branches */
            const double odds = exp(-fabs(scores[0]));
            out[scores[0] > 0] = 1 / (1 + odds);
            out[!(scores[0] > 0)] = odds / (1 + odds);
            continue;
        }
        const double pair[] = {are_logits ? 0 : 1 - scores[0], scores[0]};
        const double *given = n_outputs == 1 ? pair : scores;
        double most = given[0], sum = 0;
        for (size_t k = 1; k < n_classes; k++) most = given[k] > most ? given[k] : most;
        for (size_t k = 0; k < n_classes; k++)
            sum += out[k] = are_logits ? exp(given[k] - most) : given[k];
        for (size_t k = 0; k < n_classes; k++) out[k] /= sum;
    }
}
