#include "faults/inject.h"

#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>

#include <errno.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/shm.h>

static atomic_int countdown;

void inject_failure(unsigned nth)
{
    countdown = (int)nth;
}

bool injection_pending(void)
{
    return countdown > 0;
}

static bool strikes(void)
{
    return countdown > 0 && atomic_fetch_sub(&countdown, 1) == 1;
}

/* The build links the library's calls to each name that begins a WRAP line to its wrapper. */
#define WRAP(name, type, failure, parameters, arguments)                                           \
    __typeof__(name) __wrap_##name;                                                                \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        if (!strikes())                                                                            \
            return name arguments;                                                                 \
        errno = ENOMEM;                                                                            \
        return failure;                                                                            \
    }

#define NO_MEMORY hipErrorOutOfMemory

/* clang-format off */
WRAP(malloc, void *, NULL, (size_t a), (a))
WRAP(calloc, void *, NULL, (size_t a, size_t b), (a, b))
WRAP(realloc, void *, NULL, (void *a, size_t b), (a, b))
WRAP(reallocarray, void *, NULL, (void *a, size_t b, size_t c), (a, b, c))
WRAP(aligned_alloc, void *, NULL, (size_t a, size_t b), (a, b))
WRAP(vasprintf, int, -1, (char **a, const char *b, va_list c), (a, b, c))
WRAP(tsearch, void *, NULL, (const void *a, void **b, __compar_fn_t c), (a, b, c))
WRAP(getentropy, int, -1, (void *a, size_t b), (a, b))
WRAP(shmget, int, -1, (key_t a, size_t b, int c), (a, b, c))
WRAP(pthread_create, int, EAGAIN, (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d))
WRAP(hipSetDevice, hipError_t, NO_MEMORY, (int a), (a))
WRAP(hipDeviceEnablePeerAccess, hipError_t, NO_MEMORY, (int a, unsigned b), (a, b))
WRAP(hipExtMallocWithFlags, hipError_t, NO_MEMORY, (void **a, size_t b, unsigned c), (a, b, c))
WRAP(hipHostMalloc, hipError_t, NO_MEMORY, (void **a, size_t b, unsigned c), (a, b, c))
WRAP(hipIpcGetMemHandle, hipError_t, NO_MEMORY, (hipIpcMemHandle_t *a, void *b), (a, b))
WRAP(hipEventCreateWithFlags, hipError_t, NO_MEMORY, (hipEvent_t *a, unsigned b), (a, b))
WRAP(hsa_amd_memory_fill, hsa_status_t, HSA_STATUS_ERROR, (void *a, uint32_t b, size_t c), (a, b, c))
/* clang-format on */
