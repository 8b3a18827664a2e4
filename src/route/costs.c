#include "route/costs.h"

#include "base/options.h"

enum {
    GFX950 = 90500
};

#define MIN_GB_PER_S 1e-3
#define MAX_GB_PER_S 1e6
#define MAX_NS       1e9

/* docs/relay.md gives the source of each. */
struct anvil_costs published_costs(uint32_t gfx_target)
{
    return (struct anvil_costs){
        .size = sizeof(struct anvil_costs),
        .link_gb_per_s = gfx_target == GFX950 ? 61 : 48,
        .copy_ns = 2800,
        .packet_ns = 2000,
        .queue_ns = 2000,
        .allgather = {.one_engine_bytes = 32 << 10, .two_destinations_bytes = 128 << 10},
        .alltoall = {.one_engine_bytes = 32 << 10},
    };
}

/* Written so that NaN fails. */
static bool within(double value, double least, double most)
{
    return value >= least && value <= most;
}

int read_costs(const struct anvil_costs *given, struct anvil_costs *costs)
{
    int rc = read_options(costs, sizeof *costs, given, "anvil_costs");

    if (rc)
        return rc;
    costs->size = sizeof *costs;
    if (!within(costs->link_gb_per_s, MIN_GB_PER_S, MAX_GB_PER_S))
        return fail(EINVAL,
                    "link_gb_per_s is %g, not from %g to %g: start from anvil_costs_default",
                    costs->link_gb_per_s, MIN_GB_PER_S, MAX_GB_PER_S);
    if (!within(costs->copy_ns, 0, MAX_NS) || !within(costs->packet_ns, 0, MAX_NS) ||
        !within(costs->queue_ns, 0, MAX_NS))
        return fail(EINVAL,
                    "copy_ns, packet_ns and queue_ns are %g, %g and %g: each must be from 0 to %g",
                    costs->copy_ns, costs->packet_ns, costs->queue_ns, MAX_NS);
    return 0;
}
