/*
 * Copies that a kernel issues itself, with no host in the loop. Host code includes this header for
 * anvil_device_channel_of, and HIP kernels for the rest. It needs no HIP header or device library.
 *
 * Callers. Any set of lanes may call at once, on the same or different channels, in divergent
 * code. Lanes that call together on one channel share one reservation and one doorbell.
 *
 * Order. Calls return once their work is queued, and block only while the ring is full. Copies run
 * in no set order. A signal, barrier or quiet follows all that was queued on its channel before it.
 *
 * Caches. A call first releases the caller's stores to the engine, and those of other threads
 * that it has synchronised with. A wait acquires what the engine wrote.
 *
 * Errors. Calls return 0 or a negative errno, to each lane.
 *   -EINVAL     NULL, a misaligned counter, or a source that overlaps its destination. Nothing of
 *               this lane's is queued; the other lanes and the channel go on.
 *   -ETIMEDOUT  the ring stayed full and the engine still for the context's timeout. That fails
 *               the channel for good: anvil_channel_query and anvil_disconnect tell the host.
 *   -EIO        the channel has failed, or the host has given up waiting to disconnect it.
 */
#ifndef ANVIL_DEVICE_H
#define ANVIL_DEVICE_H

#include <anvil/anvil.h>

#ifdef __cplusplus
extern "C" {
#endif

struct anvil_device_channel;

/*
 * On the host: the pointer to hand to kernels on the channel's local GPU. What it points to is
 * never copied. It lasts until anvil_disconnect, which like hipFree waits for that GPU's streams.
 * -EINVAL: the channel was not opened with `kernel_fed`.
 */
int anvil_device_channel_of(struct anvil_channel *channel, struct anvil_device_channel **device);

#ifdef __cplusplus
}
#endif

/* ANVIL_LOCKSTEP compiles kernels for the host, against the harness in tests/device. */
#if defined(__HIP__) || defined(__CUDACC__) || defined(ANVIL_LOCKSTEP)

enum anvil_device_flags {
    /* Skips the release: the caller has called anvil_device_release since the data was stored. */
    ANVIL_DEVICE_RELEASED = 1,
    /* Leaves the doorbell to a later call on the channel without this flag, which must follow. */
    ANVIL_DEVICE_MORE = 2,
};

#include <anvil/detail/work.h>

/* Makes earlier stores visible to the engines. That is slow: it writes back the L2 cache. */
ANVIL_DEVICE void anvil_device_release(void)
{
    anvil_system_write_back();
    anvil_system_order();
}

/* Any size and alignment, in either direction. */
ANVIL_DEVICE int anvil_device_copy_with(struct anvil_device_channel *channel, void *dst,
                                        const void *src, size_t bytes, unsigned flags)
{
    return anvil_submit(channel, anvil_copy_work(dst, src, bytes), flags);
}

ANVIL_DEVICE int anvil_device_copy(struct anvil_device_channel *channel, void *dst, const void *src,
                                   size_t bytes)
{
    return anvil_device_copy_with(channel, dst, src, bytes, 0);
}

/* A strided copy of any shape; most take one packet. */
ANVIL_DEVICE int anvil_device_copy_box_with(struct anvil_device_channel *channel,
                                            const struct anvil_box *box, unsigned flags)
{
    return anvil_submit(channel, anvil_box_work(*box), flags);
}

ANVIL_DEVICE int anvil_device_copy_box(struct anvil_device_channel *channel,
                                       const struct anvil_box *box)
{
    return anvil_device_copy_box_with(channel, box, 0);
}

/*
 * Copies, and adds to an 8-byte aligned counter once the data has landed, also for 0 bytes. Lanes
 * that call together, all with one counter, make one addition of their sum.
 */
ANVIL_DEVICE int anvil_device_copy_signal_with(struct anvil_device_channel *channel, void *dst,
                                               const void *src, size_t bytes, uint64_t *counter,
                                               uint64_t add, unsigned flags)
{
    return anvil_submit(channel, anvil_signalled(anvil_copy_work(dst, src, bytes), counter, add),
                        flags);
}

ANVIL_DEVICE int anvil_device_copy_signal(struct anvil_device_channel *channel, void *dst,
                                          const void *src, size_t bytes, uint64_t *counter,
                                          uint64_t add)
{
    return anvil_device_copy_signal_with(channel, dst, src, bytes, counter, add, 0);
}

ANVIL_DEVICE int anvil_device_signal_with(struct anvil_device_channel *channel, uint64_t *counter,
                                          uint64_t add, unsigned flags)
{
    return anvil_device_copy_signal_with(channel, NULL, NULL, 0, counter, add, flags);
}

ANVIL_DEVICE int anvil_device_signal(struct anvil_device_channel *channel, uint64_t *counter,
                                     uint64_t add)
{
    return anvil_device_signal_with(channel, counter, add, 0);
}

/* What is queued next starts after all before it has landed. It leaves the doorbell to that. */
ANVIL_DEVICE int anvil_device_barrier(struct anvil_device_channel *channel)
{
    return anvil_submit(channel, anvil_fence_work(), ANVIL_DEVICE_RELEASED | ANVIL_DEVICE_MORE);
}

/*
 * Waits until *counter >= target; the caller can then read the data sent ahead of the signal.
 * A timeout of 0 polls. -ETIMEDOUT cancels and fails nothing. The counter must be uncached, as
 * those of anvil_counter_create are: in memory from hipMalloc, the wait may never see it change.
 */
ANVIL_DEVICE int anvil_device_wait(const uint64_t *counter, uint64_t target, uint64_t timeout_ns)
{
    if (!anvil_is_counter(counter))
        return -EINVAL;
    return anvil_await_count(counter, target, NULL, timeout_ns);
}

/*
 * Waits until all that was queued on the channel has landed: the caller can then reuse its sources
 * and read what it fetched. -ETIMEDOUT from this wait cancels and fails nothing.
 */
ANVIL_DEVICE int anvil_device_quiet(struct anvil_device_channel *channel, uint64_t timeout_ns)
{
    int64_t end = anvil_post(channel, anvil_fence_work());

    if (end < 0)
        return (int)end;
    return anvil_await_count(anvil_producer_of(channel).queue.landed, (uint64_t)end,
                             &channel->failure, timeout_ns);
}

#endif

#endif
