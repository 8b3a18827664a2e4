#include "commands.h"

#include "frame/progress.h"
#include "workload/transfer.h"

#include <anvil/sim.h>

static const struct column columns[] = {
    {.key = "src"}, {.key = "dst"}, COLUMNS_TRANSFER, COLUMN_GB_PER_S, COLUMN_VERIFIED, {0},
};

static json_t *gpu_label(const json_t *row, const char *key)
{
    return json_sprintf("GPU %d", (int)json_integer_value(json_object_get(row, key)));
}

static json_t *matrix_cell(const json_t *row)
{
    const json_t *engines = json_object_get(row, "engines");
    double rate = json_real_value(json_object_get(row, "gb_per_s"));

    if (json_is_false(json_object_get(row, "verified")))
        return json_string("BAD DATA");
    if (!json_array_size(engines))
        return json_sprintf("%.1f", rate);

    json_t *list = table_cell(&(struct column){0}, engines);
    json_t *cell = json_sprintf("%.1f %*s(%s)", rate, json_string_length(list) == 1, "",
                                json_string_value(list));
    json_decref(list);
    return cell;
}

/* The rows from `first` on are one library's, by source and then by destination. */
static void draw_matrix(const json_t *rows, size_t first, size_t gpus, FILE *out)
{
    const json_t *corner = json_array_get(rows, first);
    json_t *grid = json_pack("[[s]]", "from \\ to");

    fprintf(out, "%s%s: %sGB/s%s\n", first ? "\n" : "",
            json_string_value(json_object_get(corner, "library")),
            anvil_sim_present() ? "modelled " : "",
            json_array_size(json_object_get(corner, "engines")) ? " (engine)" : "");
    for (size_t i = 0; i < gpus * gpus; i++) {
        const json_t *row = json_array_get(rows, first + i);

        if (i < gpus)
            json_array_append_new(json_array_get(grid, 0), gpu_label(row, "dst"));
        if (i % gpus == 0)
            json_array_append_new(grid, json_pack("[o]", gpu_label(row, "src")));
        json_array_append_new(json_array_get(grid, 1 + i / gpus), matrix_cell(row));
    }
    print_grid(out, grid, 1);
    json_decref(grid);
}

static void draw_matrices(const struct report *report, FILE *out)
{
    size_t gpus = json_array_size(json_object_get(report->document, "gpus"));

    for (size_t first = 0; first < json_array_size(report->rows); first += gpus * gpus)
        draw_matrix(report->rows, first, gpus, out);
}

static bool measure_pairs(struct report *report, const struct node *node,
                          const struct transfer_options *options, enum library library)
{
    bool verified = true;

    for (unsigned i = 0; i < node->count * node->count; i++) {
        const struct gpu_pair pair = node_pair(node, i);

        progress_step("%s: GPU %d to GPU %d", library_names[library], pair.from.device,
                      pair.to.device);
        struct transfer_result result = run_transfer(node, options, library, &pair, 1);
        json_t *row = report_row(report, "{si si sf}", "src", pair.from.device, "dst",
                                 pair.to.device, "gb_per_s", result.gb_per_s);

        report_transfer(row, options, library, &result);
        verified &= result.verified;
    }
    return verified;
}

int pairs_main(int argc, char **argv)
{
    static const struct argp argp = {
        transfer_argp_options,
        parse_transfer_option,
        .doc = "Copy between each pair of GPUs in turn, and verify every byte.\v"
               "Defaults: every GPU, anvil alone, copies of 1M on the simulator and 64M on GPUs. "
               "'anvil-bench --help' lists the other commands.",
    };
    struct transfer_options options = {
        .bytes = anvil_sim_present() ? 1 << 20 : 64 << 20,
        .libraries = 1 << LIBRARY_ANVIL,
    };
    struct common_options common;
    struct node node;
    bool verified = true;

    parse_command(&argp, argc, argv, &options, &common);
    node_open(&node, &common, 1);

    struct report report =
        report_begin(common.format, columns, "Copies of %s between each pair of GPUs (%s)",
                     size_text(options.bytes).text, transfer_manner(&options));
    json_t *gpus = json_array();
    for (unsigned i = 0; i < node.count; i++)
        json_array_append_new(gpus, json_integer(node.gpus[i].device));
    json_object_set_new(report.document, "gpus", gpus);
    report.draw = draw_matrices;

    progress_begin((size_t)__builtin_popcount(options.libraries) * node.count * node.count);
    FOR_EACH_BIT(library, options.libraries)
        verified &= measure_pairs(&report, &node, &options, library);
    report_note(&report, verified ? "Every byte was verified." : "Some bytes arrived WRONG.");
    note_self_copies(&report, options.libraries);
    note_transfers(&report, &options);
    node_close(&node);
    return report_end(&report);
}
