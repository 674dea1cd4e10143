/* A column of cells in borrowed memory, and loops that convert many of its cells at once. Each loop
 * takes the rows that `rows` lists, and writes one result for each. */
#ifndef SL_COLUMN_H
#define SL_COLUMN_H

#include "io/cell.h"

typedef struct {
    uint32_t start, end;
} sl_span;

typedef enum {
    SL_NULLS,
    /* Spans of `text`. Arrow's string offsets can be read as spans with a stride of 4 bytes. */
    SL_SPANS,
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
    const char *items = column->items; /* NULL for SL_NULLS */
    const ptrdiff_t at = (ptrdiff_t)row * column->stride;
    if (column->layout == SL_SPANS) {
        memcpy(&item, items + at, 8);
        return sl_text_cell_by(column->text + item.span.start, item.span.end - item.span.start,
                               column->style.rules);
    }
    switch (column->layout) {
    case SL_INT32S: memcpy(&item, items + at, 4); return sl_integer_cell(item.i32);
    case SL_INT64S: memcpy(&item, items + at, 8); return sl_integer_cell(item.i64);
    case SL_FLOAT32S: memcpy(&item, items + at, 4); return sl_real_cell(item.f32);
    case SL_FLOAT64S: memcpy(&item, items + at, 8); return sl_real_cell(item.f64);
    case SL_SECONDS: memcpy(&item, items + at, 8); return sl_time_cell(item.f64);
    default: return (sl_cell){.kind = SL_MISSING};
    }
}

/* Parses the first `length` bytes of `word` as sl_read_number() would, if they have the form
 * [-]digits[.digits]. Returns NaN for empty text and infinity for any other form. It has no
 * branches, so that loops over it are vectorised. */
SL_INLINE double sl_short_number(uint64_t word, uint64_t length, char point) {
    const uint64_t ones = 0x0101010101010101, negative = (word & 0xff) == '-';
    const uint64_t count = length - negative;
    uint64_t digits = (word >> 8 * negative ^ '0' * ones) << (-8 * count & 63);
    const uint64_t others = digits ^ (uint8_t)(point ^ '0') * ones;
    const uint64_t points = (others - ones) & ~others & ones << 7, first = points & -points;
    const uint64_t up_to_point = (first << 1) - (first != 0);
    digits = (digits & ~up_to_point) | (digits << 8 & up_to_point);
    const bool fits =
        !(((digits + 0x76 * ones) | digits) & ones << 7) & (length <= 8) & (count > (first != 0));
    digits = (digits * 10 + (digits >> 8)) & 0x00ff00ff00ff00ff; /* pairs, fours, all eight */
    digits = (digits * 100 + (digits >> 16)) & 0x0000ffff0000ffff;
    const double scale = (first & 0xffffffff ? 1e4 : 1) * (first & 0xffff0000ffff ? 1e2 : 1) *
                         (first & 0xff00ff00ff00ff ? 10. : 1) * (negative ? -1. : 1);
    const double number = (int32_t)(digits * 10000 + (digits >> 32)) / scale;
    return fits ? number : length ? INFINITY : NAN;
}

/* Where each column lies by itself, some rows are read from more places than the processor follows.
 */
SL_INLINE void sl_prefetch_after(const sl_column *column, size_t row) {
    if (!column->items || column->stride > 8) return;
    const char *item = column->items + (ptrdiff_t)row * column->stride;
    __builtin_prefetch(item + 128);
    __builtin_prefetch(item + 192);
    if (column->layout != SL_SPANS) return;
    sl_span span;
    memcpy(&span, item, sizeof span);
    for (int at = 64; at <= 256; at += 64) __builtin_prefetch(column->text + span.end + at);
}

/* Loads the listed items of a column of `type`: as one vector, if they lie side by side. */
#define SL_GATHER(type, column, rows, count, numbers)                                              \
    do {                                                                                           \
        type items[16];                                                                            \
        uint32_t gaps = (column)->stride != sizeof(type);                                          \
        _Pragma("GCC unroll 1") for (int k = 0; k < (count); k++) gaps |=                          \
            (rows)[k] - (rows)[0] - k;                                                             \
        if (!gaps)                                                                                 \
            memcpy(items, (column)->items + (rows)[0] * sizeof(type), (count) * sizeof(type));     \
        for (int k = 0; gaps && k < (count); k++)                                                  \
            memcpy(&items[k], (column)->items + (rows)[k] * (column)->stride, sizeof(type));       \
        _Pragma("GCC unroll 1") for (int k = 0; k < (count); k++)(numbers)[k] = items[k];          \
    } while (0)

/* Applies sl_cell_number() to the cells of up to 16 rows. Bit k of the result is set if the k-th
 * cell could not be parsed. */
SL_INLINE unsigned sl_column_numbers(const sl_column *column, const uint32_t *rows, int count,
                                     double *numbers) {
    unsigned left = (1u << count) - 1, parse_errors = 0;
    if (column->layout == SL_SPANS && !column->valid && column->style.decimal) {
        uint64_t words[16], lengths[16];
        for (int k = 0; k < count; k++) {
            sl_span span;
            memcpy(&span, column->items + (ptrdiff_t)rows[k] * column->stride, sizeof span);
            const bool is_safe = column->text_end - column->text >= span.start + 8ll;
            memcpy(&words[k], is_safe ? column->text + span.start : "unusable", 8);
            lengths[k] = span.end - span.start;
        }
#pragma GCC unroll 1
        for (int k = 0; k < count; k++)
            numbers[k] = sl_short_number(words[k], lengths[k], column->style.decimal);
        left = 0;
        for (int k = 0; k < count; k++) left |= (unsigned)(numbers[k] == INFINITY) << k;
    } else if (column->layout >= SL_INT32S && column->layout <= SL_FLOAT64S) {
        switch (column->layout) {
        case SL_INT32S: SL_GATHER(int32_t, column, rows, count, numbers); break;
        case SL_INT64S: SL_GATHER(int64_t, column, rows, count, numbers); break;
        case SL_FLOAT32S: SL_GATHER(float, column, rows, count, numbers); break;
        default: SL_GATHER(double, column, rows, count, numbers); break;
        }
        static const double if_valid[2] = {NAN, 1}; /* a factor, as a branch would often miss */
        for (int k = 0; column->valid && k < count; k++)
            numbers[k] *= if_valid[column->valid[rows[k]] != 0];
        left = 0;
#pragma GCC unroll 1
        for (int k = 0; k < count; k++) {
            left |= (unsigned)(fabs(numbers[k]) == INFINITY) << k;
            numbers[k] = numbers[k] == numbers[k] ? numbers[k] : NAN; /* one NaN for all gaps */
        }
    }
    for (; left; left &= left - 1) {
        const int k = __builtin_ctz(left);
        if (!sl_cell_number(sl_column_cell(column, rows[k]), &column->style, &numbers[k])) {
            numbers[k] = NAN;
            parse_errors |= 1u << k;
        }
    }
    return parse_errors;
}

/* These write NaN for a missing cell and infinity for one that cannot be parsed, and return the
 * number of parse errors. `numbers` is a row-major matrix of the columns that `chosen` lists. */
size_t sl_columns_numbers(const sl_column *columns, const uint32_t *chosen, size_t n_chosen,
                          const uint32_t *rows, size_t n_rows, double *numbers);
size_t sl_column_times(const sl_column *column, const uint32_t *rows, size_t n_rows,
                       double *seconds);

/* Numbers the distinct names in order of appearance; a missing cell gets -1. firsts[k] receives
 * the position in `rows` where name k first occurs. Returns their count, or -1 without memory. */
ptrdiff_t sl_column_codes(const sl_column *column, const uint32_t *rows, size_t n_rows,
                          int32_t *codes, uint32_t *firsts);

#endif
