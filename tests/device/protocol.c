/* Waves that share rings, and the harness's power to tell a wrong protocol from a right one. */
#include "baselines.h"
#include "stress.h"

#include "rig.h"

enum {
    PIECE = 64
};

TestSuite(protocol, .fini = close_rig, .timeout = 240);

static void stress_kernel(const void *stress)
{
    stress_thread(stress, lockstep_thread());
}

static void run_stress(unsigned waves, unsigned rounds, uint32_t seed)
{
    struct stress stress = {fed,      (uint32_t *)src, (uint32_t *)dst, counters,
                            statuses, waves * 64,      rounds,          seed};
    struct lockstep_launch launch = {stress_kernel, &stress, .block_threads = stress.threads,
                                     .seed = seed};

    memset(dst, 0, MiB);
    memset(counters, 0, (RIG_THREADS + 1) * sizeof *counters);
    cr_assert_eq(run_watched(launch), LOCKSTEP_DONE, "seed %u: %s", seed, broken_rule);
    cr_assert_eq(stress_count_wrong(&stress), 0, "seed %u", seed);
}

Test(protocol, every_call_from_divergent_lanes_on_small_rings_across_a_32_bit_cursor)
{
    open_rig("first_cursor 0xffffe000", PATIENCE, STRESS_CHANNELS, SMALL_RING);
    for (uint32_t seed = 1; seed <= 3; seed++)
        run_stress(2 * seed, 6, seed);
    for (unsigned i = 0; i < STRESS_CHANNELS; i++) {
        cr_assert_gt(info_of(channels[i]).submitted_bytes, 0x2000 + SMALL_RING);
        drain(i);
    }
}

static size_t piece_of_thread(unsigned round)
{
    return ((size_t)round * RIG_THREADS + lockstep_thread()) * PIECE;
}

/* Each thread copies a piece in each of `*rounds`. */
static void copy_pieces(const void *rounds)
{
    int status = 0;

    for (unsigned round = 0; round < *(const unsigned *)rounds && !status; round++)
        status = anvil_device_copy(fed[0], dst + piece_of_thread(round),
                                   src + piece_of_thread(round), PIECE);
    statuses[lockstep_thread()] = status;
}

Test(protocol, sixteen_waves_share_one_ring_and_fewer_doorbells)
{
    const unsigned rounds = 4;

    open_rig(NULL, PATIENCE, 1, 16 * KiB);
    uint64_t before = sim_counters().by_kind[ANVIL_SIM_COPY];
    cr_assert_eq(
        run_watched((struct lockstep_launch){copy_pieces, &rounds, .block_threads = RIG_THREADS}),
        LOCKSTEP_DONE, "%s", broken_rule);
    assert_statuses(RIG_THREADS, 0);
    drain(0);
    assert_holds(dst, src, rounds * RIG_THREADS * PIECE);
    cr_assert_eq(sim_counters().by_kind[ANVIL_SIM_COPY] - before, rounds * RIG_THREADS);
    cr_assert_lt(doorbells_rung, rounds * RIG_THREADS / 64);
}

/* One lane of each wave posts many times, while the first wave's packet is half written. */
static void post_behind_a_stalled_wave(const void *calls)
{
    if (lockstep_thread() % 64 == 0)
        copy_pieces(calls);
}

Test(protocol, no_wave_rings_over_a_packet_that_another_has_half_written)
{
    const unsigned calls = 16, waves = 8;

    open_rig(NULL, PATIENCE, 1, DEFAULT_RING);
    cr_assert_eq(run_watched((struct lockstep_launch){post_behind_a_stalled_wave, &calls,
                                                      .block_threads = waves * 64,
                                                      .stall_first_packet = true}),
                 LOCKSTEP_DONE, "%s", broken_rule);
    /* Most calls have left a note and gone on, so the publisher rings in the midst of them too. */
    cr_assert_lt(doorbells_rung, calls * waves / 2);
    drain(0);
    for (size_t piece = 0; piece < calls * RIG_THREADS; piece += 64)
        if (piece % RIG_THREADS < waves * 64)
            assert_holds(dst + piece * PIECE, src + piece * PIECE, PIECE);
}

/* Holds the first span for as long as others keep claiming. */
static void hold_up_the_ring(void)
{
    struct anvil_producer producer = anvil_producer_of(fed[0]);
    uint64_t last = 0;

    anvil_claim(&producer, ANVIL_UNIT_BYTES);
    for (unsigned still = 0; still < 300; anvil_gpu_pause(0)) {
        uint64_t claims = anvil_gpu_load(&fed[0]->claims);

        still = claims == last ? still + 1 : 0;
        last = claims;
    }

    uint64_t start = anvil_claims_cursor(producer.claims);
    baseline_store_copy(&producer.queue, start, dst, src, PIECE);
    anvil_publish_alone(&producer, start, start + ANVIL_UNIT_BYTES, false);
}

/* Two waves wait to publish after the first, and the last keeps leaving notes behind them. */
static void post_more_than_can_be_counted(const void *unused)
{
    const unsigned wave = lockstep_thread() / 64;
    const unsigned calls[] = {0, 1, 1, 1 << ANVIL_SPAN_COUNT_BITS};
    int status = 0;

    (void)unused;
    if (lockstep_thread() % 64)
        return;
    if (!wave)
        hold_up_the_ring();
    while (wave && anvil_claims_spans(anvil_gpu_load(&fed[0]->claims)) < wave)
        anvil_gpu_pause(0);
    for (unsigned call = 0; call < calls[wave] && !status; call++)
        status = anvil_device_signal(fed[0], counters, 1);
    statuses[wave] = status;
}

Test(protocol, the_count_of_unpublished_spans_never_runs_into_the_cursor)
{
    open_rig(NULL, PATIENCE, 1, 4 * MiB);
    run(post_more_than_can_be_counted, 4 * 64);
    assert_statuses(4, 0);
    drain(0);
    cr_assert_eq(counters[0], (1 << ANVIL_SPAN_COUNT_BITS) + 2);
}

static void commit_per_lane(const void *unused)
{
    (void)unused;
    baseline_per_lane(fed[0], dst + piece_of_thread(0), src + piece_of_thread(0), PIECE);
}

Test(protocol, the_harness_finds_that_a_commit_per_lane_deadlocks)
{
    open_rig(NULL, PATIENCE, 1, DEFAULT_RING);
    run(commit_per_lane, 1);
    cr_assert_eq(run_watched((struct lockstep_launch){commit_per_lane, .block_threads = 2}),
                 LOCKSTEP_DEADLOCK);
}

/* Waves write their packets and ring at once, with no regard for those ahead of them. */
static void ring_early(const void *unused)
{
    struct anvil_producer producer = anvil_producer_of(fed[0]);

    (void)unused;
    if (lockstep_thread() % 64)
        return;

    anvil_claim(&producer, ANVIL_UNIT_BYTES);

    uint64_t start = anvil_claims_cursor(producer.claims);
    baseline_store_copy(&producer.queue, start, dst, src, PIECE);
    anvil_order_packets_before_write_cursor();
    anvil_ring_doorbell(&producer.queue, start + ANVIL_UNIT_BYTES);
}

Test(protocol, the_harness_finds_an_early_doorbell)
{
    open_rig(NULL, PATIENCE, 1, DEFAULT_RING);
    cr_assert_eq(run_watched((struct lockstep_launch){ring_early, .block_threads = 256,
                                                      .stall_first_packet = true}),
                 LOCKSTEP_STOPPED);
    cr_assert_str_eq(broken_rule, "the write cursor passed an unfinished packet");
    assert_error(anvil_disconnect(channels[0]), EIO, "in the middle of a call");
    channels[0] = NULL;
}

static void assert_fault_is_found(enum lockstep_fault fault)
{
    const unsigned rounds = 8;

    open_rig(NULL, PATIENCE, 1, DEFAULT_RING);
    cr_assert_eq(run_watched((struct lockstep_launch){copy_pieces, &rounds, .block_threads = 512,
                                                      .fault = fault}),
                 LOCKSTEP_STOPPED);
}

Test(protocol, the_harness_finds_a_missing_wait_before_the_engine_is_told)
{
    assert_fault_is_found(LOCKSTEP_SKIP_SYSTEM_ORDER);
}

Test(protocol, the_harness_finds_a_missing_wait_before_another_wave_is_told)
{
    assert_fault_is_found(LOCKSTEP_SKIP_GPU_ORDER);
}
