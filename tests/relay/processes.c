/* A process for each GPU, each of which sees its own alone. */
#include "relay/jobs.h"

#include <hip/hip_runtime_api.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RANKS = 4,
    BYTES = 60001,
    LAUNCHES = 6,
};

TestSuite(processes, .timeout = 240);

static struct board {
    pthread_barrier_t barrier;
    struct anvil_mesh_card cards[RANKS];
    struct anvil_handle handles[RANKS];
} *board;

/* Criterion's assertions belong to the test's own process. */
#define need(condition) ((condition) ? (void)0 : quit(#condition))

static _Noreturn void quit(const char *condition)
{
    fprintf(stderr, "a rank failed at %s: %s\n", condition, anvil_last_error());
    _exit(EXIT_FAILURE);
}

struct rank {
    unsigned number;
    struct anvil_mesh *mesh;
    void *inputs[RANKS], *outputs[RANKS];
};

static struct rank join(unsigned number)
{
    struct rank rank = {.number = number};
    const char device[] = {(char)('0' + number), 0};
    anvil_gpu_t gpu;
    void *output;

    setenv(number % 2 ? "HIP_VISIBLE_DEVICES" : "ROCR_VISIBLE_DEVICES", device, 1);
    need(!anvil_open(NULL, &context) && !anvil_gpu_from_hip(context, 0, &gpu));
    need(!hipMalloc(&rank.inputs[number], RANKS * BYTES) && !hipMalloc(&output, RANKS * BYTES));
    need(!anvil_mesh_join(context, gpu, RANKS, &eager, &rank.mesh, &board->cards[number]));
    need(!anvil_export(context, output, RANKS * BYTES, &board->handles[number]));
    pthread_barrier_wait(&board->barrier);
    need(!anvil_mesh_connect(rank.mesh, board->cards));
    for (unsigned other = 0; other < RANKS; other++)
        need(!anvil_import(context, gpu, &board->handles[other], &rank.outputs[other]));
    pthread_barrier_wait(&board->barrier);
    return rank;
}

static void move(void *dst, const void *src, size_t bytes, bool to_gpu)
{
    if (anvil_sim_present())
        memcpy(to_gpu ? anvil_sim_memory(dst, bytes) : dst,
               to_gpu ? src : anvil_sim_memory(src, bytes), bytes);
    else
        need(!hipMemcpy(dst, src, bytes, hipMemcpyDefault));
}

/* The ranks never meet on the host, and a different one is late for each launch. */
static void take_part(const struct rank *rank, struct job job, uint64_t first_seed)
{
    static unsigned char data[RANKS * BYTES], found[BYTES];
    const uint64_t me = UINT64_C(1) << rank->number;
    const size_t my_block = (size_t)__builtin_popcountll(job.receivers & (me - 1));

    if (!((job.senders | job.receivers) & me))
        return;
    memcpy(job.inputs, rank->inputs, sizeof rank->inputs);
    memcpy(job.outputs, rank->outputs, sizeof rank->outputs);
    job.options.ranks = job.senders | job.receivers;
    need(!try_build(rank->mesh, &job));
    need(job.info.strategy == job.options.strategy || !anvil_sim_present());

    for (uint64_t seed = first_seed; seed < first_seed + LAUNCHES; seed++) {
        const char *block = job.outputs[rank->number];

        make_pattern(data, sizeof data, seed * RANKS + rank->number);
        move(job.inputs[rank->number], data, sizeof data, true);
        need(!anvil_plan_launch(job.plan, &job.ticket));
        need(!anvil_plan_wait(job.plan, job.ticket, PATIENCE));
        if (seed % RANKS == rank->number)
            usleep(5000);
        for (unsigned from = 0; job.receivers & me && from < RANKS; from++) {
            if (job.senders >> from & 1) {
                make_pattern(data, sizeof data, seed * RANKS + from);
                move(found, block, BYTES, false);
                need(!memcmp(found, data + (job.kind == ALLTOALL ? my_block * BYTES : 0), BYTES));
                block += BYTES;
            }
        }
    }
    need(!anvil_plan_destroy(job.plan));
}

static _Noreturn void be_rank(unsigned number)
{
    static const struct {
        enum kind kind;
        enum anvil_strategy strategy;
        uint64_t senders, receivers;
    } cases[] = {
        {COPY, ANVIL_STRATEGY_RELAYED, 0x2, 0x8},
        {COPY, ANVIL_STRATEGY_RELAYED, 0x2, 0x1},
        {COPY, ANVIL_STRATEGY_DIRECT, 0x4, 0x1},
        {BROADCAST, ANVIL_STRATEGY_FORWARDED, 0x1, 0xe},
        {BROADCAST, ANVIL_STRATEGY_TWO_DESTINATIONS, 0x8, 0x7},
        {ALLGATHER, ANVIL_STRATEGY_DIRECT, 0xf, 0xf},
        {ALLGATHER, ANVIL_STRATEGY_RELAYED, 0x5, 0x5},
        {ALLTOALL, ANVIL_STRATEGY_ONE_ENGINE, 0xf, 0xf},
        {ALLTOALL, ANVIL_STRATEGY_RELAYED, 0xe, 0xe},
    };
    const struct rank rank = join(number);

    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        take_part(&rank,
                  (struct job){cases[i].kind, BYTES,
                               .from = (unsigned)__builtin_ctzll(cases[i].senders),
                               .to = (unsigned)__builtin_ctzll(cases[i].receivers),
                               .options.strategy = cases[i].strategy, .senders = cases[i].senders,
                               .receivers = cases[i].receivers},
                  i * LAUNCHES);
    need(!anvil_close(context));
    _exit(EXIT_SUCCESS);
}

/* In a child, since HIP must not have started when the ranks are forked. */
static int count_gpus(void)
{
    int count = 0;
    pid_t child = fork();

    if (!child)
        _exit(hipGetDeviceCount(&count) ? 0 : count);
    cr_assert_eq(waitpid(child, &count, 0), child);
    return WEXITSTATUS(count);
}

static void run_ranks(void)
{
    pthread_barrierattr_t shared;

    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    cr_assert_neq(board, MAP_FAILED);
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->barrier, &shared, RANKS);
    for (unsigned number = 0; number < RANKS; number++) {
        pid_t child = fork();

        if (!child) {
            prctl(PR_SET_PDEATHSIG, SIGKILL); /* a rank that fails ends the test, and so the rest */
            be_rank(number);
        }
        cr_assert_gt(child, 0);
    }
    for (int status, left = RANKS; left; left--)
        cr_assert(wait(&status) > 0 && status == 0, "a rank failed");
}

Test(processes, every_job_works_and_helpers_take_no_part)
{
    if (anvil_sim_present())
        simulate(NULL, NULL);
    else if (count_gpus() < RANKS)
        cr_skip_test("needs %d GPUs", RANKS);
    run_ranks();
}

Test(processes, no_job_deadlocks_when_waits_hold_up_engines)
{
    simulate("mi300x", "waits_block_engine yes");
    run_ranks();
}
