/*
 * The processes of a node. Each locks one byte of the node's file, and the kernel drops that lock
 * when the process ends or executes another program, just when a driver would clean up.
 */
#include "node/node.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* A process that is stopped, as by a debugger, is not waited for any longer. */
#define PATIENCE (2 * SECOND)

static struct flock byte_of(const struct member *member)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = member_index(member), .l_len = 1};
}

/* Asked as an open file, not as a process, so that the caller's own lock shows too. */
static bool alive(const struct member *member)
{
    struct flock lock = byte_of(member);

    return fcntl(node_file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

struct member *member_join(void)
{
    members_reap();
    for (unsigned i = 0; i < MAX_MEMBERS; i++) {
        struct member *member = &node->members[i];
        struct flock lock = byte_of(member);

        if (member->pid != 0 || fcntl(node_file, F_SETLK, &lock) != 0)
            continue;

        /* Closing any descriptor of the file drops the lock, so exec will. */
        fcntl(node_file, F_DUPFD_CLOEXEC, node_file);
        member->pid = getpid();
        member->next_event = NEVER;
        node->member_count = MAX(node->member_count, i + 1);
        return member;
    }
    return NULL;
}

static void free_slots(const struct member *member, struct engine *engine)
{
    for (unsigned i = 0; i < MAX_SLOTS; i++) {
        if (engine->slots[i].taken && engine->slots[i].member == member_index(member)) {
            engine->slots[i].taken = false;
            engine->parked &= ~(1u << i);
        }
    }
}

static void reap(struct member *member)
{
    unsigned holds = member->holds;

    for (unsigned gpu = 0; gpu < node->machine.gpu_count; gpu++)
        for (unsigned engine = 0; engine < node->machine.gpus[gpu].engines; engine++)
            free_slots(member, &node->engines[gpu][engine]);
    for (unsigned i = 0; i < node->allocation_count; i++)
        allocation_release(&node->allocations[i], member);
    memset(member, 0, sizeof *member);
    if (holds)
        members_end_holds(holds);
}

void members_reap(void)
{
    for (unsigned i = 0; i < node->member_count; i++)
        if (node->members[i].pid != 0 && !alive(&node->members[i]))
            reap(&node->members[i]);
}

void members_try_reap(void)
{
    if (node_try_lock()) {
        members_reap();
        node_unlock();
    }
}

void members_end_holds(unsigned holds)
{
    unsigned running = 0;

    if (node->holds > holds) {
        node->holds -= holds;
        return;
    }

    /* No thread may move the clock before each has looked at its doorbells. */
    for (unsigned i = 0; i < node->member_count; i++) {
        node->members[i].next_event = 0;
        running += node->members[i].has_engines;
    }
    node->lockstep = running > 1;
    node->holds = 0;
    for (unsigned i = 0; i < node->member_count; i++)
        member_wake(&node->members[i]);
}

void member_wake(struct member *member)
{
    member->wakeups++;
    if (!member->awake)
        syscall(SYS_futex, &member->wakeups, FUTEX_WAKE, 1);
}

void member_sleep(struct member *member, uint32_t seen, uint64_t ns)
{
    struct timespec timeout = {.tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND)};

    member->awake = false;
    syscall(SYS_futex, &member->wakeups, FUTEX_WAIT, seen, &timeout);
    member->awake = true;
}

void members_synchronise(void)
{
    for (unsigned i = 0; i < node->member_count; i++) {
        const struct member *member = &node->members[i];
        uint64_t turn = member->turns;
        uint64_t deadline = host_time() + PATIENCE;

        while (member->awake && member->turns == turn && alive(member) && host_time() < deadline)
            usleep(20);
    }
}
