/* Vowpal Wabbit's JSON formats, to a batch. Each line is one object, and gives a row or an event.
 *
 *     "name": 0.5, "name": "text", "name": true     features
 *     "name": {...}, "name": [0.5, 2, {...}]        a namespace; an array's numbers are numbered
 *     "_text", "_tag", "_label", "_label_cost"...   words, the tag and the label
 *     "_multi": [{...}, ...], "_labelIndex"         the actions, and the one that has the label
 *
 * Other keys that start with "_" are skipped. The format of the decision service has all this
 * under "c", with the label beside it. */
#ifndef SL_JSON_ROWS_H
#define SL_JSON_ROWS_H

#include "vw/events.h"

typedef struct {
    bool decision_service;
    bool chain_hash; /* a string is hashed with its key's hash as the seed, not joined to its key */
} sl_json_format;

/* As sl_parse_text(), or as sl_gather_events() after it if `shape` has a form. */
sl_text_report sl_parse_json(const sl_text_options *options, sl_event_shape shape,
                             sl_json_format format, const char *text, size_t length,
                             sl_batch *batch);

#endif
