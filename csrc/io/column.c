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

/* Returns a number that tells apart a column's short texts, or its small integers; or else 0. */
static inline uint64_t short_key(sl_cell cell) {
    if (cell.kind == SL_INTEGER && cell.integer == (int32_t)cell.integer)
        return (uint64_t)cell.integer << 1 | 1;
    if (cell.kind != SL_TEXT || cell.length > 7) return 0;
    uint64_t key = cell.length;
    for (size_t at = 0; at < cell.length; at++) key = key << 8 | (uint8_t)cell.text[at];
    return key;
}

ptrdiff_t sl_column_codes(const sl_column *column, const uint32_t *rows, size_t n_rows,
                          int32_t *codes, uint32_t *firsts) {
    size_t size = 16;
    while (size < 2 * n_rows) size *= 2;
    uint32_t *slots = calloc(size, sizeof *slots); /* a code plus one, by open addressing */
    if (!slots) return -1;
    uint32_t count = 0;
    char buffer[SL_NAME_BYTES], other_buffer[SL_NAME_BYTES];
    struct {
        uint64_t key;
        int32_t code;
    } recent[256] = {{0}}; /* so that the few values of a label are each spelt and hashed once */
    for (size_t r = 0; r < n_rows; r++) {
        const sl_cell own = sl_column_cell(column, rows[r]);
        const uint64_t key = short_key(own), place = key * 0x9e3779b97f4a7c15 >> 56;
        if (key && recent[place].key == key) {
            codes[r] = recent[place].code;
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
        recent[place].key = key;
        recent[place].code = codes[r];
    }
    free(slots);
    return count;
}
