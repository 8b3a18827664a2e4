/* Seeded numbers for property tests (SplitMix64). */
#ifndef ANVIL_TESTS_RANDOM_H
#define ANVIL_TESTS_RANDOM_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t random_next(uint64_t *state)
{
    uint64_t z = *state += UINT64_C(0x9e3779b97f4a7c15);

    z = (z ^ (z >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ (z >> 27)) * UINT64_C(0x94d049bb133111eb);
    return z ^ (z >> 31);
}

static inline uint64_t random_below(uint64_t *state, uint64_t bound)
{
    return random_next(state) % bound;
}

static inline void random_shuffle(uint64_t *state, void *items, size_t count, size_t size)
{
    for (; count > 1; count--) {
        char *last = (char *)items + (count - 1) * size;
        char *other = (char *)items + random_below(state, count) * size;

        for (size_t i = 0; i < size; i++) {
            char byte = last[i];

            last[i] = other[i];
            other[i] = byte;
        }
    }
}

#endif
