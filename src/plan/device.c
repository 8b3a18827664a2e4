#include "plan/device.h"

#include "sdma/runtime.h"

#include <hip/hiprtc.h>

#include <stdio.h>
#include <stdlib.h>

/*
 * A graph cannot hold hipStreamWaitValue64, and a host node that waited would hold up the host
 * functions of all other streams, among them the one that it waits for. So a kernel waits. HIP
 * compiles it as it does its own, which spares the build a GPU compiler.
 */
static const char kernel_name[] = "anvil_await_plan";
static const char kernel_source[] =
    "#define LOAD(word) __atomic_load_n(&cell[word], __ATOMIC_RELAXED)\n"
    "extern \"C\" __global__ void anvil_await_plan(const unsigned long *cell)\n"
    "{\n"
    "    for (unsigned long awaited = LOAD(2); LOAD(0) + LOAD(1) < awaited;)\n"
    "        __builtin_amdgcn_s_sleep(8);\n"
    "}\n";

static int create_event(void *event)
{
    return hipEventCreateWithFlags(event, hipEventDisableTiming | hipEventReleaseToSystem);
}

static struct device *find_device(struct registry *registry, int number)
{
    struct device *device;

    SLIST_FOREACH(device, &registry->devices, link)
    if (device->number == number)
        return device;
    if ((device = malloc(sizeof *device))) {
        *device = (struct device){.number = number, .mutex = PTHREAD_MUTEX_INITIALIZER};
        SLIST_INSERT_HEAD(&registry->devices, device, link);
    }
    return device;
}

int device_lock(struct registry *registry, int number, struct device **locked)
{
    int rc;

    pthread_mutex_lock(&registry->mutex);
    struct device *device = *locked = find_device(registry, number);
    pthread_mutex_unlock(&registry->mutex);
    if (!device)
        return fail_no_memory("streams");

    pthread_mutex_lock(&device->mutex);
    if (device->acquire)
        return 0;
    if ((rc = watchdog_start(&registry->watchdog)) ||
        (rc = runtime_aside(number, create_event, &device->acquire, "create an event")))
        pthread_mutex_unlock(&device->mutex);
    return rc;
}

static int compile(const struct gpu *gpu, char **code)
{
    char target[32];
    const char *options[] = {target, "-O2"};
    hiprtcProgram program;
    size_t bytes;

    snprintf(target, sizeof target, "--offload-arch=gfx%u%x%x", gpu->gfx_target / 10000,
             gpu->gfx_target / 100 % 100, gpu->gfx_target % 100);
    hiprtcResult result = hiprtcCreateProgram(&program, kernel_source, kernel_name, 0, NULL, NULL);
    if (!result) {
        if (!(result = hiprtcCompileProgram(program, sizeof options / sizeof *options, options)) &&
            !(result = hiprtcGetCodeSize(program, &bytes)))
            result = (*code = malloc(bytes)) ? hiprtcGetCode(program, *code)
                                             : HIPRTC_ERROR_OUT_OF_MEMORY;
        hiprtcDestroyProgram(&program);
    }
    if (!result)
        return 0;
    free(*code);
    *code = NULL;
    return fail(result == HIPRTC_ERROR_OUT_OF_MEMORY ? ENOMEM : EIO,
                "hiprtc could not compile the kernel that waits in graphs (%s): check that "
                "ROCm's libhiprtc-builtins is installed and that TMPDIR can be written",
                hiprtcGetErrorString(result));
}

static int load_module(void *argument)
{
    struct device *device = argument;
    hipError_t error =
        device->module ? hipSuccess : hipModuleLoadData(&device->module, device->code);

    return error ? error : hipModuleGetFunction(&device->await_plan, device->module, kernel_name);
}

int device_load_kernel(const struct registry *registry, struct device *device)
{
    const struct gpu *gpu;
    anvil_gpu_t id;
    int rc;

    if (device->await_plan)
        return 0;
    if ((rc = runtime_gpu_of_device(device->number, &id)) ||
        (rc = context_find_gpu(registry->context, id, &gpu)) ||
        (!device->code && (rc = compile(gpu, &device->code))))
        return rc;
    return runtime_aside(device->number, load_module, device, "load a kernel");
}

static int release_device(void *argument)
{
    const struct device *device = argument;
    hipError_t unloaded = device->module ? hipModuleUnload(device->module) : hipSuccess;
    hipError_t destroyed = device->acquire ? hipEventDestroy(device->acquire) : hipSuccess;

    return unloaded ? unloaded : destroyed;
}

int devices_release(struct registry *registry)
{
    struct device *device;
    int rc = 0;

    while ((device = SLIST_FIRST(&registry->devices))) {
        int released = runtime_aside(device->number, release_device, device, "release an event");

        rc = released ? released : rc;
        SLIST_REMOVE_HEAD(&registry->devices, link);
        pthread_mutex_destroy(&device->mutex);
        free(device->code);
        free(device);
    }
    return rc;
}
