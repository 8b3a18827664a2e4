#include "commands.h"

#include "frame/progress.h"
#include "workload/transfer.h"

#include <anvil/sim.h>

int latency_main(int argc, char **argv)
{
    static const struct argp argp = {
        transfer_argp_options,
        parse_transfer_option,
        .doc = "Time one copy from the first GPU to the second, from its call until the host "
               "knows that it has landed.\v"
               "Defaults: all libraries, 4K, 100 samples on the simulator and 10000 on GPUs.",
    };
    static const struct column columns[] = {
        {.key = "src"},
        {.key = "dst"},
        COLUMNS_TRANSFER,
        {"p50_us", "p50 us", .decimals = 2, .modelled = true},
        {"p99_us", "p99 us", .decimals = 2, .modelled = true},
        COLUMN_VERIFIED,
        {0},
    };
    struct transfer_options options = {
        .bytes = 4096,
        .copies = 1,
        .samples = anvil_sim_present() ? 100 : 10000,
        .libraries = ALL_LIBRARIES,
    };
    struct common_options common;
    struct node node;

    parse_command(&argp, argc, argv, &options, &common);
    node_open(&node, &common, 1);

    const struct gpu_pair pair = node_first_pair(&node);
    struct report report =
        report_begin(common.format, columns, "Latency from GPU %d to GPU %d (%s, %u samples)",
                     pair.from.device, pair.to.device, transfer_manner(&options), options.samples);

    progress_begin((size_t)__builtin_popcount(options.libraries));
    FOR_EACH_BIT(library, options.libraries) {
        progress_step("%s", library_names[library]);
        struct transfer_result result = run_transfer(&node, &options, library, &pair, 1);
        json_t *row =
            report_row(&report, "{si si sf sf}", "src", pair.from.device, "dst", pair.to.device,
                       "p50_us", result.median_ns / 1000, "p99_us", result.p99_ns / 1000);

        report_transfer(row, &options, library, &result);
    }
    if (anvil_sim_present())
        report_note(&report,
                    "They leave out the host's time, which 'anvil-bench submit' measures.");
    if (node.count == 1)
        note_self_copies(&report, options.libraries);
    note_transfers(&report, &options);
    node_close(&node);
    return report_end(&report);
}
