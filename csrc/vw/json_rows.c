#include "common/cpu.h"
#include "common/number.h"
#include "io/tokens.h"
#include "vw/json_line.h"

enum { PADDING = 64 }; /* bytes after a line, and empty names after its last */

static char *put_part(char *out, const entry *e, label_part part, const char *otherwise,
                      char separator) {
    const sl_slice text =
        has_part(e, part) ? e->parts[part] : (sl_slice){otherwise, otherwise + strlen(otherwise)};
    if (separator && length_of(text)) *out++ = separator;
    return (char *)memcpy(out, text.start, length_of(text)) + length_of(text);
}

/* Spells the label as the text format does, so that one reader checks both. `head_text` has room
 * for the labels of the whole line. */
static sl_slice spelled_label(parser *p, const entry *e) {
    char *const start = p->head_text.data + p->head_text.size, *out = start;
    if (has_part(e, WHOLE)) {
        out = put_part(out, e, WHOLE, "", 0);
    } else if (has_part(e, LABEL)) {
        out = put_part(out, e, LABEL, "", 0);
        out = put_part(put_part(out, e, WEIGHT, "1", ' '), e, INITIAL, "", ' ');
    } else if (has_part(e, COST)) {
        out = put_part(out, e, ACTION, "0", 0);
        out = put_part(put_part(out, e, COST, "", ':'), e, PROBABILITY, "", ':');
    }
    p->head_text.size += out - start;
    return (sl_slice){start, out};
}

/* The names of a line's features, in the order of their rows. */
typedef struct {
    uint32_t *start, *end;
    size_t n;
} name_list;

/* Makes room for n names. After a failure, `start` is NULL. */
static name_list no_names(parser *p, size_t n) {
    uint32_t *start = (uint32_t *)sl_buffer_room(&p->names, 2 * (n + PADDING) * sizeof *start);
    return (name_list){start, start ? start + n + PADDING : NULL, 0};
}

/* Replaces the seeds of the last features by their hashes. */
static void hash_names(const parser *p, name_list names, sl_batch *b) {
    memset(names.start + names.n, 0, PADDING * sizeof *names.start);
    memset(names.end + names.n, 0, PADDING * sizeof *names.end);
    sl_hash_names(p->line.data, names.start, names.end, names.n,
                  b->hashes + b->size.features - names.n);
}

/* Appends a row without a label, with a section for each group. It has room. */
SL_INLINE void add_row(sl_batch *b, size_t line, feature *features, size_t first, size_t end,
                       name_list *names) {
    sl_batch_size size = b->size; /* a copy stays in registers */
    b->rows[size.rows++] = (sl_row){NAN, 1, 0, line, 0, size.sections, size.tag_bytes};
    for (size_t n_left = end - first; n_left; first++) {
        const uint32_t group = features[first].group;
        if (group == SL_N_GROUPS) continue;
        b->sections[size.sections++] = (sl_section){size.features, group};
        for (feature *f = features + first; f < features + end; f++) {
            if (f->group != group) continue;
            b->hashes[size.features] = f->seed, b->values[size.features++] = f->value;
            names->start[names->n] = f->name_start, names->end[names->n++] = f->name_end;
            f->group = SL_N_GROUPS, n_left--;
        }
    }
    b->size = size;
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
    name_list names = no_names(p, n);
    if (!names.start || !sl_batch_reserve(to, (sl_batch_size){1, n, n, tag_length}))
        return fail_at(p, SL_TEXT_NO_MEMORY, fault);
    p->report.zero_labels += read.zero_labels, p->report.negative_weights += read.negative_weights;
    add_row(to, p->report.lines, (feature *)p->top_features.data, 0, n, &names);
    hash_names(p, names, to);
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
    entry *const chosen = actions + (size_t)index;
    if (chosen->given) return fail_at(p, SL_TEXT_SECOND_COST, label);
    chosen->given = p->top.given;
    memcpy(chosen->parts, p->top.parts, sizeof p->top.parts);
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
    name_list names = no_names(p, size.features);
    if (!heads || !names.start || !sl_batch_reserve(&p->rows, size))
        return fail_at(p, SL_TEXT_NO_MEMORY, whole);
    heads[0].label =
        lists_actions ? (sl_slice){shared, strchr(shared, 0)} : spelled_label(p, &p->top);
    heads[0].tag = p->top.tag;
    add_row(&p->rows, line, (feature *)p->top_features.data, 0, n_top, &names);
    for (size_t a = 0; a < n_actions; a++) {
        const size_t end = a + 1 < n_actions ? actions[a + 1].first_feature : n_own;
        heads[a + 1].label = spelled_label(p, actions + a);
        add_row(&p->rows, line, (feature *)p->action_features.data, actions[a].first_feature, end,
                &names);
    }
    hash_names(p, names, &p->rows);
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
    p->status = SL_TEXT_OK, p->owner = &p->top;
    start_entry(&p->top, 0);
    p->label_index = (sl_slice){0}, p->importance = 1;
    p->has_actions = p->has_context = p->is_skipped = false;
    /* A spelled label is shorter than its keys and values were. */
    if (!sl_buffer_room(&p->line, length + PADDING) ||
        !sl_buffer_room(&p->head_text, length + PADDING) ||
        !sl_buffer_room(&p->quotes, (length + PADDING) * sizeof *p->next_quote))
        return fail_at(p, SL_TEXT_NO_MEMORY, p->fault);
    p->at = memcpy(p->line.data, text, p->line.size = length);
    memset(p->at + length, '\n', PADDING);
    if (!sl_read_json_line(p)) return false;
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
    const sl_buffer buffers[] = {p.line,   p.heads,   p.head_text,    p.names,
                                 p.quotes, p.actions, p.top_features, p.action_features};
    for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) free(buffers[i].data);
    sl_batch_free(&p.rows), sl_batch_free(&p.labels);
    sl_event_writer_free(&p.writer);
    sl_batch_seal(batch);
    return p.report;
}
