#include "workload/routed.h"

#include "frame/clock.h"
#include "frame/must.h"
#include "frame/pattern.h"

#include <stdlib.h>
#include <string.h>

struct anvil_mesh *node_mesh(const struct node *node, const struct anvil_costs *costs)
{
    const struct anvil_mesh_options options = {.size = sizeof options, .costs = costs};
    anvil_gpu_t ids[MAX_GPUS];
    struct anvil_mesh *mesh;

    for (unsigned rank = 0; rank < node->count; rank++)
        ids[rank] = node->gpus[rank].id;
    must(anvil_mesh_open(node->context, ids, node->count, &options, &mesh));
    return mesh;
}

/* The senders are the first so many ranks. Each has a block in every output. */
static unsigned sender_count(const struct routed *routed)
{
    return routed->kind == ROUTED_COPY || routed->kind == ROUTED_BROADCAST ? 1
                                                                           : routed->node->count;
}

static unsigned input_blocks(const struct routed *routed)
{
    return routed->kind == ROUTED_ALLTOALL ? routed->node->count : 1;
}

static bool receives(const struct routed *routed, unsigned rank)
{
    return routed->kind == ROUTED_COPY ? rank == 1 : routed->kind != ROUTED_BROADCAST || rank != 0;
}

static int device_of(const struct routed *routed, unsigned rank)
{
    return routed->node->gpus[rank].device;
}

static uint64_t seed_of(const struct routed *routed, unsigned from, unsigned to)
{
    return (uint64_t)from * MAX_GPUS + to % input_blocks(routed);
}

static void *block_of(const struct routed *routed, void *buffer, unsigned block)
{
    return (char *)buffer + block * routed->bytes;
}

void routed_open(struct routed *routed, const struct node *node, enum routed_kind kind,
                 size_t bytes)
{
    *routed = (struct routed){.node = node, .kind = kind, .bytes = bytes};
    for (unsigned rank = 0; rank < node->count; rank++) {
        if (rank < sender_count(routed))
            routed->inputs[rank] = gpu_alloc(device_of(routed, rank), input_blocks(routed) * bytes);
        if (receives(routed, rank))
            routed->outputs[rank] =
                gpu_alloc(device_of(routed, rank), sender_count(routed) * bytes);
    }
}

void routed_close(struct routed *routed)
{
    for (unsigned rank = 0; rank < routed->node->count; rank++) {
        gpu_free(routed->inputs[rank]);
        gpu_free(routed->outputs[rank]);
    }
}

struct anvil_range routed_range(const struct routed *routed, unsigned from, unsigned to)
{
    return (struct anvil_range){block_of(routed, routed->outputs[to], from),
                                block_of(routed, routed->inputs[from], to % input_blocks(routed)),
                                routed->bytes};
}

void routed_fill(const struct routed *routed)
{
    for (unsigned from = 0; from < sender_count(routed); from++)
        for (unsigned to = 0; to < input_blocks(routed); to++)
            gpu_fill(device_of(routed, from), block_of(routed, routed->inputs[from], to),
                     routed->bytes, seed_of(routed, from, to));
}

void routed_spoil(const struct routed *routed)
{
    for (unsigned to = 0; to < routed->node->count; to++)
        for (unsigned from = 0; routed->outputs[to] && from < sender_count(routed); from++)
            gpu_spoil(device_of(routed, to), block_of(routed, routed->outputs[to], from),
                      routed->bytes, seed_of(routed, from, to));
}

bool routed_verify(const struct routed *routed)
{
    for (unsigned to = 0; to < routed->node->count; to++)
        for (unsigned from = 0; routed->outputs[to] && from < sender_count(routed); from++)
            if (!gpu_verify(device_of(routed, to), block_of(routed, routed->outputs[to], from),
                            routed->bytes, seed_of(routed, from, to)))
                return false;
    return true;
}

struct anvil_plan *routed_plan(const struct routed *routed, struct anvil_mesh *mesh,
                               enum anvil_strategy strategy, struct anvil_route_info *info)
{
    const struct anvil_route_options options = {sizeof options, strategy, .info = info};
    void *const *inputs = routed->inputs, *const *outputs = routed->outputs;
    void *buffers[MAX_GPUS];
    struct anvil_plan *plan = NULL;

    switch (routed->kind) {
    case ROUTED_COPY:
        must(anvil_route_copy(mesh, 1, outputs[1], 0, inputs[0], routed->bytes, &options, &plan));
        break;
    case ROUTED_BROADCAST:
        memcpy(buffers, outputs, sizeof buffers);
        buffers[0] = inputs[0];
        must(anvil_route_broadcast(mesh, buffers, 0, routed->bytes, &options, &plan));
        break;
    case ROUTED_ALLGATHER:
        must(anvil_route_allgather(mesh, outputs, inputs, routed->bytes, &options, &plan));
        break;
    case ROUTED_ALLTOALL:
        must(anvil_route_alltoall(mesh, outputs, inputs, routed->bytes, &options, &plan));
        break;
    }
    return plan;
}

struct plan_times time_plan(struct anvil_plan *plan, unsigned samples)
{
    double *transfers = must_alloc(2 * (size_t)samples, sizeof *transfers),
           *launches = transfers + samples;

    for (unsigned i = 0; i < samples; i++) {
        const struct stopwatch stopwatch = stopwatch_start();
        const uint64_t start = wall_ns();
        anvil_ticket_t ticket;

        must(anvil_plan_launch(plan, &ticket));
        launches[i] = (double)(wall_ns() - start);
        stopwatch_submitted(&stopwatch);
        must(anvil_plan_wait(plan, ticket, BENCH_TIMEOUT_NS));
        transfers[i] = stopwatch_ns(&stopwatch);
    }

    const struct plan_times times = {percentile(transfers, samples, 50),
                                     percentile(launches, samples, 50)};
    free(transfers);
    return times;
}
