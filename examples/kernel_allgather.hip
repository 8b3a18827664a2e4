/* Computes a shard, sends it to every other GPU, and sums all the shards once they are here. */
#include "kernel.h"

#include "kernel_allgather.h"

#define TIMEOUT_NS UINT64_C(60000000000)

KERNEL(allgather, struct allgather, job)
{
    const unsigned thread = thread_index(), first = job.rank * SHARD_WORDS;
    uint32_t *output = job.outputs[job.rank];
    struct result result = {0, 0};

    for (unsigned i = first + thread; i < first + SHARD_WORDS; i += THREADS)
        output[i] = i;
    sync_threads();

    /* One lane for each peer. The call releases what the whole block has stored. */
    const bool sends = thread < job.ranks && thread != job.rank;
    if (sends)
        result.status = anvil_device_copy_signal(job.channels[thread], job.outputs[thread] + first,
                                                 output + first, SHARD_WORDS * sizeof *output,
                                                 job.arrivals[thread], 1);
    if (!result.status)
        result.status = anvil_device_wait(job.arrivals[job.rank], job.ranks - 1, TIMEOUT_NS);

    for (unsigned i = thread; i < job.ranks * SHARD_WORDS; i += THREADS)
        result.sum += output[i];

    /* Whatever runs next may overwrite the shard, so the engines must be done with it. */
    if (sends && !result.status)
        result.status = anvil_device_quiet(job.channels[thread], TIMEOUT_NS);
    job.results[thread] = result;
}
