#include "vw/events.h"

#include "common/number.h"

static sl_text_status fail_at(sl_event_writer *w, sl_text_status status, sl_slice fault) {
    w->fault = fault;
    return status;
}

static bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r'; }

static bool is_empty(sl_slice text) { return text.start == text.end; }

static bool spells(sl_slice text, const char *word) {
    const size_t length = text.end - text.start;
    return strlen(word) == length && !memcmp(text.start, word, length);
}

/* Removes the first word from `text`. It is empty if there is none. */
static sl_slice take_word(sl_slice *text) {
    const char *c = text->start;
    while (c < text->end && is_blank(*c)) c++;
    const char *start = c;
    while (c < text->end && !is_blank(*c)) c++;
    text->start = c;
    return (sl_slice){start, c};
}

/* A word of a label: name [":" [cost [":" probability]]]. What is missing is NaN. */
typedef struct {
    sl_slice word, name;
    float cost, probability;
} item;

/* Reads a number after the colon at *at, if there is one, and moves past it. */
static void read_field(const char **at, const char *end, float *out) {
    double value = NAN;
    if (*at < end && **at == ':') *at = sl_read_number(*at + 1, end, '.', &value);
    *out = value;
}

static sl_text_status read_item(sl_event_writer *w, sl_slice word, item *out) {
    const char *at = word.start;
    while (at < word.end && *at != ':') at++;
    *out = (item){word, {word.start, at}, NAN, NAN};
    read_field(&at, word.end, &out->cost);
    if (w->shape.form != SL_CLASS_COSTS && !isnan(out->cost))
        read_field(&at, word.end, &out->probability);
    if (at < word.end || fabsf(out->cost) > SL_MAX_VALUE) return fail_at(w, SL_TEXT_BAD_COST, word);
    if (out->cost < w->options->min_label || out->cost > w->options->max_label)
        return fail_at(w, SL_TEXT_LABEL_OUT_OF_RANGE, word);
    if (out->probability <= 0 || out->probability > 1)
        return fail_at(w, SL_TEXT_BAD_PROBABILITY, word);
    return SL_TEXT_OK;
}

/* The index of the action or class that a name stands for, or -1. */
static int64_t index_of(const sl_event_writer *w, sl_slice name) {
    for (size_t i = 0; i < w->options->n_names; i++)
        if (spells(name, w->options->names[i])) return i;
    double number = NAN;
    if (w->options->n_names || sl_read_number(name.start, name.end, '.', &number) != name.end)
        return -1;
    number -= w->shape.first;
    return number >= 0 && number < w->shape.n_actions && number == (uint32_t)number ? number : -1;
}

/* Appends a row whose sections begin at `section`. It has room. */
static void add_row(sl_batch *to, uint32_t line, size_t section, float label, float weight,
                    float base) {
    to->rows[to->size.rows++] = (sl_row){label, weight, base, line, 0, section, to->size.tag_bytes};
}

/* Appends the options that the label of a one-line event lists. */
static sl_text_status add_listed(sl_event_writer *w, sl_slice label, uint32_t line,
                                 size_t section) {
    const bool is_bandit = w->shape.form == SL_LOGGED_ACTION;
    size_t n_listed = 0, n_costs = 0, n_logged = 0;
    sl_slice with_cost = label;
    for (sl_slice rest = label, word; !is_empty(word = take_word(&rest)); n_listed++) {
        item it;
        const sl_text_status status = read_item(w, word, &it);
        if (status) return status;
        const int64_t index = index_of(w, it.name);
        if (index < 0) return fail_at(w, SL_TEXT_BAD_ACTION, word);
        if (!isnan(it.cost)) n_costs++, with_cost = word;
        n_logged += !isnan(it.probability);
        if (w->listed_in[index] == w->n_started || n_logged > 1)
            return fail_at(w, SL_TEXT_SECOND_COST, word);
        w->listed_in[index] = w->n_started;
        if (!is_bandit || !isnan(it.probability))
            add_row(w->to, line, section, it.cost, is_bandit ? it.probability : 1, index);
    }
    if (is_bandit && n_costs && !n_logged) return fail_at(w, SL_TEXT_BAD_PROBABILITY, with_cost);
    if (!is_bandit && n_costs && n_costs < n_listed) return fail_at(w, SL_TEXT_SOME_COSTS, label);
    return SL_TEXT_OK;
}

static bool is_shared(sl_slice label) {
    return spells(take_word(&label), "shared") && is_empty(take_word(&label));
}

/* Reads the label of an action's line. As in VW, the name before its cost means nothing. */
static sl_text_status read_action(sl_event_writer *w, sl_slice label, bool *has_cost, item *out) {
    const sl_slice word = take_word(&label), extra = take_word(&label);
    *out = (item){.cost = NAN, .probability = 1};
    if (is_empty(word)) return SL_TEXT_OK;
    if (!is_empty(extra)) return fail_at(w, SL_TEXT_BAD_COST, (sl_slice){word.start, extra.end});
    const sl_text_status status = read_item(w, word, out);
    if (status) return status;
    if (spells(out->name, "shared")) return fail_at(w, SL_TEXT_LATE_SHARED, word);
    if (isnan(out->cost)) return SL_TEXT_OK;
    if (isnan(out->probability)) return fail_at(w, SL_TEXT_BAD_PROBABILITY, word);
    if (*has_cost) return fail_at(w, SL_TEXT_SECOND_COST, word);
    *has_cost = true;
    return SL_TEXT_OK;
}

static sl_text_status add_rows(sl_event_writer *w, const sl_row *rows, size_t n,
                               const sl_head *heads, float importance) {
    sl_batch *to = w->to;
    const size_t moved = to->size.sections - rows->section,
                 tag_length = heads->tag.end - heads->tag.start;
    add_row(to, rows->line, to->size.sections, NAN, importance, SL_CONTEXT);
    if (tag_length) memcpy(to->tags + to->size.tag_bytes, heads->tag.start, tag_length);
    to->size.tag_bytes += tag_length;
    if (w->shape.form != SL_ACTION_LINES)
        return add_listed(w, heads->label, rows->line, rows[1].section + moved);
    const size_t first = is_shared(heads->label);
    if (first == n) return fail_at(w, SL_TEXT_NO_ACTIONS, heads->label);
    bool has_cost = false;
    for (size_t i = first; i < n; i++) {
        item it;
        const sl_text_status status = read_action(w, heads[i].label, &has_cost, &it);
        if (status) return status;
        add_row(to, rows[i].line, rows[i].section + moved, it.cost, it.probability, i - first);
    }
    return SL_TEXT_OK;
}

sl_text_status sl_add_event(sl_event_writer *w, const sl_batch *lines, size_t first, size_t n,
                            const sl_head *heads, float importance) {
    sl_batch *to = w->to;
    const sl_row *rows = lines->rows + first;
    const sl_batch_size before = to->size;
    const size_t start = sl_row_start(lines, first), n_sections = rows[n].section - rows->section,
                 n_features = sl_row_start(lines, first + n) - start,
                 most_words = (heads->label.end - heads->label.start + 1) / 2;
    const sl_batch_size more = {1 + n + most_words, n_sections, n_features,
                                heads->tag.end - heads->tag.start};
    if (!w->listed_in) w->listed_in = calloc(w->shape.n_actions + 1, sizeof *w->listed_in);
    if (!w->listed_in || !sl_batch_reserve(to, more)) return SL_TEXT_NO_MEMORY;
    w->n_started++;
    const sl_text_status status = add_rows(w, rows, n, heads, importance);
    if (status) {
        to->size = before;
        return status;
    }
    for (size_t s = 0; s < n_sections; s++) {
        const sl_section section = lines->sections[rows->section + s];
        to->sections[to->size.sections++] =
            (sl_section){section.start - start + before.features, section.group};
    }
    memcpy(to->hashes + before.features, lines->hashes + start, n_features * sizeof *to->hashes);
    memcpy(to->values + before.features, lines->values + start, n_features * sizeof *to->values);
    to->size.features += n_features;
    return SL_TEXT_OK;
}

void sl_event_writer_free(sl_event_writer *w) { free(w->listed_in); }

/* From text. --------------------------------------------------------------------------------- */

typedef struct {
    sl_event_writer writer;
    const char *text;
    const sl_batch *lines;
    sl_text_report *report;
    /* The event that is being read. */
    size_t first_row, next_row;
    sl_buffer heads;
    bool is_spoilt;
} gatherer;

/* The last word before the bar is the tag if it starts with a quote or touches the bar. */
static sl_head head_of(const char *start) {
    const char *bar = start, *end, *last;
    while (*bar != '|') bar++;
    for (end = bar; end > start && is_blank(end[-1]);) end--;
    for (last = end; last > start && !is_blank(last[-1]);) last--;
    if (last == end || (*last != '\'' && end != bar)) return (sl_head){{start, end}, {end, end}};
    return (sl_head){{start, last}, {last + (*last == '\''), end}};
}

/* Whether a tag is more likely a label that lacks its space, as in "1:0.5:0.1|a". */
static bool is_label_as_tag(gatherer *g, sl_head head) {
    if (is_empty(head.tag) || head.tag.start != head.label.end) return false;
    item it;
    return spells(head.tag, "shared") || (g->writer.options->training &&
                                          !read_item(&g->writer, head.tag, &it) && !isnan(it.cost));
}

static void note_fault(gatherer *g, sl_text_status status, sl_slice fault) {
    sl_text_report *report = g->report;
    const size_t start = fault.start - g->text;
    g->is_spoilt = true;
    if (report->status && report->bad_start < start) return;
    report->status = status, report->bad_start = start, report->bad_end = fault.end - g->text;
    report->bad_line = 0;
    for (size_t i = 0; i < start; i++) report->bad_line += g->text[i] == '\n';
}

/* Returns false to stop. */
static bool end_event(gatherer *g) {
    const size_t n = g->next_row - g->first_row;
    sl_text_status status = g->heads.failed ? SL_TEXT_NO_MEMORY : SL_TEXT_OK;
    if (n && !status && !g->is_spoilt)
        status = sl_add_event(&g->writer, g->lines, g->first_row, n, (sl_head *)g->heads.data, 1);
    if (status == SL_TEXT_NO_MEMORY) {
        g->report->status = status;
        return false;
    }
    if (status) note_fault(g, status, g->writer.fault);
    if (g->is_spoilt && !g->writer.options->skip_bad_rows) return false;
    g->report->skipped_rows += g->is_spoilt;
    g->first_row = g->next_row, g->heads.size = 0, g->is_spoilt = false;
    return true;
}

/* Of a line that gave no row. */
static bool is_save_command(sl_slice word) {
    word.start += *word.start == '\'';
    return word.end - word.start >= 4 && !memcmp(word.start, "save", 4) &&
           (word.start + 4 == word.end || word.start[4] == '_' || word.start[4] == '|');
}

/* Returns whether the line ends an event. */
static bool read_line(gatherer *g, size_t number, sl_slice line) {
    if (line.end - line.start >= 3 && !memcmp(line.start, "\xef\xbb\xbf", 3)) line.start += 3;
    if (g->next_row < g->lines->size.rows && g->lines->rows[g->next_row].line == number) {
        const sl_head head = head_of(line.start);
        if (is_label_as_tag(g, head)) note_fault(g, SL_TEXT_LABEL_OR_TAG, head.tag);
        sl_buffer_add(&g->heads, &head, sizeof head);
        g->next_row++;
    } else {
        const sl_slice word = take_word(&line);
        if (is_empty(word)) return true;
        g->is_spoilt |= !is_save_command(word);
    }
    return g->writer.shape.form != SL_ACTION_LINES;
}

void sl_gather_events(const sl_text_options *options, sl_event_shape shape, const char *text,
                      size_t length, const sl_batch *lines, sl_batch *to, sl_text_report *report) {
    gatherer g = {{options, shape, .to = to}, text, lines, .report = report};
    const bool was_stopped = report->status && !options->skip_bad_rows;
    const char *start = text, *const end = text + length;
    bool goes_on = true;
    report->skipped_rows = 0;
    for (size_t number = 0; goes_on && number < report->lines; number++) {
        const char *line_end = memchr(start, '\n', end - start);
        if (read_line(&g, number, (sl_slice){start, line_end ? line_end : end}))
            goes_on = end_event(&g);
        start = line_end ? line_end + 1 : end;
    }
    if (goes_on && !was_stopped) end_event(&g);
    free(g.heads.data);
    sl_event_writer_free(&g.writer);
    sl_batch_seal(to);
}

/* From a batch. ------------------------------------------------------------------------------ */

bool sl_list_events(const sl_batch *b, sl_event_shape shape, sl_batch *events, uint32_t *starts) {
    const bool lists_actions = shape.form == SL_ACTION_LINES;
    sl_row *event = NULL;
    for (size_t r = 0; r < b->size.rows; r++) {
        const sl_row *row = b->rows + r;
        if (row->base == SL_CONTEXT) {
            if (lists_actions && (r + 1 == b->size.rows || row[1].base == SL_CONTEXT)) return false;
            starts[events->size.rows] = r;
            event = events->rows + events->size.rows++;
            *event = (sl_row){NAN, row->weight, .line = row->line, .tag = row->tag};
        } else if (!event || !(lists_actions || (row->base >= 0 && row->base < shape.n_actions))) {
            return false;
        } else if (!isnan(row->label)) {
            event->label = 0, event->held_out = row->held_out;
        }
    }
    starts[events->size.rows] = b->size.rows;
    memcpy(events->tags, b->tags, events->size.tag_bytes = b->size.tag_bytes);
    sl_batch_seal(events);
    return true;
}

size_t sl_hold_out_events(sl_batch *b, uint64_t events_before, uint64_t period, uint64_t after) {
    uint64_t k = events_before;
    for (sl_row *row = b->rows; row < b->rows + b->size.rows; row++) {
        k += row->base == SL_CONTEXT;
        row->held_out = !isnan(row->label) && (after ? k > after : k % period == 0);
    }
    return k - events_before;
}
