/* Anomaly scores from nearest neighbours in small samples (Pang, Ting and Albrecht 2015).
 *
 * A random sample of rows is divided into groups. A row's score is its mean distance to the nearest
 * row of each group, plus the surprise of its rare names and gaps. So it is a sum over columns:
 *
 *     two numbers     differ by |x - y| / the mean difference of two unequal numbers in the sample
 *     any other pair  differs by 1, unless they are the same name or both are gaps
 *     a surprise      is -ln of the share of rows whose cell is about as rare, or rarer
 *
 * Rows come from an encoder that is `whole_cells`; see features/row.h. Saved models depend on these
 * layouts. */
#ifndef SL_ANOMALIES_H
#define SL_ANOMALIES_H

#include "common/batch.h"

enum {
    SL_GROUPS = 16,
    SL_SAMPLE_ROWS = 16 * SL_GROUPS, /* row s is in group s % SL_GROUPS */
    SL_CODE_SLOTS =
        4104, /* with a power of two, all columns would contend for one set of a cache */
    SL_LEVELS = 64,
    SL_MOST_COLUMNS = 2048,
    /* Scores are counted in bins of floats that share their first bits: 64 for each doubling. */
    SL_SCORE_BINS = 2048,
    SL_SCORE_SHIFT = 17,
    SL_LEAST_SCORE_BITS = (127 - 8) << 23,
};

enum { SL_GAP, SL_NUMBER }; /* the codes of cells that are not names */

typedef struct {
    float values[SL_SAMPLE_ROWS]; /* 0 unless the cell is a number */
    uint32_t codes[SL_SAMPLE_ROWS];
    double masses[SL_LEVELS]; /* the sums of the counts that lie between two powers of two */
    float inverse_scale;
    uint32_t n_numbers;   /* in the sample */
    uint32_t padding[14]; /* to whole cache lines, as a vector that spans two is slow to load */
} sl_column_sample;

typedef struct {
    uint64_t n_rows;
    double weight;         /* of the rows in the counts, which fades */
    double sampled_weight; /* of the rows that the sample stands for */
    double scored_weight;
    uint32_t n_sampled, n_changed; /* since the scales were found */
    double scores[SL_SCORE_BINS];
} sl_detector_state;

typedef struct { /* the arrays are the caller's, and start as zeros */
    size_t n_columns;
    uint32_t seed;
    double half_life; /* may be infinite */
    sl_detector_state *state;
    sl_column_sample *columns;
    double (*counts)[SL_CODE_SLOTS]; /* of each column's codes */
} sl_detector;

enum {
    SL_LEARN_ROWS = 1,
    SL_COUNT_SCORES = 2, /* for the threshold */
    SL_HAS_SCORES = 4,   /* the results hold them already */
};

/* What to find for each row, before it is learnt. All may be NULL, or all but the scores. */
typedef struct {
    float *scores;
    float *shares; /* of the counted rows that scored as much or more, with the row itself */
    float *parts;  /* of its score, by column */
} sl_anomaly_results;

/* Takes the rows from *next on, and returns after a bounded amount of work, with *next at the first
 * row that is still to do. */
void sl_detect_rows(const sl_detector *detector, unsigned actions, const sl_batch *batch,
                    size_t *next, const sl_anomaly_results *results);
/* Sets up a new column, which has been a gap in every row so far. */
void sl_start_column(const sl_detector *detector, size_t column);

#endif
