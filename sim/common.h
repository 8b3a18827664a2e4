/* What every part of the simulator uses. */
#ifndef SIM_COMMON_H
#define SIM_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define EXPORT __attribute__((visibility("default")))

#define ANVIL_SIM_IMPLEMENTATION
#define ANVIL_SIM_API EXPORT
#include <anvil/sim.h>

#define PRINTF(string, first) __attribute__((format(printf, string, first)))
#define COUNT(array)          (sizeof(array) / sizeof(array)[0])
#define BIT(n)                (UINT64_C(1) << (n))

#define PAGE_BYTES 4096

/* Lets a library be preloaded ahead of AddressSanitizer. */
#define ASAN_ANY_ORDER "verify_asan_link_order=0"

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND      UINT64_C(1000000000)
#define NEVER       UINT64_MAX

#endif
