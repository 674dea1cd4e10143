/* Hashes categories to doubles, so that the code that sorts and counts numbers can serve them
 * too. */
#ifndef SL_FINGERPRINT_H
#define SL_FINGERPRINT_H

#include "io/column.h"

/* Writes a 53-bit hash of each listed row's name, or NaN for a missing cell. */
void sl_column_fingerprints(const sl_column *column, const uint32_t *rows, size_t n_rows,
                            double *fingerprints);

#endif
