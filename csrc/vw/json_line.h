/* What one line of VW's JSON holds: json_line.c reads it, and json_rows.c makes rows of it. */
#ifndef SL_JSON_LINE_H
#define SL_JSON_LINE_H

#include "vw/json_rows.h"

typedef struct {
    uint32_t hash, group;
    float value;
} feature;

typedef enum { WHOLE, LABEL, WEIGHT, INITIAL, ACTION, COST, PROBABILITY, N_PARTS } label_part;

/* What one row has been given: that of the line itself, or of an action. */
typedef struct {
    sl_slice parts[N_PARTS], tag; /* NULL where absent */
    size_t first_feature;
} entry;

typedef struct {
    const sl_text_options *options;
    sl_json_format format;
    sl_event_writer writer;
    sl_text_report report;
    sl_batch rows, labels; /* scratch */
    sl_buffer line, heads, head_text;
    /* The line that is being read. */
    char *at;
    sl_text_status status;
    sl_slice fault, label_index;
    entry top, *owner;
    sl_buffer actions, top_features, action_features; /* arrays of entries and of features */
    bool has_actions, has_context, is_skipped;
    float importance;
} parser;

static inline bool fail_at(parser *p, sl_text_status status, sl_slice fault) {
    p->status = status, p->fault = fault;
    return false;
}

static inline size_t length_of(sl_slice text) { return text.end - text.start; }

/* From the first part of the label to the last. It is NULL if there is none. */
static inline sl_slice label_extent(const entry *e) {
    sl_slice all = {NULL, NULL};
    for (const sl_slice *part = e->parts; part < e->parts + N_PARTS; part++) {
        if (!part->start) continue;
        if (!all.start || part->start < all.start) all.start = part->start;
        if (!all.end || part->end > all.end) all.end = part->end;
    }
    return all;
}

/* Reads from `at` to the newline, and changes the text. False means that `status` is set. */
bool sl_read_json_line(parser *p);

#endif
