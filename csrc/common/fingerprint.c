#include "common/fingerprint.h"

#include "common/hash.h"

void sl_column_fingerprints(const sl_column *column, const uint32_t *rows, size_t n_rows,
                            double *fingerprints) {
    char buffer[SL_NAME_BYTES];
    for (size_t r = 0; r < n_rows; r++) {
        const sl_cell name = sl_cell_name(sl_column_cell(column, rows[r]), &column->style, buffer);
        fingerprints[r] = NAN;
        if (name.kind == SL_MISSING) continue;
        const int64_t high = sl_murmur(name.text, name.length, SL_CROSS_PRIME) >> 11;
        fingerprints[r] = high << 32 | sl_murmur(name.text, name.length, 0);
    }
}
