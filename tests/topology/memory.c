/* The linker sends the allocations of this program's own objects through here. */
#include "topology/support.h"

#include <errno.h>
#include <stdlib.h>

TestSuite(memory, .fini = clean_up);

static unsigned long allocations, failing_allocation;

#define WRAP(name, parameters, arguments)                                                          \
    void *real_##name parameters __asm__("__real_" #name);                                         \
    void *wrapped_##name parameters __asm__("__wrap_" #name);                                      \
    void *wrapped_##name parameters                                                                \
    {                                                                                              \
        return ++allocations == failing_allocation ? NULL : real_##name arguments;                 \
    }

WRAP(malloc, (size_t bytes), (bytes))
WRAP(calloc, (size_t count, size_t bytes), (count, bytes))
WRAP(realloc, (void *old, size_t bytes), (old, bytes))

Test(memory, any_allocation_may_fail)
{
    const char *archive = text("%s", scratch_path("capture.tar"));
    const char *const paths[] = {FIXTURES "/hwloc.xml", FIXTURES "/rccl.xml", FIXTURES "/capture-1",
                                 archive, NULL};

    // NOLINTNEXTLINE(bugprone-command-processor)
    cr_assert_eq(system(text("tar -C '" FIXTURES "' -cf '%s' capture-1", archive)), 0);
    for (size_t i = 0; i < COUNT(paths); i++) {
        struct anvil_topology *topology = NULL;
        int rc = -ENOMEM;

        for (unsigned long nth = 1; rc == -ENOMEM && !topology; nth++) {
            allocations = 0;
            failing_allocation = nth;
            rc = anvil_topology_load(paths[i], NULL, &topology);
        }
        cr_assert_eq(rc, 0, "%s", anvil_last_error());
        cr_assert(allocations > 10 && allocations < failing_allocation, "a failure went unseen");
        failing_allocation = 0;
        anvil_topology_free(topology);
    }
}

Test(memory, choosing_rails_allocates_nothing)
{
    const struct anvil_topology *topology = load(FIXTURES "/hwloc.xml", NULL);
    unsigned rails[4];

    allocations = 0;
    unsigned count = anvil_topology_host_rails(topology, anvil_numa_node_of(rails), 800, rails, 4);
    cr_assert_eq(allocations, 0);
    cr_assert_eq(count, 2);
}
