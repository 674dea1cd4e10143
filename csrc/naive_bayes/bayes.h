/* Naive Bayes from sufficient statistics, which can be merged by adding them.
 *
 * A row has some numbers, each with its own moments, and some bags of hashed features. To forget
 * old rows, each new weight is multiplied by `gain`, which grows with every row. */
#ifndef SL_BAYES_H
#define SL_BAYES_H

#include "common/batch.h"
#include "common/cpu.h"

#define SL_BAYES_MAX_NUMBER 1e100 /* so that weighted squares stay finite */

typedef enum { SL_GAUSSIAN, SL_MULTINOMIAL, SL_BERNOULLI, SL_COMPLEMENT } sl_likelihood;
enum { SL_WEIGHT, SL_MEAN, SL_SQUARES, SL_N_MOMENTS }; /* the squares are about the mean */
enum { SL_BAYES_LANES = 8, SL_WHOLE = -1 };

typedef struct {
    /* `place` is the feature's index plus one, or 0 if unused */
    uint32_t key, place;
} sl_bag_entry;

/* The features of one column that have been seen. A zeroed struct is an empty bag. */
typedef struct {
    sl_likelihood likelihood;
    int group, position;            /* where a batch has its features; either may be SL_WHOLE */
    uint32_t missing_mask, missing; /* a hash whose masked bits are these marks an empty cell */
    bool optional;                  /* a row with no features is missing, and not all zeros */
    bool repeats;                   /* a row may name a feature twice */
    size_t size, capacity;
    sl_bag_entry *index; /* of 2 * capacity */
    uint32_t *keys;
    double *cells;  /* [size][planes][width]: counts, or moments of the values that are not zero */
    double *totals; /* [width], borrowed: of the counts; for Gaussian and Bernoulli, of the rows */
    double *terms;  /* [width], borrowed: see sl_bayes_prepare() */
} sl_bag;

/* Every array is borrowed. */
typedef struct {
    size_t width;             /* classes; one that has no weight is never predicted */
    size_t n_numbers, stride; /* which is n_numbers or more, and a multiple of SL_BAYES_LANES */
    double *weights;          /* [width] */
    double *moments;          /* [width][SL_N_MOMENTS][stride] */
    int64_t *binary;          /* [stride]: true until a number is neither 0 nor 1 */
    double *parabolas;        /* [width][3][stride]: see sl_bayes_prepare() */
    const double *prior;      /* [width], or NULL for `weights` */
    double *log_prior;        /* [width]: see sl_bayes_prepare() */
    sl_bag *bags;
    size_t n_bags, n_cells;
    uint32_t mask; /* a feature's key is its hash under this */
    double alpha, var_smoothing, gain, growth;
} sl_bayes;

typedef struct {
    uint32_t start, end;
} sl_range;

typedef struct {
    const double *numbers; /* NaN if missing */
    sl_range *ranges;      /* of the features, by bag */
    const uint32_t *hashes;
    const float *values;
} sl_bayes_row;

SL_INLINE size_t sl_bag_planes(const sl_bag *bag) {
    return bag->likelihood == SL_GAUSSIAN ? SL_N_MOMENTS : 1;
}

SL_INLINE size_t sl_bag_stride(const sl_bayes *m, const sl_bag *bag) {
    return m->width * sl_bag_planes(bag);
}

SL_INLINE bool sl_bag_lacks(const sl_bag *bag, uint32_t hash) {
    return (hash & bag->missing_mask) == bag->missing;
}

SL_INLINE size_t sl_bag_home(const sl_bag *bag, uint32_t key) {
    return (uint64_t)(key * 0x9e3779b1u) * bag->capacity >> 31;
}

/* The key's entry, or the empty one where it belongs. The bag must have some capacity. */
SL_INLINE sl_bag_entry *sl_bag_find(const sl_bag *bag, uint32_t key) {
    size_t at = sl_bag_home(bag, key);
    while (bag->index[at].place && bag->index[at].key != key)
        at = (at + 1) & (2 * bag->capacity - 1);
    return &bag->index[at];
}

/* The key's cells, which are made if they are new. Room must have been reserved. */
SL_INLINE double *sl_bag_cells(sl_bayes *m, sl_bag *bag, uint32_t key) {
    sl_bag_entry *entry = sl_bag_find(bag, key);
    const size_t stride = sl_bag_stride(m, bag);
    if (!entry->place) {
        for (size_t i = 0; i < stride; i++) bag->cells[bag->size * stride + i] = 0;
        bag->keys[bag->size] = key;
        m->n_cells += stride;
        *entry = (sl_bag_entry){key, ++bag->size};
    }
    return bag->cells + (entry->place - 1) * stride;
}

typedef struct {
    double weight, mean, squares;
} sl_moments;

SL_INLINE sl_moments sl_moments_at(const double *at, size_t step) {
    return (sl_moments){at[SL_WEIGHT * step], at[SL_MEAN * step], at[SL_SQUARES * step]};
}

SL_INLINE void sl_moments_put(double *at, size_t step, sl_moments s) {
    at[SL_WEIGHT * step] = s.weight;
    at[SL_MEAN * step] = s.mean;
    at[SL_SQUARES * step] = s.squares;
}

/* Chan, Golub and LeVeque's update, which keeps its precision far from zero. */
SL_INLINE sl_moments sl_moments_join(sl_moments a, sl_moments b) {
    const double weight = a.weight + b.weight, shift = b.mean - a.mean;
    const double share = b.weight / (weight > 0 ? weight : 1);
    return (sl_moments){weight, a.mean + share * shift,
                        a.squares + b.squares + a.weight * share * shift * shift};
}

/* Functions that return a bool return false, and change nothing, if memory runs out. */
bool sl_bag_reserve(const sl_bayes *m, sl_bag *bag, size_t more);
/* Adds n features, laid out as in a bag of `width` classes. Those whose keys are equal
 * under the mask become one. */
bool sl_bag_merge(sl_bayes *m, sl_bag *bag, const uint32_t *keys, const double *cells, size_t n,
                  size_t width);
/* Lays the bags out for more classes or a shorter mask. The borrowed arrays must then follow. */
bool sl_bayes_rebuild(sl_bayes *m, size_t width, uint32_t mask);
void sl_bag_free(sl_bag *bag);
/* Divides every weight by the gain, which becomes 1. */
void sl_bayes_rescale(sl_bayes *m);
/* Points `row` at the features of a batch's row; its `ranges` has room for every bag. */
void sl_bayes_locate(const sl_bayes *m, const sl_batch *batch, size_t r, sl_bayes_row *row);

/* 0 if the row can be used. Otherwise one plus the number that is too large, or one plus
 * n_numbers plus the bag that has a negative count. */
size_t sl_bayes_check(const sl_bayes *m, const sl_bayes_row *row);
bool sl_bayes_learn(sl_bayes *m, const sl_bayes_row *row, size_t label, double weight);
/* Works out all that does not depend on the row. Call it between learning and scoring. */
void sl_bayes_prepare(sl_bayes *m);
/* Writes each class's log odds against the likeliest class. It does not modify the model. */
bool sl_bayes_score(const sl_bayes *m, const sl_bayes_row *row, double *scores);
/* Adds the contribution of the value x to each class's score. x belongs to number `part`, or else
 * to a feature of bag part - n_numbers. The terms for a row of zeros are not included. */
void sl_bayes_term(const sl_bayes *m, size_t part, uint32_t hash, double x, double *scores);
/* Turns the scores of n rows into log probabilities. */
void sl_bayes_normalise(double *scores, size_t n, size_t width);

#endif
