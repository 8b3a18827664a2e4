#include "frame/pattern.h"

#include "frame/must.h"
#include "frame/progress.h"

#include <err.h>
#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <string.h>

enum {
    PIECE_BYTES = 4 << 20 /* bounds the host memory that a large buffer costs */
};

/* What memory should hold: `bytes` on the host where there are some, else a pattern. */
struct contents {
    const unsigned char *bytes;
    uint64_t seed;
    uint64_t flip;
};

/* In place of a device. */
#define ON_HOST (-1)

uint64_t pattern_word(uint64_t seed, uint64_t index)
{
    uint64_t word =
        (index + 1) * UINT64_C(0x9e3779b97f4a7c15) + seed * UINT64_C(0xd6e8feb86659fd93);

    word = (word ^ word >> 32) * UINT64_C(0xd6e8feb86659fd93);
    return word ^ word >> 32;
}

static void generate(unsigned char *piece, size_t bytes, size_t offset, struct contents contents)
{
    if (contents.bytes) {
        memcpy(piece, contents.bytes + offset, bytes);
        return;
    }

    size_t words = bytes / 8;
    for (size_t i = 0; i < words; i++) {
        uint64_t word = pattern_word(contents.seed, offset / 8 + i) ^ contents.flip;

        memcpy(piece + 8 * i, &word, 8);
    }
    uint64_t last = pattern_word(contents.seed, offset / 8 + words) ^ contents.flip;
    memcpy(piece + 8 * words, &last, bytes % 8);
}

static size_t piece_bytes(size_t left)
{
    return left < PIECE_BYTES ? left : PIECE_BYTES;
}

/* HIP's current device is left as it was. */
static void hip_copy(int device, void *dst, const void *src, size_t bytes)
{
    int current;

    must_hip(hipGetDevice(&current));
    must_hip(hipSetDevice(device));
    must_hip(hipMemcpy(dst, src, bytes, hipMemcpyDefault));
    must_hip(hipStreamSynchronize(NULL));
    must_hip(hipSetDevice(current));
}

static void fill(int device, unsigned char *memory, size_t bytes, struct contents contents)
{
    unsigned char *piece = must_alloc(piece_bytes(bytes), 1);

    for (size_t offset = 0; offset < bytes; offset += PIECE_BYTES) {
        size_t length = piece_bytes(bytes - offset);

        generate(piece, length, offset, contents);
        hip_copy(device, memory + offset, piece, length);
    }
    free(piece);
}

static bool same(const unsigned char *found, const unsigned char *expected, size_t bytes,
                 size_t offset)
{
    if (memcmp(found, expected, bytes) == 0)
        return true;

    size_t i = 0;
    while (i + 1 < bytes && found[i] == expected[i])
        i++;
    progress_end();
    warnx("bad data: byte %zu is 0x%02x, not 0x%02x", offset + i, found[i], expected[i]);
    return false;
}

static bool verify(int device, const unsigned char *memory, size_t bytes, struct contents contents)
{
    unsigned char *expected = must_alloc(piece_bytes(bytes), 2);
    unsigned char *fetched = expected + piece_bytes(bytes);
    bool right = true;

    for (size_t offset = 0; right && offset < bytes; offset += PIECE_BYTES) {
        size_t length = piece_bytes(bytes - offset);

        generate(expected, length, offset, contents);
        if (device != ON_HOST)
            hip_copy(device, fetched, memory + offset, length);
        right = same(device == ON_HOST ? memory + offset : fetched, expected, length, offset);
    }
    free(expected);
    return right;
}

void pattern_fill(void *memory, size_t bytes, uint64_t seed)
{
    generate(memory, bytes, 0, (struct contents){.seed = seed});
}

void pattern_spoil(void *memory, size_t bytes, uint64_t seed)
{
    generate(memory, bytes, 0, (struct contents){.seed = seed, .flip = UINT64_MAX});
}

bool pattern_verify(const void *memory, size_t bytes, uint64_t seed)
{
    return verify(ON_HOST, memory, bytes, (struct contents){.seed = seed});
}

void gpu_fill(int device, void *memory, size_t bytes, uint64_t seed)
{
    fill(device, memory, bytes, (struct contents){.seed = seed});
}

void gpu_spoil(int device, void *memory, size_t bytes, uint64_t seed)
{
    fill(device, memory, bytes, (struct contents){.seed = seed, .flip = UINT64_MAX});
}

bool gpu_verify(int device, const void *memory, size_t bytes, uint64_t seed)
{
    return verify(device, memory, bytes, (struct contents){.seed = seed});
}

void gpu_write(int device, void *memory, const void *contents, size_t bytes)
{
    hip_copy(device, memory, contents, bytes);
}

bool gpu_equals(int device, const void *memory, const void *expected, size_t bytes)
{
    return verify(device, memory, bytes, (struct contents){.bytes = expected});
}
