/*
 * Staging: host buffers of a fixed size for memory that a NIC cannot reach, and the moves between
 * the two. The CPU moves host memory at once; SDMA moves a GPU's. All calls need the lock.
 */
#ifndef ANVIL_NET_STAGING_H
#define ANVIL_NET_STAGING_H

#include "net/region.h"

/* STAGING_BYTES of zeros, pinned unless the context is host-only. */
int staging_acquire(struct worker *worker, bool for_peers, struct region **staging);

/* It may be NULL. No move may be under way. */
void staging_release(struct worker *worker, struct region *staging);

static inline char *staging_slot(const struct region *staging, unsigned slot)
{
    return staging->memory.address + (size_t)slot * SLOT_BYTES;
}

/* A move that may still be under way. */
struct move {
    struct anvil_channel *channel; /* NULL once it is over */
    anvil_ticket_t ticket;
};

/* Takes the GPU's queues now, so that a lack of them is no surprise in mid-transfer. */
int staging_prepare(struct worker *worker, anvil_gpu_t gpu);

/* ANVIL_PUT is from the memory of `gpu`, which may be ANVIL_HOST, into staging. */
int move_ranges(struct worker *worker, anvil_gpu_t gpu, enum anvil_direction direction,
                const struct anvil_range *ranges, size_t count, struct move *move);
int move_add(struct worker *worker, anvil_gpu_t gpu, uint64_t *counter, uint64_t add,
             struct move *move);

/* The GPU's clock, or the host's in nanoseconds. */
int move_clock(struct worker *worker, anvil_gpu_t gpu, uint64_t *slot, struct move *move);
int move_flush_hdp(struct worker *worker, anvil_gpu_t gpu, struct move *move);

/* 0 once it is over, -EAGAIN until then, or what its engine failed with. */
int move_poll(struct worker *worker, struct move *move);

/* Waits for it, under the context's deadline. */
void move_finish(struct worker *worker, struct move *move);

void staging_close(struct worker *worker);

#endif
