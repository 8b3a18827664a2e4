/*
 * How engines wait and tell the time. Every gate lies in host memory and is opened before its
 * channel closes, so no queue is ever left parked.
 */
#include "check/check.h"

#include "frame/clock.h"
#include "frame/must.h"
#include "frame/pattern.h"
#include "workload/flow.h"

#include <anvil/sim.h>

#include <errno.h>
#include <hsa/hsa_ext_amd.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A queue that has not moved for this long counts as held. */
#define HELD_NS (UINT64_C(100) * 1000 * 1000)

enum {
    PAGE_BYTES = 4096,
    PAUSE_US = 50000,
    MAX_SLOWDOWN = 2,
    NEIGHBOUR_COPY_BYTES = 1 << 20,
    NEIGHBOUR_SAMPLES = 5,
    MAX_NEIGHBOURS = 16, /* more than a link has engines, so that two must share one */
};

static void set_gate(uint64_t *gate, uint64_t value)
{
    __atomic_store_n(gate, value, __ATOMIC_RELEASE);
}

static void park(struct probe *probe, const uint64_t *gate, uint64_t target)
{
    if (probe_ok(probe))
        anvil_batch_wait(probe->batch, gate, target);
    probe_submit(probe);
}

static bool is_held(struct probe *probe, uint64_t timeout_ns)
{
    anvil_ticket_t ticket;

    if (!probe_ok(probe) || !probe_note(probe, anvil_flush(probe->channel, &ticket)))
        return false;

    int status = anvil_wait(probe->channel, ticket, timeout_ns);
    if (status != -ETIMEDOUT)
        probe_note(probe, status);
    return status == -ETIMEDOUT;
}

/* Whether a wait for `target` holds the queue while the gate is at `value`. */
static bool holds(struct probe *probe, uint64_t *gate, uint64_t value, uint64_t target,
                  uint64_t timeout_ns)
{
    set_gate(gate, value);
    park(probe, gate, target);

    bool held = is_held(probe, timeout_ns);
    set_gate(gate, target);
    probe_drain(probe);
    return held;
}

struct finding ask_poll_range(const struct node *node)
{
    const uint64_t top = INT32_MAX;
    uint64_t *gate = pinned_alloc(PAGE_BYTES);
    struct probe probe = probe_open(node, node->gpus[0].id, node_first_pair(node).to.id, NULL);
    struct finding found;

    if (!holds(&probe, gate, top - 1, top, HELD_NS))
        found = finding(FAIL, "a wait for 2^31 - 1 passed at 2^31 - 2");
    else if (holds(&probe, gate, top, 1, CHECK_TIMEOUT_NS))
        found = finding(FAIL, "a wait for 1 did not pass at 2^31 - 1");
    else if (holds(&probe, gate, top + 2, 2, 10 * HELD_NS))
        found = finding(PASS, "right below 2^31, as anvil needs; beyond that it is not unsigned");
    else
        found = finding(PASS, "right below 2^31, as anvil needs; beyond that it is unsigned");

    found = probe_close(&probe, found);
    pinned_free(gate);
    return found;
}

/* The median time of a copy, or infinity if one is held. */
static double time_copy(struct probe *probe, char *dst, const char *src)
{
    double samples[NEIGHBOUR_SAMPLES];

    for (unsigned i = 0; i < NEIGHBOUR_SAMPLES; i++) {
        struct stopwatch stopwatch = stopwatch_start();
        anvil_ticket_t ticket;

        probe_note(probe, anvil_copy(probe->channel, dst, src, NEIGHBOUR_COPY_BYTES, &ticket));
        stopwatch_submitted(&stopwatch);
        if (is_held(probe, CHECK_TIMEOUT_NS / 2))
            return INFINITY;
        samples[i] = stopwatch_ns(&stopwatch);
    }
    return percentile(samples, NEIGHBOUR_SAMPLES, 50);
}

static struct finding compare_beside_poll(struct gpu_pair gpus, struct probe *parked,
                                          struct probe *busy)
{
    char *src = gpu_alloc(gpus.from.device, NEIGHBOUR_COPY_BYTES);
    char *dst = gpu_alloc(gpus.to.device, NEIGHBOUR_COPY_BYTES);
    uint64_t *gate = pinned_alloc(PAGE_BYTES);

    double alone_ns = time_copy(busy, dst, src);
    park(parked, gate, 1);
    usleep(PAUSE_US);
    double beside_ns = time_copy(busy, dst, src);
    set_gate(gate, 1);

    /* After an error an engine may still use them. */
    if (probe_drain(parked) && probe_drain(busy)) {
        pinned_free(gate);
        gpu_free(dst);
        gpu_free(src);
    }
    if (isinf(beside_ns))
        return finding(FAIL, "a parked queue stops the other queues of its engine");
    return finding(beside_ns > MAX_SLOWDOWN * alone_ns ? FAIL : PASS,
                   "a copy of 1M takes %.1f us alone and %.1f us beside a parked queue%s",
                   alone_ns / 1000, beside_ns / 1000, anvil_sim_present() ? " (modelled)" : "");
}

struct finding ask_parked_poll(const struct node *node)
{
    const struct gpu_pair gpus = node_first_pair(node);
    struct probe *probes = must_alloc(MAX_NEIGHBOURS, sizeof *probes);
    struct finding found = finding(SKIP, "no two channels could be had on one known engine");
    unsigned count = 0;

    while (count < MAX_NEIGHBOURS && found.verdict == SKIP) {
        struct probe *last = &probes[count++];

        *last = probe_open(node, gpus.from.id, gpus.to.id, NULL);
        int engine = probe_info(last).engine;
        if (engine == ANVIL_ENGINE_UNKNOWN)
            break;
        if (count > 1 && engine == probe_info(probes).engine)
            found = compare_beside_poll(gpus, probes, last);
    }
    while (count)
        found = probe_close(&probes[--count], found);
    free(probes);
    return found;
}

static void *open_later(void *gate)
{
    usleep(PAUSE_US);
    hsa_signal_store_screlease(*(hsa_signal_t *)gate, 0);
    return NULL;
}

/* The copy ends while this thread sleeps in the driver, and only its interrupt can wake it.
 * Infinity if it never ends. */
static double sleep_through_copy(const struct copier *copier)
{
    const struct anvil_range *range = copier->ranges;
    uint64_t hertz;
    hsa_signal_t gate;
    pthread_t opener;

    must_hsa(hsa_system_get_info(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY, &hertz));
    must_hsa(hsa_signal_create(1, 0, NULL, &gate));
    int error = pthread_create(&opener, NULL, open_later, &gate);
    if (error)
        die("cannot start a thread: %s", strerror(error));

    uint64_t start = wall_ns();
    must_hsa(hsa_amd_memory_async_copy(range->dst, copier->peer_agent, range->src,
                                       copier->local_agent, range->bytes, 1, &gate,
                                       *copier->signals));
    hsa_signal_wait_scacquire(*copier->signals, HSA_SIGNAL_CONDITION_LT, 1,
                              hertz * (CHECK_TIMEOUT_NS / 1000000000), HSA_WAIT_STATE_BLOCKED);
    uint64_t ns = wall_ns() - start;

    pthread_join(opener, NULL);
    if (!rocr_signal_wait(*copier->signals, CHECK_TIMEOUT_NS))
        return INFINITY;
    must_hsa(hsa_signal_destroy(gate));
    return (double)ns;
}

struct finding ask_rocr_events(const struct node *node)
{
    const struct gpu_pair gpus = node_first_pair(node);
    struct probe probe = probe_open(node, gpus.from.id, gpus.to.id, NULL);
    struct flow flow;

    flow_open(&flow, node, &(struct copier_options){LIBRARY_ROCR, gpus.from, gpus.to, .get = false},
              PAGE_BYTES, 1);

    double ns = sleep_through_copy(&flow.copier);

    /* An unfinished copy keeps its buffers. */
    if (isinf(ns))
        return probe_close(&probe, finding(FAIL, "a copy through ROCr never finished"));
    if (!flow_close(&flow))
        return probe_close(&probe, finding(FAIL, "ROCr copied wrong bytes"));
    return probe_close(&probe, finding(2 * ns < (double)CHECK_TIMEOUT_NS ? PASS : FAIL,
                                       "ROCr woke after %.0f ms from a wait of %d ms", ns / 1e6,
                                       PAUSE_US / 1000));
}

static void stamp(struct probe *probe, uint64_t *slot)
{
    if (probe_ok(probe))
        anvil_batch_timestamp(probe->batch, slot);
    probe_submit(probe);
    probe_drain(probe);
}

/* Each stamp is taken between two readings of the host's clock, which bound the time between. */
struct finding ask_timestamps(const struct node *node)
{
    if (anvil_sim_present())
        return finding(SKIP, "the simulator's clock does not follow the host's");

    uint64_t *first = pinned_alloc(PAGE_BYTES), *second = first + 4, hertz = 0, host_ns[4];
    struct probe probe = probe_open(node, node->gpus[0].id, ANVIL_HOST, NULL);

    probe_note(&probe, anvil_timestamp_rate(node->context, node->gpus[0].id, &hertz));
    host_ns[0] = wall_ns();
    stamp(&probe, first);
    host_ns[1] = wall_ns();
    usleep(PAUSE_US);
    host_ns[2] = wall_ns();
    stamp(&probe, second);
    host_ns[3] = wall_ns();

    double ns = (double)(*second - *first) * 1e9 / (double)hertz;
    bool agrees = ns > 0.99 * (double)(host_ns[2] - host_ns[1]) &&
                  ns < 1.01 * (double)(host_ns[3] - host_ns[0]);
    struct finding found = probe_close(
        &probe, finding(agrees ? PASS : FAIL, "at %.0f MHz, %.2f ms of the host's were %.2f ms",
                        (double)hertz / 1e6, (double)(host_ns[3] - host_ns[1]) / 1e6, ns / 1e6));
    pinned_free(first);
    return found;
}
