/* The model of time. */
#include "bare.h"

#include <math.h>

TestSuite(clock, .timeout = 60);

#define PACKET_NS 2000
#define BURST_NS  800

static void start(const char *machine)
{
    boot(machine, "gpus 3");
    bare_open();
}

/* The modelled time of what the queues hold, without their last fence. */
static double run_ns(struct bare_queue *queues, size_t count)
{
    uint64_t before = anvil_sim_clock_ns();

    anvil_sim_hold();
    for (size_t i = 0; i < count; i++)
        bare_submit(&queues[i]);
    anvil_sim_release();
    for (size_t i = 0; i < count; i++)
        AWAIT(bare_done(&queues[i]));
    return (double)(anvil_sim_clock_ns() - before - PACKET_NS);
}

static void expect_near(double value, double expected, double tolerance)
{
    cr_assert_leq(fabs(value / expected - 1), tolerance, "%g is not near %g", value, expected);
}

Test(clock, reproduces_the_published_mi355x_figures)
{
    static const double gb_per_s[] = {17, 26, 36, 46, 52, 56, 59, 60};

    start("mi355x");

    struct bare_queue queue = bare_queue(0, 2);
    uint8_t *from = bare_alloc(0, 8 * MIB);
    uint8_t *to = bare_alloc(1, 8 * MIB);

    for (size_t i = 0; i < sizeof gb_per_s / sizeof *gb_per_s; i++) {
        size_t bytes = 64 * KIB << i;

        PUT(&queue, COPY(to, from, bytes), COPY(to, from, bytes));
        expect_near(2.0 * (double)bytes / run_ns(&queue, 1), gb_per_s[i], 0.05);
    }

    for (int i = 0; i < 64; i++)
        PUT(&queue, COPY(to, from, 64));
    expect_near(run_ns(&queue, 1), 132000, 0.05);
    for (int i = 0; i < 64; i++)
        PUT(&queue, COPY(to, from, 64), ADD(to + 64, 1));
    expect_near(run_ns(&queue, 1), 248000, 0.05);
}

struct copy {
    int gpu;
    unsigned engine;
    int from, to;
};

static double gb_per_s_of_two(struct copy first, struct copy second)
{
    const struct copy copies[] = {first, second};
    struct bare_queue queues[2];
    size_t bytes = 4 * MIB;

    for (int i = 0; i < 2; i++) {
        uint8_t *from = bare_alloc(copies[i].from, bytes);
        uint8_t *to = bare_alloc(copies[i].to, bytes);

        queues[i] = bare_queue(copies[i].gpu, copies[i].engine);
        PUT(&queues[i], COPY(to, from, bytes));
    }
    return 2.0 * (double)bytes / run_ns(queues, 2);
}

Test(clock, links_and_engines_are_shared)
{
    static const struct {
        struct copy first, second;
        double gb_per_s;
    } cases[] = {
        {{0, 2, 0, 1}, {0, 4, 0, 1}, 48},          /* one link */
        {{0, 2, 0, 1}, {1, 2, 0, 1}, 48},          /* one link, by a put and a get */
        {{0, 2, 0, 1}, {0, 2, 0, 2}, 48},          /* one engine */
        {{0, 2, 0, 1}, {0, 4, 0, 2}, 96},          /* two links */
        {{0, 2, 0, 1}, {1, 2, 1, 0}, 96},          /* both directions */
        {{0, 0, HOST, 0}, {0, 1, HOST, 0}, 55},    /* the host link */
        {{0, 0, 0, HOST}, {0, 1, HOST, 0}, 110},   /* both directions of it */
        {{0, 8, 0, HOST}, {1, 8, 1, HOST}, 2 * 20} /* engines that are slow to the host */
    };

    start("mi300x");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_near(gb_per_s_of_two(cases[i].first, cases[i].second), cases[i].gb_per_s, 0.06);
}

#define CHUNKS      16
#define CHUNK_BYTES (48 * 4 * KIB)

/* A process for each hop of a relay. Each hop's memory is a counter, then the chunks. */
struct relay {
    HsaSharedMemoryHandle memory[3];
    _Atomic unsigned exported, submitted;
    _Atomic unsigned next_rank;
};

static void run_hop(void)
{
    bare_open();

    struct relay *relay = shared_page();
    int rank = (int)relay->next_rank++;
    size_t bytes = 4096 + CHUNKS * CHUNK_BYTES;
    uint8_t *mine = bare_alloc(rank, bytes);
    struct bare_queue queue = bare_queue(rank, 2);
    void *next;
    HSAuint64 size;

    OK(hsaKmtShareMemory(mine, bytes, &relay->memory[rank]));
    relay->exported++;
    AWAIT(relay->exported == 3);
    OK(hsaKmtRegisterSharedHandle(&relay->memory[(rank + 1) % 3], &next, &size));
    OK(hsaKmtMapMemoryToGPU(next, size, NULL));

    for (uint32_t i = 0; i < CHUNKS; i++) {
        size_t offset = 4096 + i * CHUNK_BYTES;

        if (rank > 0)
            PUT(&queue, POLL_AT_LEAST(mine, i + 1));
        if (rank < 2)
            PUT(&queue, COPY((char *)next + offset, mine + offset, CHUNK_BYTES), ADD(next, 1));
    }
    bare_submit(&queue);
    relay->submitted++;
    AWAIT(bare_done(&queue));
}

Test(clock, a_pipeline_through_three_processes_takes_exactly_its_time)
{
    const uint64_t chunk_ns = PACKET_NS + BURST_NS + CHUNK_BYTES / 48 + PACKET_NS;
    pid_t children[3];

    boot("mi300x", "gpus 3");

    struct relay *relay = shared_page();
    uint64_t before = anvil_sim_clock_ns();

    anvil_sim_hold();
    for (int i = 0; i < 3; i++)
        children[i] = spawn(run_hop);
    AWAIT(relay->submitted == 3);
    anvil_sim_release();
    for (int i = 0; i < 3; i++)
        cr_assert_eq(exit_status(children[i]), 0);

    /* The first chunk arrives; the middle hop then paces the rest with its polls; a last fence. */
    cr_assert_eq(anvil_sim_clock_ns() - before,
                 chunk_ns + CHUNKS * chunk_ns + (CHUNKS - 1) * PACKET_NS + PACKET_NS);
}
