#include "workload/thunk.h"

#include <stdlib.h>
#include <string.h>

void die_of_thunk(int status, const char *call)
{
    die("%.*s failed with status %d", (int)strcspn(call, "("), call, status);
}

struct thunk_node thunk_node_of(anvil_gpu_t gpu)
{
    static HsaSystemProperties system;
    struct thunk_node node;

    if (!system.NumNodes) {
        must_thunk(hsaKmtOpenKFD());
        must_thunk(hsaKmtAcquireSystemProperties(&system));
    }
    for (node.number = 0; node.number < system.NumNodes; node.number++) {
        must_thunk(hsaKmtGetNodeProperties(node.number, &node.properties));
        if (node.properties.KFDGpuID == gpu)
            return node;
    }
    die("the driver does not list GPU %u", gpu);
}

HsaIoLinkProperties thunk_link(anvil_gpu_t from, anvil_gpu_t to)
{
    const struct thunk_node node = thunk_node_of(from);
    const uint32_t count = node.properties.NumIOLinks, peer = thunk_node_of(to).number;
    HsaIoLinkProperties *links = must_alloc(count, sizeof *links), found = {0};

    must_thunk(hsaKmtGetNodeIoLinkProperties(node.number, count, links));
    for (uint32_t i = 0; i < count; i++)
        if (links[i].NodeTo == peer)
            found = links[i];
    free(links);
    return found;
}
