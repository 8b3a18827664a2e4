/* All-to-all with one process per GPU, captured once in a HIP graph and replayed. */
#include "check.h"
#include "ranks.h"

#include <anvil/hip.h>

#include <stdio.h>

enum {
    BLOCK_WORDS = 16 << 10,
    REPLAYS = 3
};

struct block {
    uint32_t words[BLOCK_WORDS];
};

/* What a rank tells the others, once. */
struct card {
    anvil_gpu_t gpu;
    struct anvil_handle inbox, credits;
};

struct rank {
    int id, count;
    anvil_gpu_t gpu;
    struct block *outbox, *inbox; /* a block to each rank, and one from each */
};

static void plan_alltoall(struct anvil_plan *plan, const struct rank *me)
{
    struct card card = {.gpu = me->gpu}, cards[MAX_RANKS];
    uint64_t *credits;

    CHECK(anvil_plan_credits(plan, me->gpu, me->count, &credits));
    CHECK(anvil_plan_export(plan, credits, me->count * sizeof *credits, &card.credits));
    CHECK(anvil_plan_export(plan, me->inbox, me->count * sizeof *me->inbox, &card.inbox));
    ranks_exchange(&card, cards, sizeof card);

    for (int peer = 0; peer < me->count; peer++) {
        struct anvil_channel *channel;
        struct block *inbox;
        uint64_t *theirs;

        CHECK(anvil_plan_connect(plan, me->gpu, cards[peer].gpu, NULL, &channel));
        CHECK(anvil_plan_import(plan, me->gpu, &cards[peer].inbox, (void **)&inbox));
        CHECK(anvil_plan_import(plan, me->gpu, &cards[peer].credits, (void **)&theirs));

        anvil_plan_meet(plan, channel, &theirs[me->id], &credits[peer]);
        anvil_plan_copy(plan, channel, &inbox[me->id], &me->outbox[peer], sizeof *inbox);
        anvil_plan_meet(plan, channel, &theirs[me->id], &credits[peer]);
    }
    CHECK(anvil_plan_finish(plan));
}

static hipGraphExec_t capture(struct anvil_plan *plan, hipStream_t stream)
{
    hipGraphExec_t executable;
    hipGraph_t graph;

    CHECK_HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    CHECK(anvil_stream_launch(plan, stream));
    CHECK_HIP(hipStreamEndCapture(stream, &graph));
    CHECK_HIP(hipGraphInstantiate(&executable, graph, NULL, NULL, 0));
    CHECK_HIP(hipGraphDestroy(graph));
    return executable;
}

static uint32_t message(int from, int to, int replay)
{
    return (uint32_t)(from << 16 | to << 8 | replay);
}

static void verify(const struct rank *me, int replay)
{
    static struct block block;

    for (int peer = 0; peer < me->count; peer++) {
        CHECK_HIP(hipMemcpy(&block, &me->inbox[peer], sizeof block, hipMemcpyDeviceToHost));
        for (int i = 0; i < BLOCK_WORDS; i++)
            if (block.words[i] != message(peer, me->id, replay))
                errx(EXIT_FAILURE, "rank %d: word %d from rank %d is wrong", me->id, i, peer);
    }
}

int main(void)
{
    struct anvil_context *anvil;
    struct anvil_plan *plan;
    hipStream_t stream;
    struct rank me;
    int devices;

    ranks_start(&me.id, &me.count);
    CHECK_HIP(hipGetDeviceCount(&devices));
    CHECK_HIP(hipSetDevice(me.id % devices));
    CHECK_HIP(hipMalloc((void **)&me.outbox, me.count * sizeof *me.outbox));
    CHECK_HIP(hipMalloc((void **)&me.inbox, me.count * sizeof *me.inbox));
    CHECK_HIP(hipStreamCreate(&stream));

    CHECK(anvil_open(NULL, &anvil));
    CHECK(anvil_gpu_from_hip(anvil, me.id % devices, &me.gpu));
    CHECK(anvil_plan_create(anvil, &plan));
    plan_alltoall(plan, &me);
    hipGraphExec_t graph = capture(plan, stream);

    for (int replay = 1; replay <= REPLAYS; replay++) {
        for (int peer = 0; peer < me.count; peer++)
            CHECK_HIP(hipMemsetD32Async(&me.outbox[peer], (int)message(me.id, peer, replay),
                                        BLOCK_WORDS, stream));
        CHECK_HIP(hipGraphLaunch(graph, stream));
        CHECK(anvil_stream_synchronize(anvil, stream));
        verify(&me, replay);
    }
    printf("rank %d of %d: all-to-all verified\n", me.id, me.count);

    ranks_finish();
    CHECK_HIP(hipGraphExecDestroy(graph));
    CHECK(anvil_close(anvil));
    CHECK_HIP(hipStreamDestroy(stream));
    CHECK_HIP(hipFree(me.inbox));
    CHECK_HIP(hipFree(me.outbox));
    return EXIT_SUCCESS;
}
