/*
 * Lets a kernel compile for the GPU with clang alone, and for the host, where it runs under
 * anvil-sim. With hipcc you would write __global__, threadIdx.x and __syncthreads() instead.
 */
#ifndef EXAMPLES_KERNEL_H
#define EXAMPLES_KERNEL_H

#ifdef __HIP__

#define KERNEL(name, type, argument) extern "C" __attribute__((global)) void name(type argument)

#define thread_index() __builtin_amdgcn_workitem_id_x()
#define block_index()  __builtin_amdgcn_workgroup_id_x()

static inline __attribute__((device, always_inline)) void sync_threads(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

#else

#define ANVIL_LOCKSTEP
#include <lockstep.h>

#define KERNEL(name, type, argument)                                                               \
    static void name(type argument);                                                               \
    static void name##_on_host(const void *arguments)                                              \
    {                                                                                              \
        name(*(const type *)arguments);                                                            \
    }                                                                                              \
    __attribute__((constructor)) static void name##_register(void)                                 \
    {                                                                                              \
        lockstep_stand_in(#name, name##_on_host);                                                  \
    }                                                                                              \
    static void name(type argument)

#define thread_index lockstep_thread
#define block_index  lockstep_block
#define sync_threads lockstep_barrier

#endif

#include <anvil/device.h>

#endif
