/* Time: the host's, and that of transfers, which is modelled under the simulator. */
#ifndef ANVIL_BENCH_CLOCK_H
#define ANVIL_BENCH_CLOCK_H

#include <stddef.h>
#include <stdint.h>

/* For any wait of a benchmark. */
#define BENCH_TIMEOUT_NS (UINT64_C(60) * 1000 * 1000 * 1000)

uint64_t wall_ns(void);
uint64_t thread_cpu_ns(void);
uint64_t process_cpu_ns(void);

/* Keep simulated engines still, so what is submitted meanwhile must fit the rings. Idle on GPUs. */
void hold_engines(void);
void release_engines(void);

/*
 * Times a transfer: start, submit, stopwatch_submitted, wait, stop. On GPUs that is the wall
 * clock's time, submission included. Simulated engines are held until stopwatch_submitted, which
 * makes the modelled time the same on any host.
 */
struct stopwatch {
    uint64_t start_ns;
};

struct stopwatch stopwatch_start(void);
void stopwatch_submitted(const struct stopwatch *stopwatch);
double stopwatch_ns(const struct stopwatch *stopwatch);

/* 10^9 bytes a second. */
double gb_per_s(double bytes, double ns);

/* The nearest rank: 50 is the median. It sorts the samples, of which there must be some. */
double percentile(double *samples, size_t count, unsigned percent);

#endif
