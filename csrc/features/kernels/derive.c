#include "features/derive.h"

#include "common/hash.h"
#include "common/number.h"
#include "common/simd.h"

#define GRAM_PRIME 27942141u
#define AFFIX_PRIME 13903957u

typedef struct {
    const char *start;
    size_t length;
} word;

typedef struct {
    const sl_derivation *d;
    const sl_batch *from;
    sl_origin origin;
    sl_batch *to;
    sl_names *names;
    bool has_affixes[SL_N_GROUPS];
    bool failed;
} deriver;

SL_INLINE bool reserve(deriver *v, size_t n_features) {
    sl_batch *b = v->to;
    const bool fits = b->size.features + n_features < b->capacity.features ||
                      sl_batch_reserve(b, (sl_batch_size){.features = n_features});
    v->failed |= !fits || (v->names && !sl_names_reserve(v->names, b->size.features + n_features));
    return !v->failed;
}

/* The text behind features. ---------------------------------------------------------------------*/

SL_INLINE word word_at(const deriver *v, const char *start, char stop) {
    const char *end = start, *last = v->origin.text + v->origin.length;
    while (end < last && *end != stop && *end != '|' &&
           ((uint8_t)*end > ' ' || (*end != ' ' && *end != '\t' && *end != '\r' && *end != '\n')))
        end++;
    return (word){start, end - start};
}

SL_INLINE word name_of(const deriver *v, size_t feature) {
    return word_at(v, v->origin.text + v->origin.tokens[feature], ':');
}

static word namespace_of(const deriver *v, const sl_section *s) {
    const char *start = v->origin.text + v->origin.tokens[s->start];
    while (start[-1] != '|') start--;
    return word_at(v, start, ':');
}

/* The string of name:string, or else an empty word. */
SL_INLINE word string_after(const deriver *v, word name) {
    const char *colon = name.start + name.length;
    if (colon == v->origin.text + v->origin.length || *colon != ':') return (word){colon, 0};
    const word value = word_at(v, colon + 1, '|');
    const char *end = value.start + value.length;
    const bool is_number = sl_read_number(value.start, end, '.', &(double){0}) == end;
    return is_number ? (word){colon, 0} : value;
}

static uint32_t hash_of(const deriver *v, word w, uint32_t seed) {
    return (v->origin.options->hash_all ? sl_murmur : sl_hash_name)(w.start, w.length, seed);
}

static uint32_t seed_of(const deriver *v, word space) {
    const uint32_t seed = v->origin.options->hash_seed;
    return space.length ? hash_of(v, space, seed) : sl_murmur("", 0, seed);
}

/* Names feature i of `to`: "space^first", with `joint` and `second` behind unless that is empty. */
SL_INLINE void set_name(deriver *v, size_t i, word space, word first, char joint, word second) {
    sl_buffer *text = &v->names->text;
    char *out = sl_buffer_room(text, space.length + first.length + second.length + 2);
    if (!out) {
        v->failed = true;
        return;
    }
    sl_name *name = v->names->of + i;
    name->start = text->size;
    if (space.length) {
        memcpy(out, space.start, space.length);
        out += space.length;
        *out++ = '^';
    }
    name->bare = out - text->data;
    memcpy(out, first.start, first.length);
    out += first.length;
    if (second.length) {
        *out++ = joint;
        memcpy(out, second.start, second.length);
    }
    name->end = text->size = out + second.length - text->data;
}

/* Each of these appends to the last group of `to`. ----------------------------------------------*/

SL_INLINE void add_section(deriver *v, const sl_section *s) {
    sl_batch *b = v->to;
    const size_t n = s[1].start - s->start, at = b->size.features;
    if (!reserve(v, n)) return;
    for (size_t i = 0; i < n; i += SL_LANES) {
        SL_AT(vuint, b->hashes + at + i) = SL_AT(vuint, v->from->hashes + s->start + i);
        SL_AT(vfloat, b->values + at + i) = SL_AT(vfloat, v->from->values + s->start + i);
    }
    b->size.features += n;
    if (!v->names) return;
    const word space = namespace_of(v, s);
    for (size_t i = 0; i < n; i++) {
        const word name = name_of(v, s->start + i);
        set_name(v, at + i, space, name, '^', string_after(v, name));
    }
}

static void name_affix(deriver *v, size_t i, const sl_affix *a, word part) {
    const char rule[] = {a->group, a->is_prefix ? '+' : '-', '0' + a->length};
    const bool unnamed = a->group == ' ';
    set_name(v, i, (word){"affix", 5}, (word){rule + unnamed, 3 - unnamed}, '=', part);
}

static void add_affixes(deriver *v, const sl_section *s) {
    sl_batch *b = v->to;
    if (!reserve(v, (s[1].start - s->start) * v->d->n_affixes)) return;
    const uint32_t seed = seed_of(v, namespace_of(v, s));
    for (size_t i = s->start; i < s[1].start; i++) {
        const word name = name_of(v, i);
        for (size_t k = v->d->n_affixes; name.length && k--;) { /* last to first, as in VW */
            const sl_affix *a = v->d->affixes + k;
            if (a->group != s->group) continue;
            const size_t length = a->length < name.length ? a->length : name.length;
            const word part = {name.start + (a->is_prefix ? 0 : name.length - length), length};
            const uint32_t factor = AFFIX_PRIME + (2u * a->length + a->is_prefix) * GRAM_PRIME;
            if (v->names) name_affix(v, b->size.features, a, part);
            b->hashes[b->size.features] = hash_of(v, part, seed) * factor;
            b->values[b->size.features++] = v->from->values[i];
        }
    }
}

typedef struct {
    uint32_t key, hash;
    float value;
    sl_name name;
} sortable;

static int by_key_and_value(const void *first, const void *second) {
    const sortable *a = first, *b = second;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key)
                            : (a->value > b->value) - (a->value < b->value);
}

static void sort_group(deriver *v, size_t start) {
    sl_batch *b = v->to;
    const size_t n = b->size.features - start;
    sortable *items = malloc(n * sizeof *items);
    if (!items) {
        v->failed = true;
        return;
    }
    for (size_t i = start; i < start + n; i++)
        items[i - start] = (sortable){b->hashes[i] & v->d->sort_mask, b->hashes[i], b->values[i],
                                      v->names ? v->names->of[i] : (sl_name){0}};
    qsort(items, n, sizeof *items, by_key_and_value);
    b->size.features = start;
    for (size_t i = 0; i < n; i++) {
        if (i && items[i].key == items[i - 1].key) continue;
        if (v->names) v->names->of[b->size.features] = items[i].name;
        b->hashes[b->size.features] = items[i].hash;
        b->values[b->size.features++] = items[i].value;
    }
    free(items);
}

/* An n-gram pattern over the features [start, start + n). offsets[k] is the distance from its first
 * part to its k-th. */
typedef struct {
    size_t start, n, length;
    uint32_t offsets[SL_MAX_GRAM];
} gram_pattern;

static void name_gram(deriver *v, size_t i, const gram_pattern *g, size_t first) {
    sl_buffer *text = &v->names->text;
    const size_t start = text->size;
    for (size_t k = 0; k < g->length; k++) {
        const sl_name part = v->names->of[first + g->offsets[k]];
        const size_t from = k ? part.bare : part.start;
        if (!sl_buffer_room(text, part.end - from + 1)) {
            v->failed = true;
            return;
        }
        if (k) sl_buffer_add(text, "^", 1);
        sl_buffer_add(text, text->data + from, part.end - from);
    }
    v->names->of[i] = (sl_name){start, start, text->size};
}

SL_INLINE void add_pattern(deriver *v, const gram_pattern *g) {
    sl_batch *b = v->to;
    const size_t n = g->n - g->offsets[g->length - 1], at = b->size.features;
    if (!reserve(v, n)) return;
    for (size_t i = 0; i < n; i += SL_LANES) {
        const uint32_t *first = b->hashes + g->start + i;
        vuint hash = SL_AT(vuint, first);
        for (size_t k = 1; k < g->length; k++)
            hash = hash * GRAM_PRIME + SL_AT(vuint, first + g->offsets[k]);
        SL_AT(vuint, b->hashes + at + i) = hash;
        SL_AT(vfloat, b->values + at + i) = SL_SPLAT(vfloat, 1.0f);
    }
    b->size.features += n;
    for (size_t i = 0; v->names && i < n; i++) name_gram(v, at + i, g, g->start + i);
}

/* Every way to place the parts from the k-th on, leaving out at most `skips` features. */
static void add_grams(deriver *v, gram_pattern *g, size_t k, size_t skips) {
    for (size_t gap = 0; gap <= skips; gap++) {
        g->offsets[k] = g->offsets[k - 1] + 1 + gap;
        if (g->offsets[k] >= g->n) return;
        if (k + 1 == g->length)
            add_pattern(v, g);
        else
            add_grams(v, g, k + 1, skips - gap);
    }
}

/* A row. ----------------------------------------------------------------------------------------*/

SL_INLINE void close_group(deriver *v, size_t start, uint8_t group, bool with_grams) {
    sl_batch *b = v->to;
    if (b->size.features == start || v->failed) return;
    b->sections[b->size.sections++] = (sl_section){start, group};
    if (v->d->sort_mask) sort_group(v, start);
    gram_pattern g;
    g.start = start;
    g.n = b->size.features - start;
    g.offsets[0] = 0;
    for (g.length = 2; with_grams && g.length <= v->d->gram[group] && g.length <= g.n; g.length++)
        add_grams(v, &g, 1, v->d->skips[group]);
}

/* Gathers a group from the sections [first, end), unless the row has it already. */
SL_INLINE void add_group(deriver *v, uint8_t group, const sl_section *first, const sl_section *end,
                         uint64_t *done) {
    if (done[group / 64] >> group % 64 & 1 || v->origin.options->ignored[group]) return;
    done[group / 64] |= 1ull << group % 64;
    const size_t start = v->to->size.features;
    for (const sl_section *s = first; s < end; s++) {
        if (group == SL_AFFIX_GROUP && v->has_affixes[s->group]) add_affixes(v, s);
        if (s->group == group) add_section(v, s);
    }
    close_group(v, start, group, true);
}

static void add_copy(deriver *v, const sl_copy *copy, const sl_section *first,
                     const sl_section *end) {
    if (v->origin.options->ignored[copy->from_group]) return;
    const size_t start = v->to->size.features;
    for (const sl_section *s = first; s < end; s++)
        if (s->group == copy->from_group && seed_of(v, namespace_of(v, s)) == copy->hash)
            add_section(v, s);
    close_group(v, start, copy->to_group, false);
}

SL_KERNEL(bool, sl_derive,
          (const sl_derivation *d, const sl_batch *from, const sl_origin *origin, sl_batch *to,
           sl_names *names),
          (d, from, origin, to, names)) {
    deriver v = {d, from, *origin, to, .names = names};
    for (size_t k = 0; k < d->n_affixes; k++) v.has_affixes[d->affixes[k].group] = true;
    sl_batch_size room = from->size;
    room.sections += room.rows * (1 + d->n_copies);
    if (!sl_batch_reserve(to, room)) return false;
    to->size.tag_bytes = from->size.tag_bytes;
    memcpy(to->tags, from->tags, from->size.tag_bytes);
    for (const sl_row *row = from->rows; row < from->rows + from->size.rows && !v.failed; row++) {
        to->rows[to->size.rows] = *row;
        to->rows[to->size.rows++].section = to->size.sections;
        const sl_section *first = from->sections + row->section,
                         *end = from->sections + row[1].section;
        uint64_t done[SL_N_GROUPS / 64] = {0};
        for (const sl_section *s = first; s < end; s++) {
            if (v.has_affixes[s->group]) add_group(&v, SL_AFFIX_GROUP, first, end, done);
            add_group(&v, s->group, s, origin->tokens ? end : s + 1, done);
        }
        for (size_t k = 0; k < d->n_copies; k++) add_copy(&v, d->copies + k, first, end);
    }
    sl_batch_seal(to);
    return !v.failed;
}
