/*
 * One stream computes a matrix band by band, and an engine sends each band to a peer while the
 * next is computed. A memset stands in for the GEMM.
 */
#include "check.h"

#include <anvil/hip.h>

#include <stdio.h>

enum {
    BANDS = 4,
    BAND_BYTES = 1 << 20,
    MATRIX_BYTES = BANDS * BAND_BYTES
};

int main(void)
{
    static char seen[MATRIX_BYTES];
    struct anvil_plan *sends[BANDS];
    struct anvil_channel *channel;
    struct anvil_context *anvil;
    anvil_gpu_t local, peer;
    char *matrix, *remote;
    hipStream_t stream;
    int devices;

    CHECK_HIP(hipGetDeviceCount(&devices));
    CHECK_HIP(hipSetDevice(devices - 1));
    CHECK_HIP(hipMalloc((void **)&remote, MATRIX_BYTES));
    CHECK_HIP(hipSetDevice(0));
    CHECK_HIP(hipMalloc((void **)&matrix, MATRIX_BYTES));
    CHECK_HIP(hipStreamCreate(&stream));

    CHECK(anvil_open(NULL, &anvil));
    CHECK(anvil_gpu_from_hip(anvil, 0, &local));
    CHECK(anvil_gpu_from_hip(anvil, devices - 1, &peer));
    CHECK(anvil_connect(anvil, local, peer, NULL, 1, &channel));
    for (int band = 0; band < BANDS; band++) {
        size_t offset = (size_t)band * BAND_BYTES;

        CHECK(anvil_plan_create(anvil, &sends[band]));
        anvil_plan_copy(sends[band], channel, remote + offset, matrix + offset, BAND_BYTES);
        CHECK(anvil_plan_finish(sends[band]));
    }

    for (int band = 0; band < BANDS; band++) {
        CHECK_HIP(hipMemsetAsync(matrix + band * BAND_BYTES, 'a' + band, BAND_BYTES, stream));
        CHECK(anvil_stream_start(sends[band], stream)); /* the stream does not wait for it */
    }
    /* A channel works in order, so the last band is the last to land. */
    CHECK(anvil_stream_join(sends[BANDS - 1], stream));
    CHECK_HIP(hipMemsetAsync(matrix, 0, MATRIX_BYTES, stream)); /* free for the next step */
    CHECK(anvil_stream_synchronize(anvil, stream));

    CHECK_HIP(hipMemcpy(seen, remote, MATRIX_BYTES, hipMemcpyDeviceToHost));
    for (int i = 0; i < MATRIX_BYTES; i++)
        if (seen[i] != 'a' + i / BAND_BYTES)
            errx(EXIT_FAILURE, "byte %d is wrong", i);
    printf("%d bands sent beside the stream's work, and verified\n", BANDS);

    CHECK(anvil_close(anvil));
    CHECK_HIP(hipStreamDestroy(stream));
    CHECK_HIP(hipFree(matrix));
    CHECK_HIP(hipFree(remote));
    return EXIT_SUCCESS;
}
