/* What costs bandwidth, and could be put right. */
#include "base/error.h"
#include "topology/answers.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define TOLERANCE 0.95
/* A little under PCIe 3.0 x16, which no GPU made for computing lacks. */
#define LEAST_GPU_GBIT 120.0

struct list {
    struct anvil_topology *topology;
    const struct anvil_warning **end;
    int rc;
};

__attribute__((format(printf, 3, 4))) static void
warn(struct list *list, enum anvil_warning_kind kind, const char *format, ...)
{
    struct arena *arena = &list->topology->arena;
    char text[2 * MAX_NAME_BYTES];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    struct anvil_warning *warning = arena_array(arena, 1, sizeof *warning);
    if (!warning || !(warning->text = arena_text(arena, text, strlen(text)))) {
        list->rc = -ENOMEM;
        return;
    }
    warning->kind = kind;
    *list->end = warning;
    list->end = &warning->next;
}

static double greater(double a, double b)
{
    return a > b ? a : b;
}

/* An AMD GPU sits behind a switch of its own, and the link below that is not a real one. */
static const struct place *edge_connector(const struct place *device)
{
    const struct place *edge = device;

    while (device->pci.vendor_id == VENDOR_AMD_GPU &&
           edge->parent->info.kind == ANVIL_PLACE_BRIDGE &&
           edge->parent->parent->info.kind != ANVIL_PLACE_ROOT_COMPLEX &&
           (edge->parent->pci.vendor_id == VENDOR_AMD_GPU ||
            edge->parent->pci.vendor_id == VENDOR_AMD_CPU))
        edge = edge->parent;
    return edge;
}

/* What a device's link should carry, by what it says of itself and what its twin gets. */
static double expected_gbit(const struct place *device, const struct place *other)
{
    const struct place *edge = edge_connector(device);
    bool twins = device->pci.vendor_id == other->pci.vendor_id &&
                 device->pci.device_id == other->pci.device_id;

    return greater(greater(edge->pci.gbit, edge->pci.max_gbit), twins ? upstream_gbit(other) : 0);
}

static void check_link(struct list *list, const char *noun, const char *name,
                       const struct place *device, double expected)
{
    if (device->narrowest && upstream_gbit(device) < TOLERANCE * expected)
        warn(list, ANVIL_WARNING_SLOW_PCIE,
             "%s %s could use %.0f Gbit/s or more, but the PCIe link at %s is narrow or slow: "
             "%.0f Gbit/s",
             noun, name, expected, device->narrowest->info.pci, upstream_gbit(device));
}

static void check_gpu_links(struct list *list)
{
    const struct anvil_topology *topology = list->topology;

    for (unsigned i = 0; i < topology->gpu_place_count; i++) {
        const struct place *gpu = topology->gpu_places[i];
        double expected = LEAST_GPU_GBIT;

        for (unsigned j = 0; gpu->narrowest && j < topology->gpu_place_count; j++)
            expected = greater(expected, expected_gbit(gpu, topology->gpu_places[j]));
        check_link(list, "GPU", gpu->info.pci, gpu, expected);
    }
}

static void check_nics(struct list *list)
{
    const struct anvil_topology *topology = list->topology;

    for (unsigned i = 0; i < topology->nic_count; i++) {
        const struct nic *nic = topology->nics[i];
        double port = topology->port_gbit ? topology->port_gbit : nic->info.port_gbit;
        double expected = port;

        if (nic->info.unused == nic_is_down)
            warn(list, ANVIL_WARNING_PORT_DOWN, "the port of NIC %s is down", nic->info.name);
        if (nic->info.unused || !nic->place->narrowest)
            continue;
        for (unsigned j = 0; !port && j < topology->nic_count; j++)
            expected = greater(expected, expected_gbit(nic->place, topology->nics[j]->place));
        check_link(list, "NIC", nic->info.name, nic->place, expected);
    }
}

static void check_nearness(struct list *list)
{
    const struct anvil_topology *topology = list->topology;
    bool some_share_a_switch = false;

    if (!topology->root.rails_below) {
        if (topology->gpu_count && topology->knows_nics)
            warn(list, ANVIL_WARNING_NO_NEAR_NIC, "no GPU has a near NIC: there is no rail at all");
        return;
    }
    for (unsigned i = 0; i < topology->gpu_count; i++)
        some_share_a_switch |=
            home_of(topology, &topology->gpus[i])->info.kind == ANVIL_PLACE_BRIDGE;
    for (unsigned i = 0; i < topology->gpu_count; i++) {
        const struct anvil_gpu_info *gpu = &topology->gpu_infos[i];
        const struct anvil_nic_info *nic = &topology->nics[gpu->rails[0]]->info;

        if (gpu->device != i)
            continue;
        if (gpu->numa != NONE && nic->numa != NONE && gpu->numa != nic->numa)
            warn(list, ANVIL_WARNING_NO_NEAR_NIC,
                 "GPU %s has no near NIC: it is on NUMA node %d, and %s is on node %d", gpu->pci,
                 gpu->numa, nic->name, nic->numa);
        else if (some_share_a_switch &&
                 home_of(topology, &topology->gpus[i])->info.kind != ANVIL_PLACE_BRIDGE)
            warn(list, ANVIL_WARNING_NO_NEAR_NIC,
                 "GPU %s has no near NIC: unlike others it shares no PCIe switch with one, and "
                 "reaches %s through the CPU",
                 gpu->pci, nic->name);
    }
}

static bool lacks_masks(const struct anvil_topology *topology)
{
    for (unsigned from = 0; from < topology->gpu_count; from++)
        for (unsigned to = 0; topology->gpus[from].general_engines && to < topology->gpu_count;
             to++)
            if (path_between(topology, from, to)->link.xgmi &&
                !path_between(topology, from, to)->mask)
                return true;
    return false;
}

static void check_masks(struct list *list)
{
    const struct anvil_topology *topology = list->topology;

    if (topology->driver_picks_engines || lacks_masks(topology))
        warn(list, ANVIL_WARNING_NO_MASKS,
             "the driver gives no engine masks, so %s; the amdgpu of Linux 6.12 or ROCm 6.3 does",
             topology->driver_picks_engines ? "it picks engines without regard to the link"
                                            : "the best engine for a link is a guess");
}

int find_warnings(struct anvil_topology *topology)
{
    struct list list = {.topology = topology, .end = &topology->warnings};

    check_gpu_links(&list);
    check_nics(&list);
    check_nearness(&list);
    check_masks(&list);
    return list.rc;
}

const struct anvil_warning *anvil_topology_warnings(const struct anvil_topology *topology)
{
    return topology ? topology->warnings : NULL;
}
