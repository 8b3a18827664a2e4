/*
 * How waves share a ring. Not part of the interface. One lane runs this for its group, and
 * tests/device/publish.pml is its model.
 *
 * A wave claims a span of the ring with one add, which also tells it how many unpublished spans
 * are ahead. Once its packets are written, that count decides what it does:
 *
 *   none   It rings for itself and is done: one round trip in all.
 *   one    That span may be ringing for itself alone. It waits for its turn and is the publisher.
 *   more   It does not queue up, but leaves a note and returns; a publisher will ring for it.
 *   many   As behind one. That keeps the count within its bits, and lets the publisher go.
 *
 * A publisher rings once for its own span and for each one behind it that has left a note. The
 * two meet at the word for the span's first unit, with one swap each: the owner stores the span's
 * end, the publisher its start. If the publisher came first, the owner is the next one. Cursors
 * never wrap, so what an earlier lap stored is less than the start and reads as nothing.
 */
#ifndef ANVIL_DETAIL_PUBLISH_H
#define ANVIL_DETAIL_PUBLISH_H

#include <anvil/detail/device_channel.h>
#include <anvil/detail/gpu.h>

#include <errno.h>

/* A publisher that keeps finding notes rings after this many, so that the engine is not idle. */
#define ANVIL_NOTES_PER_DOORBELL 64

/* Past this, a wave adds one span and waits. An MI300X holds under a third as many waves. */
#define ANVIL_MANY_SPANS (1u << (ANVIL_SPAN_COUNT_BITS - 1))

#define ANVIL_MAX_PAUSE_NS 32768

#define ANVIL_RARELY(condition) __builtin_expect(!!(condition), 0)

/* A leader's view of its channel. */
struct anvil_producer {
    struct anvil_device_channel *channel;
    struct anvil_device_queue queue;
    uint64_t limit;   /* may be stale, which only costs time */
    uint64_t failure; /* as it was at the claim */
    uint64_t claims;  /* before the group's own */
};

ANVIL_DEVICE struct anvil_producer anvil_producer_of(struct anvil_device_channel *channel)
{
    const void *queue = anvil_gpu_constant(&channel->queue);
    struct anvil_producer producer = {channel, *(const struct anvil_device_queue *)queue, 0, 0, 0};

    return producer;
}

/* Whoever finds the note may ring for these packets. Pairs with the barrier below. */
ANVIL_DEVICE void anvil_order_packets_before_note(void)
{
    anvil_gpu_order();
}

/* The engine may fetch as soon as the write cursor moves. */
ANVIL_DEVICE void anvil_order_packets_before_write_cursor(void)
{
    anvil_system_order();
}

/* A queue that is reloaded forgets its doorbell and reads the write cursor. */
ANVIL_DEVICE void anvil_order_write_cursor_before_doorbell(void)
{
    anvil_system_order();
}

/* A late store would move the doorbell back. Pairs with anvil_claim and anvil_await_turn. */
ANVIL_DEVICE void anvil_order_doorbell_before_turn(void)
{
    anvil_gpu_order();
}

/* The hole that a span leaves stops the channel for good. The first cause stands. */
ANVIL_DEVICE int anvil_give_up(const struct anvil_producer *producer, uint64_t start,
                               enum anvil_device_cause cause)
{
    return anvil_gpu_swap_if(&producer->channel->failure, 0, start + cause) ? -EIO : -ETIMEDOUT;
}

/* Thousands of waves may be polling. A sixteenth of the wait so far adds at most 6% to it. */
ANVIL_DEVICE void anvil_back_off(uint64_t waited_ns)
{
    anvil_gpu_pause((unsigned)anvil_min(waited_ns / 16, ANVIL_MAX_PAUSE_NS));
}

/* The loads and the add are independent, so they overlap. */
ANVIL_DEVICE void anvil_claim(struct anvil_producer *producer, uint64_t bytes)
{
    producer->failure = anvil_gpu_load(&producer->channel->failure);
    producer->limit = anvil_gpu_load(&producer->channel->limit);
    producer->claims = anvil_gpu_fetch_add(&producer->channel->claims, anvil_claims_of(bytes, 1));
}

/* Whether all of the claim can be written at once. */
ANVIL_DEVICE bool anvil_claim_fits(const struct anvil_producer *producer, uint64_t bytes)
{
    return !producer->failure & (anvil_claims_cursor(producer->claims) + bytes <= producer->limit);
}

/* Counts one more span in the caller's claim. It must do so before it hands in the one before. */
ANVIL_DEVICE void anvil_split_claim(const struct anvil_producer *producer)
{
    anvil_gpu_add(&producer->channel->claims, anvil_claims_of(0, 1));
}

/*
 * Only the span that straddles the limit reads the engine's cursor, and tells the others: with all
 * of them polling across PCIe, that one would starve. So the limit has one writer at a time.
 * No acquire follows: the ring is only stored to, and no store precedes the branch it is under.
 */
ANVIL_DEVICE uint64_t anvil_refresh_limit(const struct anvil_producer *producer, uint64_t start)
{
    const struct anvil_device_queue *queue = &producer->queue;

    if (start > producer->limit)
        return anvil_gpu_load(&producer->channel->limit);

    uint64_t limit = anvil_ring_limit(queue->ring_bytes, anvil_system_load(queue->read_cursor));
    if (limit != producer->limit)
        anvil_gpu_store(&producer->channel->limit, limit);
    return limit;
}

/*
 * The span is at most half the ring. Many may be ahead of it, so the deadline counts from the
 * engine's last step.
 */
ANVIL_DEVICE int anvil_await_room(struct anvil_producer *producer, uint64_t start, uint64_t end)
{
    if (producer->failure)
        return -EIO;
    if (end <= producer->limit)
        return 0;

    for (uint64_t moved = anvil_gpu_now_ns(); producer->limit < end;) {
        uint64_t limit = anvil_refresh_limit(producer, start), now = anvil_gpu_now_ns();

        if (limit != producer->limit) {
            producer->limit = limit;
            moved = now;
            continue;
        }
        if (now - moved >= producer->queue.timeout_ns)
            return anvil_give_up(producer, start, ANVIL_CAUSE_NO_ROOM);
        anvil_back_off(now - moved);
        if (anvil_gpu_load(&producer->channel->failure))
            return -EIO;
    }
    return 0;
}

/* Many may be ahead here too, so the deadline counts from the end of the last turn. */
ANVIL_DEVICE int anvil_await_turn(const struct anvil_producer *producer, uint64_t start)
{
    uint64_t last = start, moved = 0, published;

    for (;;) {
        uint64_t failure = anvil_gpu_load(&producer->channel->failure);
        published = anvil_gpu_load(&producer->channel->published);

        uint64_t now = anvil_gpu_now_ns();
        moved = published == last ? moved : now;
        last = published;
        if ((published == start) | (failure != 0) | (now - moved >= producer->queue.timeout_ns))
            break;
        anvil_back_off(now - moved);
    }
    return published == start ? 0 : anvil_give_up(producer, start, ANVIL_CAUSE_NO_TURN);
}

ANVIL_DEVICE uint64_t anvil_swap_note(const struct anvil_producer *producer, uint64_t cursor,
                                      uint64_t note)
{
    uint64_t *notes = (uint64_t *)(producer->channel + 1);
    uint32_t offset = (uint32_t)(cursor & (producer->queue.ring_bytes - 1));

    return anvil_gpu_swap(&notes[offset / ANVIL_UNIT_BYTES], note);
}

/* The packets up to `end` have been ordered. */
ANVIL_DEVICE void anvil_ring_doorbell(const struct anvil_device_queue *queue, uint64_t end)
{
    anvil_system_store(queue->write_cursor, end);
    anvil_order_write_cursor_before_doorbell();
    anvil_system_store_doorbell(queue->doorbell, end);
}

/*
 * Ends the caller's turn, in which it took care of `spans` from `start` to `end`. With `defer` the
 * next turn rings for them; less than a quarter of the ring is ever left so, and the next span
 * still finds room. Both words are added to, so it does not matter which lands first.
 */
ANVIL_DEVICE void anvil_end_turn(const struct anvil_producer *producer, uint64_t start,
                                 uint64_t end, uint64_t spans, bool defer)
{
    if (!defer || (start ^ end) >= producer->queue.ring_bytes / 4) {
        anvil_ring_doorbell(&producer->queue, end);
        anvil_order_doorbell_before_turn();
    }
    anvil_gpu_add(&producer->channel->claims, -anvil_claims_of(0, spans));
    anvil_gpu_add(&producer->channel->published, end - start);
}

ANVIL_DEVICE void anvil_publish_alone(const struct anvil_producer *producer, uint64_t start,
                                      uint64_t end, bool defer)
{
    anvil_order_packets_before_write_cursor();
    anvil_end_turn(producer, start, end, 1, defer);
}

/* Takes on the spans behind `end` that have left notes, of which `next` is the first. */
ANVIL_DEVICE void anvil_publish_notes(const struct anvil_producer *producer, uint64_t start,
                                      uint64_t end, uint64_t next)
{
    uint64_t spans = 1;

    for (; next > end; next = anvil_swap_note(producer, end, end)) {
        if (spans++ % ANVIL_NOTES_PER_DOORBELL == 0) {
            anvil_order_packets_before_write_cursor();
            anvil_ring_doorbell(&producer->queue, end);
        }
        end = next;
    }
    anvil_order_packets_before_write_cursor();
    anvil_end_turn(producer, start, end, spans, false);
}

/*
 * Sees to it that the engine hears of a written span that is not alone. A publisher that was handed
 * its role passes it on only in its turn, or all waves would queue up as publishers.
 */
ANVIL_DEVICE int anvil_hand_in(const struct anvil_producer *producer, uint64_t start, uint64_t end,
                               bool defer)
{
    const unsigned ahead = anvil_claims_spans(producer->claims);
    /* The later spans of a claim are behind a publisher: that of its first. */
    const bool meets_publisher =
        (ahead > 1 && ahead < ANVIL_MANY_SPANS) || start != anvil_claims_cursor(producer->claims);
    uint64_t next = 0;

    if (meets_publisher) {
        anvil_order_packets_before_note();
        if (anvil_swap_note(producer, start, end) != start)
            return 0;
    }
    anvil_order_packets_before_write_cursor();
    if (!meets_publisher)
        next = anvil_swap_note(producer, end, end);

    int status = anvil_await_turn(producer, start);
    if (status)
        return status;
    if (meets_publisher)
        next = anvil_swap_note(producer, end, end);
    if (next > end)
        anvil_publish_notes(producer, start, end, next);
    else
        anvil_end_turn(producer, start, end, 1, defer);
    return 0;
}

#endif
