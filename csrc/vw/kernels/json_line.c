#include "vw/json_line.h"

#include <strings.h>

#include "common/hash.h"
#include "common/number.h"
#include "common/simd.h"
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
    if (sl_json_peek(&p->at) != mark) return false;
    p->at++; /* after a branch, so that the next read need not wait for this one */
    return true;
}

SL_INLINE bool take_literal(parser *p, const char *word) {
    if (memcmp(p->at, word, strlen(word))) return false;
    p->at += strlen(word);
    return true;
}

/* In a line without escapes, strings lie between its quotes, taken in pairs. Listing those first
 * means that reading a string need not wait for the scan of the one before. */
static void list_quotes(parser *p) {
    uint32_t *const first = (uint32_t *)p->quotes.data, *end = first;
    uint64_t escapes = 0;
    for (size_t i = 0; i < p->line.size; i += 64) {
        end = sl_append_positions(end, sl_bytes_equal(p->line.data + i, '"'), i);
        escapes |= sl_bytes_equal(p->line.data + i, '\\');
    }
    p->next_quote = escapes || (end - first) % 2 ? NULL : first;
}

SL_INLINE bool scan_string(parser *p, sl_slice *out) {
    out->start = p->at + 1;
    return (out->end = sl_json_string(&p->at)) || malformed(p);
}

SL_INLINE bool read_string(parser *p, sl_slice *out) {
    if (sl_json_peek(&p->at) != '"') return malformed(p);
    if (!p->next_quote) return scan_string(p, out);
    *out = (sl_slice){p->at + 1, p->line.data + p->next_quote[1]};
    p->at = (char *)out->end + 1, p->next_quote += 2;
    return true;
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

static sl_slice *new_part(parser *p, label_part part) {
    p->owner->given |= 1u << part;
    return p->owner->parts + part;
}

static bool read_label_part(parser *p, sl_slice key, sl_slice name) {
    static const char *const names[N_PARTS] = {"",       "label", "weight",     "initial",
                                               "action", "cost",  "probability"};
    const bool has_costs = p->writer.shape.form;
    if (take_literal(p, "null")) return true;
    for (int part = has_costs ? ACTION : LABEL; part < (has_costs ? N_PARTS : ACTION); part++)
        if (is_named(name, names[part]) && *p->at != '"')
            return read_number(p, new_part(p, part), &(double){0});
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
    if (*p->at == '"') return read_string(p, new_part(p, WHOLE));
    if (!take(p, '{')) return read_number(p, new_part(p, WHOLE), &(double){0});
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

SL_INLINE feature with_hash(name_space space, uint32_t hash) {
    return (feature){.seed = hash, .group = space.group};
}

/* Leaves a name to sl_hash_names(), unless that would hash it otherwise. */
SL_INLINE feature with_name(const parser *p, name_space space, sl_slice name) {
    if (SL_UNLIKELY(p->options->hash_all || (uint8_t)*name.start <= ' ' ||
                    (uint8_t)name.end[-1] <= ' '))
        return with_hash(space, hash_of(p, name, space.hash));
    return (feature){name.start - p->line.data, name.end - p->line.data, space.hash,
                     .group = space.group};
}

SL_INLINE void add_feature(parser *p, feature f, float value) {
    if ((f.value = value) == 0 || p->options->ignored[f.group]) return;
    sl_buffer *features = p->owner == &p->top ? &p->top_features : &p->action_features;
    feature *added = (feature *)sl_buffer_room(features, sizeof *added);
    if (added) *added = f, features->size += sizeof *added;
}

SL_INLINE bool add_number(parser *p, feature f) {
    sl_slice text = {0};
    double value = 0;
    if (!read_number(p, &text, &value)) return false;
    if (!(fabsf((float)value) <= SL_MAX_VALUE)) return fail_at(p, SL_TEXT_TOO_LARGE, text);
    add_feature(p, f, value);
    return true;
}

/* VW replaces what its text format could not hold in a name. */
SL_INLINE void replace_separators(sl_slice text) {
    typedef int8_t bytes __attribute__((vector_size(16)));
    const bytes places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (char *at = (char *)text.start; at < text.end; at += sizeof(bytes)) {
        bytes c;
        uint64_t halves[2];
        memcpy(&c, at, sizeof c);
        const int8_t n = text.end - at < 16 ? text.end - at : 16;
        const bytes found = ((c == ' ') | (c == '\t') | (c == '|') | (c == ':')) & (places < n);
        memcpy(halves, &found, sizeof found);
        if (SL_LIKELY(!(halves[0] | halves[1]))) continue;
        c = (c & ~found) | ('_' & found);
        memcpy(at, &c, sizeof c);
    }
}

SL_INLINE bool add_string(parser *p, name_space space, sl_slice key) {
    sl_slice text = {0};
    if (!read_string(p, &text)) return false;
    replace_separators(text);
    if (p->format.chain_hash)
        space.hash = hash_of(p, key, space.hash);
    else /* the key moves up, over the marks between them */
        text.start = memmove((char *)text.start - length_of(key), key.start, length_of(key));
    add_feature(p, with_name(p, space, text), 1);
    return true;
}

static bool add_words(parser *p, name_space space) {
    sl_slice text = {0};
    if (!read_string(p, &text)) return false;
    for (sl_slice word = {text.start, text.start}; word.start < text.end; word.start = ++word.end) {
        while (word.end < text.end && *word.end != ' ' && *word.end != '\t') word.end++;
        replace_separators(word);
        if (length_of(word)) add_feature(p, with_name(p, space, word), 1);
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
            add_number(p, with_hash(space, hash++));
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
        start_entry(p->owner, p->action_features.size / sizeof(feature));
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
            add_feature(p, with_name(p, space, key), 1);
        else if (!take_literal(p, "false") && !take_literal(p, "null"))
            add_number(p, with_name(p, space, key));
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
    p->is_skipped |= !p->has_context && !p->top.given;
    return !p->status;
}

SL_KERNEL(bool, sl_read_json_line, (parser * p), (p)) {
    list_quotes(p);
    take_literal(p, "\xef\xbb\xbf");
    p->is_skipped = sl_json_peek(&p->at) == '\n';
    if (p->is_skipped) return true;
    if (!take(p, '{')) return malformed(p);
    if (!(p->format.decision_service ? read_service_event(p) : read_object(p, default_space(p), 0)))
        return false;
    return sl_json_peek(&p->at) == '\n' || malformed(p);
}
