/* Data in which a missing, stale or misplaced byte shows. Each seed gives another pattern. */
#ifndef ANVIL_BENCH_PATTERN_H
#define ANVIL_BENCH_PATTERN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A pattern is an endless run of these words. They also serve as seeded random numbers. */
uint64_t pattern_word(uint64_t seed, uint64_t index);

/* Host memory, at any alignment. A failed check names the first wrong byte on standard error. */
void pattern_fill(void *memory, size_t bytes, uint64_t seed);
bool pattern_verify(const void *memory, size_t bytes, uint64_t seed);

/* The same for a GPU's memory. They go through hipMemcpy, so that anvil does not judge itself. */
void gpu_fill(int device, void *memory, size_t bytes, uint64_t seed);
bool gpu_verify(int device, const void *memory, size_t bytes, uint64_t seed);

/* Makes every byte differ from the pattern's: for a destination, before the copy. */
void pattern_spoil(void *memory, size_t bytes, uint64_t seed);
void gpu_spoil(int device, void *memory, size_t bytes, uint64_t seed);

/* As gpu_fill and gpu_verify, with bytes on the host in place of a pattern. */
void gpu_write(int device, void *memory, const void *contents, size_t bytes);
bool gpu_equals(int device, const void *memory, const void *expected, size_t bytes);

#endif
