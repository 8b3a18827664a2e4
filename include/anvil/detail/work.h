/* Checks the arguments of a kernel's call and turns them into work. For anvil/device.h alone. */
#ifndef ANVIL_DETAIL_WORK_H
#define ANVIL_DETAIL_WORK_H

#include <anvil/detail/post.h>

ANVIL_DEVICE struct anvil_work anvil_work_of(enum anvil_work_kind kind, bool valid)
{
    struct anvil_work work;

    __builtin_memset(&work, 0, sizeof work);
    work.kind = kind;
    work.valid = valid;
    return work;
}

ANVIL_DEVICE struct anvil_work anvil_copy_work(void *dst, const void *src, size_t bytes)
{
    bool overlap = anvil_spans_meet((uintptr_t)dst, bytes, (uintptr_t)src, bytes);
    struct anvil_work work = anvil_work_of(ANVIL_WORK_LINEAR, !(!dst | !src | overlap) | !bytes);

    work.dst = (uintptr_t)dst;
    work.src = (uintptr_t)src;
    work.bytes = bytes;
    /* A GPU divides slowly, and nearly every copy is one packet. */
    work.packets =
        bytes <= ANVIL_MAX_COPY_BYTES ? bytes != 0 : anvil_pieces(bytes, ANVIL_MAX_COPY_BYTES);
    return work;
}

ANVIL_DEVICE struct anvil_work anvil_box_work(struct anvil_box box)
{
    struct anvil_work work =
        anvil_work_of(ANVIL_WORK_TILED, anvil_box_check(box) == ANVIL_BOX_FINE);

    if (work.valid) {
        work.tiling = anvil_tiling_of(box);
        work.packets = work.tiling.packets;
    }
    return work;
}

ANVIL_DEVICE struct anvil_work anvil_fence_work(void)
{
    return anvil_work_of(ANVIL_WORK_FENCE, true);
}

ANVIL_DEVICE bool anvil_is_counter(const uint64_t *counter)
{
    return counter && (uintptr_t)counter % sizeof *counter == 0;
}

ANVIL_DEVICE struct anvil_work anvil_signalled(struct anvil_work work, uint64_t *counter,
                                               uint64_t add)
{
    work.kind = ANVIL_WORK_SIGNALLED;
    work.valid = work.valid && anvil_is_counter(counter);
    work.counter = (uintptr_t)counter;
    work.add = add;
    return work;
}

/* A lane with bad arguments still takes part, so that it rings for what it had deferred. */
ANVIL_DEVICE int anvil_submit(struct anvil_device_channel *channel, struct anvil_work work,
                              unsigned flags)
{
    if (!(flags & ANVIL_DEVICE_RELEASED))
        anvil_system_write_back();
    if (!work.valid)
        work.packets = work.counter = 0;
    work.defer = flags & ANVIL_DEVICE_MORE;

    int64_t end = anvil_post(channel, work);
    if (!work.valid)
        return -EINVAL;
    return end < 0 ? (int)end : 0;
}

/* Waits for a word that an engine writes, and gives up early on a `failure`, which may be NULL. */
ANVIL_DEVICE int anvil_await_count(const uint64_t *word, uint64_t target, const uint64_t *failure,
                                   uint64_t timeout_ns)
{
    uint64_t began = anvil_gpu_now_ns();

    while (anvil_system_load(word) < target) {
        uint64_t waited = anvil_gpu_now_ns() - began;

        if (waited >= timeout_ns)
            return -ETIMEDOUT;
        anvil_back_off(waited);
        if (failure && anvil_gpu_load(failure))
            return -EIO;
    }
    anvil_system_acquire();
    return 0;
}

#endif
