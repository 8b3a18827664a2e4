/*
 * A plan is a transfer over many channels that is recorded once and launched many times: from the
 * host, queued ahead behind a flag, or on a stream or in a graph (anvil/hip.h).
 *
 * A plan holds one process's part of the transfer. Its channels may belong to several local GPUs.
 * Each runs its own part of the recording in which, as in a batch, order comes only from a barrier,
 * signal or credit. Channels, GPUs and processes order each other with credits.
 */
#ifndef ANVIL_PLAN_H
#define ANVIL_PLAN_H

#include <anvil/anvil.h>

#ifdef __cplusplus
extern "C" {
#endif

struct anvil_plan;

int anvil_plan_create(struct anvil_context *context, struct anvil_plan **plan);

/*
 * Waits for the plan's launches under the context's deadline, and releases what it owns. A launch
 * that is still unfinished is stopped, which fails its channels. The plan is gone either way.
 * anvil_close destroys the plans that are left. NULL is ignored.
 */
int anvil_plan_destroy(struct anvil_plan *plan);

/* ---- Recording ----
 *
 * One thread records. The first error sticks, also that of a call which returns it, and
 * anvil_plan_finish reports it.
 */

void anvil_plan_copy(struct anvil_plan *plan, struct anvil_channel *channel, void *dst,
                     const void *src, size_t bytes);

/* Appends what the batch holds now to the work of the batch's channel. */
void anvil_plan_add(struct anvil_plan *plan, const struct anvil_batch *batch);

/*
 * A credit is a counter that any channels give to and one channel takes from. Each launch must
 * take as many as it is given, so nothing is reset and nothing wraps, however many launches run.
 */

/* Gives `count` credits once the channel's earlier work has landed. */
void anvil_plan_give(struct anvil_plan *plan, struct anvil_channel *channel, uint64_t *credit,
                     uint32_t count);

/*
 * Holds the channel's later work until `count` more credits have come. A take costs one packet,
 * and each counter one more a launch. -ERANGE: 2^30 or more from one counter in a launch.
 */
void anvil_plan_take(struct anvil_plan *plan, struct anvil_channel *channel, uint64_t *credit,
                     uint32_t count);

/*
 * Gives one credit to `theirs` and takes one from `mine`. Where a peer does the mirror image,
 * neither goes on until both have come this far. Meet, copy, meet is a safe exchange: the first
 * says that the buffers are free, and the second that the data has landed.
 */
void anvil_plan_meet(struct anvil_plan *plan, struct anvil_channel *channel, uint64_t *theirs,
                     uint64_t *mine);

/* Appends to the text that explains the plan to people. */
__attribute__((format(printf, 2, 3))) void anvil_plan_explain(struct anvil_plan *plan,
                                                              const char *format, ...);

/* Ends the recording. -E2BIG: a channel's part is more than half of its ring. */
int anvil_plan_finish(struct anvil_plan *plan);

/* ---- What a plan owns ----
 *
 * Each is released by anvil_plan_destroy, last first, once no engine can touch it.
 */

/* As anvil_connect, for one channel. */
int anvil_plan_connect(struct anvil_plan *plan, anvil_gpu_t local, anvil_gpu_t peer,
                       const struct anvil_channel_options *options, struct anvil_channel **channel);

/* As anvil_counter_create. Credits are best kept on the GPU that takes them. */
int anvil_plan_credits(struct anvil_plan *plan, anvil_gpu_t where, size_t count,
                       uint64_t **credits);

/* As anvil_export and anvil_import. */
int anvil_plan_export(struct anvil_plan *plan, void *memory, size_t bytes,
                      struct anvil_handle *handle);
int anvil_plan_import(struct anvil_plan *plan, anvil_gpu_t local, const struct anvil_handle *handle,
                      void **memory);

/* Returns 0 or a negative errno. */
typedef int anvil_release_fn(struct anvil_context *context, void *resource);

/* Hands over anything else, such as staging memory. If this fails, it is released at once. */
int anvil_plan_adopt(struct anvil_plan *plan, anvil_release_fn *release, void *resource);

/* ---- Launching ----
 *
 * Any thread may launch a finished plan. A launch goes to all of the plan's channels or to none,
 * with one doorbell each. It starts after the earlier work of each channel, and after the whole of
 * this plan's previous launch. Processes must launch plans that share channels in the same order.
 *
 * A plan's tickets count its launches from 1. `ticket` may be NULL.
 *
 * -EBUSY: a stream or another plan has waits parked on one of the channels. -EIO: one has failed.
 */

/* Blocks only while a ring is full; -ETIMEDOUT if it stays so. */
int anvil_plan_launch(struct anvil_plan *plan, anvil_ticket_t *ticket);

/*
 * Queues a launch that the engines start by themselves once *flag >= value, with the limits of
 * anvil_batch_wait. The plan owns its channels until that launch ends. -EAGAIN: a ring is full.
 */
int anvil_plan_launch_when(struct anvil_plan *plan, const uint64_t *flag, uint64_t value,
                           anvil_ticket_t *ticket);

/*
 * On 0, that launch has landed on all channels. A timeout of 0 polls. -ETIMEDOUT cancels nothing,
 * and names the GPUs and packets that are stuck. -EIO: it was stopped, and will never land.
 */
int anvil_plan_wait(struct anvil_plan *plan, anvil_ticket_t ticket, uint64_t timeout_ns);

struct anvil_plan_info {
    size_t size; /* set by the caller */
    size_t channels;
    size_t packets;            /* recorded, on all channels; a launch adds up to three to each */
    uint64_t launched, landed; /* launches, those of streams and graphs included */
    int error;                 /* 0, or the errno that has stuck */
    const char *explanation;   /* valid until the plan is explained further or destroyed */
};

int anvil_plan_query(struct anvil_plan *plan, struct anvil_plan_info *info);

#ifdef __cplusplus
}
#endif

#endif
