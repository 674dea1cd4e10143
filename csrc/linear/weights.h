/* Where a table keeps its planes, and what a stored weight stands for. */
#ifndef SL_WEIGHTS_H
#define SL_WEIGHTS_H

#include <math.h>

#include "linear/linear.h"

/* With one output, the fourth float of a slot is not a plane: it marks the slot while a row
 * that uses it is being learnt. */
enum { SL_MARK = 3 };

static inline size_t sl_plane_offset(const sl_table *table, size_t plane) {
    return table->n_outputs > 1 ? plane * table->width : plane + plane / SL_MARK;
}

static inline float sl_max(float a, float b) { return a > b ? a : b; }
static inline float sl_min(float a, float b) { return a < b ? a : b; }

/* Truncated gradient (Langford, Li and Zhang 2009): w moves towards zero, but not past it. */
static inline float sl_shrink(float w, float gravity) {
    return w - sl_max(sl_min(w, gravity), -gravity);
}

#endif
