/* Counts exactly what the calling thread executes, by single steps: no perf counters needed. */
#ifndef ANVIL_BENCH_TRACE_H
#define ANVIL_BENCH_TRACE_H

#include <stdbool.h>
#include <stdint.h>

struct trace {
    uint64_t instructions; /* in user space; a repeated string instruction is one */
    uint64_t system_calls;
    uint64_t allocations; /* entries to malloc and its kin */
};

/*
 * Runs `work`, which must not block signals or start a thread. A step takes microseconds, so after
 * `limit` instructions it runs on uncounted. False then, and where nothing can be counted: off
 * x86-64, and under a sanitizer.
 */
bool trace_call(void (*work)(void *), void *state, uint64_t limit, struct trace *trace);

#endif
