/* The engines that the driver recommends for each link. */
#include "machine/machine.h"

/* Of an eight-GPU MI300 hive, by the xgmi_physical_id of the queue's GPU and of its peer. */
static const uint8_t engine_of_link[8][8] = {
    {0, 14, 12, 2, 4, 8, 10, 6}, {14, 0, 2, 10, 8, 4, 6, 12}, {10, 2, 0, 12, 14, 6, 4, 8},
    {2, 12, 10, 0, 6, 14, 8, 4}, {4, 8, 14, 6, 0, 10, 12, 2}, {8, 4, 6, 14, 12, 0, 2, 10},
    {10, 6, 4, 8, 12, 2, 0, 14}, {6, 12, 8, 4, 2, 10, 14, 0},
};

static uint32_t general_mask(const struct gpu *gpu)
{
    return (uint32_t)BIT(gpu->general_engines) - 1;
}

static uint32_t wide_mask(const struct gpu *gpu)
{
    uint32_t xgmi = ((uint32_t)BIT(gpu->engines) - 1) & ~general_mask(gpu);

    return xgmi ? xgmi : general_mask(gpu);
}

static bool table_applies(const struct machine *machine, const struct gpu *gpu)
{
    unsigned members = 0;

    for (unsigned i = 0; i < machine->gpu_count; i++) {
        if (machine->gpus[i].hive != gpu->hive)
            continue;
        if (machine->gpus[i].package != i)
            return false;
        members++;
    }
    return members == 8 && gpu->mi300_family && gpu->engines - gpu->general_engines >= 6;
}

static uint32_t driver_mask(const struct machine *machine, const struct gpu *gpu, unsigned peer)
{
    unsigned from = (unsigned)machine->nodes[gpu->node].physical_id;
    unsigned to = (unsigned)machine->nodes[peer].physical_id;

    if (from >= 8 || to >= 8 || !table_applies(machine, gpu))
        return wide_mask(gpu);

    /* A part with half the engines halves the table, and may land on a general engine. */
    unsigned engine = engine_of_link[from][to] >> (gpu->engines - gpu->general_engines == 6);

    return engine < gpu->general_engines ? wide_mask(gpu) : (uint32_t)BIT(engine);
}

static uint32_t link_mask(const struct machine *machine, const struct gpu *gpu,
                          const struct link *link)
{
    uint64_t setting = machine->settings.mask;

    if (setting == MASK_CAPTURED)
        return link->mask;
    if (setting == 0 || !link->direct)
        return 0;
    if (link->type != LINK_XGMI || machine->nodes[link->to].gpu_id == 0)
        return general_mask(gpu);
    if (setting == MASK_DRIVER)
        return driver_mask(machine, gpu, link->to);
    return setting == MASK_WIDE ? wide_mask(gpu) : (uint32_t)setting;
}

void masks_assign(struct machine *machine)
{
    for (unsigned g = 0; g < machine->gpu_count; g++) {
        const struct gpu *gpu = &machine->gpus[g];
        struct topology_node *node = &machine->nodes[gpu->node];

        for (unsigned i = 0; i < node->link_count; i++)
            node->links[i].mask = link_mask(machine, gpu, &node->links[i]);
    }
}
