/* Online linear learner over hashed rows. Knows nothing of Python, files or stderr. */
#ifndef SL_LINEAR_H
#define SL_LINEAR_H

#include "common/batch.h"
#include "linear/drift.h"

typedef enum { SL_GRADIENT, SL_FTRL, SL_COIN } sl_rule;
typedef enum { SL_SQUARED, SL_CLASSIC, SL_HINGE, SL_QUANTILE, SL_LOGISTIC, SL_POISSON } sl_loss;
typedef enum { SL_LINK_IDENTITY, SL_LINK_LOGISTIC, SL_LINK_GLF1, SL_LINK_POISSON } sl_link;

enum {
    SL_MAX_PLANES = 6,
    SL_SPARE_SLOTS = 16,             /* behind the table, for the unused lanes of a vector */
    SL_MAX_ROW_FEATURES = 250000000, /* after crossing; about a second of work */
};

typedef struct {
    sl_rule rule;
    bool adaptive, normalized, invariant; /* the parts of SL_GRADIENT */
    bool approximate_step; /* VW's own step and rounding, which are biased on long runs */
    sl_loss loss;
    sl_link link; /* with several outputs, the gradient is taken at the linked score */
    bool softmax; /* several outputs share one logistic loss; otherwise each has its own */
    bool fixed_range;
    float power_t, l1, l2, tau, alpha, beta;
    float first_class; /* the label that the first of several outputs stands for */
} sl_settings;

/* What learning changes, apart from the table. */
typedef struct {
    float rate;
    float low, high; /* scores are clamped to this; labels widen it unless it is fixed */
    double t;        /* initial_t plus the importance learnt so far */
    double gravity, contraction; /* lazy L1 and L2: a weight w stands for c * shrink(w, g) */
} sl_state;

/* A slot holds, for each output, a weight and the rule's state: one float in each plane.
 * With one output, planes lie side by side in 16 or 32 bytes, so a feature is one cache miss.
 * With several, each plane is a run of `width` floats, so a vector covers many outputs. */
typedef struct {
    size_t n_slots; /* a power of two, at most 2^31 */
    size_t n_outputs, width, n_planes, slot_floats;
    float *floats; /* the caller's: (n_slots + SL_SPARE_SLOTS) * slot_floats, the spare ones zero */
} sl_table;

typedef struct {
    sl_settings settings;
    sl_state state;
    sl_table table;
    double *norms;   /* the caller's: per output, the sums of h * |x / scale|^2 and of h */
    sl_drift *drift; /* the caller's, for the adaptive gradient rule; or NULL */
} sl_learner;

/* How a row's sections become its features: each as it is, the constant, then the terms. */
typedef struct {
    bool constant;
    bool permutations;                                /* cross a group with itself in both orders */
    bool has_crossed_only, crossed_only[SL_N_GROUPS]; /* groups that appear only in terms */
    bool is_copy[SL_N_GROUPS]; /* of those, the ones that only repeat features of another group */
    size_t max_features;       /* of a row, at most SL_MAX_ROW_FEATURES */
    /* XORed into every slot. Models share a table if all hashes leave these low bits at 0. */
    uint32_t submodel;
    size_t terms_length;
    const uint8_t *terms; /* for each term, its length and then its groups */
} sl_crossing;

/* The caller's arrays. Each but the last has an item per row and output. */
typedef struct {
    float *raw;     /* the score before the row was learnt */
    float *clamped; /* the same within the range, as the loss sees it */
    float *shown;   /* likewise, but FTRL and coin show what they knew before seeing the label */
    uint32_t *n_features;
} sl_scores;

typedef enum { SL_OK, SL_NO_MEMORY, SL_TOO_MANY_FEATURES, SL_OVERFLOW, SL_DIVERGED } sl_status;

/* Scores rows from *next on, in order, and learns those that are labelled and not held out.
 * Returns after a bounded amount of work, with *next at the first row that is still to do.
 * After a failure, that is the row at fault, and it has changed nothing. */
sl_status sl_learn(sl_learner *m, const sl_crossing *crossing, const sl_batch *batch, size_t *next,
                   const sl_scores *scores);
/* The same without learning. Writes nothing to `m`, and reads no spare slot. */
sl_status sl_score(const sl_learner *m, const sl_crossing *crossing, const sl_batch *batch,
                   size_t *next, const sl_scores *scores);

/* losses[r] = the loss of scores[r] against row r's label, before importance. One output. */
void sl_losses(const sl_settings *settings, const sl_batch *batch, const float *scores,
               float *losses);
/* Applies a link in place. */
void sl_link_scores(sl_link link, float *scores, size_t n);

/* Sets every field but `floats`. */
sl_table sl_table_shape(size_t n_slots, size_t n_outputs, size_t n_planes);
void sl_table_fill(const sl_table *table, size_t plane, float value);
/* Sets bit i of `used` if slot i differs from `initial`, a value per plane. Returns how many do,
 * or -1 if a value is not finite. */
int64_t sl_table_used(const sl_table *table, const float *initial, uint64_t *used);
/* Lists the set bits of `n_words` words, the first of which stands for slot `first`. */
size_t sl_list_slots(const uint64_t *used, size_t n_words, size_t first, uint32_t *slots);
/* Copies `n_outputs` values for each slot out of or into a plane. False if a slot is out of range.
 */
bool sl_table_copy(const sl_table *table, size_t plane, const uint32_t *slots, size_t n_slots,
                   size_t n_outputs, float *values, bool into_table);
/* Applies the pending L1 and L2 to every weight, and what drift.h has forgotten to every sum. */
void sl_settle(sl_learner *m);
/* Tends the cycles of `drift`, if there is one. sl_learn() does so as it goes. */
void sl_fill_cycles(const sl_learner *m);

#endif
