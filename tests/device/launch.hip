#include "kernel.h"

#include "stress.h"

KERNEL(stress_kernel, struct stress, stress)
{
    stress_thread(&stress, block_index() * STRESS_BLOCK_THREADS + thread_index());
}
