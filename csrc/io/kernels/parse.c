/* The grammar of a line, over the tokens of tokenize.c:
 *
 *     line    = [label [importance [base]]] [tag] { "|" [namespace [":" scale]] { feature } }
 *     feature = name | [name] ":" number | [name] ":" string */
#include <stdlib.h>
#include <strings.h>

#include "common/hash.h"
#include "common/number.h"
#include "common/simd.h"
#include "io/text.h"
#include "io/tokens.h"

enum {
    WINDOW = 12 * 1024, /* bytes that are tokenised at a time, so that their arrays stay in cache */
    MARGIN = 128,
    WRITE_AHEAD = 2048, /* bytes */
};

typedef struct {
    const char *start, *end;
} span;

typedef struct {
    const sl_text_options *options;
    sl_batch *batch;
    sl_tokens tokens;
    size_t window_start; /* in the whole text */
    uint32_t *token_offsets;
    void *memory;
    size_t capacity;
    bool scalar_only; /* the vectorised hashes are not valid for this window */
    sl_text_report report;
    span bad_span;
    size_t n_visits;                    /* to a line's sections */
    size_t visit_of_group[SL_N_GROUPS]; /* the last that found it */
} parser;

static sl_text_status fail_at(parser *p, sl_text_status status, span bad_span) {
    p->bad_span = bad_span;
    return status;
}

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r'; }

SL_INLINE bool equals(span word, const char *text,
                      int (*compare)(const char *, const char *, size_t)) {
    const size_t length = word.end - word.start;
    return strlen(text) == length && !compare(word.start, text, length);
}

/* Whether the whole word is a number whose square is finite. */
SL_INLINE bool read_float(span word, float *out) {
    double value = NAN;
    const bool whole = sl_read_number(word.start, word.end, '.', &value) == word.end;
    *out = (float)value;
    return whole && fabsf(*out) <= SL_MAX_VALUE;
}

SL_INLINE sl_text_status check_label(parser *p, span word, float *label) {
    const sl_text_options *o = p->options;
    if (o->classes && *label == -1) {
        *label = NAN;
        return SL_TEXT_OK;
    }
    if (*label < o->min_label || *label > o->max_label || (o->classes && *label != (int)*label))
        return fail_at(p, SL_TEXT_LABEL_OUT_OF_RANGE, word);
    const bool negated = o->zero_is_negative & (*label == 0);
    p->report.zero_labels += negated;
    *label -= negated;
    return SL_TEXT_OK;
}

SL_INLINE sl_text_status read_label(parser *p, span word, float *label) {
    const sl_text_options *o = p->options;
    for (size_t i = 0; i < o->n_names; i++) {
        if (*word.start == *o->names[i] && equals(word, o->names[i], strncmp)) {
            *label = i;
            return SL_TEXT_OK;
        }
    }
    if (o->n_names || !read_float(word, label)) return fail_at(p, SL_TEXT_BAD_LABEL, word);
    return check_label(p, word, label);
}

/* The last word is the tag if it starts with a quote or touches the bar. */
SL_INLINE span take_tag(span *head) {
    const char *end = head->end;
    while (end > head->start && is_blank(end[-1])) end--;
    const char *start = end;
    while (start > head->start && !is_blank(start[-1])) start--;
    if (start == end || (*start != '\'' && *end != '|')) return (span){end, end};
    head->end = start;
    return (span){start, end};
}

SL_INLINE sl_text_status read_head(parser *p, span head, sl_row *row) {
    const bool negative = *head.start == '-';
    const char *digit = head.start + negative;
    if (digit + 2 == head.end && digit[1] == ' ' && sl_is_digit(*digit) && !p->options->n_names) {
        /* This is the common case of a one-digit label. Multiplying avoids a branch on the sign. */
        row->label = (*digit - '0') * (1 - 2 * negative);
        return check_label(p, (span){head.start, digit + 1}, &row->label);
    }
    span tag = take_tag(&head);
    size_t n_words = 0;
    for (const char *c = head.start; c < head.end; c++) {
        if (is_blank(*c)) continue;
        span word = {c, c};
        while (c < head.end && !is_blank(*c)) word.end = ++c;
        sl_text_status status = SL_TEXT_OK;
        if (++n_words == 1)
            status = read_label(p, word, &row->label);
        else if (n_words > 3u - p->options->classes)
            status = fail_at(p, SL_TEXT_EXTRA_WORD, word);
        else if (!read_float(word, n_words == 2 ? &row->weight : &row->base))
            status = fail_at(p, SL_TEXT_BAD_WEIGHT, word);
        if (status) return status;
    }
    p->report.negative_weights += row->weight < 0;
    if (p->options->classes && row->weight < 0) row->weight = 0;
    if (tag.start == tag.end) return SL_TEXT_OK;
    if (!n_words && p->options->training && read_float(tag, &(float){0}))
        return fail_at(p, SL_TEXT_LABEL_OR_TAG, tag);
    tag.start += *tag.start == '\'';
    memcpy(p->batch->tags + p->batch->size.tag_bytes, tag.start, tag.end - tag.start);
    p->batch->size.tag_bytes += tag.end - tag.start;
    return SL_TEXT_OK;
}

static uint32_t hash_word(const parser *p, span word, uint32_t seed) {
    const size_t length = word.end - word.start;
    return p->options->hash_all ? sl_murmur(word.start, length, seed)
                                : sl_hash_name(word.start, length, seed);
}

typedef struct {
    uint32_t seed, n_anonymous;
    float scale;
    size_t end; /* of its tokens */
} name_space;

/* Parses token i as a feature of any form, and sets its hash and value. */
static sl_text_status read_feature(parser *p, name_space *space, size_t i) {
    const sl_tokens *t = &p->tokens;
    const span name = {t->text + t->start[i], t->text + t->name_end[i]};
    span token = {name.start, t->text + t->end[i]}, text = {name.end + 1, token.end};
    if (p->scalar_only) t->hash[i] = hash_word(p, name, space->seed);
    double value = 1;
    if (text.start == text.end) { /* "x: 2" is "x:2", but "x: y" has lost a value */
        if (i + 1 == space->end) return fail_at(p, SL_TEXT_NO_VALUE, token);
        text = (span){t->text + t->start[i + 1], t->text + t->end[i + 1]};
        if (sl_read_number(text.start, text.end, '.', &value) != text.end)
            return fail_at(p, SL_TEXT_NO_VALUE, token);
        t->value[i + 1] = 0;
        t->end[i + 1] = 0;
        token.end = text.end;
    } else if (text.start < text.end) {
        const char *stop = sl_read_number(text.start, text.end, '.', &value);
        const span word = {text.start + (*text.start == '-' || *text.start == '+'), text.end};
        if (stop > text.start) {
            if (stop < text.end) return fail_at(p, SL_TEXT_BAD_VALUE, token);
        } else if (equals(word, "inf", strncasecmp) || equals(word, "infinity", strncasecmp)) {
            value = INFINITY;
        } else if (equals(word, "nan", strncasecmp)) {
            value = 0;
            p->report.missing_values++;
        } else {
            t->hash[i] = hash_word(p, text, t->hash[i]);
            t->value[i] = 1;
            return SL_TEXT_OK;
        }
    }
    if (name.start == name.end) t->hash[i] = space->seed + space->n_anonymous++;
    t->value[i] = space->scale * (float)value;
    return fabsf(t->value[i]) <= SL_MAX_VALUE ? SL_TEXT_OK : fail_at(p, SL_TEXT_TOO_LARGE, token);
}

/* Parses the tokens after bar m that the vectorised code could not handle. */
static sl_text_status read_uncommon(parser *p, size_t m) {
    const sl_tokens *t = &p->tokens;
    const span name = {t->text + t->mark_end[m], t->text + t->mark_name_end[m]};
    name_space space = {t->mark_hash[m], .scale = 1, .end = t->mark_token[m + 1]};
    if (p->scalar_only && name.start < name.end)
        space.seed = hash_word(p, name, p->options->hash_seed);
    if (*name.end == ':') {
        span text = {name.end + 1, name.end + 1};
        while (!is_blank(*text.end) && *text.end != '|' && *text.end != '\n') text.end++;
        if (name.start == name.end || !read_float(text, &space.scale))
            return fail_at(p, SL_TEXT_BAD_SCALE, (span){name.start - 1, text.end});
    }
    const bool all = p->scalar_only || space.scale != 1;
    for (size_t i = t->mark_token[m]; i < space.end; i++) {
        const bool taken_as_value = !t->end[i];
        if (taken_as_value || !(all || isnan(t->value[i]))) continue;
        const sl_text_status status = read_feature(p, &space, i);
        if (status) return status;
    }
    return SL_TEXT_OK;
}

/* Copies the nonzero tokens in [from, to) into the batch, starting at feature `at`. Returns the new
 * end, and sets *needs_scalar if any value is NaN. */
SL_INLINE size_t copy_features(const sl_tokens *t, size_t from, size_t to, const sl_batch *b,
                               size_t at, unsigned *needs_scalar) {
    for (size_t i = from; i < to; i += SL_LANES) {
        const unsigned live = to - i < SL_LANES ? (1u << (to - i)) - 1 : SL_ALL_LANES;
        const vfloat values = SL_AT(vfloat, t->value + i);
        const unsigned keep = sl_lane_bits(values != 0) & live;
        *needs_scalar |= sl_lane_bits(values != values) & live;
        sl_store_kept(b->values + at, (vuint)values, keep);
        sl_store_kept(b->hashes + at, SL_AT(vuint, t->hash + i), keep);
        at += __builtin_popcount(keep);
    }
    return at;
}

/* Merges the sections from `first` on that share a group. Groups stay in order of first
 * appearance. */
static void regroup(sl_batch *b, size_t first) {
    uint32_t place[SL_N_GROUPS] = {0}, order[SL_N_GROUPS], n_groups = 0;
    sl_section *const sections = b->sections + first, *const last = b->sections + b->size.sections;
    const uint32_t start = sections->start, end = last->start = b->size.features;
    for (sl_section *s = sections; s < last; s++) {
        if (!place[s->group]) order[n_groups++] = s->group;
        place[s->group] += s[1].start - s->start;
    }
    /* A counting sort by group, into the spare capacity after the row. */
    for (uint32_t g = 0, at = end; g < n_groups; g++) {
        const uint32_t count = place[order[g]];
        place[order[g]] = at;
        at += count;
    }
    for (sl_section *s = sections; s < last; s++)
        for (uint32_t i = s->start; i < s[1].start; i++) {
            const uint32_t to = place[s->group]++;
            b->hashes[to] = b->hashes[i];
            b->values[to] = b->values[i];
        }
    memcpy(b->hashes + start, b->hashes + end, (end - start) * sizeof *b->hashes);
    memcpy(b->values + start, b->values + end, (end - start) * sizeof *b->values);
    for (uint32_t g = 0; g < n_groups; g++)
        sections[g] = (sl_section){g ? place[order[g - 1]] - (end - start) : start, order[g]};
    b->size.sections = first + n_groups;
}

static void note_offsets(const parser *p, size_t from, size_t to, size_t at) {
    for (size_t i = from; i < to; i++)
        if (p->tokens.value[i] != 0)
            p->token_offsets[at++] = p->window_start + p->tokens.start[i] - 1;
}

SL_INLINE uint8_t group_of(const sl_tokens *t, size_t bar) {
    return t->mark_end[bar] < t->mark_name_end[bar] ? t->text[t->mark_end[bar]] : ' ';
}

SL_INLINE bool has_short_sections(const sl_tokens *t, size_t first_bar, size_t end_bar) {
    return t->mark_token[end_bar] - t->mark_token[first_bar] < 4 * (end_bar - first_bar);
}

/* Reads a line of many short sections by one copy of all its tokens. False, with nothing added,
 * unless every token is kept as it is, and no group comes back after another. */
__attribute__((noinline)) static bool read_short_sections(parser *p, size_t first_bar,
                                                          size_t end_bar) {
    const sl_tokens t = p->tokens;
    sl_batch *b = p->batch;
    const uint32_t first = t.mark_token[first_bar], n = t.mark_token[end_bar] - first;
    const uint32_t at = b->size.features;
    unsigned is_odd = p->scalar_only || p->token_offsets;
    if (copy_features(&t, first, first + n, b, at, &is_odd) != at + n || is_odd) return false;
    sl_section *section = b->sections + b->size.sections;
    const bool *const ignored = p->options->ignored;
    const size_t visit = ++p->n_visits;
    uint32_t last_group = SL_N_GROUPS;
    for (size_t bar = first_bar; bar < end_bar; bar++) {
        const uint8_t group = group_of(&t, bar);
        const uint32_t from = t.mark_token[bar];
        if (SL_UNLIKELY(t.text[t.mark_name_end[bar]] == ':' || ignored[group])) return false;
        if (SL_UNLIKELY(from == t.mark_token[bar + 1] || group == last_group)) continue;
        if (SL_UNLIKELY(p->visit_of_group[group] == visit)) return false;
        p->visit_of_group[group] = visit;
        *section++ = (sl_section){at - first + from, last_group = group};
    }
    b->size.sections = section - b->sections, b->size.features += n;
    return true;
}

/* Reads the sections of the bars [first_bar, end_bar). */
static sl_text_status read_sections(parser *p, size_t first_bar, size_t end_bar) {
    const sl_tokens t = p->tokens;
    sl_batch *b = p->batch;
    static const bool none[SL_N_GROUPS];
    const bool *const ignored = p->token_offsets ? none : p->options->ignored;
    const size_t visit = ++p->n_visits, first = b->size.sections;
    uint32_t last_group = SL_N_GROUPS;
    bool scattered = false;
    for (size_t bar = first_bar; bar < end_bar; bar++) {
        const size_t from = t.mark_token[bar], to = t.mark_token[bar + 1], at = b->size.features;
        const uint8_t group = group_of(&t, bar);
        unsigned needs_scalar = p->scalar_only | (t.text[t.mark_name_end[bar]] == ':');
        size_t end = copy_features(&t, from, to, b, at, &needs_scalar);
        if (needs_scalar) {
            const sl_text_status status = read_uncommon(p, bar);
            if (status) return status;
            end = copy_features(&t, from, to, b, at, &needs_scalar);
        }
        if (ignored[group]) continue;
        if (p->token_offsets) {
            note_offsets(p, from, to, at);
            if (end > at) b->sections[b->size.sections++] = (sl_section){at, group};
        } else if (end > at && group != last_group) {
            scattered |= p->visit_of_group[group] == visit;
            p->visit_of_group[group] = visit;
            last_group = group;
            b->sections[b->size.sections++] = (sl_section){at, group};
        }
        b->size.features = end;
    }
    if (scattered) regroup(b, first);
    return SL_TEXT_OK;
}

static bool is_save_command(const char *c) {
    c += *c == '\'';
    if (memcmp(c, "save", 4)) return false;
    c += 4;
    if (*c == '_')
        while (!is_blank(*c) && *c != '|' && *c != '\n') c++;
    for (c += *c == '|'; is_blank(*c);) c++;
    return *c == '\n';
}

/* Reads the line between the LFs at these two marks. */
SL_INLINE sl_text_status read_line(parser *p, size_t m, size_t next) {
    const sl_tokens *t = &p->tokens;
    sl_batch *b = p->batch;
    span head = {t->text + t->mark_end[m], t->text + t->mark_end[m + 1] - 1};
    if (t->has_odd_bytes)
        for (const char *c = head.start; *c != '\n'; c++)
            if (*c == '\r' && c[1] != '\n') return fail_at(p, SL_TEXT_LONE_CR, (span){c, c + 1});
    if (!memcmp(head.start, "\xef\xbb\xbf", 3)) head.start += 3;
    const bool has_bar = *head.end == '|';
    while (is_blank(*head.start)) head.start++;
    if (!has_bar && head.start == head.end) return SL_TEXT_OK;
    if ((*head.start == 's' || *head.start == '\'') && is_save_command(head.start)) {
        p->report.save_commands++;
        return SL_TEXT_OK;
    }

    sl_row *row = b->rows + b->size.rows;
    sl_prefetch_to_write(row, WRITE_AHEAD);
    for (size_t s = 0; s < next - m; s += 8)
        sl_prefetch_to_write(b->sections + b->size.sections + s, WRITE_AHEAD);
    *row = (sl_row){NAN, 1, 0, p->report.lines, false, b->size.sections, b->size.tag_bytes};
    const size_t features_before = b->size.features;
    const sl_text_status unread = has_bar ? SL_TEXT_OK : SL_TEXT_NO_BAR;
    sl_text_status status = p->options->skips_heads ? unread : read_head(p, head, row);
    if (status) return has_bar ? status : fail_at(p, SL_TEXT_NO_BAR, head);
    if (!has_short_sections(t, m + 1, next) || !read_short_sections(p, m + 1, next))
        status = read_sections(p, m + 1, next);
    if (SL_LIKELY(!status))
        b->size.rows++;
    else /* or the row before would own what was read of this one */
        b->size = (sl_batch_size){b->size.rows, row->section, features_before, row->tag};
    return status;
}

/* Lays out the arrays for a window of `length` bytes. One that is too near an end of the whole
 * text is copied in between margins. */
static bool load_window(parser *p, const char *text, size_t length, bool has_margins) {
    sl_tokens *t = &p->tokens;
    uint32_t **const arrays[] = {&t->mark_end,   &t->mark_name_end, &t->mark_hash,
                                 &t->mark_token, &t->start,         &t->name_end,
                                 &t->end,        &t->hash,          &t->blocks};
    enum { N_ARRAYS = sizeof arrays / sizeof *arrays };
    const size_t needed = (length + 3 * MARGIN) / 16 * 16;
    if (needed > p->capacity) { /* pages that are never touched cost nothing */
        free(p->memory);
        p->capacity = needed + needed / 64 * 16;
        p->memory = aligned_alloc(64, p->capacity * 4 * (N_ARRAYS + 2));
        if (!p->memory) return false;
    }
    uint32_t *next = p->memory;
    for (int i = 0; i < N_ARRAYS; i++, next += p->capacity) *arrays[i] = next;
    t->value = (float *)next;
    if (has_margins) {
        t->text = text - 1, t->length = length + 1;
        return true;
    }
    char *copy = (char *)(next + p->capacity) + MARGIN;
    memset(copy - MARGIN, ' ', MARGIN);
    memcpy(copy + 1, text, length);
    t->text = copy;
    t->length = length + 1 + (text[length - 1] != '\n');
    copy[0] = copy[t->length - 1] = '\n';
    memset(copy + t->length, ' ', MARGIN);
    return true;
}

static bool tokenize_window(parser *p, const char *text, size_t length, bool has_margins) {
    if (!load_window(p, text, length, has_margins)) return false;
    const sl_batch *b = p->batch;
    if (b->hashes)
        p->tokens.destinations[0] = b->hashes + b->size.features,
        p->tokens.destinations[1] = b->values + b->size.features;
    const size_t n_tokens = sl_tokenize(&p->tokens, p->options->hash_seed),
                 n_marks = p->tokens.n_marks;
    p->scalar_only = p->tokens.has_odd_bytes || p->options->hash_all;
    /* Regrouping needs room for a second copy of a row. */
    return sl_batch_reserve(p->batch, (sl_batch_size){n_marks, n_marks, 2 * n_tokens, length});
}

/* Returns false to stop. */
static bool read_window(parser *p) {
    const sl_tokens *t = &p->tokens;
    sl_text_report *report = &p->report;
    for (size_t m = 0, next = 1; next < t->n_marks; m = next++, report->lines++) {
        while (t->text[t->mark_end[next] - 1] != '\n') next++;
        const sl_text_status status = read_line(p, m, next);
        if (!status) continue;
        if (!report->status) {
            report->status = status;
            report->bad_line = report->lines;
            report->bad_start = p->window_start + (p->bad_span.start - t->text - 1);
            report->bad_end = p->window_start + (p->bad_span.end - t->text - 1);
        }
        if (!p->options->skip_bad_rows) return false;
        report->skipped_rows++;
    }
    return true;
}

SL_KERNEL(sl_text_report, sl_parse_text,
          (const sl_text_options *options, const char *text, size_t length, sl_batch *batch,
           uint32_t *tokens),
          (options, text, length, batch, tokens)) {
    parser p = {.options = options, .batch = batch, .token_offsets = tokens};
    for (size_t start = 0, end; start < length; start = end) {
        const size_t enough = start + WINDOW;
        const char *lf = enough < length ? memchr(text + enough, '\n', length - enough) : NULL;
        end = lf ? (size_t)(lf + 1 - text) : length;
        p.window_start = start;
        const bool has_margins = start > MARGIN && end + MARGIN <= length;
        if (!tokenize_window(&p, text + start, end - start, has_margins))
            p.report.status = SL_TEXT_NO_MEMORY;
        if (p.report.status == SL_TEXT_NO_MEMORY || !read_window(&p)) break;
    }
    free(p.memory);
    sl_batch_seal(batch);
    return p.report;
}
