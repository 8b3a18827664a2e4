/* The contract of a channel: copies, order, tickets and signals. */
#include "support/node.h"
#include "support/random.h"

#include <pthread.h>
#include <stdlib.h>

TestSuite(copy, .fini = close_node, .timeout = 120);

static const struct anvil_channel_options small_ring = {sizeof small_ring, .ring_bytes = 4 * KiB};

Test(copy, puts_and_gets_between_every_pair)
{
    const size_t bytes = 64 * KiB + 3;
    static unsigned char *buffers[MAX_TEST_GPUS];

    open_node(NULL);
    for (int i = 0; i < gpu_count; i++)
        buffers[i] = new_buffer(i, 3 * bytes);
    for (int local = 0; local < gpu_count; local++) {
        for (int peer = 0; peer < gpu_count; peer++) {
            struct anvil_channel *channel = open_channel(local, peer, NULL);
            uint64_t seed = (uint64_t)local * MAX_TEST_GPUS + (uint64_t)peer;
            unsigned char *there = buffers[peer] + bytes, *back = buffers[local] + 2 * bytes;

            fill_buffer(buffers[local], bytes, seed);
            assert_ok(anvil_copy(channel, there, buffers[local], bytes, NULL));
            assert_ok(anvil_copy(channel, back, there, bytes, NULL));
            assert_ok(anvil_disconnect(channel));
            assert_pattern(there, bytes, seed);
            assert_pattern(back, bytes, seed);
        }
    }
}

Test(copy, takes_any_size_and_alignment_and_touches_nothing_else)
{
    const size_t sizes[] = {0, 1, 2, 3, 4, 31, 33, 4095, 4097, 4 * MiB - 1, 4 * MiB + 1};
    const size_t room = 4 * MiB + 64;

    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 1, NULL);
    unsigned char *src = new_buffer(0, room), *dst = new_buffer(1, room);
    unsigned char *source = malloc(room), *model = calloc(1, room);

    make_pattern(source, room, 1);
    upload(src, source, room);
    upload(dst, model, room);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        for (size_t shift = 0; shift < 4; shift++) {
            size_t to = 3 * shift + i, from = 5 * shift;
            anvil_ticket_t ticket;

            assert_ok(anvil_copy(channel, dst + to, src + from, sizes[i], &ticket));
            assert_ok(anvil_wait(channel, ticket, PATIENCE));
            memcpy(model + to, source + from, sizes[i]);
            assert_holds(dst, model, sizes[i] + 32);
        }
    }
    assert_ok(anvil_copy(channel, NULL, NULL, 0, NULL));
    free(source);
    free(model);
}

Test(copy, reaches_pinned_host_memory_both_ways)
{
    open_node(NULL);
    struct anvil_channel_options get = {sizeof get, .direction = ANVIL_GET};
    struct anvil_channel_options put = {sizeof put, .direction = ANVIL_PUT};
    struct anvil_channel *in = open_channel(0, HOST, &get), *out = open_channel(0, HOST, &put);
    unsigned char *host = new_buffer(HOST, 2 * MiB), *device = new_buffer(0, MiB);

    fill_buffer(host, MiB, 2);
    assert_ok(anvil_copy(in, device, host, MiB, NULL));
    finish(in);
    assert_ok(anvil_copy(out, host + MiB, device, MiB, NULL));
    finish(out);
    assert_pattern(host + MiB, MiB, 2);
}

Test(copy, runs_in_order_where_copies_depend_on_each_other)
{
    const size_t bytes = 16 * KiB, hops = 64;

    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 1, NULL);
    unsigned char *a = new_buffer(0, hops * bytes), *b = new_buffer(1, bytes);

    /* Each hop reads what the last wrote, and overwrites what the last read. */
    fill_buffer(a, bytes, 3);
    for (size_t hop = 1; hop < hops; hop++) {
        assert_ok(anvil_copy(channel, b, a + (hop - 1) * bytes, bytes, NULL));
        assert_ok(anvil_copy(channel, a + hop * bytes, b, bytes, NULL));
    }
    finish(channel);
    assert_pattern(a + (hops - 1) * bytes, bytes, 3);
}

Test(copy, is_one_packet_or_two_with_a_ticket_and_one_doorbell)
{
    simulate(NULL, "exact_doorbells yes");
    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 1, NULL);
    unsigned char *src = new_buffer(0, MiB), *dst = new_buffer(1, MiB);
    struct anvil_sim_counters before = sim_counters();
    anvil_ticket_t ticket;

    for (size_t i = 0; i < 10; i++)
        assert_ok(anvil_copy(channel, dst + i * KiB, src, KiB, i < 9 ? NULL : &ticket));
    assert_ok(anvil_wait(channel, ticket, PATIENCE));

    struct anvil_sim_counters after = sim_counters();
    cr_assert_eq(after.packets - before.packets, 11);
    cr_assert_eq(after.doorbells - before.doorbells, 10);
    cr_assert_eq(after.ioctls, before.ioctls);
    cr_assert_eq(info_of(channel).doorbells, 10);
    cr_assert_eq(info_of(channel).hazard_fences, 0);
}

Test(copy, is_followed_by_its_signal)
{
    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 1, NULL);
    unsigned char *src = new_buffer(0, MiB), *dst = new_buffer(1, MiB);
    const int places[] = {0, 1, HOST};

    for (uint64_t i = 0; i < 3; i++) {
        uint64_t *counter = new_counters(places[i], 1), big = UINT64_C(5) << 32;

        assert_error(anvil_counter_wait(context, counter, 1, 0), ETIMEDOUT, "at 0 of 1");
        fill_buffer(src, MiB, i);
        assert_ok(anvil_copy(channel, dst, src, MiB, NULL));
        assert_ok(anvil_signal(channel, counter, 3, NULL));
        assert_ok(anvil_counter_wait(context, counter, 2, PATIENCE));
        assert_pattern(dst, MiB, i);

        fill_buffer(src, MiB, 10 + i);
        assert_ok(anvil_copy_signal(channel, dst, src, MiB, counter, big, NULL));
        assert_ok(anvil_counter_wait(context, counter, big + 3, PATIENCE));
        assert_pattern(dst, MiB, 10 + i);
        assert_ok(anvil_counter_destroy(context, counter));
    }
}

/* Mixed packets end a lap at every dword; each must run once, and in order. */
static void run_laps(void)
{
    const size_t slots = 512;
    struct anvil_channel *channel = open_channel(0, 1, &small_ring);
    unsigned char *src = new_buffer(0, slots), *dst = new_buffer(1, slots);
    unsigned char source[512], model[512] = {0};
    uint64_t *counter = new_counters(1, 1), signals = 0, seed = 4;
    anvil_ticket_t last = 0, ticket;
    struct anvil_batch *batch;
    int rc = 0;

    make_pattern(source, slots, 5);
    upload(src, source, slots);
    upload(dst, model, slots);
    assert_ok(anvil_batch_create(channel, &batch));
    for (int i = 0; i < 14000 && !rc; i++) {
        size_t to = random_below(&seed, slots), from = random_below(&seed, slots);

        switch (random_below(&seed, 4)) {
        case 0:
            rc = anvil_copy(channel, dst + to, src + from, 1, NULL);
            model[to] = source[from];
            break;
        case 1:
            rc = anvil_copy(channel, dst + to, src + from, 1, &ticket);
            model[to] = source[from];
            rc |= ticket <= last;
            last = ticket;
            break;
        case 2:
            rc = anvil_signal(channel, counter, 1, NULL);
            signals++;
            break;
        default:
            anvil_batch_reset(batch);
            anvil_batch_wait(batch, counter, signals);
            rc = anvil_batch_submit(batch, NULL);
        }
    }
    assert_ok(rc);
    finish(channel);
    anvil_batch_destroy(batch);
    cr_assert_gt(info_of(channel).submitted_bytes, 100 * small_ring.ring_bytes);
    cr_assert_gt(last, UINT32_MAX, "tickets have crossed the wrap of a fence's 32 bits");
    assert_holds(counter, &signals, sizeof signals);
    assert_holds(dst, model, slots);
}

Test(copy, survives_a_hundred_laps_of_a_small_ring)
{
    open_node(NULL);
    run_laps();
}

Test(copy, survives_the_cursor_passing_32_bits)
{
    simulate(NULL, "first_cursor 0xffffff04");
    open_node(NULL);
    run_laps();
}

enum {
    THREADS = 8,
    COPIES_A_THREAD = 2000,
    BLOCK = 64,
};

struct producer {
    pthread_t thread;
    struct anvil_channel *channel;
    unsigned char *dst, *src;
    int rc;
};

static void *produce(void *argument)
{
    struct producer *self = argument;

    for (size_t i = 0; i < COPIES_A_THREAD && !self->rc; i++) {
        bool waits = i % 500 == 499;
        anvil_ticket_t ticket;

        self->rc = anvil_copy(self->channel, self->dst + i * BLOCK, self->src + i * BLOCK, BLOCK,
                              waits ? &ticket : NULL);
        if (waits && !self->rc)
            self->rc = anvil_wait(self->channel, ticket, PATIENCE);
    }
    return NULL;
}

Test(copy, is_safe_from_many_threads)
{
    const size_t share = COPIES_A_THREAD * BLOCK;
    struct producer producers[THREADS];

    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 1, &small_ring);
    unsigned char *src = new_buffer(0, THREADS * share), *dst = new_buffer(1, THREADS * share);

    fill_buffer(src, THREADS * share, 6);
    for (size_t i = 0; i < THREADS; i++) {
        producers[i] =
            (struct producer){.channel = channel, .dst = dst + i * share, .src = src + i * share};
        cr_assert_eq(pthread_create(&producers[i].thread, NULL, produce, &producers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(producers[i].thread, NULL);
        cr_assert_eq(producers[i].rc, 0);
    }
    assert_pattern(dst, THREADS * share, 6);
    cr_assert_eq(info_of(channel).doorbells, THREADS * COPIES_A_THREAD);
}

Test(copy, works_with_a_single_producer)
{
    open_node(NULL);
    struct anvil_channel_options alone = {sizeof alone, .ring_bytes = 4 * KiB,
                                          .single_producer = true};
    struct producer producer = {.channel = open_channel(0, 1, &alone),
                                .dst = new_buffer(1, COPIES_A_THREAD * BLOCK),
                                .src = new_buffer(0, COPIES_A_THREAD * BLOCK)};

    fill_buffer(producer.src, COPIES_A_THREAD * BLOCK, 7);
    produce(&producer);
    assert_ok(producer.rc);
    assert_pattern(producer.dst, COPIES_A_THREAD * BLOCK, 7);
}

Test(copy, runs_in_two_contexts_at_once)
{
    struct anvil_context *second;
    struct anvil_channel *theirs;

    open_node(NULL);
    struct anvil_channel *ours = open_channel(0, 1, NULL);
    unsigned char *src = new_buffer(0, KiB), *dst = new_buffer(1, 2 * KiB);

    fill_buffer(src, KiB, 8);
    assert_ok(anvil_open(NULL, &second));
    assert_ok(anvil_connect(second, gpus[0], gpus[1], NULL, 1, &theirs));
    assert_ok(anvil_copy(theirs, dst, src, KiB, NULL));
    assert_ok(anvil_close(second));
    assert_pattern(dst, KiB, 8);

    assert_ok(anvil_copy(ours, dst + KiB, src, KiB, NULL));
    finish(ours);
    assert_pattern(dst + KiB, KiB, 8);
}
