/* Streams that are misused, or whose work can never land. */
#include "fixture.h"

#include <stdlib.h>

#define BYTES (4 * KiB)

TestSuite(stream_errors, .fini = close_streams, .timeout = 120);

static void close_with_work_lost(void)
{
    cr_assert_lt(anvil_close(context), 0);
    context = NULL;
}

Test(stream_errors, a_refused_call_leaves_the_stream_the_channel_and_hips_state_alone)
{
    struct anvil_channel_options options = {sizeof options, 4 * KiB, .single_producer = true};
    struct anvil_range scattered[100];
    hipGraph_t graph;
    int rc, device;

    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 0, &options);
    unsigned char *src = new_buffer(0, BYTES), *dst = new_buffer(0, BYTES);
    struct anvil_plan *plan = new_copy_plan(channel, dst, src, BYTES);
    hipStream_t stream = new_stream(0);

    for (size_t i = 0; i < 100; i++)
        scattered[i] = (struct anvil_range){dst + 8 * i, src + 16 * i, 1 + i * i / 13 % 7};
    assert_error(anvil_stream_copy_list(channel, scattered, 100, stream), E2BIG, "ring_bytes");
    assert_error(anvil_stream_copy(channel, src + 1, src, 2, stream), EINVAL, "overlap");
    assert_error(anvil_stream_copy(NULL, dst, src, 2, stream), EINVAL, "NULL");
    assert_error(anvil_stream_copy_pages(channel, NULL, stream), EINVAL, "NULL");
    assert_error(anvil_stream_submit(NULL, stream), EINVAL, "NULL");
    assert_error(anvil_stream_launch(new_plan(), stream), EINVAL, "not finished");
    assert_error(anvil_stream_launch(plan, (hipStream_t)&graph), EINVAL, "not a HIP stream");
    assert_error(anvil_stream_join(plan, stream), EINVAL, "not last started");
    begin_capture(stream);
    assert_error(anvil_stream_launch(plan, stream), EINVAL, "single_producer");
    assert_hip(hipStreamEndCapture(stream, &graph));
    assert_hip(hipGraphDestroy(graph));
    cr_assert_eq(info_of(channel).doorbells, 0);

    uint64_t *flag = hold_stream(stream);
    kernel_fill(src, 4, BYTES, stream);
    for (int launches = 0; !(rc = anvil_stream_launch(plan, stream));)
        cr_assert_lt(++launches, 100);
    assert_error(rc, EAGAIN, "single_producer");
    set_flag(flag, 1);
    assert_ok(anvil_stream_synchronize(context, stream));

    assert_hip(hipSetDevice(gpu_count - 1));
    cr_assert_eq(hipSetDevice(-1), hipErrorInvalidDevice);
    assert_ok(anvil_stream_launch(plan, stream));
    assert_ok(anvil_stream_synchronize(context, stream));
    cr_assert_eq(hipGetLastError(), hipErrorInvalidDevice);
    assert_hip(hipGetDevice(&device));
    cr_assert_eq(device, gpu_count - 1);
    assert_bytes(dst, 4, BYTES);
}

static void note_error(void *seen)
{
    *(_Atomic int *)seen = anvil_stream_error(context);
}

static void lose_a_peer(bool in_graph)
{
    struct rank ranks[2];
    _Atomic int seen_by_stream = 0;

    open_impatient_node();
    open_ranks(ranks, BYTES);
    set_bytes(ranks[0].outbox, 1, BYTES);
    set_bytes(ranks[1].inbox, 0, BYTES);
    hipStream_t stream = new_stream(0);
    hipGraphExec_t graph = in_graph ? capture_plan(ranks[0].plan, stream) : NULL;
    uint64_t *flag = hold_stream(stream);

    for (int i = 0; i < 3; i++) {
        if (in_graph)
            assert_hip(hipGraphLaunch(graph, stream));
        else
            assert_ok(anvil_stream_launch(ranks[0].plan, stream));
        if (i == 0)
            assert_hip(hipLaunchHostFunc(stream, note_error, &seen_by_stream));
    }
    set_flag(flag, 1);
    assert_error(anvil_stream_synchronize(context, stream), ETIMEDOUT, "POLL until");
    cr_assert_eq(seen_by_stream, -ETIMEDOUT);
    assert_error(anvil_plan_wait(ranks[0].plan, 1, PATIENCE), EIO, "timed out");
    assert_error(anvil_stream_launch(ranks[0].plan, stream), EIO, "timed out");

    /* The peer comes too late, and the stopped engine must not write into its buffer now. */
    assert_ok(anvil_plan_launch(ranks[1].plan, NULL));
    assert_ok(anvil_counter_wait(context, ranks[0].credit, 2, PATIENCE));
    assert_error(anvil_plan_wait(ranks[1].plan, 1, A_WHILE), ETIMEDOUT, "POLL until");
    assert_bytes(ranks[1].inbox, 0, BYTES);
    close_with_work_lost();
}

Test(stream_errors, a_peer_that_never_comes_ends_in_an_error)
{
    lose_a_peer(false);
}

Test(stream_errors, a_peer_that_never_comes_ends_a_graph_in_an_error)
{
    lose_a_peer(true);
}

/* Each rank's second stream is stuck behind its first, which waits for the other's second. */
Test(stream_errors, opposite_orders_on_one_hardware_queue_end_in_an_error_that_says_so)
{
    struct rank exchanges[2][2];
    hipStream_t streams[2][2]; /* by turn, then by rank */

    setenv("GPU_MAX_HW_QUEUES", "1", 1);
    open_impatient_node();
    for (int i = 0; i < 2; i++) {
        open_ranks(exchanges[i], BYTES);
        for (int rank = 0; rank < 2; rank++)
            streams[i][rank] = new_stream(rank);
    }
    uint64_t *flags[] = {hold_stream(streams[0][0]), hold_stream(streams[0][1])};

    for (int turn = 0; turn < 2; turn++)
        for (int rank = 0; rank < 2; rank++)
            assert_ok(anvil_stream_launch(exchanges[turn ^ rank][rank].plan, streams[turn][rank]));
    for (int rank = 0; rank < 2; rank++)
        set_flag(flags[rank], 1);
    for (int rank = 0; rank < 2; rank++)
        assert_error(anvil_stream_synchronize(context, streams[1][rank]), ETIMEDOUT,
                     "GPU_MAX_HW_QUEUES");
    close_with_work_lost();
}

Test(stream_errors, slow_earlier_work_is_no_timeout_but_a_destroyed_plan_is_an_error)
{
    open_impatient_node();
    unsigned char *src = new_buffer(0, BYTES), *dst = new_buffer(0, BYTES);
    struct anvil_plan *plan = new_copy_plan(open_channel(0, 0, NULL), dst, src, BYTES);
    hipStream_t stream = new_stream(0);
    uint64_t *flag = hold_stream(stream);

    kernel_fill(src, 1, BYTES, stream);
    assert_ok(anvil_stream_launch(plan, stream));
    assert_error(anvil_plan_wait(plan, 1, 700 * MILLISECOND), ETIMEDOUT, "timed out");
    set_flag(flag, 1);
    assert_ok(anvil_stream_synchronize(context, stream));
    assert_bytes(dst, 1, BYTES);

    hipGraphExec_t graph = capture_plan(plan, stream);
    assert_ok(anvil_plan_destroy(plan));
    assert_hip(hipGraphLaunch(graph, stream));
    assert_error(anvil_stream_synchronize(context, stream), EIO, "must outlive");
}
