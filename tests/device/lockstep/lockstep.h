/*
 * Runs a kernel on one host thread, as waves of 64 lanes in lock-step, under a seeded scheduler.
 * It supplies the primitives of anvil/detail/gpu.h, and is as hostile as an AMD GPU may be:
 *
 *   - a lane that leaves a waiting loop goes no further until its neighbours have left it too;
 *   - a wave may stop between any two primitives, for long;
 *   - stores land late and in any order, until their wave waits for them;
 *   - doorbells reach the simulator as a kernel's, which odd engines do not hear.
 */
#ifndef ANVIL_TESTS_LOCKSTEP_H
#define ANVIL_TESTS_LOCKSTEP_H

#include <anvil/sim.h>

/* Faults to plant in a kernel that is right. */
enum lockstep_fault {
    LOCKSTEP_NO_FAULT,
    LOCKSTEP_SKIP_GPU_ORDER,
    LOCKSTEP_SKIP_SYSTEM_ORDER,
};

struct lockstep_launch {
    void (*kernel)(const void *arguments);
    const void *arguments;
    unsigned blocks, block_threads;
    uint64_t seed;
    uint32_t gpu; /* whose modelled cache the fences act on */
    enum lockstep_fault fault;
    /* The first wave to write a packet stops half way through, until all others are stuck or done.
     */
    bool stall_first_packet;
    /* NULL, or sees each store to an engine just before it lands. False stops the kernel. */
    bool (*watch)(const uint64_t *word, uint64_t value);
};

enum lockstep_result {
    LOCKSTEP_DONE,
    LOCKSTEP_DEADLOCK, /* each wave waits for another, with no deadline */
    LOCKSTEP_STOPPED,
};

enum lockstep_result lockstep_run(const struct lockstep_launch *launch);

/* Under anvil-sim, runs `kernel` whenever HIP launches the GPU kernel of that name. */
void lockstep_stand_in(const char *name, void (*kernel)(const void *arguments));

/* For kernels. */
unsigned lockstep_thread(void);
unsigned lockstep_block(void);
void lockstep_barrier(void);

#endif
