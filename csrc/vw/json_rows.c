#include "vw/json_rows.h"

#include <strings.h>

#include "common/hash.h"
#include "common/number.h"
#include "io/json_text.h"

enum { MAX_DEPTH = 32, PADDING = 16 };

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
    uint32_t hash, group;
} name_space;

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

static bool fail_at(parser *p, sl_text_status status, sl_slice fault) {
    p->status = status, p->fault = fault;
    return false;
}

/* Blames the rest of the line. */
static bool malformed(parser *p) {
    return fail_at(p, SL_TEXT_NOT_JSON, (sl_slice){p->at, p->line.data + p->line.size});
}

static size_t length_of(sl_slice text) { return text.end - text.start; }

SL_INLINE bool is_named(sl_slice key, const char *name) {
    return length_of(key) == strlen(name) && !strncasecmp(key.start, name, strlen(name));
}

/* JSON's own grammar. ------------------------------------------------------------------------ */

SL_INLINE bool take(parser *p, char mark) {
    const bool is_next = sl_json_peek(&p->at) == mark;
    p->at += is_next;
    return is_next;
}

SL_INLINE bool take_literal(parser *p, const char *word) {
    const bool is_next = !memcmp(p->at, word, strlen(word));
    p->at += is_next * strlen(word);
    return is_next;
}

SL_INLINE bool read_string(parser *p, sl_slice *out) {
    if (sl_json_peek(&p->at) != '"') return malformed(p);
    out->start = p->at + 1;
    return (out->end = sl_json_string(&p->at)) || malformed(p);
}

SL_INLINE bool read_number(parser *p, sl_slice *text, double *value) {
    sl_json_peek(&p->at);
    *text = (sl_slice){p->at, sl_read_number(p->at, p->line.data + p->line.size, '.', value)};
    p->at = (char *)text->end;
    return length_of(*text) || malformed(p);
}

/* Whether the array or object has another item. *n counts them. Check `status` at the end. */
SL_INLINE bool next_item(parser *p, char closing, size_t *n) {
    if (p->status || take(p, closing)) return false;
    return !(*n)++ || take(p, ',') || malformed(p);
}

SL_INLINE bool next_key(parser *p, size_t *n, sl_slice *key) {
    if (!next_item(p, '}', n) || !read_string(p, key)) return false;
    if (!take(p, ':')) return malformed(p);
    sl_json_peek(&p->at);
    return true;
}

static bool skip_nested(parser *p, int depth);

SL_INLINE bool skip_value(parser *p, int depth) {
    if (!sl_is_digit(sl_json_peek(&p->at))) return skip_nested(p, depth);
    char *at = p->at; /* a number that is not used need not be converted */
    while (sl_is_digit(*at) || *at == '.' || *at == '-' || *at == '+' || (*at | ' ') == 'e') at++;
    p->at = at;
    return true;
}

static bool skip_nested(parser *p, int depth) {
    sl_slice text;
    size_t n = 0;
    if (depth > MAX_DEPTH) return malformed(p);
    if (take(p, '{'))
        while (next_key(p, &n, &text)) skip_value(p, depth + 1);
    else if (take(p, '['))
        while (next_item(p, ']', &n)) skip_value(p, depth + 1);
    else if (*p->at == '"')
        read_string(p, &text);
    else if (!(take_literal(p, "null") || take_literal(p, "true") || take_literal(p, "false")))
        read_number(p, &text, &(double){0});
    return !p->status;
}

/* Labels. ------------------------------------------------------------------------------------ */

static bool read_label_part(parser *p, sl_slice key, sl_slice name) {
    static const char *const names[N_PARTS] = {"",       "label", "weight",     "initial",
                                               "action", "cost",  "probability"};
    const bool has_costs = p->writer.shape.form;
    if (take_literal(p, "null")) return true;
    for (int part = has_costs ? ACTION : LABEL; part < (has_costs ? N_PARTS : ACTION); part++)
        if (is_named(name, names[part]) && *p->at != '"')
            return read_number(p, p->owner->parts + part, &(double){0});
    return fail_at(p, SL_TEXT_BAD_FIELD, key);
}

/* Of a key that starts with "_label". */
static bool read_label(parser *p, sl_slice key) {
    const sl_slice rest = {key.start + strlen("_label"), key.end};
    if (length_of(rest) && *rest.start == '_')
        return read_label_part(p, key, (sl_slice){rest.start + 1, rest.end});
    if (take_literal(p, "null")) return true;
    if (is_named(rest, "index")) return read_number(p, &p->label_index, &(double){0});
    if (length_of(rest)) return fail_at(p, SL_TEXT_BAD_FIELD, key);
    if (*p->at == '"') return read_string(p, p->owner->parts + WHOLE);
    if (!take(p, '{')) return read_number(p, p->owner->parts + WHOLE, &(double){0});
    for (size_t n = 0; next_key(p, &n, &key);) read_label_part(p, key, key);
    return !p->status;
}

static bool is_label_key(sl_slice key) {
    return length_of(key) >= strlen("_label") && !memcmp(key.start, "_label", strlen("_label"));
}

/* From the first part of the label to the last. It is NULL if there is none. */
static sl_slice label_extent(const entry *e) {
    sl_slice all = {NULL, NULL};
    for (const sl_slice *part = e->parts; part < e->parts + N_PARTS; part++) {
        if (!part->start) continue;
        if (!all.start || part->start < all.start) all.start = part->start;
        if (!all.end || part->end > all.end) all.end = part->end;
    }
    return all;
}

static char *put_part(char *out, sl_slice part, const char *otherwise, char separator) {
    const sl_slice text = part.start ? part : (sl_slice){otherwise, otherwise + strlen(otherwise)};
    if (separator && length_of(text)) *out++ = separator;
    return (char *)memcpy(out, text.start, length_of(text)) + length_of(text);
}

/* Spells the label as the text format does, so that one reader checks both. `head_text` has room
 * for the labels of the whole line. */
static sl_slice spelled_label(parser *p, const entry *e) {
    const sl_slice *parts = e->parts;
    char *const start = p->head_text.data + p->head_text.size, *out = start;
    if (parts[WHOLE].start) {
        out = put_part(out, parts[WHOLE], "", 0);
    } else if (parts[LABEL].start) {
        out = put_part(out, parts[LABEL], "", 0);
        out = put_part(put_part(out, parts[WEIGHT], "1", ' '), parts[INITIAL], "", ' ');
    } else if (parts[COST].start) {
        out = put_part(out, parts[ACTION], "0", 0);
        out = put_part(put_part(out, parts[COST], "", ':'), parts[PROBABILITY], "", ':');
    }
    p->head_text.size += out - start;
    return (sl_slice){start, out};
}

/* Features. ---------------------------------------------------------------------------------- */

SL_INLINE uint32_t hash_of(const parser *p, sl_slice name, uint32_t seed) {
    return p->options->hash_all ? sl_murmur(name.start, length_of(name), seed)
                                : sl_hash_name(name.start, length_of(name), seed);
}

SL_INLINE name_space space_named(const parser *p, sl_slice name) {
    const uint8_t group = length_of(name) ? *name.start : 0;
    return (name_space){hash_of(p, name, p->options->hash_seed), group};
}

static name_space default_space(const parser *p) {
    static const char name[] = " ";
    return space_named(p, (sl_slice){name, name + 1});
}

SL_INLINE void add_feature(parser *p, name_space space, uint32_t hash, float value) {
    if (value == 0 || p->options->ignored[space.group]) return;
    sl_buffer *features = p->owner == &p->top ? &p->top_features : &p->action_features;
    feature *added = (feature *)sl_buffer_room(features, sizeof *added);
    if (added) *added = (feature){hash, space.group, value}, features->size += sizeof *added;
}

SL_INLINE bool add_number(parser *p, name_space space, uint32_t hash) {
    sl_slice text;
    double value = 0;
    if (!read_number(p, &text, &value)) return false;
    if (!(fabsf((float)value) <= SL_MAX_VALUE)) return fail_at(p, SL_TEXT_TOO_LARGE, text);
    add_feature(p, space, hash, value);
    return true;
}

/* VW replaces what its text format could not hold in a name. */
SL_INLINE void replace_separators(sl_slice text) {
    for (char *c = (char *)text.start; c < text.end; c++)
        if (*c == ' ' || *c == '\t' || *c == '|' || *c == ':') *c = '_';
}

SL_INLINE bool add_string(parser *p, name_space space, sl_slice key) {
    sl_slice text;
    if (!read_string(p, &text)) return false;
    replace_separators(text);
    uint32_t seed = space.hash;
    if (p->format.chain_hash)
        seed = hash_of(p, key, seed);
    else /* the key moves up, over the marks between them */
        text.start = memmove((char *)text.start - length_of(key), key.start, length_of(key));
    add_feature(p, space, hash_of(p, text, seed), 1);
    return true;
}

static bool add_words(parser *p, name_space space) {
    sl_slice text;
    if (!read_string(p, &text)) return false;
    for (sl_slice word = {text.start, text.start}; word.start < text.end; word.start = ++word.end) {
        while (word.end < text.end && *word.end != ' ' && *word.end != '\t') word.end++;
        replace_separators(word);
        if (length_of(word)) add_feature(p, space, hash_of(p, word, space.hash), 1);
    }
    return true;
}

static bool read_object(parser *p, name_space space, int depth);

static bool read_array(parser *p, name_space space, sl_slice key, int depth) {
    uint32_t hash = space.hash;
    for (size_t n = 0; next_item(p, ']', &n);) {
        if (take(p, '{'))
            read_object(p, space, depth + 1);
        else if (*p->at == '"' || *p->at == '[' || *p->at == 't' || *p->at == 'f')
            fail_at(p, SL_TEXT_BAD_FIELD, key);
        else if (!take_literal(p, "null"))
            add_number(p, space, hash++);
    }
    return !p->status;
}

static bool read_actions(parser *p, sl_slice key, int depth) {
    if (p->has_actions || p->writer.shape.form != SL_ACTION_LINES || !take(p, '['))
        return fail_at(p, SL_TEXT_BAD_FIELD, key);
    p->has_actions = true;
    const name_space space = default_space(p);
    for (size_t n = 0; next_item(p, ']', &n);) {
        if (!(p->owner = (entry *)sl_buffer_room(&p->actions, sizeof(entry))))
            return fail_at(p, SL_TEXT_NO_MEMORY, key);
        p->actions.size += sizeof(entry);
        *p->owner = (entry){.first_feature = p->action_features.size / sizeof(feature)};
        take(p, '{') ? read_object(p, space, depth + 1) : fail_at(p, SL_TEXT_BAD_FIELD, key);
    }
    p->owner = &p->top;
    return !p->status;
}

static bool is_of_other_reduction(sl_slice key) {
    return is_named(key, "_slots") || is_named(key, "_outcomes") || is_named(key, "_graph") ||
           is_named(key, "__aid");
}

/* Of a key that starts with an underscore. */
static bool read_special(parser *p, name_space space, sl_slice key, int depth) {
    if (is_label_key(key)) return read_label(p, key);
    if (take_literal(p, "null")) return true;
    if (is_named(key, "_multi")) return read_actions(p, key, depth);
    if (is_named(key, "_text")) return add_words(p, space);
    if (is_of_other_reduction(key)) return fail_at(p, SL_TEXT_OTHER_REDUCTION, key);
    if (!is_named(key, "_tag")) return skip_value(p, depth);
    const sl_slice *tag = &p->owner->tag;
    if (!read_string(p, &p->owner->tag)) return false;
    /* A line break would give -p more lines than there are rows. */
    return !memchr(tag->start, '\n', length_of(*tag)) || fail_at(p, SL_TEXT_BAD_FIELD, key);
}

/* Its brace has been read. */
static bool read_object(parser *p, name_space space, int depth) {
    sl_slice key;
    if (depth > MAX_DEPTH) return malformed(p);
    for (size_t n = 0; next_key(p, &n, &key);) {
        if (length_of(key) && *key.start == '_')
            read_special(p, space, key, depth);
        else if (*p->at == '"')
            add_string(p, space, key);
        else if (take(p, '{'))
            read_object(p, space_named(p, key), depth + 1);
        else if (take(p, '['))
            read_array(p, space_named(p, key), key, depth);
        else if (take_literal(p, "true"))
            add_feature(p, space, hash_of(p, key, space.hash), 1);
        else if (!take_literal(p, "false") && !take_literal(p, "null"))
            add_number(p, space, hash_of(p, key, space.hash));
    }
    return !p->status;
}

/* The service's log keeps each event with the probability 1 - pdrop. */
static bool read_drop_rate(parser *p, sl_slice key) {
    double rate = 0;
    if (!take_literal(p, "null") && !read_number(p, &(sl_slice){0}, &rate)) return false;
    p->importance = 1 / (1 - (float)rate);
    return (rate >= 0 && (float)rate < 1) || fail_at(p, SL_TEXT_BAD_FIELD, key);
}

static bool read_service_event(parser *p) {
    sl_slice key;
    for (size_t n = 0; next_key(p, &n, &key);) {
        if (length_of(key) == 1 && *key.start == 'c' && take(p, '{'))
            p->has_context = read_object(p, default_space(p), 1);
        else if (is_label_key(key))
            read_label(p, key);
        else if (is_named(key, "pdrop"))
            read_drop_rate(p, key);
        else if (is_named(key, "_skipLearn") && take_literal(p, "true"))
            p->is_skipped = true;
        else if (is_of_other_reduction(key))
            fail_at(p, SL_TEXT_OTHER_REDUCTION, key);
        else
            skip_value(p, 1);
    }
    /* Its logs also hold lines that only report an outcome. */
    p->is_skipped |= !p->has_context && !label_extent(&p->top).start;
    return !p->status;
}

/* Rows. -------------------------------------------------------------------------------------- */

/* Appends a row without a label, with a section for each group. It has room. */
static void add_row(sl_batch *b, size_t line, feature *features, size_t first, size_t end) {
    b->rows[b->size.rows++] = (sl_row){NAN, 1, 0, line, 0, b->size.sections, b->size.tag_bytes};
    for (size_t n_left = end - first; n_left; first++) {
        const uint32_t group = features[first].group;
        if (group == SL_N_GROUPS) continue;
        b->sections[b->size.sections++] = (sl_section){b->size.features, group};
        for (feature *f = features + first; f < features + end; f++) {
            if (f->group != group) continue;
            b->hashes[b->size.features] = f->hash, b->values[b->size.features++] = f->value;
            f->group = SL_N_GROUPS, n_left--;
        }
    }
}

static bool add_plain_row(parser *p, sl_batch *to) {
    const sl_slice label = spelled_label(p, &p->top), fault = label_extent(&p->top);
    const size_t n = p->top_features.size / sizeof(feature), tag_length = length_of(p->top.tag);
    if (memchr(label.start, '|', length_of(label)) || memchr(label.start, '\n', length_of(label)))
        return fail_at(p, SL_TEXT_BAD_LABEL, fault);
    memcpy((char *)label.end, " |", 2);
    p->labels.size = (sl_batch_size){0};
    const sl_text_report read =
        sl_parse_text(p->options, label.start, length_of(label) + 2, &p->labels, NULL);
    if (read.status) return fail_at(p, read.status, fault);
    if (!p->labels.size.rows) return fail_at(p, SL_TEXT_BAD_LABEL, fault);
    if (!sl_batch_reserve(to, (sl_batch_size){1, n, n, tag_length}))
        return fail_at(p, SL_TEXT_NO_MEMORY, fault);
    p->report.zero_labels += read.zero_labels, p->report.negative_weights += read.negative_weights;
    add_row(to, p->report.lines, (feature *)p->top_features.data, 0, n);
    sl_row *row = to->rows + to->size.rows - 1;
    const sl_row *head = p->labels.rows;
    row->label = head->label, row->weight = head->weight, row->base = head->base;
    if (tag_length) memcpy(to->tags + to->size.tag_bytes, p->top.tag.start, tag_length);
    to->size.tag_bytes += tag_length;
    return true;
}

/* Gives the label of the line to the action that `_labelIndex` names. */
static bool hand_label_down(parser *p, entry *actions, size_t n_actions) {
    const sl_slice label = label_extent(&p->top), named = p->label_index;
    double index = -1;
    if (!label.start) return true;
    if (named.start) sl_read_number(named.start, named.end, '.', &index);
    if (!(index >= 0 && index < n_actions && index == (size_t)index))
        return fail_at(p, SL_TEXT_BAD_LABEL_INDEX, named.start ? named : label);
    if (label_extent(actions + (size_t)index).start) return fail_at(p, SL_TEXT_SECOND_COST, label);
    memcpy(actions[(size_t)index].parts, p->top.parts, sizeof p->top.parts);
    return true;
}

static bool add_event(parser *p) {
    static const char shared[] = "shared";
    entry *const actions = (entry *)p->actions.data;
    const size_t n_actions = p->actions.size / sizeof(entry), line = p->report.lines,
                 n_top = p->top_features.size / sizeof(feature),
                 n_own = p->action_features.size / sizeof(feature);
    const bool lists_actions = p->writer.shape.form == SL_ACTION_LINES;
    const sl_slice whole = {p->line.data, p->line.data + p->line.size};
    if (lists_actions && !n_actions) return fail_at(p, SL_TEXT_NO_ACTIONS, whole);
    if (lists_actions && !hand_label_down(p, actions, n_actions)) return false;
    sl_head *heads = (sl_head *)sl_buffer_room(&p->heads, (n_actions + 1) * sizeof *heads);
    const sl_batch_size size = {n_actions + 1, n_top + n_own, n_top + n_own, 0};
    p->rows.size = (sl_batch_size){0};
    if (!heads || !sl_batch_reserve(&p->rows, size)) return fail_at(p, SL_TEXT_NO_MEMORY, whole);
    heads[0].label =
        lists_actions ? (sl_slice){shared, strchr(shared, 0)} : spelled_label(p, &p->top);
    heads[0].tag = p->top.tag;
    add_row(&p->rows, line, (feature *)p->top_features.data, 0, n_top);
    for (size_t a = 0; a < n_actions; a++) {
        const size_t end = a + 1 < n_actions ? actions[a + 1].first_feature : n_own;
        heads[a + 1].label = spelled_label(p, actions + a);
        add_row(&p->rows, line, (feature *)p->action_features.data, actions[a].first_feature, end);
    }
    sl_batch_seal(&p->rows);
    const sl_text_status status =
        sl_add_event(&p->writer, &p->rows, 0, n_actions + 1, heads, p->importance);
    if (!status) return true;
    const entry *culprit = &p->top; /* the last one whose label starts before the fault */
    for (size_t a = 0; a < n_actions && status != SL_TEXT_NO_MEMORY; a++)
        if (heads[a + 1].label.start <= p->writer.fault.start) culprit = actions + a;
    return fail_at(p, status, label_extent(culprit));
}

static bool read_line(parser *p, const char *text, size_t length) {
    p->line.size = p->head_text.size = p->actions.size = 0;
    p->top_features.size = p->action_features.size = 0;
    p->status = SL_TEXT_OK, p->top = (entry){0}, p->owner = &p->top;
    p->label_index = (sl_slice){0}, p->importance = 1;
    p->has_actions = p->has_context = p->is_skipped = false;
    /* A spelled label is shorter than its keys and values were. */
    if (!sl_buffer_room(&p->line, length + PADDING) ||
        !sl_buffer_room(&p->head_text, length + PADDING))
        return fail_at(p, SL_TEXT_NO_MEMORY, p->fault);
    p->at = memcpy(p->line.data, text, p->line.size = length);
    memset(p->at + length, '\n', PADDING);
    take_literal(p, "\xef\xbb\xbf");
    if (sl_json_peek(&p->at) == '\n') return true;
    if (!take(p, '{')) return malformed(p);
    if (!(p->format.decision_service ? read_service_event(p) : read_object(p, default_space(p), 0)))
        return false;
    if (sl_json_peek(&p->at) != '\n') return malformed(p);
    if (p->top_features.failed || p->action_features.failed)
        return fail_at(p, SL_TEXT_NO_MEMORY, p->fault);
    return p->is_skipped || (p->writer.shape.form ? add_event(p) : add_plain_row(p, p->writer.to));
}

sl_text_report sl_parse_json(const sl_text_options *options, sl_event_shape shape,
                             sl_json_format format, const char *text, size_t length,
                             sl_batch *batch) {
    parser p = {options, format, .writer = {options, shape, .to = batch}};
    sl_text_report *report = &p.report;
    for (size_t start = 0, end; start < length; start = end + 1, report->lines++) {
        const char *newline = memchr(text + start, '\n', length - start);
        end = newline ? (size_t)(newline - text) : length;
        if (read_line(&p, text + start, end - start)) continue;
        if (p.status == SL_TEXT_NO_MEMORY) {
            report->status = p.status;
            break;
        }
        if (!report->status) {
            report->status = p.status, report->bad_line = report->lines;
            report->bad_start = start + (p.fault.start - p.line.data);
            report->bad_end = start + (p.fault.end - p.line.data);
        }
        if (!options->skip_bad_rows) break;
        report->skipped_rows++;
    }
    const sl_buffer buffers[] = {p.line,    p.heads,        p.head_text,
                                 p.actions, p.top_features, p.action_features};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) free(buffers[i].data);
    sl_batch_free(&p.rows), sl_batch_free(&p.labels);
    sl_event_writer_free(&p.writer);
    sl_batch_seal(batch);
    return p.report;
}
