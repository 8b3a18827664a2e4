/* Events: how a process sleeps until an interrupt. */
#include "driver/driver.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

/* The ids of events that have no mailbox start here. */
#define FIRST_OTHER_EVENT 0x40000000u

#define MAILBOX_EMPTY UINT64_MAX

struct event {
    uint32_t type;
    bool auto_reset;
    bool signalled;
    uint64_t age; /* 1, plus the times that it has fired */
    struct kfd_memory_fault fault;
    struct waiter *waiters;
};

/* One event of one wait. */
struct waiter {
    struct event *event; /* NULL once that is destroyed */
    bool woken;
    struct waiter *next;
};

static struct table *table_of(uint32_t id)
{
    return id < FIRST_OTHER_EVENT ? &process.signal_events : &process.other_events;
}

static struct event *find(uint32_t id)
{
    return table_get(table_of(id), id % FIRST_OTHER_EVENT);
}

/* A process has one page of mailboxes, whichever copy of libhsakmt brings it. */
static int adopt_page(uint64_t handle)
{
    struct buffer *buffer = buffer_by_handle(handle);

    if (process.event_page || !buffer || !buffer->allocation ||
        buffer->bytes < SIGNAL_EVENTS * sizeof *process.event_page)
        return -EINVAL;
    process.event_page = (_Atomic uint64_t *)buffer->view;
    buffer->holds_events = true;
    for (unsigned i = 0; i < SIGNAL_EVENTS; i++)
        atomic_store_explicit(&process.event_page[i], MAILBOX_EMPTY, memory_order_relaxed);
    process.signal_events.first_free = 1; /* to ROCr, event 0 is none */
    return 0;
}

int event_create(union kfd_arguments *arguments)
{
    struct kfd_create_event *request = &arguments->create_event;
    bool has_mailbox = request->type == EVENT_SIGNAL || request->type == EVENT_DEBUG;
    uint32_t base = has_mailbox ? 0 : FIRST_OTHER_EVENT;
    int rc = request->page ? adopt_page(request->page) : 0;

    if (rc < 0 || (has_mailbox && !process.event_page))
        return -EINVAL;

    struct event *event = malloc(sizeof *event);

    if (!event || (rc = table_add(table_of(base), event, SIGNAL_EVENTS)) < 0) {
        free(event);
        return -ENOMEM;
    }
    *event = (struct event){.type = request->type, .auto_reset = request->auto_reset, .age = 1};
    request->id = request->trigger = base + (uint32_t)rc;
    request->slot = has_mailbox ? request->id : 0;
    request->page = has_mailbox ? OFFSET_EVENTS : 0;
    return 0;
}

int event_destroy(union kfd_arguments *arguments)
{
    struct event *event = find(arguments->id);

    if (!event)
        return -EINVAL;
    for (struct waiter *waiter = event->waiters; waiter; waiter = waiter->next)
        waiter->event = NULL;
    pthread_cond_broadcast(&process.event_changed);
    table_remove(table_of(arguments->id), arguments->id % FIRST_OTHER_EVENT);
    free(event);
    return 0;
}

static void fire(struct event *event)
{
    event->signalled = !event->auto_reset || !event->waiters;
    event->age++;
    for (struct waiter *waiter = event->waiters; waiter; waiter = waiter->next)
        waiter->woken = true;
    if (event->waiters)
        pthread_cond_broadcast(&process.event_changed);
}

int event_set(union kfd_arguments *arguments)
{
    struct event *event = find(arguments->id);

    if (!event || event->type != EVENT_SIGNAL)
        return -EINVAL;
    fire(event);
    return 0;
}

int event_reset(union kfd_arguments *arguments)
{
    struct event *event = find(arguments->id);

    if (!event || event->type != EVENT_SIGNAL)
        return -EINVAL;
    event->signalled = false;
    return 0;
}

static bool fire_if_written(uint32_t id)
{
    struct event *event = table_get(&process.signal_events, id);

    if (!event || atomic_exchange(&process.event_page[id], MAILBOX_EMPTY) == MAILBOX_EMPTY)
        return false;
    fire(event);
    return true;
}

void event_interrupt(uint32_t id)
{
    if (!fire_if_written(id))
        for (uint32_t other = 0; other < process.signal_events.capacity; other++)
            fire_if_written(other);
}

void event_memory_fault(const struct kfd_memory_fault *fault)
{
    for (unsigned i = 0; i < process.other_events.capacity; i++) {
        struct event *event = process.other_events.items[i];

        if (event && event->type == EVENT_MEMORY) {
            event->fault = *fault;
            fire(event);
        }
    }
}

static void start_waiting(struct waiter *waiter, const struct kfd_event_data *data)
{
    struct event *event = find(data->id);

    if (!event)
        return;

    bool aged = event->type == EVENT_SIGNAL && data->age && data->age != event->age;

    *waiter = (struct waiter){event, event->signalled || aged, event->waiters};
    event->signalled &= !event->auto_reset;
    event->waiters = waiter;
}

static void stop_waiting(const struct waiter *waiter, struct kfd_event_data *data, bool complete)
{
    struct event *event = waiter->event;

    if (!event)
        return;

    struct waiter **link = &event->waiters;

    while (*link != waiter)
        link = &(*link)->next;
    *link = waiter->next;

    if (complete && waiter->woken && event->type == EVENT_MEMORY)
        data->fault = event->fault;
    else if (complete && waiter->woken && event->type == EVENT_SIGNAL && data->age)
        data->age = event->age;
}

static uint32_t outcome(const struct waiter *waiters, uint32_t count, bool all)
{
    uint32_t woken = 0;

    for (uint32_t i = 0; i < count; i++) {
        if (!waiters[i].event)
            return WAIT_FAILED;
        woken += waiters[i].woken;
    }
    return woken == count || (woken && !all) ? WAIT_COMPLETE : WAIT_TIMEOUT;
}

int event_wait(union kfd_arguments *arguments)
{
    struct kfd_wait_events *request = &arguments->wait_events;
    uint32_t count = request->count;
    struct waiter *waiters = calloc((size_t)count + 1, sizeof *waiters);
    uint64_t end = host_time() + request->timeout_ms * MILLISECOND;
    struct timespec deadline = {(time_t)(end / SECOND), (long)(end % SECOND)};

    if (!waiters)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        start_waiting(&waiters[i], &request->events[i]);

    /* Whoever waits has probably just rung a doorbell. */
    member_wake(process.member);
    while ((request->result = outcome(waiters, count, request->all)) == WAIT_TIMEOUT &&
           (request->timeout_ms == UINT32_MAX || host_time() < end))
        pthread_cond_clockwait(&process.event_changed, &process.lock, CLOCK_MONOTONIC, &deadline);

    for (uint32_t i = 0; i < count; i++)
        stop_waiting(&waiters[i], &request->events[i], request->result == WAIT_COMPLETE);
    free(waiters);
    return request->result == WAIT_FAILED ? -EIO : 0;
}
