/* Random programs of kernels, copies, plans and graphs on one stream, against memmove. */
#include "fixture.h"
#include "support/random.h"

enum {
    POOL = 32 << 10,
    QUARTER = POOL / 4,
    PLANS = 4,
    STEPS = 300,
    SEEDS = 3,
};

static unsigned char *pool, model[POOL];
static struct anvil_channel *channels[2];

/* A plan copies through a staging buffer: in on one channel, and out on the other. */
static struct recorded {
    struct anvil_range range;
    struct anvil_plan *plan;
    hipGraphExec_t graph;
} recorded[PLANS];

TestSuite(programs, .fini = close_streams, .timeout = 120);

/* From one half of the pool to the other. */
static struct anvil_range random_range(uint64_t *seed)
{
    size_t half = random_below(seed, 2) * POOL / 2;
    size_t to = random_below(seed, QUARTER), from = random_below(seed, QUARTER);

    return (struct anvil_range){pool + half + to, pool + POOL / 2 - half + from,
                                1 + random_below(seed, QUARTER)};
}

static void model_copy(struct anvil_range range)
{
    memmove(model + ((unsigned char *)range.dst - pool),
            model + ((const unsigned char *)range.src - pool), range.bytes);
}

static void record(struct recorded *record, struct anvil_range range, int in)
{
    struct anvil_plan *plan = new_plan();
    unsigned char *staging = new_buffer(1, QUARTER);
    uint64_t *credit;

    assert_ok(anvil_plan_credits(plan, ANVIL_HOST, 1, &credit));
    anvil_plan_copy(plan, channels[in], staging, range.src, range.bytes);
    anvil_plan_give(plan, channels[in], credit, 1);
    anvil_plan_take(plan, channels[!in], credit, 1);
    anvil_plan_copy(plan, channels[!in], range.dst, staging, range.bytes);
    assert_ok(anvil_plan_finish(plan));
    *record = (struct recorded){range, plan, NULL};
}

static void step(uint64_t *seed, hipStream_t stream)
{
    const struct recorded *chosen = &recorded[random_below(seed, PLANS)];
    struct anvil_range range = random_range(seed);
    int value = (int)random_below(seed, 256);

    switch (random_below(seed, 6)) {
    case 0:
        kernel_fill(range.dst, value, range.bytes, stream);
        memset(model + ((unsigned char *)range.dst - pool), value, range.bytes);
        return;
    case 1:
        kernel_copy(range.dst, range.src, range.bytes, stream);
        break;
    case 2:
        assert_ok(
            anvil_stream_copy(channels[value % 2], range.dst, range.src, range.bytes, stream));
        break;
    case 3:
        range = chosen->range;
        assert_ok(anvil_stream_start(chosen->plan, stream));
        assert_ok(anvil_stream_start(chosen->plan, stream));
        assert_ok(anvil_stream_join(chosen->plan, stream));
        break;
    default:
        range = chosen->range;
        if (chosen->graph && value % 4)
            assert_hip(hipGraphLaunch(chosen->graph, stream));
        else
            assert_ok(anvil_stream_launch(chosen->plan, stream));
    }
    model_copy(range);
}

Test(programs, give_what_running_in_order_would)
{
    struct anvil_channel_options small = {sizeof small, .ring_bytes = 8 * KiB};
    uint64_t seed = 1;

    open_node(NULL);
    channels[0] = open_channel(0, 1, &small);
    channels[1] = open_channel(1, 0, &small);
    pool = new_buffer(0, POOL);
    hipStream_t stream = new_stream(0);
    for (int i = 0; i < PLANS; i++)
        record(&recorded[i], random_range(&seed), i % 2);

    for (int program = 0; program < SEEDS; program++) {
        make_pattern(model, POOL, program);
        upload(pool, model, POOL);
        for (int i = 0; i < STEPS; i++) {
            if (program > 0 && i % (STEPS / 2) == STEPS / 4) { /* capture beside queued work */
                struct recorded *next = &recorded[2 * (program - 1) + i / (STEPS / 2)];

                next->graph = capture_plan(next->plan, stream);
            }
            step(&seed, stream);
        }
        assert_ok(anvil_stream_synchronize(context, stream));
        assert_holds(pool, model, POOL);
    }
}
