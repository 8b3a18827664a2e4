#include "sdma/remote.h"

#include "sdma/driver.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
    PAGE_BYTES = 4096
};

struct remote {
    struct resource resource;
    const struct remote_hooks *hooks;
    void *net;
};

static int close_net(struct resource *resource)
{
    struct remote *remote = container_of(resource, struct remote, resource);

    return remote->hooks->close(remote->net);
}

int anvil_remote_attach(struct anvil_context *context, const struct remote_hooks *hooks, void *net)
{
    struct remote *remote, *none = NULL;
    int rc = context_check(context);

    if (rc)
        return rc;
    if (!(remote = malloc(sizeof *remote)))
        return fail_no_memory("the net");
    *remote = (struct remote){.hooks = hooks, .net = net};
    if (!atomic_compare_exchange_strong(&context->remote, &none, remote)) {
        free(remote);
        return fail(EEXIST, "this context has a net open already");
    }
    context_keep(context, STAGE_NET, &remote->resource, close_net);
    return 0;
}

void anvil_remote_detach(struct anvil_context *context)
{
    struct remote *remote = atomic_exchange(&context->remote, NULL);

    context_forget(context, &remote->resource);
    free(remote);
}

bool remote_progress(struct anvil_context *context)
{
    struct remote *remote = context->remote;

    return remote && remote->hooks->progress(remote->net);
}

int remote_withdraw(struct anvil_context *context, const struct exported *exported)
{
    struct remote *remote = context->remote;

    return remote ? remote->hooks->withdraw(remote->net, exported) : 0;
}

/* The page after a software queue's ring. */
struct queue_words {
    struct queue_status status;
    alignas(64) _Atomic uint64_t write_cursor;
    _Atomic uint64_t doorbell;
    alignas(64) _Atomic uint64_t read_cursor;
};

static int allocate_ring(const struct anvil_channel *channel, size_t bytes, void **memory)
{
    if (channel->kernel_fed)
        return driver_allocate(channel->local, IN_HOST_MEMORY, bytes, memory);
    if (!(*memory = aligned_alloc(PAGE_BYTES, bytes)))
        return fail_no_memory("a ring");
    memset(*memory, 0, bytes);
    return 0;
}

int remote_retire_queue(struct anvil_channel *channel)
{
    channel->hooks->stop(channel->hooks_user);
    if (channel->kernel_fed)
        return driver_free(channel->queue.ring, channel->queue.ring_bytes + PAGE_BYTES);
    free(channel->queue.ring);
    return 0;
}

int anvil_remote_connect(struct anvil_context *context, anvil_gpu_t local,
                         const struct anvil_channel_options *options, const char *peer_name,
                         const struct engine_hooks *hooks, void *engine,
                         struct anvil_channel **channel)
{
    struct anvil_channel_options chosen;
    struct anvil_channel *opened;
    const struct gpu *gpu = NULL;
    void *ring;
    int rc;

    if ((rc = context_check(context)) || (rc = channel_read_options(options, &chosen)) ||
        ((local != ANVIL_HOST || chosen.kernel_fed) &&
         (rc = context_find_gpu(context, local, &gpu))) ||
        (rc = channel_allocate(context, gpu, &chosen, &opened)))
        return rc;
    if ((rc = allocate_ring(opened, chosen.ring_bytes + PAGE_BYTES, &ring))) {
        free(opened);
        return rc;
    }

    struct queue_words *words = (struct queue_words *)((char *)ring + chosen.ring_bytes);
    opened->queue = (struct queue){.ring = ring,
                                   .ring_bytes = chosen.ring_bytes,
                                   .write_cursor = &words->write_cursor,
                                   .doorbell = &words->doorbell,
                                   .read_cursor = &words->read_cursor,
                                   .status = &words->status,
                                   .engine = ANVIL_ENGINE_UNKNOWN};
    opened->atomics_everywhere = opened->can_wait = true;
    opened->reason = ANVIL_ENGINE_RAILS;
    opened->hooks = hooks;
    opened->hooks_user = engine;
    snprintf(opened->name, sizeof opened->name, "the channel from %s to %s on the rail engine",
             gpu ? gpu->pci : "the host", peer_name);
    if (!(rc = channel_start(opened)))
        *channel = opened;
    return rc;
}

/* Reserved ranges never overlap, so one that meets another is it. */
static int compare_imports(const void *left, const void *right)
{
    const struct remote_import *a = left, *b = right;

    if ((uintptr_t)a->address + a->bytes <= (uintptr_t)b->address)
        return -1;
    return (uintptr_t)b->address + b->bytes <= (uintptr_t)a->address;
}

static void free_import(struct remote_import *import)
{
    munmap(import->address, import->bytes);
    free(import);
}

static int forget_import(const struct holding *holding)
{
    struct anvil_context *context = holding->context;

    pthread_mutex_lock(&context->mutex);
    tdelete(holding->base, &context->remote_imports, compare_imports);
    pthread_mutex_unlock(&context->mutex);
    free_import(holding->base);
    return 0;
}

int remote_import(struct anvil_context *context, const struct handle_body *body,
                  struct holding *holding)
{
    if (!context->remote)
        return fail(EXDEV, "the handle is of another node, or of host memory: call anvil_net_open "
                           "on this context first");

    struct remote_import *import = malloc(sizeof *import);
    if (!import)
        return fail_no_memory("an import");
    *import = (struct remote_import){
        mmap(NULL, body->bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0),
        body->bytes, body->origin, body->name, body->gpu};
    if (import->address == MAP_FAILED) {
        free(import);
        return fail(ENOMEM, "no room in the address space for an import of %zu bytes",
                    (size_t)body->bytes);
    }

    pthread_mutex_lock(&context->mutex);
    bool entered = tsearch(import, &context->remote_imports, compare_imports);
    pthread_mutex_unlock(&context->mutex);
    if (!entered) {
        free_import(import);
        return fail_no_memory("an import");
    }
    holding->address = import->address;
    holding->base = import;
    holding->undo = forget_import;
    return 0;
}

bool anvil_remote_find_import(struct anvil_context *context, const void *address,
                              struct remote_import *import)
{
    struct remote_import key = {.address = (char *)address, .bytes = 1};

    pthread_mutex_lock(&context->mutex);
    struct remote_import **node = tfind(&key, &context->remote_imports, compare_imports);
    if (node)
        *import = **node;
    pthread_mutex_unlock(&context->mutex);
    return node;
}

int anvil_remote_find_export(struct anvil_context *context, const struct export_name *name,
                             struct exported *exported)
{
    return exports_find(context, name, exported);
}

int anvil_remote_find_allocation(struct anvil_context *context, const void *address,
                                 struct allocation *allocation)
{
    *allocation = (struct allocation){.kind = MEMORY_PAGEABLE};
    return context->topology ? runtime_find_allocation(address, ANVIL_HOST, allocation) : 0;
}

int anvil_remote_origin(struct origin *origin)
{
    return handle_origin(origin);
}
