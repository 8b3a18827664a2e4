/*
 * A queue with no lock, no checks and no library, for scale: the least that a copy with a
 * completion can cost the host. At most half a ring, some 700 copies, may go between two waits.
 */
#ifndef ANVIL_BENCH_BARE_RING_H
#define ANVIL_BENCH_BARE_RING_H

#include "frame/cost.h"

#include <anvil/anvil.h>

struct bare_ring;

/* On `gpu`, which must already have the ranges mapped. */
struct bare_ring *bare_ring_open(anvil_gpu_t gpu, const struct anvil_range *ranges, unsigned count);
void bare_ring_close(struct bare_ring *ring);

/* A round of one COPY, one FENCE and one doorbell for each range. */
struct host_job bare_ring_job(struct bare_ring *ring);

#endif
