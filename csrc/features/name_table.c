#include "features/name_table.h"

#include "features/names.h"
#include "features/row.h"

enum { MAX_PARTS = 4, PART_HEAD = offsetof(sl_entry, start) };
enum { MAX_CROSS_NAME = MAX_PARTS * (PART_HEAD + SL_MAX_NAME), QUEUE = 128, QUEUE_TEXT = 4096 };
#define NO_USE SIZE_MAX

SL_INLINE sl_entry *entries_of(const sl_name_table *l) { return (sl_entry *)l->entries.data; }
SL_INLINE sl_use *uses_of(const sl_name_table *l) { return (sl_use *)l->uses.data; }
SL_INLINE size_t n_uses(const sl_name_table *l) { return l->uses.size / sizeof(sl_use); }

SL_INLINE size_t home_of(const sl_name_table *l, uint32_t hash) {
    return (hash * 0x9e3779b97f4a7c15) >> 32 & (l->n_slots - 1);
}

SL_INLINE uint32_t *slot_of(const sl_name_table *l, uint32_t hash, uint32_t column) {
    for (size_t at = home_of(l, hash);; at++) {
        uint32_t *slot = l->slots + (at & (l->n_slots - 1));
        if (!*slot) return slot;
        const sl_entry *entry = entries_of(l) + *slot - 1;
        if (entry->hash == hash && entry->column == column) return slot;
    }
}

static bool grow(sl_name_table *l, size_t n_entries) {
    const size_t n_slots = l->n_slots ? 4 * l->n_slots : 256;
    uint32_t *slots = calloc(n_slots, sizeof *slots);
    if (!slots) {
        l->entries.failed = true;
        return false;
    }
    free(l->slots);
    l->slots = slots;
    l->n_slots = n_slots;
    for (size_t e = 0; e < n_entries; e++)
        *slot_of(l, entries_of(l)[e].hash, entries_of(l)[e].column) = e + 1;
    return true;
}

SL_INLINE sl_entry *entry_of(sl_name_table *l, uint32_t hash, uint32_t column, const char *name,
                             size_t length) {
    const size_t n_entries = l->entries.size / sizeof(sl_entry);
    if (2 * n_entries >= l->n_slots && !grow(l, n_entries)) return NULL;
    uint32_t *slot = slot_of(l, hash, column);
    if (!*slot) {
        const sl_entry entry = {hash, column, length, l->text.size, 0, 0, 0, 0, 0};
        if (length) sl_buffer_add(&l->text, name, length);
        sl_buffer_add(&l->entries, &entry, sizeof entry);
        if (l->text.failed || l->entries.failed) return NULL;
        *slot = n_entries + 1;
    }
    return entries_of(l) + *slot - 1;
}

sl_entry *sl_name_table_entry(sl_name_table *l, uint32_t hash, uint32_t column, const char *name,
                              size_t length) {
    return entry_of(l, hash, column, name, length);
}

void sl_name_table_free(sl_name_table *l) {
    free(l->entries.data);
    free(l->text.data);
    free(l->uses.data);
    free(l->slots);
    sl_batch_free(&l->scratch);
    *l = (sl_name_table){0};
}

typedef struct {
    sl_name_table *table;
    const sl_listing_rule *rule;
    uint32_t row;
    size_t n_listed; /* feature occurrences, including those passed to the sampler */
    double weight;   /* how many rows each one stands for */
    struct {
        size_t first, end; /* among the uses */
    } groups[SL_N_GROUPS];
    char name[MAX_CROSS_NAME]; /* of the cross that is being made */
    /* Features wait here for their entries, so that the cache misses of many overlap. */
    struct {
        uint32_t hash, column, length;
        size_t use; /* or NO_USE, if it only brings a name */
    } queue[QUEUE];
    size_t n_queued, text_size;
    char text[QUEUE_TEXT + MAX_CROSS_NAME]; /* their names */
} walk;

SL_INLINE size_t clipped_length(size_t length) {
    return length < SL_MAX_NAME ? length : SL_MAX_NAME;
}

static void begin(walk *w, sl_name_table *l, const sl_listing_rule *rule) {
    w->table = l;
    w->rule = rule;
    w->row = w->n_listed = l->uses.size = 0;
    w->n_queued = w->text_size = 0;
    if (!l->n_slots) l->uses.failed |= !grow(l, 0);
    w->weight = rule->sampler ? 1 / rule->sampler->share : 1;
    l->uses.failed |=
        !sl_batch_reserve(&l->scratch, (sl_batch_size){.features = SL_FIXED_FEATURES});
}

SL_INLINE bool has_more(const walk *w, size_t n_rows) {
    return w->row < n_rows && w->n_listed < SL_ENOUGH_USES && !w->table->uses.failed;
}

/* Gives the position of the row's first use. */
SL_INLINE size_t begin_row(walk *w) {
    if (w->rule->terms_length) memset(w->groups, 0, sizeof w->groups);
    w->table->n_rows++;
    return n_uses(w->table);
}

static void empty_queue(walk *w) {
    sl_name_table *l = w->table;
    for (size_t q = 0; q < w->n_queued; q++) {
        const uint32_t place = l->slots[home_of(l, w->queue[q].hash)];
        if (!place) continue;
        __builtin_prefetch(&entries_of(l)[place - 1].hash);
        __builtin_prefetch(&entries_of(l)[place - 1].squares);
    }
    const char *name = w->text;
    for (size_t q = 0; q < w->n_queued && !l->uses.failed; name += w->queue[q++].length) {
        sl_entry *entry =
            entry_of(l, w->queue[q].hash, w->queue[q].column, name, w->queue[q].length);
        l->uses.failed |= !entry;
        if (!entry || w->queue[q].use == NO_USE) continue;
        sl_use *item = uses_of(l) + w->queue[q].use;
        const double weight = w->weight, value = item->value;
        entry->n_seen += entry->last_row != l->n_rows && entry->n_seen < UINT32_MAX;
        entry->last_row = l->n_rows;
        entry->rows += weight;
        entry->sum += weight * value;
        entry->squares += weight * value * value;
        item->entry = entry - entries_of(l);
    }
    w->n_queued = w->text_size = 0;
}

SL_INLINE void enqueue(walk *w, uint32_t hash, uint32_t column, const char *name, size_t length,
                       size_t use) {
    __builtin_prefetch(w->table->slots + home_of(w->table, hash));
    w->queue[w->n_queued].hash = hash;
    w->queue[w->n_queued].column = column;
    w->queue[w->n_queued].length = length;
    w->queue[w->n_queued].use = use;
    if (length) memmove(w->text + w->text_size, name, length);
    w->text_size += length;
    if (++w->n_queued == QUEUE || w->text_size > QUEUE_TEXT) empty_queue(w);
}

SL_INLINE void use(walk *w, uint32_t hash, uint32_t column, float value, const char *name,
                   size_t length) {
    const sl_use item = {w->row, 0, hash, column, value};
    sl_buffer_add(&w->table->uses, &item, sizeof item);
    enqueue(w, hash, column, name, length, n_uses(w->table) - 1);
}

/* As cross_once() in linear/kernels/expand.h. */
static void cross(walk *w, uint32_t column, const uint8_t *group, const uint8_t *last, size_t first,
                  uint32_t hash, float value, size_t length) {
    for (size_t u = first; u < w->groups[*group].end; u++) {
        const sl_use part = uses_of(w->table)[u];
        sl_entry entry = entries_of(w->table)[part.entry];
        entry.length = clipped_length(entry.length);
        memcpy(w->name + length, &entry, PART_HEAD);
        if (entry.length)
            memcpy(w->name + length + PART_HEAD, w->table->text.data + entry.start, entry.length);
        const size_t longer = length + PART_HEAD + entry.length;
        if (group == last)
            use(w, hash ^ part.hash, column, value * part.value, w->name, longer);
        else
            cross(w, column, group + 1, last, group[1] == *group ? u : w->groups[group[1]].first,
                  (hash ^ part.hash) * SL_CROSS_PRIME, value * part.value, longer);
    }
}

/* Adds the crosses of the row whose uses start at `first`. False if they are too many. */
static bool end_row(walk *w, size_t first) {
    const uint8_t *term = w->rule->terms, *end = term ? term + w->rule->terms_length : NULL;
    double total = 0;
    empty_queue(w);
    if (w->table->uses.failed) return false;
    for (uint32_t column = 1; term < end; term += 1 + *term, column++) {
        double count = 1;
        for (size_t i = 1; i <= *term; i++)
            count *= w->groups[term[i]].end - w->groups[term[i]].first;
        total += count;
        if (*term > MAX_PARTS || total > SL_MAX_CROSSES) {
            w->table->uses.size = first * sizeof(sl_use);
            return false;
        }
        cross(w, column, term + 1, term + *term, w->groups[term[1]].first, 0, 1, 0);
        empty_queue(w);
    }
    sl_name_table *l = w->table;
    w->n_listed += n_uses(l) - first;
    if (w->rule->sampler) {
        l->uses.failed |= !sl_name_sampler_add(w->rule->sampler, w->row, uses_of(l), n_uses(l));
        l->uses.size = 0;
    }
    return true;
}

static void on_name(const sl_field *field, uint32_t hash, const char *name, size_t length) {
    enqueue(field->on_name_context, hash, field->seed, name, clipped_length(length), NO_USE);
}

SL_INLINE void list_cell(walk *w, sl_field_cell at) {
    const sl_row_encoder *encoder = w->rule->encoder;
    const bool is_running = encoder && encoder->running;
    if (is_running && at.cell.kind == SL_MISSING) return;
    const sl_field *field = at.field;
    sl_batch *scratch = &w->table->scratch;
    sl_out out = {scratch->hashes, scratch->values};
    sl_field reporting;
    if (field->kind > SL_CATEGORICAL) {
        reporting = *field;
        reporting.on_name = on_name;
        reporting.on_name_context = w;
        field = &reporting;
    }
    double x = 0;
    const bool is_number =
        field->kind <= SL_MIXED && (is_running || field->kind == SL_MIXED)
            ? sl_cell_number(at.cell, at.style, &x) && !(fabs(x) >= SL_MAX_VALUE && is_running)
            : field->kind == SL_NUMERIC;
    if (is_running && is_number)
        sl_encode_running_number(encoder, field - encoder->fields, x, false, &out);
    else if (is_running && field->kind <= SL_MIXED)
        sl_encode_category(field, at.cell, at.style, &out);
    else if (sl_encode_cell(field, at.cell, at.style, SL_FIXED_FEATURES, scratch, &out) ==
             SL_NO_ROOM)
        w->table->uses.failed = true;
    if (w->table->uses.failed) return;

    char buffer[SL_NAME_BYTES];
    const bool is_category = field->kind <= SL_CATEGORICAL && !is_number;
    const sl_cell name = is_category ? sl_cell_name(at.cell, at.style, buffer) : (sl_cell){0};
    const size_t first = n_uses(w->table);
    for (const uint32_t *hash = scratch->hashes; hash < out.hash; hash++)
        use(w, *hash, field->seed, scratch->values[hash - scratch->hashes], name.text,
            clipped_length(name.length));
    if (!w->rule->terms_length) return;
    if (!w->groups[field->group].end) w->groups[field->group].first = first;
    w->groups[field->group].end = n_uses(w->table);
}

/* The features of a group must be contiguous. The cells of a running encoder come in any order, so
 * they take one pass per group. */
static bool list_row(walk *w, const sl_field_cell *cells, size_t n_cells) {
    const sl_row_encoder *e = w->rule->encoder;
    const size_t first = begin_row(w), n_turns = e && e->running ? e->n_groups : 1;
    for (size_t g = 0; g < n_turns; g++)
        for (size_t k = 0; k < n_cells; k++)
            if (n_turns == 1 || cells[k].field->group == e->groups[g]) list_cell(w, cells[k]);
    return end_row(w, first);
}

size_t sl_list_cells(sl_name_table *l, const sl_listing_rule *rule, const sl_field_cell *cells,
                     size_t n_cells) {
    walk w;
    begin(&w, l, rule);
    return has_more(&w, 1) && list_row(&w, cells, n_cells);
}

size_t sl_list_table(sl_name_table *l, const sl_listing_rule *rule, const sl_field *fields,
                     const sl_column *columns, size_t n_fields, const uint32_t *rows,
                     size_t n_rows) {
    walk w;
    begin(&w, l, rule);
    sl_field_cell *cells = malloc((n_fields + 1) * sizeof *cells);
    l->uses.failed |= !cells;
    for (; has_more(&w, n_rows); w.row++) {
        /* In a loop of their own, the cache misses of a row's cells overlap. */
        for (size_t f = 0; f < n_fields; f++) {
            cells[f] = (sl_field_cell){fields + f, &columns[f].style,
                                       sl_column_cell(columns + f, rows[w.row])};
            if (cells[f].cell.kind == SL_TEXT) __builtin_prefetch(cells[f].cell.text);
        }
        if (!list_row(&w, cells, n_fields)) break;
    }
    free(cells);
    return w.row;
}

size_t sl_list_batch(sl_name_table *l, const sl_listing_rule *rule, const sl_batch *b,
                     const void *given, uint32_t column) {
    const sl_names *names = given;
    walk w;
    begin(&w, l, rule);
    for (; has_more(&w, b->size.rows); w.row++) {
        const size_t first = begin_row(&w);
        const sl_section *s = b->sections + b->rows[w.row].section;
        for (; s < b->sections + b->rows[w.row + 1].section; s++) {
            w.groups[s->group].first = n_uses(l);
            for (size_t i = s->start; i < s[1].start; i++) {
                const sl_name name = names ? names->of[i] : (sl_name){0};
                const char *text = names ? names->text.data + name.start : "";
                use(&w, b->hashes[i], names ? sl_murmur(text, name.bare - name.start, 0) : column,
                    b->values[i], text, clipped_length(name.end - name.start));
            }
            w.groups[s->group].end = n_uses(l);
        }
        if (!end_row(&w, first)) break;
    }
    return w.row;
}
