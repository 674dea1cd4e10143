/* Stochastic rounding (Gupta et al. 2015), which keeps float sums unbiased over any number of rows.
 * Rounding to the nearest float drops every term below half of the sum's last bit. With rare labels
 * those are the steps of the common class, and the predictions drift towards the rare one. */
#ifndef SL_ROUNDING_H
#define SL_ROUNDING_H

#include "common/elementary.h"
#include "common/hash.h"

/* A number spread evenly within +-2^-24. It is a hash of the learner's clock, which is saved with
 * the model, so a row is rounded alike however the stream is cut into calls. */
SL_INLINE float sl_dither(double clock) {
    uint32_t words[2];
    memcpy(words, &clock, sizeof words);
    uint32_t hash = SL_MURMUR_SCRAMBLE(words[0]);
    const int32_t bits = (int32_t)SL_MURMUR_FINISH(hash, words[1]);
    return (float)(bits >> 15 | 1) * 0x1p-40f;
}

/* The term plus up to half of the sum's last bit, either way. */
SL_INLINE float sl_dithered(float sum, float term, float dither) {
    return term + dither * (sl_float_bits){.bits = (sl_float_bits){sum}.bits & 0x7f800000}.value;
}

/* sum + term, rounded up or down so that its mean over dithers is exact. A dither of 0 rounds to
 * the nearest float. With any other, even a term of 0 may change the last bit of a power of two. */
SL_INLINE float sl_add(float sum, float term, float dither) {
    return sum + sl_dithered(sum, term, dither);
}

#endif
