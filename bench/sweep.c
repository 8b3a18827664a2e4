#include "commands.h"

#include "frame/progress.h"
#include "workload/transfer.h"

#include <anvil/sim.h>

struct sweep_options {
    struct transfer_options transfer; /* its size is the largest */
    size_t least_bytes;
};

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct sweep_options *options = state->input;

    switch (key) {
    case ARGP_KEY_INIT:
        state->child_inputs[0] = &options->transfer;
        return 0;
    case 'm':
        options->least_bytes = parse_size(state, text);
        return 0;
    case ARGP_KEY_END:
        check_size_order(state, options->least_bytes, options->transfer.bytes);
        if (!options->least_bytes)
            options->least_bytes = options->transfer.bytes < 4096 ? 1 : 4096;
        return 0;
    default:
        return ARGP_ERR_UNKNOWN;
    }
}

int sweep_main(int argc, char **argv)
{
    static const struct argp_option own[] = {
        {"min-size", 'm', "BYTES", 0, "The first size, which doubles up to --size (4K)", 0},
        {0},
    };
    static const struct argp transfer = {.options = transfer_argp_options,
                                         .parser = parse_transfer_option};
    static const struct argp_child children[] = {{.argp = &transfer}, {0}};
    static const struct argp argp = {
        own,
        parse_option,
        .doc = "Measure bandwidth by size, from the first GPU to the second.\v"
               "Defaults: all libraries, up to 16M on the simulator and 256M on GPUs.",
        .children = children,
    };
    static const struct column columns[] = {
        {.key = "src"}, {.key = "dst"}, COLUMNS_TRANSFER, COLUMN_GB_PER_S, COLUMN_VERIFIED, {0},
    };
    struct sweep_options options = {
        .transfer.bytes = anvil_sim_present() ? 16 << 20 : 256 << 20,
        .transfer.libraries = ALL_LIBRARIES,
    };
    struct common_options common;
    struct node node;

    parse_command(&argp, argc, argv, &options, &common);
    node_open(&node, &common, 1);

    const struct gpu_pair pair = node_first_pair(&node);
    const size_t most = options.transfer.bytes;
    struct transfer_options step = options.transfer;
    struct report report =
        report_begin(common.format, columns, "Bandwidth by size from GPU %d to GPU %d (%s)",
                     pair.from.device, pair.to.device, transfer_manner(&step));

    progress_begin(size_count(options.least_bytes, most) *
                   (size_t)__builtin_popcount(step.libraries));
    for (step.bytes = options.least_bytes; step.bytes; step.bytes = next_size(step.bytes, most)) {
        FOR_EACH_BIT(library, step.libraries) {
            progress_step("%s: %s", library_names[library], size_text(step.bytes).text);
            struct transfer_result result = run_transfer(&node, &step, library, &pair, 1);
            json_t *row = report_row(&report, "{si si sf}", "src", pair.from.device, "dst",
                                     pair.to.device, "gb_per_s", result.gb_per_s);

            report_transfer(row, &step, library, &result);
        }
    }
    if (node.count == 1)
        note_self_copies(&report, step.libraries);
    note_transfers(&report, &step);
    node_close(&node);
    return report_end(&report);
}
