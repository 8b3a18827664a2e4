#include "topology/model.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

void format_pci_address(uint64_t address, char text[static 16])
{
    snprintf(text, 16, "%04x:%02x:%02x.%x", (unsigned)(address >> 16) & 0xfffffff,
             (unsigned)(address >> 8) & 0xff, (unsigned)(address >> 3) & 0x1f,
             (unsigned)address & 7);
}

int create_paths(struct anvil_topology *topology)
{
    size_t side = topology->gpu_count + 1;

    topology->paths = calloc(side * side, sizeof *topology->paths);
    return topology->paths ? 0 : fail_no_memory("the links between GPUs");
}

void anvil_topology_free(struct anvil_topology *topology)
{
    if (!topology)
        return;
    free(topology->gpus);
    free(topology->paths);
    free(topology);
}

unsigned topology_gpu_count(const struct anvil_topology *topology)
{
    return topology->gpu_count;
}

const struct gpu *topology_gpu_at(const struct anvil_topology *topology, unsigned index)
{
    return index < topology->gpu_count ? &topology->gpus[index] : NULL;
}

const struct gpu *topology_find_gpu(const struct anvil_topology *topology, anvil_gpu_t id)
{
    for (unsigned i = 0; id != ANVIL_HOST && i < topology->gpu_count; i++)
        if (topology->gpus[i].id == id)
            return &topology->gpus[i];
    return NULL;
}

bool topology_link(const struct anvil_topology *topology, const struct gpu *local,
                   const struct gpu *peer, struct link *link)
{
    if (peer == local) {
        *link = (struct link){.atomics = true, .peer_dma = true};
        return true;
    }

    unsigned to = peer ? gpu_index(topology, peer) : topology->gpu_count;
    const struct path *path = path_between(topology, gpu_index(topology, local), to);
    *link = path->link;
    return path->exists;
}
