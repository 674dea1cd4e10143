#include "anomalies/anomalies.h"
#include "common/elementary.h"
#include "common/simd.h"
#include "features/row.h"
#include "io/spool.h"

enum { CELLS_PER_CALL = 1 << 18, STRIPE = 8 * SL_LANES /* sampled rows that fit in registers */ };

#define MOST_DISTANCE 1e30f
#define MOST_DIFFERENCE 30.f /* in a scale, as a multiple of the differences' geometric mean */
#define CONSTANT_SCALE 0.25f /* of a column whose numbers are all equal, in units of their size */

typedef struct {
    float values[SL_MOST_COLUMNS];
    uint32_t codes[SL_MOST_COLUMNS];
} row;

SL_INLINE void read_row(const sl_detector *d, const sl_batch *batch, size_t r, row *x) {
    memset(x->values, 0, d->n_columns * sizeof *x->values);
    memset(x->codes, 0, d->n_columns * sizeof *x->codes);
    for (size_t i = sl_row_start(batch, r); i < sl_row_start(batch, r + 1); i++) {
        const size_t c = batch->hashes[i] / 2;
        const float value = batch->values[i];
        if (c >= d->n_columns) continue;
        const bool is_name = batch->hashes[i] % 2;
        x->codes[c] = is_name ? SL_NUMBER + (uint32_t)value : SL_NUMBER;
        x->values[c] = is_name || value == SL_ZERO ? 0 : value;
    }
}

/* Names share the slots that gaps and numbers leave. */
SL_INLINE double *count_of(const sl_detector *d, size_t c, uint32_t code) {
    return d->counts[c] + (code <= SL_NUMBER ? code : 2 + code % (SL_CODE_SLOTS - 2));
}

/* 0 below 2, then 1 below 4, and so on. */
SL_INLINE int level_of(float count) {
    const int level = ((sl_float_bits){count}.bits >> 23) - 127;
    return level < 0 ? 0 : level < SL_LEVELS ? level : SL_LEVELS - 1;
}

/* Counts of the next level are "about as rare", so that equally common names cause no surprise. */
SL_INLINE float surprise(const sl_detector *d, size_t c, uint32_t code) {
    const double count = *count_of(d, c, code), total = d->state->weight;
    if (2 * count >= total) return 0;
    double mass = 1;
    for (int level = level_of(2 * count); level >= 0; level--) mass += d->columns[c].masses[level];
    return sl_max(sl_log((total + 1) / mass), 0);
}

SL_INLINE vfloat differences(const sl_column_sample *column, size_t s, float value) {
    return (vfloat)((vuint)(SL_AT(vfloat, column->values + s) - value) & INT32_MAX);
}

/* The distances from a cell to those of the sampled rows from s on. */
SL_INLINE vfloat cell_distances(const sl_column_sample *column, size_t s, float value,
                                uint32_t code) {
    const vfloat scaled = differences(column, s, value) * column->inverse_scale;
    return SL_SELECT(SL_AT(vuint, column->codes + s) == code, scaled, SL_SPLAT(vfloat, 1.f));
}

SL_INLINE void find_distances(const sl_detector *d, const row *x, float *distances) {
    for (size_t first = 0; first < d->state->n_sampled; first += STRIPE) {
        vfloat sums[STRIPE / SL_LANES] = {0};
        for (size_t c = 0; c < d->n_columns; c++) {
            const sl_column_sample *column = d->columns + c;
            if (x->codes[c] == SL_NUMBER && column->n_numbers == d->state->n_sampled) {
                SL_UNROLL for (int v = 0; v < STRIPE / SL_LANES; v++) sums[v] +=
                    differences(column, first + v * SL_LANES, x->values[c]) * column->inverse_scale;
            } else {
                SL_UNROLL for (int v = 0; v < STRIPE / SL_LANES; v++) sums[v] +=
                    cell_distances(column, first + v * SL_LANES, x->values[c], x->codes[c]);
            }
        }
        memcpy(distances + first, sums, sizeof sums);
    }
    for (size_t s = d->state->n_sampled; s < SL_SAMPLE_ROWS; s++) distances[s] = MOST_DISTANCE;
}

/* The group with the nearest row of all is left out, since that row may be this one itself. */
SL_INLINE float score_row(const sl_detector *d, const row *x, float *parts) {
    float distances[SL_SAMPLE_ROWS], nearest[SL_GROUPS], score = 0;
    find_distances(d, x, distances);
    for (int g = 0; g < SL_GROUPS; g += SL_LANES) {
        vfloat least = SL_SPLAT(vfloat, MOST_DISTANCE);
        SL_UNROLL for (int s = 0; s < SL_SAMPLE_ROWS; s += SL_GROUPS) {
            const vfloat some = SL_AT(vfloat, distances + s + g);
            least = SL_SELECT(some < least, some, least);
        }
        SL_AT(vfloat, nearest + g) = least;
    }
    const int n_groups = d->state->n_sampled < SL_GROUPS ? d->state->n_sampled : SL_GROUPS;
    float least = MOST_DISTANCE;
    for (int g = 0; g < n_groups; g++) score += nearest[g], least = sl_min(nearest[g], least);
    const float share = n_groups > 1 ? 1.f / (n_groups - 1) : 0;
    score = share ? (score - least) * share : 0;
    for (size_t c = 0; c < d->n_columns; c++) {
        const float part = surprise(d, c, x->codes[c]);
        score += part;
        if (parts) parts[c] = part;
    }
    bool has_left_out = false;
    for (int g = 0; parts && g < n_groups; g++) {
        if (nearest[g] == least && !has_left_out) {
            has_left_out = true;
            continue;
        }
        size_t s = g;
        while (distances[s] > nearest[g] && s + SL_GROUPS < d->state->n_sampled) s += SL_GROUPS;
        for (size_t c = 0; c < d->n_columns; c++) {
            const vfloat some =
                cell_distances(d->columns + c, s - s % SL_LANES, x->values[c], x->codes[c]);
            parts[c] += sl_min(some[s % SL_LANES], MOST_DISTANCE) * share;
        }
    }
    return score;
}

/* Pairs each sampled number with one from the other half. The geometric mean of their differences,
 * which is close to the mean of their bits, keeps a wild number from flattening its column. */
static void find_scale(sl_column_sample *column, size_t n_sampled) {
    float numbers[SL_SAMPLE_ROWS], gaps[SL_SAMPLE_ROWS / 2] = {0}, size = 1;
    size_t n_numbers = 0;
    for (size_t s = 0; s < n_sampled; s++) {
        numbers[n_numbers] = column->values[s];
        n_numbers += column->codes[s] == SL_NUMBER;
    }
    int64_t bits = 0, count = 0;
    for (size_t s = 0; s < n_numbers - n_numbers / 2; s++) {
        gaps[s] = fabsf(numbers[s] - numbers[s + n_numbers / 2]);
        bits += (sl_float_bits){gaps[s]}.bits, count += gaps[s] > 0;
    }
    if (!count) {
        for (size_t s = 0; s < n_sampled; s++) size = sl_max(fabsf(column->values[s]), size);
        column->inverse_scale = 1 / (CONSTANT_SCALE * size);
        return;
    }
    const vfloat most =
        SL_SPLAT(vfloat, MOST_DIFFERENCE * (sl_float_bits){.bits = bits / count}.value);
    sl_sum sum = {0};
    for (size_t s = 0; s < SL_SAMPLE_ROWS / 2; s += SL_LANES) {
        const vfloat some = SL_AT(vfloat, gaps + s);
        sl_sum_add(&sum, s, SL_SELECT(some < most, some, most));
    }
    column->inverse_scale = sl_min(count / sl_sum_total(&sum), MOST_DISTANCE);
}

/* Reservoir sampling, in which the chance of a row stops falling after about a half-life. */
SL_INLINE void sample_row(const sl_detector *d, const row *x, double weight) {
    sl_detector_state *state = d->state;
    const double most = d->half_life / M_LN2, total = state->sampled_weight + weight;
    state->sampled_weight = total < most ? total : most;
    const uint64_t bits = sl_random(d->seed, state->n_rows++);
    size_t s = bits % SL_SAMPLE_ROWS;
    const bool is_full = state->n_sampled == SL_SAMPLE_ROWS;
    if (!is_full)
        s = state->n_sampled++;
    else if ((bits >> 11) * 0x1p-53 * state->sampled_weight >= SL_SAMPLE_ROWS * weight)
        return;
    for (size_t c = 0; c < d->n_columns; c++) {
        sl_column_sample *column = d->columns + c;
        column->n_numbers += (x->codes[c] == SL_NUMBER) - (column->codes[s] == SL_NUMBER);
        column->values[s] = x->values[c], column->codes[s] = x->codes[c];
    }
    if (++state->n_changed <= state->n_sampled / 16) return;
    state->n_changed = 0;
    for (size_t c = 0; c < d->n_columns; c++) find_scale(d->columns + c, state->n_sampled);
}

static void scale_counts(const sl_detector *d, size_t c, double factor) {
    memset(d->columns[c].masses, 0, sizeof d->columns[c].masses);
    for (double *count = d->counts[c]; count < d->counts[c] + SL_CODE_SLOTS; count++) {
        if (!*count) continue;
        *count = *count * factor > 1e-30 ? *count * factor : 0;
        d->columns[c].masses[level_of(*count)] += *count;
    }
}

/* Counts are halved each time that a half-life has been added to them. */
SL_INLINE void count_cells(const sl_detector *d, const row *x, double weight) {
    for (size_t c = 0; c < d->n_columns; c++) {
        double *count = count_of(d, c, x->codes[c]), *masses = d->columns[c].masses;
        masses[level_of(*count)] -= *count;
        *count += weight;
        masses[level_of(*count)] += *count;
    }
    if ((d->state->weight += weight) < 2 * d->half_life) return;
    for (size_t c = 0; c < d->n_columns; c++) scale_counts(d, c, d->half_life / d->state->weight);
    d->state->weight = d->half_life;
}

SL_INLINE size_t bin_of(float score) {
    const int64_t bin =
        ((int64_t)(sl_float_bits){score}.bits - SL_LEAST_SCORE_BITS) >> SL_SCORE_SHIFT;
    return bin < 0 ? 0 : bin < SL_SCORE_BINS ? bin : SL_SCORE_BINS - 1;
}

SL_INLINE float share_above(const sl_detector_state *state, float score) {
    double sums[8] = {0}, total = 1; /* several, so that the additions overlap */
    size_t bin = bin_of(score);
    for (; bin % 8; bin++) total += state->scores[bin];
    for (; bin < SL_SCORE_BINS; bin += 8)
        for (int k = 0; k < 8; k++) sums[k] += state->scores[bin + k];
    for (int k = 0; k < 8; k++) total += sums[k];
    return total / (state->scored_weight + 1);
}

SL_INLINE void count_score(const sl_detector *d, float score, double weight) {
    sl_detector_state *state = d->state;
    state->scores[bin_of(score)] += weight;
    if ((state->scored_weight += weight) < 2 * d->half_life) return;
    const double factor = d->half_life / state->scored_weight;
    for (double *count = state->scores; count < state->scores + SL_SCORE_BINS; count++)
        *count = *count * factor > 1e-30 ? *count * factor : 0;
    state->scored_weight = d->half_life;
}

SL_KERNEL(void, sl_detect_rows,
          (const sl_detector *d, unsigned actions, const sl_batch *batch, size_t *next,
           const sl_anomaly_results *results),
          (d, actions, batch, next, results)) {
    row x;
    for (size_t work = 0; *next < batch->size.rows && work < CELLS_PER_CALL; ++*next) {
        const size_t r = *next;
        const double weight = batch->rows[r].weight;
        read_row(d, batch, r, &x);
        work += d->n_columns + 1;
        if (results->scores) {
            float *parts = results->parts ? results->parts + r * d->n_columns : NULL;
            if (!(actions & SL_HAS_SCORES)) results->scores[r] = score_row(d, &x, parts);
            const float score = results->scores[r];
            if (results->shares) results->shares[r] = share_above(d->state, score);
            /* The first rows of a stream are strange only because so little is known. */
            const bool is_early = actions & SL_LEARN_ROWS && d->state->n_sampled < SL_GROUPS;
            if (actions & SL_COUNT_SCORES && !is_early) count_score(d, score, weight);
        }
        if (actions & SL_LEARN_ROWS && weight > 0) {
            sample_row(d, &x, weight);
            count_cells(d, &x, weight);
        }
    }
}

SL_KERNEL(void, sl_start_column, (const sl_detector *d, size_t column), (d, column)) {
    const double weight = d->state->weight;
    d->counts[column][SL_GAP] = d->columns[column].masses[level_of(weight)] = weight;
}
