/* A column of cells in someone else's memory, and loops that read it whole.
 * Each loop takes the rows that `rows` lists, and writes one result for each. */
#ifndef SL_COLUMN_H
#define SL_COLUMN_H

#include "cell.h"

typedef struct {
    uint32_t start, end;
} sl_span;

typedef enum {
    SL_NULLS,
    SL_SPANS, /* of `text`; Arrow's string offsets are spans that overlap by half */
    SL_INT32S,
    SL_INT64S,
    SL_FLOAT32S,
    SL_FLOAT64S,
    SL_SECONDS, /* float64 since 1970 UTC */
} sl_layout;

typedef struct {
    sl_layout layout;
    sl_style style;
    const char *items, *text, *text_end;
    ptrdiff_t stride;     /* bytes from one item to the next */
    const uint8_t *valid; /* one byte a row, zero for a null; or NULL */
} sl_column;

SL_INLINE sl_cell sl_column_cell(const sl_column *column, size_t row) {
    union {
        sl_span span;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } item;
    if (column->valid && !column->valid[row]) return (sl_cell){.kind = SL_MISSING};
    const char *at = column->items + (ptrdiff_t)row * column->stride;
    if (column->layout == SL_SPANS) {
        memcpy(&item, at, 8);
        return sl_text_cell(column->text + item.span.start, item.span.end - item.span.start);
    }
    switch (column->layout) {
    case SL_INT32S: return memcpy(&item, at, 4), sl_integer_cell(item.i32);
    case SL_INT64S: return memcpy(&item, at, 8), sl_integer_cell(item.i64);
    case SL_FLOAT32S: return memcpy(&item, at, 4), sl_real_cell(item.f32);
    case SL_FLOAT64S: return memcpy(&item, at, 8), sl_real_cell(item.f64);
    case SL_SECONDS: return memcpy(&item, at, 8), sl_time_cell(item.f64);
    default: return (sl_cell){.kind = SL_MISSING};
    }
}

/* sl_read_number() for [-]digits[.digits] of up to eight bytes, with no branch on their count.
 * Reads nine bytes. */
SL_INLINE bool sl_short_number(const char *text, size_t length, char point, double *number) {
    static const double scales[2][8] = {{1e7, 1e6, 1e5, 1e4, 1e3, 1e2, 1e1, 1},
                                        {-1e7, -1e6, -1e5, -1e4, -1e3, -1e2, -1e1, -1}};
    const uint64_t ones = 0x0101010101010101;
    const bool negative = *text == '-';
    if ((length -= negative) - 1 >= 8) return false;
    uint64_t digits;
    memcpy(&digits, text + negative, 8);
    digits = (digits ^ '0' * ones) << (64 - 8 * length);
    const uint64_t others = digits ^ (uint8_t)(point ^ '0') * ones;
    const uint64_t points = (others - ones) & ~others & ones << 7, first = points & -points;
    const uint64_t up_to_point = (first << 1) - (first != 0);
    digits = (digits & ~up_to_point) | (digits << 8 & up_to_point);
    if ((((digits + 0x76 * ones) | digits) & ones << 7) | (first && length == 1)) return false;
    digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff; /* pairs, fours, all eight */
    digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
    *number = (uint32_t)(digits * 10000 + (digits >> 32)) /
              scales[negative][__builtin_ctzll(first | 1ull << 63) / 8];
    return true;
}

/* sl_cell_number() of a row's cell. */
SL_INLINE bool sl_column_number(const sl_column *column, size_t row, double *number) {
    const sl_cell cell = sl_column_cell(column, row);
    const char point = column->style.decimal;
    if (cell.kind == SL_TEXT && point && column->text_end - cell.text > 8 &&
        sl_short_number(cell.text, cell.length, point, number))
        return true;
    return sl_cell_number(cell, &column->style, number);
}

/* These give NaN for a missing cell and infinity for one that does not fit, and count the latter.
 * The numbers form a row-major matrix, of the columns that `chosen` lists. */
size_t sl_columns_numbers(const sl_column *columns, const uint32_t *chosen, size_t n_chosen,
                          const uint32_t *rows, size_t n_rows, double *numbers);
size_t sl_column_times(const sl_column *column, const uint32_t *rows, size_t n_rows,
                       double *seconds);

/* Numbers the distinct names in order of appearance; a missing cell gets -1. firsts[k] receives
 * the position in `rows` where name k first occurs. Returns their count, or -1 without memory. */
ptrdiff_t sl_column_codes(const sl_column *column, const uint32_t *rows, size_t n_rows,
                          int32_t *codes, uint32_t *firsts);

#endif
