/* What the kernel examples share on the host: all GPUs, connected to each other, in one process. */
#ifndef EXAMPLES_KERNEL_NODE_H
#define EXAMPLES_KERNEL_NODE_H

#include "check.h"

#include <anvil/device.h>

const void *kernel_code(void); /* the build embeds the example's kernel, and this gives it */

struct node {
    struct anvil_context *context;
    int ranks;
    anvil_gpu_t gpus[MAX_RANKS];
    struct anvil_device_channel *channels[MAX_RANKS][MAX_RANKS]; /* from, to */
    hipModule_t modules[MAX_RANKS];
};

/* Takes as many GPUs as `argument` says, or all if it is NULL. */
static inline void node_open(struct node *node, const char *argument)
{
    const struct anvil_channel_options options = {sizeof options, .kernel_fed = true,
                                                  .no_host_counters = true};
    int visible;

    CHECK(anvil_open(NULL, &node->context));
    CHECK_HIP(hipGetDeviceCount(&visible));
    visible = visible < MAX_RANKS ? visible : MAX_RANKS;

    char *rest = NULL;
    long ranks = argument ? strtol(argument, &rest, 10) : visible;
    if (ranks < 1 || ranks > visible || (rest && *rest))
        errx(EXIT_FAILURE, "the one argument is a number of GPUs, from 1 to %d", visible);
    node->ranks = (int)ranks;

    for (int rank = 0; rank < node->ranks; rank++)
        CHECK(anvil_gpu_from_hip(node->context, rank, &node->gpus[rank]));
    for (int from = 0; from < node->ranks; from++) {
        for (int to = 0; to < node->ranks; to++) {
            struct anvil_channel *channel;

            CHECK(anvil_connect(node->context, node->gpus[from], node->gpus[to], &options, 1,
                                &channel));
            CHECK(anvil_device_channel_of(channel, &node->channels[from][to]));
        }
        CHECK_HIP(hipSetDevice(from));
        CHECK_HIP(hipModuleLoadData(&node->modules[from], kernel_code()));
    }
}

static inline void *node_allocate(int rank, size_t bytes)
{
    void *memory;

    CHECK_HIP(hipSetDevice(rank));
    CHECK_HIP(hipMalloc(&memory, bytes));
    return memory;
}

/* One block, which takes a struct by value. */
static inline void node_launch(const struct node *node, int rank, const char *name,
                               unsigned threads, void *argument)
{
    hipFunction_t kernel;

    CHECK_HIP(hipSetDevice(rank));
    CHECK_HIP(hipModuleGetFunction(&kernel, node->modules[rank], name));
    CHECK_HIP(hipModuleLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, NULL, &argument, NULL));
}

/* Waits for the rank's kernel first. */
static inline void node_read(int rank, void *host, const void *device, size_t bytes)
{
    CHECK_HIP(hipSetDevice(rank));
    CHECK_HIP(hipMemcpy(host, device, bytes, hipMemcpyDeviceToHost));
}

static inline void node_close(struct node *node)
{
    CHECK(anvil_close(node->context));
    for (int rank = 0; rank < node->ranks; rank++)
        CHECK_HIP(hipModuleUnload(node->modules[rank]));
}

#endif
