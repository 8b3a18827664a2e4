#include "frame/must.h"

#include "frame/progress.h"

#include <anvil/anvil.h>

#include <err.h>
#include <errno.h>
#include <hip/hip_runtime_api.h>
#include <hsa/hsa.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void die(const char *format, ...)
{
    va_list arguments;

    progress_end();
    va_start(arguments, format);
    vwarnx(format, arguments);
    va_end(arguments);

    /* Not exit: ROCm's handlers could wait for ever on work that is held or stuck. */
    fflush(NULL);
    _Exit(EXIT_CANNOT_RUN);
}

void die_of_anvil(int status)
{
    die("%s%s", anvil_last_error(), status == -ENOSPC ? ".\nTry fewer GPUs, with --gpus" : "");
}

static _Noreturn void die_of_call(const char *call, const char *cause)
{
    die("%.*s failed: %s", (int)strcspn(call, "("), call, cause);
}

void die_of_hip(int status, const char *call)
{
    die_of_call(call, hipGetErrorString((hipError_t)status));
}

void die_of_hsa(int status, const char *call)
{
    const char *cause = "an unknown status";

    hsa_status_string((hsa_status_t)status, &cause);
    die_of_call(call, cause);
}

void *must_alloc(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);

    if (!memory)
        die("out of host memory for %zu items of %zu bytes", count, size);
    return memory;
}
