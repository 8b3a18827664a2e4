#include "workload/bare_ring.h"

#include "frame/clock.h"
#include "frame/must.h"

#include <anvil/detail/ring.h>

#include <hsakmt/hsakmt.h>
#include <sched.h>
#include <stdlib.h>

enum {
    RING_BYTES = 64 << 10,
    PAGE_BYTES = 4 << 10,
    SPAN_BYTES = (ANVIL_COPY_DWORDS + ANVIL_FENCE_DWORDS) * sizeof(uint32_t),
};

struct bare_ring {
    const struct anvil_range *ranges, *next;
    unsigned count;
    uint32_t *packets, *fence;
    uint64_t cursor;
    HsaQueueResource queue;
};

static void die_of_thunk(int status, const char *call)
{
    die("the bare ring's %s gave status %d", call, status);
}

#define must_thunk(call) must_succeed((int)(call), die_of_thunk, #call)

static uint32_t find_node(anvil_gpu_t gpu, HsaNodeProperties *properties)
{
    HsaSystemProperties system;

    must_thunk(hsaKmtAcquireSystemProperties(&system));
    for (uint32_t node = 0; node < system.NumNodes; node++) {
        must_thunk(hsaKmtGetNodeProperties(node, properties));
        if (properties->KFDGpuID == gpu)
            return node;
    }
    die("the driver does not list GPU %u", gpu);
}

static uint32_t *pinned_memory(uint32_t node, size_t bytes)
{
    const HsaMemFlags flags = {.ui32 = {.NonPaged = 1, .HostAccess = 1, .ExecuteAccess = 1}};
    void *memory = NULL;

    must_thunk(hsaKmtAllocMemory(0, bytes, flags, &memory));
    must_thunk(hsaKmtMapMemoryToGPUNodes(memory, bytes, NULL, (HsaMemMapFlags){0}, 1, &node));
    return memory;
}

static void free_pinned(void *memory, size_t bytes)
{
    must_thunk(hsaKmtUnmapMemoryToGPU(memory));
    must_thunk(hsaKmtFreeMemory(memory, bytes));
}

struct bare_ring *bare_ring_open(anvil_gpu_t gpu, const struct anvil_range *ranges, unsigned count)
{
    struct bare_ring *ring = must_alloc(1, sizeof *ring);
    HsaNodeProperties properties;

    must_thunk(hsaKmtOpenKFD());
    uint32_t node = find_node(gpu, &properties);

    ring->ranges = ring->next = ranges;
    ring->count = count;
    ring->packets = pinned_memory(node, RING_BYTES);
    ring->fence = pinned_memory(node, PAGE_BYTES);
    must_thunk(hsaKmtCreateQueue(
        node, properties.NumSdmaXgmiEngines ? HSA_QUEUE_SDMA_XGMI : HSA_QUEUE_SDMA, 100,
        HSA_QUEUE_PRIORITY_MAXIMUM, ring->packets, RING_BYTES, NULL, &ring->queue));
    ring->cursor = *ring->queue.Queue_write_ptr_aql;
    return ring;
}

/* The thunk stays open: closing it would release nothing. */
void bare_ring_close(struct bare_ring *ring)
{
    must_thunk(hsaKmtDestroyQueue(ring->queue.QueueId));
    free_pinned(ring->fence, PAGE_BYTES);
    free_pinned(ring->packets, RING_BYTES);
    free(ring);
}

static void submit(void *state)
{
    struct bare_ring *ring = state;
    const struct anvil_range *range = ring->next++;
    uint64_t start = anvil_ring_place(RING_BYTES, ring->cursor, SPAN_BYTES);
    uint64_t end = start + SPAN_BYTES;
    uint32_t *out = anvil_ring_at(ring->packets, RING_BYTES, start);

    anvil_ring_pad(ring->packets, RING_BYTES, ring->cursor, start);
    out = anvil_encode_copy(out, (uintptr_t)range->dst, (uintptr_t)range->src, range->bytes);
    anvil_encode_fence(out, (uintptr_t)ring->fence, (uint32_t)end);
    ring->cursor = end;

    /* Packets before the write pointer, and that before the doorbell. */
    __atomic_store_n(ring->queue.Queue_write_ptr_aql, end, __ATOMIC_RELEASE);
    __atomic_store_n(ring->queue.Queue_DoorBell_aql, end, __ATOMIC_RELEASE);
}

static void finish(void *state)
{
    struct bare_ring *ring = state;
    uint64_t start = wall_ns();

    while (__atomic_load_n(ring->fence, __ATOMIC_ACQUIRE) != (uint32_t)ring->cursor) {
        if (wall_ns() - start > BENCH_TIMEOUT_NS)
            die("the bare ring's copies did not finish");
        sched_yield();
    }
    ring->next = ring->ranges;
}

struct host_job bare_ring_job(struct bare_ring *ring)
{
    return (struct host_job){ring, submit, finish, .calls = ring->count};
}
