#include "workload/flow.h"

#include "frame/clock.h"
#include "frame/must.h"
#include "frame/pattern.h"

#include <stdlib.h>

static void spoil(const struct flow *flow)
{
    gpu_spoil(flow->copier.options.to.device, flow->ranges->dst, flow->total_bytes, flow->seed);
}

void flow_open(struct flow *flow, const struct node *node, const struct copier_options *options,
               size_t bytes, size_t copies)
{
    static uint64_t flows_opened;
    char *src = gpu_alloc(options->from.device, bytes * copies);
    char *dst = gpu_alloc(options->to.device, bytes * copies);

    flow->total_bytes = bytes * copies;
    flow->seed = ++flows_opened;
    flow->ranges = must_alloc(copies, sizeof *flow->ranges);
    for (size_t i = 0; i < copies; i++)
        flow->ranges[i] = (struct anvil_range){dst + i * bytes, src + i * bytes, bytes};
    copier_open(&flow->copier, node, options, flow->ranges, copies);
    gpu_fill(options->from.device, src, flow->total_bytes, flow->seed);
    spoil(flow);
}

void flow_warm_up(struct flow *flow)
{
    copier_submit_all(&flow->copier);
    copier_wait(&flow->copier);
    spoil(flow);
}

void flow_abandon(struct flow *flow)
{
    copier_close(&flow->copier);
    gpu_free(flow->ranges->dst);
    gpu_free((void *)flow->ranges->src);
    free(flow->ranges);
}

bool flow_close(struct flow *flow)
{
    bool verified = gpu_verify(flow->copier.options.to.device, flow->ranges->dst, flow->total_bytes,
                               flow->seed);

    flow_abandon(flow);
    return verified;
}

double time_flows(struct flow *flows, size_t count)
{
    struct stopwatch stopwatch = stopwatch_start();

    for (size_t i = 0; i < count; i++)
        copier_submit_all(&flows[i].copier);
    stopwatch_submitted(&stopwatch);
    for (size_t i = 0; i < count; i++)
        copier_wait(&flows[i].copier);
    return stopwatch_ns(&stopwatch);
}
