/* Finds the cells of CSV, JSON Lines, libsvm and VW text.
 *
 * The text is whole records, ends in a newline, and is followed by SL_SPLIT_PADDING readable
 * bytes. Cells are spans of it: quotes and escapes are undone in place. */
#ifndef SL_SPLIT_H
#define SL_SPLIT_H

#include "io/column.h"

enum { SL_SPLIT_PADDING = 64 };

typedef enum { SL_WRONG_WIDTH = 1, SL_OPEN_QUOTE, SL_NOT_JSON, SL_NOT_VW, SL_HOLE } sl_fault;

typedef struct {
    size_t width;
    sl_span *spans;  /* row-major, with room for one row more than the text can hold */
    uint32_t *lines; /* where each row starts, from 0 */
    size_t n_rows;
    size_t n_faults; /* records that were left out; the next three describe the first */
    sl_fault fault;
    uint32_t fault_line, fault_width;
    char *new_keys; /* JSON keys that have no column, each ended by a NUL, while they fit */
    size_t new_keys_size, new_keys_room;
    bool has_exact_keys; /* or else a JSON key also matches a column in another letter case */
} sl_grid;

typedef struct {
    char separator; /* a space stands for any run of spaces */
    bool quotes;    /* whether a cell may be quoted; a quote that does not close well is literal */
} sl_dialect;

size_t sl_count_lines(const char *text, size_t size);
/* The size of the whole records at the start of `text`, which needs no newline or padding. */
size_t sl_csv_cut(const char *text, size_t size, sl_dialect dialect);
/* Leaves out empty rows, and rows equal to `header`: its cells, each followed by the byte 1. */
void sl_split_csv(char *text, size_t size, sl_dialect dialect, const char *header, sl_grid *grid);
/* Splits the record at `text` into at most `room` cells, and returns how many it has. `*next`
 * receives its size, and is 0 if a quote stays open. */
size_t sl_csv_record(char *text, size_t size, sl_dialect dialect, sl_span *cells, size_t room,
                     size_t *next);

/* Column c takes the key key_text[keys[c]], in any ASCII case; "a.b" is key b within key a.
 * An array is one cell. False means no memory. */
bool sl_split_json(char *text, size_t size, const char *key_text, const sl_span *keys,
                   sl_grid *grid);

/* Undoes the JSON escape after a backslash. It never writes more than it reads, or four bytes. */
bool sl_unescape(const char **in, char **out);

/* Two columns: the label, and all the index:value pairs. */
void sl_split_libsvm(const char *text, size_t size, sl_grid *grid);

/* Three columns: the label, the weight and the tag. Blanks them in `features`, a copy of `text`. */
void sl_split_vw(const char *text, size_t size, char *features, sl_grid *grid);

static inline void sl_grid_fault(sl_grid *grid, sl_fault fault, uint32_t line, size_t width) {
    if (!grid->n_faults++) {
        grid->fault = fault;
        grid->fault_line = line;
        grid->fault_width = width;
    }
}

/* Records a fault, and returns true, if the line starts with NUL bytes, which a crash leaves in
 * place of rows. NUL bytes that end at `separator` are only the padding of an empty cell. */
static inline bool sl_grid_hole(sl_grid *grid, const char *at, char separator, uint32_t line) {
    if (*at) return false;
    while (!*at) at++;
    if (*at == separator) return false;
    sl_grid_fault(grid, SL_HOLE, line, 0);
    return true;
}

#endif
