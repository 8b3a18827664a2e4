/*
 * Orders launches on HIP streams, in one of two ways.
 *
 * Gated: the packets enter the rings now, behind a wait for a word that the stream writes. No host
 * thread is in the loop.
 *
 * Late: a host function submits the packets when the stream reaches it. Graphs need this, and so
 * does all other stream work on their channels: we cannot see a graph being launched, and its
 * packets must not land behind a gate that opens only after it. It also serves when a ring is full.
 */
#include "plan/device.h"
#include "plan/kernel.h"
#include "plan/plan.h"
#include "sdma/runtime.h"

#include <anvil/hip.h>
#include <hip/hip_version.h>

#include <stdio.h>
#include <stdlib.h>

#if HIP_VERSION_MAJOR < 6 /* headers that are older than the runtime */
typedef struct hipUserObject *hipUserObject_t;
enum {
    hipUserObjectNoDestructorSync = 1,
    hipGraphUserObjectMove = 1
};
hipError_t hipUserObjectCreate(hipUserObject_t *object, void *user, hipHostFn_t destroy,
                               unsigned references, unsigned flags);
hipError_t hipUserObjectRelease(hipUserObject_t object, unsigned count);
hipError_t hipGraphRetainUserObject(hipGraph_t graph, hipUserObject_t object, unsigned count,
                                    unsigned flags);
#endif

#define LEGACY_STREAM ((hipStream_t)1) /* hipStreamLegacy, on which some calls of HIP 6.3 crash */

enum {
    START = 1 << 0,
    JOIN = 1 << 1,
};

/* One call of anvil/hip.h. */
struct order {
    struct anvil_plan *plan;
    unsigned steps;
    hipStream_t stream;
    int device_number;
    struct device *device;
    const void *owner; /* tells the stream from all others */
    hipGraph_t graph;  /* that is being captured, or NULL */
};

static int hip_failed(hipError_t error, const char *doing)
{
    return error ? runtime_fail(error, doing) : 0;
}

/* Locked. Hands the launch just submitted to the watchdog. */
static void watch_launch(struct anvil_plan *plan, struct watch *watch, struct watch how)
{
    *watch = how;
    watch->plan = plan;
    watch->launch = plan->launched;
    plan_hold(plan);
    watchdog_add(&plan->registry->watchdog, watch);
}

/* ---- Gated ---- */

/* Locked. -EAGAIN: a ring is full. */
static int submit_gated(const struct order *order, struct cell *cell, uint64_t open_value)
{
    struct anvil_plan *plan = order->plan;
    const struct start *last = &plan->last_start;
    struct gate gate = {
        .comparison = ANVIL_HEADER_POLL_EQ,
        .word = cell->words,
        .value = (uint32_t)open_value,
        .follows_last_launch =
            last->joined && last->stream == order->owner && last->launch == plan->launched,
    };
    struct watch *watch = malloc(sizeof *watch);
    int rc = watch ? plan_submit(plan, order->owner, gate) : fail_no_memory("a launch");

    if (rc) {
        free(watch);
        return rc;
    }
    plan->last_start = (struct start){.stream = order->owner, .launch = plan->launched};
    watch_launch(plan, watch,
                 (struct watch){.stream = order->owner, .gate = cell, .open_value = open_value});
    return 0;
}

static bool has_late_channel(const struct anvil_plan *plan)
{
    for (size_t i = 0; !plan->error && i < plan->lane_count; i++)
        if (plan->lanes[i]->channel->late_users)
            return true;
    return false;
}

/* -EAGAIN, with nothing done, if the launch must be late. */
static int start_gated(const struct order *order)
{
    struct anvil_plan *plan = order->plan;
    struct cell *gate;
    int rc = cell_take(plan->registry, &gate);

    if (rc)
        return rc;

    void *word = (void *)gate->words;
    uint64_t open_value = gate->words[0] + 1;
    pthread_mutex_lock(&plan->mutex);
    rc = has_late_channel(plan) ? -EAGAIN : submit_gated(order, gate, open_value);
    pthread_mutex_unlock(&plan->mutex);
    if (rc) {
        cell_return(plan->registry, gate);
        return rc;
    }
    /* HIP puts a system-scope release ahead of the write. */
    rc = hip_failed(hipStreamWriteValue64(order->stream, word, open_value, 0), "write to a gate");
    return rc ? plan_abandon(plan, rc) : 0;
}

static int join_gated(const struct order *order, uint64_t launch)
{
    struct anvil_plan *plan = order->plan;
    hipError_t error =
        hipStreamWaitValue64(order->stream, (void *)plan_counter(plan, launch),
                             plan_count(plan, launch), hipStreamWaitValueGte, UINT64_MAX);

    if (error)
        return runtime_fail(error, "make the stream wait (GPU_STREAMOPS_CP_WAIT must not be set)");
    /* Neither that wait nor the next kernel has a system-scope acquire, but an event has. */
    return hip_failed(hipEventRecord(order->device->acquire, order->stream), "record an event");
}

/* ---- Late ----
 *
 * HIP puts a system-scope release and acquire on both sides of a host function. A host function
 * may not call HIP, and has no caller to return an error to.
 */

/* Locked. */
static void submit_late(struct anvil_plan *plan)
{
    struct watch *watch = malloc(sizeof *watch);
    int rc = plan_error(plan);

    if (!rc)
        rc = watch ? plan_submit_when_room(plan, ANY_OWNER) : fail_no_memory("a launch");
    if (rc) {
        registry_report(plan->registry, rc, anvil_last_error());
        plan_end(plan, rc);
        free(watch);
        return;
    }
    plan->cell->words[WORD_AWAITED] =
        plan_count(plan, plan->launched - 1) + plan_count(plan, plan->launched);
    watch_launch(plan, watch, (struct watch){.stream = plan->last_start.stream});
}

static void replay(void *argument)
{
    struct anvil_plan *plan = argument;

    pthread_mutex_lock(&plan->mutex);
    submit_late(plan);
    pthread_mutex_unlock(&plan->mutex);
}

static void graph_is_gone(void *argument)
{
    struct anvil_plan *plan = argument;

    pthread_mutex_lock(&plan->mutex);
    plan_remove_late_user(plan);
    pthread_mutex_unlock(&plan->mutex);
    plan_drop(plan);
}

/* Locked, until it returns. */
static void discharge_promise(struct anvil_plan *plan)
{
    if (!plan->error)
        plan->promised--; /* else it stands, as work that was lost */
    plan_remove_late_user(plan);
    pthread_mutex_unlock(&plan->mutex);
    plan_drop(plan);
}

static void keep_promise(void *argument)
{
    struct anvil_plan *plan = argument;

    pthread_mutex_lock(&plan->mutex);
    submit_late(plan);
    discharge_promise(plan);
}

/* The graph, and every executable made of it, keeps the caller's reference and late user. */
static int give_to_graph(struct anvil_plan *plan, hipGraph_t graph)
{
    hipUserObject_t object;
    hipError_t error =
        hipUserObjectCreate(&object, plan, graph_is_gone, 1, hipUserObjectNoDestructorSync);

    if (error)
        graph_is_gone(plan);
    else if ((error = hipGraphRetainUserObject(graph, object, 1, hipGraphUserObjectMove)))
        (void)hipUserObjectRelease(object, 1);
    return hip_failed(error, "tie a plan to a graph");
}

/* Locked. */
static int check_late(const struct order *order)
{
    struct anvil_plan *plan = order->plan;
    int rc = plan_check_channels(plan, order->graph ? ANY_OWNER : order->owner);

    for (size_t i = 0; !rc && i < plan->lane_count; i++) {
        const struct anvil_channel *channel = plan->lanes[i]->channel;

        if (channel->single_producer && order->graph)
            rc = fail(EINVAL,
                      "a graph submits from a thread of HIP's, so connect %s without "
                      "single_producer",
                      channel->name);
        else if (channel->single_producer)
            rc = fail(EAGAIN,
                      "a ring is full or in use by a graph, and %s is single_producer, so "
                      "no other thread may submit later: wait, or connect without it",
                      channel->name);
    }
    return rc;
}

static int start_late(const struct order *order)
{
    struct anvil_plan *plan = order->plan;
    hipFunction_t *kernel = &order->device->wait_kernel;
    int rc;

    if (!*kernel && (rc = load_wait_kernel(plan->context, order->device_number, kernel)))
        return rc;
    pthread_mutex_lock(&plan->mutex);
    if (!(rc = check_late(order))) {
        plan->last_start = (struct start){.stream = order->owner, .captured = order->graph};
        plan->promised += !order->graph;
        plan_add_late_user(plan);
        plan_hold(plan);
    }
    pthread_mutex_unlock(&plan->mutex);
    if (rc || (order->graph && (rc = give_to_graph(plan, order->graph))))
        return rc;

    hipError_t error = hipLaunchHostFunc(order->stream, order->graph ? replay : keep_promise, plan);
    if (error && !order->graph) {
        pthread_mutex_lock(&plan->mutex);
        discharge_promise(plan);
    }
    return hip_failed(error, "add a host function to the stream");
}

static void do_nothing(void *unused)
{
    (void)unused;
}

static void drop_plan(void *plan)
{
    plan_drop(plan);
}

static int enqueue_late_wait(void *argument)
{
    const struct order *order = argument;
    struct anvil_plan *plan = order->plan;
    void *arguments[] = {&plan->cell->words};
    hipError_t error = hipModuleLaunchKernel(order->device->wait_kernel, 1, 1, 1, 1, 1, 1, 0,
                                             order->stream, arguments, NULL);

    /* The host function is for its acquire, as capture drops an event. */
    if (!error && order->graph) {
        error = hipLaunchHostFunc(order->stream, do_nothing, NULL);
    } else if (!error) {
        plan_hold(plan); /* its cell must not go to another plan before the kernel has read it */
        if ((error = hipLaunchHostFunc(order->stream, drop_plan, plan)))
            plan_drop(plan);
    }
    return error;
}

static int join_late(struct order *order)
{
    static const char doing[] = "make the stream wait";

    /* Capture looks for the kernel on the current device, not on the stream's. */
    if (order->graph && hipGetStreamDeviceId(NULL) != order->device_number)
        return runtime_aside(order->device_number, enqueue_late_wait, order, doing);
    return hip_failed(enqueue_late_wait(order), doing);
}

/* ---- Either ---- */

static int start(const struct order *order)
{
    int rc = order->graph ? -EAGAIN : start_gated(order);

    return rc == -EAGAIN ? start_late(order) : rc;
}

static int join(struct order *order)
{
    struct anvil_plan *plan = order->plan;

    pthread_mutex_lock(&plan->mutex);
    struct start last = plan->last_start;
    bool matches = last.stream == order->owner && last.captured == (order->graph != NULL);
    plan->last_start.joined |= matches;
    pthread_mutex_unlock(&plan->mutex);
    if (!matches)
        return fail(EINVAL, "the plan was not last started on this stream, or only one of the "
                            "start and the join is captured");

    /* A stream that goes on without waiting must not have the launch running beside it. */
    int rc = last.launch ? join_gated(order, last.launch) : join_late(order);
    return rc ? plan_abandon(plan, rc) : 0;
}

static const void *owner_of(const struct order *order)
{
    static _Thread_local char this_thread;

    if (order->stream == hipStreamPerThread)
        return &this_thread;
    return order->stream ? (const void *)order->stream : order->device;
}

static int find_capture(struct order *order)
{
    hipStreamCaptureStatus status;
    hipError_t error =
        hipStreamGetCaptureInfo_v2(order->stream, &status, NULL, &order->graph, NULL, NULL);

    if (!error && status == hipStreamCaptureStatusInvalidated)
        error = hipErrorStreamCaptureInvalidated;
    return hip_failed(error, "use the stream");
}

static int carry_out(void *argument)
{
    struct order *order = argument;
    int rc;

    if ((rc = find_capture(order)) ||
        (rc = device_lock(order->plan->registry, order->device_number, &order->device)))
        return rc;
    order->owner = owner_of(order);
    if (order->steps & START)
        rc = start(order);
    if (!rc && order->steps & JOIN)
        rc = join(order);
    pthread_mutex_unlock(&order->device->mutex);
    return rc;
}

struct errand {
    int (*work)(void *argument);
    void *argument;
    int rc;
    char failure[ERROR_TEXT_BYTES];
};

static int run_errand(void *argument)
{
    struct errand *errand = argument;

    if ((errand->rc = errand->work(errand->argument)))
        snprintf(errand->failure, sizeof errand->failure, "%s", anvil_last_error());
    return hipSuccess;
}

/* Any call to HIP would wipe an error that the caller has yet to read, so then we step aside. */
static int call_hip(hipStream_t stream, int device, int (*work)(void *), void *argument)
{
    hipError_t unread = hipPeekAtLastError();
    int rc;

    if (!unread || unread == hipErrorNotReady || stream == hipStreamPerThread) {
        if ((rc = work(argument)))
            (void)hipGetLastError(); /* what we met is ours to report */
        return rc;
    }

    struct errand errand = {.work = work, .argument = argument};
    if ((rc = runtime_aside(device, run_errand, &errand, "use the stream")))
        return rc;
    return errand.rc ? fail(-errand.rc, "%s", errand.failure) : 0;
}

static int find_device(const struct anvil_context *context, hipStream_t *stream, int *device)
{
    if (context->options.host_only)
        return fail(ENODEV, "this context is host-only, so it cannot use a HIP stream");
    if (*stream == LEGACY_STREAM)
        *stream = NULL;
    if ((*device = hipGetStreamDeviceId(*stream)) < 0)
        return fail(EINVAL, "%p is not a HIP stream, or has been destroyed", (void *)*stream);
    return 0;
}

static int order_plan(struct anvil_plan *plan, unsigned steps, hipStream_t stream)
{
    struct order order = {.plan = plan, .steps = steps, .stream = stream};
    int rc;

    if ((rc = plan_check_ready(plan)) ||
        (rc = find_device(plan->context, &order.stream, &order.device_number)))
        return rc;
    return call_hip(order.stream, order.device_number, carry_out, &order);
}

int anvil_stream_launch(struct anvil_plan *plan, hipStream_t stream)
{
    return order_plan(plan, START | JOIN, stream);
}

int anvil_stream_start(struct anvil_plan *plan, hipStream_t stream)
{
    return order_plan(plan, START, stream);
}

int anvil_stream_join(struct anvil_plan *plan, hipStream_t stream)
{
    return order_plan(plan, JOIN, stream);
}

/* The plan lives on for as long as the watchdog, the stream or a graph needs it. */
static int order_script(struct anvil_channel *channel, const struct script *script,
                        hipStream_t stream)
{
    struct anvil_plan *plan;
    int rc = plan_create(channel->context, &plan);

    if (rc)
        return rc;
    if (!(rc = plan_add_script(plan, channel, script)) && !(rc = plan_finish(plan)))
        rc = anvil_stream_launch(plan, stream);
    plan_drop(plan);
    return rc;
}

int anvil_stream_submit(const struct anvil_batch *batch, hipStream_t stream)
{
    int rc;

    if ((rc = batch_check(batch)) || (rc = channel_check(batch->channel)))
        return rc;
    return order_script(batch->channel, &batch->script, stream);
}

/* Orders the ranges or, if there are any, the pages. */
static int order_copies(struct anvil_channel *channel, const struct anvil_range *ranges,
                        size_t count, const struct anvil_pages *pages, hipStream_t stream)
{
    struct script script;
    int rc = channel_check(channel);

    if (rc)
        return rc;
    script_init(&script, channel);
    rc = pages ? script_copy_pages(&script, pages) : script_copy_list(&script, ranges, count);
    if (!rc)
        rc = order_script(channel, &script, stream);
    script_free(&script);
    return rc;
}

int anvil_stream_copy(struct anvil_channel *channel, void *dst, const void *src, size_t bytes,
                      hipStream_t stream)
{
    return order_copies(channel, &(struct anvil_range){dst, src, bytes}, 1, NULL, stream);
}

int anvil_stream_copy_list(struct anvil_channel *channel, const struct anvil_range *ranges,
                           size_t count, hipStream_t stream)
{
    return order_copies(channel, ranges, count, NULL, stream);
}

int anvil_stream_copy_pages(struct anvil_channel *channel, const struct anvil_pages *pages,
                            hipStream_t stream)
{
    return pages ? order_copies(channel, NULL, 0, pages, stream) : fail_null("pages");
}

int anvil_stream_error(struct anvil_context *context)
{
    int rc = context_check(context);

    if (rc)
        return rc;

    const struct registry *registry = context->plans;
    if (!registry || !registry->stream_error)
        return 0;
    return fail(-registry->stream_error, "a stream went on without its data: %s",
                registry->stream_failure);
}

static int synchronize(void *stream)
{
    return hip_failed(hipStreamSynchronize(stream), "wait for the stream");
}

int anvil_stream_synchronize(struct anvil_context *context, hipStream_t stream)
{
    int device, rc;

    if ((rc = context_check(context)) || (rc = find_device(context, &stream, &device)) ||
        (rc = call_hip(stream, device, synchronize, stream)))
        return rc;
    return anvil_stream_error(context);
}
