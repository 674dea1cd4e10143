#include "rules/items.h"

#include "common/hash.h"

/* In a vocabulary, `extra` is the item's count. In a purchase, `length` is that of the basket's
 * name, and `extra` is that of the item's name, which follows it. */
typedef struct {
    uint32_t length, extra;
} record;

static const char *read_record(const char *at, record *head) {
    memcpy(head, at, sizeof *head);
    return at + sizeof *head;
}

static sl_item *item_at(const sl_items *items, uint32_t number) {
    return (sl_item *)items->list.data + number;
}

void sl_items_free(sl_items *items) {
    free(items->names.data);
    free(items->list.data);
    free(items->stream.data);
    free(items->slots);
}

bool sl_items_failed(const sl_items *items) {
    return items->failed || items->names.failed || items->list.failed || items->stream.failed;
}

SL_INLINE uint32_t *slot_of(const sl_items *items, const char *name, size_t length, uint32_t hash) {
    for (uint32_t at = hash;; at++) {
        uint32_t *slot = &items->slots[at & (items->n_slots - 1)];
        if (!*slot) return slot;
        const sl_item *item = item_at(items, *slot - 1);
        if (item->hash == hash && item->length == length &&
            !memcmp(items->names.data + item->start, name, length))
            return slot;
    }
}

static uint32_t find(const sl_items *items, const char *name, size_t length) {
    return items->slots ? *slot_of(items, name, length, sl_murmur(name, length, 0)) - 1 : SL_END;
}

static bool grow(sl_items *items) {
    const uint32_t n_slots = items->n_slots ? 2 * items->n_slots : 4096;
    uint32_t *slots = n_slots ? calloc(n_slots, sizeof *slots) : NULL;
    if (!slots) return false;
    for (uint32_t number = 0; number < items->n_items; number++) {
        uint32_t at = item_at(items, number)->hash;
        while (slots[at & (n_slots - 1)]) at++;
        slots[at & (n_slots - 1)] = number + 1;
    }
    free(items->slots);
    items->slots = slots;
    items->n_slots = n_slots;
    return true;
}

uint32_t sl_items_number(sl_items *items, const char *name, size_t length) {
    while (length && (uint8_t)name[0] <= ' ') {
        name++;
        length--;
    }
    while (length && (uint8_t)name[length - 1] <= ' ') length--;
    if (!length) return SL_END;
    if (items->n_items >= items->n_slots / 4 && !grow(items)) {
        items->failed = true;
        return SL_END;
    }
    const uint32_t hash = sl_murmur(name, length, 0);
    uint32_t *slot = slot_of(items, name, length, hash);
    if (!*slot) {
        const sl_item item = {.start = items->names.size, .length = length, .hash = hash};
        sl_buffer_add(&items->names, name, length);
        sl_buffer_add(&items->list, &item, sizeof item);
        if (sl_items_failed(items)) return SL_END;
        *slot = ++items->n_items;
    }
    return *slot - 1;
}

void sl_items_put(sl_items *items, uint32_t number) {
    if (number == SL_END) {
        items->n_baskets++;
    } else {
        sl_item *item = item_at(items, number);
        if (item->last_basket > items->n_baskets) return;
        item->last_basket = items->n_baskets + 1;
        item->count++;
    }
    sl_buffer_add(&items->stream, &number, sizeof number);
}

size_t sl_items_add_lines(sl_items *items, char *text, size_t size, sl_dialect dialect,
                          size_t *first_bad) {
    sl_buffer room = {0};
    size_t n_bad = 0, length, next;
    for (size_t line = 0; size; line++, text += length, size -= length) {
        length = (char *)memchr(text, '\n', size) + 1 - text;
        sl_span *cells = (sl_span *)sl_buffer_room(&room, length * sizeof *cells);
        if (!cells) break;
        const size_t n_cells = sl_csv_record(text, length, dialect, cells, length, &next);
        if (!next && !n_bad++) *first_bad = line;
        const size_t before = items->stream.size;
        for (const sl_span *cell = cells; cell < cells + n_cells; cell++) {
            const uint32_t n = sl_items_number(items, text + cell->start, cell->end - cell->start);
            if (n != SL_END) sl_items_put(items, n);
        }
        if (items->stream.size > before) sl_items_put(items, SL_END);
    }
    items->failed |= room.failed;
    free(room.data);
    return n_bad;
}

void sl_add_purchase(sl_buffer *purchases, const char *basket, size_t basket_length,
                     const char *item, size_t item_length) {
    sl_buffer_add(purchases, &(record){basket_length, item_length}, sizeof(record));
    sl_buffer_add(purchases, basket, basket_length);
    sl_buffer_add(purchases, item, item_length);
}

void sl_partition_purchases(const char *purchases, size_t size, uint32_t seed,
                            sl_buffer *partitions, size_t n_partitions) {
    record head;
    for (const char *at = purchases; at < purchases + size; at += head.length + head.extra) {
        at = read_record(at, &head);
        sl_buffer *partition = &partitions[sl_murmur(at, head.length, seed) % n_partitions];
        sl_buffer_add(partition, at - sizeof head, sizeof head + head.length + head.extra);
    }
}

void sl_items_add_purchases(sl_items *items, const char *purchases, size_t size) {
    /* Each basket is a linked list of items, whose head is kept in the basket's `count`. Link 0
     * ends every list. */
    struct {
        uint32_t item, next;
    } *links = malloc((size / sizeof(record) + 1) * sizeof *links);
    sl_items baskets = {.failed = !links};
    uint32_t n_links = 0;
    record head;
    for (const char *at = purchases; links && at < purchases + size;
         at += head.length + head.extra) {
        at = read_record(at, &head);
        const uint32_t basket = sl_items_number(&baskets, at, head.length);
        const uint32_t item = sl_items_number(items, at + head.length, head.extra);
        if (basket == SL_END || item == SL_END) continue;
        links[++n_links].item = item;
        links[n_links].next = item_at(&baskets, basket)->count;
        item_at(&baskets, basket)->count = n_links;
    }
    for (uint32_t basket = 0; basket < baskets.n_items; basket++) {
        for (uint32_t link = item_at(&baskets, basket)->count; link; link = links[link].next)
            sl_items_put(items, links[link].item);
        sl_items_put(items, SL_END);
    }
    items->failed |= sl_items_failed(&baskets);
    sl_items_free(&baskets);
    free(links);
}

void sl_items_vocabulary(const sl_items *items, sl_buffer *vocabulary) {
    for (uint32_t number = 0; number < items->n_items; number++) {
        const sl_item *item = item_at(items, number);
        sl_buffer_add(vocabulary, &(record){item->length, item->count}, sizeof(record));
        sl_buffer_add(vocabulary, items->names.data + item->start, item->length);
    }
}

void sl_items_add_candidates(sl_items *items, const char *vocabulary, size_t size, uint32_t least) {
    record head;
    for (const char *at = vocabulary; at < vocabulary + size; at += head.length) {
        at = read_record(at, &head);
        if (head.extra >= least) sl_items_number(items, at, head.length);
    }
}

void sl_items_count(sl_items *items, const char *vocabulary, size_t size) {
    record head;
    for (const char *at = vocabulary; at < vocabulary + size; at += head.length) {
        at = read_record(at, &head);
        const uint32_t number = find(items, at, head.length);
        if (number != SL_END) item_at(items, number)->count += head.extra;
    }
}

ptrdiff_t sl_items_renumber(const sl_items *items, const char *vocabulary, size_t size,
                            uint32_t *stream, size_t length) {
    uint32_t *numbers = malloc((size / sizeof(record) + 1) * sizeof *numbers), n_numbers = 0;
    if (!numbers) return -1;
    record head;
    for (const char *at = vocabulary; at < vocabulary + size; at += head.length) {
        at = read_record(at, &head);
        numbers[n_numbers++] = find(items, at, head.length);
    }
    size_t start = 0, end = 0;
    for (size_t i = 0; i < length; i++) {
        if (stream[i] != SL_END) {
            stream[end] = numbers[stream[i]];
            end += stream[end] != SL_END;
        } else if (end - start < 2) {
            end = start;
        } else {
            sl_sort_items(stream + start, end - start);
            stream[end++] = SL_END;
            start = end;
        }
    }
    free(numbers);
    return end;
}
