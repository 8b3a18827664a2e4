/* Bad arguments, engines and waves that stop, and the host's side of a kernel-fed channel. */
#include "rig.h"

#define THREAD  lockstep_thread()
#define SHORTLY (200 * MILLISECOND)

TestSuite(failures, .fini = close_rig, .timeout = 240);

static const struct anvil_channel_options kernel_fed = {sizeof kernel_fed, .kernel_fed = true};

static void assert_disconnect_fails(int code, const char *words)
{
    struct anvil_channel *channel = channels[0];

    channels[0] = NULL;
    assert_error(anvil_disconnect(channel), code, words);
}

static void pass_bad_arguments(const void *unused)
{
    const unsigned t = THREAD;
    unsigned char *to = t == 1 ? NULL : t == 2 ? src + 1 : dst + t * KiB;
    uint64_t *counter = t == 3 ? NULL : t == 4 ? (uint64_t *)((char *)counters + 4) : counters;

    (void)unused;
    statuses[t] = anvil_device_copy_signal(t == 0 ? NULL : fed[0], to, t == 5 ? NULL : src,
                                           t == 6 ? SIZE_MAX : KiB, counter, 1);
    if (t == 7) {
        const struct anvil_box rows_collide = {dst, src, 8, 2, 1, 4, 8, 0, 0};

        statuses[7] = anvil_device_copy_box(fed[0], &rows_collide);
        statuses[8] = anvil_device_wait(NULL, 1, 0);
        statuses[9] = anvil_device_quiet(NULL, 0);
    }
}

Test(failures, a_lane_with_bad_arguments_queues_nothing_and_harms_no_other)
{
    static const unsigned char untouched[7 * KiB];

    open_rig(NULL, PATIENCE, 1, DEFAULT_RING);
    run(pass_bad_arguments, 8);
    assert_statuses(10, -EINVAL);
    drain(0);
    assert_holds(dst, untouched, sizeof untouched);
    assert_holds(dst + 7 * KiB, src, KiB);
    assert_pattern(src, MiB, 1);
    cr_assert_eq(counters[0], 1);
}

static void signal_until_refused(const void *unused)
{
    (void)unused;
    while (!(statuses[THREAD] = anvil_device_signal(fed[0], &counters[THREAD], 1)))
        ;
}

static unsigned count_statuses(unsigned threads, int status)
{
    unsigned count = 0;

    for (unsigned thread = 0; thread < threads; thread++)
        count += statuses[thread] == status;
    return count;
}

Test(failures, a_ring_that_stays_full_fails_the_channel_and_the_host_learns_why)
{
    open_rig(NULL, SHORTLY, 1, SMALL_RING);
    int engine = info_of(channels[0]).engine;
    cr_assert_eq(anvil_sim_freeze(gpus[0], engine), 0);
    run(signal_until_refused, 256);
    cr_assert_eq(count_statuses(256, -ETIMEDOUT), 64, "the first wave to give up names the cause");
    cr_assert_eq(count_statuses(256, -EIO), 192);
    cr_assert_eq(info_of(channels[0]).error, -ETIMEDOUT);

    cr_assert_eq(anvil_sim_thaw(gpus[0], engine), 0);
    run(signal_until_refused, 64);
    assert_statuses(64, -EIO);
    cr_assert_eq(doorbells_rung, 0);
    assert_disconnect_fails(EIO, "a kernel timed out waiting for room in the ring");
}

static void post_behind_a_dead_wave(const void *unused)
{
    struct anvil_producer dead = anvil_producer_of(fed[0]);

    (void)unused;
    anvil_claim(&dead, ANVIL_UNIT_BYTES);
    statuses[0] = anvil_device_signal(fed[0], counters, 1);
    statuses[1] = anvil_device_quiet(fed[0], PATIENCE);
}

Test(failures, a_wave_that_dies_in_a_call_fails_the_channel)
{
    open_rig(NULL, SHORTLY, 1, DEFAULT_RING);
    run(post_behind_a_dead_wave, 1);
    cr_assert_eq(statuses[0], -ETIMEDOUT);
    cr_assert_eq(statuses[1], -EIO);
    assert_disconnect_fails(EIO, "never finished its call");
    cr_assert_eq(counters[0], 0);
}

static void fail_while_a_wave_awaits_its_turn(const void *unused)
{
    struct anvil_producer dead = anvil_producer_of(fed[0]);

    (void)unused;
    if (THREAD == 0) {
        anvil_claim(&dead, ANVIL_UNIT_BYTES);
        statuses[0] = anvil_device_signal(fed[0], counters, 1);
    } else if (THREAD == 64) {
        while (anvil_claims_spans(anvil_gpu_load(&fed[0]->claims)) < 2)
            anvil_gpu_pause(0);
        anvil_give_up(&dead, 0, ANVIL_CAUSE_NO_ROOM);
    }
}

Test(failures, a_wave_stops_waiting_for_its_turn_once_the_channel_has_failed)
{
    open_rig(NULL, UINT64_MAX, 1, DEFAULT_RING);
    run(fail_while_a_wave_awaits_its_turn, 65);
    cr_assert_eq(statuses[0], -EIO);
}

static void wait_in_vain(const void *unused)
{
    (void)unused;
    anvil_device_signal(fed[0], counters, 1);
    statuses[0] = anvil_device_wait(counters, 1, 0);
    statuses[1] = anvil_device_wait(counters, 1, MILLISECOND);
    statuses[2] = anvil_device_quiet(fed[0], MILLISECOND);
}

Test(failures, a_wait_that_times_out_cancels_nothing)
{
    /* Beyond 2^31, a stale fence would look new to a comparison of 32 bits. */
    open_rig("first_cursor 0x1c0000000", PATIENCE, 1, DEFAULT_RING);
    int engine = info_of(channels[0]).engine;
    cr_assert_eq(anvil_sim_freeze(gpus[0], engine), 0);
    run(wait_in_vain, 1);
    assert_statuses(3, -ETIMEDOUT);
    cr_assert_eq(anvil_sim_thaw(gpus[0], engine), 0);
    drain(0);
    cr_assert_eq(counters[0], 1);
}

Test(failures, a_channel_is_fed_by_kernels_or_by_the_host)
{
    struct anvil_device_channel *device;

    open_rig(NULL, PATIENCE, 1, DEFAULT_RING);
    assert_error(anvil_copy(channels[0], dst, src, 1, NULL), EINVAL, "fed by kernels");
    assert_error(anvil_device_channel_of(open_channel(0, 1, NULL), &device), EINVAL, "kernel_fed");
    cr_assert_null(device);
    assert_error(anvil_device_channel_of(NULL, &device), EINVAL, "NULL");
    assert_error(anvil_device_channel_of(channels[0], NULL), EINVAL, "NULL");
}

Test(failures, a_link_that_would_lose_signals_is_refused)
{
    struct anvil_channel_options promise = kernel_fed;
    struct anvil_channel *channel;

    promise.no_host_counters = true;
    simulate(NULL, "pcie_atomics no");
    open_node(NULL);
    assert_error(anvil_connect(context, gpus[0], ANVIL_HOST, &promise, 1, &channel), ENOTSUP,
                 "feed it from the host");
    for (unsigned peer = 0; peer < 2; peer++) {
        assert_error(anvil_connect(context, gpus[0], gpus[peer], &kernel_fed, 1, &channel), ENOTSUP,
                     "no_host_counters");
        assert_ok(anvil_connect(context, gpus[0], gpus[peer], &promise, 1, &channel));
    }
}

Test(failures, connecting_leaks_nothing_whichever_allocation_fails)
{
    open_rig(NULL, PATIENCE, 1, DEFAULT_RING);
    drain(0);

    struct anvil_sim_counters before = sim_counters();
    bool failed = true;
    for (unsigned nth = 1; failed; nth++) {
        anvil_sim_fail_call(ANVIL_SIM_ALLOC_MEMORY, nth, ENOMEM);
        int rc = anvil_connect(context, gpus[0], gpus[1], &kernel_fed, 1, channels);
        failed = !anvil_sim_failure_pending();
        anvil_sim_fail_call(ANVIL_SIM_ALLOC_MEMORY, 0, 0);
        if (!rc)
            drain(0);
        cr_assert_eq(sim_counters().live_queues, before.live_queues);
        cr_assert_eq(sim_counters().live_buffers, before.live_buffers, "allocation %u", nth);
    }
}
