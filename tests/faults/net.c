/*
 * Fails each allocation of a job over a rail in turn, at either end: the net is its own peer. The
 * job either gets over it or ends with a sentence that names it, and leaves nothing behind.
 */
#include "faults/inject.h"
#include "support/node.h"

#include <anvil/net.h>

#include <rdma/fabric.h>

#include <dirent.h>
#include <stdlib.h>

enum {
    BYTES = 16 << 10
};

static struct {
    unsigned char source[BYTES], target[BYTES], back[BYTES];
    uint64_t counter;
} memory;

/* As verbs does, so that local exports and staging are registered too. */
static bool demand_registration(void *user, const struct fi_info *offer)
{
    (void)user;
    offer->domain_attr->mr_mode |= FI_MR_LOCAL;
    return true;
}

static int copy_there_and_back(struct anvil_channel *channel, __typeof__(memory) *remote)
{
    static unsigned char unexported[BYTES];
    struct anvil_range words[64];
    anvil_ticket_t ticket;
    int rc;

    for (size_t i = 0; i < 64; i++)
        words[i] = (struct anvil_range){remote->target + i * i + i, memory.source + 99 * i, 2 * i};
    if ((rc = anvil_copy_list(channel, words, 64, NULL)) ||
        (rc = anvil_copy_signal(channel, remote->target, memory.source, BYTES, &remote->counter, 1,
                                NULL)) ||
        (rc = anvil_copy(channel, unexported, remote->target, BYTES, NULL)) ||
        (rc = anvil_copy(channel, memory.back, unexported, BYTES, &ticket)))
        return rc;
    return anvil_wait(channel, ticket, PATIENCE);
}

static int run_job(void)
{
    static const struct anvil_net_platform strict = {sizeof strict,
                                                     .accept_provider = demand_registration};
    const struct anvil_net_options options = {sizeof options, .rails = "lo", .platform = &strict};
    struct anvil_net_address address;
    struct anvil_channel *channel;
    struct anvil_handle handle;
    struct anvil_net *net;
    void *remote;
    int rc;

    if ((rc = anvil_net_open(context, &options, &net)) ||
        (rc = anvil_net_address(net, ANVIL_HOST, &address)) ||
        (rc = anvil_export(context, &memory, sizeof memory, &handle)) ||
        (rc = anvil_net_connect(net, ANVIL_HOST, &address, NULL, 1, &channel)) ||
        (rc = anvil_import(context, ANVIL_HOST, &handle, &remote)) ||
        (rc = copy_there_and_back(channel, remote)))
        return rc;
    return anvil_unexport(context, &handle);
}

static unsigned entries_in(const char *path)
{
    DIR *folder = opendir(path);
    unsigned count = 0;

    if (!folder)
        abort();
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* True if the failure was met, and counts the jobs that it ended. */
static bool try_job(unsigned nth, unsigned *failures)
{
    const struct anvil_options options = {.size = sizeof options, .host_only = true};

    memset(&memory, 0, sizeof memory);
    make_pattern(memory.source, BYTES, nth);
    assert_ok(anvil_open(&options, &context));
    anvil_copy(NULL, NULL, NULL, 0, NULL); /* so that a stale sentence would show */
    inject_failure(nth);

    const int rc = run_job();
    const bool reached = nth && !injection_pending();
    inject_failure(0);
    if (rc) {
        const char *error = anvil_last_error();

        cr_assert(reached && (strstr(error, "memory") || strstr(error, "thread") ||
                              strstr(error, "random")),
                  "call %u gave %d: %s", nth, rc, error);
        ++*failures;
    } else {
        cr_assert(memory.counter == 1 && memcmp(memory.back, memory.source, BYTES) == 0, "call %u",
                  nth);
    }

    const int closed = anvil_close(context);
    cr_assert(!closed || rc, "call %u: %s", nth, anvil_last_error());
    return reached;
}

Test(faults, in_each_allocation_of_a_net, .timeout = 240)
{
    unsigned failures = 0;

    try_job(0, &failures); /* libfabric keeps what it sets up on first use */

    const unsigned descriptors = entries_in("/proc/self/fd");
    for (unsigned nth = 1; try_job(nth, &failures); nth++)
        cr_assert_eq(entries_in("/proc/self/fd"), descriptors, "call %u", nth);
    cr_assert_geq(failures, 20);
}
