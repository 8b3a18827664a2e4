/* The sources. Each fills in an empty model, or the part of it that the comment names. */
#ifndef ANVIL_TOPOLOGY_READERS_H
#define ANVIL_TOPOLOGY_READERS_H

#include "topology/model.h"

#include <stdio.h>

#define LIVE_KFD_TREE    "/sys/devices/virtual/kfd/kfd/topology"
#define LIVE_PCI_DEVICES "/sys/bus/pci/devices"
#define CAPTURE_FILE     "machine.xml"

struct pack;
struct xml_element;

/*
 * GPUs and paths, from KFD's nodes/ folder. NULL is this machine's: nodes that the process may not
 * read are left out, and -ENOENT says that there is no driver.
 */
int read_kfd_nodes(struct anvil_topology *topology, const struct pack *pack, const char *folder);

/* All that an XML file, a folder or an archive holds. */
int read_saved(struct anvil_topology *topology, const char *path);

/* Places, then NICs. */
int read_live_pci(struct anvil_topology *topology);
int read_live_nics(struct anvil_topology *topology);

int read_hwloc_file(struct anvil_topology *topology, const struct xml_element *root);
int read_rccl_file(struct anvil_topology *topology, const struct xml_element *root);

/* Places and NICs. */
int read_capture_file(struct anvil_topology *topology, const struct xml_element *root);
void write_capture_file(FILE *out, const struct anvil_topology *topology);

#endif
