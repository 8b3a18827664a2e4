/*
 * What a kernel-fed channel looks like in GPU memory. Not part of the interface, but kernels are
 * compiled against it, so its offsets are pinned.
 */
#ifndef ANVIL_DETAIL_DEVICE_CHANNEL_H
#define ANVIL_DETAIL_DEVICE_CHANNEL_H

#include <anvil/detail/ring.h>

#include <assert.h>
#include <stddef.h>

/* Kernels fill the ring in aligned units of one or two, so no packet can cross its end. */
enum {
    ANVIL_UNIT_BYTES = 32,
    ANVIL_UNIT_DWORDS = 8,
};

/* A claims word counts units reserved, which lasts an engine 17 years, above a count of spans. */
#define ANVIL_SPAN_COUNT_BITS 16

ANVIL_INLINE uint64_t anvil_claims_of(uint64_t cursor, uint64_t spans)
{
    return (cursor / ANVIL_UNIT_BYTES << ANVIL_SPAN_COUNT_BITS) + spans;
}

ANVIL_INLINE uint64_t anvil_claims_cursor(uint64_t claims)
{
    return (claims >> ANVIL_SPAN_COUNT_BITS) * ANVIL_UNIT_BYTES;
}

ANVIL_INLINE unsigned anvil_claims_spans(uint64_t claims)
{
    return (unsigned)claims & ((1u << ANVIL_SPAN_COUNT_BITS) - 1);
}

/* A failure is one word: its cause, added to the start of the span that was given up. */
enum anvil_device_cause {
    ANVIL_CAUSE_NO_ROOM = 1, /* the engine fetched nothing from a full ring */
    ANVIL_CAUSE_NO_TURN = 2, /* the wave ahead never ended its turn */
    ANVIL_CAUSE_HOST = 3,    /* a rail has failed, or the host is disconnecting */
};

/* Set by the host, and constant from then on. */
struct anvil_device_queue {
    uint32_t *ring;
    uint64_t ring_bytes;
    const uint64_t *read_cursor;
    uint64_t *write_cursor;
    uint64_t *doorbell;
    uint64_t *landed; /* never beyond the last fence that the engine has run */
    uint64_t timeout_ns;
};

/*
 * In uncached memory, and followed by one zeroed 64-bit note for each unit of the ring. The spare
 * words keep the rest on separate cache lines.
 */
struct anvil_device_channel {
    struct anvil_device_queue queue;
    uint64_t spare0[9];

    uint64_t limit; /* from a recent read cursor, which is slow to load */
    uint64_t failure;
    uint64_t spare1[14];

    uint64_t claims; /* where the next span starts, and how many are not yet published */
    uint64_t spare2[15];

    uint64_t published; /* the span that starts here has its turn */
    uint64_t spare3[15];

    uint64_t landed; /* for an engine that can write here */
    uint64_t spare4[15];
};

static_assert(sizeof(struct anvil_device_queue) == 56, "pinned layout");
static_assert(offsetof(struct anvil_device_channel, limit) == 128, "pinned layout");
static_assert(offsetof(struct anvil_device_channel, failure) == 136, "pinned layout");
static_assert(offsetof(struct anvil_device_channel, claims) == 256, "pinned layout");
static_assert(offsetof(struct anvil_device_channel, published) == 384, "pinned layout");
static_assert(sizeof(struct anvil_device_channel) == 640, "pinned layout");

/* The size of a channel with its notes. */
ANVIL_INLINE size_t anvil_device_channel_bytes(uint64_t ring_bytes)
{
    return sizeof(struct anvil_device_channel) + ring_bytes / ANVIL_UNIT_BYTES * sizeof(uint64_t);
}

/* Sets up zeroed memory for an idle queue. `cursor` is a whole number of units. */
ANVIL_INLINE void anvil_device_channel_init(struct anvil_device_channel *channel,
                                            struct anvil_device_queue queue, uint64_t cursor)
{
    channel->queue = queue;
    channel->claims = anvil_claims_of(cursor, 0);
    channel->published = cursor;
    channel->limit = anvil_ring_limit(queue.ring_bytes, cursor);
}

#endif
