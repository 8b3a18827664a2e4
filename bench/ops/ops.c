#include "commands.h"

#include "frame/clock.h"
#include "frame/must.h"
#include "frame/progress.h"
#include "ops/operations.h"

#include <stdlib.h>
#include <string.h>

enum {
    PAGE_BYTES = 4096,
    MAX_COUNTED_BLOCKS = 4, /* of a baseline, which makes a long call for each */
};

struct ops_options {
    const char *names[MAX_OPERATIONS + 1];
    unsigned chosen, libraries, rounds;
};

static struct anvil_range *repeat_ranges(const struct layout *layout, unsigned times)
{
    struct anvil_range *ranges = must_alloc(layout->count * times, sizeof *ranges);

    for (unsigned i = 0; i < times; i++)
        memcpy(ranges + i * layout->count, layout->ranges, layout->count * sizeof *ranges);
    return ranges;
}

static void workbench_open(struct workbench *w, const struct node *node, enum shape shape,
                           const struct input *input, enum library library)
{
    const struct gpu_pair gpus = node_first_pair(node);

    *w = (struct workbench){
        .context = node->context,
        .pinned = pinned_alloc(PAGE_BYTES),
        .slot = pinned_alloc(PAGE_BYTES),
    };
    *w->pinned = 1;
    layout_open(&w->layout, gpus, shape, input->blocks, input->block_bytes);
    copier_open(&w->copier, node,
                &(struct copier_options){library, gpus.from, gpus.to, .get = false},
                repeat_ranges(&w->layout, input->calls), input->blocks * input->calls);

    if (library == LIBRARY_HIP)
        must_hip(hipEventCreate(&w->event));
    if (library == LIBRARY_ANVIL) {
        must(anvil_batch_create(w->copier.channels[0], &w->batch));
        must(anvil_counter_create(w->context, ANVIL_HOST, 1, &w->counter));
        must(anvil_export(w->context, (void *)w->layout.pages.src, w->layout.buffer_bytes,
                          &w->exported));
        must(anvil_flush(w->copier.channels[0], w->copier.tickets));
    }
    copier_wait(&w->copier);
}

static void workbench_close(struct workbench *w)
{
    if (w->event)
        must_hip(hipEventDestroy(w->event));
    if (w->batch) {
        must(anvil_unexport(w->context, &w->exported));
        must(anvil_counter_destroy(w->context, w->counter));
        anvil_batch_destroy(w->batch);
    }
    copier_close(&w->copier);
    free((void *)w->copier.ranges);
    layout_close(&w->layout);
    pinned_free(w->slot);
    pinned_free(w->pinned);
}

/* It adds no packet, so that those counted are the calls' own. */
static void finish_round(void *workbench)
{
    struct workbench *w = workbench;

    copier_wait(&w->copier);
    if (w->counter)
        must(anvil_counter_wait(w->context, w->counter, w->signals, BENCH_TIMEOUT_NS));
}

static json_t *describe(const struct input *input)
{
    if (input->blocks == 1)
        return json_string(size_text(input->block_bytes).text);
    return json_sprintf("%zu x %s", input->blocks, size_text(input->block_bytes).text);
}

static void measure(struct report *report, const struct node *node,
                    const struct ops_options *options, const struct operation *operation,
                    const struct input *input)
{
    double anvil_ns = 0;

    FOR_EACH_BIT(library, options->libraries) {
        const struct call *call = &operation->calls[library];
        struct workbench w;

        if (!call->submit)
            continue;
        workbench_open(&w, node, operation->shape, input, library);

        const struct host_job job = {&w,
                                     call->submit,
                                     finish_round,
                                     input->calls,
                                     .needs_engines = operation->blocks,
                                     .too_long_to_count = library != LIBRARY_ANVIL &&
                                                          input->blocks > MAX_COUNTED_BLOCKS};
        struct host_cost cost = measure_host_cost(&job, options->rounds);
        json_t *row = report_row(report, "{ss so* ss ss}", "operation", operation->name, "input",
                                 operation->inputs ? describe(input) : NULL, "library",
                                 library_names[library], "call", call->name);
        if (library == LIBRARY_ANVIL)
            anvil_ns = cost.ns;
        report_host_cost(row, &cost);
        report_versus_anvil(row, cost.ns, anvil_ns);
        if (operation->copies)
            json_object_set_new(row, "verified",
                                json_boolean(layout_verify(&w.layout, w.layout.count)));
        workbench_close(&w);
    }
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct ops_options *options = state->input;

    if (key != 'o')
        return parse_shared_option(key, text, state, NULL, &options->rounds, &options->libraries);
    options->chosen = parse_choices(state, text, options->names);
    return 0;
}

int ops_main(int argc, char **argv)
{
    static const struct argp_option own[] = {
        {"only", 'o', "LIST", 0, "Operations, as the first column names them (all)", 0},
        {"library", 'l', "LIST", 0, "Any of anvil,rocr,hip (all)", 0},
        {"samples", 'n', "N", 0, "Timed rounds (11)", 0},
        {0},
    };
    static const struct argp argp = {
        own,
        parse_option,
        .doc = "Measure the host cost of every operation of anvil.h, on a small and a large input, "
               "beside its counterparts in ROCr and HIP.",
    };
    static const struct column columns[] = {
        {.key = "operation", .heading = "operation"},
        {.key = "input", .heading = "input"},
        {.key = "library"},
        {.key = "call", .heading = "call"},
        COLUMNS_HOST_COST,
        COLUMN_VERSUS_ANVIL,
        COLUMN_VERIFIED,
        {0},
    };
    static const struct input quick = {1, 64, 256}, slow = {1, 64, 2};
    struct ops_options options = {.libraries = ALL_LIBRARIES, .rounds = 11};
    struct common_options common;
    struct node node;

    for (unsigned i = 0; operations[i].name; i++) {
        options.names[i] = operations[i].name;
        options.chosen |= 1U << i;
    }
    parse_command(&argp, argc, argv, &options, &common);
    node_open(&node, &common, 1);

    struct report report = report_begin(common.format, columns, "Host cost of each operation");
    progress_begin((size_t)__builtin_popcount(options.chosen));
    FOR_EACH_BIT(i, options.chosen) {
        const struct operation *operation = &operations[i];

        progress_step("%s", operation->name);
        if (!operation->inputs)
            measure(&report, &node, &options, operation, operation->blocks ? &slow : &quick);
        for (const struct input *input = operation->inputs; input && input->calls; input++)
            measure(&report, &node, &options, operation, input);
    }
    report_note(&report,
                "A batch row builds, submits with a ticket, and resets. Waits are for work "
                "that is done. Calls that may block have no instruction count.");
    if (node.count == 1)
        note_self_copies(&report, options.libraries);
    note_host_cost(&report);
    node_close(&node);
    return report_end(&report);
}
