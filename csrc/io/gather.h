/* Copies scattered rows out of a column that is in several of Arrow's arrays. Arrow's own `take`
 * would first join the whole column, and it has no kernel for views. */
#ifndef SL_GATHER_H
#define SL_GATHER_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    const char *start, *end;
} sl_bytes;

/* An array's buffers, in the order of Arrow's columnar format. `offset` counts items. */
typedef struct {
    const sl_bytes *buffers;
    size_t offset;
} sl_chunk;

typedef struct {
    size_t chunk, first, count;
} sl_run;

/* The rows are read run by run, which memory serves quickly. The k-th goes to row targets[k]. */
typedef struct {
    const sl_chunk *chunks;
    const sl_run *runs;
    size_t n_runs;
    const size_t *targets;
    size_t n_rows;
} sl_selection;

/* The bytes of each item of a column of strings. */
typedef enum { SL_OFFSETS = 4, SL_LARGE_OFFSETS = 8, SL_VIEWS = 16 } sl_string_form;

/* Gives a byte for each bit of a buffer. Where that is absent, as for no nulls, they are ones. */
void sl_gather_bits(sl_selection from, size_t buffer, uint8_t *flags);
void sl_gather_items(sl_selection from, size_t width, char *items);

typedef struct {
    const char *start;
    uint32_t length, has_slack; /* whether 16 bytes can be read */
} sl_string;

/* Returns the sum of the lengths, which they may be too narrow for. A null's string is empty. */
size_t sl_find_strings(sl_selection from, sl_string_form form, sl_string *strings);
/* Writes n + 1 offsets, and may write 16 bytes past the last string. */
void sl_join_strings(const sl_string *strings, size_t n, uint32_t *offsets, char *text);

#endif
