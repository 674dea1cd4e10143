#include "io/column.h"

#include <stdlib.h>

#include "common/hash.h"

size_t sl_column_times(const sl_column *column, const uint32_t *rows, size_t n_rows,
                       double *seconds) {
    size_t parse_errors = 0;
    for (size_t r = 0; r < n_rows; r++) {
        if (!sl_cell_time(sl_column_cell(column, rows[r]), &column->style, &seconds[r])) {
            seconds[r] = INFINITY;
            parse_errors++;
        }
    }
    return parse_errors;
}

ptrdiff_t sl_column_codes(const sl_column *column, const uint32_t *rows, size_t n_rows,
                          int32_t *codes, uint32_t *firsts) {
    enum { SMALL = 256 };
    size_t size = 16;
    while (size < 2 * n_rows) size *= 2;
    uint32_t *slots = calloc(size, sizeof *slots); /* a code plus one, by open addressing */
    if (!slots) return -1;
    uint32_t count = 0;
    char buffer[SL_NAME_BYTES], other_buffer[SL_NAME_BYTES];
    uint32_t of_small[SMALL] = {0}; /* likewise, so that labels such as 0 and 1 are spelt once */
    for (size_t r = 0; r < n_rows; r++) {
        const sl_cell own = sl_column_cell(column, rows[r]);
        const bool is_small = own.kind == SL_INTEGER && (uint64_t)own.integer + 1 < SMALL;
        if (is_small && of_small[own.integer + 1]) {
            codes[r] = of_small[own.integer + 1] - 1;
            continue;
        }
        const sl_cell name = sl_cell_name(own, &column->style, buffer);
        codes[r] = -1;
        if (name.kind == SL_MISSING) continue;
        size_t slot = sl_murmur(name.text, name.length, 0) & (size - 1);
        for (; slots[slot]; slot = (slot + 1) & (size - 1)) {
            const sl_cell cell = sl_column_cell(column, rows[firsts[slots[slot] - 1]]);
            const sl_cell other = sl_cell_name(cell, &column->style, other_buffer);
            if (other.length == name.length && !memcmp(other.text, name.text, name.length)) break;
        }
        if (!slots[slot]) {
            firsts[count] = r;
            slots[slot] = ++count;
        }
        codes[r] = slots[slot] - 1;
        if (is_small) of_small[own.integer + 1] = slots[slot];
    }
    free(slots);
    return count;
}
