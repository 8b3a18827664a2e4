/* The driver as libhsakmt shows it, past anvil. Open a node first: ROCr must start before this. */
#ifndef ANVIL_BENCH_THUNK_H
#define ANVIL_BENCH_THUNK_H

#include "frame/must.h"

#include <anvil/anvil.h>

#include <hsakmt/hsakmt.h>

_Noreturn void die_of_thunk(int status, const char *call);

#define must_thunk(call) must_succeed((int)(call), die_of_thunk, #call)

struct thunk_node {
    uint32_t number;
    HsaNodeProperties properties;
};

/* The first call opens the thunk, and it stays open: closing it would release nothing. */
struct thunk_node thunk_node_of(anvil_gpu_t gpu);

/* All zero where the driver lists no link. */
HsaIoLinkProperties thunk_link(anvil_gpu_t from, anvil_gpu_t to);

#endif
