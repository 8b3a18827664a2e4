#include "bare.h"

#include "support/random.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SPAWN_VARIABLE "ANVIL_TEST_SPAWNED"

static uint32_t first_gpu_node;
static int shared_file = -1;
static bool spawned;

void require(bool holds, const char *text)
{
    if (!holds && spawned) {
        fprintf(stderr, "process %d: not true: %s\n", getpid(), text);
        _exit(1);
    }
    if (!holds)
        cr_assert_fail("not true: %s", text);
}

void boot(const char *machine, const char *overrides)
{
    if (!anvil_sim_present())
        cr_skip_test("this tests the simulator, and runs on real GPUs");
    cr_assert_eq(anvil_sim_boot(machine, overrides), 0);
}

void bare_open(void)
{
    HsaSystemProperties system;

    OK(hsaKmtOpenKFD());
    if (first_gpu_node) /* libhsakmt keeps a parent's snapshot, though not what goes with it */
        OK(hsaKmtReleaseSystemProperties());
    OK(hsaKmtAcquireSystemProperties(&system));
    first_gpu_node = system.NumNodes - (uint32_t)anvil_sim_gpus(NULL, 0);
}

void bare_start(const char *overrides)
{
    char lines[256];

    snprintf(lines, sizeof lines, "gpus 2; %s", overrides ? overrides : "");
    boot("mi300x", lines);
    bare_open();
}

uint32_t bare_node(int gpu)
{
    return gpu == HOST ? 0 : first_gpu_node + (uint32_t)gpu;
}

uint32_t bare_gpu_id(int gpu)
{
    uint32_t ids[64];

    anvil_sim_gpus(ids, 64);
    return gpu == HOST ? 0 : ids[gpu];
}

void *bare_alloc(int gpu, size_t bytes)
{
    HsaMemFlags flags = {.ui32 = {.NonPaged = 1, .HostAccess = 1, .NoNUMABind = 1}};
    void *memory = NULL;

    bytes = (bytes + 4095) & ~(size_t)4095;
    OK(hsaKmtAllocMemory(bare_node(gpu), bytes, flags, &memory));
    OK(hsaKmtMapMemoryToGPU(memory, bytes, NULL));
    return memory;
}

uint8_t *bare_random(int gpu, size_t bytes, uint64_t seed)
{
    uint64_t *words = bare_alloc(gpu, bytes);

    for (size_t i = 0; i < (bytes + 7) / 8; i++)
        words[i] = random_next(&seed);
    return (uint8_t *)words;
}

bool bare_try_queue(struct bare_queue *queue, int gpu, HSA_QUEUE_TYPE type, unsigned engine)
{
    *queue =
        (struct bare_queue){.ring = bare_alloc(HOST, RING_BYTES), .fence = bare_alloc(HOST, 4)};
    if (hsaKmtCreateQueueExt(bare_node(gpu), type, 100, HSA_QUEUE_PRIORITY_MAXIMUM, engine,
                             queue->ring, RING_BYTES, NULL,
                             &queue->resource) != HSAKMT_STATUS_SUCCESS)
        return false;
    queue->cursor = *queue->resource.Queue_write_ptr_aql;
    return true;
}

struct bare_queue bare_queue(int gpu, unsigned engine)
{
    struct bare_queue queue;

    REQUIRE(bare_try_queue(&queue, gpu, HSA_QUEUE_SDMA_BY_ENG_ID, engine));
    return queue;
}

static uint64_t in_use(const struct bare_queue *queue)
{
    return queue->cursor - *(_Atomic uint64_t *)queue->resource.Queue_read_ptr_aql;
}

void bare_put(struct bare_queue *queue, const uint32_t *dwords, size_t bytes)
{
    size_t offset = queue->cursor % RING_BYTES;
    size_t padding = offset + bytes > RING_BYTES ? RING_BYTES - offset : 0;

    if (in_use(queue) + padding + bytes >= RING_BYTES)
        bare_ring(queue);
    AWAIT(in_use(queue) + padding + bytes < RING_BYTES);
    memset((char *)queue->ring + offset, 0, padding);
    memcpy((char *)queue->ring + (offset + padding) % RING_BYTES, dwords, bytes);
    queue->cursor += padding + bytes;
}

void bare_ring(struct bare_queue *queue)
{
    *(_Atomic uint64_t *)queue->resource.Queue_write_ptr_aql = queue->cursor;
    *(_Atomic uint64_t *)queue->resource.Queue_DoorBell_aql = queue->cursor;
}

void bare_submit(struct bare_queue *queue)
{
    queue->fences++;
    PUT(queue, FENCE(queue->fence, queue->fences));
    bare_ring(queue);
}

bool bare_done(const struct bare_queue *queue)
{
    return *queue->fence == queue->fences;
}

void bare_finish(struct bare_queue *queue)
{
    bare_submit(queue);
    AWAIT(bare_done(queue));
}

void bare_nap(unsigned microseconds)
{
    usleep(microseconds);
}

void bare_linger(void)
{
    bare_nap(20000);
}

struct anvil_sim_counters counters_now(void)
{
    struct anvil_sim_counters counters;

    anvil_sim_read_counters(&counters);
    return counters;
}

void expect_violation(const char *words)
{
    AWAIT(anvil_sim_violation_count() > 0);
    cr_assert(strstr(anvil_sim_violation(0), words), "\"%s\" lacks \"%s\"", anvil_sim_violation(0),
              words);
}

static _Noreturn void run_child(child_fn *body)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    spawned = true;
    body();
    _exit(0);
}

/* In a spawned process, this runs instead of Criterion. */
__attribute__((constructor)) static void run_if_spawned(void)
{
    char *orders = getenv(SPAWN_VARIABLE);

    if (!orders)
        return;
    shared_file = (int)strtol(orders, &orders, 10);
    run_child((child_fn *)((uintptr_t)spawn + strtoull(orders, NULL, 10)));
}

pid_t spawn(child_fn *body)
{
    static char program[] = "/proc/self/exe";
    char orders[48];
    pid_t child;

    /* The program will lie elsewhere, but its functions as far apart. */
    snprintf(orders, sizeof orders, "%d %ju", shared_file,
             (uintmax_t)((uintptr_t)body - (uintptr_t)spawn));
    OK(setenv(SPAWN_VARIABLE, orders, 1));
    OK(posix_spawn(&child, program, NULL, NULL, (char *[]){program, NULL}, environ));
    return child;
}

pid_t spawn_by_fork(child_fn *body)
{
#ifdef __SANITIZE_THREAD__
    cr_skip_test("ThreadSanitizer allows no thread after the fork of a threaded process");
#endif
    pid_t child = fork();

    cr_assert_geq(child, 0);
    if (child == 0)
        run_child(body);
    return child;
}

int exit_status(pid_t child)
{
    int status;

    cr_assert_eq(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void *shared_page(void)
{
    if (shared_file < 0) {
        shared_file = memfd_create("shared page", 0);
        OK(ftruncate(shared_file, 4096));
    }

    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, shared_file, 0);

    REQUIRE(page != MAP_FAILED);
    return page;
}
