/*
 * Ring arithmetic. Not part of the interface.
 *
 * Cursors count bytes and never wrap; a ring's size is a power of two. No packet crosses the end:
 * a span that would is moved to the next lap, behind NOPs. Spans of up to half the ring always
 * fit, padding included, once the engine has caught up.
 */
#ifndef ANVIL_DETAIL_RING_H
#define ANVIL_DETAIL_RING_H

#include <anvil/detail/packet.h>

ANVIL_INLINE uint32_t *anvil_ring_at(uint32_t *ring, uint64_t ring_bytes, uint64_t cursor)
{
    return (uint32_t *)((char *)ring + (cursor & (ring_bytes - 1)));
}

/* The first cursor of the next lap. */
ANVIL_INLINE uint64_t anvil_ring_lap_end(uint64_t ring_bytes, uint64_t cursor)
{
    return (cursor | (ring_bytes - 1)) + 1;
}

/* Where a span of `bytes` starts when the ring is written up to `cursor`. */
ANVIL_INLINE uint64_t anvil_ring_place(uint64_t ring_bytes, uint64_t cursor, uint64_t bytes)
{
    uint64_t lap_end = anvil_ring_lap_end(ring_bytes, cursor);

    return cursor + bytes <= lap_end ? cursor : lap_end;
}

/* The furthest that the write cursor may go. The engine would take a full ring for an empty one. */
ANVIL_INLINE uint64_t anvil_ring_limit(uint64_t ring_bytes, uint64_t read_cursor)
{
    return read_cursor + ring_bytes - sizeof(uint32_t);
}

/* Fills [from, to), which lies within one lap, with NOPs. */
ANVIL_INLINE void anvil_ring_pad(uint32_t *ring, uint64_t ring_bytes, uint64_t from, uint64_t to)
{
    uint32_t *out = anvil_ring_at(ring, ring_bytes, from);

    for (uint64_t i = 0; i < (to - from) / sizeof *out; i++)
        out[i] = ANVIL_HEADER_NOP;
}

/* The count whose low 32 bits a FENCE stored, given a count that is less than 2^32 ahead of it. */
ANVIL_INLINE uint64_t anvil_widen(uint32_t stored, uint64_t ahead)
{
    return ahead - (uint32_t)((uint32_t)ahead - stored);
}

#endif
