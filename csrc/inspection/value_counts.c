#include "inspection/value_counts.h"

#include <string.h>

size_t sl_merge_counts(sl_value_counts old, const double *sorted, size_t n_sorted,
                       sl_value_counts merged) {
    size_t i = 0, j = 0, size = 0;
    while (i < old.size || j < n_sorted) {
        const int is_old = j == n_sorted || (i < old.size && old.values[i] <= sorted[j]);
        const double value = is_old ? old.values[i] : sorted[j] + 0.0;
        const size_t first = j;
        while (j < n_sorted && sorted[j] == value) j++;
        merged.values[size] = value;
        merged.counts[size++] = (j - first) + (is_old ? old.counts[i++] : 0);
    }
    return size;
}

size_t sl_hashes_below(const double *values, size_t n_values, uint64_t bound, uint64_t *hashes) {
    size_t count = 0;
    for (size_t i = 0; i < n_values; i++) {
        uint64_t bits; /* mixed by MurmurHash3's 64-bit finaliser */
        memcpy(&bits, &values[i], sizeof bits);
        bits = (bits ^ bits >> 33) * 0xff51afd7ed558ccd;
        bits = (bits ^ bits >> 33) * 0xc4ceb9fe1a85ec53;
        hashes[count] = bits ^ bits >> 33;
        count += hashes[count] < bound;
    }
    return count;
}
