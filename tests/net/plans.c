/* Two simulated nodes that exchange buffers by mirrored plans. Both ends run these functions. */
#include "peer.h"

#include <anvil/hip.h>

enum {
    PAGE = 4096,
    PAGES = 75,
    BYTES = PAGES * PAGE,
};

enum way {
    BY_HOST,
    BY_STREAM,
    BY_GRAPH,
    WAYS,
};

static struct end {
    unsigned char *buffers; /* one that is sent, then one that is received */
    uint64_t *credit;
    struct anvil_plan *plan;
    hipStream_t stream;
    hipGraphExec_t graph;
} end;

struct round {
    enum way way;
    uint64_t seed;
};

static int offer(void *argument)
{
    struct card *card = argument;
    int rc;

    end.buffers = new_buffer(0, 2 * BYTES);
    if ((rc = anvil_plan_create(context, &end.plan)) ||
        (rc = anvil_plan_credits(end.plan, gpus[0], 1, &end.credit)) ||
        (rc = anvil_plan_export(end.plan, end.buffers, 2 * BYTES, &card->memory)) ||
        (rc = anvil_plan_export(end.plan, end.credit, sizeof *end.credit, &card->counters)))
        return rc;
    return anvil_net_address(net, gpus[0], &card->address);
}

static int capture(void)
{
    hipGraph_t graph;

    return hipStreamCreate(&end.stream) ||
           hipStreamBeginCapture(end.stream, hipStreamCaptureModeGlobal) ||
           anvil_stream_launch(end.plan, end.stream) || hipStreamEndCapture(end.stream, &graph) ||
           hipGraphInstantiate(&end.graph, graph, NULL, NULL, 0) || hipGraphDestroy(graph);
}

static int record(void *argument)
{
    const struct card *theirs = argument;
    struct anvil_channel *channel;
    struct anvil_batch *batch;
    uint32_t blocks[PAGES];
    unsigned char *buffers;
    uint64_t *credit;
    int rc;

    if ((rc = anvil_net_connect(net, gpus[0], &theirs->address, NULL, 1, &channel)) ||
        (rc = anvil_plan_import(end.plan, gpus[0], &theirs->memory, (void **)&buffers)) ||
        (rc = anvil_plan_import(end.plan, gpus[0], &theirs->counters, (void **)&credit)) ||
        (rc = anvil_batch_create(channel, &batch)))
        return rc;
    for (uint32_t i = 0; i < PAGES; i++)
        blocks[i] = i * 7 % PAGES;
    anvil_batch_copy_pages(batch, &(struct anvil_pages){buffers + BYTES, end.buffers, blocks,
                                                        blocks, PAGES, .block_bytes = PAGE});
    anvil_plan_meet(end.plan, channel, credit, end.credit);
    anvil_plan_add(end.plan, batch);
    anvil_plan_meet(end.plan, channel, credit, end.credit);
    anvil_batch_destroy(batch);
    return (rc = anvil_plan_finish(end.plan)) ? rc : capture();
}

static int launch(void *argument)
{
    const struct round *round = argument;

    fill_buffer(end.buffers, BYTES, round->seed);
    if (round->way == BY_HOST)
        return anvil_plan_launch(end.plan, NULL);
    if (round->way == BY_STREAM)
        return anvil_stream_launch(end.plan, end.stream);
    return (int)hipGraphLaunch(end.graph, end.stream);
}

static int receive(void *argument)
{
    static unsigned char expected[BYTES], received[BYTES];
    const struct round *round = argument;
    struct anvil_plan_info info = {.size = sizeof info};
    int rc;

    if ((rc = anvil_plan_query(end.plan, &info)) ||
        (rc = round->way == BY_HOST ? anvil_plan_wait(end.plan, info.launched, PATIENCE)
                                    : anvil_stream_synchronize(context, end.stream)))
        return rc;
    make_pattern(expected, BYTES, round->seed);
    download(received, end.buffers + BYTES, BYTES);
    return memcmp(received, expected, BYTES);
}

static int tidy(void *unused)
{
    (void)unused;
    return hipGraphExecDestroy(end.graph) || anvil_plan_destroy(end.plan) ||
           hipStreamDestroy(end.stream);
}

Test(plan, meets_its_mirror_image_from_the_host_a_stream_and_a_graph, .fini = part, .timeout = 600)
{
    struct peer *peer = join_new_peer((struct setup){.gpu = true});
    struct card ours, theirs = {0};

    assert_ok(offer(&ours));
    peer_call(peer, offer, &theirs, sizeof theirs);
    assert_ok(record(&theirs));
    peer_call(peer, record, &ours, sizeof ours);
    for (uint64_t i = 0; i < 2 * WAYS; i++) {
        struct round out = {i % WAYS, 2 * i}, in = {i % WAYS, 2 * i + 1};

        assert_ok(launch(&out));
        peer_call(peer, launch, &in, sizeof in);
        assert_ok(receive(&in));
        peer_call(peer, receive, &out, sizeof out);
    }
    assert_ok(tidy(NULL));
    peer_call(peer, tidy, NULL, 0);
}
