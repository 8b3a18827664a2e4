#ifndef ANVIL_TESTS_TOPOLOGY_FUZZ_H
#define ANVIL_TESTS_TOPOLOGY_FUZZ_H

#include <stddef.h>
#include <stdint.h>

/* Gives the bytes to each reader, and aborts on an answer that makes no sense. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

/* How many loads have succeeded. */
extern unsigned fuzz_loads;

#endif
