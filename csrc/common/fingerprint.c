#include "common/fingerprint.h"

/* The two halves of a 128-bit product, in which every bit depends on most bits of the factors. */
static inline uint64_t folded_product(uint64_t a, uint64_t b) {
    const __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* Nothing that is saved depends on it, so it need not be the slower hash of features. */
static inline uint64_t hash_of(const char *text, size_t length) {
    const uint64_t odd = 0x9e3779b97f4a7c15;
    uint64_t hash = length * odd, word = 0;
    for (size_t at = 0; at + 8 < length; at += 8) {
        memcpy(&word, text + at, 8);
        hash = folded_product(hash ^ word, odd);
    }
    if (length >= 8) {
        memcpy(&word, text + length - 8, 8);
    } else {
        for (size_t at = 0; at < length; at++) word = word << 8 | (uint8_t)text[at];
    }
    return folded_product(folded_product(hash ^ word, odd), 0xbf58476d1ce4e5b9);
}

void sl_column_fingerprints(const sl_column *given, const uint32_t *rows, size_t n_rows,
                            double *fingerprints) {
    const sl_column column = *given; /* a copy, which no store can alias */
    char buffer[SL_NAME_BYTES];
    for (size_t r = 0; r < n_rows; r++) {
        const sl_cell name = sl_cell_name(sl_column_cell(&column, rows[r]), &column.style, buffer);
        fingerprints[r] = name.kind == SL_MISSING
                              ? (double)NAN
                              : (int64_t)(hash_of(name.text, name.length) >> 11);
    }
}
