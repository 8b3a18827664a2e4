/* What the parts of `anvil-bench check` share. */
#ifndef ANVIL_BENCH_CHECK_H
#define ANVIL_BENCH_CHECK_H

#include "frame/node.h"

#include <jansson.h>

/* Long for any healthy engine, and short of the driver's own patience with a hung one. */
#define CHECK_TIMEOUT_NS (UINT64_C(5) * 1000 * 1000 * 1000)

enum verdict {
    PASS,
    FAIL,
    SKIP,
};

struct finding {
    enum verdict verdict;
    char detail[640];
};

__attribute__((format(printf, 2, 3))) struct finding finding(enum verdict verdict,
                                                             const char *format, ...);

/* The work on one channel. The first error sticks, and later steps do nothing. */
struct probe {
    struct anvil_channel *channel;
    struct anvil_batch *batch;
    struct finding outcome; /* PASS until then */
    int error;              /* the negative errno, where a call failed */
};

/* `options` may be NULL. */
struct probe probe_open(const struct node *node, anvil_gpu_t local, anvil_gpu_t peer,
                        const struct anvil_channel_options *options);

static inline bool probe_ok(const struct probe *probe)
{
    return probe->outcome.verdict == PASS;
}

/* Takes an anvil call's status. This and the next two return probe_ok. */
bool probe_note(struct probe *probe, int status);

/* Submits the batch and empties it. */
bool probe_submit(struct probe *probe);

/* Waits for all that was submitted. */
bool probe_drain(struct probe *probe);

/* Gives the first error, or else `otherwise`. No engine touches its buffers afterwards. */
struct finding probe_close(struct probe *probe, struct finding otherwise);

struct anvil_channel_info probe_info(struct probe *probe);

/* In the GPU's memory if the host can read that, else in the host's. */
uint64_t *counter_near(const struct node *node, anvil_gpu_t gpu);

/* ---- Conformance: one operation, between each GPU and every peer ---- */

struct trial;
typedef void exercise_fn(struct trial *trial);

exercise_fn exercise_put, exercise_get, exercise_list, exercise_box, exercise_to_two, exercise_fill,
    exercise_write, exercise_signal, exercise_wait;

/* Runs all exercises on a pair before the next, since creating a queue disturbs the whole node. */
void run_conformance(const struct node *node, exercise_fn *const exercises[], size_t count,
                     struct finding findings[]);

/* ---- Questions about the hardware ---- */

typedef struct finding question_fn(const struct node *node);

/* order.c */
question_fn ask_fence_barrier, ask_signal_order, ask_shared_counter, ask_cpu_stores, ask_long_copy,
    ask_ring_wrap;

/* waits.c */
question_fn ask_poll_range, ask_parked_poll, ask_rocr_events, ask_timestamps;

/* engines.c */
question_fn ask_engine_masks, ask_engine_counts;

/* kernels.c */
question_fn ask_kernel_engines, ask_odd_doorbells, ask_kernel_doorbell;

/* The versions, GPUs and engines, for the report. The caller owns it. */
json_t *describe_machine(const struct node *node);

#endif
