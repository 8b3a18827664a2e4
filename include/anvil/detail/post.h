/*
 * How the lanes of a wave post their packets together. Not part of the interface.
 *
 * The lanes on one channel are a group, and its lowest lane leads it. Only a leader ever waits,
 * and only for other waves or the engine. A group is done before the next one claims, so a wave
 * never waits on one channel while it holds up another. Hence lock-step cannot deadlock it.
 */
#ifndef ANVIL_DETAIL_POST_H
#define ANVIL_DETAIL_POST_H

#include <anvil/detail/publish.h>
#include <anvil/detail/tiling.h>

/* A constant at each call, so that a kernel carries only the encoders it uses. */
enum anvil_work_kind {
    ANVIL_WORK_LINEAR,
    ANVIL_WORK_SIGNALLED, /* linear, and then a signal */
    ANVIL_WORK_TILED,
    ANVIL_WORK_FENCE,
};

/* What one lane posts: `packets` of its kind, and then a signal if it has a counter. */
struct anvil_work {
    enum anvil_work_kind kind;
    bool valid, defer;
    uint64_t packets;
    uint64_t dst, src, bytes;
    struct anvil_tiling tiling;
    uint64_t counter, add;
};

struct anvil_sum {
    uint64_t below; /* of the lower lanes */
    uint64_t total;
};

ANVIL_DEVICE anvil_lanes_t anvil_lanes_below(anvil_lanes_t lanes)
{
    return lanes & (((anvil_lanes_t)1 << anvil_gpu_lane()) - 1);
}

ANVIL_DEVICE bool anvil_leads(anvil_lanes_t group)
{
    return !anvil_lanes_below(group);
}

ANVIL_DEVICE bool anvil_comes_last(anvil_lanes_t group)
{
    return group >> anvil_gpu_lane() == 1;
}

/* Adds bit by bit with ballots, which works for any set of lanes and is quick for small values. */
ANVIL_DEVICE struct anvil_sum anvil_group_sum(anvil_lanes_t group, uint64_t value)
{
    struct anvil_sum sum = {0, 0};
    unsigned bit = 0;

    if (!ANVIL_RARELY(anvil_gpu_ballot(group, value != 1))) {
        sum.below = anvil_gpu_count(anvil_lanes_below(group));
        sum.total = anvil_gpu_count(group);
        return sum;
    }
    do {
        anvil_lanes_t ones = anvil_gpu_ballot(group, value & 1);

        sum.below += (uint64_t)anvil_gpu_count(anvil_lanes_below(ones)) << bit;
        sum.total += (uint64_t)anvil_gpu_count(ones) << bit;
        value >>= 1;
        bit++;
    } while (anvil_gpu_ballot(group, value != 0));
    return sum;
}

/* A signal costs the engine as much as a copy, so one counter gets one, after all the copies. */
ANVIL_DEVICE void anvil_merge_signals(anvil_lanes_t group, struct anvil_work *work)
{
    if (anvil_gpu_ballot(group, work->counter != anvil_gpu_broadcast(group, work->counter, group)))
        return;
    work->add = anvil_group_sum(group, work->add).total;
    if (!anvil_comes_last(group))
        work->counter = 0;
}

/*
 * A FENCE stores 32 bits. With the low half first, the word is never ahead of the engine; the
 * high half is sent only until it has been seen to land.
 */
ANVIL_DEVICE void anvil_encode_landed(uint32_t *out, const uint64_t *landed, uint64_t cursor)
{
    uint32_t *second = anvil_encode_fence(out, (uintptr_t)landed, (uint32_t)cursor);

    if (anvil_system_load(landed) >> 32 != cursor >> 32)
        anvil_encode_fence(second, (uintptr_t)landed + 4, (uint32_t)(cursor >> 32));
}

ANVIL_DEVICE uint64_t anvil_slot_bytes(enum anvil_work_kind kind)
{
    return kind == ANVIL_WORK_TILED ? 2 * ANVIL_UNIT_BYTES : ANVIL_UNIT_BYTES;
}

ANVIL_DEVICE void anvil_store_unit(const struct anvil_device_queue *queue, uint64_t cursor,
                                   const uint32_t *dwords)
{
    anvil_system_store_unit(anvil_ring_at(queue->ring, queue->ring_bytes, cursor), dwords);
}

/* Writes the lane's packet `index`, and NOPs in the rest of its slot. */
ANVIL_DEVICE void anvil_store_packet(const struct anvil_device_queue *queue, uint64_t cursor,
                                     const struct anvil_work *work, uint64_t index)
{
    uint32_t slot[2 * ANVIL_UNIT_DWORDS] = {ANVIL_HEADER_NOP};

    if (work->kind == ANVIL_WORK_FENCE)
        anvil_encode_landed(slot, queue->landed, cursor + ANVIL_UNIT_BYTES);
    else if (work->kind == ANVIL_WORK_TILED)
        anvil_encode_tile(slot, work->tiling, index);
    else if (work->kind == ANVIL_WORK_SIGNALLED && index == work->packets)
        anvil_encode_add(slot, work->counter, work->add);
    else
        anvil_encode_copy_piece(slot, work->dst, work->src, work->bytes, index);

    anvil_store_unit(queue, cursor, slot);
    if (work->kind == ANVIL_WORK_TILED)
        anvil_store_unit(queue, cursor + ANVIL_UNIT_BYTES, slot + ANVIL_UNIT_DWORDS);
}

/* A group's claim, and how far one lane has got with its own slots in it. */
struct anvil_share {
    uint64_t start, end;
    uint64_t spare; /* a unit of NOPs, or `end` for none */
    uint64_t cursor, written, slots;
};

/* Writes what the lane has between `from` and `to`. */
ANVIL_DEVICE void anvil_fill(const struct anvil_device_queue *queue, anvil_lanes_t group,
                             const struct anvil_work *work, struct anvil_share *mine, uint64_t from,
                             uint64_t to)
{
    const uint32_t nops[ANVIL_UNIT_DWORDS] = {ANVIL_HEADER_NOP};

    for (; mine->written < mine->slots && mine->cursor < to; mine->written++) {
        anvil_store_packet(queue, mine->cursor, work, mine->written);
        mine->cursor += anvil_slot_bytes(work->kind);
    }
    if (from <= mine->spare && mine->spare < to && anvil_leads(group))
        anvil_store_unit(queue, mine->spare, nops);
}

ANVIL_DEVICE int anvil_leaders_status(anvil_lanes_t group, int status)
{
    return (int)anvil_gpu_broadcast(group, (uint64_t)status, group);
}

/* Waits where it must. A claim of more than half the ring goes in several spans. */
ANVIL_DEVICE int anvil_post_spans(struct anvil_producer *producer, anvil_lanes_t group,
                                  const struct anvil_work *work, struct anvil_share mine)
{
    const uint64_t half_ring = producer->queue.ring_bytes / 2;
    int status = 0;

    for (uint64_t from = mine.start, to; from < mine.end; from = to) {
        to = anvil_min(mine.end, (from + half_ring) & -anvil_slot_bytes(work->kind));
        if (anvil_leads(group) && !status)
            status = anvil_await_room(producer, from, to);
        if (anvil_gpu_ballot(group, status != 0))
            break;
        anvil_fill(&producer->queue, group, work, &mine, from, to);
        anvil_gpu_join(group);
        if (anvil_leads(group)) {
            if (to < mine.end)
                anvil_split_claim(producer);
            status = anvil_hand_in(producer, from, to, work->defer);
        }
    }
    return anvil_leaders_status(group, status);
}

/* A start is a whole number of units, which leaves its low bits for these. */
enum {
    ANVIL_CLAIM_FITS = 1,
    ANVIL_CLAIM_ALONE = 2,
    ANVIL_CLAIM_FLAGS = 3,
};

/* Returns the claim's start, with its flags, to all the lanes. */
ANVIL_DEVICE uint64_t anvil_group_claim(struct anvil_producer *producer, anvil_lanes_t group,
                                        uint64_t bytes)
{
    if (anvil_leads(group))
        anvil_claim(producer, bytes);

    uint64_t word = anvil_claims_cursor(producer->claims) |
                    (anvil_claim_fits(producer, bytes) ? ANVIL_CLAIM_FITS : 0) |
                    (anvil_claims_spans(producer->claims) ? 0 : ANVIL_CLAIM_ALONE);
    return anvil_gpu_broadcast(group, word, group);
}

/* A short way for the common call, where each lane has one linear packet. */
ANVIL_DEVICE int anvil_post_plain(struct anvil_device_channel *channel, anvil_lanes_t group,
                                  const struct anvil_work *work)
{
    struct anvil_producer producer = anvil_producer_of(channel);
    const unsigned bytes = anvil_gpu_count(group) * ANVIL_UNIT_BYTES;
    const unsigned below = anvil_gpu_count(anvil_lanes_below(group)) * ANVIL_UNIT_BYTES;
    const uint64_t word = anvil_group_claim(&producer, group, bytes);
    const uint64_t start = word & ~(uint64_t)ANVIL_CLAIM_FLAGS, end = start + bytes;
    struct anvil_share mine = {start, end, end, start + below, 0, 1};
    uint32_t unit[ANVIL_UNIT_DWORDS] = {ANVIL_HEADER_NOP};
    int status = 0;

    if (ANVIL_RARELY(!(word & ANVIL_CLAIM_FITS)))
        return anvil_post_spans(&producer, group, work, mine);
    anvil_encode_copy(unit, work->dst, work->src, work->bytes);
    anvil_store_unit(&producer.queue, mine.cursor, unit);
    anvil_gpu_join(group);
    if (word & ANVIL_CLAIM_ALONE) {
        if (anvil_leads(group))
            anvil_publish_alone(&producer, start, end, work->defer);
        return 0;
    }
    if (anvil_leads(group))
        status = anvil_hand_in(&producer, start, end, work->defer);
    return anvil_leaders_status(group, status);
}

/*
 * One claim holds the packets of all the lanes, in the order of the lanes. Returns its end,
 * or a negative errno.
 */
ANVIL_DEVICE int64_t anvil_post_group(struct anvil_device_channel *channel, anvil_lanes_t group,
                                      struct anvil_work work)
{
    struct anvil_producer producer = anvil_producer_of(channel);

    if (work.kind == ANVIL_WORK_FENCE)
        work.packets = anvil_comes_last(group);
    if (work.kind == ANVIL_WORK_SIGNALLED)
        anvil_merge_signals(group, &work);
    work.defer &= !anvil_gpu_ballot(group, !work.defer); /* one lane that rings does so for all */

    /* A spare unit aligns wide slots, and lets a call with no packets ring for deferred ones. */
    const uint64_t slot_bytes = anvil_slot_bytes(work.kind);
    const uint64_t slots = work.packets + (work.counter != 0);
    const struct anvil_sum sum = anvil_group_sum(group, slots);
    const uint64_t spare_bytes = slot_bytes > ANVIL_UNIT_BYTES || !sum.total ? ANVIL_UNIT_BYTES : 0;
    const uint64_t bytes = sum.total * slot_bytes + spare_bytes;

    const uint64_t word = anvil_group_claim(&producer, group, bytes);
    const uint64_t start = word & ~(uint64_t)ANVIL_CLAIM_FLAGS, end = start + bytes;
    const uint64_t skew = start & (slot_bytes - ANVIL_UNIT_BYTES);
    const uint64_t spare = skew ? start : end - spare_bytes;
    struct anvil_share mine = {start, end, spare, start + skew + sum.below * slot_bytes, 0, slots};

    if (ANVIL_RARELY(~word & (ANVIL_CLAIM_FITS | ANVIL_CLAIM_ALONE))) {
        int status = anvil_post_spans(&producer, group, &work, mine);
        return status ? status : (int64_t)end;
    }
    anvil_fill(&producer.queue, group, &work, &mine, start, end);
    anvil_gpu_join(group);
    if (anvil_leads(group))
        anvil_publish_alone(&producer, start, end, work.defer);
    return (int64_t)end;
}

/* Posts for any set of lanes, one group after another. Returns an errno, or the end of a fence. */
ANVIL_DEVICE int64_t anvil_post(struct anvil_device_channel *channel, struct anvil_work work)
{
    const anvil_lanes_t callers = anvil_gpu_active_lanes();
    int64_t result = -EINVAL;

    if (work.kind == ANVIL_WORK_LINEAR) {
        const uintptr_t key = (uintptr_t)channel | work.defer;
        const uintptr_t first = anvil_gpu_broadcast(callers, key, callers);
        const bool unusual = (key != first) | !channel | (work.packets != 1);

        if (!ANVIL_RARELY(anvil_gpu_ballot(callers, unusual)))
            return anvil_post_plain((struct anvil_device_channel *)(first & ~(uintptr_t)1), callers,
                                    &work);
    }
    for (anvil_lanes_t left = callers; left;) {
        uintptr_t chosen = anvil_gpu_broadcast(callers, (uintptr_t)channel, left);
        anvil_lanes_t group = anvil_gpu_ballot(callers, (uintptr_t)channel == chosen);

        /* `chosen` lies in scalar registers. Past the comparison, clang would use `channel`. */
        if (group >> anvil_gpu_lane() & 1 && channel)
            result = anvil_post_group((struct anvil_device_channel *)chosen, group, work);
        left &= ~group;
    }
    return result;
}

#endif
