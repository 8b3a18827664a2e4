/* The constants of the cost model. */
#ifndef ANVIL_ROUTE_COSTS_H
#define ANVIL_ROUTE_COSTS_H

#include <anvil/route.h>

/* `gfx_target` is KFD's gfx_target_version. */
struct anvil_costs published_costs(uint32_t gfx_target);

/* Refuses what no machine could have. */
int read_costs(const struct anvil_costs *given, struct anvil_costs *costs);

#endif
