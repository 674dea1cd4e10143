/* The sequential tests of a monitor: whether the loss has grown, and whether a column has moved.
 * Both take one row at a time, so where a stream is cut changes nothing. */
#ifndef SL_MONITOR_H
#define SL_MONITOR_H

#include <stddef.h>
#include <stdint.h>

enum { SL_LOSS_STAKES = 2 };

/* All zeros at the start. */
typedef struct {
    double n_rows, mean; /* since the last change */
    double calm;         /* rows for which the last change is still under way */
    double evidence[SL_LOSS_STAKES];
} sl_loss_test;

/* Takes losses, which are not negative, up to the first at which it finds a change. Returns that
 * row's index, or n_rows if there is none. */
size_t sl_test_losses(sl_loss_test *test, const double *losses, size_t n_rows);

enum { SL_VALUE_BINS = 10, SL_NEW_BIN = 10, SL_GAP_BIN, SL_COLUMN_BINS };
enum { SL_KNOWN_BITS = 8192 };
enum { SL_TEST_EVERY = 12, SL_SHORT_WINDOW = 48, SL_LONG_WINDOW = 480 }; /* sampled rows */
typedef enum { SL_NUMBERS, SL_NAMES, SL_ONLY_GAPS } sl_column_form;
enum { SL_MOVED_GAPS = 1, SL_MOVED_NEW = 2, SL_MOVED_VALUES = 4 };

/* What a column held in training. */
typedef struct {
    double form;
    double marks[SL_VALUE_BINS - 1]; /* ascending edges; or fingerprints of the commonest names */
    double counts[SL_COLUMN_BINS];
} sl_column_profile;

/* All zeros at the start. */
typedef struct {
    uint64_t n_rows;
    uint16_t in_short[SL_COLUMN_BINS], in_long[SL_COLUMN_BINS];
    uint8_t bins[SL_LONG_WINDOW]; /* of the latest rows, in a ring */
    uint8_t moved;
} sl_column_test;

/* Takes a column's cells: NaN for a gap, and else numbers (infinite for text) or fingerprints.
 * `known` has a bit for each fingerprint modulo SL_KNOWN_BITS, and is read only for names.
 * moved[r] receives the SL_MOVED flags as they stand after row r. */
void sl_test_column(sl_column_test *test, const sl_column_profile *profile, const uint8_t *known,
                    const double *cells, size_t n_rows, uint8_t *moved);

#endif
