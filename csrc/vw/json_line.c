#include "vw/json_line.h"

#include <strings.h>

#include "common/hash.h"
#include "common/number.h"
#include "io/json_text.h"

enum { MAX_DEPTH = 32 };

typedef struct {
    uint32_t hash, group;
} name_space;

/* Blames the rest of the line. */
static bool malformed(parser *p) {
    return fail_at(p, SL_TEXT_NOT_JSON, (sl_slice){p->at, p->line.data + p->line.size});
}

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
    sl_slice text = {0};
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
    sl_slice text = {0};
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
    sl_slice text = {0};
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
    sl_slice text = {0};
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
    sl_slice key = {0};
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
    sl_slice key = {0};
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

bool sl_read_json_line(parser *p) {
    take_literal(p, "\xef\xbb\xbf");
    p->is_skipped = sl_json_peek(&p->at) == '\n';
    if (p->is_skipped) return true;
    if (!take(p, '{')) return malformed(p);
    if (!(p->format.decision_service ? read_service_event(p) : read_object(p, default_space(p), 0)))
        return false;
    return sl_json_peek(&p->at) == '\n' || malformed(p);
}
