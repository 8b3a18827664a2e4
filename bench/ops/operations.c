#include "ops/operations.h"

#include "frame/clock.h"
#include "frame/must.h"

#include <hsa/hsa_ext_amd.h>

/* Defines a call, in whose body `w` is the workbench. */
#define CALL(name)                                                                                 \
    static inline void name##_on(struct workbench *w);                                             \
    static void name(void *workbench)                                                              \
    {                                                                                              \
        name##_on(workbench);                                                                      \
    }                                                                                              \
    static inline void name##_on(struct workbench *w)

#define CHANNEL (w->copier.channels[0])
#define TICKET  (w->copier.tickets)
#define BLOCK   (*w->layout.ranges)

/* ---- Copies and signals ---- */

CALL(copy)
{
    must(anvil_copy(CHANNEL, BLOCK.dst, BLOCK.src, BLOCK.bytes, TICKET));
}

CALL(copy_list)
{
    must(anvil_copy_list(CHANNEL, w->layout.ranges, w->layout.count, TICKET));
}

CALL(copy_pages)
{
    must(anvil_copy_pages(CHANNEL, &w->layout.pages, TICKET));
}

CALL(copy_each)
{
    for (size_t i = 0; i < w->layout.count; i++)
        w->copier.submit(&w->copier);
}

CALL(signal_counter)
{
    must(anvil_signal(CHANNEL, w->counter, 1, NULL));
    w->signals++;
}

CALL(signal_hip)
{
    must_hip(hipStreamWriteValue64(w->copier.stream, w->slot, 1, 0));
}

CALL(copy_signal)
{
    must(anvil_copy_signal(CHANNEL, BLOCK.dst, BLOCK.src, BLOCK.bytes, w->counter, 1, NULL));
    w->signals++;
}

CALL(copy_signal_hip)
{
    copy_each_on(w);
    signal_hip_on(w);
}

CALL(copy_flush)
{
    must(anvil_copy(CHANNEL, BLOCK.dst, BLOCK.src, BLOCK.bytes, NULL));
    must(anvil_flush(CHANNEL, TICKET));
}

CALL(record_hip)
{
    must_hip(hipEventRecord(w->event, w->copier.stream));
}

CALL(copy_flush_hip)
{
    copy_each_on(w);
    record_hip_on(w);
}

/* ---- Waits for what is already done ---- */

CALL(wait_ticket)
{
    must(anvil_wait(CHANNEL, *TICKET, BENCH_TIMEOUT_NS));
}

CALL(wait_rocr)
{
    hsa_signal_wait_scacquire(*w->copier.signals, HSA_SIGNAL_CONDITION_EQ, 1, UINT64_MAX,
                              HSA_WAIT_STATE_ACTIVE);
}

CALL(wait_hip)
{
    must_hip(hipStreamSynchronize(w->copier.stream));
}

CALL(wait_counter)
{
    must(anvil_counter_wait(w->context, w->pinned, 1, BENCH_TIMEOUT_NS));
}

/* ---- Batches of one operation ---- */

static inline void submit_batch(struct workbench *w)
{
    must(anvil_batch_submit(w->batch, TICKET));
    anvil_batch_reset(w->batch);
}

CALL(batch_copy)
{
    anvil_batch_copy(w->batch, BLOCK.dst, BLOCK.src, BLOCK.bytes);
    submit_batch(w);
}

CALL(batch_list)
{
    anvil_batch_copy_list(w->batch, w->layout.ranges, w->layout.count);
    submit_batch(w);
}

CALL(batch_pages)
{
    anvil_batch_copy_pages(w->batch, &w->layout.pages);
    submit_batch(w);
}

/* The first call builds it. */
CALL(batch_again)
{
    if (!w->built)
        anvil_batch_copy_list(w->batch, w->layout.ranges, w->layout.count);
    w->built = true;
    must(anvil_batch_submit(w->batch, TICKET));
}

static inline size_t pitch(const struct workbench *w)
{
    return w->layout.buffer_bytes / w->layout.count;
}

CALL(batch_box)
{
    anvil_batch_copy_box(w->batch,
                         &(struct anvil_box){BLOCK.dst, BLOCK.src, BLOCK.bytes, w->layout.count,
                                             .dst_pitch = pitch(w), .src_pitch = pitch(w)});
    submit_batch(w);
}

CALL(box_rocr)
{
    const hsa_pitched_ptr_t dst = {BLOCK.dst, pitch(w), w->layout.buffer_bytes};
    const hsa_pitched_ptr_t src = {(void *)BLOCK.src, pitch(w), w->layout.buffer_bytes};
    const hsa_dim3_t origin = {0}, extent = {(uint32_t)BLOCK.bytes, (uint32_t)w->layout.count, 1};

    must_hsa(hsa_amd_memory_async_copy_rect(&dst, &origin, &src, &origin, &extent,
                                            w->copier.local_agent, hsaDeviceToDevice, 0, NULL,
                                            w->copier.signals[w->copier.started++]));
}

/* The second destination is the gap after the first. */
CALL(batch_to_two)
{
    anvil_batch_copy_to_two(w->batch, BLOCK.dst, (char *)BLOCK.dst + BLOCK.bytes, BLOCK.src,
                            BLOCK.bytes);
    submit_batch(w);
}

CALL(batch_fill)
{
    anvil_batch_fill(w->batch, BLOCK.dst, 1, BLOCK.bytes);
    submit_batch(w);
}

CALL(fill_hip)
{
    must_hip(hipMemsetAsync(BLOCK.dst, 1, BLOCK.bytes, w->copier.stream));
}

CALL(batch_write)
{
    anvil_batch_write(w->batch, BLOCK.dst, w->pinned, BLOCK.bytes);
    submit_batch(w);
}

CALL(write_hip)
{
    must_hip(hipMemcpyAsync((void *)BLOCK.src, w->pinned, BLOCK.bytes, hipMemcpyHostToDevice,
                            w->copier.stream));
}

CALL(batch_barrier)
{
    anvil_batch_copy(w->batch, BLOCK.dst, BLOCK.src, BLOCK.bytes);
    anvil_batch_barrier(w->batch);
    batch_copy_on(w);
}

CALL(batch_signal)
{
    anvil_batch_signal(w->batch, w->counter, 1);
    submit_batch(w);
}

CALL(batch_wait)
{
    anvil_batch_wait(w->batch, w->pinned, 1);
    submit_batch(w);
}

CALL(stream_wait_hip)
{
    must_hip(
        hipStreamWaitValue64(w->copier.stream, w->pinned, 1, hipStreamWaitValueGte, UINT64_MAX));
}

CALL(batch_timestamp)
{
    anvil_batch_timestamp(w->batch, w->slot);
    submit_batch(w);
}

CALL(batch_flush_hdp)
{
    anvil_batch_flush_hdp(w->batch);
    submit_batch(w);
}

/* ---- Setting up, each with its undoing ---- */

CALL(create_batch)
{
    struct anvil_batch *batch;

    must(anvil_batch_create(CHANNEL, &batch));
    anvil_batch_destroy(batch);
}

CALL(create_counters)
{
    uint64_t *counters;

    must(anvil_counter_create(w->context, w->layout.gpus.from.id, BLOCK.bytes / sizeof *counters,
                              &counters));
    must(anvil_counter_destroy(w->context, counters));
}

CALL(create_counters_hip)
{
    void *counters;

    must_hip(hipExtMallocWithFlags(&counters, BLOCK.bytes, hipDeviceMallocFinegrained));
    must_hip(hipMemset(counters, 0, BLOCK.bytes));
    must_hip(hipFree(counters));
}

CALL(export_memory)
{
    struct anvil_handle handle;

    must(anvil_export(w->context, BLOCK.dst, BLOCK.bytes, &handle));
    must(anvil_unexport(w->context, &handle));
}

CALL(export_hip)
{
    hipIpcMemHandle_t handle;

    must_hip(hipIpcGetMemHandle(&handle, w->layout.pages.dst));
}

CALL(import_memory)
{
    void *memory;

    must(anvil_import(w->context, w->layout.gpus.to.id, &w->exported, &memory));
    must(anvil_unimport(w->context, memory));
}

CALL(connect_peer)
{
    struct anvil_channel *channel;

    must(
        anvil_connect(w->context, w->layout.gpus.from.id, w->layout.gpus.to.id, NULL, 1, &channel));
    must(anvil_disconnect(channel));
}

CALL(connect_hip)
{
    hipStream_t stream;

    (void)w;
    must_hip(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    must_hip(hipStreamDestroy(stream));
}

CALL(open_context)
{
    struct anvil_context *context;

    (void)w;
    must(anvil_open(NULL, &context));
    must(anvil_close(context));
}

/* ---- Queries ---- */

CALL(query_channel)
{
    must(anvil_channel_query(
        CHANNEL, &(struct anvil_channel_info){.size = sizeof(struct anvil_channel_info)}));
}

CALL(dump_channel)
{
    char text[1024];

    must(anvil_channel_dump(CHANNEL, text, sizeof text));
}

CALL(map_gpus)
{
    anvil_gpu_t gpu;
    int device;

    must(anvil_gpu_from_hip(w->context, w->layout.gpus.to.device, &gpu));
    must(anvil_gpu_to_hip(w->context, gpu, &device));
}

CALL(query_rate)
{
    uint64_t hertz;

    must(anvil_timestamp_rate(w->context, w->layout.gpus.from.id, &hertz));
}

/* ---- The table ---- */

static const struct input sizes[] = {{1, 64, 256}, {1, 5 << 20, 2}, {0}};
static const struct input inline_sizes[] = {{1, 8, 256}, {1, 2048, 32}, {0}};
static const struct input lists[] = {{16, 3000, 32}, {1000, 3000, 1}, {0}};
static const struct input boxes[] = {{4, 256, 256}, {4000, 1000, 2}, {0}};
static const struct input counters[] = {{1, 8, 2}, {1, 32 << 10, 2}, {0}};
static const struct input exports[] = {{1, 4096, 2}, {1, 16 << 20, 2}, {0}};

#define ROCR_COPY [LIBRARY_ROCR] = {"hsa_amd_memory_async_copy", copy_each}
#define HIP_COPY  [LIBRARY_HIP] = {"hipMemcpyPeerAsync", copy_each}

/* clang-format off */
const struct operation operations[] = {
    {"copy", sizes, {{"anvil_copy", copy}, ROCR_COPY, HIP_COPY}, .copies = true},
    {"list", lists, {{"anvil_copy_list", copy_list}, ROCR_COPY, HIP_COPY},
     SHAPE_SHUFFLED, .copies = true},
    {"pages", lists, {{"anvil_copy_pages", copy_pages}, ROCR_COPY, HIP_COPY},
     SHAPE_PAGED, .copies = true},
    {"signal", .calls = {{"anvil_signal", signal_counter},
                         [LIBRARY_HIP] = {"hipStreamWriteValue64", signal_hip}}},
    {"copy-signal", sizes, {{"anvil_copy_signal", copy_signal}, ROCR_COPY,
                            {"copy, hipStreamWriteValue64", copy_signal_hip}}, .copies = true},
    {"flush", .calls = {{"copy, anvil_flush", copy_flush},
                        [LIBRARY_HIP] = {"copy, hipEventRecord", copy_flush_hip}}, .copies = true},
    {"wait", .calls = {{"anvil_wait", wait_ticket}, {"hsa_signal_wait_scacquire", wait_rocr},
                       {"hipStreamSynchronize", wait_hip}}},
    {"counter-wait", .calls = {{"anvil_counter_wait", wait_counter}}},

    {"batch-copy", sizes, {{"anvil_batch_copy", batch_copy}}, .copies = true},
    {"batch-list", lists, {{"anvil_batch_copy_list", batch_list}}, SHAPE_SHUFFLED, .copies = true},
    {"batch-pages", lists, {{"anvil_batch_copy_pages", batch_pages}}, SHAPE_PAGED, .copies = true},
    {"batch-again", lists, {{"anvil_batch_submit", batch_again}}, SHAPE_SHUFFLED, .copies = true},
    {"batch-box", boxes, {{"anvil_batch_copy_box", batch_box},
                          {"hsa_amd_memory_async_copy_rect", box_rocr}},
     SHAPE_SPACED, .copies = true},
    {"batch-to-two", sizes, {{"anvil_batch_copy_to_two", batch_to_two}}, .shape = SHAPE_SPACED},
    {"batch-fill", sizes, .calls = {{"anvil_batch_fill", batch_fill},
                                    [LIBRARY_HIP] = {"hipMemsetAsync", fill_hip}}},
    {"batch-write", inline_sizes, .calls = {{"anvil_batch_write", batch_write},
                                            [LIBRARY_HIP] = {"hipMemcpyAsync", write_hip}}},
    {"batch-barrier", .calls = {{"copy, anvil_batch_barrier, copy", batch_barrier}}, .copies = true},
    {"batch-signal", .calls = {{"anvil_batch_signal", batch_signal}}},
    {"batch-wait", .calls = {{"anvil_batch_wait", batch_wait},
                             [LIBRARY_HIP] = {"hipStreamWaitValue64", stream_wait_hip}}},
    {"batch-timestamp", .calls = {{"anvil_batch_timestamp", batch_timestamp},
                                  [LIBRARY_HIP] = {"hipEventRecord", record_hip}}},
    {"batch-flush-hdp", .calls = {{"anvil_batch_flush_hdp", batch_flush_hdp}}},
    {"batch-create", .calls = {{"anvil_batch_create, destroy", create_batch}}},

    {"counters", counters, {{"anvil_counter_create, destroy", create_counters},
                            [LIBRARY_HIP] = {"allocate, hipMemset, hipFree", create_counters_hip}},
     .blocks = true},
    {"export", exports, {{"anvil_export, unexport", export_memory},
                         [LIBRARY_HIP] = {"hipIpcGetMemHandle", export_hip}}, .blocks = true},
    {"import", exports, {{"anvil_import, unimport", import_memory}}, .blocks = true},
    {"connect", .calls = {{"anvil_connect, disconnect", connect_peer},
                          [LIBRARY_HIP] = {"hipStreamCreate, Destroy", connect_hip}}, .blocks = true},
    {"open", .calls = {{"a second anvil_open, close", open_context}}, .blocks = true},

    {"query", .calls = {{"anvil_channel_query", query_channel}}},
    {"dump", .calls = {{"anvil_channel_dump", dump_channel}}},
    {"gpu-ids", .calls = {{"anvil_gpu_from_hip, to_hip", map_gpus}}, .blocks = true},
    {"timestamp-rate", .calls = {{"anvil_timestamp_rate", query_rate}}, .blocks = true},
    {0},
};
/* clang-format on */

_Static_assert(sizeof operations / sizeof *operations <= MAX_OPERATIONS + 1, "too many operations");
