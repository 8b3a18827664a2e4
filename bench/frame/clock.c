#include "frame/clock.h"

#include <anvil/sim.h>

#include <stdlib.h>
#include <time.h>

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t wall_ns(void)
{
    return read_clock(CLOCK_MONOTONIC);
}

uint64_t thread_cpu_ns(void)
{
    return read_clock(CLOCK_THREAD_CPUTIME_ID);
}

uint64_t process_cpu_ns(void)
{
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

void hold_engines(void)
{
    if (anvil_sim_present())
        anvil_sim_hold();
}

void release_engines(void)
{
    if (anvil_sim_present())
        anvil_sim_release();
}

static uint64_t transfer_clock_ns(void)
{
    return anvil_sim_present() ? anvil_sim_clock_ns() : wall_ns();
}

struct stopwatch stopwatch_start(void)
{
    hold_engines();
    return (struct stopwatch){transfer_clock_ns()};
}

void stopwatch_submitted(const struct stopwatch *stopwatch)
{
    (void)stopwatch;
    release_engines();
}

double stopwatch_ns(const struct stopwatch *stopwatch)
{
    return (double)(transfer_clock_ns() - stopwatch->start_ns);
}

double gb_per_s(double bytes, double ns)
{
    return ns > 0 ? bytes / ns : 0;
}

static int compare_samples(const void *a, const void *b)
{
    double first = *(const double *)a, second = *(const double *)b;

    return (first > second) - (first < second);
}

double percentile(double *samples, size_t count, unsigned percent)
{
    size_t rank = (count * percent + 99) / 100;

    qsort(samples, count, sizeof *samples, compare_samples);
    return samples[rank ? rank - 1 : 0];
}
