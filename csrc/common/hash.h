/* Feature hashing, equal to Vowpal Wabbit's. Saved models depend on these values for ever. */
#ifndef SL_HASH_H
#define SL_HASH_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define SL_CONSTANT_HASH 11650396u
#define SL_CROSS_PRIME 16777619u /* hash of a pair: (first * prime) ^ second */

/* The steps of MurmurHash3 x86 32-bit (Appleby), as macros so that they also serve vectors. */
#define SL_ROTATE(x, bits) ((x) << (bits) | (x) >> (32 - (bits)))
#define SL_MURMUR_SCRAMBLE(word) (SL_ROTATE((word) * 0xcc9e2d51u, 15) * 0x1b873593u)
#define SL_MURMUR_STIR(h) (SL_ROTATE(h, 13) * 5u + 0xe6546b64u)
#define SL_MURMUR_FINISH(h, length)                                                                \
    (h ^= (length), h = (h ^ h >> 16) * 0x85ebca6bu, h = (h ^ h >> 13) * 0xc2b2ae35u, h ^ h >> 16)

static inline uint32_t sl_murmur(const char *bytes, size_t length, uint32_t seed) {
    uint32_t h = seed, word;
    size_t i = 0;
    for (; i + 4 <= length; i += 4) {
        memcpy(&word, bytes + i, 4);
        h ^= SL_MURMUR_SCRAMBLE(word);
        h = SL_MURMUR_STIR(h);
    }
    word = 0;
    for (size_t j = length; j > i; j--) word = word << 8 | (uint8_t)bytes[j - 1];
    h ^= SL_MURMUR_SCRAMBLE(word);
    return SL_MURMUR_FINISH(h, (uint32_t)length);
}

/* A name of digits alone is an offset from the seed; any other goes through MurmurHash3.
 * Control bytes and spaces at its ends do not count. */
static inline uint32_t sl_hash_name(const char *name, size_t length, uint32_t seed) {
    while (length && (uint8_t)name[0] <= ' ') {
        name++;
        length--;
    }
    while (length && (uint8_t)name[length - 1] <= ' ') length--;
    uint32_t number = 0;
    for (size_t i = 0; i < length; i++) {
        if ((uint8_t)(name[i] - '0') > 9) return sl_murmur(name, length, seed);
        number = number * 10 + (uint32_t)(name[i] - '0');
    }
    return number + seed;
}

#endif
