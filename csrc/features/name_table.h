/* A table of the features seen in some rows, with their names and totals. Explanations use it to
 * turn hashes back into names. */
#ifndef SL_NAME_TABLE_H
#define SL_NAME_TABLE_H

#include "common/buffer.h"
#include "features/encode.h"
#include "features/name_sampler.h"

enum {
    SL_MAX_NAME = 200,        /* bytes; the rest of a name is dropped */
    SL_ENOUGH_USES = 1 << 18, /* a listing stops at the row that reaches this */
    SL_MAX_CROSSES = 1 << 21, /* that are listed for one row */
};

/* One feature. `column` is a field's seed, the hash of a namespace, or an interaction's index plus
 * one. The name of a cross joins, for each of its parts, the first three words of that part's entry
 * and that part's name. */
typedef struct {
    uint32_t hash, column, length, start; /* the last two place its name in `text` */
    double rows, sum, squares;            /* of its values; a sampled row stands for many */
    uint32_t n_seen, last_row;            /* the listed rows that had it, and the last of them */
} sl_entry;

/* A zeroed struct is empty. If a buffer has failed, the content is incomplete. */
typedef struct {
    sl_buffer entries, text, uses;
    uint32_t *slots; /* an entry's position plus one */
    size_t n_slots;
    uint32_t n_rows; /* that have been listed; it may wrap around */
    sl_batch scratch;
} sl_name_table;

typedef struct {
    const uint8_t *terms; /* as in sl_crossing */
    size_t terms_length;
    const void *encoder;      /* the cells' sl_row_encoder, if any; only a running one matters */
    sl_name_sampler *sampler; /* if not NULL, it chose the rows and receives their features */
} sl_listing_rule;

typedef struct {
    const sl_field *field; /* under a running encoder, one of its own */
    const sl_style *style;
    sl_cell cell;
} sl_field_cell;

/* Finds or adds an entry. NULL without memory. */
sl_entry *sl_name_table_entry(sl_name_table *table, uint32_t hash, uint32_t column,
                              const char *name, size_t length);
/* Replaces `uses` with the feature occurrences of the first rows, crosses included, and adds them
 * to the totals. The rows must have no parse errors. Returns the number of rows listed, stopping
 * early at a row with too many crosses. */
size_t sl_list_table(sl_name_table *table, const sl_listing_rule *rule, const sl_field *fields,
                     const sl_column *columns, size_t n_fields, const uint32_t *rows,
                     size_t n_rows);
/* The same for one row's cells. */
size_t sl_list_cells(sl_name_table *table, const sl_listing_rule *rule, const sl_field_cell *cells,
                     size_t n_cells);
/* The same for hashed rows: VW text with its sl_names, or with none, indices in `column`. */
size_t sl_list_batch(sl_name_table *table, const sl_listing_rule *rule, const sl_batch *batch,
                     const void *names, uint32_t column);
void sl_name_table_free(sl_name_table *table);

#endif
