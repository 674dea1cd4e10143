#include "io/print_rows.h"

#include <stdio.h>

char *sl_print_real(char *out, double value, int digits) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                    1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19};
    const double size = fabs(value);
    if (size && (size < 1e-4 || size >= 1e15)) {
        const int length = snprintf(out, SL_NAME_BYTES, "%.*g", digits, value);
        char *comma = memchr(out, ',', length); /* under some locales */
        if (comma) *comma = '.';
        return out + length;
    }
    int decimals = 0;
    while (size && size * powers[decimals] < powers[digits - 1]) decimals++;
    uint64_t scaled = (uint64_t)(size * powers[decimals] + 0.5);
    for (; decimals && scaled % 10 == 0; decimals--) scaled /= 10;
    if (value < 0) *out++ = '-';
    out = sl_write_integer(out, size < 0.5 ? 0 : scaled / (uint64_t)powers[decimals]);
    if (decimals) *out++ = '.';
    return sl_write_digits(out, scaled, decimals);
}

static bool is_formula(const char *text, size_t length) {
    double number;
    const bool starts = *text == '=' || *text == '+' || *text == '-' || *text == '@';
    return starts && length > 1 &&
           sl_read_number(text, text + length, '.', &number) != text + length &&
           sl_read_number(text, text + length, ',', &number) != text + length;
}

static char *print_text(char *out, const char *text, size_t length, bool verbatim) {
    while (length && (uint8_t)text[0] <= ' ') {
        text++;
        length--;
    }
    while (length && (uint8_t)text[length - 1] <= ' ') length--;
    bool quoted = false; /* spreadsheets may also split at semicolons and tabs */
    for (size_t i = 0; i < length; i++)
        quoted |= text[i] == ',' || text[i] == '"' || text[i] == ';' || (uint8_t)text[i] < ' ';
    if (quoted) *out++ = '"';
    if (length && !verbatim && is_formula(text, length)) *out++ = '\'';
    for (size_t i = 0; i < length; i++) {
        const char c = text[i];
        *out++ = c;
        if (c == '"') *out++ = '"';
    }
    if (quoted) *out++ = '"';
    return out;
}

/* A text cell as it is written, even if it stands for a missing one. */
static sl_span span_of(const sl_column *column, size_t row) {
    sl_span span = {0, 0};
    if (column->layout == SL_SPANS && (!column->valid || column->valid[row]))
        memcpy(&span, column->items + (ptrdiff_t)row * column->stride, sizeof span);
    return span;
}

size_t sl_printed_size(const sl_printed *columns, size_t width, size_t n_rows) {
    size_t size = 0;
    for (size_t c = 0; c < width; c++)
        for (size_t r = 0; r < n_rows; r++) {
            const sl_span span = span_of(columns[c].column, columns[c].rows[r]);
            size += SL_NAME_BYTES + 2 * (size_t)(span.end - span.start);
        }
    return size;
}

static char *print_cell(char *out, const sl_column *column, size_t row, bool verbatim) {
    if (column->layout == SL_SPANS) {
        const sl_span span = span_of(column, row);
        return print_text(out, column->text + span.start, span.end - span.start, verbatim);
    }
    const sl_cell cell = sl_column_cell(column, row);
    if (cell.kind == SL_REAL)
        return sl_print_real(out, cell.real, column->layout == SL_FLOAT32S ? 7 : 15);
    return out + sl_cell_name(cell, &column->style, out).length;
}

char *sl_print_rows(char *out, const sl_printed *columns, size_t width, size_t n_rows,
                    bool verbatim) {
    for (size_t r = 0; r < n_rows; r++) {
        const char *start = out;
        for (size_t c = 0; c < width; c++) {
            out = print_cell(out, columns[c].column, columns[c].rows[r], verbatim);
            /* Quote a lone empty cell, because readers skip blank lines. */
            if (width == 1 && out == start) {
                *out++ = '"';
                *out++ = '"';
            }
            *out++ = c + 1 < width ? ',' : '\n';
        }
    }
    return out;
}
