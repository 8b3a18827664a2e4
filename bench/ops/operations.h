/* Every operation of anvil/anvil.h, and its counterparts in ROCr and HIP, as calls to be timed. */
#ifndef ANVIL_BENCH_OPERATIONS_H
#define ANVIL_BENCH_OPERATIONS_H

#include "workload/copier.h"
#include "workload/layout.h"

enum {
    MAX_OPERATIONS = 31 /* one bit each */
};

/* What a call works on. */
struct workbench {
    struct copier copier; /* first, for its own calls; it has the layout's ranges once a call */
    struct layout layout;
    struct anvil_context *context;
    struct anvil_batch *batch;
    bool built;                   /* the batch, where it is submitted again and again */
    struct anvil_handle exported; /* the layout's source */
    uint64_t *counter;            /* in host memory */
    uint64_t signals;             /* what it reaches when the calls that take no ticket are done */
    uint64_t *pinned;             /* a page of host memory that starts with a 1 */
    uint64_t *slot;               /* in host memory, for calls to write */
    hipEvent_t event;
};

struct input {
    size_t blocks, block_bytes;
    unsigned calls; /* in a round */
};

struct call {
    const char *name;
    void (*submit)(void *workbench);
};

struct operation {
    const char *name;
    const struct input *inputs; /* ends with {0}; NULL where size plays no part */
    struct call calls[LIBRARY_COUNT];
    enum shape shape;
    bool copies; /* it copies the layout, so that its result can be verified */
    bool blocks; /* it may wait for an engine */
};

/* Ends with {0}. */
extern const struct operation operations[];

#endif
