#include "commands.h"

#include "frame/clock.h"
#include "frame/must.h"
#include "frame/node.h"
#include "frame/pattern.h"
#include "frame/progress.h"
#include "frame/report.h"

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    size_t *bytes = state->input;

    if (key != 's')
        return ARGP_ERR_UNKNOWN;
    *bytes = parse_size(state, text);
    return 0;
}

static void measure_pair(struct report *report, const struct node *node, struct node_gpu from,
                         struct node_gpu to, size_t bytes)
{
    struct anvil_channel_info info = {.size = sizeof info};
    struct anvil_channel *channel;
    anvil_ticket_t ticket;
    void *src = gpu_alloc(from.device, bytes), *dst = gpu_alloc(to.device, bytes);
    uint64_t seed = json_array_size(report->rows);

    progress_step("GPU %d to GPU %d", from.device, to.device);
    gpu_fill(from.device, src, bytes, seed);
    gpu_spoil(to.device, dst, bytes, seed);
    must(anvil_connect(node->context, from.id, to.id, NULL, 1, &channel));
    must(anvil_channel_query(channel, &info));

    struct stopwatch stopwatch = stopwatch_start();
    must(anvil_copy(channel, dst, src, bytes, &ticket));
    stopwatch_submitted(&stopwatch);
    must(anvil_wait(channel, ticket, BENCH_TIMEOUT_NS));
    double ns = stopwatch_ns(&stopwatch);

    report_row(report, "{si si s[i] sI sf sb}", "src", from.device, "dst", to.device, "engines",
               info.engine, "bytes", (json_int_t)bytes, "gb_per_s", gb_per_s((double)bytes, ns),
               "verified", gpu_verify(to.device, dst, bytes, seed));
    must(anvil_disconnect(channel));
    gpu_free(src);
    gpu_free(dst);
}

int pairs_main(int argc, char **argv)
{
    static const struct argp_option options[] = {
        {"size", 's', "BYTES", 0, "The size of a copy (1M)", 0},
        {0},
    };
    static const struct argp argp = {options, parse_option,
                                     .doc = "Copy between each pair of GPUs in turn."};
    static const struct column columns[] = {
        {.key = "src", .heading = "from"},
        {.key = "dst", .heading = "to"},
        {.key = "engines", .heading = "engines"},
        COLUMN_BYTES,
        COLUMN_GB_PER_S,
        COLUMN_VERIFIED,
        {0},
    };
    struct common_options common;
    struct node node;
    size_t bytes = 1 << 20;

    parse_command(&argp, argc, argv, &bytes, &common);
    node_open(&node, &common, 1);

    struct report report = report_begin(common.format, columns, "Copies between pairs of GPUs");
    progress_begin(node.count * node.count);
    for (unsigned from = 0; from < node.count; from++)
        for (unsigned to = 0; to < node.count; to++)
            measure_pair(&report, &node, node.gpus[from], node.gpus[to], bytes);
    node_close(&node);
    return report_end(&report);
}
