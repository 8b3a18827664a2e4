#include "route/turns.h"

#include "base/deadline.h"

#include <anvil/detail/inline.h>

/* A free engine answers in microseconds, but its queues may be evicted for a while. */
#define MAX_ANSWER_NS (2 * NS_PER_S)

enum {
    /* The first turns may come before the engine has reached the wait. */
    TURNS = 8,
};

struct trial {
    _Atomic uint64_t gate;
    uint64_t src, dst;
};

_Static_assert(sizeof(struct trial) == TRIAL_WORDS * sizeof(uint64_t), "the caller's words");

/* Such a trial holds up an engine that is in use, so it is not made again. */
static atomic_bool seen_held_up;

static int park(struct anvil_channel *channel, struct trial *trial, anvil_ticket_t *ticket)
{
    struct anvil_batch *batch;
    int rc = anvil_batch_create(channel, &batch);

    if (rc)
        return rc;
    trial->gate = 0;
    anvil_batch_wait(batch, (const uint64_t *)&trial->gate, 1);
    rc = anvil_batch_submit(batch, ticket);
    anvil_batch_destroy(batch);
    return rc;
}

static bool runs_beside(struct anvil_channel *runner, struct anvil_channel *parked,
                        struct trial *trial, uint64_t answer_ns)
{
    anvil_ticket_t released, copied;

    if (park(parked, trial, &released))
        return false;
    for (unsigned turn = 0; turn < TURNS; turn++) {
        if (anvil_wait(parked, released, NS_PER_MS) != -ETIMEDOUT ||
            anvil_copy(runner, &trial->dst, &trial->src, sizeof trial->src, &copied))
            return false;
        if (anvil_wait(runner, copied, answer_ns)) {
            seen_held_up = true;
            return false;
        }
    }
    return true;
}

static int connect_beside(struct anvil_context *context, const struct gpu *gpu,
                          struct anvil_channel *first, struct anvil_channel **second)
{
    struct anvil_channel_info info = {.size = sizeof info};
    struct anvil_channel_options options = {.size = sizeof options};

    if (anvil_channel_query(first, &info) || info.engine == ANVIL_ENGINE_UNKNOWN)
        return -ENOTSUP;
    options.avoid_engines = ~(UINT32_C(1) << info.engine);
    return anvil_connect(context, gpu->id, gpu->id, &options, 1, second);
}

bool engines_take_turns(struct anvil_context *context, const struct gpu *gpu,
                        uint64_t words[TRIAL_WORDS])
{
    const uint64_t answer_ns = anvil_min(context->options.timeout_ns, MAX_ANSWER_NS);
    struct anvil_channel *parked = NULL, *runner = NULL;
    struct trial *trial = (struct trial *)words;
    const bool passed = !seen_held_up &&
                        !anvil_connect(context, gpu->id, gpu->id, NULL, 1, &parked) &&
                        !connect_beside(context, gpu, parked, &runner) &&
                        runs_beside(runner, parked, trial, answer_ns);

    trial->gate = 1;
    if (parked)
        anvil_disconnect(parked);
    if (runner)
        anvil_disconnect(runner);
    return passed;
}
