#include "features/names.h"

#include "common/cpu.h"
#include "common/hash.h"

bool sl_names_reserve(sl_names *names, size_t n_features) {
    if (n_features < names->capacity) return true;
    sl_name *of = realloc(names->of, (2 * n_features + 1) * sizeof *of);
    if (of) {
        names->of = of;
        names->capacity = 2 * n_features + 1;
    }
    return of;
}

void sl_names_free(sl_names *names) {
    free(names->of);
    free(names->text.data);
    *names = (sl_names){0};
}

/* Visits features in the order of linear/kernels/expand.h, but one at a time, because naming a
 * cross requires knowing its parts. */
typedef struct {
    sl_named_rows rows;
    const sl_row *row;
    uint32_t parts[UINT8_MAX]; /* the features of the batch that are being crossed */
    sl_slot_names *slots;      /* the walk fills this, or else the listing */
    sl_listing *listing;
} walk;

static void spell(const walk *w, size_t n_parts, sl_buffer *out) {
    if (!n_parts) sl_buffer_add(out, "Constant", 8);
    for (size_t i = 0; i < n_parts; i++) {
        const sl_name name = w->rows.names->of[w->parts[i]];
        if (i) sl_buffer_add(out, "*", 1);
        sl_buffer_add(out, w->rows.names->text.data + name.start, name.end - name.start);
    }
}

static void name_slot(const walk *w, size_t n_parts, size_t *place) {
    sl_buffer *text = &w->slots->text;
    const size_t start = text->size;
    spell(w, n_parts, text);
    const size_t end = text->size;
    sl_buffer_add(text, &(size_t){end - start}, sizeof(size_t));
    if (!text->failed) *place = text->size;
}

static void list(const walk *w, size_t n_parts, uint32_t hash, float value) {
    sl_listing *out = w->listing;
    spell(w, n_parts, &out->names);
    sl_buffer_add(&out->name_ends, &out->names.size, sizeof(size_t));
    sl_buffer_add(&out->hashes, &hash, sizeof hash);
    sl_buffer_add(&out->values, &value, sizeof value);
}

SL_INLINE void visit(const walk *w, size_t n_parts, uint32_t hash, float value) {
    if (!w->slots) return list(w, n_parts, hash, value);
    size_t *place = w->slots->places + (hash & (w->slots->n_slots - 1));
    if (!*place) name_slot(w, n_parts, place);
}

static void cross(walk *w, const uint8_t *term, size_t depth, uint32_t hash, float value) {
    const sl_batch *b = w->rows.batch;
    const uint8_t *group = term + 1 + depth;
    const sl_section *s = b->sections + w->row->section, *end = b->sections + w->row[1].section;
    while (s < end && s->group != *group) s++;
    if (s == end) return;
    const bool skips_permutations = depth && *group == group[-1] && !w->rows.crossing->permutations;
    for (uint32_t i = skips_permutations ? w->parts[depth - 1] : s->start; i < s[1].start; i++) {
        w->parts[depth] = i;
        const uint32_t h = hash ^ b->hashes[i];
        if (depth + 1 == *term)
            visit(w, *term, h, value * b->values[i]);
        else
            cross(w, term, depth + 1, h * SL_CROSS_PRIME, value * b->values[i]);
    }
}

static void walk_row(walk *w, size_t r) {
    const sl_batch *b = w->rows.batch;
    const sl_crossing *c = w->rows.crossing;
    w->row = b->rows + r;
    for (const sl_section *s = b->sections + w->row->section; s < b->sections + w->row[1].section;
         s++) {
        for (uint32_t i = s->start; i < s[1].start && !c->is_copy[s->group]; i++) {
            w->parts[0] = i;
            visit(w, 1, b->hashes[i], b->values[i]);
        }
    }
    if (c->constant) visit(w, 0, SL_CONSTANT_HASH, 1);
    for (const uint8_t *term = c->terms; term < c->terms + c->terms_length; term += 1 + *term)
        cross(w, term, 0, 0, 1);
}

void sl_list_features(const sl_named_rows *rows, size_t row, sl_listing *out) {
    walk_row(&(walk){*rows, .listing = out}, row);
}

void sl_name_slots(sl_slot_names *slots, const sl_named_rows *rows, size_t first, size_t end) {
    walk w = {*rows, .slots = slots};
    for (size_t r = first; r < end; r++) walk_row(&w, r);
}

const char *sl_slot_name(const sl_slot_names *slots, size_t slot, size_t *length) {
    if (!slots->places[slot]) return NULL;
    const char *end = slots->text.data + slots->places[slot] - sizeof *length;
    memcpy(length, end, sizeof *length);
    return end - *length;
}
