/* Text that grows as it is written. A zeroed struct is empty; free(data) releases it. */
#ifndef SL_BUFFER_H
#define SL_BUFFER_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *data;
    size_t size, capacity;
    bool failed; /* for want of memory, so some of the text is missing */
} sl_buffer;

/* Room for `more` bytes behind the text, or NULL. */
static inline char *sl_buffer_room(sl_buffer *b, size_t more) {
    if (b->size + more >= b->capacity) {
        const size_t capacity = 2 * (b->size + more) + 64;
        char *data = realloc(b->data, capacity);
        if (!data) {
            b->failed = true;
            return NULL;
        }
        b->data = data;
        b->capacity = capacity;
    }
    return b->data + b->size;
}

static inline void sl_buffer_add(sl_buffer *b, const void *bytes, size_t length) {
    char *room = sl_buffer_room(b, length);
    if (room) {
        memcpy(room, bytes, length);
        b->size += length;
    }
}

#endif
