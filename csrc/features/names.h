/* The optional channel of feature names beside a batch, and the names of crosses and slots. */
#ifndef SL_NAMES_H
#define SL_NAMES_H

#include "common/buffer.h"
#include "linear/linear.h"

/* Offsets in the text of sl_names. What lies before `bare` tells the namespace. */
typedef struct {
    size_t start, bare, end;
} sl_name;

typedef struct {
    sl_name *of; /* one for each feature of the batch */
    size_t capacity;
    sl_buffer text;
} sl_names;

bool sl_names_reserve(sl_names *names, size_t n_features);
void sl_names_free(sl_names *names);

typedef struct {
    const sl_batch *batch;
    const sl_names *names;
    const sl_crossing *crossing;
} sl_named_rows;

/* Each feature of a row, crosses included, in the learner's order. */
typedef struct {
    sl_buffer hashes, values;
    sl_buffer name_ends; /* a size_t each, into `names` */
    sl_buffer names;
} sl_listing;

/* Appends to `out`. The caller must know that the row's crosses are few enough. */
void sl_list_features(const sl_named_rows *rows, size_t row, sl_listing *out);

/* The first name that was seen for each slot. */
typedef struct {
    size_t n_slots; /* a power of two */
    size_t *places; /* the caller's, zeroed: per slot, where its name ends in `text` */
    sl_buffer text; /* each name is followed by its length, a size_t */
} sl_slot_names;

/* Names the slots that rows [first, end) use. */
void sl_name_slots(sl_slot_names *slots, const sl_named_rows *rows, size_t first, size_t end);
/* NULL if the slot has no name. */
const char *sl_slot_name(const sl_slot_names *slots, size_t slot, size_t *length);

#endif
