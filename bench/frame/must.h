/* A benchmark that cannot go on says why and exits. */
#ifndef ANVIL_BENCH_MUST_H
#define ANVIL_BENCH_MUST_H

#include <stddef.h>

/* Bad arguments give argp's status, 64. */
enum {
    EXIT_BAD_DATA = 1,
    EXIT_CANNOT_RUN = 2,
};

__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);
_Noreturn void die_of_anvil(int status);
_Noreturn void die_of_hip(int status, const char *call);
_Noreturn void die_of_hsa(int status, const char *call);

/* Inline, so that a call whose instructions are being counted gains only a test and a branch. */
static inline void must(int anvil_status)
{
    if (anvil_status < 0)
        die_of_anvil(anvil_status);
}

static inline void must_succeed(int status, void (*explain)(int, const char *), const char *call)
{
    if (status != 0)
        explain(status, call);
}

#define must_hip(call) must_succeed((int)(call), die_of_hip, #call)
#define must_hsa(call) must_succeed((int)(call), die_of_hsa, #call)

/* As calloc, and never NULL. */
__attribute__((malloc, returns_nonnull)) void *must_alloc(size_t count, size_t size);

#endif
