#include "linear/factors.h"

#include <math.h>
#include <stdlib.h>

#include "common/hash.h"
#include "common/simd.h"

enum { WORK_PER_CALL = 1 << 24, CONSTANT_GROUP = 0x80 };

typedef struct {
    sl_learner *m;
    const sl_factors *factors;
    const sl_batch *batch;
    const sl_row *row;
    sl_batch linear; /* the one row that the learner is given */
} job;

/* Where a factor starts: off the saddle point at zero, at VW's pseudo-random value. */
static float first_factor(uint64_t place) {
    return (float)((0xeece66d5deece66d * place + 2147483647) >> 25 & 0x7fffff) * 0x1p-23f;
}

SL_INLINE const sl_section *section_of(const job *j, uint8_t group) {
    const sl_section *s = j->batch->sections + j->row->section,
                     *end = j->batch->sections + j->row[1].section;
    while (s < end && s->group != group) s++;
    return s < end ? s : NULL;
}

SL_INLINE size_t size_of(const sl_section *s) { return s ? s[1].start - s->start : 0; }

/* Appends a feature for each factor n of each right feature and each left feature l, with the
 * value v(l, n) x_l x_right. */
SL_INLINE void add_products(job *j, const sl_section *left, const sl_section *right, size_t rank,
                            bool trains) {
    const sl_table *t = &j->m->table;
    const sl_batch *b = j->batch;
    const unsigned shift = j->factors->shift;
    const size_t mask = t->n_slots - 1, n_right = size_of(right);
    uint32_t *hashes = j->linear.hashes + j->linear.size.features;
    float *values = j->linear.values + j->linear.size.features;
    for (size_t l = left->start; l < left[1].start; l++)
        for (size_t n = 1; n <= rank; n++, hashes += n_right, values += n_right) {
            const uint64_t place = ((b->hashes[l] & mask) << shift) + n;
            float *factor = t->floats + (place & mask) * t->slot_floats;
            if (trains && *factor == 0) *factor = first_factor(place * t->slot_floats);
            const float held = *factor * b->values[l];
            for (size_t i = 0; i < n_right; i += SL_LANES) {
                SL_AT(vuint, hashes + i) =
                    (SL_AT(vuint, b->hashes + right->start + i) << shift) + (uint32_t)n;
                SL_AT(vfloat, values + i) = held * SL_AT(vfloat, b->values + right->start + i);
            }
        }
    j->linear.size.features = hashes - j->linear.hashes;
}

/* Makes the linear row in which the factors of each pair's `held` side are values. */
SL_INLINE void linearise(job *j, bool constant, size_t held, bool trains) {
    const sl_batch *b = j->batch;
    sl_batch *to = &j->linear;
    const unsigned shift = j->factors->shift;
    to->size = (sl_batch_size){.rows = 1};
    to->rows[0] = *j->row, to->rows[0].section = 0;
    for (const sl_section *s = b->sections + j->row->section; s < b->sections + j->row[1].section;
         s++) {
        const size_t at = to->size.features;
        to->sections[to->size.sections++] = (sl_section){at, s->group};
        for (size_t i = 0; i < size_of(s); i += SL_LANES) {
            SL_AT(vuint, to->hashes + at + i) = SL_AT(vuint, b->hashes + s->start + i) << shift;
            SL_AT(vfloat, to->values + at + i) = SL_AT(vfloat, b->values + s->start + i);
        }
        to->size.features += size_of(s);
        for (const sl_factor_pair *p = j->factors->pairs, *end = p + j->factors->n_pairs; p < end;
             p++) {
            const sl_section *left =
                p->groups[!held] == s->group ? section_of(j, p->groups[held]) : NULL;
            if (left) add_products(j, left, s, p->rank, trains);
        }
    }
    for (const sl_factor_pair *p = j->factors->pairs, *end = p + j->factors->n_pairs; p < end;
         p++) {
        const sl_section *left = trains ? section_of(j, p->groups[held]) : NULL;
        if (left && !section_of(j, p->groups[!held])) /* no products, but its factors start */
            add_products(j, left, NULL, p->rank, true);
    }
    if (constant) {
        to->sections[to->size.sections++] = (sl_section){to->size.features, CONSTANT_GROUP};
        to->hashes[to->size.features] = SL_CONSTANT_HASH << shift;
        to->values[to->size.features++] = 1;
    }
    sl_batch_seal(to);
}

static size_t count_products(const job *j) {
    size_t n = 0;
    for (const sl_factor_pair *p = j->factors->pairs, *end = p + j->factors->n_pairs; p < end; p++)
        n += size_of(section_of(j, p->groups[0])) * size_of(section_of(j, p->groups[1])) * p->rank;
    return n;
}

SL_INLINE void prefetch(const job *j, size_t r) {
    const sl_table *t = &j->m->table;
    const size_t n_floats = t->slot_floats << j->factors->shift;
    for (size_t i = sl_row_start(j->batch, r); i < sl_row_start(j->batch, r + 1); i++) {
        const size_t slot = j->batch->hashes[i] << j->factors->shift & (t->n_slots - 1);
        for (size_t f = 0; f < n_floats && f < 64; f += 16)
            __builtin_prefetch(t->floats + slot * t->slot_floats + f);
    }
}

/* As in VW, the score is that of the first side, and the raw score that of the second. FTRL and
 * coin show what they would have predicted without a label. */
SL_INLINE sl_status process_row(job *j, const sl_crossing *linear, bool constant, bool trains,
                                size_t turn, sl_scores scores) {
    sl_status status = SL_OK;
    float unused;
    if (!trains || j->m->settings.rule != SL_GRADIENT) {
        linearise(j, constant, 0, false);
        status = sl_score(j->m, linear, &j->linear, &(size_t){0}, &scores);
        scores.shown = &unused;
    }
    const double t = j->m->state.t;
    for (size_t side = 0; trains && side < 2 && !status; side++) {
        j->m->state.t = t;
        linearise(j, constant, (turn + side) % 2, true);
        status = sl_learn(j->m, linear, &j->linear, &(size_t){0}, &scores);
        scores.clamped = scores.shown = &unused;
    }
    return status;
}

SL_KERNEL(sl_status, sl_process_factors,
          (sl_learner * m, bool learning, const sl_crossing *crossing, const sl_factors *factors,
           uint64_t first_turn, const sl_batch *batch, size_t *next, const sl_scores *scores),
          (m, learning, crossing, factors, first_turn, batch, next, scores)) {
    job j = {.m = m, .factors = factors, .batch = batch};
    sl_crossing linear = *crossing;
    linear.constant = false; /* its slot is shifted like the others, so linearise() adds it */
    sl_status status = SL_OK;
    for (size_t r = *next, work = 0; r < batch->size.rows && work < WORK_PER_CALL; *next = ++r) {
        if (r + 2 < batch->size.rows) prefetch(&j, r + 2);
        j.row = batch->rows + r;
        const size_t n_products = count_products(&j),
                     n = sl_row_start(batch, r + 1) - sl_row_start(batch, r) + 1 + n_products;
        j.linear.size = (sl_batch_size){0};
        if (n_products > crossing->max_features)
            status = SL_TOO_MANY_FEATURES;
        else if (n >= j.linear.capacity.features &&
                 !sl_batch_reserve(&j.linear, (sl_batch_size){1, SL_N_GROUPS + 1, n, 0}))
            status = SL_NO_MEMORY;
        const bool trains = learning && !isnan(j.row->label) && !j.row->held_out;
        const sl_scores own = {scores->raw + r, scores->clamped + r, scores->shown + r,
                               scores->n_features + r};
        if (status || (status = process_row(&j, &linear, crossing->constant, trains,
                                            first_turn + j.row->line, own)))
            break;
        work += *own.n_features;
        *own.n_features -= n_products;
    }
    sl_batch_free(&j.linear);
    return status;
}
