#include "lexicon.h"

enum { MAX_PARTS = 4, PART_HEAD = offsetof(sl_entry, start) };

SL_INLINE sl_entry *entries_of(const sl_lexicon *l) { return (sl_entry *)l->entries.data; }
SL_INLINE sl_use *uses_of(const sl_lexicon *l) { return (sl_use *)l->uses.data; }
SL_INLINE size_t n_uses(const sl_lexicon *l) { return l->uses.size / sizeof(sl_use); }

SL_INLINE uint32_t *slot_of(const sl_lexicon *l, uint32_t hash, uint32_t column) {
    for (size_t at = (hash * 0x9e3779b97f4a7c15) >> 32;; at++) {
        uint32_t *slot = l->slots + (at & (l->n_slots - 1));
        if (!*slot) return slot;
        const sl_entry *entry = entries_of(l) + *slot - 1;
        if (entry->hash == hash && entry->column == column) return slot;
    }
}

static bool grow(sl_lexicon *l, size_t n_entries) {
    const size_t n_slots = l->n_slots ? 4 * l->n_slots : 256;
    uint32_t *slots = calloc(n_slots, sizeof *slots);
    if (!slots) return l->entries.failed = true, false;
    free(l->slots), l->slots = slots, l->n_slots = n_slots;
    for (size_t e = 0; e < n_entries; e++)
        *slot_of(l, entries_of(l)[e].hash, entries_of(l)[e].column) = e + 1;
    return true;
}

sl_entry *sl_lexicon_entry(sl_lexicon *l, uint32_t hash, uint32_t column, const char *name,
                           size_t length) {
    const size_t n_entries = l->entries.size / sizeof(sl_entry);
    if (2 * n_entries >= l->n_slots && !grow(l, n_entries)) return NULL;
    uint32_t *slot = slot_of(l, hash, column);
    if (!*slot) {
        const sl_entry entry = {hash, column, length, l->text.size, 0, 0, 0};
        if (length) sl_buffer_add(&l->text, name, length);
        sl_buffer_add(&l->entries, &entry, sizeof entry);
        if (l->text.failed || l->entries.failed) return NULL;
        *slot = n_entries + 1;
    }
    return entries_of(l) + *slot - 1;
}

void sl_lexicon_free(sl_lexicon *l) {
    free(l->entries.data), free(l->text.data), free(l->uses.data), free(l->slots);
    *l = (sl_lexicon){0};
}

typedef struct {
    sl_lexicon *lexicon;
    const sl_listing_rule *rule;
    uint32_t row;
    struct {
        size_t first, end; /* among the uses */
    } groups[SL_N_GROUPS];
    char name[MAX_PARTS * (PART_HEAD + SL_MAX_NAME)]; /* of the cross that is being made */
} walk;

SL_INLINE size_t cut(size_t length) { return length < SL_MAX_NAME ? length : SL_MAX_NAME; }

SL_INLINE void use(walk *w, uint32_t hash, uint32_t column, float value, const char *name,
                   size_t length) {
    sl_entry *entry = sl_lexicon_entry(w->lexicon, hash, column, name, length);
    if (!entry) return;
    const double weight = w->rule->weight;
    entry->rows += weight, entry->sum += weight * value, entry->squares += weight * value * value;
    const sl_use item = {w->row, entry - entries_of(w->lexicon), hash, column, value};
    sl_buffer_add(&w->lexicon->uses, &item, sizeof item);
}

/* As cross_once() in kernels/expand.h. */
static void cross(walk *w, uint32_t column, const uint8_t *group, const uint8_t *last, size_t first,
                  uint32_t hash, float value, size_t length) {
    for (size_t u = first; u < w->groups[*group].end; u++) {
        const sl_use part = uses_of(w->lexicon)[u];
        sl_entry entry = entries_of(w->lexicon)[part.entry];
        entry.length = cut(entry.length);
        memcpy(w->name + length, &entry, PART_HEAD);
        if (entry.length)
            memcpy(w->name + length + PART_HEAD, w->lexicon->text.data + entry.start, entry.length);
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
    const uint8_t *term = w->rule->terms, *end = term + w->rule->terms_length;
    double total = 0;
    for (uint32_t column = 1; term < end; term += 1 + *term, column++) {
        double count = 1;
        for (size_t i = 1; i <= *term; i++) {
            if (w->groups[term[i]].end <= first) w->groups[term[i]].first = w->groups[term[i]].end;
            count *= w->groups[term[i]].end - w->groups[term[i]].first;
        }
        if (*term > MAX_PARTS || (total += count) > SL_MAX_CROSSES)
            return w->lexicon->uses.size = first * sizeof(sl_use), false;
        cross(w, column, term + 1, term + *term, w->groups[term[1]].first, 0, 1, 0);
    }
    return true;
}

static void hear(const sl_field *field, uint32_t hash, const char *name, size_t length) {
    sl_lexicon_entry(field->listener, hash, field->seed, name, cut(length));
}

static void list_cell(walk *w, const sl_field *field, const sl_column *column, size_t row,
                      sl_batch *scratch) {
    const sl_cell cell = sl_column_cell(column, row);
    sl_out out = {scratch->hashes, scratch->values};
    sl_field heard;
    if (field->kind > SL_CATEGORICAL)
        heard = *field, heard.hear = hear, heard.listener = w->lexicon, field = &heard;
    if (sl_encode_cell(field, cell, &column->style, SL_FIXED_FEATURES, scratch, &out) == SL_NO_ROOM)
        w->lexicon->uses.failed = true;
    if (w->lexicon->uses.failed) return;
    char buffer[SL_NAME_BYTES];
    const bool is_category =
        field->kind == SL_CATEGORICAL ||
        (field->kind == SL_MIXED && !sl_cell_number(cell, &column->style, &(double){0}));
    const sl_cell name = is_category ? sl_cell_name(cell, &column->style, buffer) : (sl_cell){0};
    for (const uint32_t *hash = scratch->hashes; hash < out.hash; hash++)
        use(w, *hash, field->seed, scratch->values[hash - scratch->hashes], name.text,
            cut(name.length));
}

size_t sl_list_table(sl_lexicon *l, const sl_listing_rule *rule, const sl_field *fields,
                     const sl_column *columns, size_t n_fields, const uint32_t *rows,
                     size_t n_rows) {
    walk w = {.lexicon = l, .rule = rule};
    sl_batch scratch = {0};
    l->uses.size = 0;
    l->uses.failed |= !sl_batch_reserve(&scratch, (sl_batch_size){.features = SL_FIXED_FEATURES});
    for (; w.row < n_rows && n_uses(l) < SL_ENOUGH_USES && !l->uses.failed; w.row++) {
        const size_t row_start = n_uses(l);
        for (size_t f = 0; f < n_fields; f++) {
            const size_t first = n_uses(l);
            list_cell(&w, fields + f, columns + f, rows[w.row], &scratch);
            if (!f || fields[f].group != fields[f - 1].group)
                w.groups[fields[f].group].first = first;
            w.groups[fields[f].group].end = n_uses(l);
        }
        if (!end_row(&w, row_start)) break;
    }
    sl_batch_free(&scratch);
    return w.row;
}

size_t sl_list_batch(sl_lexicon *l, const sl_listing_rule *rule, const sl_batch *b,
                     const sl_names *names) {
    walk w = {.lexicon = l, .rule = rule};
    for (l->uses.size = 0; w.row < b->size.rows && n_uses(l) < SL_ENOUGH_USES; w.row++) {
        const size_t row_start = n_uses(l);
        const sl_section *s = b->sections + b->rows[w.row].section;
        for (; s < b->sections + b->rows[w.row + 1].section; s++) {
            w.groups[s->group].first = n_uses(l);
            for (size_t i = s->start; i < s[1].start; i++) {
                const sl_name name = names ? names->of[i] : (sl_name){0};
                const char *text = names ? names->text.data + name.start : "";
                use(&w, b->hashes[i], sl_murmur(text, name.bare - name.start, 0), b->values[i],
                    text, cut(name.end - name.start));
            }
            w.groups[s->group].end = n_uses(l);
        }
        if (!end_row(&w, row_start)) break;
    }
    return w.row;
}
