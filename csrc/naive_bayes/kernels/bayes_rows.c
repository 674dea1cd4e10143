/* Learning and scoring one row. Below, c is a feature's count in a class, T the class's total,
 * V the number of features seen, and a is alpha. Features never seen are left out. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "naive_bayes/bayes.h"

#define MAX_GAIN 0x1p200
#define MIN_VARIANCE 1e-300
#define NEGLIGIBLE -100 /* as a logarithm beside 0 */
#define MIN_TERM -1e290 /* so that no sum of terms is infinite */

enum { CENTRE, CURVATURE, PEAK }; /* log density = peak + curvature * (x - centre)^2 */
enum { CHUNK = 512 };             /* logarithms taken at a time */

SL_INLINE double at_least(double x, double least) { return x > least ? x : least; }

/* ln x = n ln 2 + 2 atanh(s), for a positive normal x; it has no branch, so it is vectorised. */
SL_INLINE double logarithm(double x) {
    union {
        double value;
        uint64_t bits;
    } m = {x}, n;
    const uint64_t exponent = (m.bits + (0x3ff0000000000000 - 0x3fe6a09e667f3bcd)) >> 52;
    m.bits -= (exponent - 1023) << 52;
    n.bits = 0x4330000000000000 | exponent;
    const double s = (m.value - 1) / (m.value + 1), z = s * s, zz = z * z;
    const double even = 2. / 3 + zz * (2. / 7 + zz * (2. / 11 + zz * (2. / 15)));
    const double odd = 2. / 5 + zz * (2. / 9 + zz * (2. / 13 + zz * (2. / 17)));
    return (n.value - (0x1p52 + 1023)) * M_LN2 + s * (2 + z * (even + z * odd));
}

/* e^x = 2^n e^r with |r| <= ln(2) / 2, where that is a normal number; vectorised likewise. */
SL_INLINE double exponential(double x) {
    union {
        double value;
        uint64_t bits;
    } n = {x * M_LOG2E + (0x1.8p52 + 1023)}; /* whose low bits are then the biased exponent */
    const double r = x - (n.value - (0x1.8p52 + 1023)) * M_LN2;
    double series = 1;
#pragma GCC unroll 12
    for (int i = 12; i > 0; i--) series = 1 + r * (1. / i) * series;
    n.bits <<= 52;
    return series * n.value;
}

typedef struct {
    double centre, curvature, peak;
} parabola;

SL_INLINE double log_density(parabola p, double x) {
    return at_least(p.peak + p.curvature * (x - p.centre) * (x - p.centre), MIN_TERM);
}

/* A class's log density, given the moments of all classes. A constant feature has none. */
SL_INLINE parabola gaussian(const sl_bayes *m, sl_moments own, sl_moments all) {
    const double pooled_variance = all.squares / all.weight;
    const double smoothed = own.squares / own.weight + m->var_smoothing * pooled_variance;
    /* A class with zero variance uses the pooled variance, divided by one plus its row count. */
    const double borrowed = pooled_variance / (1 + own.weight / m->gain);
    const double variance = at_least(own.squares > 0 ? smoothed : borrowed, MIN_VARIANCE);
    const double half = all.squares > 0 ? -0.5 : 0;
    return (parabola){own.weight > 0 ? own.mean : all.mean, half / variance,
                      half * logarithm(variance)};
}

/* A bag does not store zeros, so this adds a zero for each of the class's rows that lacks the
 * feature. */
SL_INLINE sl_moments with_zeros(const sl_bayes *m, const sl_bag *bag, size_t place, size_t k) {
    const sl_moments rest = sl_moments_at(bag->cells + place * sl_bag_stride(m, bag) + k, m->width);
    return sl_moments_join(rest, (sl_moments){at_least(bag->totals[k] - rest.weight, 0), 0, 0});
}

/* Adds a feature's log density at x, less `zeros` times that at zero. */
static void add_gaussian(const sl_bayes *m, const sl_bag *bag, size_t place, double x, double zeros,
                         double *scores) {
    sl_moments all = {0};
    for (size_t k = 0; k < m->width; k++) all = sl_moments_join(all, with_zeros(m, bag, place, k));
    for (size_t k = 0; k < m->width; k++) {
        const parabola p = gaussian(m, with_zeros(m, bag, place, k), all);
        scores[k] += log_density(p, x) - zeros * log_density(p, 0);
    }
}

typedef struct {
    uint32_t key;
    float value;
} feature;

static int by_key(const void *a, const void *b) {
    const uint32_t x = ((const feature *)a)->key, y = ((const feature *)b)->key;
    return (x > y) - (x < y);
}

SL_INLINE bool counts_rows(const sl_bag *bag) {
    return bag->likelihood == SL_GAUSSIAN || bag->likelihood == SL_BERNOULLI;
}

/* Lists the row's features in bag b. For Gaussian and Bernoulli bags, duplicates are summed. */
SL_INLINE size_t listed(const sl_bayes *m, const sl_bayes_row *row, size_t b, feature *list) {
    const sl_bag bag = m->bags[b];
    size_t n = 0, distinct = 0;
    for (size_t i = row->ranges[b].start, end = row->ranges[b].end; i < end; i++) {
        list[n] = (feature){row->hashes[i] & m->mask, row->values[i]};
        n += !sl_bag_lacks(&bag, row->hashes[i]);
    }
    if (!counts_rows(&bag) || (!bag.repeats && m->mask == UINT32_MAX)) return n;
    size_t sorted = 1;
    while (sorted < n && list[sorted - 1].key < list[sorted].key) sorted++;
    if (sorted >= n) return n;
    qsort(list, n, sizeof *list, by_key);
    for (size_t i = 0; i < n; i++)
        if (distinct && list[distinct - 1].key == list[i].key)
            list[distinct - 1].value += list[i].value;
        else
            list[distinct++] = list[i];
    return distinct;
}

/* Returns room for the features of any one bag: `small` if CHUNK items are enough, and otherwise
 * memory that the caller must free. */
SL_INLINE feature *new_list(const sl_bayes *m, const sl_bayes_row *row, feature *small) {
    size_t most = 0;
    for (const sl_range *range = row->ranges; range < row->ranges + m->n_bags; range++)
        most = range->end - range->start > most ? range->end - range->start : most;
    return most <= CHUNK ? small : malloc(most * sizeof *small);
}

SL_KERNEL(size_t, sl_bayes_check, (const sl_bayes *m, const sl_bayes_row *row), (m, row)) {
    int64_t any = 0;
    for (size_t j = 0; j < m->n_numbers; j++) any |= fabs(row->numbers[j]) > SL_BAYES_MAX_NUMBER;
    for (size_t j = 0; any; j++)
        if (fabs(row->numbers[j]) > SL_BAYES_MAX_NUMBER) return 1 + j;
    for (size_t b = 0; b < m->n_bags; b++) {
        if (counts_rows(&m->bags[b])) continue;
        for (size_t i = row->ranges[b].start; i < row->ranges[b].end; i++)
            any |= row->values[i] < 0;
        if (any) return 1 + m->n_numbers + b;
    }
    return 0;
}

enum { OUTLIER_RATIO = 900, FEWEST_ROWS = 20 };

/* Whether the value alone would make the variance hundreds of times larger. */
SL_INLINE bool is_outlier(sl_moments s, double weight, double x) {
    return (weight * (x - s.mean) * (x - s.mean) > OUTLIER_RATIO * s.squares) & (s.squares > 0) &
           (s.weight >= FEWEST_ROWS * weight);
}

/* An outlier counts as if it lay 30 deviations out, or nearer if that would more than double the
 * variance. So one bad cell cannot flatten a column, and yet a lasting change is followed. */
static void learn_outlier(double *at, size_t step, double weight, double x) {
    const sl_moments s = sl_moments_at(at, step);
    const double reach = sqrt(s.squares / at_least(s.weight / OUTLIER_RATIO, weight));
    const sl_moments one = {weight, s.mean + copysign(reach, x - s.mean), 0};
    sl_moments_put(at, step, sl_moments_join(s, one));
}

SL_INLINE void learn_numbers(sl_bayes *m, const double *numbers, size_t label, double weight) {
    const size_t stride = m->stride, count = m->n_numbers;
    double *moments = m->moments + label * SL_N_MOMENTS * stride;
    int64_t *binary = m->binary, has_outlier = 0;
#pragma omp simd reduction(| : has_outlier)
    for (size_t j = 0; j < count; j++) {
        const sl_moments s = sl_moments_at(moments + j, stride);
        const double x = numbers[j] == numbers[j] ? numbers[j] : 0;
        const int64_t waits = is_outlier(s, weight, numbers[j]);
        const double counted = ((numbers[j] == numbers[j]) & !waits) ? weight : 0;
        sl_moments_put(moments + j, stride, sl_moments_join(s, (sl_moments){counted, x, 0}));
        binary[j] &= (x == 0) | (x == 1);
        has_outlier |= waits;
    }
    /* A value that has just been counted is no outlier, so these are the ones that waited. */
    for (size_t j = 0; has_outlier && j < count; j++)
        if (is_outlier(sl_moments_at(moments + j, stride), weight, numbers[j]))
            learn_outlier(moments + j, stride, weight, numbers[j]);
}

SL_INLINE void learn_bag(sl_bayes *m, sl_bag *bag, const feature *list, size_t n, size_t label,
                         double weight) {
    double total = 0;
    for (size_t i = 0; i < n; i++) __builtin_prefetch(bag->index + sl_bag_home(bag, list[i].key));
    for (const feature *f = list; f < list + n; f++) {
        double *cell = sl_bag_cells(m, bag, f->key) + label;
        if (bag->likelihood == SL_GAUSSIAN &&
            is_outlier(sl_moments_at(cell, m->width), weight, f->value)) {
            learn_outlier(cell, m->width, weight, f->value);
        } else if (bag->likelihood == SL_GAUSSIAN) {
            const sl_moments one = {weight, f->value, 0};
            sl_moments_put(cell, m->width, sl_moments_join(sl_moments_at(cell, m->width), one));
        } else {
            *cell += weight * (bag->likelihood == SL_BERNOULLI ? f->value > 0 : f->value);
        }
        total += f->value;
    }
    bag->totals[label] += weight * (counts_rows(bag) ? n || !bag->optional : total);
}

SL_KERNEL(bool, sl_bayes_learn,
          (sl_bayes * m, const sl_bayes_row *row, size_t label, double weight),
          (m, row, label, weight)) {
    if (!(weight > 0)) return true;
    for (size_t b = 0; b < m->n_bags; b++) {
        sl_bag *bag = &m->bags[b];
        const size_t more = row->ranges[b].end - row->ranges[b].start;
        if (bag->size + more > bag->capacity && !sl_bag_reserve(m, bag, more)) return false;
    }
    feature small[CHUNK], *list = new_list(m, row, small);
    if (!list) return false;
    m->gain *= m->growth;
    if (m->gain > MAX_GAIN) sl_bayes_rescale(m);
    weight *= m->gain;
    m->weights[label] += weight;
    learn_numbers(m, row->numbers, label, weight);
    for (size_t b = 0; b < m->n_bags; b++)
        learn_bag(m, &m->bags[b], list, listed(m, row, b, list), label, weight);
    if (list != small) free(list);
    return true;
}

static void prepare_numbers(sl_bayes *m, size_t first) {
    const size_t stride = m->stride, step = SL_N_MOMENTS * stride;
    const double alpha = m->alpha * m->gain;
    double all[SL_N_MOMENTS * SL_BAYES_LANES] = {0};
    for (size_t k = 0; k < m->width; k++)
#pragma omp simd
        for (size_t j = 0; j < SL_BAYES_LANES; j++) {
            const sl_moments own = sl_moments_at(m->moments + k * step + first + j, stride);
            sl_moments_put(all + j, SL_BAYES_LANES,
                           sl_moments_join(sl_moments_at(all + j, SL_BAYES_LANES), own));
        }
    for (size_t k = 0; k < m->width; k++) {
        const double *moments = m->moments + k * step + first;
        double *to = m->parabolas + k * step + first;
        for (size_t j = 0; j < SL_BAYES_LANES; j++) {
            const sl_moments own = sl_moments_at(moments + j, stride);
            const sl_moments whole = sl_moments_at(all + j, SL_BAYES_LANES);
            parabola p = gaussian(m, own, whole);
            /* A binary column gets the parabola through its log probabilities at 0 and 1. */
            if (m->binary[first + j] && whole.squares > 0) {
                const double ones = own.weight * own.mean + alpha;
                const double zeros = own.weight * at_least(1 - own.mean, 0) + alpha;
                p = (parabola){0, logarithm(ones / zeros), logarithm(zeros / (ones + zeros))};
            }
            to[CENTRE * stride + j] = p.centre;
            to[PEAK * stride + j] = p.peak;
            to[CURVATURE * stride + j] = p.curvature;
        }
    }
}

SL_INLINE double sum_of(const double *values, size_t n) {
    double sum = 0;
    for (size_t i = 0; i < n; i++) sum += values[i];
    return sum;
}

/* The terms are the log probability of a row of zeros, for Gaussian and Bernoulli bags, and
 * otherwise the logarithm of the denominator of each feature's share. */
static void prepare_bag(const sl_bayes *m, sl_bag *bag) {
    const size_t width = m->width;
    const double alpha = m->alpha * m->gain, all = sum_of(bag->totals, width);
    double *terms = memset(bag->terms, 0, width * sizeof *terms);
    if (bag->likelihood == SL_GAUSSIAN) {
        for (size_t i = 0; i < bag->size; i++) add_gaussian(m, bag, i, 0, 0, terms);
    } else if (bag->likelihood == SL_BERNOULLI) { /* 1 - p = (T - c + a) / (T + 2a) */
        for (size_t i = 0; i < bag->size; i++)
            for (size_t k = 0; k < width; k++) {
                const double zeros = at_least(bag->totals[k] - bag->cells[i * width + k], 0);
                terms[k] += logarithm((zeros + alpha) / (bag->totals[k] + 2 * alpha));
            }
    } else if (bag->size) {
        for (size_t k = 0; k < width; k++) {
            const double own = bag->totals[k];
            terms[k] =
                logarithm((bag->likelihood == SL_COMPLEMENT ? all - own : own) + alpha * bag->size);
        }
    }
}

SL_KERNEL(void, sl_bayes_prepare, (sl_bayes * m), (m)) {
    for (size_t k = 0; k < m->width; k++)
        m->log_prior[k] =
            m->weights[k] > 0 ? log((m->prior ? m->prior : m->weights)[k]) : -INFINITY;
    for (size_t first = 0; first < m->n_numbers; first += SL_BAYES_LANES) prepare_numbers(m, first);
    for (size_t b = 0; b < m->n_bags; b++) prepare_bag(m, &m->bags[b]);
}

/* Sums in a fixed number of lanes, so that every target rounds alike. */
SL_INLINE void score_numbers(const sl_bayes *m, const double *numbers, double *scores) {
    const size_t stride = m->stride;
    for (size_t first = 0; first < m->n_numbers; first += CHUNK) {
        double x[CHUNK];
        size_t count = m->n_numbers - first < CHUNK ? m->n_numbers - first : CHUNK;
        for (size_t j = 0; j < count; j++) {
            const double given = numbers[first + j];
            x[j] = (m->binary[first + j] & (given == given)) ? given > 0 : given;
        }
        while (count % SL_BAYES_LANES) x[count++] = NAN;
        for (size_t k = 0; k < m->width; k++) {
            const double *at = m->parabolas + k * SL_N_MOMENTS * stride + first;
            double sums[SL_BAYES_LANES] = {0};
            for (size_t i = 0; i < count; i += SL_BAYES_LANES)
#pragma omp simd
                for (size_t j = i; j < i + SL_BAYES_LANES; j++) {
                    const parabola p = {at[CENTRE * stride + j], at[CURVATURE * stride + j],
                                        at[PEAK * stride + j]};
                    const double term = log_density(p, x[j]);
                    sums[j - i] += x[j] == x[j] ? term : 0;
                }
            scores[k] += sum_of(sums, SL_BAYES_LANES);
        }
    }
}

/* Each feature adds its value times the logarithm of:
 *     multinomial  (c + a) / (T + aV)
 *     complement   the inverse of that, for all the other classes together (Rennie et al. 2003)
 *     Bernoulli    (c + a) / (T - c + a), its odds */
SL_INLINE void score_counts(const sl_bayes *m, const sl_bag *bag, const feature *list, size_t n,
                            const size_t width, double *restrict scores) {
    const size_t most = width < CHUNK ? CHUNK / width : 1;
    const double alpha = m->alpha * m->gain, sign = bag->likelihood == SL_COMPLEMENT ? -1 : 1;
    double logs[most * width], total = 0;
    for (size_t count; n; list += count, n -= count) {
        count = n < most ? n : most;
        for (size_t i = 0; i < count; i++) {
            const double *c = bag->cells + list[i].key * width;
            double *to = logs + i * width;
            if (bag->likelihood == SL_MULTINOMIAL) {
                for (size_t k = 0; k < width; k++) to[k] = c[k] + alpha;
            } else if (bag->likelihood == SL_BERNOULLI) {
                for (size_t k = 0; k < width; k++)
                    to[k] = (c[k] + alpha) / (at_least(bag->totals[k] - c[k], 0) + alpha);
            } else {
                const double all = sum_of(c, width);
                for (size_t k = 0; k < width; k++) to[k] = all - c[k] + alpha;
            }
        }
        for (size_t i = 0; i < count * width; i++) logs[i] = logarithm(logs[i]);
        for (size_t i = 0; i < count; i++) {
            const double x = counts_rows(bag) ? list[i].value > 0 : sign * list[i].value;
            for (size_t k = 0; k < width; k++) scores[k] += x * logs[i * width + k];
            total += x;
        }
    }
    for (size_t k = 0; k < width && !counts_rows(bag); k++) scores[k] -= total * bag->terms[k];
}

SL_INLINE void score_bag(const sl_bayes *m, const sl_bag *bag, feature *list, size_t n,
                         bool adds_zeros, double *scores) {
    if (!bag->size || (!n && bag->optional)) return;
    size_t known = 0;
    for (size_t i = 0; i < n; i++) { /* from here on, a key is the feature's place */
        const uint32_t place = sl_bag_find(bag, list[i].key)->place;
        __builtin_prefetch(bag->cells + (place - (place != 0)) * m->width);
        list[known] = (feature){place - 1, list[i].value};
        known += place != 0;
    }
    for (size_t k = 0; k < m->width && adds_zeros; k++) scores[k] += bag->terms[k];
    if (bag->likelihood == SL_GAUSSIAN)
        for (size_t i = 0; i < known; i++)
            add_gaussian(m, bag, list[i].key, list[i].value, 1, scores);
    else if (m->width == 2) /* as a constant, it unrolls the loops */
        score_counts(m, bag, list, known, 2, scores);
    else
        score_counts(m, bag, list, known, m->width, scores);
}

SL_KERNEL(void, sl_bayes_term,
          (const sl_bayes *m, size_t part, uint32_t hash, double x, double *scores),
          (m, part, hash, x, scores)) {
    if (part >= m->n_numbers) {
        const sl_bag *bag = &m->bags[part - m->n_numbers];
        score_bag(m, bag, &(feature){hash & m->mask, x}, !sl_bag_lacks(bag, hash), false, scores);
        return;
    }
    for (size_t k = 0, stride = m->stride; k < m->width; k++) {
        const double *at = m->parabolas + k * SL_N_MOMENTS * stride + part;
        const parabola p = {at[CENTRE * stride], at[CURVATURE * stride], at[PEAK * stride]};
        scores[k] += log_density(p, m->binary[part] ? x > 0 : x);
    }
}

SL_KERNEL(bool, sl_bayes_score, (const sl_bayes *m, const sl_bayes_row *row, double *scores),
          (m, row, scores)) {
    feature small[CHUNK], *list = new_list(m, row, small);
    if (!list) return false;
    memcpy(scores, m->log_prior, m->width * sizeof *scores);
    score_numbers(m, row->numbers, scores);
    for (size_t b = 0; b < m->n_bags; b++)
        score_bag(m, &m->bags[b], list, listed(m, row, b, list), counts_rows(&m->bags[b]), scores);
    if (list != small) free(list);
    double top = -INFINITY;
    for (size_t k = 0; k < m->width; k++) top = at_least(scores[k], top);
    /* Before any class has been seen, all scores are equal. */
    if (top == -INFINITY) {
        top = 0;
        memset(scores, 0, m->width * sizeof *scores);
    }
    for (size_t k = 0; k < m->width; k++) scores[k] -= top;
    return true;
}

/* Many rows at a time, since one row's logarithm would have to wait for its exponentials. */
SL_KERNEL(void, sl_bayes_normalise, (double *scores, size_t n, size_t width), (scores, n, width)) {
    for (size_t count; n; scores += count * width, n -= count) {
        double sums[CHUNK];
        count = n < CHUNK ? n : CHUNK;
        memset(sums, 0, count * sizeof *sums);
        for (size_t k = 0; k < width; k++)
            for (size_t r = 0; r < count; r++)
                sums[r] += exponential(at_least(scores[r * width + k], NEGLIGIBLE));
        for (size_t r = 0; r < count; r++) sums[r] = logarithm(sums[r]);
        for (size_t r = 0; r < count; r++)
            for (size_t k = 0; k < width; k++) scores[r * width + k] -= sums[r];
    }
}
