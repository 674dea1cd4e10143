/* What the forest does with each row: predicting it, and updating leaves, weights and tests. */
#include <stdlib.h>
#include <string.h>

#include "common/elementary.h"
#include "io/spool.h"
#include "online_forest/online_forest.h"

enum {
    ROWS_PER_CALL = 4096,
    QUICK_SLOTS = 2048, /* of a row's table, on the stack */
    GRACE_ROWS = 12,    /* of a leaf between tries at a split, and of a tree between rivals */
    DRAWS_PER_ROW = 2,
    TRIAL_ROWS = 256, /* the shortest life of the youngest tree */
    /* The rows that each kind of mean is over. */
    TREE_LOSS_ROWS = 200,
    LOSS_ROWS = 1000,
    BLEND_ROWS = 2000,
    MEAN_ROWS = 10000,
};

#define RECENT_STEP 0.3     /* of a leaf's recent mean */
#define SHARED_ERROR 0.75   /* the share of a leaf's step that corrects the forest, not the tree */
#define STALE_DEVIATIONS 4. /* standard errors */
#define WARNING_DEVIATIONS 2.
#define LEAST_RATIO                                                                                \
    0.02 /* of a class's probability to its share of the rows, before sharpening                   \
          */
#define MOST_SHARPNESS 3.
#define FIRST_CURVATURE 20.
#define MOST_CURVATURE 300. /* so that the sharpness never stops moving */

SL_INLINE double smaller(double a, double b) { return a < b ? a : b; }
SL_INLINE double larger(double a, double b) { return a > b ? a : b; }

typedef struct {
    uint32_t hash;
    float value; /* 0 in an empty slot */
} slot;

/* A row's features, and a table of them by hash, with linear probing. */
typedef struct {
    size_t n_features;
    const uint32_t *hashes;
    const float *values;
    unsigned bits;
    slot *slots;
} row;

SL_INLINE slot *find(const row *x, uint32_t hash) {
    uint32_t at = hash * 0x9e3779b1u >> (32 - x->bits);
    while (__builtin_expect((x->slots[at].hash != hash) & (x->slots[at].value != 0), 0))
        at = (at + 1) & (UINT32_MAX >> (32 - x->bits));
    return x->slots + at;
}

typedef struct {
    sl_online_node *nodes[SL_MOST_TREES]; /* the row's leaves */
    double means[SL_MOST_OUTPUTS];        /* the trees' vote */
    double shifts[SL_MOST_OUTPUTS];       /* the vote of their recent means, less that */
    /* By class: its share of the rows, ln(mean / base), and ln p plus a constant. */
    float shares[SL_MOST_OUTPUTS], log_ratios[SL_MOST_OUTPUTS], logs[SL_MOST_OUTPUTS];
} prediction;

/* All trees take a step at a time, so that their loads overlap. */
SL_INLINE void find_leaves(const sl_online_forest *forest, const row *x, sl_online_node **nodes) {
    uint32_t moving[SL_MOST_TREES];
    size_t n_moving = 0;
    for (size_t t = 0; t < forest->n_trees; t++) {
        nodes[t] = sl_tree_root(forest, t), moving[n_moving] = t;
        n_moving += nodes[t]->left != 0;
    }
    while (n_moving) {
        size_t n_kept = 0;
        for (size_t i = 0; i < n_moving; i++) {
            const size_t t = moving[n_kept] = moving[i];
            const bool goes_right = find(x, nodes[t]->hash)->value >= nodes[t]->threshold;
            nodes[t] = sl_tree_root(forest, t) + nodes[t]->left + goes_right;
            n_kept += nodes[t]->left != 0;
        }
        n_moving = n_kept;
    }
}

/* A tree's weight falls with the square of its recent loss. */
SL_INLINE void vote(const sl_online_forest *forest, size_t width, prediction *p) {
    const double loss = forest->state->loss + 1e-300;
    double least = INFINITY, total = 0;
    for (size_t t = 0; t < forest->n_trees; t++) least = smaller(forest->trees[t].excess, least);
    for (size_t c = 0; c < width; c++) p->means[c] = p->shifts[c] = 0;
    for (size_t t = 0; t < forest->n_trees; t++) {
        const sl_leaf_output *outputs = sl_outputs_at(forest, t, p->nodes[t]->leaf);
        const double ratio = loss / (loss + (forest->trees[t].excess - least));
        total += ratio * ratio;
        for (size_t c = 0; c < width; c++) {
            p->means[c] += ratio * ratio * outputs[c].mean;
            p->shifts[c] += ratio * ratio * (outputs[c].recent_mean - outputs[c].mean);
        }
    }
    for (size_t c = 0; c < width; c++) p->means[c] /= total, p->shifts[c] /= total;
}

SL_INLINE size_t n_classes(size_t width) { return width == 1 ? 2 : width; }

/* A mean of trees is seldom calibrated, so p is made e^offset * base * (mean / base)^sharpness.
 * Softening leads to a class's share of the rows, but sharpening must not favour the rare. */
SL_INLINE void find_scores(const sl_online_forest *forest, size_t width, prediction *p,
                           float *scores) {
    const sl_forest_state *s = forest->state;
    const double blend = smaller(larger(s->covariance / (s->variance + 1e-300), 0), 1);
    if (!forest->is_classifier) {
        scores[0] = p->means[0] + blend * p->shifts[0];
        return;
    }
    const double prior = 0.5 / smaller(s->n_rows + 1, MEAN_ROWS); /* half a row of each class */
    for (size_t k = 0; k < n_classes(width); k++) {
        const size_t c = width == 1 ? 0 : k;
        double mean = p->means[c] + blend * p->shifts[c], share = forest->means[c];
        if (width == 1 && k == 0) mean = 1 - mean, share = 1 - share;
        p->shares[k] = share + prior;
        const float base = s->sharpness < 1 ? sl_log(p->shares[k]) : 0;
        p->log_ratios[k] = sl_log(mean + LEAST_RATIO * p->shares[k]) - base;
        p->logs[k] = s->offsets[k] + base + s->sharpness * p->log_ratios[k];
    }
    for (size_t c = 0; c < width; c++)
        scores[c] = width == 1 ? p->logs[1] - p->logs[0] : p->logs[c];
}

/* A Newton step on the log loss, for each offset and for the sharpness. */
SL_INLINE void calibrate(sl_forest_state *s, size_t width, const prediction *p, size_t label,
                         double weight) {
    double odds[SL_MOST_OUTPUTS], total = 0, mean = 0, square = 0;
    for (size_t k = 0; k < n_classes(width); k++) {
        const double z = p->log_ratios[k];
        odds[k] = sl_exp(p->logs[k]);
        total += odds[k], mean += odds[k] * z, square += odds[k] * z * z;
    }
    for (size_t k = 0; k < n_classes(width); k++) {
        const double curvature = smaller(s->n_rows, MEAN_ROWS) * p->shares[k] + FIRST_CURVATURE;
        s->offsets[k] += ((k == label) - odds[k] / total) * smaller(weight / curvature, 1);
    }
    mean /= total;
    s->curvature = smaller(s->curvature + weight * (square / total - mean * mean), MOST_CURVATURE);
    const double step = weight * (p->log_ratios[label] - mean) / (s->curvature + FIRST_CURVATURE);
    s->sharpness = smaller(larger(s->sharpness + step, 0), MOST_SHARPNESS);
}

/* Gives free candidates a test on one of this row's features, which the row itself passes with no
 * margin. So common categories are tried first, and thresholds follow the quantiles. */
SL_INLINE void draw_candidates(const sl_online_forest *forest, size_t width, size_t tree,
                               const row *x, sl_leaf *leaf, sl_leaf_output *outputs) {
    uint32_t vacant = (uint16_t)~leaf->drawn;
    if (!vacant || !x->n_features) return;
    uint64_t draws = sl_random(forest->seed, forest->state->n_rows * SL_MOST_TREES + tree);
    for (int i = 0; i < DRAWS_PER_ROW && vacant; i++, vacant &= vacant - 1, draws >>= 32) {
        const int k = __builtin_ctz(vacant);
        const size_t feature = (draws & UINT32_MAX) * x->n_features >> 32;
        /* A value below zero goes left, or the test could not tell it from a missing feature. */
        sl_float_bits threshold = {x->values[feature]};
        threshold.bits -= threshold.value < 0;
        leaf->hashes[k] = x->hashes[feature], leaf->thresholds[k] = threshold.value;
        leaf->weights[0][k] = leaf->weights[1][k] = 0;
        for (size_t c = 0; c < width; c++) outputs[c].sums[0][k] = outputs[c].sums[1][k] = 0;
    }
    leaf->drawn = (uint16_t)~vacant;
}

SL_INLINE void update_candidates(const sl_online_forest *forest, size_t width, const row *x,
                                 const double *target, float weight, sl_leaf *restrict leaf,
                                 sl_leaf_output *restrict outputs) {
    float sides[2][SL_CANDIDATES];
    for (int k = 0; k < SL_CANDIDATES; k++) sides[1][k] = find(x, leaf->hashes[k])->value;
#pragma omp simd
    for (int k = 0; k < SL_CANDIDATES; k++) {
        sides[1][k] = sl_pick(sides[1][k] >= leaf->thresholds[k], weight, 0);
        sides[0][k] = weight - sides[1][k];
        leaf->weights[0][k] += sides[0][k], leaf->weights[1][k] += sides[1][k];
    }
    for (size_t c = 0; c < width; c++) {
        const float amount = target[c] - (forest->is_classifier ? 0 : outputs[c].mean);
        if (width > 1 && !amount) continue;
#pragma omp simd
        for (int k = 0; k < SL_CANDIDATES; k++) {
            outputs[c].sums[0][k] += sides[0][k] * amount;
            outputs[c].sums[1][k] += sides[1][k] * amount;
        }
    }
}

/* Returns the loss of the tree's own prediction. A leaf moves mostly by the forest's error, so that
 * trees make up for each other, as in negative correlation learning (Liu and Yao 1999). */
SL_INLINE double update_tree(const sl_online_forest *forest, size_t width, size_t tree,
                             const row *x, const prediction *p, const double *target,
                             double weight) {
    sl_online_node *node = p->nodes[tree];
    sl_leaf *leaf = sl_leaf_at(forest, tree, node->leaf);
    sl_leaf_output *outputs = sl_outputs_at(forest, tree, node->leaf);
    const bool can_grow = forest->trees[tree].n_leaves < forest->most_leaves;
    if (can_grow) update_candidates(forest, width, x, target, weight, leaf, outputs);
    forest->trees[tree].age++;
    const double shared = leaf->weight > 1 ? SHARED_ERROR : 0;
    const double step = weight / (leaf->weight += weight);
    const double recent_step = larger(step, smaller(RECENT_STEP * weight, 1));
    double loss = 0;
    for (size_t c = 0; c < width; c++) {
        sl_leaf_output *output = outputs + c;
        const double error = target[c] - output->mean;
        const double mixed = error + shared * (output->mean - p->means[c]);
        output->mean = sl_valid_mean(forest, output->mean + step * mixed);
        output->recent_mean += recent_step * (target[c] - output->recent_mean);
        loss += error * error;
    }
    leaf->squares += weight * loss * (1 - step);
    if (can_grow && ++leaf->n_rows % GRACE_ROWS == 0)
        sl_try_split(forest, tree, node);
    else if (can_grow)
        draw_candidates(forest, width, tree, x, leaf, outputs);
    return loss;
}

/* Adds a difference of losses, and tells whether their sum is past Bernstein's bound. Its term for
 * the range keeps a long run of the common class from passing for a change. */
SL_INLINE bool is_significant(sl_evidence *e, double difference, double deviations, double range) {
    const double sum = e->sum + difference, margin = sum - 2 * range;
    *e = (sl_evidence){larger(sum, 0), (sum > 0) * (e->squares + difference * difference)};
    return (margin > 0) & (margin * margin > deviations * deviations * e->squares);
}

/* A tree's rival is the best of those that have less than half of its age, or else itself. */
static void choose_rivals(const sl_online_forest *forest) {
    for (size_t t = 0; t < forest->n_trees; t++) {
        double least = INFINITY;
        size_t rival = t;
        for (size_t other = 0; other < forest->n_trees; other++) {
            const sl_online_tree *o = forest->trees + other;
            const bool is_better = (2 * o->age < forest->trees[t].age) & (o->excess < least);
            least = is_better ? o->excess : least, rival = is_better ? other : rival;
        }
        forest->trees[t].rival = rival;
    }
}

/* Restarts the tree with the greatest loss, of those that have had a trial. */
static void restart_worst(const sl_online_forest *forest) {
    const sl_online_tree *worst = NULL;
    for (const sl_online_tree *t = forest->trees; t < forest->trees + forest->n_trees; t++)
        if (t->age >= TRIAL_ROWS && (!worst || t->excess > worst->excess)) worst = t;
    if (worst) sl_restart_tree(forest, worst - forest->trees);
}

/* Restarts the trees that their rivals have beaten, and the worst when the forest's loss rises. So
 * that there always is a rival, the youngest starts again after trials of 1, 2, 1, 4, 1, 2, 1, 8,
 * ... times the shortest, which give every length the same share of the rows. */
SL_INLINE void replace_stale_trees(const sl_online_forest *forest, const double *losses,
                                   double loss) {
    sl_forest_state *s = forest->state;
    const double range = s->squared_loss / (s->loss + 1e-300);
    if (s->n_rows % GRACE_ROWS == 0) choose_rivals(forest);
    size_t youngest = 0;
    for (size_t t = 0; t < forest->n_trees; t++) {
        sl_online_tree *tree = forest->trees + t;
        const double n_rows = smaller(tree->age / 2 + 4, TREE_LOSS_ROWS);
        tree->excess += (losses[t] - loss - tree->excess) / n_rows;
        const double lag = losses[t] - losses[tree->rival];
        if (is_significant(&tree->staleness, lag, STALE_DEVIATIONS, range))
            sl_restart_tree(forest, t);
        youngest = tree->age < forest->trees[youngest].age ? t : youngest;
    }
    const uint64_t trial = s->n_trials + 1;
    if (is_significant(&s->warning, loss - s->loss, WARNING_DEVIATIONS, range)) {
        s->warning = (sl_evidence){0};
        restart_worst(forest);
    } else if (forest->trees[youngest].age >= (double)TRIAL_ROWS * (trial & -trial)) {
        s->n_trials++;
        sl_restart_tree(forest, youngest);
    }
}

SL_INLINE void follow(double *mean, double value, double weight, double n_rows) {
    *mean += (value - *mean) * smaller(weight / n_rows, 1);
}

/* The first labels have nothing to be winsorised by. If they prove wild, the trees forget. */
static void start_again(const sl_online_forest *forest) {
    sl_forest_state *s = forest->state;
    s->loss = s->squared_loss = s->covariance = s->variance = 0, s->warning = (sl_evidence){0};
    forest->means[0] = s->labels.mean;
    for (size_t t = 0; t < forest->n_trees; t++) sl_restart_tree(forest, t);
}

SL_INLINE void learn(const sl_online_forest *forest, size_t width, const row *x,
                     const prediction *p, const sl_row *about) {
    sl_forest_state *s = forest->state;
    const double n_rows = ++s->n_rows;
    follow(&s->row_weight, about->weight, 1, n_rows);
    const double weight = larger(about->weight / s->row_weight, 1e-9);

    double target[SL_MOST_OUTPUTS], losses[SL_MOST_TREES];
    if (forest->is_classifier) {
        size_t label = width == 1 && about->label > 0;
        for (size_t c = 0; c < width; c++) {
            target[c] = width == 1 ? label : about->label == c;
            label = width > 1 && target[c] ? c : label;
        }
        calibrate(s, width, p, label, weight);
    } else { /* one wild label would spoil its leaves, and hide every other loss, for long */
        target[0] = sl_winsorised(s->labels, about->label);
        const double variance = s->labels.variance;
        s->labels = sl_moments_with(s->labels, about->label);
        if (SL_RULING_DEVIATIONS * s->labels.variance < variance) return start_again(forest);
    }
    for (size_t t = 0; t < forest->n_trees; t++)
        losses[t] = weight * update_tree(forest, width, t, x, p, target, weight);

    double loss = 0, covariance = 0, variance = 0;
    for (size_t c = 0; c < width; c++) {
        const double error = target[c] - p->means[c];
        loss += weight * error * error;
        covariance += p->shifts[c] * error, variance += p->shifts[c] * p->shifts[c];
        follow(forest->means + c, target[c], weight, smaller(n_rows, MEAN_ROWS));
    }
    if (n_rows == 1) return; /* the first prediction is 0, whatever the labels' scale */
    follow(&s->covariance, covariance, weight, BLEND_ROWS);
    follow(&s->variance, variance, weight, BLEND_ROWS);
    replace_stale_trees(forest, losses, loss);
    follow(&s->loss, loss, 1, smaller(n_rows - 1, LOSS_ROWS));
    follow(&s->squared_loss, loss * loss, 1, smaller(n_rows - 1, LOSS_ROWS));
}

SL_INLINE void process(const sl_online_forest *forest, const size_t width, const row *x,
                       const sl_row *about, bool learning, float *scores) {
    prediction p;
    find_leaves(forest, x, p.nodes);
    vote(forest, width, &p);
    find_scores(forest, width, &p, scores);
    if (learning && !isnan(about->label) && !about->held_out && about->weight > 0)
        learn(forest, width, x, &p, about);
}

SL_KERNEL(bool, sl_forest_rows,
          (const sl_online_forest *forest, bool learning, const sl_batch *batch, size_t *next,
           float *scores),
          (forest, learning, batch, next, scores)) {
    slot quick[QUICK_SLOTS];
    for (size_t n_done = 0; *next < batch->size.rows && n_done < ROWS_PER_CALL; n_done++, ++*next) {
        const size_t r = *next, start = sl_row_start(batch, r);
        row x = {.n_features = sl_row_start(batch, r + 1) - start};
        x.hashes = batch->hashes + start, x.values = batch->values + start;
        /* A collision costs a wrong branch at every look-up, so a short row gets ample room. */
        const size_t room = x.n_features < QUICK_SLOTS / 16 ? 16 : 2;
        x.bits = 64 - __builtin_clzll(room * x.n_features | 1);
        if (x.bits > 32) return false;
        const size_t n_slots = (size_t)1 << x.bits;
        x.slots = n_slots <= QUICK_SLOTS ? memset(quick, 0, n_slots * sizeof(slot))
                                         : calloc(n_slots, sizeof(slot));
        if (!x.slots) return false;
        for (size_t i = 0; i < x.n_features; i++)
            *find(&x, x.hashes[i]) = (slot){x.hashes[i], x.values[i]};
        if (forest->width == 1) /* as a constant, so that the loops over outputs compile away */
            process(forest, 1, &x, batch->rows + r, learning, scores + r);
        else
            process(forest, forest->width, &x, batch->rows + r, learning,
                    scores + r * forest->width);
        if (x.slots != quick) free(x.slots);
    }
    return true;
}
