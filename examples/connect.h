/* The connect step, which is all that differs between a collective in one node and across many. */
#ifndef EXAMPLES_CONNECT_H
#define EXAMPLES_CONNECT_H

#include "check.h"

#include <anvil/plan.h>

#ifndef ACROSS_NODES

struct contact {
    anvil_gpu_t gpu;
};

static struct contact contact_of(struct anvil_context *anvil, anvil_gpu_t gpu)
{
    (void)anvil;
    return (struct contact){gpu};
}

static struct anvil_channel *connect_to(struct anvil_plan *plan, anvil_gpu_t gpu,
                                        const struct contact *peer)
{
    struct anvil_channel *channel;

    CHECK(anvil_plan_connect(plan, gpu, peer->gpu, NULL, &channel));
    return channel;
}

#else

#include <anvil/net.h>

struct contact {
    struct anvil_net_address address;
};

static struct anvil_net *net;

static struct contact contact_of(struct anvil_context *anvil, anvil_gpu_t gpu)
{
    struct contact contact;

    CHECK(anvil_net_open(anvil, NULL, &net));
    CHECK(anvil_net_address(net, gpu, &contact.address));
    return contact;
}

/* A peer in this node gets an SDMA queue, and any other the rails. anvil_close ends both. */
static struct anvil_channel *connect_to(struct anvil_plan *plan, anvil_gpu_t gpu,
                                        const struct contact *peer)
{
    struct anvil_channel *channel;

    (void)plan;
    CHECK(anvil_net_connect(net, gpu, &peer->address, NULL, 1, &channel));
    return channel;
}

#endif
#endif
