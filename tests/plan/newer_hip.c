/* Stands in for the HIP releases whose hipStreamWriteValue64 has no release ahead of the write. */
#include "fixture.h"

#define BYTES (64 * KiB)

hipError_t hipRuntimeGetVersion(int *version)
{
    *version = 70200000;
    return hipSuccess;
}

static uint64_t *reached;

/* The host writes once a plain kernel says that the stream has come this far. */
hipError_t hipStreamWriteValue64(hipStream_t stream, void *ptr, uint64_t value, unsigned flags)
{
    (void)flags;
    assert_hip(hipMemsetD32Async(reached, 1, 1, stream));
    assert_ok(anvil_counter_wait(context, reached, 1, PATIENCE));
    set_flag(ptr, value);
    return hipSuccess;
}

Test(newer_hip, the_engine_reads_what_a_kernel_has_just_written, .fini = close_streams,
     .timeout = 120)
{
    open_node(NULL);
    struct anvil_channel *channel = open_channel(0, 0, NULL);
    unsigned char *src = new_buffer(0, BYTES), *dst = new_buffer(0, BYTES);
    hipStream_t stream = new_stream(0);

    reached = new_counters(0, 1);
    kernel_fill(src, 5, BYTES, stream);
    assert_ok(anvil_stream_start(new_copy_plan(channel, dst, src, BYTES), stream));
    assert_ok(anvil_disconnect(channel)); /* waits for it, and adds nothing to the stream */
    assert_bytes(dst, 5, BYTES);
}
