/* Creates and destroys queues, with the driver's checks and its choice of engine and doorbell. */
#include "driver/driver.h"
#include "engine/engine.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_QUEUES     4096
#define MAX_PRIORITY   15
#define MIN_RING_BYTES 1024

/* Each engine has ten doorbells from here, and as many in a mirror. Compute queues get the rest. */
#define FIRST_SDMA_DOORBELL 0x100
#define ENGINE_DOORBELLS    10
#define DOORBELL_MIRROR     512

PRINTF(2, 3) static int refuse(unsigned gpu, const char *format, ...)
{
    char reason[256];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    violation("a queue on GPU %u was refused: %s", gpu, reason);
    return -EINVAL;
}

/* The second byte of the percentage picks a compute die. */
static int check_share(unsigned gpu, uint32_t percentage, uint32_t priority)
{
    if ((percentage & 0xff) > 100)
        return refuse(gpu, "its percentage, %u, is above 100", percentage);
    if (priority > MAX_PRIORITY)
        return refuse(gpu, "its priority, %u, is above %d", priority, MAX_PRIORITY);
    return 0;
}

static struct buffer *mapped_buffer(unsigned gpu, uint64_t address, uint64_t bytes)
{
    struct buffer *buffer = buffer_at(address);
    bool usable = buffer && buffer->view && (buffer->mapped & BIT(gpu)) &&
                  bytes <= buffer_room(buffer, address);

    return usable ? buffer : NULL;
}

static bool checks_buffers(void)
{
    return node->machine.settings.kfd_version >= KFD_BY_ENGINE;
}

/* ROCr 6.3 has paged rings of its own, which its users cannot help. */
static bool called_by_rocr(void)
{
    void *frames[12];
    Dl_info info;

    for (int i = backtrace(frames, COUNT(frames)); i-- > 0;)
        if (dladdr(frames[i], &info) && strstr(info.dli_fname, "libhsa-runtime64"))
            return true;
    return false;
}

static int take_ring(struct queue *queue, uint64_t address, uint32_t bytes)
{
    if (bytes == 0 || !powerof2(bytes))
        return refuse(queue->gpu, "its ring's size, %u, is no power of two", bytes);
    bytes = MAX(bytes, MIN_RING_BYTES);

    struct buffer *buffer = mapped_buffer(queue->gpu, address, bytes);

    if (!buffer)
        return refuse(queue->gpu, "its ring at %#" PRIx64 " is not mapped on that GPU", address);
    if (address % 256 != 0)
        return refuse(queue->gpu, "its ring at %#" PRIx64 " is not aligned to 256 bytes", address);
    if (checks_buffers() &&
        (address != buffer->address || buffer->bytes != roundup(bytes, PAGE_BYTES)))
        return refuse(queue->gpu,
                      "its ring of %u bytes is part of a buffer of %" PRIu64
                      "; give each ring an allocation of its own",
                      bytes, buffer->bytes);
    if (queue->kind == &sdma_queue && (buffer->flags & MEMORY_USERPTR) && !called_by_rocr())
        violation("a queue on GPU %u has its ring in paged memory, so each move of a page will "
                  "evict the process's queues; allocate it as NonPaged",
                  queue->gpu);
    queue->buffers[0] = buffer;
    queue->ring = buffer_view(buffer, address);
    queue->ring_bytes = bytes;
    return 0;
}

static int take_pointers(struct queue *queue, const struct kfd_create_queue *request)
{
    const uint64_t addresses[] = {request->read_pointer, request->write_pointer};
    _Atomic uint64_t **pointers[] = {&queue->read_pointer, &queue->write_pointer};

    for (size_t i = 0; i < COUNT(addresses); i++) {
        struct buffer *buffer = mapped_buffer(queue->gpu, addresses[i], sizeof(uint64_t));

        if (!buffer || addresses[i] % 8 != 0 || (checks_buffers() && buffer->bytes != PAGE_BYTES))
            return refuse(queue->gpu,
                          "its %s pointer at %#" PRIx64
                          " is not aligned in a one-page buffer mapped on that GPU",
                          i ? "write" : "read", addresses[i]);
        queue->buffers[1 + i] = buffer;
        *pointers[i] = (_Atomic uint64_t *)buffer_view(buffer, addresses[i]);
    }
    return 0;
}

/* Takes the lowest free slot among `count` engines, of the lowest engine that has it. */
static int take_slot(struct queue *queue, unsigned first, unsigned count)
{
    int rc = -ENOMEM;

    node_lock();
    members_reap();
    for (unsigned i = 0; rc < 0 && i < count * node->machine.gpus[queue->gpu].slots; i++) {
        struct engine *engine = &node->engines[queue->gpu][first + i % count];
        struct slot *slot = &engine->slots[i / count];

        if (slot->taken)
            continue;
        *slot = (struct slot){
            .taken = true,
            .member = member_index(process.member),
            .serial = ++node->queues_created,
        };
        queue->engine = engine;
        queue->engine_id = first + i % count;
        queue->slot = slot;
        queue->slot_id = i / count;
        rc = 0;
    }
    node_unlock();
    return rc;
}

static int place_on_engine(struct queue *queue, const struct kfd_create_queue *request)
{
    const struct gpu *gpu = &node->machine.gpus[queue->gpu];
    int rc;

    if (request->type == QUEUE_SDMA)
        rc = take_slot(queue, 0, gpu->general_engines);
    else if (request->type == QUEUE_SDMA_XGMI)
        rc = take_slot(queue, gpu->general_engines, gpu->engines - gpu->general_engines);
    else if (request->engine < gpu->engines)
        rc = take_slot(queue, request->engine, 1);
    else
        rc = refuse(queue->gpu, "it asks for engine %u of %u", request->engine, gpu->engines);
    if (rc < 0)
        return rc;

    /* The partitions of a package number their engines' doorbells in one sequence. */
    unsigned in_package =
        ((queue->gpu - gpu->package) * gpu->engines + queue->engine_id) % MAX_ENGINES;

    queue->doorbell_id = FIRST_SDMA_DOORBELL + in_package * ENGINE_DOORBELLS +
                         queue->slot_id % 2 * DOORBELL_MIRROR + queue->slot_id / 2;
    queue->deaf_to_kernels = gpu->mi300_family && queue->engine_id % 2;
    queue->dead = node->machine.settings.dead_engines & BIT(queue->engine_id);
    return 0;
}

static int place_on_compute(struct queue *queue, const struct doorbell_page *page)
{
    while (queue->doorbell_id < FIRST_SDMA_DOORBELL && page->queues[queue->doorbell_id])
        queue->doorbell_id++;
    return queue->doorbell_id < FIRST_SDMA_DOORBELL ? 0 : -ENOMEM;
}

static void set_share(struct queue *queue, uint64_t ring, uint32_t percentage, uint32_t priority)
{
    queue->disabled = ring == 0 || (percentage & 0xff) == 0;
    if (!queue->slot)
        return;
    node_lock();
    queue->slot->ring = ring;
    queue->slot->ring_bytes = queue->ring_bytes;
    queue->slot->percentage = percentage;
    queue->slot->priority = priority;
    node_unlock();
}

bool queues_use(const struct buffer *buffer, unsigned gpu)
{
    for (const struct queue *queue = process.first_queue; queue; queue = queue->next)
        for (size_t i = 0; i < COUNT(queue->buffers); i++)
            if (queue->gpu == gpu && queue->buffers[i] == buffer)
                return true;
    return false;
}

/* The engine takes its first place from the pointers, which the driver sets. */
static void start(struct queue *queue, struct doorbell_page *page)
{
    queue->doorbell = &page->view[queue->doorbell_id];
    if (queue->slot) {
        queue->cursor = queue->limit = queue->rung = node->machine.settings.first_cursor;
        *queue->read_pointer = *queue->write_pointer = queue->cursor;
    } else {
        queue->rung = UINT64_MAX; /* an AQL doorbell names the last packet, and 0 is one */
    }
    *queue->doorbell = queue->rung;
    page->queues[queue->doorbell_id] = queue;
    scheduler_add(queue);
}

static int prepare(struct queue *queue, const struct kfd_create_queue *request)
{
    static const struct queue_kind *const kinds[] = {
        [QUEUE_PM4] = &pm4_queue,
        [QUEUE_SDMA] = &sdma_queue,
        [QUEUE_AQL] = &aql_queue,
        [QUEUE_SDMA_XGMI] = &sdma_queue,
        [QUEUE_SDMA_BY_ENGINE] = &sdma_queue,
    };
    int rc;

    if (request->type >= COUNT(kinds) || (request->type == QUEUE_SDMA_BY_ENGINE &&
                                          node->machine.settings.kfd_version < KFD_BY_ENGINE))
        return -ENOTSUPP;
    queue->kind = kinds[request->type];
    if ((rc = check_share(queue->gpu, request->percentage, request->priority)) < 0 ||
        (rc = take_ring(queue, request->ring, request->ring_bytes)) < 0 ||
        (rc = take_pointers(queue, request)) < 0 || (rc = scheduler_start()) < 0)
        return rc;

    const struct doorbell_page *page = doorbell_page(queue->gpu);

    if (!page)
        return -ENOMEM;
    return queue->kind == &sdma_queue ? place_on_engine(queue, request)
                                      : place_on_compute(queue, page);
}

int queue_create(union kfd_arguments *arguments)
{
    struct kfd_create_queue *request = &arguments->create_queue;
    int gpu = machine_gpu(&node->machine, request->gpu_id);

    if (gpu < 0)
        return -EINVAL;

    struct queue *queue = calloc(1, sizeof *queue);
    int id = queue ? table_add(&process.queues, queue, MAX_QUEUES) : -ENOMEM;

    if (!queue || id < 0) {
        free(queue);
        return id;
    }
    queue->gpu = (unsigned)gpu;

    int rc = prepare(queue, request);

    if (rc < 0) {
        table_remove(&process.queues, (unsigned)id);
        free(queue);
        return rc;
    }
    set_share(queue, request->ring, request->percentage, request->priority);
    start(queue, doorbell_page(queue->gpu));
    request->id = (uint32_t)id;
    request->doorbell_offset = OFFSET_DOORBELLS | (uint64_t)gpu << OFFSET_GPU_SHIFT |
                               queue->doorbell_id * sizeof(uint64_t);
    return 0;
}

int queue_update(union kfd_arguments *arguments)
{
    const struct kfd_update_queue *request = &arguments->update_queue;
    struct queue *queue = table_get(&process.queues, request->id);

    if (!queue)
        return -EFAULT;

    int rc = check_share(queue->gpu, request->percentage, request->priority);

    if (rc == 0 && request->ring)
        rc = take_ring(queue, request->ring, request->ring_bytes);
    if (rc == 0)
        set_share(queue, request->ring, request->percentage, request->priority);
    member_wake(process.member);
    return rc;
}

/* Work that has not run is lost. */
int queue_destroy(union kfd_arguments *arguments)
{
    struct queue *queue = table_get(&process.queues, arguments->id);

    if (!queue)
        return -EINVAL;
    scheduler_remove(queue);
    if (queue->slot) {
        node_lock();
        queue->slot->taken = false;
        node_unlock();
    }
    process.doorbells[queue->gpu]->queues[queue->doorbell_id] = NULL;
    table_remove(&process.queues, arguments->id);
    free(queue);
    return 0;
}
