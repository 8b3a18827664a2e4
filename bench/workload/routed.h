/* A job of anvil/route.h on a node's GPUs, with buffers of its own. GPU i is rank i. */
#ifndef ANVIL_BENCH_ROUTED_H
#define ANVIL_BENCH_ROUTED_H

#include "frame/node.h"

#include <anvil/route.h>

enum routed_kind {
    ROUTED_COPY,      /* from the first GPU to the second */
    ROUTED_BROADCAST, /* from the first */
    ROUTED_ALLGATHER,
    ROUTED_ALLTOALL,
};

struct routed {
    const struct node *node;
    enum routed_kind kind;
    size_t bytes;                               /* from one GPU to one other */
    void *inputs[MAX_GPUS], *outputs[MAX_GPUS]; /* NULL where a GPU has none */
};

/* `costs` may be NULL. It is closed with the node. */
struct anvil_mesh *node_mesh(const struct node *node, const struct anvil_costs *costs);

/* Allocates the buffers, and leaves them as they come. */
void routed_open(struct routed *routed, const struct node *node, enum routed_kind kind,
                 size_t bytes);
void routed_close(struct routed *routed);

/* What one rank sends to another. */
struct anvil_range routed_range(const struct routed *routed, unsigned from, unsigned to);

void routed_fill(const struct routed *routed);
void routed_spoil(const struct routed *routed);
bool routed_verify(const struct routed *routed);

/* `info` may be NULL. */
struct anvil_plan *routed_plan(const struct routed *routed, struct anvil_mesh *mesh,
                               enum anvil_strategy strategy, struct anvil_route_info *info);

/* Medians, in nanoseconds. */
struct plan_times {
    double transfer; /* by the stopwatch */
    double launch;   /* of the call, by the wall clock */
};

/* Launches the plan and waits for it, `samples` times. */
struct plan_times time_plan(struct anvil_plan *plan, unsigned samples);

#endif
