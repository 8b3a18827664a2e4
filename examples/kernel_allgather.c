/* An all-gather that kernels drive themselves. Usage: kernel_allgather [GPUS] */
#include "kernel_allgather.h"
#include "kernel_node.h"

#include <stdio.h>
#include <string.h>

static void check(const struct allgather *job)
{
    const uint64_t words = (uint64_t)job->ranks * SHARD_WORDS;
    struct result results[THREADS];
    uint64_t sum = 0;

    node_read((int)job->rank, results, job->results, sizeof results);
    for (int thread = 0; thread < THREADS; thread++) {
        if (results[thread].status)
            errx(EXIT_FAILURE, "GPU %u: %s", job->rank, strerror(-results[thread].status));
        sum += results[thread].sum;
    }
    if (sum != words * (words - 1) / 2)
        errx(EXIT_FAILURE, "GPU %u has gathered the wrong data", job->rank);
}

int main(int argc, char **argv)
{
    struct allgather common = {0}, jobs[MAX_RANKS];
    struct node node;

    node_open(&node, argc > 1 ? argv[1] : NULL);
    common.ranks = (unsigned)node.ranks;
    for (int rank = 0; rank < node.ranks; rank++) {
        common.outputs[rank] = node_allocate(rank, sizeof(uint32_t) * SHARD_WORDS * common.ranks);
        CHECK(anvil_counter_create(node.context, node.gpus[rank], 1, &common.arrivals[rank]));
    }
    for (int rank = 0; rank < node.ranks; rank++) {
        jobs[rank] = common;
        jobs[rank].rank = (unsigned)rank;
        jobs[rank].results = node_allocate(rank, sizeof(struct result) * THREADS);
        memcpy(jobs[rank].channels, node.channels[rank], sizeof jobs[rank].channels);
    }

    for (int rank = 0; rank < node.ranks; rank++)
        node_launch(&node, rank, "allgather", THREADS, &jobs[rank]);
    for (int rank = 0; rank < node.ranks; rank++)
        check(&jobs[rank]);
    printf("%d GPUs each gathered %d shards of %zu KiB\n", node.ranks, node.ranks,
           SHARD_WORDS * sizeof(uint32_t) >> 10);

    node_close(&node);
    for (int rank = 0; rank < node.ranks; rank++) {
        CHECK_HIP(hipFree(jobs[rank].results));
        CHECK_HIP(hipFree(common.outputs[rank]));
    }
    return 0;
}
