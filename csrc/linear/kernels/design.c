#include <math.h>
#include <stdlib.h>

#include "linear/exact.h"
#include "linear/kernels/expand.h"

enum { HEAD_WORDS = sizeof(sl_record) / 4 };

typedef struct {
    sl_packer *packer;
    uint32_t *ones, *others;
    float *values;
    size_t n_ones, n_others;
    bool overflows;
} draft;

static void add_features(void *context, block *b) {
    draft *d = context;
    sl_packer *p = d->packer;
    size_t n_ones = d->n_ones, n_others = d->n_others;
    for (size_t i = 0, n = b->n; i < n; i++) {
        uint32_t *known = p->column_of + b->slots[i];
        if (!*known) p->slot_of[p->n_columns] = b->slots[i], *known = ++p->n_columns;
        const float value = d->values[n_others] = b->values[i];
        d->ones[n_ones] = d->others[n_others] = *known - 1;
        n_ones += value == 1, n_others += value != 1;
    }
    for (size_t i = d->n_others; i < n_others; i++)
        d->overflows |= !isfinite(d->values[i] * d->values[i]);
    d->n_ones = n_ones, d->n_others = n_others;
}

SL_KERNEL(sl_status, sl_pack_page,
          (sl_packer * p, const sl_crossing *crossing, const sl_batch *batch, size_t *next),
          (p, crossing, batch, next)) {
    draft d;
    block rest;
    left_out unlisted;
    expander e = {batch, crossing, {p->mask, 0}, .drain = add_features, .context = &d};
    for (; *next < batch->size.rows && p->n_words < SL_PAGE_WORDS; ++*next) {
        const size_t r = *next;
        const sl_row *row = batch->rows + r;
        if (isnan(row->label) || !(row->weight > 0)) continue;
        const size_t start = sl_row_start(batch, r), end = sl_row_start(batch, r + 1);
        for (size_t i = end; i < 2 * end - start && i < batch->size.features; i++)
            __builtin_prefetch(p->column_of + (batch->hashes[i] & p->mask));
        const double crosses = crossing->terms_length ? count_crosses(&e, r) : 0;
        if (end - start + crosses > SL_MAX_RECORD_FEATURES) return SL_TOO_MANY_FEATURES;
        const size_t most = end - start + (size_t)crosses + 2;
        const size_t needed = SL_PAGE_WORDS + HEAD_WORDS + 3 * most;
        if (needed > p->capacity) {
            uint32_t *grown = realloc(p->words, 4 * needed);
            if (!grown) return SL_NO_MEMORY;
            p->words = grown, p->capacity = needed;
        }
        uint32_t *head = p->words + p->n_words, *ones = head + HEAD_WORDS;
        d = (draft){p, ones, ones + most, .values = (float *)ones + 2 * most};
        expand(&e, r, &rest, &unlisted);
        add_features(&d, &rest);
        if (d.overflows) return SL_OVERFLOW;
        const sl_record record = {row->label,    row->weight, row->base,
                                  row->held_out, d.n_ones,    d.n_others};
        memcpy(head, &record, sizeof record);
        memmove(ones + d.n_ones, d.others, 4 * d.n_others);
        memmove(ones + d.n_ones + d.n_others, d.values, 4 * d.n_others);
        p->n_words += HEAD_WORDS + d.n_ones + 2 * d.n_others, p->n_rows++;
    }
    return SL_OK;
}

typedef struct {
    const sl_record *head;
    const uint32_t *ones, *others;
    const float *values;
    size_t n_ones, n_others;
} record;

SL_INLINE record record_at(const uint32_t *words) {
    const sl_record *head = (const sl_record *)words;
    const uint32_t *ones = words + HEAD_WORDS, *others = ones + head->n_ones;
    const float *values = (const float *)others + head->n_others;
    return (record){head, ones, others, values, head->n_ones, head->n_others};
}

SL_INLINE double score(record r, const double *w) {
    double even = r.head->base, odd = 0;
    size_t i;
    for (i = 0; i + 1 < r.n_ones; i += 2) even += w[r.ones[i]], odd += w[r.ones[i + 1]];
    if (i < r.n_ones) even += w[r.ones[i]];
    for (i = 0; i + 1 < r.n_others; i += 2)
        even += w[r.others[i]] * r.values[i], odd += w[r.others[i + 1]] * r.values[i + 1];
    if (i < r.n_others) even += w[r.others[i]] * r.values[i];
    return even + odd;
}

/* to += factor x, or factor x^2. */
SL_INLINE void spread(record r, double factor, bool squared, double *to) {
#pragma GCC unroll 4
    for (size_t i = 0; i < r.n_ones; i++) to[r.ones[i]] += factor;
#pragma GCC unroll 4
    for (size_t i = 0; i < r.n_others; i++)
        to[r.others[i]] += factor * r.values[i] * (squared ? r.values[i] : 1);
}

static void add_outer_product(record r, double factor, size_t n, size_t stride, double *restrict x,
                              double *restrict hessian) {
    spread(r, 1, false, x);
    for (size_t j = n; j--;) {
        if (!x[j]) continue;
        const double scaled = factor * x[j];
        for (size_t k = 0; k <= j; k++) hessian[j * stride + k] += scaled * x[k];
        x[j] = 0;
    }
}

typedef struct {
    double loss, slope, curvature;
} derivatives;

SL_INLINE derivatives differentiate(const sl_problem *problem, size_t output, double p, double y) {
    const size_t positive = problem->n_outputs == 1 ? 1 : output;
    if (problem->softmax) { /* p is the log of the probability */
        const double chance = exp(p);
        return (derivatives){y == positive ? -p : 0, chance - (y == positive),
                             chance * (1 - chance)};
    }
    if (problem->loss == SL_LOGISTIC) {
        const double share = problem->n_classes ? y == positive : (y + 1) / 2;
        const double e = exp(-fabs(p)), lesser = e / (1 + e);
        const double step = (p > 0) - share; /* the slope far from 0 */
        return (derivatives){log(1 + e) + step * p, step + (1 - 2 * (p > 0)) * lesser,
                             lesser * (1 - lesser)};
    }
    if (problem->loss == SL_POISSON) {
        const double mean = exp(p);
        return (derivatives){(y > 0 ? y * (log(y) - p) : 0) + mean - y, mean - y, mean};
    }
    return (derivatives){(p - y) * (p - y) / 2, p - y, 1};
}

static void log_softmax(double *scores, size_t n) {
    double top = scores[0], sum = 0;
    for (size_t c = 1; c < n; c++) top = scores[c] > top ? scores[c] : top;
    for (size_t c = 0; c < n; c++) sum += exp(scores[c] -= top);
    const double log_sum = log(sum);
    for (size_t c = 0; c < n; c++) scores[c] -= log_sum;
}

SL_KERNEL(void, sl_sum_page,
          (const sl_problem *problem, const uint32_t *words, size_t n_words, sl_sums *sums),
          (problem, words, n_words, sums)) {
    const size_t width = problem->n_columns, n_outputs = problem->n_outputs,
                 n_weights = width * n_outputs;
    record rows[SL_STAGE_ROWS];
    double *scores = sums->scores, slopes[SL_STAGE_ROWS], loss[2] = {0}, weight[2] = {0};
    for (const uint32_t *end = words + n_words; words < end;) {
        size_t n = 0;
        for (; n < SL_STAGE_ROWS && words < end; n++) {
            rows[n] = record_at(words);
            for (size_t c = 0; c < n_outputs; c++)
                scores[n * n_outputs + c] = score(rows[n], problem->weights + c * width);
            if (problem->softmax) log_softmax(scores + n * n_outputs, n_outputs);
            words = rows[n].others + 2 * rows[n].n_others;
        }
        for (size_t c = 0, first = 0; c < n_outputs; c++, first += width) {
            for (size_t i = 0; i < n; i++) {
                const sl_record *head = rows[i].head;
                const derivatives d =
                    differentiate(problem, c, scores[i * n_outputs + c], head->label);
                const bool is_held = head->fold == problem->held;
                double h = head->weight;
                if (problem->importance) h *= problem->importance[(size_t)head->label];
                loss[is_held] += h * d.loss, weight[is_held] += c ? 0 : h;
                slopes[i] = is_held ? 0 : h * d.slope;
                if (sums->diagonal && !is_held)
                    spread(rows[i], h * d.curvature, true, sums->diagonal + first);
                if (sums->hessian && !is_held)
                    add_outer_product(rows[i], h * d.curvature, width, n_weights, sums->row,
                                      sums->hessian + first * (n_weights + 1));
            }
            for (size_t i = 0; i < n; i++)
                spread(rows[i], slopes[i], false, sums->gradient + first);
        }
    }
    for (int k = 0; k < 2; k++) sums->loss[k] += loss[k], sums->weight[k] += weight[k];
}
