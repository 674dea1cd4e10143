#include "io/column.h"

SL_KERNEL(size_t, sl_columns_numbers,
          (const sl_column *columns, const uint32_t *chosen, size_t n_chosen, const uint32_t *rows,
           size_t n_rows, double *numbers),
          (columns, chosen, n_chosen, rows, n_rows, numbers)) {
    enum { TILE = 16 };
    size_t n_parse_errors = 0;
    for (size_t first = 0; first < n_rows; first += TILE) {
        const size_t count = n_rows - first < TILE ? n_rows - first : TILE;
        uint32_t lanes[TILE];
        for (size_t k = 0; k < TILE; k++) lanes[k] = rows[first + (k < count ? k : count - 1)];
        for (size_t c = 0; c < n_chosen; c++) {
            const sl_column column = columns[chosen[c]];
            sl_prefetch_after(&column, lanes[TILE - 1]);
            double tile[TILE];
            const unsigned parse_errors = sl_column_numbers(&column, lanes, TILE, tile);
            for (unsigned left = parse_errors; left; left &= left - 1)
                tile[__builtin_ctz(left)] = INFINITY;
            for (size_t k = 0; k < count; k++) numbers[(first + k) * n_chosen + c] = tile[k];
            n_parse_errors += __builtin_popcount(parse_errors & ((1u << count) - 1));
        }
    }
    return n_parse_errors;
}
