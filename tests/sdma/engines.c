/* Which GPU and engine a channel gets, on every kind of machine. */
#include "support/node.h"

#include <hip/hip_runtime_api.h>

#include <stdlib.h>

TestSuite(engines, .fini = close_node, .timeout = 120);

static const struct anvil_options impatient = {sizeof impatient, .timeout_ns = 1000 * MILLISECOND};

static struct anvil_sim_queue newest_queue(void)
{
    static struct anvil_sim_queue queues[256];
    size_t count = anvil_sim_queues(queues, 256);

    cr_assert(count > 0 && count <= 256);
    return queues[count - 1];
}

/* Connects, checks what the channel says against what the driver saw, and copies. */
static struct anvil_channel_info try_pair(int local, int peer)
{
    struct anvil_channel *channel = open_channel(local, peer, NULL);
    struct anvil_channel_info info = info_of(channel);
    struct anvil_sim_queue queue = newest_queue();
    unsigned char *src = new_buffer(local, 4 * KiB), *dst = new_buffer(peer, 4 * KiB);

    cr_assert_eq(queue.gpu, gpus[local]);
    cr_assert_eq(queue.engine, (uint32_t)info.engine);
    cr_assert(queue.priority == 15 && queue.percentage == 100);
    fill_buffer(src, 4 * KiB, 1);
    assert_ok(anvil_copy(channel, dst, src, 4 * KiB, NULL));
    finish(channel);
    assert_pattern(dst, 4 * KiB, 1);
    return info;
}

/* With the nodes in OAM order, the driver's table gives these engines from GPU 2. */
static void assert_oam_engines(enum anvil_engine_reason reason)
{
    const int from_two[] = {10, 2, -1, 12, 14, 6, 4, 8};

    open_node(NULL);
    for (int peer = 0; peer < 8; peer++) {
        struct anvil_channel_info info = try_pair(2, peer);

        if (peer == 2) {
            cr_assert(info.engine < 2 && info.reason == ANVIL_ENGINE_GENERAL);
        } else {
            cr_assert_eq(info.engine, from_two[peer]);
            cr_assert_eq(info.reason, reason);
        }
    }
}

Test(engines, follow_the_mask_and_need_no_oam_id)
{
    simulate("mi300x", "oam 0 1 2 3 4 5 6 7; xgmi_physical_id no");
    assert_oam_engines(ANVIL_ENGINE_RECOMMENDED);
}

Test(engines, follow_the_oam_table_without_a_mask)
{
    simulate("mi300x-no-masks", "oam 0 1 2 3 4 5 6 7");
    assert_oam_engines(ANVIL_ENGINE_OAM_TABLE);
}

static void assert_an_engine_a_peer(enum anvil_engine_reason reason)
{
    unsigned used = 0;

    open_node(NULL);
    for (int peer = 1; peer < 8; peer++) {
        struct anvil_channel_info info = try_pair(0, peer);

        cr_assert_eq(info.reason, reason);
        cr_assert(info.engine >= 2 && !(used >> info.engine & 1), "engine %d", info.engine);
        used |= 1u << info.engine;
    }
}

Test(engines, are_the_least_loaded_without_mask_or_oam_id)
{
    simulate("mi300x-no-masks", "xgmi_physical_id no");
    assert_an_engine_a_peer(ANVIL_ENGINE_LEAST_LOADED);
}

Test(engines, differ_by_peer_under_a_wide_mask)
{
    simulate("mi300x-vm", NULL);
    assert_an_engine_a_peer(ANVIL_ENGINE_RECOMMENDED);
}

Test(engines, are_read_from_the_doorbell_on_an_old_driver)
{
    simulate("mi300x-old-driver", NULL);
    assert_an_engine_a_peer(ANVIL_ENGINE_DRIVER);
    cr_assert_lt(try_pair(0, HOST).engine, 2);
}

Test(engines, share_a_mask_among_channels)
{
    struct anvil_channel *channels[4];
    int on_two = 0;

    simulate("mi300x", "mask 0xc");
    open_node(NULL);
    assert_ok(anvil_connect(context, gpus[0], gpus[1], NULL, 4, channels));
    for (int i = 0; i < 4; i++) {
        cr_assert_eq(info_of(channels[i]).engine / 2, 1);
        on_two += info_of(channels[i]).engine == 2;
    }
    cr_assert_eq(on_two, 2);
}

Test(engines, of_partitions_stay_distinct_and_in_range)
{
    simulate("mi300x-cpx", "gpus 2; hive_size 2; mask none");
    open_node(NULL);
    cr_assert_eq(gpu_count, 16);
    for (int peer = 1; peer < 10; peer++) {
        cr_assert_neq(gpus[peer], gpus[peer - 1]);
        cr_assert_lt(try_pair(peer, 0).engine, 2);
    }
}

Test(engines, of_partitions_are_read_from_the_doorbell)
{
    simulate("mi300x-cpx", "gpus 2; hive_size 2; kfd_version 1.16");
    open_node(NULL);
    cr_assert_lt(try_pair(5, 3).engine, 2);
    cr_assert_lt(try_pair(5, 9).engine, 2);
}

static void assert_mi210_spares_engine_zero(void)
{
    open_node(NULL);
    cr_assert_geq(try_pair(0, 1).engine, 2, "xGMI");
    cr_assert_neq(try_pair(0, 4).engine, 0, "PCIe");
    cr_assert_neq(try_pair(0, HOST).engine, 0);
}

Test(engines, of_mi210_spare_engine_zero)
{
    simulate("mi210", NULL);
    assert_mi210_spares_engine_zero();
}

Test(engines, of_mi210_spare_engine_zero_on_an_old_driver)
{
    simulate("mi210", "kfd_version 1.16");
    assert_mi210_spares_engine_zero();
}

static void count_warning(void *warnings, enum anvil_log_level level, const char *message)
{
    *(int *)warnings += level == ANVIL_LOG_WARNING && strstr(message, "engine 3 ");
}

Test(engines, that_are_dead_are_passed_over_once)
{
    static int warnings;
    struct anvil_options logging = {sizeof logging, .log = count_warning, .log_user = &warnings};

    simulate("mi308x", "mask 0x8; dead_engines 0x8");
    open_node(&logging);
    for (int peer = 1; peer < 3; peer++) {
        struct anvil_channel_info info = try_pair(0, peer);

        cr_assert(info.engine != 3 && info.reason == ANVIL_ENGINE_NEXT_BEST);
    }
    cr_assert_eq(warnings, 1);
}

Test(engines, that_are_all_frozen_fail_by_the_deadline_and_may_return)
{
    struct anvil_channel *channel;

    simulate(NULL, NULL);
    open_node(&impatient);
    cr_assert_eq(anvil_sim_freeze(gpus[0], ANVIL_SIM_ALL_ENGINES), 0);
    assert_error(anvil_connect(context, gpus[0], gpus[1], NULL, 1, &channel), ETIMEDOUT,
                 "did not run a fence");
    cr_assert_eq(sim_counters().live_queues, 0);
    cr_assert_eq(anvil_sim_thaw(gpus[0], ANVIL_SIM_ALL_ENGINES), 0);
    try_pair(0, 1);
}

static void assert_exhaustion_is_harmless(void)
{
    struct anvil_channel *most[12], *more[4];

    open_node(NULL);
    assert_ok(anvil_connect(context, gpus[0], gpus[1], NULL, 12, most));

    /* Two engines give seven queues each, so the third of these four cannot be had. */
    struct anvil_sim_counters before = sim_counters();
    assert_error(anvil_connect(context, gpus[0], gpus[1], NULL, 4, more), ENOSPC, "no free SDMA");
    cr_assert_null(more[0]);
    cr_assert_eq(sim_counters().live_queues, before.live_queues);
    cr_assert_eq(sim_counters().live_buffers, before.live_buffers);

    assert_ok(anvil_disconnect(most[0]));
    assert_ok(anvil_disconnect(most[1]));
    assert_ok(anvil_connect(context, gpus[0], gpus[1], NULL, 4, more));
}

Test(engines, run_out_harmlessly_and_leave_hip_a_slot)
{
    simulate("mi300x-cpx", "gpus 1; hive_size 1");
    assert_exhaustion_is_harmless();
}

Test(engines, run_out_harmlessly_on_an_old_driver)
{
    simulate("mi300x-cpx", "gpus 1; hive_size 1; kfd_version 1.16");
    assert_exhaustion_is_harmless();
}

static void count_warnings(void *warnings, enum anvil_log_level level, const char *message)
{
    *(int *)warnings += level == ANVIL_LOG_WARNING && strstr(message, "may be slower");
}

Test(engines, that_refuse_a_queue_pass_the_channel_on)
{
    static int warnings;
    struct anvil_options options = {sizeof options, .log = count_warnings, .log_user = &warnings};
    struct anvil_channel *channels[4];

    simulate(NULL, NULL);
    open_node(&options);
    anvil_sim_fail_call(ANVIL_SIM_CREATE_QUEUE, 3, ENOMEM);
    assert_ok(anvil_connect(context, gpus[0], gpus[1], NULL, 4, channels));
    cr_assert_eq(info_of(channels[2]).reason, ANVIL_ENGINE_NEXT_BEST);
    cr_assert_eq(info_of(channels[3]).engine, info_of(channels[0]).engine);
    cr_assert_eq(warnings, 1);
}

Test(engines, take_under_512_KiB_a_channel_and_give_it_back)
{
    simulate(NULL, NULL);
    open_node(NULL);
    open_channel(0, 1, NULL);

    uint64_t before = sim_counters().live_bytes;
    struct anvil_channel *channel = open_channel(0, 1, NULL);
    cr_assert_leq(sim_counters().live_bytes - before, 500 * KiB);
    assert_ok(anvil_disconnect(channel));
    cr_assert_eq(sim_counters().live_bytes, before);
}

/* `nodes` are the places in KFD's order of the GPUs that HIP should show. */
static void assert_visible(const char *variable, const char *value, const int *nodes, int count)
{
    uint32_t all[MAX_TEST_GPUS];
    int device;

    setenv(variable, value, 1);
    anvil_sim_gpus(all, MAX_TEST_GPUS);
    open_node(NULL);
    cr_assert_eq(gpu_count, count);
    for (int i = 0; i < count; i++) {
        cr_assert_eq(gpus[i], all[nodes[i]]);
        assert_ok(anvil_gpu_to_hip(context, gpus[i], &device));
        cr_assert_eq(device, i);
    }
    assert_error(anvil_gpu_to_hip(context, all[0], &device), ENODEV, "VISIBLE_DEVICES");
    try_pair(0, count - 1);
}

Test(engines, are_on_the_right_gpu_under_hip_visible_devices)
{
    simulate(NULL, NULL);
    assert_visible("HIP_VISIBLE_DEVICES", "3,1", (int[]){3, 1}, 2);
}

Test(engines, are_on_the_right_gpu_under_both_variables)
{
    simulate(NULL, NULL);
    setenv("ROCR_VISIBLE_DEVICES", "7,2,5", 1);
    assert_visible("HIP_VISIBLE_DEVICES", "2,0", (int[]){5, 7}, 2);
}

Test(engines, are_on_the_right_gpu_across_pci_domains)
{
    simulate(NULL, "pci 0000:05:00.0 0001:05:00.0 0002:05:00.0");
    assert_visible("ROCR_VISIBLE_DEVICES", "2,1", (int[]){2, 1}, 2);
}

Test(engines, are_on_the_right_partition)
{
    simulate("mi300x-cpx", "gpus 2; hive_size 2");
    assert_visible("HIP_VISIBLE_DEVICES", "6,3,11", (int[]){6, 3, 11}, 3);
}

Test(engines, serve_a_program_that_started_hip_first)
{
    int device;

    simulate(NULL, NULL);
    cr_assert_eq(hipSetDevice(1), hipSuccess);
    cr_assert_eq(hipDeviceEnablePeerAccess(0, 0), hipSuccess);
    open_node(NULL);
    try_pair(1, 0);

    /* Neither HIP's current device nor its pending error is disturbed. */
    cr_assert_eq(hipSetDevice(3), hipSuccess);
    cr_assert_eq(hipSetDevice(99), hipErrorInvalidDevice);
    open_channel(1, 0, NULL);
    new_counters(1, 1);
    cr_assert_eq(hipGetLastError(), hipErrorInvalidDevice);
    cr_assert(hipGetDevice(&device) == hipSuccess && device == 3);
}

Test(engines, leave_hip_working_and_can_be_opened_again)
{
    unsigned char sent[256], back[256];

    simulate(NULL, NULL);
    for (uint64_t round = 0; round < 2; round++) {
        open_node(NULL);
        try_pair(0, 1);

        unsigned char *buffer = new_buffer(0, sizeof sent);
        assert_ok(anvil_close(context));
        context = NULL;
        make_pattern(sent, sizeof sent, round);
        cr_assert_eq(hipMemcpy(buffer, sent, sizeof sent, hipMemcpyHostToDevice), hipSuccess);
        cr_assert_eq(hipMemcpy(back, buffer, sizeof back, hipMemcpyDeviceToHost), hipSuccess);
        cr_assert_arr_eq(back, sent, sizeof sent);
    }
}

Test(engines, a_channel_keeps_off_the_engines_that_it_must_avoid)
{
    struct anvil_channel_options options = {.size = sizeof options};
    struct anvil_channel *channel;

    simulate("mi300x-cpx", "gpus 1");
    open_node(NULL);
    for (int engine = 0; engine < 2; engine++) {
        options.avoid_engines = 1U << !engine;
        cr_assert_eq(info_of(open_channel(0, 1, &options)).engine, engine);
    }
    options.avoid_engines = 0x3;
    assert_error(anvil_connect(context, gpus[0], gpus[1], &options, 1, &channel), ENOSPC,
                 "outside avoid_engines");
}

Test(engines, to_the_host_are_one_for_each_direction)
{
    struct anvil_channel_options get = {sizeof get, .direction = ANVIL_GET};
    struct anvil_channel_options put = {sizeof put, .direction = ANVIL_PUT};

    simulate("mi300x", NULL);
    open_node(NULL);
    cr_assert_eq(info_of(open_channel(0, HOST, &get)).engine, 1);
    cr_assert_eq(info_of(open_channel(0, HOST, &put)).engine, 0);
}
