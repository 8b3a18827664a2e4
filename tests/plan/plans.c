/* Plans, launched from the host. */
#include "fixture.h"

#include <pthread.h>

#define BYTES (16 * KiB + 3)

TestSuite(plan, .fini = close_node, .timeout = 120);

Test(plan, moves_nothing_until_launched_and_then_rings_each_channel_once)
{
    open_node(NULL);
    struct anvil_channel *channels[] = {open_channel(0, 1, NULL), open_channel(1, 0, NULL)};
    unsigned char *src = new_buffer(0, 2 * BYTES), *dst = new_buffer(1, 2 * BYTES);
    struct anvil_plan *plan = new_plan();

    set_bytes(dst, 0, 2 * BYTES);
    for (int i = 0; i < 2; i++)
        anvil_plan_copy(plan, channels[i], dst + i * BYTES, src + i * BYTES, BYTES);
    anvil_plan_explain(plan, "%d halves", 2);
    anvil_plan_explain(plan, ", %s", "100% direct");
    assert_ok(anvil_plan_finish(plan));
    assert_bytes(dst, 0, 2 * BYTES);

    for (uint64_t launch = 1; launch <= 3; launch++) {
        fill_buffer(src, 2 * BYTES, launch);
        launch_and_wait(plan);
        assert_pattern(dst, 2 * BYTES, launch);
        for (int i = 0; i < 2; i++)
            cr_assert_eq(info_of(channels[i]).doorbells, launch);
    }

    struct anvil_plan_info info = plan_info(plan);
    cr_assert(info.channels == 2 && info.packets == 2 && info.launched == 3 && info.landed == 3);
    cr_assert_str_eq(info.explanation, "2 halves, 100% direct");
    assert_ok(anvil_plan_destroy(plan));
}

Test(plan, may_be_empty)
{
    open_node(NULL);
    struct anvil_plan *plan = new_plan();

    assert_ok(anvil_plan_finish(plan));
    launch_and_wait(plan);
    cr_assert_eq(plan_info(plan).landed, 1);
}

Test(plan, keeps_the_barrier_with_which_a_batch_opens)
{
    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 1, NULL);
    unsigned char *a = new_buffer(0, MiB), *b = new_buffer(1, MiB), *c = new_buffer(0, MiB);
    struct anvil_plan *plan = new_plan();
    struct anvil_batch *batch;

    assert_ok(anvil_batch_create(channel, &batch));
    anvil_batch_barrier(batch);
    anvil_batch_copy(batch, c, b, MiB);
    anvil_plan_copy(plan, channel, b, a, MiB);
    anvil_plan_add(plan, batch);
    anvil_batch_destroy(batch);
    assert_ok(anvil_plan_finish(plan));
    cr_assert_eq(plan_info(plan).packets, 3);

    for (uint64_t seed = 0; seed < 8; seed++) {
        fill_buffer(a, MiB, seed);
        launch_and_wait(plan);
        assert_pattern(c, MiB, seed);
    }
}

/*
 * One channel counts the launches and snapshots the count; the other moves the snapshot down a
 * queue. Only the order of launches keeps the first from running ahead and overwriting it.
 */
Test(plan, starts_after_the_whole_of_its_last_launch)
{
    enum {
        LAUNCHES = 200
    };
    struct anvil_channel_options small = {sizeof small, .ring_bytes = 4 * KiB};

    open_node(NULL);
    struct anvil_channel *fast = open_channel(0, 1, &small), *slow = open_channel(1, 0, &small);
    uint64_t *count = new_counters(0, 1), *snapshot = new_counters(1, 1), *credit, seen[LAUNCHES];
    unsigned char *history = new_buffer(1, sizeof seen), *spare = new_buffer(1, sizeof seen);
    const size_t older = sizeof seen - sizeof *seen;
    struct anvil_plan *plan = new_plan();
    struct anvil_batch *batch;

    assert_ok(anvil_plan_credits(plan, gpus[1], 1, &credit));
    assert_ok(anvil_batch_create(fast, &batch));
    anvil_batch_signal(batch, count, 1);
    anvil_batch_copy(batch, snapshot, count, sizeof *count);
    anvil_plan_add(plan, batch);
    anvil_plan_give(plan, fast, credit, 1);
    anvil_batch_destroy(batch);

    anvil_plan_take(plan, slow, credit, 1);
    assert_ok(anvil_batch_create(slow, &batch));
    anvil_batch_copy(batch, spare, history + sizeof *seen, older);
    anvil_batch_barrier(batch);
    anvil_batch_copy(batch, history, spare, older);
    anvil_batch_copy(batch, history + older, snapshot, sizeof *snapshot);
    anvil_plan_add(plan, batch);
    anvil_batch_destroy(batch);
    assert_ok(anvil_plan_finish(plan));

    for (int i = 0; i < LAUNCHES; i++)
        assert_ok(anvil_plan_launch(plan, NULL));
    assert_ok(anvil_plan_wait(plan, LAUNCHES, PATIENCE));
    download(seen, history, sizeof seen);
    for (uint64_t i = 0; i < LAUNCHES; i++)
        cr_assert_eq(seen[i], i + 1);
}

/* The plans' own counters start just below 2^32, so this crosses the wrap too. */
Test(plan, loses_no_arrival_and_passes_no_wait_early_when_one_rank_runs_ahead)
{
    enum {
        ROUNDS = 1000
    };
    struct rank ranks[2];

    open_node(NULL);
    open_ranks(ranks, 64);
    set_bytes(ranks[0].outbox, 0xff, 64);
    for (int round = 0; round < ROUNDS; round++)
        assert_ok(anvil_plan_launch(ranks[0].plan, NULL));
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        cr_assert_lt(plan_info(ranks[0].plan).landed, round);
        set_bytes(ranks[1].inbox, 0, 64);
        fill_buffer(ranks[1].outbox, 64, round);
        launch_and_wait(ranks[1].plan);
        assert_bytes(ranks[1].inbox, 0xff, 64);
        assert_ok(anvil_plan_wait(ranks[0].plan, round, PATIENCE));
        assert_pattern(ranks[0].inbox, 64, round);
    }
    cr_assert(*ranks[0].credit == 0 && *ranks[1].credit == 0);
}

Test(plan, signals_only_when_both_channels_have_landed)
{
    open_node(NULL);
    struct anvil_channel *first = open_channel(0, 1, NULL), *second = open_channel(0, 1, NULL);
    unsigned char *src = new_buffer(0, 2 * BYTES), *dst = new_buffer(1, 2 * BYTES);
    uint64_t *stall = new_counters(HOST, 1), *signal = new_counters(1, 1), *joined;
    struct anvil_plan *plan = new_plan();
    anvil_ticket_t ticket;

    assert_ok(anvil_plan_credits(plan, gpus[0], 1, &joined));
    anvil_plan_take(plan, second, stall, 1);
    anvil_plan_copy(plan, second, dst + BYTES, src + BYTES, BYTES);
    anvil_plan_give(plan, second, joined, 1);
    anvil_plan_copy(plan, first, dst, src, BYTES);
    anvil_plan_take(plan, first, joined, 1);
    anvil_plan_give(plan, first, signal, 1);
    assert_ok(anvil_plan_finish(plan));

    fill_buffer(src, 2 * BYTES, 1);
    assert_ok(anvil_plan_launch(plan, &ticket));
    assert_error(anvil_counter_wait(context, signal, 1, A_WHILE), ETIMEDOUT, "at 0 of 1");
    assert_error(anvil_plan_wait(plan, ticket, 0), ETIMEDOUT, "not landed");
    set_flag(stall, 1);
    assert_ok(anvil_counter_wait(context, signal, 1, PATIENCE));
    assert_pattern(dst, 2 * BYTES, 1);
}

Test(plan, queued_ahead_waits_for_its_flag_and_owns_its_channels)
{
    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 1, NULL), *idle = open_channel(0, 1, NULL);
    unsigned char *src = new_buffer(0, BYTES), *dst = new_buffer(1, 2 * BYTES);
    struct anvil_plan *plan = new_copy_plan(channel, dst, src, BYTES), *other = new_plan();
    uint64_t *flag = new_counters(HOST, 1);

    anvil_plan_copy(other, idle, dst + BYTES, src, BYTES);
    anvil_plan_copy(other, channel, dst, src, BYTES);
    assert_ok(anvil_plan_finish(other));
    for (uint64_t step = 1; step <= 3; step++)
        assert_ok(anvil_plan_launch_when(plan, flag, step, NULL));

    for (uint64_t step = 1; step <= 3; step++) {
        assert_error(anvil_plan_wait(plan, step, A_WHILE), ETIMEDOUT, "timed out");
        assert_error(anvil_copy(channel, dst, src, BYTES, NULL), EBUSY, "parked");
        assert_error(anvil_plan_launch(other, NULL), EBUSY, "parked");
        fill_buffer(src, BYTES, step);
        set_flag(flag, step);
        assert_ok(anvil_plan_wait(plan, step, PATIENCE));
        assert_pattern(dst, BYTES, step);
    }
    cr_assert_eq(info_of(idle).doorbells, 0, "a refused launch reached a channel");
    launch_and_wait(other);
    assert_pattern(dst + BYTES, BYTES, 3);
}

enum {
    THREADS = 4,
    LAUNCHES_A_THREAD = 100
};

static void *launch_many(void *plan)
{
    for (int i = 0; i < LAUNCHES_A_THREAD; i++)
        if (anvil_plan_launch(plan, NULL))
            return plan;
    return NULL;
}

/* Were two launches to reach the channels in opposite orders, each would wait for the other. */
Test(plan, threads_may_launch_plans_that_share_channels)
{
    open_node(NULL);
    struct anvil_channel *channels[] = {open_channel(0, 1, NULL), open_channel(1, 0, NULL)};
    struct anvil_plan *plans[2];
    uint64_t *total = new_counters(HOST, 1), *credits;
    pthread_t threads[THREADS];

    for (int i = 0; i < 2; i++) {
        plans[i] = new_plan();
        assert_ok(anvil_plan_credits(plans[i], ANVIL_HOST, 2, &credits));
        anvil_plan_meet(plans[i], channels[i], &credits[0], &credits[1]);
        anvil_plan_meet(plans[i], channels[!i], &credits[1], &credits[0]);
        anvil_plan_give(plans[i], channels[i], total, 1);
        assert_ok(anvil_plan_finish(plans[i]));
    }
    for (int i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, launch_many, plans[i % 2]), 0);
    for (int i = 0; i < THREADS; i++) {
        void *failed;

        pthread_join(threads[i], &failed);
        cr_assert_null(failed);
    }
    for (int i = 0; i < 2; i++)
        assert_ok(anvil_plan_wait(plans[i], THREADS / 2 * LAUNCHES_A_THREAD, PATIENCE));
    cr_assert_eq(*total, THREADS * LAUNCHES_A_THREAD);
}

static int releases;

static int note_release(struct anvil_context *unused, void *order)
{
    (void)unused;
    *(int *)order = ++releases;
    return 0;
}

Test(plan, releases_what_it_owns_after_its_launches)
{
    open_node(NULL);
    open_channel(0, 1, NULL);
    unsigned char *src = new_buffer(0, MiB), *dst = new_buffer(1, MiB);
    struct anvil_plan *plan = new_plan();
    uint64_t queues = anvil_sim_present() ? sim_counters().live_queues : 0;
    struct anvil_channel *channel;
    struct anvil_handle handle;
    int first = 0, second = 0;
    uint64_t *credit;
    void *imported;

    assert_ok(anvil_plan_adopt(plan, note_release, &first));
    assert_ok(anvil_plan_connect(plan, gpus[0], gpus[1], NULL, &channel));
    assert_ok(anvil_plan_credits(plan, ANVIL_HOST, 1, &credit));
    assert_ok(anvil_plan_export(plan, dst, MiB, &handle));
    assert_ok(anvil_plan_import(plan, gpus[0], &handle, &imported));
    assert_ok(anvil_plan_adopt(plan, note_release, &second));
    anvil_plan_copy(plan, channel, imported, src, MiB);
    assert_ok(anvil_plan_finish(plan));

    fill_buffer(src, MiB, 5);
    assert_ok(anvil_plan_launch(plan, NULL));
    assert_ok(anvil_plan_destroy(plan));
    if (anvil_sim_present())
        cr_assert_eq(sim_counters().live_queues, queues);
    assert_pattern(dst, MiB, 5);
    cr_assert(second == 1 && first == 2);
    assert_error(anvil_import(context, gpus[0], &handle, &imported), ESTALE, "");
    assert_error(anvil_counter_destroy(context, credit), EINVAL, "given back");
    assert_error(anvil_unimport(context, dst), EINVAL, "given back");
}
