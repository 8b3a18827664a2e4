/* The tree in which KFD describes its nodes and their links. */
#ifndef ANVIL_TOPOLOGY_KFD_H
#define ANVIL_TOPOLOGY_KFD_H

#include "topology/model.h"

#define LIVE_KFD_TREE    "/sys/devices/virtual/kfd/kfd/topology"
#define LIVE_PCI_DEVICES "/sys/bus/pci/devices"

/*
 * Gives an empty topology its GPUs and paths. `tree` holds nodes/; NULL is this machine's, where
 * nodes that the process may not read are left out, and -ENOENT says that there is no driver.
 */
int read_kfd_tree(struct anvil_topology *topology, const char *tree);

#endif
