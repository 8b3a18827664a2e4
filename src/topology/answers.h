/* What is worked out once a model is complete, in this order. Each is a pure function of it. */
#ifndef ANVIL_TOPOLOGY_ANSWERS_H
#define ANVIL_TOPOLOGY_ANSWERS_H

#include "topology/model.h"

/* Puts the NICs in the agreed order, and settles which are rails. The lists may be NULL. */
int choose_rails(struct anvil_topology *topology, const char *include, const char *exclude);

int deal_gpu_rails(struct anvil_topology *topology);
int pool_host_rails(struct anvil_topology *topology);
int find_warnings(struct anvil_topology *topology);

/* The root's `rails_below` rails, by PCI address. */
int list_rails(struct anvil_topology *topology, struct nic ***rails);

/* The nearest place above a GPU that has a rail below it; the machine if none has. */
const struct place *home_of(const struct anvil_topology *topology, const struct gpu *gpu);

extern const char nic_is_down[]; /* a value of anvil_nic_info.unused */

#endif
