#include "io/gather.h"

#include <string.h>

#include "common/cpu.h"

/* A run is too short for the hardware's own prefetching, so each fetches the items of the next. */
SL_INLINE uintptr_t items_after(sl_selection from, const sl_run *run, size_t width) {
    run += run + 1 < from.runs + from.n_runs;
    const sl_chunk *chunk = from.chunks + run->chunk;
    return (uintptr_t)chunk->buffers[1].start + (chunk->offset + run->first) * width;
}

/* Runs a statement for each row, with its chunk's `buffers`, its item `at` there, and `target`. */
#define EACH_ROW(from, width, ...)                                                                 \
    for (const sl_run *run = (from).runs; run < (from).runs + (from).n_runs; run++) {              \
        const sl_bytes *restrict buffers = (from).chunks[run->chunk].buffers;                      \
        const size_t first = (from).chunks[run->chunk].offset + run->first;                        \
        uintptr_t ahead = items_after(from, run, width);                                           \
        for (size_t at = first, end = first + run->count; at < end; at++, ahead += width) {        \
            const size_t target = *(from).targets++;                                               \
            __builtin_prefetch((const void *)ahead);                                               \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    }

SL_INLINE bool bit_at(sl_bytes bits, size_t at) {
    return !bits.start || bits.start[at / 8] >> at % 8 & 1;
}

void sl_gather_bits(sl_selection from, size_t buffer, uint8_t *restrict flags) {
    EACH_ROW(from, 0, flags[target] = bit_at(buffers[buffer], at));
}

SL_INLINE void copy_items(sl_selection from, size_t width, char *restrict items) {
    EACH_ROW(from, width, memcpy(items + target * width, buffers[1].start + at * width, width));
}

void sl_gather_items(sl_selection from, size_t width, char *items) {
    switch (width) { /* a copy of a constant size is one instruction */
    case 1: return copy_items(from, 1, items);
    case 4: return copy_items(from, 4, items);
    case 8: return copy_items(from, 8, items);
    default: return copy_items(from, width, items);
    }
}

/* Returns its length. */
SL_INLINE size_t find_string(const sl_bytes *buffers, size_t at, const sl_string_form form,
                             sl_string *out) {
    const char *item = buffers[1].start + at * form;
    union {
        int32_t narrow[4]; /* or a view: its length, a prefix, its buffer and its offset there */
        int64_t wide[2];
    } v;
    memcpy(&v, item, form == SL_OFFSETS ? 8 : 16);
    const int64_t start = form == SL_OFFSETS ? v.narrow[0] : v.wide[0];
    const int64_t end = form == SL_OFFSETS ? v.narrow[1] : v.wide[1];
    const size_t length = (form == SL_VIEWS ? v.narrow[0] : end - start) * bit_at(buffers[0], at);
    sl_bytes text = {item + 4, buffers[1].end}; /* a short view holds its own text */
    if (form != SL_VIEWS || length > 12) {
        text = buffers[2 + (form == SL_VIEWS ? v.narrow[2] : 0)];
        text.start += form == SL_VIEWS ? v.narrow[3] : start;
        __builtin_prefetch(text.start);
    }
    *out = (sl_string){text.start, length, text.end - text.start >= 16};
    return length;
}

size_t sl_find_strings(sl_selection from, sl_string_form form, sl_string *restrict strings) {
    size_t total = 0;
#define FIND_ALL(form)                                                                             \
    EACH_ROW(from, form, total += find_string(buffers, at, form, strings + target))
    if (form == SL_OFFSETS) FIND_ALL(SL_OFFSETS)
    if (form == SL_LARGE_OFFSETS) FIND_ALL(SL_LARGE_OFFSETS)
    if (form == SL_VIEWS) FIND_ALL(SL_VIEWS)
    return total;
}

void sl_join_strings(const sl_string *strings, size_t n, uint32_t *offsets, char *text) {
    uint32_t used = *offsets++ = 0;
    for (const sl_string *s = strings; s < strings + n; s++) {
        if (s->length <= 16 && s->has_slack)
            memcpy(text + used, s->start, 16);
        else
            memcpy(text + used, s->start, s->length);
        *offsets++ = used += s->length;
    }
}
