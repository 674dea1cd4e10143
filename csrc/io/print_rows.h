/* Writes columns as CSV. */
#ifndef SL_PRINT_ROWS_H
#define SL_PRINT_ROWS_H

#include "io/column.h"

typedef struct {
    const sl_column *column;
    const uint32_t *rows; /* which of its cells to write */
} sl_printed;

/* As "%.*g" does, to within the last digit, for up to 15 digits. Returns the end. */
char *sl_print_real(char *out, double value, int digits);

/* At least the size of what sl_print_rows() writes. */
size_t sl_printed_size(const sl_printed *columns, size_t width, size_t n_rows);
/* Returns the end. Unless `verbatim`, text that a spreadsheet would run gets an apostrophe. */
char *sl_print_rows(char *out, const sl_printed *columns, size_t width, size_t n_rows,
                    bool verbatim);

#endif
