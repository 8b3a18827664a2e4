/* All-gather with one process per GPU, ordered on a stream. No compute unit moves the data. */
#include "check.h"
#include "connect.h"
#include "ranks.h"

#include <anvil/hip.h>

#include <stdio.h>

enum {
    SHARD_BYTES = 256 << 10,
    STEPS = 3
};

/* What a rank tells the others, once. */
struct card {
    struct contact contact;
    struct anvil_handle gathered, credits;
};

static struct anvil_plan *plan_allgather(struct anvil_context *anvil, anvil_gpu_t gpu, int rank,
                                         int ranks, char *gathered, const char *shard)
{
    struct card mine = {.contact = contact_of(anvil, gpu)}, cards[MAX_RANKS];
    struct anvil_plan *plan;
    uint64_t *credits; /* one for each peer to give to */

    CHECK(anvil_plan_create(anvil, &plan));
    CHECK(anvil_plan_credits(plan, gpu, ranks, &credits));
    CHECK(anvil_plan_export(plan, credits, ranks * sizeof *credits, &mine.credits));
    CHECK(anvil_plan_export(plan, gathered, ranks * SHARD_BYTES, &mine.gathered));
    ranks_exchange(&mine, cards, sizeof mine);

    for (int peer = 0; peer < ranks; peer++) {
        struct anvil_channel *channel = connect_to(plan, gpu, &cards[peer].contact);
        void *their_gathered, *their_credits;

        CHECK(anvil_plan_import(plan, gpu, &cards[peer].gathered, &their_gathered));
        CHECK(anvil_plan_import(plan, gpu, &cards[peer].credits, &their_credits));
        uint64_t *theirs = (uint64_t *)their_credits + rank;
        char *slot = (char *)their_gathered + rank * SHARD_BYTES;

        anvil_plan_meet(plan, channel, theirs, &credits[peer]); /* both buffers are free */
        anvil_plan_copy(plan, channel, slot, shard, SHARD_BYTES);
        anvil_plan_meet(plan, channel, theirs, &credits[peer]); /* both shards have landed */
    }
    CHECK(anvil_plan_finish(plan));
    return plan;
}

static char shard_value(int rank, int step)
{
    return (char)(1 + rank * STEPS + step);
}

int main(void)
{
    struct anvil_context *anvil;
    int rank, ranks, devices;
    char *shard, *gathered, *kept, *seen;
    hipStream_t stream;
    anvil_gpu_t gpu;

    ranks_start(&rank, &ranks);
    size_t bytes = (size_t)ranks * SHARD_BYTES;

    CHECK_HIP(hipGetDeviceCount(&devices));
    CHECK_HIP(hipSetDevice(rank % devices));
    CHECK_HIP(hipStreamCreate(&stream));
    CHECK_HIP(hipMalloc((void **)&shard, SHARD_BYTES));
    CHECK_HIP(hipMalloc((void **)&gathered, bytes));
    CHECK_HIP(hipMalloc((void **)&kept, STEPS * bytes));
    CHECK_HIP(hipHostMalloc((void **)&seen, STEPS * bytes, 0));

    CHECK(anvil_open(NULL, &anvil));
    CHECK(anvil_gpu_from_hip(anvil, rank % devices, &gpu));
    struct anvil_plan *plan = plan_allgather(anvil, gpu, rank, ranks, gathered, shard);

    /* The hosts neither wait nor talk between steps. Two of HIP's kernels produce and consume. */
    for (int step = 0; step < STEPS; step++) {
        CHECK_HIP(hipMemsetAsync(shard, shard_value(rank, step), SHARD_BYTES, stream));
        CHECK(anvil_stream_launch(plan, stream));
        CHECK_HIP(hipMemcpyAsync(kept + step * bytes, gathered, bytes, hipMemcpyDefault, stream));
    }
    CHECK(anvil_stream_synchronize(anvil, stream));
    CHECK_HIP(hipMemcpy(seen, kept, STEPS * bytes, hipMemcpyDefault));

    for (size_t i = 0; i < STEPS * bytes; i++)
        if (seen[i] != shard_value((int)(i % bytes / SHARD_BYTES), (int)(i / bytes)))
            errx(EXIT_FAILURE, "rank %d: byte %zu is wrong", rank, i);
    printf("rank %d of %d: all-gather verified\n", rank, ranks);

    ranks_finish();
    CHECK(anvil_close(anvil));
    CHECK_HIP(hipHostFree(seen));
    CHECK_HIP(hipFree(kept));
    CHECK_HIP(hipFree(gathered));
    CHECK_HIP(hipFree(shard));
    CHECK_HIP(hipStreamDestroy(stream));
    return EXIT_SUCCESS;
}
