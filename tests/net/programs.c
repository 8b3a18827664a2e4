/* Random programs on a net channel, against a model made of memcpy. */
#include "peer.h"

#include "support/random.h"

#include <stdlib.h>

#define HALF (PEER_BYTES / 2)

enum {
    OPERATIONS = 40,
    MAX_RANGES = 200,
};

/* Half of one side's memory, as the channel names it and in the model. */
struct area {
    unsigned char *real, *model;
};

struct program {
    struct peer *peer;
    struct anvil_batch *batch;
    struct area dst, src;
    uint64_t random, signals;
};

static size_t below(struct program *program, size_t bound)
{
    return random_below(&program->random, bound);
}

/* From 1 to 2^bits, and each magnitude is as likely as the next. */
static size_t some_size(struct program *program, unsigned bits)
{
    return 1 + below(program, (size_t)2 << below(program, bits));
}

static struct anvil_range model_copy(struct program *program, size_t to, size_t from, size_t bytes)
{
    memcpy(program->dst.model + to, program->src.model + from, bytes);
    return (struct anvil_range){program->dst.real + to, program->src.real + from, bytes};
}

static struct anvil_range some_copy(struct program *program)
{
    size_t bytes = some_size(program, 20), to = below(program, HALF - bytes);

    return model_copy(program, to, below(program, HALF - bytes), bytes);
}

static void copy(struct program *program)
{
    struct anvil_range range = some_copy(program);

    assert_ok(anvil_copy(program->peer->channel, range.dst, range.src, range.bytes, NULL));
}

static void copy_and_signal(struct program *program)
{
    struct anvil_range range = some_copy(program);

    assert_ok(anvil_copy_signal(program->peer->channel, range.dst, range.src, range.bytes,
                                program->peer->counters, 3, NULL));
    program->signals += 3;
}

static void copy_list(struct program *program)
{
    struct anvil_range ranges[MAX_RANGES];
    const size_t count = 1 + below(program, MAX_RANGES), largest = some_size(program, 13);

    for (size_t i = 0; i < count; i++) {
        size_t bytes = 1 + below(program, largest);

        ranges[i] = model_copy(program, i * (HALF / count), below(program, HALF - bytes), bytes);
    }
    assert_ok(anvil_copy_list(program->peer->channel, ranges, count, NULL));
}

static void copy_box(struct program *program)
{
    struct anvil_box box = {program->dst.real, program->src.real, .width = some_size(program, 11)};

    box.height = some_size(program, 6);
    box.depth = some_size(program, 2);
    box.dst_pitch = (box.width + 7) / 4 * 4;
    box.src_pitch = 4096;
    box.dst_slice = box.src_slice = 64 * 4096;
    for (size_t z = 0; z < box.depth; z++)
        for (size_t y = 0; y < box.height; y++)
            model_copy(program, z * box.dst_slice + y * box.dst_pitch,
                       z * box.src_slice + y * box.src_pitch, box.width);
    anvil_batch_copy_box(program->batch, &box);
}

static void copy_to_two(struct program *program)
{
    const size_t bytes = some_size(program, 19);
    struct anvil_range first = model_copy(program, 32, 5, bytes);

    anvil_batch_copy_to_two(program->batch, first.dst, model_copy(program, HALF / 2, 5, bytes).dst,
                            first.src, bytes);
}

static void fill(struct program *program)
{
    const size_t bytes = some_size(program, 19), to = below(program, HALF - bytes);
    const uint8_t value = (uint8_t)below(program, 256);

    memset(program->dst.model + to, value, bytes);
    anvil_batch_fill(program->batch, program->dst.real + to, value, bytes);
}

static void write_words(struct program *program)
{
    const size_t bytes = 4 * some_size(program, 10), to = 4 * below(program, (HALF - bytes) / 4);

    make_pattern(program->dst.model + to, bytes, program->random);
    anvil_batch_write(program->batch, program->dst.real + to, program->dst.model + to, bytes);
}

static void wait_for_own_signals(struct program *program)
{
    anvil_batch_signal(program->batch, program->peer->counters, 1);
    anvil_batch_wait(program->batch, program->peer->counters, ++program->signals);
}

void check_random_programs(struct peer *peer, unsigned char *local, unsigned rounds)
{
    static void (*const operations[])(struct program *) = {
        copy, copy,        copy_and_signal,      copy_list, copy_list, copy_box, copy_to_two,
        fill, write_words, wait_for_own_signals,
    };
    unsigned char *ours = new_pattern(1), *theirs = new_pattern(2);
    const struct area areas[] = {{local, ours},
                                 {local + HALF, ours + HALF},
                                 {peer->memory, theirs},
                                 {peer->memory + HALF, theirs + HALF}};
    const bool on_gpu = info_of(peer->channel).local != ANVIL_HOST;
    struct program program = {.peer = peer, .random = 1};

    if (on_gpu)
        upload(local, ours, PEER_BYTES);
    else
        memcpy(local, ours, PEER_BYTES);
    memcpy(peer->window->memory, theirs, PEER_BYTES);
    peer_store(peer);
    assert_ok(anvil_batch_create(peer->channel, &program.batch));
    for (unsigned round = 0; round < rounds; round++) {
        for (unsigned i = 0; i < OPERATIONS; i++) {
            size_t to = below(&program, 4);

            program.dst = areas[to];
            program.src = areas[(to + 1 + below(&program, 3)) % 4];
            anvil_batch_reset(program.batch);
            operations[below(&program, sizeof operations / sizeof *operations)](&program);
            assert_ok(anvil_batch_submit(program.batch, NULL));
        }
        finish(peer->channel);
        cr_assert_eq(memcmp(peer_look(peer)->memory, theirs, PEER_BYTES), 0, "round %u", round);
        cr_assert_eq(peer->window->counters[0], program.signals);
        if (on_gpu)
            assert_holds(local, ours, PEER_BYTES);
        else
            cr_assert_eq(memcmp(local, ours, PEER_BYTES), 0, "round %u", round);
    }
    anvil_batch_destroy(program.batch);
}
