/* Kernel-fed channels on a simulated node, for kernels that are functions of the test. */
#ifndef ANVIL_TESTS_DEVICE_RIG_H
#define ANVIL_TESTS_DEVICE_RIG_H

#include "support/node.h"

#include <anvil/device.h>
#include <lockstep.h>

enum {
    RIG_CHANNELS = 4,
    RIG_THREADS = 1024,
};

#define SMALL_RING   (4 * KiB)
#define DEFAULT_RING 0

/* From device 0 to device 1. */
extern struct anvil_channel *channels[RIG_CHANNELS];
extern struct anvil_device_channel *fed[RIG_CHANNELS];

/* A MiB on device 0 with the pattern of seed 1, a zeroed MiB on device 1, and counters there. */
extern unsigned char *src, *dst;
extern uint64_t *counters;

/* For kernels to store what their calls return, by thread. */
extern int statuses[RIG_THREADS];

/* `overrides` are the machine's, and `timeout_ns` is the context's. */
void open_rig(const char *overrides, uint64_t timeout_ns, unsigned count, size_t ring_bytes);

/* For the suite's .fini: takes the channels as they are, whole or broken. */
void close_rig(void);

/*
 * Runs one block, and checks each store to a ring, write cursor or doorbell as it lands. The first
 * to break a rule stops the kernel, and is named in `broken_rule`.
 */
enum lockstep_result run_watched(struct lockstep_launch launch);
extern const char *broken_rule;
extern unsigned doorbells_rung;

/* The same for a kernel that must finish. */
void run(void (*kernel)(const void *arguments), unsigned threads);

void assert_statuses(unsigned threads, int expected);

/* Disconnects, which waits for all that was queued. */
void drain(unsigned channel);

#endif
