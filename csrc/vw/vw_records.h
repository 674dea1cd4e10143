/* The records of VW's model files: a slot's number, and then some floats. */
#ifndef SL_VW_RECORDS_H
#define SL_VW_RECORDS_H

#include "features/names.h"

/* VW keeps output c of our slot i in its slot (i << shift) + c. */
typedef struct {
    unsigned shift;
    size_t number_bytes; /* 4 or 8, little-endian */
    size_t n_floats;
    uint8_t planes[SL_MAX_PLANES]; /* of each float; one that the table lacks is not read */
} sl_record_layout;

/* Appends a record for each output of each slot that is not all zero. */
void sl_write_records(const sl_record_layout *layout, const sl_table *table, const uint32_t *slots,
                      size_t n_slots, sl_buffer *out);
/* False if a slot is out of range or a float is not finite. */
bool sl_read_records(const sl_record_layout *layout, const sl_table *table, const char *records,
                     size_t n_records);

typedef struct {
    const sl_slot_names *slots; /* NULL to print none */
    unsigned shift;             /* what lies below is a class's number, or else a factor's */
    bool are_factors;
    bool marks_unnamed; /* with a leading colon */
} sl_record_names;

/* Appends a line for each record. */
void sl_print_records(const sl_record_layout *layout, const sl_record_names *names,
                      const char *records, size_t n_records, sl_buffer *out);

#endif
