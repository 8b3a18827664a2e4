/* GPU memory on two simulated nodes, from the host, streams, plans and kernels. */
#include "peer.h"

#include <anvil/device.h>
#include <anvil/hip.h>
#include <lockstep.h>

#include <stdlib.h>

TestSuite(gpu, .fini = part, .timeout = 600);

static uint64_t bytes_staged(void)
{
    return anvil_sim_link_bytes(gpus[0], 0) + anvil_sim_link_bytes(0, gpus[0]);
}

Test(gpu, runs_every_operation_as_memcpy_would)
{
    struct peer *peer = join_new_peer((struct setup){.gpu = true});
    unsigned char *local = new_buffer(0, PEER_BYTES);
    struct anvil_handle handle;

    assert_ok(anvil_export(context, local, PEER_BYTES, &handle));
    check_random_programs(peer, local, getenv("TEST_RAILS") ? 1 : 3);
    assert_ok(anvil_unexport(context, &handle));
}

/* $TEST_DIRECT says that the provider takes GPU memory. */
Test(gpu, exported_memory_is_staged_only_where_the_provider_cannot_take_it)
{
    struct peer *peer = join_new_peer((struct setup){.gpu = true});
    unsigned char *local = new_buffer(0, 2 * MiB);
    struct anvil_handle handle;

    assert_ok(anvil_export(context, local, 2 * MiB, &handle));
    fill_buffer(local, MiB, 1);

    const uint64_t before = bytes_staged();
    assert_ok(anvil_copy(peer->channel, peer->memory, local, MiB, NULL));
    assert_ok(anvil_copy(peer->channel, local + MiB, peer->memory, MiB, NULL));
    finish(peer->channel);
    assert_pattern(local + MiB, MiB, 1);
    cr_assert_eq((bytes_staged() - before) / MiB, getenv("TEST_DIRECT") ? 0 : 2);
}

Test(gpu, a_plan_waits_for_a_flag_and_a_stream_for_a_copy)
{
    struct peer *peer = join_new_peer((struct setup){.gpu = true});
    unsigned char *local = new_buffer(0, MiB), *back = new_buffer(0, MiB);
    uint64_t *flag = new_counters(0, 1);
    struct anvil_plan *plan;
    anvil_ticket_t ticket;
    hipStream_t stream;

    assert_ok(anvil_plan_create(context, &plan));
    anvil_plan_copy(plan, peer->channel, peer->memory, local, MiB);
    anvil_plan_give(plan, peer->channel, peer->counters, 1);
    assert_ok(anvil_plan_finish(plan));
    assert_ok(anvil_plan_launch_when(plan, flag, 1, &ticket));
    assert_error(anvil_plan_wait(plan, ticket, 30 * MILLISECOND), ETIMEDOUT, "POLL");
    fill_buffer(local, MiB, 1);
    assert_ok(anvil_signal(open_channel(0, 0, NULL), flag, 1, NULL));
    assert_ok(anvil_plan_wait(plan, ticket, PATIENCE));
    cr_assert_eq(peer_look(peer)->counters[0], 1);

    cr_assert_eq(hipStreamCreate(&stream), hipSuccess);
    assert_ok(anvil_stream_copy(peer->channel, back, peer->memory, MiB, stream));
    assert_ok(anvil_stream_synchronize(context, stream));
    assert_pattern(back, MiB, 1);
    assert_ok(anvil_plan_destroy(plan));
    cr_assert_eq(hipStreamDestroy(stream), hipSuccess);
}

enum {
    THREADS = 128,
    THREAD_BYTES = 3000,
};

struct scatter {
    struct anvil_device_channel *channel;
    struct peer *peer;
    unsigned char *source;
    int *statuses;
};

static void scatter_kernel(const void *arguments)
{
    const struct scatter *scatter = arguments;
    const size_t offset = (size_t)lockstep_thread() * THREAD_BYTES;
    int rc = anvil_device_copy_signal(scatter->channel, scatter->peer->memory + offset,
                                      scatter->source + offset, THREAD_BYTES,
                                      scatter->peer->counters, 1);

    scatter->statuses[lockstep_thread()] = rc ? rc : anvil_device_quiet(scatter->channel, PATIENCE);
}

Test(gpu, kernels_copy_and_signal)
{
    const struct anvil_channel_options options = {sizeof options, 4 * KiB, .kernel_fed = true};
    struct peer *peer = join_new_peer((struct setup){.gpu = true});
    int statuses[THREADS];
    struct scatter scatter = {NULL, peer, new_buffer(0, THREADS * THREAD_BYTES), statuses};
    struct anvil_channel *channel;

    fill_buffer(scatter.source, THREADS * THREAD_BYTES, 1);
    assert_ok(anvil_net_connect(net, gpus[0], &peer->card.address, &options, 1, &channel));
    assert_ok(anvil_device_channel_of(channel, &scatter.channel));
    cr_assert_eq(lockstep_run(&(struct lockstep_launch){scatter_kernel, &scatter, 1, THREADS,
                                                        .gpu = gpus[0]}),
                 LOCKSTEP_DONE);
    for (int thread = 0; thread < THREADS; thread++)
        cr_assert_eq(statuses[thread], 0);
    cr_assert_eq(peer_look(peer)->counters[0], THREADS);
    assert_holds(scatter.source, peer->window->memory, THREADS * THREAD_BYTES);
    assert_ok(anvil_disconnect(channel));
}

Test(gpu, kernels_learn_at_once_that_the_rails_have_failed)
{
    const struct anvil_channel_options options = {sizeof options, 4 * KiB, .kernel_fed = true};
    struct peer *peer = join_new_peer((struct setup){.gpu = true});
    int statuses[THREADS];
    struct scatter scatter = {NULL, peer, new_buffer(0, THREADS * THREAD_BYTES), statuses};
    struct anvil_channel *channel;

    assert_ok(anvil_net_connect(net, gpus[0], &peer->card.address, &options, 1, &channel));
    assert_ok(anvil_device_channel_of(channel, &scatter.channel));
    peer_call(peer, withdraw_memory, NULL, 0);
    cr_assert_eq(lockstep_run(&(struct lockstep_launch){scatter_kernel, &scatter, 1, THREADS,
                                                        .gpu = gpus[0]}),
                 LOCKSTEP_DONE);
    for (int thread = 0; thread < THREADS; thread++)
        cr_assert_eq(statuses[thread], -EIO, "and not a timeout");
    assert_error(anvil_disconnect(channel), EIO, "withdrawn");
}
