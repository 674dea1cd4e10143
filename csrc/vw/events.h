/* Decisions with costs, as VW's bandits and --csoaa read them. An event is a run of rows in a
 * batch, so it is cached like any other rows:
 *
 *     row        features     label          weight        base
 *     context    shared       NaN            importance    SL_CONTEXT    it also has the tag
 *     option     its own      cost, or NaN   probability   its index     any number of these
 */
#ifndef SL_EVENTS_H
#define SL_EVENTS_H

#include "common/buffer.h"
#include "io/text.h"

enum { SL_CONTEXT = -1 };

typedef enum {
    SL_NO_EVENTS,
    SL_LOGGED_ACTION, /* one line, "action:cost:probability | ..."; that action is the option */
    SL_CLASS_COSTS,   /* one line, "class:cost class:cost | ..."; an option for each class */
    SL_ACTION_LINES,  /* perhaps "shared | ...", and then a line and an option for each action */
} sl_event_form;

typedef struct {
    sl_event_form form;
    uint32_t n_actions; /* unless each event lists its own */
    uint32_t first;     /* the number of the first of those */
} sl_event_shape;

typedef struct {
    const char *start, *end;
} sl_slice;

/* What a line has before its features. */
typedef struct {
    sl_slice label, tag;
} sl_head;

/* Zero all but the first three fields; sl_event_writer_free() releases it. */
typedef struct {
    const sl_text_options *options;
    sl_event_shape shape;
    sl_batch *to;
    sl_slice fault;    /* the text at fault, after a failure */
    size_t n_started;  /* events, including those that failed */
    size_t *listed_in; /* for each class, the last of those that listed it */
} sl_event_writer;

/* Appends the event that n rows of `lines` make, from `first` on, each with its head. Only
 * SL_ACTION_LINES takes more than one. After a failure nothing has been appended. */
sl_text_status sl_add_event(sl_event_writer *writer, const sl_batch *lines, size_t first, size_t n,
                            const sl_head *heads, float importance);
void sl_event_writer_free(sl_event_writer *writer);

/* Makes the events of `text`, which sl_parse_text() has read into `lines` and `report` without
 * its heads. A bad line spoils its whole event, and `report` then counts events. */
void sl_gather_events(const sl_text_options *options, sl_event_shape shape, const char *text,
                      size_t length, const sl_batch *lines, sl_batch *to, sl_text_report *report);

/* Fills the empty `events` with a row for each event, without features. Its label is 0 if a cost
 * is known. starts[e] becomes the row of event e's context, and the number of rows comes last.
 * `events` needs room for as many rows and tags as `batch` has.
 * False if the rows are not events of this shape, as those from a forged cache may not be. */
bool sl_list_events(const sl_batch *batch, sl_event_shape shape, sl_batch *events,
                    uint32_t *starts);
/* As sl_batch_hold_out(), but counts events instead of lines. Returns how many there are. */
size_t sl_hold_out_events(sl_batch *batch, uint64_t events_before, uint64_t period, uint64_t after);

#endif
