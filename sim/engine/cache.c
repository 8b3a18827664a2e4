/*
 * The shaders' L2, which the engines bypass. Simulated memory is coherent and would hide a missing
 * fence, so this keeps the ranges of VRAM that each GPU's kernels have touched since its last fence
 * of system scope, and reports the accesses that real caches could spoil.
 */
#include "engine/engine.h"

#include <inttypes.h>

static bool is_cacheable(const struct buffer *buffer)
{
    return buffer->place != HOST && !(buffer->flags & MEMORY_UNCACHED) &&
           node->machine.settings.check_caches != CACHES_UNCHECKED;
}

/* In offsets of the node's file, which all mappings of a buffer share. */
static struct cached_range range_of(const struct buffer *buffer, uint64_t address, uint64_t bytes)
{
    uint64_t begin = buffer->allocation->offset + (address - buffer->address);

    return (struct cached_range){.begin = begin, .end = begin + bytes};
}

static bool overlap(const struct cached_range *a, const struct cached_range *b)
{
    return a->begin < b->end && b->begin < a->end;
}

/* A full cache forgets a range, as a real one writes a line back. */
static void remember(struct cached_range range)
{
    unsigned count = node->cached_count;

    for (unsigned i = 0; i < count; i++) {
        struct cached_range *old = &node->cached[i];

        if (old->gpu == range.gpu && old->state == range.state && old->begin <= range.end &&
            range.begin <= old->end) {
            old->begin = MIN(old->begin, range.begin);
            old->end = MAX(old->end, range.end);
            return;
        }
    }
    if (count < MAX_CACHED)
        node->cached[node->cached_count++] = range;
    else
        node->cached[node->cache_victim++ % MAX_CACHED] = range;
}

/* Takes `hole` out of a GPU's stale ranges. */
static void forget_stale(unsigned gpu, const struct cached_range *hole)
{
    for (unsigned i = 0; i < node->cached_count; i++) {
        struct cached_range *old = &node->cached[i];
        struct cached_range tail = {hole->end, old->end, gpu, CACHED_STALE};

        if (old->gpu != gpu || old->state != CACHED_STALE || !overlap(old, hole))
            continue;
        if (old->begin < hole->begin)
            old->end = hole->begin;
        else
            old->begin = old->end = 0;
        if (tail.begin < tail.end)
            remember(tail);
    }
}

void cache_kernel_access(struct actor actor, const struct buffer *buffer, uint64_t address,
                         uint64_t bytes, enum access access)
{
    if (!is_cacheable(buffer) || bytes == 0)
        return;

    struct cached_range range = range_of(buffer, address, bytes);
    bool stale = false;

    range.gpu = actor.gpu;
    range.state = access == WRITE ? CACHED_DIRTY : CACHED_CLEAN;
    node_lock();
    for (unsigned i = 0; i < node->cached_count; i++)
        stale |= node->cached[i].gpu == actor.gpu && node->cached[i].state == CACHED_STALE &&
                 overlap(&node->cached[i], &range);
    if (stale)
        forget_stale(actor.gpu, &range);
    remember(range);
    node_unlock();

    if (stale && access == READ)
        actor_violation(
            actor,
            "reads %" PRIu64 " bytes at %#" PRIx64 " that an engine has written past "
            "this GPU's L2, which may hold older ones: a system-scope acquire is missing",
            bytes, address);
}

void cache_engine_access(struct queue *queue, const struct buffer *buffer, uint64_t address,
                         uint64_t bytes, enum access access)
{
    bool spoils_all = access == WRITE && node->machine.settings.check_caches == CACHES_STRICT;

    if ((node->cached_count == 0 && !spoils_all) || !is_cacheable(buffer))
        return;

    struct cached_range range = range_of(buffer, address, bytes);
    int writer = -1;

    node_lock();
    for (unsigned i = 0, count = node->cached_count; i < count; i++) {
        struct cached_range *held = &node->cached[i];

        if (!overlap(held, &range) || held->state == CACHED_STALE)
            continue;
        if (held->state == CACHED_DIRTY) {
            writer = (int)held->gpu;
            held->state = CACHED_CLEAN; /* to report it once */
        } else if (access == WRITE) {
            remember((struct cached_range){MAX(held->begin, range.begin), MIN(held->end, range.end),
                                           held->gpu, CACHED_STALE});
        }
    }
    if (spoils_all)
        remember((struct cached_range){range.begin, range.end, buffer->place, CACHED_STALE});
    node_unlock();

    if (writer >= 0)
        actor_violation(actor_of(queue),
                        "%s %" PRIu64 " bytes at %#" PRIx64 " that a kernel has written, and that "
                        "may still be in the L2 of GPU %d: a system-scope release is missing",
                        access == WRITE ? "writes" : "reads", bytes, address, writer);
}

void cache_acquire(unsigned gpu)
{
    unsigned kept = 0;

    if (node->cached_count == 0)
        return;
    node_lock();
    for (unsigned i = 0; i < node->cached_count; i++)
        if (node->cached[i].gpu != gpu || node->cached[i].state == CACHED_DIRTY)
            node->cached[kept++] = node->cached[i];
    node->cached_count = kept;
    node_unlock();
}

void cache_release(unsigned gpu)
{
    if (node->cached_count == 0)
        return;
    node_lock();
    for (unsigned i = 0; i < node->cached_count; i++)
        if (node->cached[i].gpu == gpu && node->cached[i].state == CACHED_DIRTY)
            node->cached[i].state = CACHED_CLEAN;
    node_unlock();
}
