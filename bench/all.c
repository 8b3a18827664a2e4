#include "commands.h"

#include "frame/must.h"
#include "frame/progress.h"
#include "workload/transfer.h"

#include <anvil/sim.h>

#include <stdlib.h>

/* One direction of each link, chosen so that the GPUs send about equally. */
static size_t list_links(const struct node *node, struct gpu_pair *pairs)
{
    size_t count = 0;

    for (unsigned a = 0; a < node->count; a++)
        for (unsigned b = a + 1; b < node->count; b++)
            pairs[count++] = (a + b) % 2 ? (struct gpu_pair){node->gpus[a], node->gpus[b]}
                                         : (struct gpu_pair){node->gpus[b], node->gpus[a]};
    return count;
}

static void measure(struct report *report, const struct node *node,
                    const struct transfer_options *options, enum library library)
{
    struct gpu_pair *pairs = must_alloc((size_t)node->count * node->count, sizeof *pairs);
    size_t links = list_links(node, pairs);
    const char *traffic = options->both_ways ? "both ways" : "one way";
    int ways = options->both_ways ? 2 : 1;

    progress_step("%s: %s", library_names[library], traffic);
    struct transfer_result result = run_transfer(node, options, library, pairs, links);
    json_t *row = report_row(report, "{ss si sf sf}", "traffic", traffic, "flows",
                             ways * (int)links, "gb_per_s", ways * result.gb_per_s,
                             "gb_per_s_per_flow", result.gb_per_s / (double)links);

    report_transfer(row, options, library, &result);
    json_object_del(row, "engines");
    free(pairs);
}

int all_main(int argc, char **argv)
{
    static const struct argp argp = {
        transfer_argp_options,
        parse_transfer_option,
        .doc = "Copy between every pair of GPUs at once: one way on each link, then both ways.\v"
               "Defaults: every GPU, all libraries, copies of 2M on the simulator and 64M on GPUs. "
               "With --bidirectional the one-way run is left out.",
    };
    static const struct column columns[] = {
        {.key = "traffic", .heading = "traffic"},
        {.key = "flows", .heading = "flows"},
        COLUMNS_TRANSFER,
        COLUMN_GB_PER_S,
        {"gb_per_s_per_flow", "a flow", .decimals = 1, .modelled = true},
        COLUMN_VERIFIED,
        {0},
    };
    struct transfer_options options = {
        .bytes = anvil_sim_present() ? 2 << 20 : 64 << 20,
        .libraries = ALL_LIBRARIES,
    };
    struct common_options common;
    struct node node;

    parse_command(&argp, argc, argv, &options, &common);
    node_open(&node, &common, 2);

    struct report report =
        report_begin(common.format, columns, "Every pair of %u GPUs at once (%s)", node.count,
                     options.get ? "get" : "put");
    const unsigned least_ways = options.both_ways ? 2 : 1;

    progress_begin((size_t)__builtin_popcount(options.libraries) * (3 - least_ways));
    for (unsigned ways = least_ways; ways <= 2; ways++) {
        options.both_ways = ways == 2;
        FOR_EACH_BIT(library, options.libraries)
            measure(&report, &node, &options, library);
    }
    report_note(&report, "GB/s is the bytes of all flows over the time until the last has landed.");
    note_transfers(&report, &options);
    node_close(&node);
    return report_end(&report);
}
