/* What the streams of one HIP device need in order to wait for engines. */
#ifndef ANVIL_PLAN_DEVICE_H
#define ANVIL_PLAN_DEVICE_H

#include "plan/registry.h"

#include <hip/hip_runtime_api.h>

struct device {
    SLIST_ENTRY(device) link;
    int number;
    pthread_mutex_t mutex;     /* so that work enters the rings and its stream in the same order */
    hipEvent_t acquire;        /* recording it makes a stream drop what it has cached */
    hipFunction_t wait_kernel; /* NULL until a launch is late */
};

/* Locks the device, and makes it on first use. */
int device_lock(struct registry *registry, int number, struct device **locked);

int devices_release(struct registry *registry);

#endif
