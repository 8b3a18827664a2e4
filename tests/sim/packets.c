/* What each packet does. These also run against the adversary. */
#include "bare.h"

#include "support/random.h"

TestSuite(packets, .timeout = 60);

Test(packets, copy_moves_any_size_at_any_alignment_and_nothing_more)
{
    static const size_t sizes[] = {1, 3, 4096, 65537, 4 * MIB + 5};

    bare_start(NULL);

    struct bare_queue queue = bare_queue(0, 2);
    const uint8_t *from = bare_random(0, 5 * MIB, 1);

    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        uint8_t *to = bare_alloc(1, sizes[i] + 16);

        PUT(&queue, COPY(to + 7, from + i, sizes[i]));
        bare_finish(&queue);
        cr_assert_eq(memcmp(to + 7, from + i, sizes[i]), 0);
        cr_assert(to[6] == 0 && to[7 + sizes[i]] == 0);
    }
}

Test(packets, broadcast_reaches_both_destinations_and_counts_on_both_links)
{
    bare_start("gpus 3");

    struct bare_queue queue = bare_queue(0, 2);
    const uint8_t *from = bare_random(0, MIB, 2);
    uint8_t *to[] = {bare_alloc(1, MIB), bare_alloc(2, MIB)};

    PUT(&queue, 0x08000001, MIB - 1, 0, SPLIT(from), SPLIT(to[0]), SPLIT(to[1]));
    bare_finish(&queue);
    for (int i = 0; i < 2; i++) {
        cr_assert_eq(memcmp(to[i], from, MIB), 0);
        cr_assert_eq(anvil_sim_link_bytes(bare_gpu_id(0), bare_gpu_id(1 + i)), MIB);
        cr_assert_eq(anvil_sim_link_bytes(bare_gpu_id(1 + i), bare_gpu_id(0)), 0);
    }
}

Test(packets, sub_window_moves_a_box)
{
    enum {
        PITCH = 32,
        SLICE = 512,
        TO_PITCH = 16,
        TO_SLICE = 128,
        W = 5,
        H = 3,
        D = 2
    };
    uint16_t expected[2048] = {0};

    bare_start(NULL);

    struct bare_queue queue = bare_queue(0, 0);
    const uint16_t *from = (uint16_t *)bare_random(0, 4096, 3);
    uint16_t *to = bare_alloc(HOST, 4096);

    PUT(&queue, 0x401 | 1 << 29, SPLIT(from), 1 | 2 << 16, 1 | (PITCH - 1) << 13, SLICE - 1,
        SPLIT(to), 3 | 1 << 16, (TO_PITCH - 1) << 13, TO_SLICE - 1, (W - 1) | (H - 1) << 16, D - 1);
    PUT(&queue, 0x401 | 1 << 29, SPLIT(from), 0, 0, 0, SPLIT(to + 1024), 0, 0, 0, W - 1, 0);
    bare_finish(&queue);

    for (int z = 0; z < D; z++)
        for (int y = 0; y < H; y++)
            memcpy(&expected[z * TO_SLICE + (1 + y) * TO_PITCH + 3],
                   &from[(1 + z) * SLICE + (2 + y) * PITCH + 1], W * sizeof *to);
    memcpy(&expected[1024], from, W * sizeof *to);
    cr_assert_arr_eq(to, expected, sizeof expected);
}

Test(packets, fills_and_writes)
{
    uint32_t write[4 + 100] = {0x2, 0, 0, 100 - 1};

    bare_start(NULL);

    struct bare_queue queue = bare_queue(0, 0);
    uint8_t *bytes = bare_alloc(1, 4096);
    uint32_t *dwords = bare_alloc(1, MIB);

    for (uint32_t i = 0; i < 100; i++)
        write[4 + i] = i * i;
    memcpy(&write[1], &(void *){bytes + 1024}, sizeof(void *));

    PUT(&queue, 0xb, SPLIT(bytes + 1), 0x123456ab, 6 - 1);
    PUT(&queue, 0x8000000b, SPLIT(dwords + 1), 0x01020304, MIB - 8 - 4);
    PUT(&queue, 0x2, SPLIT(bytes + 8), 2 - 1, 0x64636261, 0x68676665);
    bare_put(&queue, write, sizeof write);
    bare_finish(&queue);

    cr_assert_arr_eq(bytes, "\0\xab\xab\xab\xab\xab\xab\0abcdefgh", 17);
    cr_assert_arr_eq(bytes + 1024, &write[4], 400);
    for (size_t i = 0; i < MIB / 4; i++)
        if (dwords[i] != (i == 0 || i == MIB / 4 - 1 ? 0 : 0x01020304))
            cr_assert_fail("dword %zu is %#x", i, dwords[i]);
}

Test(packets, atomic_adds_64_bits_either_way)
{
    bare_start(NULL);

    struct bare_queue queue = bare_queue(0, 0);
    uint64_t *counter = bare_alloc(1, 8);

    PUT(&queue, ADD(counter, UINT32_MAX), ADD(counter, 5), ADD(counter, -2));
    bare_finish(&queue);
    cr_assert_eq(*counter, (UINT64_C(1) << 32) + 2);
}

Test(packets, poll_holds_its_own_queue_alone)
{
    struct anvil_sim_queue listed[2];

    bare_start(NULL);

    struct bare_queue waiter = bare_queue(0, 2);
    struct bare_queue neighbour = bare_queue(0, 2);
    uint64_t *counter = bare_alloc(0, 8);

    PUT(&waiter, POLL_AT_LEAST(counter, 0x80000001));
    bare_submit(&waiter);
    AWAIT(anvil_sim_queues(listed, 2) == 2 && listed[0].parked);
    PUT(&neighbour, ADD(counter, 0x80000000));
    bare_finish(&neighbour);
    bare_linger();
    cr_assert_not(bare_done(&waiter));
    PUT(&neighbour, ADD(counter, 7));
    bare_finish(&neighbour);
    AWAIT(bare_done(&waiter));
}

Test(packets, timestamps_read_the_clock_that_the_driver_samples)
{
    HsaClockCounters clocks;

    bare_start(NULL);

    struct bare_queue queue = bare_queue(0, 0);
    uint64_t *stamp = bare_alloc(HOST, 8);
    uint64_t before = anvil_sim_clock_ns();

    PUT(&queue, 0x8, 0, 0x80000000, 0, 0, 0, TIMESTAMP(stamp));
    bare_finish(&queue);
    OK(hsaKmtGetClockCounters(bare_node(0), &clocks));
    cr_assert_eq(*stamp * 10, before + 2000);
    cr_assert_eq(clocks.GPUClockCounter * 10, before + 4000);
    cr_assert_eq(counters_now().by_kind[ANVIL_SIM_HDP_FLUSH], 1);
}

Test(packets, a_ring_runs_for_many_laps_across_two_to_the_32)
{
    uint64_t seed = 4;
    uint64_t adds = 0;

    bare_start("first_cursor 0xffff0ff4");

    struct bare_queue queue = bare_queue(0, 0);
    uint64_t *counter = bare_alloc(0, 8);

    cr_assert_eq(queue.cursor, 0xffff0ff4);
    for (; queue.cursor < (UINT64_C(1) << 32) + 8 * RING_BYTES; adds++) {
        PUT(&queue, ADD(counter, 1));
        if (random_below(&seed, 2))
            PUT(&queue, 2 << 16, 0xdead, 0xbeef);
    }
    bare_finish(&queue);
    cr_assert_eq(*counter, adds);
    cr_assert_eq(counters_now().by_kind[ANVIL_SIM_ATOMIC], adds);
    cr_assert_eq(counters_now().packets, adds + 1);
}

/* A to B and B to C, with or without a fence between: how often does C miss A's bytes? */
static unsigned broken_chains(bool fenced)
{
    struct bare_queue queue = bare_queue(0, 0);
    uint64_t *cells = bare_alloc(0, 4096);
    unsigned broken = 0;

    for (uint64_t round = 1; round <= 64; round++) {
        cells[0] = round;
        PUT(&queue, COPY(&cells[1], &cells[0], 8));
        if (fenced)
            PUT(&queue, FENCE(&cells[3], 0));
        PUT(&queue, COPY(&cells[2], &cells[1], 8));
        bare_finish(&queue);
        broken += cells[2] != round;
    }
    return broken;
}

Test(packets, only_the_adversary_reorders_and_only_between_fences)
{
    bare_start(NULL);
    cr_assert_eq(broken_chains(true), 0);
    cr_assert_eq(broken_chains(false) > 0, anvil_sim_adversary() != 0);
}

/* A fence comes last, as in most programs, and the reader takes as long as a copy to the host. */
Test(packets, only_the_adversary_moves_the_read_pointer_ahead_of_the_data)
{
    unsigned early = 0;

    bare_start(NULL);

    struct bare_queue queue = bare_queue(0, 0);
    _Atomic uint64_t *read = (_Atomic uint64_t *)queue.resource.Queue_read_ptr_aql;
    _Atomic uint64_t *cells = bare_alloc(0, 4096);
    uint64_t rounds = anvil_sim_adversary() ? 1000 : 100;

    for (uint64_t round = 1; round <= rounds && !early; round++) {
        cells[0] = round;
        PUT(&queue, COPY(&cells[1], &cells[0], 8));
        bare_submit(&queue);
        AWAIT(*read == queue.cursor);
        bare_nap(300);
        early += cells[1] != round;
        AWAIT(cells[1] == round);
    }
    cr_assert_eq(early > 0, anvil_sim_adversary() != 0);
}
