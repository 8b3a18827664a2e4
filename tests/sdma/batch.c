/* Batches, lists and pages. */
#include "support/node.h"
#include "support/random.h"

#include <stdlib.h>

#define POOL (16 * MiB)

static struct anvil_channel *channel;
static struct anvil_batch *batch;
static unsigned char *src, *dst, *source, *model;

static void prepare(size_t ring_bytes)
{
    struct anvil_channel_options options = {sizeof options, .ring_bytes = ring_bytes};

    open_node(NULL);
    channel = open_channel(0, 1, &options);
    assert_ok(anvil_batch_create(channel, &batch));
    src = new_buffer(0, POOL);
    dst = new_buffer(1, POOL);
    source = malloc(POOL);
    model = calloc(1, POOL);
    make_pattern(source, POOL, 1);
    upload(src, source, POOL);
    upload(dst, model, POOL);
}

static void clean_up(void)
{
    close_node();
    anvil_batch_destroy(batch);
    free(source);
    free(model);
}

TestSuite(batch, .fini = clean_up, .timeout = 120);

static void assert_like_model(void)
{
    finish(channel);
    assert_holds(dst, model, POOL);
}

static struct anvil_range modelled(size_t to, size_t from, size_t bytes)
{
    memcpy(model + to, source + from, bytes);
    return (struct anvil_range){dst + to, src + from, bytes};
}

Test(batch, goes_with_one_doorbell_and_can_go_again)
{
    prepare(0);
    uint64_t *counter = new_counters(1, 1);

    for (size_t i = 0; i < 100; i++) {
        struct anvil_range range = modelled(i * 1000, i * 3000, 999);

        anvil_batch_copy(batch, range.dst, range.src, range.bytes);
    }
    anvil_batch_signal(batch, counter, 1);
    cr_assert_eq(info_of(channel).submitted_bytes, 0);
    assert_ok(anvil_batch_submit(batch, NULL));
    cr_assert_eq(info_of(channel).doorbells, 1);
    assert_ok(anvil_batch_submit(batch, NULL));
    assert_ok(anvil_counter_wait(context, counter, 2, PATIENCE));
    assert_holds(dst, model, POOL);
}

Test(batch, keeps_its_first_error_and_submits_nothing)
{
    prepare(0);
    anvil_batch_copy(batch, dst, src, 100);
    anvil_batch_copy(batch, src + 1, src, 100);
    anvil_batch_fill(batch, NULL, 0, 100);
    assert_error(anvil_copy(NULL, dst, src, 1, NULL), EINVAL, "NULL");
    assert_error(anvil_batch_submit(batch, NULL), EINVAL, "anvil_batch_copy: the source");
    cr_assert_eq(info_of(channel).submitted_bytes, 0);

    anvil_batch_reset(batch);
    anvil_batch_fill(batch, dst, 7, 100);
    memset(model, 7, 100);
    assert_ok(anvil_batch_submit(batch, NULL));
    assert_like_model();
}

Test(batch, may_be_far_larger_than_the_ring)
{
    prepare(4 * KiB);
    anvil_batch_write(batch, dst + 1, source, 100 * KiB);
    memcpy(model + 1, source, 100 * KiB);
    for (size_t i = 0; i < 5000; i++) {
        struct anvil_range range = modelled(MiB + i * 64, i * 7, 1 + i % 64);

        anvil_batch_copy(batch, range.dst, range.src, range.bytes);
    }
    assert_ok(anvil_batch_submit(batch, NULL));
    assert_like_model();
}

Test(batch, splits_what_a_packet_cannot_hold)
{
    prepare(0);
    anvil_batch_fill(batch, dst + 1, 0x5a, 5 * MiB);
    memset(model + 1, 0x5a, 5 * MiB);
    anvil_batch_copy_to_two(batch, dst + 6 * MiB, dst + 11 * MiB, src, 4 * MiB + 5);
    modelled(6 * MiB, 0, 4 * MiB + 5);
    modelled(11 * MiB, 0, 4 * MiB + 5);
    assert_ok(anvil_batch_submit(batch, NULL));
    assert_like_model();

    anvil_batch_reset(batch);
    anvil_batch_copy_box(batch, &(struct anvil_box){dst + 3, src + 1, 5, 70000, 1, 7, 9, 0, 0});
    for (size_t row = 0; row < 70000; row++)
        modelled(3 + row * 7, 1 + row * 9, 5);
    assert_ok(anvil_batch_submit(batch, NULL));
    assert_like_model();
}

Test(batch, holds_later_work_behind_a_wait)
{
    prepare(0);
    struct anvil_channel *other = open_channel(1, 0, NULL);
    uint64_t *gate = new_counters(0, 1);
    anvil_ticket_t ticket;

    anvil_batch_wait(batch, gate, 2);
    assert_ok(anvil_batch_submit(batch, NULL));
    assert_ok(anvil_copy(channel, dst, src, KiB, &ticket));
    assert_ok(anvil_signal(other, gate, 1, NULL));
    finish(other);
    assert_error(anvil_wait(channel, ticket, 20 * MILLISECOND), ETIMEDOUT, "engine");
    assert_holds(dst, model, KiB);

    assert_ok(anvil_signal(other, gate, 5, NULL));
    modelled(0, 0, KiB);
    assert_like_model();
}

Test(batch, waits_on_what_an_earlier_call_wrote)
{
    prepare(0);
    uint64_t *gate = new_counters(1, 1);

    assert_ok(anvil_copy(channel, gate, src, 1, NULL));
    anvil_batch_wait(batch, gate, 0);
    assert_ok(anvil_batch_submit(batch, NULL));
    cr_assert_eq(info_of(channel).hazard_fences, 1);
}

Test(batch, stamps_the_time_around_a_copy)
{
    prepare(0);
    uint64_t *stamps = new_counters(HOST, 8), hertz;

    anvil_batch_flush_hdp(batch);
    anvil_batch_timestamp(batch, &stamps[0]);
    anvil_batch_copy(batch, dst, src, POOL);
    anvil_batch_timestamp(batch, &stamps[4]);
    assert_ok(anvil_batch_submit(batch, NULL));
    finish(channel);
    assert_ok(anvil_timestamp_rate(context, gpus[0], &hertz));

    double bytes_a_second = (double)POOL * (double)hertz / (double)(stamps[4] - stamps[0]);
    cr_assert_gt(stamps[4], stamps[0]);
    cr_assert_lt(bytes_a_second, 1e12, "the second stamp did not wait for the copy");
}

/* The packets that a list takes, beside its ticket. */
static uint64_t copy_list(const struct anvil_range *ranges, size_t count)
{
    uint64_t before = sim_counters().packets, doorbells = info_of(channel).doorbells;
    anvil_ticket_t ticket;

    assert_ok(anvil_copy_list(channel, ranges, count, &ticket));
    assert_ok(anvil_wait(channel, ticket, PATIENCE));
    cr_assert_eq(info_of(channel).doorbells, doorbells + 1);
    assert_holds(dst, model, POOL);
    return sim_counters().packets - before - 1;
}

Test(batch, merges_a_list_however_it_is_ordered)
{
    static struct anvil_range ranges[1024];
    const size_t strides[][2] = {{4096, 4096}, {8192, 12288}, {4096, 8192}, {16384, 4096}};
    uint64_t seed = 2;

    simulate(NULL, NULL);
    prepare(0);
    for (size_t layout = 0; layout < 8; layout++) {
        for (size_t i = 0; i < 1024; i++)
            ranges[i] = modelled(i * strides[layout / 2][0],
                                 16 * layout + i * strides[layout / 2][1], 4096);
        if (layout % 2)
            random_shuffle(&seed, ranges, 1024, sizeof *ranges);
        cr_assert_eq(copy_list(ranges, 1024), 1, "layout %zu", layout);
    }

    /* Evenly spaced runs of adjacent blocks. */
    for (size_t i = 0; i < 1024; i++)
        ranges[i] = modelled(i / 4 * 8192 + i % 4 * 512, i / 4 * 4096 + i % 4 * 512, 512);
    random_shuffle(&seed, ranges, 1024, sizeof *ranges);
    cr_assert_eq(copy_list(ranges, 1024), 1);

    for (size_t i = 0; i < 1024; i++)
        ranges[i] =
            modelled(i * 4096, random_below(&seed, POOL / 2), 1 + random_below(&seed, 4000));
    cr_assert_eq(copy_list(ranges, 1024), 1024);
}

Test(batch, merges_ranges_that_take_turns_in_the_source)
{
    static struct anvil_range ranges[1024];
    uint64_t seed = 3;

    simulate(NULL, NULL);
    prepare(0);
    for (size_t strands = 2; strands <= 8; strands++) {
        for (size_t i = 0; i < 1024; i++)
            ranges[i] = modelled(i % strands * MiB + i / strands * 512, strands + i * 512, 512);
        random_shuffle(&seed, ranges, 1024, sizeof *ranges);
        cr_assert_leq(copy_list(ranges, 1024), strands + 1024 % strands, "%zu strands", strands);
    }

    /* Records of two fields, and a second table with another spacing. */
    for (size_t i = 0; i < 1024; i++) {
        size_t at = i / 512 * 4 * MiB + i % 512 / 2 * (4 + i / 512) * KiB + i % 2 * KiB;

        ranges[i] = modelled(at, at, i % 2 ? 2000 : 64);
    }
    cr_assert_eq(copy_list(ranges, 1024), 4);

    /* One source for two destinations. */
    for (size_t i = 0; i < 1024; i++)
        ranges[i] = modelled(i / 512 * 8 * MiB + i % 512 * KiB, 64 + i % 512 * KiB, KiB);
    cr_assert_eq(copy_list(ranges, 1024), 2);
}

Test(batch, copies_a_list_that_runs_backwards_or_from_one_source)
{
    struct anvil_range ranges[20];

    prepare(0);
    for (size_t i = 0; i < 10; i++) {
        ranges[i] = modelled((10 - i) * 256, i * 256, 128);
        ranges[10 + i] = modelled(MiB + i * 256, MiB, 128);
    }
    assert_ok(anvil_copy_list(channel, ranges, 20, NULL));
    assert_ok(anvil_copy_list(channel, NULL, 0, NULL));
    assert_like_model();
}

Test(batch, copies_pages_of_all_layers_in_a_packet_a_run)
{
    const uint32_t from[] = {9, 3, 4, 5, 20, 22, 24, 26}, to[] = {0, 10, 11, 12, 30, 33, 36, 39};
    const size_t block = 2 * KiB, layers = 32;

    prepare(0);
    struct anvil_pages pages = {dst, src, to, from, 8, block, layers, 256 * KiB, 128 * KiB};
    for (size_t layer = 0; layer < layers; layer++)
        for (size_t i = 0; i < pages.count; i++)
            modelled(layer * 256 * KiB + to[i] * block, layer * 128 * KiB + from[i] * block, block);
    assert_ok(anvil_copy_pages(channel, &pages, NULL));
    cr_assert_eq(info_of(channel).submitted_bytes, 3 * 52, "three strided packets");
    assert_like_model();

    /* Within one pool. */
    pages = (struct anvil_pages){dst, dst, from, to, 1, block, layers, 256 * KiB, 256 * KiB};
    for (size_t layer = 0; layer < layers; layer++)
        memcpy(model + layer * 256 * KiB + from[0] * block, model + layer * 256 * KiB, block);
    anvil_batch_copy_pages(batch, &pages);
    assert_ok(anvil_batch_submit(batch, NULL));
    assert_like_model();
}
