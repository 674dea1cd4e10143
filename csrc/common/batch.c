#include "common/batch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool resize(void *array, size_t item_size, size_t count) {
    void *old;
    memcpy(&old, array, sizeof old);
    void *resized = realloc(old, (count + SL_SLACK) * item_size);
    if (!resized) return false;
    memcpy(array, &resized, sizeof resized);
    return true;
}

/* Grows `array`, and `twin` if it is not NULL, by at least half, so that appending takes amortised
 * constant time. */
static bool reserve(void *array, void *twin, size_t item_size, size_t *capacity, size_t needed) {
    if (needed < *capacity) return true;
    if (needed > UINT32_MAX / 2) return false;
    const size_t count = needed + needed / 2 + 1;
    if (!resize(array, item_size, count) || (twin && !resize(twin, item_size, count))) return false;
    *capacity = count;
    return true;
}

bool sl_batch_reserve(sl_batch *b, sl_batch_size more) {
    const sl_batch_size size = b->size;
    sl_batch_size *room = &b->capacity;
    return reserve(&b->rows, NULL, sizeof *b->rows, &room->rows, size.rows + more.rows) &&
           reserve(&b->sections, NULL, sizeof *b->sections, &room->sections,
                   size.sections + more.sections) &&
           reserve(&b->hashes, &b->values, sizeof *b->hashes, &room->features,
                   size.features + more.features) &&
           reserve(&b->tags, NULL, 1, &room->tag_bytes, size.tag_bytes + more.tag_bytes);
}

void sl_batch_seal(sl_batch *b) {
    b->rows[b->size.rows] = (sl_row){.section = b->size.sections, .tag = b->size.tag_bytes};
    b->sections[b->size.sections] = (sl_section){.start = b->size.features};
}

void sl_batch_free(sl_batch *b) {
    free(b->rows);
    free(b->sections);
    free(b->hashes);
    free(b->values);
    free(b->tags);
    *b = (sl_batch){0};
}

static sl_batch_size row_size(const sl_batch *b, size_t r) {
    return (sl_batch_size){1, b->rows[r + 1].section - b->rows[r].section,
                           sl_row_start(b, r + 1) - sl_row_start(b, r),
                           b->rows[r + 1].tag - b->rows[r].tag};
}

static void add_size(sl_batch_size *total, sl_batch_size more) {
    total->rows += more.rows;
    total->sections += more.sections;
    total->features += more.features;
    total->tag_bytes += more.tag_bytes;
}

bool sl_batch_take(sl_batch *to, const sl_batch *from, const uint32_t *rows, size_t n_rows) {
    sl_batch_size total = {0};
    for (size_t i = 0; i < n_rows; i++) add_size(&total, row_size(from, rows[i]));
    if (!sl_batch_reserve(to, total)) return false;
    for (size_t i = 0; i < n_rows; i++) {
        const sl_batch_size size = row_size(from, rows[i]), at = to->size;
        const uint32_t start = sl_row_start(from, rows[i]);
        sl_row row = from->rows[rows[i]];
        for (size_t s = 0; s < size.sections; s++) {
            to->sections[at.sections + s] = from->sections[row.section + s];
            to->sections[at.sections + s].start += at.features - start;
        }
        memcpy(to->hashes + at.features, from->hashes + start, size.features * sizeof(uint32_t));
        memcpy(to->values + at.features, from->values + start, size.features * sizeof(float));
        if (size.tag_bytes) memcpy(to->tags + at.tag_bytes, from->tags + row.tag, size.tag_bytes);
        row.section = at.sections;
        row.tag = at.tag_bytes;
        to->rows[at.rows] = row;
        add_size(&to->size, size);
    }
    sl_batch_seal(to);
    return true;
}

bool sl_batch_is_valid(const sl_batch *b) {
    /* If the offsets ascend, the closing row and section bound all of them. */
    unsigned wrong = 0;
    for (size_t r = 0; r < b->size.rows; r++)
        wrong |=
            (b->rows[r].section > b->rows[r + 1].section) | (b->rows[r].tag > b->rows[r + 1].tag);
    for (size_t s = 0; s < b->size.sections; s++)
        wrong |= (b->sections[s].start >= b->sections[s + 1].start) |
                 (b->sections[s].group >= SL_N_GROUPS);
    return !wrong;
}

bool sl_batch_all_ones(const sl_batch *b) {
    for (size_t i = 0; i < b->size.features; i++)
        if (b->values[i] != 1) return false;
    return true;
}

void sl_batch_fill_ones(sl_batch *b) {
    for (size_t i = 0; i < b->size.features; i++) b->values[i] = 1;
}

void sl_batch_groups(const sl_batch *b, uint8_t present[SL_N_GROUPS]) {
    const sl_section *sections = b->sections;
    for (size_t s = 0, n = b->size.sections; s < n; s++) present[sections[s].group] = true;
}

void sl_batch_hold_out(sl_batch *b, uint64_t lines_before, uint64_t period, uint64_t after) {
    for (sl_row *row = b->rows; row < b->rows + b->size.rows; row++) {
        const uint64_t k = lines_before + row->line + 1;
        row->held_out = !isnan(row->label) && (after ? k > after : k % period == 0);
    }
}
