#include "relay/jobs.h"

#include <stdlib.h>

enum {
    GUARD_BYTES = 64,
    GUARD_SEED = 0,
};

static const struct anvil_costs cheap_packets = {sizeof cheap_packets, .link_gb_per_s = 1,
                                                 .packet_ns = 200};

const struct anvil_mesh_options eager = {sizeof eager, &cheap_packets, .staging_bytes = MiB};

struct anvil_mesh *open_mesh(int count, const struct anvil_mesh_options *options)
{
    struct anvil_mesh *mesh;

    if (!context)
        open_node(NULL);
    if (gpu_count < count)
        cr_skip_test("needs %d GPUs, and this machine has %d", count, gpu_count);
    assert_ok(anvil_mesh_open(context, gpus, (unsigned)count, options, &mesh));
    return mesh;
}

static size_t input_bytes(const struct job *job)
{
    return job->bytes * (size_t)(job->kind == ALLTOALL ? __builtin_popcountll(job->receivers) : 1);
}

static size_t output_bytes(const struct job *job)
{
    return job->bytes * (size_t)__builtin_popcountll(job->senders);
}

void allocate(struct job *job, unsigned count)
{
    const uint64_t ranks = job->options.ranks ? job->options.ranks : UINT64_MAX >> (64 - count);

    job->senders = job->kind <= BROADCAST ? UINT64_C(1) << job->from : ranks;
    job->receivers = job->kind == COPY ? UINT64_C(1) << job->to : ranks;
    if (job->kind == BROADCAST)
        job->receivers &= ~job->senders;

    for (int rank = 0; rank < (int)count; rank++) {
        if (job->senders >> rank & 1)
            job->inputs[rank] = new_buffer(rank, job->skew + input_bytes(job) + 1) + job->skew;
        if (job->receivers >> rank & 1) {
            size_t before = GUARD_BYTES + 2 * job->skew;
            unsigned char *output =
                new_buffer(rank, before + output_bytes(job) + GUARD_BYTES) + before;

            fill_buffer(output - GUARD_BYTES, GUARD_BYTES, GUARD_SEED);
            fill_buffer(output + output_bytes(job), GUARD_BYTES, GUARD_SEED);
            job->outputs[rank] = output;
        }
    }
}

int try_build(struct anvil_mesh *mesh, struct job *job)
{
    struct anvil_route_options options = job->options;
    void *buffers[ANVIL_MAX_RANKS];

    options.size = sizeof options;
    options.info = &job->info;
    job->info.size = sizeof job->info;
    switch (job->kind) {
    case COPY:
        return anvil_route_copy(mesh, job->to, job->outputs[job->to], job->from,
                                job->inputs[job->from], job->bytes, &options, &job->plan);
    case BROADCAST:
        memcpy(buffers, job->outputs, sizeof buffers);
        buffers[job->from] = job->inputs[job->from];
        return anvil_route_broadcast(mesh, buffers, job->from, job->bytes, &options, &job->plan);
    case ALLGATHER:
        return anvil_route_allgather(mesh, job->outputs, job->inputs, job->bytes, &options,
                                     &job->plan);
    default:
        return anvil_route_alltoall(mesh, job->outputs, job->inputs, job->bytes, &options,
                                    &job->plan);
    }
}

void build(struct anvil_mesh *mesh, unsigned count, struct job *job)
{
    allocate(job, count);
    assert_ok(try_build(mesh, job));
    if (!job->options.strategy || job->info.strategy == job->options.strategy)
        return;
    if (!anvil_sim_present())
        cr_skip_test("this machine lacks the links: %s", explanation_of(job->plan));
    cr_assert_fail("%s", explanation_of(job->plan));
}

void launch(struct job *job)
{
    static _Atomic uint64_t seeds = 1;

    job->seed = seeds += ANVIL_MAX_RANKS;
    for (unsigned rank = 0; rank < ANVIL_MAX_RANKS; rank++)
        if (job->inputs[rank] && job->bytes)
            fill_buffer(job->inputs[rank], input_bytes(job), job->seed + rank);
    assert_ok(anvil_plan_launch(job->plan, &job->ticket));
}

/* The `block`-th of each output is from this sender. */
static void check_blocks(const struct job *job, unsigned sender, size_t block)
{
    char *input = malloc(input_bytes(job)), *sent = input;

    make_pattern(input, input_bytes(job), job->seed + sender);
    for (unsigned rank = 0; rank < ANVIL_MAX_RANKS; rank++) {
        if (job->outputs[rank]) {
            assert_holds((char *)job->outputs[rank] + block * job->bytes, sent, job->bytes);
            sent += job->kind == ALLTOALL ? job->bytes : 0;
        }
    }
    free(input);
}

void check(struct job *job)
{
    size_t block = 0;

    assert_ok(anvil_plan_wait(job->plan, job->ticket, PATIENCE));
    for (unsigned rank = 0; rank < ANVIL_MAX_RANKS; rank++) {
        if (job->inputs[rank] && job->bytes)
            check_blocks(job, rank, block++);
        if (job->outputs[rank]) {
            assert_pattern((char *)job->outputs[rank] - GUARD_BYTES, GUARD_BYTES, GUARD_SEED);
            assert_pattern((char *)job->outputs[rank] + output_bytes(job), GUARD_BYTES, GUARD_SEED);
        }
    }
}

void run(struct anvil_mesh *mesh, unsigned count, struct job *job)
{
    build(mesh, count, job);
    launch(job);
    check(job);
}

struct anvil_plan_info info_of_plan(struct anvil_plan *plan)
{
    struct anvil_plan_info info = {.size = sizeof info};

    assert_ok(anvil_plan_query(plan, &info));
    return info;
}

const char *explanation_of(struct anvil_plan *plan)
{
    return info_of_plan(plan).explanation;
}
