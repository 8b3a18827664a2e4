/* Moves one request's blocks of a paged KV cache to another GPU, and from there to the host. */
#include "check.h"

#include <stdio.h>
#include <string.h>

enum {
    LAYERS = 8,
    POOL_BLOCKS = 64,
    BLOCK_BYTES = 4096,
    REQUEST_BLOCKS = 8
};

#define TIMEOUT_NS UINT64_C(30000000000)

struct pool {
    unsigned char blocks[LAYERS][POOL_BLOCKS][BLOCK_BYTES];
};

/* A pool, and the block table of the request in it. */
struct place {
    anvil_gpu_t gpu;
    struct pool *pool;
    uint32_t table[REQUEST_BLOCKS];
};

static void move_request(struct anvil_channel *channel, const struct place *to,
                         const struct place *from)
{
    struct anvil_pages pages = {
        .dst = to->pool,
        .dst_blocks = to->table,
        .dst_layer_stride = sizeof to->pool->blocks[0],
        .src = from->pool,
        .src_blocks = from->table,
        .src_layer_stride = sizeof from->pool->blocks[0],
        .count = REQUEST_BLOCKS,
        .block_bytes = BLOCK_BYTES,
        .layers = LAYERS,
    };
    anvil_ticket_t ticket;

    CHECK(anvil_copy_pages(channel, &pages, &ticket));
    /* A server would schedule its next step here, and poll with a timeout of 0. */
    CHECK(anvil_wait(channel, ticket, TIMEOUT_NS));
}

static void allocate_on(struct anvil_context *anvil, int device, struct place *place)
{
    CHECK(anvil_gpu_from_hip(anvil, device, &place->gpu));
    CHECK_HIP(hipSetDevice(device));
    CHECK_HIP(hipMalloc((void **)&place->pool, sizeof *place->pool));
}

int main(void)
{
    static struct pool original;
    struct place prefill = {.table = {4, 5, 6, 7, 40, 12, 33, 2}};
    struct place decode = {.table = {20, 21, 22, 23, 9, 63, 0, 31}};
    struct place swap = {.gpu = ANVIL_HOST, .table = {0, 1, 2, 3, 4, 5, 6, 7}};
    struct anvil_channel *to_decode, *to_swap;
    struct anvil_context *anvil;
    int devices;

    CHECK(anvil_open(NULL, &anvil));
    CHECK_HIP(hipGetDeviceCount(&devices));
    allocate_on(anvil, 0, &prefill);
    allocate_on(anvil, devices - 1, &decode);
    CHECK_HIP(hipHostMalloc((void **)&swap.pool, sizeof *swap.pool, 0));
    CHECK(anvil_connect(anvil, prefill.gpu, decode.gpu, NULL, 1, &to_decode));
    CHECK(anvil_connect(anvil, decode.gpu, swap.gpu, NULL, 1, &to_swap));

    for (size_t i = 0; i < sizeof original; i++)
        ((unsigned char *)&original)[i] = (unsigned char)(i % 251 + i / BLOCK_BYTES);
    CHECK_HIP(hipMemcpy(prefill.pool, &original, sizeof original, hipMemcpyHostToDevice));

    move_request(to_decode, &decode, &prefill);
    move_request(to_swap, &swap, &decode);

    for (int layer = 0; layer < LAYERS; layer++)
        for (int i = 0; i < REQUEST_BLOCKS; i++)
            if (memcmp(swap.pool->blocks[layer][swap.table[i]],
                       original.blocks[layer][prefill.table[i]], BLOCK_BYTES) != 0)
                errx(EXIT_FAILURE, "block %d of layer %d is wrong", i, layer);
    printf("%d blocks in each of %d layers verified\n", REQUEST_BLOCKS, LAYERS);

    CHECK(anvil_close(anvil));
    CHECK_HIP(hipHostFree(swap.pool));
    CHECK_HIP(hipFree(decode.pool));
    CHECK_HIP(hipFree(prefill.pool));
    return EXIT_SUCCESS;
}
