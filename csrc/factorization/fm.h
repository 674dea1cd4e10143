/* A factorisation machine (Rendle 2010) over hashed rows. Saved models depend on the score:
 *
 *     score = intercept + sum_i w_i z_i + sum_{i<j} <v_i, v_j> z_i z_j,   z_i = x_i * unit_i
 *
 * In the pairs, z is clamped to +-1, the range that was learnt, as products would grow without
 * bound. A feature gets a slot of its own when it is first learnt, found by its whole 32-bit hash,
 * so one that was never learnt adds exactly nothing. Once the slots to own have run out, all later
 * features share the remaining ones. */
#ifndef SL_FM_H
#define SL_FM_H

#include "linear/weights.h"

enum { SL_FM_HEAD = 8, SL_FM_LANES = 16, SL_FM_MAX_RANK = 256 };

typedef struct {
    uint32_t hash;
    float weight;
    float unit;         /* 1 / the largest |x| so far; 0 in a slot that is not in use */
    float squares;      /* the sum of its squared gradients */
    float count;        /* the importance of the rows that had it */
    uint32_t embedding; /* for a neural network; see neural/network.h */
    float spare[SL_FM_HEAD - 6];
    float factors[]; /* `width` of them, zero from the rank on */
} sl_fm_slot;

typedef struct {
    uint32_t hash, slot; /* slot 0 stays zero, and stands for none */
} sl_fm_entry;

typedef struct {
    sl_loss loss;
    float tau, rate, l2;
    float usual_weight; /* a row of this weight has an importance of 1 */
    uint32_t seed;
} sl_fm_settings;

typedef struct {
    sl_fm_settings settings;
    bool is_repeating; /* whether the rows come more than once */
    float intercept;
    double squares, count;                /* as in a slot, for all rows */
    size_t rank, width;                   /* the rank, and the next multiple of SL_FM_LANES */
    size_t n_owned, most_owned, n_shared; /* slots 1 to n_owned; the shared follow most_owned */
    size_t n_entries;                     /* in use: a power of two, which grows with n_owned */
    float *slots;       /* the caller's, at first zero: SL_FM_HEAD + width floats each */
    sl_fm_entry *index; /* the caller's: sl_fm_entries(most_owned), at first zero */
    sl_drift *drift;    /* the caller's; it inflates all the sums of squares, and `count` here */
} sl_fm;

/* For kernels: k is the place of each vector of a row, and j its place in a sum's sixteen lanes. */
#define SL_EACH_VECTOR(k, width)                                                                   \
    for (size_t k##0 = 0; k##0 < (width); k##0 += SL_FM_LANES)                                     \
    SL_UNROLL for (size_t j = 0, k = k##0; j < SL_FM_LANES; j += SL_LANES, k += SL_LANES)

static inline sl_fm_slot *sl_fm_slot_at(const sl_fm *m, size_t slot) {
    return (sl_fm_slot *)(m->slots + slot * (SL_FM_HEAD + m->width));
}

/* Where the search for a hash starts. Those of neighbouring columns and bins are consecutive. */
static inline size_t sl_fm_home(const sl_fm *m, uint32_t hash) {
    return (uint64_t)(hash * 0x9e3779b1u) * m->n_entries >> 32;
}

/* The entry that has the hash, or else the empty one that would take it. */
static inline sl_fm_entry *sl_fm_entry_of(const sl_fm *m, uint32_t hash) {
    size_t at = sl_fm_home(m, hash);
    while (m->index[at].hash != hash && m->index[at].slot) at = (at + 1) & (m->n_entries - 1);
    return &m->index[at];
}

static inline sl_fm_slot *sl_fm_find(const sl_fm *m, uint32_t hash) {
    const size_t slot = sl_fm_entry_of(m, hash)->slot;
    if (slot || m->n_owned < m->most_owned) return sl_fm_slot_at(m, slot);
    return sl_fm_slot_at(m,
                         m->most_owned + 1 + ((uint64_t)(hash * 0x9e3779b1u) * m->n_shared >> 32));
}

/* Lowers the unit, if need be, to take in this value. */
static inline void sl_fm_widen(sl_fm_slot *slot, float value) {
    if (fabsf(value) * slot->unit > 1) slot->unit = 1 / fabsf(value);
}

/* AdaGrad's rate for a sum of squares; past 1 / cooling, it falls as 1 / squares. */
static inline float sl_fm_rate(float squares, float cooling) {
    return 1 / sqrtf(squares * sl_max(squares * cooling, 1));
}

size_t sl_fm_entries(size_t n_owned);
/* Makes the index anew from the hashes of the owned slots. */
void sl_fm_reindex(sl_fm *m);
/* The feature's slot. If it is not yet in use, its factors start within +-bound, as a function of
 * the hash and the seed. At zero, no factor would have a gradient. */
sl_fm_slot *sl_fm_take(sl_fm *m, uint32_t hash, float bound);

/* Divides the sums by their inflation. */
void sl_fm_deflate(sl_fm *m);
/* As sl_fill_cycles(), with the factors too. It gives their features slots, if many are free. */
void sl_fm_fill_cycles(sl_fm *m);

/* As sl_learn() and sl_score(), for `scores->raw` alone. In learning, every z is clamped.
 * When it only scores, `sums` may be given, and gets sum_i v_i z_i for each row: `width` floats. */
sl_status sl_fm_process(sl_fm *m, bool learning, const sl_batch *batch, size_t *next, float *scores,
                        float *sums);

#endif
