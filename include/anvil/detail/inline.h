/* What lets one header compile as C11, C++, HIP and CUDA. Not part of the interface. */
#ifndef ANVIL_DETAIL_INLINE_H
#define ANVIL_DETAIL_INLINE_H

#include <stdbool.h>
#include <stdint.h>

/* Inlined but not optimised, each call in a kernel would take tens of KiB of scratch for a lane. */
#if defined(__HIP__) && !defined(__OPTIMIZE__)
#define ANVIL_INLINING
#else
#define ANVIL_INLINING __attribute__((always_inline))
#endif

#if defined(__HIP__) || defined(__CUDACC__)
#define ANVIL_INLINE static inline __attribute__((host, device)) ANVIL_INLINING
#else
#define ANVIL_INLINE static inline ANVIL_INLINING
#endif

ANVIL_INLINE uint64_t anvil_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

ANVIL_INLINE uint64_t anvil_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* How many pieces of at most `piece` make up `total`. */
ANVIL_INLINE uint64_t anvil_pieces(uint64_t total, uint64_t piece)
{
    return total <= piece ? total != 0 : (total - 1) / piece + 1; /* most need no division */
}

/* Whether two spans share a byte. Neither may be empty. */
ANVIL_INLINE bool anvil_spans_meet(uint64_t a, uint64_t a_bytes, uint64_t b, uint64_t b_bytes)
{
    return a - b < b_bytes || b - a < a_bytes;
}

#endif
