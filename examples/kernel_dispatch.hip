/* Routes tokens to their experts' GPUs. Only the kernel knows how many go to each. */
#include "kernel.h"

#include "kernel_dispatch.h"

#define TIMEOUT_NS UINT64_C(60000000000)

/* In place of a gating network. Like a real one it has favourites, and leaves some experts idle. */
ANVIL_DEVICE unsigned choose_expert(uint32_t token, unsigned experts)
{
    return (unsigned)__builtin_ctz(token * 0x9e3779b1u >> 8 | 1u << 24) % experts;
}

KERNEL(dispatch, struct dispatch, job)
{
    const unsigned thread = thread_index(), id = job.rank * TOKENS + thread;
    const unsigned expert = choose_expert(id, job.ranks);
    struct tally *tally = job.tally;

    /* Packing first makes it one copy for each peer: an engine spends 2 us on any packet. */
    uint32_t place = __atomic_fetch_add(&tally->sent[expert], 1, __ATOMIC_RELAXED);
    struct token *packed = &job.outbox[expert].tokens[place];
    packed->id = id;
    packed->expert = expert;
    for (unsigned i = 0; i < HIDDEN; i++)
        packed->hidden[i] = (float)(id + i);
    sync_threads();

    /* The signal carries the count, plus one so that a peer that gets no token hears too. */
    if (thread < job.ranks) {
        const unsigned peer = thread;
        uint32_t count = __atomic_load_n(&tally->sent[peer], __ATOMIC_RELAXED);
        const uint64_t *incoming = &job.counts[job.rank][peer];
        int status = anvil_device_copy_signal(job.channels[peer], &job.inboxes[peer][job.rank],
                                              &job.outbox[peer], count * sizeof(struct token),
                                              &job.counts[peer][job.rank], count + 1);

        if (!status)
            status = anvil_device_wait(incoming, 1, TIMEOUT_NS);
        if (!status)
            status = anvil_device_quiet(job.channels[peer], TIMEOUT_NS);
        if (status)
            tally->status = status;
        else
            tally->received[peer] = (uint32_t)*incoming - 1;
    }
    sync_threads();

    /* The expert would run here. */
    for (unsigned peer = 0; peer < job.ranks; peer++) {
        const struct token *token = &job.inboxes[job.rank][peer].tokens[thread];

        if (thread < tally->received[peer] &&
            (token->expert != job.rank || token->id / TOKENS != peer ||
             token->hidden[HIDDEN - 1] != (float)(token->id + HIDDEN - 1)))
            __atomic_fetch_add(&tally->misrouted, 1, __ATOMIC_RELAXED);
    }
}
