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
    const char *items, *text;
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
