#include "rig.h"

#include <stdlib.h>

struct anvil_channel *channels[RIG_CHANNELS];
struct anvil_device_channel *fed[RIG_CHANNELS];
unsigned char *src, *dst;
uint64_t *counters;
int statuses[RIG_THREADS];
const char *broken_rule;
unsigned doorbells_rung;

static struct watched {
    struct anvil_device_queue queue;
    uint64_t write_cursor, doorbell;
    uint64_t *next; /* for each word of the ring, the cursor that it is next written for */
} watched[RIG_CHANNELS];

static void start_watching(struct watched *channel, struct anvil_device_queue queue)
{
    uint64_t first = *queue.write_cursor;

    *channel = (struct watched){queue, first, first, malloc(queue.ring_bytes)};
    cr_assert(channel->next);
    for (uint64_t cursor = first; cursor < first + queue.ring_bytes; cursor += sizeof cursor)
        channel->next[cursor % queue.ring_bytes / sizeof cursor] = cursor;
}

void open_rig(const char *overrides, uint64_t timeout_ns, unsigned count, size_t ring_bytes)
{
    struct anvil_options options = {sizeof options, .timeout_ns = timeout_ns};
    struct anvil_channel_options fed_by_kernels = {sizeof fed_by_kernels, ring_bytes,
                                                   .kernel_fed = true};

    simulate(NULL, overrides);
    open_node(&options);
    for (unsigned i = 0; i < count; i++) {
        channels[i] = open_channel(0, 1, &fed_by_kernels);
        assert_ok(anvil_device_channel_of(channels[i], &fed[i]));
        start_watching(&watched[i], fed[i]->queue);
    }
    src = new_buffer(0, MiB);
    dst = memset(new_buffer(1, MiB), 0, MiB);
    counters = new_counters(1, RIG_THREADS + 1);
    fill_buffer(src, MiB, 1);
}

void close_rig(void)
{
    for (unsigned i = 0; i < RIG_CHANNELS; i++) {
        if (channels[i])
            anvil_disconnect(channels[i]);
        channels[i] = NULL;
        free(watched[i].next);
        watched[i] = (struct watched){0};
    }
    close_node();
}

static const char *check_store(struct watched *channel, const uint64_t *word, uint64_t value)
{
    const struct anvil_device_queue *queue = &channel->queue;
    uint64_t offset = (uintptr_t)word - (uintptr_t)queue->ring;

    if (offset < queue->ring_bytes) {
        uint64_t *cursor = &channel->next[offset / sizeof *word];

        if (*cursor >= __atomic_load_n(queue->read_cursor, __ATOMIC_ACQUIRE) + queue->ring_bytes)
            return "a packet was overwritten before the engine fetched it";
        *cursor += queue->ring_bytes;
    } else if (word == queue->write_cursor) {
        if (value <= channel->write_cursor)
            return "the write cursor moved back";
        for (; channel->write_cursor < value; channel->write_cursor += sizeof value)
            if (channel->next[channel->write_cursor % queue->ring_bytes / sizeof value] <=
                channel->write_cursor)
                return "the write cursor passed an unfinished packet";
    } else if (word == queue->doorbell) {
        if (value <= channel->doorbell)
            return "the doorbell moved back";
        if (value > channel->write_cursor)
            return "the doorbell passed the write cursor";
        channel->doorbell = value;
        doorbells_rung++;
    }
    return NULL;
}

static bool watch(const uint64_t *word, uint64_t value)
{
    for (unsigned i = 0; i < RIG_CHANNELS && !broken_rule; i++)
        broken_rule = check_store(&watched[i], word, value);
    return !broken_rule;
}

enum lockstep_result run_watched(struct lockstep_launch launch)
{
    launch.blocks = 1;
    launch.gpu = gpus[0];
    launch.seed += anvil_sim_adversary() << 32;
    launch.watch = launch.watch ? launch.watch : watch;
    broken_rule = NULL;
    doorbells_rung = 0;
    for (unsigned thread = 0; thread < RIG_THREADS; thread++)
        statuses[thread] = 1; /* which no call returns */
    return lockstep_run(&launch);
}

void run(void (*kernel)(const void *arguments), unsigned threads)
{
    enum lockstep_result result =
        run_watched((struct lockstep_launch){kernel, .block_threads = threads});

    cr_assert_eq(result, LOCKSTEP_DONE, "%s", broken_rule ? broken_rule : "deadlock");
}

void assert_statuses(unsigned threads, int expected)
{
    for (unsigned thread = 0; thread < threads; thread++)
        cr_assert_eq(statuses[thread], expected, "thread %u got %d, not %d", thread,
                     statuses[thread], expected);
}

void drain(unsigned channel)
{
    struct anvil_channel *closing = channels[channel];

    channels[channel] = NULL;
    assert_ok(anvil_disconnect(closing));
}
