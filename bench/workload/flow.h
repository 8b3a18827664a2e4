/* A copier with buffers of its own: equal copies that lie end to end on both sides. */
#ifndef ANVIL_BENCH_FLOW_H
#define ANVIL_BENCH_FLOW_H

#include "workload/copier.h"

struct flow {
    struct copier copier;
    struct anvil_range *ranges;
    size_t total_bytes;
    uint64_t seed;
};

/* Fills the source, and spoils the destination. */
void flow_open(struct flow *flow, const struct node *node, const struct copier_options *options,
               size_t bytes, size_t copies);

/* Runs it once, untimed, so that queues exist and clocks are up; then spoils the destination. */
void flow_warm_up(struct flow *flow);

/* Returns whether every byte of the destination was right. */
bool flow_close(struct flow *flow);

/* Closes it without a look at the destination. */
void flow_abandon(struct flow *flow);

/* The nanoseconds, by the stopwatch, that the flows take when all run at once. */
double time_flows(struct flow *flows, size_t count);

#endif
