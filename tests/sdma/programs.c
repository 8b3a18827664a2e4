/* Random programs of every operation, against a model made of memcpy. */
#include "support/node.h"
#include "support/random.h"

enum {
    ARENA = 64 << 10, /* on each of two GPUs and the host */
    ARENAS = 3,
    CELL = 2 << 10, /* one operation keeps to whole cells, which is how a batch avoids races */
    CELLS = ARENAS * ARENA / CELL,
    BLOCKS = 8,
    BLOCK = 64,
};

struct program {
    uint64_t seed;
    struct anvil_channel *channel;
    struct anvil_batch *batch;
    unsigned char *arenas[ARENAS], model[ARENAS * ARENA];
    uint64_t *counter, signalled;
    size_t cells[CELLS], cells_used; /* shuffled; none is used twice between two barriers */
};

struct place {
    unsigned char *real, *model;
};

static size_t below(struct program *program, size_t bound)
{
    return random_below(&program->seed, bound);
}

static void free_all_cells(struct program *program)
{
    random_shuffle(&program->seed, program->cells, CELLS, sizeof *program->cells);
    program->cells_used = 0;
}

/* Somewhere in the first quarter of a cell. */
static struct place take_place(struct program *program)
{
    size_t at = program->cells[program->cells_used++] * CELL +
                (below(program, CELL / 4) & -((size_t)1 << below(program, 6)));

    return (struct place){program->arenas[at / ARENA] + at % ARENA, program->model + at};
}

static void random_box(struct program *program, struct place dst, struct place src)
{
    size_t unit = (size_t)1 << below(program, 3), width = unit * (1 + below(program, 6));
    struct anvil_box box = {.dst = dst.real, .src = src.real, .width = width};

    box.height = 1 + below(program, 7);
    box.depth = 1 + below(program, 5);
    box.dst_pitch = width + unit * below(program, 3);
    box.src_pitch = width + unit * below(program, 3);
    box.dst_slice = box.dst_pitch * box.height + unit * below(program, 3);
    box.src_slice = box.src_pitch * box.height + unit * below(program, 3);
    for (size_t z = 0; z < box.depth; z++)
        for (size_t y = 0; y < box.height; y++)
            memcpy(dst.model + y * box.dst_pitch + z * box.dst_slice,
                   src.model + y * box.src_pitch + z * box.src_slice, width);
    anvil_batch_copy_box(program->batch, &box);
}

static int random_list(struct program *program, struct place dst, struct place src, bool batched)
{
    struct anvil_range ranges[40];
    size_t count = below(program, 41), size = 1 + below(program, 16), to = 0, from = 0;
    size_t dst_gap = below(program, 3) * 4, src_gap = below(program, 3) * 4;

    for (size_t i = 0; i < count; i++) {
        size_t bytes = below(program, 8) ? size : below(program, 16);

        ranges[i] = (struct anvil_range){dst.real + to, src.real + from, bytes};
        memcpy(dst.model + to, src.model + from, bytes);
        to += bytes + dst_gap;
        from += bytes + src_gap;
    }
    if (below(program, 2))
        random_shuffle(&program->seed, ranges, count, sizeof *ranges);
    if (!batched)
        return anvil_copy_list(program->channel, ranges, count, NULL);
    anvil_batch_copy_list(program->batch, ranges, count);
    return 0;
}

static int random_pages(struct program *program, struct place dst, struct place src)
{
    uint32_t to[BLOCKS], from[BLOCKS];
    struct anvil_pages pages = {dst.real, src.real, to, from, BLOCKS, BLOCK, 2, 512, 640};

    for (uint32_t i = 0; i < BLOCKS; i++) {
        to[i] = i;
        from[i] = below(program, 2) ? i : (uint32_t)below(program, BLOCKS);
    }
    if (below(program, 2))
        random_shuffle(&program->seed, to, BLOCKS, sizeof *to);
    for (size_t layer = 0; layer < pages.layers; layer++)
        for (size_t i = 0; i < BLOCKS; i++)
            memcpy(dst.model + layer * pages.dst_layer_stride + to[i] * BLOCK,
                   src.model + layer * pages.src_layer_stride + from[i] * BLOCK, BLOCK);
    return anvil_copy_pages(program->channel, &pages, NULL);
}

static void add_to_batch(struct program *program)
{
    struct anvil_batch *batch = program->batch;
    struct place dst = take_place(program), src = take_place(program), second = take_place(program);
    size_t bytes = below(program, CELL / 2);
    unsigned char data[CELL / 2];

    switch (below(program, 9)) {
    case 0:
        anvil_batch_copy(batch, dst.real, src.real, bytes);
        memcpy(dst.model, src.model, bytes);
        break;
    case 1:
        anvil_batch_copy_to_two(batch, dst.real, second.real, src.real, bytes);
        memcpy(dst.model, src.model, bytes);
        memcpy(second.model, src.model, bytes);
        break;
    case 2:
        anvil_batch_fill(batch, dst.real, (uint8_t)bytes, bytes);
        memset(dst.model, (uint8_t)bytes, bytes);
        break;
    case 3:
        make_pattern(data, bytes, program->seed);
        anvil_batch_write(batch, dst.real, data, bytes);
        memcpy(dst.model, data, bytes);
        break;
    case 4:
        random_box(program, dst, src);
        break;
    case 5:
        random_list(program, dst, src, true);
        break;
    case 6:
        anvil_batch_wait(batch, program->counter, program->signalled);
        break;
    case 7:
        anvil_batch_signal(batch, program->counter, 2);
        program->signalled += 2;
        free_all_cells(program);
        break;
    default:
        anvil_batch_barrier(batch);
        free_all_cells(program);
    }
}

static int call_at_random(struct program *program)
{
    free_all_cells(program);

    struct place dst = take_place(program), src = take_place(program);
    size_t bytes = below(program, CELL / 2);
    anvil_ticket_t ticket, *wanted = below(program, 8) ? NULL : &ticket;

    switch (below(program, 8)) {
    case 0:
        return random_list(program, dst, src, false);
    case 1:
        return random_pages(program, dst, src);
    case 2:
        memcpy(dst.model, src.model, bytes);
        program->signalled++;
        return anvil_copy_signal(program->channel, dst.real, src.real, bytes, program->counter, 1,
                                 wanted);
    case 3:
    case 4:
        anvil_batch_reset(program->batch);
        for (size_t steps = below(program, 20); steps; steps--)
            add_to_batch(program);
        return anvil_batch_submit(program->batch, wanted);
    default:
        memcpy(dst.model, src.model, bytes);
        return anvil_copy(program->channel, dst.real, src.real, bytes, wanted);
    }
}

Test(programs, give_what_memcpy_gives, .fini = close_node, .timeout = 120)
{
    static struct program program;
    const int devices[ARENAS] = {0, 1, HOST};

    open_node(NULL);
    for (size_t i = 0; i < CELLS; i++)
        program.cells[i] = i;
    for (uint64_t seed = 0; seed < 40; seed++) {
        struct anvil_channel_options options = {sizeof options, .ring_bytes = 4 * KiB << seed % 4};
        int rc = 0;

        program.seed = seed;
        program.channel = open_channel(0, 1, &options);
        program.counter = program.counter ? program.counter : new_counters(1, 1);
        assert_ok(anvil_batch_create(program.channel, &program.batch));
        make_pattern(program.model, sizeof program.model, seed);
        for (size_t i = 0; i < ARENAS; i++) {
            program.arenas[i] =
                program.arenas[i] ? program.arenas[i] : new_buffer(devices[i], ARENA);
            upload(program.arenas[i], program.model + i * ARENA, ARENA);
        }

        for (int step = 0; step < 150 && !rc; step++)
            rc = call_at_random(&program);
        assert_ok(rc);
        assert_ok(anvil_disconnect(program.channel));
        anvil_batch_destroy(program.batch);
        for (size_t i = 0; i < ARENAS; i++)
            assert_holds(program.arenas[i], program.model + i * ARENA, ARENA);
        assert_holds(program.counter, &program.signalled, sizeof program.signalled);
    }
}
