/* JSON Lines: one object a line. Values stay text, as they are in CSV. */
#include <stdlib.h>
#include <strings.h>

#include "io/json_text.h"
#include "io/split.h"

enum { MAX_PATH = 1024, MAX_DEPTH = 32 };

typedef struct {
    char *text, *at; /* the line ends in a newline, which stops every scan */
    const char *key_text;
    const sl_span *keys;
    /* The column that followed each column last time. Most lines list their keys in one order. */
    uint32_t *follows;
    size_t width, last;
    sl_span *row;
    sl_grid *grid;
    char path[MAX_PATH];
} parser;

static char peek(parser *p) { return sl_json_peek(&p->at); }

static bool read_hex(const char **at, uint32_t *code) {
    *code = 0;
    for (int i = 0; i < 4; i++) {
        const uint8_t digit = **at - '0', letter = (**at | ' ') - 'a';
        if (digit > 9 && letter > 5) return false;
        *code = *code << 4 | (digit <= 9 ? digit : letter + 10);
        ++*at;
    }
    return true;
}

bool sl_unescape(const char **in, char **out) {
    static const char escapes[] = "\"\\/bfnrt", characters[] = "\"\\/\b\f\n\r\t";
    const char *simple = memchr(escapes, **in, sizeof escapes - 1);
    if (simple) {
        *(*out)++ = characters[simple - escapes];
        ++*in;
        return true;
    }
    uint32_t code, low;
    if (**in != 'u') return false;
    ++*in;
    if (!read_hex(in, &code)) return false;
    /* A high surrogate (D800 to DBFF) and a low one (DC00 to DFFF) make one code point. */
    if (code >> 10 == 0x36 && (*in)[0] == '\\' && (*in)[1] == 'u') {
        const char *after = *in + 2;
        if (read_hex(&after, &low) && low >> 10 == 0x37) {
            code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
            *in = after;
        }
    }
    if (code >> 11 == 0x1b) code = 0xfffd; /* an unpaired surrogate */
    /* Write the code point as UTF-8: a leading byte, and then `more` continuation bytes. */
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *(*out)++ = (more ? 0xff80 >> more : 0) | code >> 6 * more;
    while (more--) *(*out)++ = 0x80 | (code >> 6 * more & 0x3f);
    return true;
}

SL_INLINE bool read_string(parser *p, sl_span *span) {
    span->start = p->at + 1 - p->text;
    const char *end = sl_json_string(&p->at);
    if (end) span->end = end - p->text;
    return end;
}

/* An array stays as it is written, for the reader of lists. */
static bool skip_array(parser *p) {
    size_t depth = 0;
    bool quoted = false;
    do {
        const char mark = *p->at++;
        if (mark == '\n') return false;
        if (mark == '"')
            quoted = !quoted;
        else if (quoted)
            p->at += mark == '\\' && *p->at != '\n';
        else
            depth += (mark == '[') - (mark == ']');
    } while (depth);
    return true;
}

SL_INLINE bool is_key(const parser *p, size_t column, const char *name, size_t length,
                      bool in_any_case) {
    const char *key = p->key_text + p->keys[column].start;
    return p->keys[column].end - p->keys[column].start == length &&
           !(in_any_case ? strncasecmp(key, name, length) : memcmp(key, name, length));
}

SL_INLINE bool store_known(parser *p, const char *name, size_t length, sl_span value,
                           bool in_any_case) {
    size_t column = p->follows[p->last];
    for (size_t tried = 0; tried < p->width; tried++) {
        /* A key in another case does not take the place of one that the row has already. */
        if (is_key(p, column, name, length, in_any_case) && !(in_any_case && p->row[column].end)) {
            p->row[column] = value;
            p->last = p->follows[p->last] = column;
            return true;
        }
        if (++column == p->width) column = 0;
    }
    return false;
}

SL_INLINE void store(parser *p, const char *name, size_t length, sl_span value) {
    if (store_known(p, name, length, value, false)) return;
    if (!p->grid->has_exact_keys && store_known(p, name, length, value, true)) return;
    sl_grid *grid = p->grid;
    if (grid->new_keys_size + length >= grid->new_keys_room || memchr(name, 0, length)) return;
    memcpy(grid->new_keys + grid->new_keys_size, name, length);
    grid->new_keys_size += length;
    grid->new_keys[grid->new_keys_size++] = 0;
}

static bool read_object(parser *p, size_t prefix, int depth) {
    p->at++;
    if (peek(p) == '}') {
        p->at++;
        return true;
    }
    for (sl_span key, value;; p->at++) {
        if (peek(p) != '"' || !read_string(p, &key) || peek(p) != ':') return false;
        p->at++;
        const char mark = peek(p), *name = p->text + key.start;
        size_t length = key.end - key.start;
        if (prefix || mark == '{') {
            if (prefix + length >= MAX_PATH || depth == MAX_DEPTH) return false;
            memcpy(p->path + prefix, name, length);
            name = p->path;
            length += prefix;
        }
        value.start = p->at - p->text;
        if (mark == '{') {
            p->path[length] = '.';
            if (!read_object(p, length + 1, depth + 1)) return false;
        } else if (mark == '"') {
            if (!read_string(p, &value)) return false;
            store(p, name, length, value);
        } else {
            if (mark == '[' && !skip_array(p)) return false;
            while (mark != '[' && (uint8_t)*p->at > ' ' && *p->at != ',' && *p->at != '}') p->at++;
            value.end = p->at - p->text;
            if (value.end == value.start) return false;
            if (mark != 'n' || memcmp(p->text + value.start, "null", 4))
                store(p, name, length, value);
        }
        if (peek(p) == ',') continue;
        if (*p->at != '}') return false;
        p->at++;
        return true;
    }
}

bool sl_split_json(char *text, size_t size, const char *key_text, const sl_span *keys,
                   sl_grid *grid) {
    parser p = {
        .text = text, .key_text = key_text, .keys = keys, .width = grid->width, .grid = grid};
    p.follows = calloc(p.width + 1, sizeof *p.follows);
    if (!p.follows) return false;
    uint32_t line = 0;
    for (char *start = text, *newline; start < text + size; start = newline + 1, line++) {
        newline = memchr(start, '\n', text + size - start);
        /* Skip a byte order mark, which concatenated files can have on any line. */
        p.at = start + (memcmp(start, "\xef\xbb\xbf", 3) ? 0 : 3);
        if (sl_grid_hole(grid, start, 0, line) || peek(&p) == '\n') continue;
        p.row = memset(grid->spans + grid->n_rows * p.width, 0, p.width * sizeof *p.row);
        p.last = p.width;
        if (*p.at != '{' || !read_object(&p, 0, 0) || peek(&p) != '\n') {
            sl_grid_fault(grid, SL_NOT_JSON, line, 0);
            continue;
        }
        grid->lines[grid->n_rows++] = line;
    }
    free(p.follows);
    return true;
}
