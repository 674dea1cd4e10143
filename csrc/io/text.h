/* Vowpal Wabbit's text format, to a batch. */
#ifndef SL_TEXT_H
#define SL_TEXT_H

#include "common/batch.h"

typedef struct {
    uint32_t hash_seed;
    bool hash_all; /* digits too go through MurmurHash3 */
    /* If so, "1|a" is an error: it more likely lacks a space than has the tag "1". */
    bool training;
    bool skip_bad_rows;    /* instead of stopping at the first */
    bool zero_is_negative; /* the label 0 reads as -1 */
    bool classes;          /* a label is a whole number or -1 for none, and there is no base */
    bool skips_heads;      /* labels and tags are left for vw/events.h to read */
    float min_label, max_label;
    bool ignored[SL_N_GROUPS];
    size_t n_names; /* if any, a label is one of these and reads as its index */
    const char *const *names;
} sl_text_options;

typedef enum {
    SL_TEXT_OK,
    SL_TEXT_NO_MEMORY,
    SL_TEXT_BAD_LABEL,
    SL_TEXT_LABEL_OUT_OF_RANGE,
    SL_TEXT_LABEL_OR_TAG,
    SL_TEXT_BAD_WEIGHT,
    SL_TEXT_EXTRA_WORD,
    SL_TEXT_NO_BAR,
    SL_TEXT_BAD_SCALE,
    SL_TEXT_BAD_VALUE,
    SL_TEXT_NO_VALUE,
    SL_TEXT_TOO_LARGE,
    SL_TEXT_LONE_CR,
    /* Of vw/events.h. */
    SL_TEXT_BAD_COST,
    SL_TEXT_BAD_PROBABILITY,
    SL_TEXT_BAD_ACTION,
    SL_TEXT_SECOND_COST,
    SL_TEXT_SOME_COSTS,
    SL_TEXT_LATE_SHARED,
    SL_TEXT_NO_ACTIONS,
    /* Of vw/json_rows.h. */
    SL_TEXT_NOT_JSON,
    SL_TEXT_BAD_FIELD,
    SL_TEXT_OTHER_REDUCTION,
    SL_TEXT_BAD_LABEL_INDEX,
} sl_text_status;

typedef struct {
    sl_text_status status;     /* of the first bad line */
    size_t bad_line;           /* counted from 0 */
    size_t bad_start, bad_end; /* of the bytes at fault */
    size_t lines, skipped_rows, missing_values, zero_labels, negative_weights;
    size_t save_commands; /* lines that hold only the tag "save" or "save_..."; they are no rows */
} sl_text_report;

/* Appends the rows of `text`, whole lines of less than 2^30 bytes, and seals the batch.
 * After a bad line that is not skipped, the batch holds the rows before it.
 *
 * Unless NULL, `tokens` has room for length / 2 + 1 items and gets each feature's offset in `text`.
 * Every namespace then stays a section of its own, ignored or not, for sl_derive() to gather. */
sl_text_report sl_parse_text(const sl_text_options *options, const char *text, size_t length,
                             sl_batch *batch, uint32_t *tokens);

#endif
