/* The strings and spaces of a line of JSON. The line ends in a newline, which stops every scan,
 * and eight bytes past it can be read. */
#ifndef SL_JSON_TEXT_H
#define SL_JSON_TEXT_H

#include <stdint.h>
#include <string.h>

#include "common/cpu.h"
#include "io/split.h"

/* Moves *at past any spaces, and returns the byte there. */
SL_INLINE char sl_json_peek(char **at) {
    if ((uint8_t)**at > ' ') return **at;
    while (**at == ' ' || **at == '\t' || **at == '\r') ++*at;
    return **at;
}

/* The first quote, backslash or newline, found eight bytes at a time. */
SL_INLINE char *sl_json_string_stop(const char *at) {
    const uint64_t ones = 0x0101010101010101;
    for (uint64_t word;; at += 8) {
        memcpy(&word, at, 8);
        const uint64_t quote = word ^ '"' * ones, slash = word ^ '\\' * ones;
        const uint64_t newline = word ^ '\n' * ones;
        const uint64_t found = ((quote - ones) | (slash - ones) | (newline - ones)) & ~word;
        if (found & ones << 7) return (char *)at + __builtin_ctzll(found & ones << 7) / 8;
    }
}

/* Reads the string whose opening quote is at *at, and moves past it. Its text is unescaped in
 * place, so it starts after that quote. Returns its end, or NULL if it is malformed. */
SL_INLINE char *sl_json_string(char **at) {
    char *out = sl_json_string_stop(*at + 1);
    const char *in = out;
    while (*in == '\\') {
        in++;
        if (!sl_unescape(&in, &out)) return NULL;
        const size_t plain = sl_json_string_stop(in) - in;
        memmove(out, in, plain);
        in += plain;
        out += plain;
    }
    if (*in != '"') return NULL;
    *at = (char *)in + 1;
    return out;
}

#endif
