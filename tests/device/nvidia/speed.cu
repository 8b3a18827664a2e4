/*
 * What it costs a kernel on an NVIDIA GPU to post a copy, beside the two baselines. All warps post
 * to one channel, whose ring holds a whole launch, so the engine's speed plays no part.
 *
 *   nvcc -O2 -arch=sm_90 -I include tests/device/nvidia/speed.cu -o speed && ./speed
 */
#include "../baselines.h"
#include "engine.h"

#include <algorithm>

enum way {
    PER_LANE,
    PER_WAVE,
    ANVIL,
    WAYS,
};

enum {
    RING_BYTES = 4 << 20,
    LAUNCH_PACKETS = RING_BYTES / ANVIL_UNIT_BYTES / 2,
    MAX_CALLS = 1024,
    LAUNCHES = 15,
    COPY_BYTES = 4096,
};

/* The engine only checks these addresses. */
#define SRC_BASE (UINT64_C(1) << 40)
#define DST_BASE (UINT64_C(1) << 41)

struct shape {
    unsigned warps, lanes;
};

template <enum way WAY>
__global__ void post(struct anvil_device_channel *channel, uint64_t dst_base, uint64_t src_base,
                     size_t bytes, unsigned calls)
{
    for (unsigned call = 0; call < calls; call++) {
        uint64_t offset = ((call * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x) * bytes;
        void *dst = (void *)(dst_base + offset), *src = (void *)(src_base + offset);

        if (WAY == PER_LANE)
            baseline_per_lane(channel, dst, src, bytes);
        else if (WAY == PER_WAVE)
            baseline_per_wave(channel, dst, src, bytes);
        else if (anvil_device_copy(channel, dst, src, bytes))
            __trap();
        __syncwarp();
    }
}

static void check_copy(uint64_t dst, uint64_t src, uint64_t bytes)
{
    REQUIRE(dst - DST_BASE == src - SRC_BASE && bytes == COPY_BYTES);
}

/* A kernel's time, divided by its packets. The engine has run them all on return. */
template <enum way WAY> static double ns_a_packet(struct engine *engine, struct shape shape)
{
    /* The slowest way makes fewer calls, so that it ends in seconds. */
    unsigned threads = shape.warps * shape.lanes;
    unsigned calls =
        std::clamp(LAUNCH_PACKETS / (WAY == PER_LANE ? 16 : 1) / threads, 1u, (unsigned)MAX_CALLS);
    uint64_t last = engine->words->read_cursor + (uint64_t)calls * threads * ANVIL_UNIT_BYTES;
    cudaEvent_t begin, end;
    float ms;

    REQUIRE(cudaEventCreate(&begin) == cudaSuccess && cudaEventCreate(&end) == cudaSuccess);
    cudaEventRecord(begin);
    post<WAY><<<shape.warps, shape.lanes>>>(engine->channel, DST_BASE, SRC_BASE, COPY_BYTES, calls);
    cudaEventRecord(end);
    REQUIRE(cudaGetLastError() == cudaSuccess && cudaEventSynchronize(end) == cudaSuccess);
    REQUIRE(cudaEventElapsedTime(&ms, begin, end) == cudaSuccess);
    cudaEventDestroy(begin);
    cudaEventDestroy(end);

    REQUIRE(engine->words->doorbell == last);
    while (__atomic_load_n(&engine->words->read_cursor, __ATOMIC_ACQUIRE) != last)
        usleep(100);
    return ms * 1e6 / calls / threads;
}

/* The ways take turns on one channel, since its place in memory changes its latency. */
static void measure(struct shape shape)
{
    double ns[WAYS][LAUNCHES], median[WAYS];
    struct engine engine;

    engine_start(&engine, RING_BYTES, check_copy);
    for (int launch = 0; launch < LAUNCHES; launch++) {
        ns[PER_LANE][launch] = ns_a_packet<PER_LANE>(&engine, shape);
        ns[PER_WAVE][launch] = ns_a_packet<PER_WAVE>(&engine, shape);
        ns[ANVIL][launch] = ns_a_packet<ANVIL>(&engine, shape);
    }
    engine_stop(&engine);
    for (int way = 0; way < WAYS; way++) {
        std::sort(ns[way], ns[way] + LAUNCHES);
        median[way] = ns[way][LAUNCHES / 2];
    }
    printf("%5u %5u %9.1f %9.1f %9.1f %12.2fx %11.2fx\n", shape.warps, shape.lanes,
           median[PER_LANE], median[PER_WAVE], median[ANVIL], median[PER_LANE] / median[ANVIL],
           median[PER_WAVE] / median[ANVIL]);
}

int main(void)
{
    const struct shape shapes[] = {{1, 1},  {64, 1}, {1, 32},  {2, 32},
                                   {3, 32}, {8, 32}, {64, 32}, {256, 32}};

    require_gpu();
    printf("ns a packet, median of %d launches\n"
           "warps lanes  per-lane  per-wave     anvil   vs per-lane  vs per-wave\n",
           LAUNCHES);
    for (struct shape shape : shapes)
        measure(shape);
    return 0;
}
