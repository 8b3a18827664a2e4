#include "commands.h"

#include "frame/must.h"
#include "frame/progress.h"
#include "workload/bare_ring.h"
#include "workload/flow.h"

#include <anvil/hip.h>

enum {
    MAX_CALLS = 512,        /* in a round: enough to hide the cache misses with which it starts */
    ROUND_BYTES = 64 << 20, /* unless one copy is more */
    MAX_BYTES = 256 << 20,  /* within one packet, as the bare ring needs */
    DEFAULT_ROUNDS = 51,
};

static void copy_with_ticket(void *state)
{
    struct copier *copier = state;
    const struct anvil_range *range = &copier->ranges[copier->started++];

    must(anvil_copy(copier->channels[0], range->dst, range->src, range->bytes, copier->tickets));
}

static void copy_without_ticket(void *state)
{
    struct copier *copier = state;
    const struct anvil_range *range = &copier->ranges[copier->started++];

    must(anvil_copy(copier->channels[0], range->dst, range->src, range->bytes, NULL));
}

static void copy_on_stream(void *state)
{
    struct copier *copier = state;
    const struct anvil_range *range = &copier->ranges[copier->started++];

    must(anvil_stream_copy(copier->channels[0], range->dst, range->src, range->bytes,
                           copier->stream));
}

static void await_stream(void *state)
{
    struct copier *copier = state;

    must_hip(hipStreamSynchronize(copier->stream));
    copier_drain(copier); /* which fails if the stream went on without its data */
}

/* Each replaces parts of the copier's own job. The first is what the others are compared with. */
static const struct way {
    const char *name;
    enum library library;
    void (*submit)(void *copier);
    void (*finish)(void *copier);
    bool single_producer, bare, on_stream;
} ways[] = {
    {"anvil_copy", .submit = copy_with_ticket},
    {"anvil_copy, single producer", .submit = copy_with_ticket, .single_producer = true},
    {"anvil_copy, no ticket", .submit = copy_without_ticket, .finish = copier_drain},
    {"bare ring", .bare = true},
    {"hsa_amd_memory_async_copy", .library = LIBRARY_ROCR},
    {"anvil_stream_copy", .submit = copy_on_stream, .finish = await_stream, .on_stream = true},
    {"hipMemcpyPeerAsync", .library = LIBRARY_HIP},
};

enum {
    WAY_COUNT = sizeof ways / sizeof *ways
};

struct submit_options {
    size_t bytes;
    unsigned rounds;
};

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct submit_options *options = state->input;

    if (key == ARGP_KEY_END && options->bytes > MAX_BYTES)
        argp_error(state, "the size may be at most %s", size_text(MAX_BYTES).text);
    return parse_shared_option(key, text, state, &options->bytes, &options->rounds, NULL);
}

static size_t calls_for(size_t bytes)
{
    size_t calls = (ROUND_BYTES + bytes - 1) / bytes;

    return calls < MAX_CALLS ? calls : MAX_CALLS;
}

static struct host_cost measure_way(const struct way *way, struct copier *copier, unsigned rounds)
{
    if (way->bare) {
        struct bare_ring *ring = bare_ring_open(copier->options.from.id, ANVIL_ENGINE_UNKNOWN,
                                                copier->ranges, (unsigned)copier->count);
        struct host_job job = bare_ring_job(ring);
        struct host_cost cost = measure_host_cost(&job, rounds);

        bare_ring_close(ring);
        return cost;
    }

    struct host_job job = copier_job(copier);
    if (way->submit)
        job.submit = way->submit;
    if (way->finish)
        job.finish = way->finish;
    if (way->on_stream) {
        must_hip(hipSetDevice(copier->options.from.device));
        must_hip(hipStreamCreateWithFlags(&copier->stream, hipStreamNonBlocking));
    }

    struct host_cost cost = measure_host_cost(&job, rounds);
    if (way->on_stream)
        must_hip(hipStreamDestroy(copier->stream));
    return cost;
}

int submit_main(int argc, char **argv)
{
    static const struct argp_option own[] = {
        {"size", 's', "BYTES", 0, "The size of a copy (4K)", 0},
        {"samples", 'n', "N", 0, "Timed rounds of up to 512 calls (51)", 0},
        {0},
    };
    static const struct argp argp = {
        own,
        parse_option,
        .doc = "Measure what it costs the host to start one copy from the first GPU to the second.",
    };
    static const struct column columns[] = {
        {.key = "call", .heading = "call"},
        {.key = "bytes"},
        COLUMNS_HOST_COST,
        COLUMN_VERSUS_ANVIL,
        COLUMN_VERIFIED,
        {0},
    };
    struct submit_options options = {4096, DEFAULT_ROUNDS};
    struct common_options common;
    struct node node;

    parse_command(&argp, argc, argv, &options, &common);
    node_open(&node, &common, 1);

    const struct gpu_pair pair = node_first_pair(&node);
    struct report report =
        report_begin(common.format, columns, "Host cost of one copy of %s from GPU %d to GPU %d",
                     size_text(options.bytes).text, pair.from.device, pair.to.device);
    double anvil_ns = 0;

    progress_begin(WAY_COUNT);
    for (const struct way *way = ways; way < ways + WAY_COUNT; way++) {
        const struct copier_options copier = {way->library, pair.from, pair.to,
                                              .single_producer = way->single_producer};
        struct flow flow;

        progress_step("%s", way->name);
        flow_open(&flow, &node, &copier, options.bytes, calls_for(options.bytes));
        struct host_cost cost = measure_way(way, &flow.copier, options.rounds);
        if (way == ways)
            anvil_ns = cost.ns;

        json_t *row =
            report_row(&report, "{ss sI}", "call", way->name, "bytes", (json_int_t)options.bytes);
        report_host_cost(row, &cost);
        report_versus_anvil(row, cost.ns, anvil_ns);
        json_object_set_new(row, "verified", json_boolean(flow_close(&flow)));
    }
    if (node.count == 1)
        note_self_copies(&report, ALL_LIBRARIES);
    note_host_cost(&report);
    node_close(&node);
    return report_end(&report);
}
