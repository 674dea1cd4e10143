/* Copies of one table that learn different rows, and are pooled from time to time. All the tables
 * have one shape and no pending penalties, and `roles` has an item for each plane. */
#ifndef SL_POOLING_H
#define SL_POOLING_H

#include "linear/linear.h"

typedef enum {
    SL_MEAN,
    SL_SUM,
    SL_LARGEST,
    SL_SCALE, /* the largest, and weights that were learnt at a smaller one shrink to suit it */
} sl_role;

/* Makes `copy` equal to `whole`, but for the sums, of which it gets one part in `n_copies`. */
void sl_hand_out(const sl_table *whole, float *copy, size_t n_copies, const uint8_t *roles);
/* The inverse, for the slots [first, stop). The copies stay as they are. */
void sl_pool(const sl_table *whole, float *const *copies, size_t n_copies, const uint8_t *roles,
             size_t first, size_t stop);

#endif
