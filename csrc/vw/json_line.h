/* What one line of VW's JSON holds: json_line.c reads it, and json_rows.c makes rows of it. */
#ifndef SL_JSON_LINE_H
#define SL_JSON_LINE_H

#include "vw/json_rows.h"

/* Names are hashed once the line has been read, many at a time. An empty one leaves the seed. */
typedef struct {
    uint32_t name_start, name_end; /* in the line */
    uint32_t seed, group;
    float value;
} feature;

typedef enum { WHOLE, LABEL, WEIGHT, INITIAL, ACTION, COST, PROBABILITY, N_PARTS } label_part;

/* What one row has been given: that of the line itself, or of an action. */
typedef struct {
    unsigned given; /* a bit for each part that is set; most actions have none */
    sl_slice parts[N_PARTS], tag;
    size_t first_feature;
} entry;

typedef struct {
    const sl_text_options *options;
    sl_json_format format;
    sl_event_writer writer;
    sl_text_report report;
    sl_batch rows, labels; /* scratch */
    sl_buffer line, heads, head_text, names, quotes;
    /* The line that is being read. */
    char *at;
    const uint32_t *next_quote; /* among `quotes`; NULL if strings must be scanned */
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

static inline void start_entry(entry *e, size_t first_feature) {
    e->given = 0, e->tag = (sl_slice){0}, e->first_feature = first_feature;
}

static inline bool has_part(const entry *e, label_part part) { return e->given >> part & 1; }

/* From the first part of the label to the last. It is NULL if there is none. */
static inline sl_slice label_extent(const entry *e) {
    sl_slice all = {NULL, NULL};
    for (unsigned left = e->given; left; left &= left - 1) {
        const sl_slice *part = e->parts + __builtin_ctz(left);
        if (!all.start || part->start < all.start) all.start = part->start;
        if (!all.end || part->end > all.end) all.end = part->end;
    }
    return all;
}

/* Reads from `at` to the newline, and changes the text. False means that `status` is set.
 * The line is padded with newlines, and `quotes` has room for an offset for each of its bytes. */
bool sl_read_json_line(parser *p);

#endif
