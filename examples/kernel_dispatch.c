/* The dispatch of a mixture of experts, sized on the GPU. Usage: kernel_dispatch [GPUS] */
#include "kernel_dispatch.h"
#include "kernel_node.h"

#include <stdio.h>
#include <string.h>

static void report(const struct tally *tallies, int ranks)
{
    for (int to = 0; to < ranks; to++) {
        if (tallies[to].status)
            errx(EXIT_FAILURE, "GPU %d: %s", to, strerror(-tallies[to].status));
        printf("tokens for the expert on GPU %d, from each GPU:", to);
        for (int from = 0; from < ranks; from++) {
            if (tallies[to].misrouted || tallies[to].received[from] != tallies[from].sent[to])
                errx(EXIT_FAILURE, "GPU %d has received the wrong tokens", to);
            printf(" %3u", tallies[to].received[from]);
        }
        putchar('\n');
    }
}

int main(int argc, char **argv)
{
    struct dispatch common = {0}, jobs[MAX_RANKS];
    struct tally tallies[MAX_RANKS];
    struct node node;

    node_open(&node, argc > 1 ? argv[1] : NULL);
    common.ranks = (unsigned)node.ranks;
    for (int rank = 0; rank < node.ranks; rank++) {
        common.inboxes[rank] = node_allocate(rank, sizeof(struct parcel) * common.ranks);
        CHECK(anvil_counter_create(node.context, node.gpus[rank], common.ranks,
                                   &common.counts[rank]));
    }
    for (int rank = 0; rank < node.ranks; rank++) {
        jobs[rank] = common;
        jobs[rank].rank = (unsigned)rank;
        jobs[rank].outbox = node_allocate(rank, sizeof(struct parcel) * common.ranks);
        jobs[rank].tally = node_allocate(rank, sizeof(struct tally));
        memcpy(jobs[rank].channels, node.channels[rank], sizeof jobs[rank].channels);
        CHECK_HIP(hipMemset(jobs[rank].tally, 0, sizeof(struct tally)));
    }

    for (int rank = 0; rank < node.ranks; rank++)
        node_launch(&node, rank, "dispatch", TOKENS, &jobs[rank]);
    for (int rank = 0; rank < node.ranks; rank++)
        node_read(rank, &tallies[rank], jobs[rank].tally, sizeof *tallies);
    report(tallies, node.ranks);

    node_close(&node);
    for (int rank = 0; rank < node.ranks; rank++) {
        CHECK_HIP(hipFree(jobs[rank].tally));
        CHECK_HIP(hipFree(jobs[rank].outbox));
        CHECK_HIP(hipFree(common.inboxes[rank]));
    }
    return 0;
}
