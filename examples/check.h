/* The examples end at the first error. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <anvil/anvil.h>

#include <hip/hip_runtime_api.h>

#include <err.h>
#include <stdlib.h>

#define CHECK(call)     check_anvil(call, #call)
#define CHECK_HIP(call) check_hip(call, #call)

static inline void check_anvil(int status, const char *call)
{
    if (status < 0)
        errx(EXIT_FAILURE, "%s: %s", call, anvil_last_error());
}

static inline void check_hip(hipError_t status, const char *call)
{
    if (status != hipSuccess)
        errx(EXIT_FAILURE, "%s: %s", call, hipGetErrorString(status));
}

#endif
