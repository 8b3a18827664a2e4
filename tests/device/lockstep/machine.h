/* The state of a kernel that runs in lock-step. */
#ifndef ANVIL_TESTS_LOCKSTEP_MACHINE_H
#define ANVIL_TESTS_LOCKSTEP_MACHINE_H

#include "lockstep.h"

#include <anvil/detail/gpu.h>

enum {
    WAVE_LANES = 64,
    MAX_STORES = 1024,
};

/* Where a coroutine resumes, as __builtin_setjmp keeps it. */
struct place {
    void *words[5];
};

/* What a lane is about to do. It stops before each primitive. */
enum next {
    NEXT_LOAD,
    NEXT_PAUSE,
    NEXT_EFFECT,       /* a store, an atomic, a fence, or the rest of one of those below */
    NEXT_ACTIVE_LANES, /* waits for the lanes that may yet come this way */
    NEXT_VOTE,         /* waits for the lanes in `partners` */
    NEXT_BARRIER,      /* waits for its block */
    NEXT_NOTHING,
};

struct lane {
    struct place place;
    enum next next;
    const void *site;       /* where in the kernel it has stopped */
    anvil_lanes_t cohort;   /* what anvil_gpu_active_lanes last told it */
    anvil_lanes_t partners; /* in a vote */
    anvil_lanes_t from;     /* whose value it wants; none for a ballot */
    uint64_t value;         /* what it brings to a vote, and then the outcome */
    bool waiting;           /* in a loop that pauses */
    anvil_lanes_t holds_up; /* the lanes that have left that loop */
};

enum store_kind {
    STORE_GPU,
    STORE_ADD,
    STORE_SYSTEM,
    STORE_DOORBELL,
};

struct store {
    enum store_kind kind;
    uint64_t *word;
    uint64_t value;
};

struct wave {
    struct lane lanes[WAVE_LANES];
    unsigned block, first_thread;
    uint64_t asleep_until; /* in steps */
    bool done;
    struct store stores[MAX_STORES]; /* in flight, oldest first */
    unsigned store_count;
};

struct machine {
    const struct lockstep_launch *launch;
    struct place scheduler;
    struct wave *waves, *wave; /* all, and the one that runs */
    struct lane *lane;
    unsigned wave_count;
    uint64_t random, steps;
    uint64_t last_effect;  /* the step in which something last changed */
    uint64_t last_outlook; /* and in which a lane last looked at an engine or the clock */
    struct wave *stalled;
    bool has_stalled, stopped;
};

extern _Thread_local struct machine *machine;

/* Stops the running lane until the scheduler lets it do `next`. */
void lane_stop(enum next next, const void *site);

/* Lands one of the wave's stores, or an older one to the same word. */
void wave_land_store(struct wave *wave, unsigned index);
void wave_land_all(struct wave *wave);

#endif
