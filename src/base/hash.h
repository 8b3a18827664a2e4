#ifndef ANVIL_BASE_HASH_H
#define ANVIL_BASE_HASH_H

#include <stdint.h>

/* No two words give the same result, and each bit of the word stirs both of its halves. */
static inline uint64_t scramble(uint64_t word)
{
    word = (word ^ word >> 32) * UINT64_C(0x9e3779b97f4a7c15); /* 2^64 over the golden ratio */
    return word ^ word >> 32;
}

#endif
