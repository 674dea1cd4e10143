/* The loops of `ValueCounts`, which keeps distinct values in ascending order, each with a count. */
#ifndef SL_VALUE_COUNTS_H
#define SL_VALUE_COUNTS_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    double *values;
    int64_t *counts;
    size_t size;
} sl_value_counts;

/* Writes the counts of `old` and of `sorted` together, and returns their number. `merged` needs
 * room for both. No value is NaN, and -0 counts as 0. */
size_t sl_merge_counts(sl_value_counts old, const double *sorted, size_t n_sorted,
                       sl_value_counts merged);
/* Writes those hashes of the values that are below `bound`, and returns their number. */
size_t sl_hashes_below(const double *values, size_t n_values, uint64_t bound, uint64_t *hashes);

#endif
