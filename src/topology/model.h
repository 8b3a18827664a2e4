/* The one model that every source fills in. Constant once it is loaded. */
#ifndef ANVIL_TOPOLOGY_MODEL_H
#define ANVIL_TOPOLOGY_MODEL_H

#include "topology/engines.h"

enum {
    MAX_GPUS = 1024,
    MAX_PCI_DOMAIN = 0xfffffff,
    NONE = -1,
};

/* The way from one GPU to another, or to host memory. All zero where there is none. */
struct path {
    bool exists;
    struct link link;
    uint8_t hops;     /* xGMI links crossed: 0 between partitions of one device */
    uint16_t ordinal; /* its place among the xGMI paths of its GPU */
    uint32_t mask;    /* the engines that the driver recommends, or 0 */
};

struct anvil_topology {
    struct gpu *gpus;
    unsigned gpu_count;
    struct path *paths; /* a row for each GPU: a column for each GPU, then one for the host */
};

static inline unsigned gpu_index(const struct anvil_topology *topology, const struct gpu *gpu)
{
    return (unsigned)(gpu - topology->gpus);
}

/* `to` is gpu_count for the host. */
static inline struct path *path_between(const struct anvil_topology *topology, unsigned from,
                                        unsigned to)
{
    return &topology->paths[(size_t)from * (topology->gpu_count + 1) + to];
}

/* PCI addresses are held as domain << 16 | bus << 8 | device << 3 | function. */
void format_pci_address(uint64_t address, char text[static 16]);

/* Call once all GPUs are there. */
int create_paths(struct anvil_topology *topology);

#endif
