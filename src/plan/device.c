#include "plan/device.h"

#include "sdma/runtime.h"

#include <stdlib.h>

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

static int destroy_event(void *event)
{
    return event ? hipEventDestroy(event) : hipSuccess;
}

int devices_release(struct registry *registry)
{
    struct device *device;
    int rc = 0;

    while ((device = SLIST_FIRST(&registry->devices))) {
        int released =
            runtime_aside(device->number, destroy_event, device->acquire, "destroy an event");

        rc = released ? released : rc;
        SLIST_REMOVE_HEAD(&registry->devices, link);
        pthread_mutex_destroy(&device->mutex);
        free(device);
    }
    return rc;
}
