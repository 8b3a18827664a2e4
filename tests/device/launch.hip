#include "kernel.h"

#include "stress.h"

KERNEL(stress_kernel, struct stress, stress)
{
    stress_thread(&stress, block_index() * STRESS_BLOCK_THREADS + thread_index());
}

/* A wave that is held up in a call from before the host gives up on it until well after. */
KERNEL(linger, struct stress, stress)
{
    struct anvil_device_channel *channel = stress.channels[0];
    struct anvil_producer producer = anvil_producer_of(channel);
    const uint32_t nops[ANVIL_UNIT_DWORDS] = {ANVIL_HEADER_NOP};

    anvil_claim(&producer, ANVIL_UNIT_BYTES);
    anvil_device_wait(&channel->failure, 1, STRESS_TIMEOUT_NS);
    anvil_device_wait(stress.counters, 1, STRESS_TIMEOUT_NS / 200);

    const uint64_t start = anvil_claims_cursor(producer.claims);
    anvil_store_unit(&producer.queue, start, nops);
    anvil_publish_alone(&producer, start, start + ANVIL_UNIT_BYTES, false);
    stress.statuses[0] = anvil_device_signal(channel, stress.counters, 1);
}
