/*
 * Orders the engines' work on HIP streams. The work starts after the stream's earlier work and sees
 * what that wrote; the stream's later work sees what it wrote; the host does not wait for either.
 * No compute unit moves data, though one wavefront waits for the engines.
 *
 * Graphs. Every call but anvil_stream_synchronize can be captured. Capture moves nothing, and the
 * graph replays any number of times. Replay no graph after anvil_close. A graph that is given to
 * hipGraphExecUpdate must outlive the replays that follow.
 *
 * Channels. A stream owns a channel while it has work parked there, and others get -EBUSY. Give
 * streams that run side by side channels of their own. -E2BIG: more than half a ring of packets.
 *
 * Failure. Work that has not landed within the context's timeout of the stream reaching it is
 * stopped: its channels fail for good, and the stream goes on without the data. HIP knows nothing
 * of that, so ask anvil_stream_error or anvil_stream_synchronize before you trust a result.
 */
#ifndef ANVIL_HIP_H
#define ANVIL_HIP_H

#include <anvil/anvil.h>
#include <anvil/plan.h>

#include <hip/hip_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As their namesakes in anvil/anvil.h. The arguments are read now, and the data later. */
int anvil_stream_copy(struct anvil_channel *channel, void *dst, const void *src, size_t bytes,
                      hipStream_t stream);
int anvil_stream_copy_list(struct anvil_channel *channel, const struct anvil_range *ranges,
                           size_t count, hipStream_t stream);
int anvil_stream_copy_pages(struct anvil_channel *channel, const struct anvil_pages *pages,
                            hipStream_t stream);
int anvil_stream_submit(const struct anvil_batch *batch, hipStream_t stream);

/* anvil_stream_start, then anvil_stream_join. */
int anvil_stream_launch(struct anvil_plan *plan, hipStream_t stream);

/* Launches the plan after the stream's earlier work. The stream goes on beside it. */
int anvil_stream_start(struct anvil_plan *plan, hipStream_t stream);

/* The stream's later work waits for the plan. -EINVAL: it was not last started on this stream. */
int anvil_stream_join(struct anvil_plan *plan, hipStream_t stream);

/*
 * 0, or the first failure of any work that this context had on streams or in graphs. It is set
 * before the stream goes on, and it stays. Cheap, and safe in a host function.
 */
int anvil_stream_error(struct anvil_context *context);

/* hipStreamSynchronize, then anvil_stream_error. */
int anvil_stream_synchronize(struct anvil_context *context, hipStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
