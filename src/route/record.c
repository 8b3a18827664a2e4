#include "route/record.h"

#include "route/lanes.h"

struct recorder {
    struct anvil_mesh *mesh;
    const struct job *job;
    const struct buffers *buffers;
    struct anvil_plan *plan;
    int rc; /* the first failure that the plan does not keep itself */
};

/* NULL, and a failure, where the caller gave no buffer. */
static char *address_of(struct recorder *recorder, const struct member *viewer, struct place place)
{
    const struct buffers *buffers = recorder->buffers;

    if (place.space == SPACE_STAGING)
        return mesh_staging(recorder->mesh, viewer, place.rank) + place.offset;

    bool input = place.space == SPACE_INPUT;
    char *base = input ? (char *)buffers->inputs[place.rank] : buffers->outputs[place.rank];
    if (base)
        return base + place.offset;
    recorder->rc =
        fail(EINVAL, "the %s of rank %u is NULL%s", input ? "source" : "destination", place.rank,
             member_of(recorder->mesh, place.rank) ? "" : ": pass this process's import of it");
    return NULL;
}

static int record_copy_to_two(struct anvil_plan *plan, struct anvil_channel *channel, void *dst,
                              void *second_dst, const void *src, size_t bytes)
{
    struct anvil_batch *batch;
    int rc = anvil_batch_create(channel, &batch);

    if (rc)
        return rc;
    anvil_batch_copy_to_two(batch, dst, second_dst, src, bytes);
    anvil_plan_add(plan, batch);
    anvil_batch_destroy(batch);
    return 0;
}

static void record_copy(struct recorder *recorder, const struct member *member,
                        const struct step *step)
{
    const char *src = address_of(recorder, member, step->src);
    char *dst = address_of(recorder, member, step->dst);
    char *second =
        step->kind == STEP_COPY_TO_TWO ? address_of(recorder, member, step->second_dst) : NULL;
    struct anvil_channel *channel;

    /* An all-gather's input may lie in its own output already. A rank comes last in its own list.
     */
    if (recorder->job->kind == JOB_ALLGATHER && dst == src)
        return;
    if (recorder->rc || (recorder->rc = lane_channel(recorder->mesh, step->lane, &channel)))
        return;
    if (second && second != src)
        recorder->rc = record_copy_to_two(recorder->plan, channel, dst, second, src, step->bytes);
    else
        anvil_plan_copy(recorder->plan, channel, dst, src, step->bytes);
}

static void record_credit(struct recorder *recorder, const struct member *member,
                          const struct step *step)
{
    struct anvil_mesh *mesh = recorder->mesh;
    struct anvil_channel *channel;

    if ((recorder->rc = lane_channel(mesh, step->lane, &channel)))
        return;
    if (step->kind == STEP_GIVE)
        anvil_plan_give(recorder->plan, channel,
                        mesh_credit(mesh, member, step->lane, step->partner, step->credit),
                        step->count);
    else
        anvil_plan_take(recorder->plan, channel,
                        mesh_credit(mesh, member, step->partner, step->lane, step->credit),
                        step->count);
}

static void record_step(void *user, const struct step *step)
{
    struct recorder *recorder = user;
    const struct member *member = member_of(recorder->mesh, step->lane.rank);

    if (!member || recorder->rc)
        return;
    if (step->kind == STEP_GIVE || step->kind == STEP_TAKE)
        record_credit(recorder, member, step);
    else
        record_copy(recorder, member, step);
}

int record_route(struct anvil_mesh *mesh, const struct job *job, const struct route *route,
                 const struct buffers *buffers, struct anvil_plan *plan)
{
    struct recorder recorder = {mesh, job, buffers, plan, 0};

    schedule(&mesh->fabric, job, route, record_step, &recorder);
    return recorder.rc;
}
