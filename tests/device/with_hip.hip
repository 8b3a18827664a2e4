/* anvil/device.h as users compile it: beside HIP's own header, in both passes of one file. */
#include <hip/hip_runtime.h>

#include <anvil/device.h>

__global__ void send(anvil_device_channel *channel, float *remote, float *tile, uint64_t *ready)
{
    tile[threadIdx.x] = 1;
    __syncthreads();
    if (threadIdx.x == 0)
        anvil_device_copy_signal(channel, remote, tile, blockDim.x * sizeof *tile, ready, 1);
}

int launch(anvil_channel *channel, float *remote, float *tile, uint64_t *ready)
{
    anvil_device_channel *device;
    int rc = anvil_device_channel_of(channel, &device);

    if (!rc)
        send<<<1, 256>>>(device, remote, tile, ready);
    return rc;
}
