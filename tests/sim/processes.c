/* Several processes on one node. */
#include "bare.h"

#include <signal.h>
#include <unistd.h>

TestSuite(processes, .timeout = 60);

struct meeting {
    HsaSharedMemoryHandle handle;
    _Atomic bool ready;
};

static void export_and_hog_an_engine(void)
{
    struct meeting *meeting = shared_page();

    bare_open();

    uint8_t *memory = bare_random(1, MIB, 9);

    OK(hsaKmtShareMemory(memory, MIB, &meeting->handle));
    for (int i = 0; i < 8; i++)
        bare_queue(0, 2);
    anvil_sim_hold();
    meeting->ready = true;
    pause();
}

static void kill_child(pid_t child)
{
    kill(child, SIGKILL);
    cr_assert_eq(exit_status(child), 128 + SIGKILL);
}

static pid_t start_hog(struct meeting **meeting)
{
    boot("mi300x", "gpus 2");
    *meeting = shared_page();

    pid_t child = spawn(export_and_hog_an_engine);

    bare_open();
    AWAIT((*meeting)->ready);
    return child;
}

Test(processes, a_killed_process_gives_back_its_queues_its_memory_and_its_hold)
{
    struct meeting *meeting;
    pid_t child = start_hog(&meeting);
    struct bare_queue queue;
    void *memory;
    HSAuint64 bytes;

    cr_assert_not(bare_try_queue(&queue, 0, HSA_QUEUE_SDMA_BY_ENG_ID, 2));
    queue = bare_queue(0, 4);
    bare_submit(&queue);

    uint64_t live_bytes = counters_now().live_bytes;

    kill_child(child);
    AWAIT(bare_done(&queue));
    cr_assert_eq(counters_now().live_queues, 1);
    cr_assert_leq(counters_now().live_bytes, live_bytes - MIB);
    bare_queue(0, 2);
    cr_assert_neq(hsaKmtRegisterSharedHandle(&meeting->handle, &memory, &bytes),
                  HSAKMT_STATUS_SUCCESS);
}

Test(processes, imported_memory_outlives_its_exporter)
{
    struct meeting *meeting;
    pid_t child = start_hog(&meeting);
    void *memory;
    HSAuint64 bytes;

    OK(hsaKmtRegisterSharedHandle(&meeting->handle, &memory, &bytes));
    OK(hsaKmtMapMemoryToGPU(memory, bytes, NULL));
    kill_child(child);

    struct bare_queue queue = bare_queue(0, 2);
    uint8_t *copy = bare_alloc(0, MIB);

    PUT(&queue, COPY(copy, memory, MIB));
    bare_finish(&queue);
    cr_assert_eq(memcmp(copy, bare_random(HOST, MIB, 9), MIB), 0);
}

static void take_a_queue_and_exec(void)
{
    bare_open();
    bare_queue(0, 0);
    ((struct meeting *)shared_page())->ready = true;
    execlp("sleep", "sleep", "100", NULL);
}

Test(processes, exec_gives_back_the_queues)
{
    boot("mi300x", "gpus 1");

    struct meeting *meeting = shared_page();
    pid_t child = spawn(take_a_queue_and_exec);

    AWAIT(meeting->ready && counters_now().live_queues == 0);
    kill_child(child);
}

static void close_all_and_copy(void)
{
    closefrom(3);
    bare_open();

    struct bare_queue queue = bare_queue(0, 0);

    bare_finish(&queue);
}

Test(processes, a_child_that_closes_every_descriptor_stays_on_the_node)
{
    boot("mi300x", "gpus 1");
    cr_assert_eq(exit_status(spawn(close_all_and_copy)), 0);
    cr_assert_eq(counters_now().packets, 1);
}

static void copy_on_a_new_queue(void)
{
    bare_open();

    struct bare_queue queue = bare_queue(0, 0);

    bare_finish(&queue);
    REQUIRE(counters_now().live_queues == 2);
}

Test(processes, a_forked_child_starts_afresh_and_harms_nothing)
{
    bare_start(NULL);

    struct bare_queue queue = bare_queue(0, 0);

    /* ASan's allocator is not safe across a fork while the engines' thread starts or works. */
    bare_finish(&queue);
    anvil_sim_hold();
    pid_t child = spawn_by_fork(copy_on_a_new_queue);
    anvil_sim_release();

    cr_assert_eq(exit_status(child), 0);
    bare_finish(&queue);
    cr_assert_eq(counters_now().live_queues, 1);
}
