/* The calls of anvil/sim.h that steer the node. */
#include "driver/driver.h"

#include <errno.h>

int anvil_sim_boot(const char *machine, const char *overrides)
{
    return process.member ? -EBUSY : node_create(machine, overrides, node->adversary);
}

uint64_t anvil_sim_adversary(void)
{
    return node->adversary;
}

size_t anvil_sim_gpus(uint32_t *gpus, size_t capacity)
{
    for (size_t i = 0; i < MIN(capacity, node->machine.gpu_count); i++)
        gpus[i] = node->machine.gpus[i].id;
    return node->machine.gpu_count;
}

uint64_t anvil_sim_clock_ns(void)
{
    return node->clock;
}

void anvil_sim_hold(void)
{
    process_lock();
    if (process_join() == 0) {
        node_lock();
        process.member->holds++;
        node->holds++;
        node_unlock();
    }
    process_unlock();
    members_synchronise();
}

void anvil_sim_release(void)
{
    node_lock();
    if (process.member && process.member->holds > 0) {
        process.member->holds--;
        members_end_holds(1);
    }
    node_unlock();
}

static void wake_all(void)
{
    for (unsigned i = 0; i < node->member_count; i++)
        member_wake(&node->members[i]);
}

static int set_frozen(uint32_t id, int engine, bool frozen)
{
    int gpu = machine_gpu(&node->machine, id);
    int engines = gpu < 0 ? 0 : (int)node->machine.gpus[gpu].engines;

    if (gpu < 0 || engine < ANVIL_SIM_ALL_ENGINES || engine >= engines)
        return -ENODEV;
    for (int i = 0; i < engines; i++)
        if (engine == i || engine == ANVIL_SIM_ALL_ENGINES)
            node->engines[gpu][i].frozen = frozen;
    members_synchronise();
    wake_all();
    return 0;
}

int anvil_sim_freeze(uint32_t gpu, int engine)
{
    return set_frozen(gpu, engine, true);
}

int anvil_sim_thaw(uint32_t gpu, int engine)
{
    return set_frozen(gpu, engine, false);
}

void anvil_sim_evict(void)
{
    process_lock();
    process.evictions++;
    process_unlock();
}

void anvil_sim_restore(void)
{
    process_lock();
    process.evictions -= process.evictions > 0;
    process_unlock();
    wake_all();
}

void anvil_sim_collect_violations(void)
{
    node->collecting = true;
}

size_t anvil_sim_violation_count(void)
{
    return node->violation_count;
}

const char *anvil_sim_violation(size_t index)
{
    return index < MAX_VIOLATIONS && index < node->violation_count ? node->violations[index] : NULL;
}

void *anvil_sim_memory(const void *pointer, size_t bytes)
{
    uint64_t address = (uintptr_t)pointer;

    process_lock();

    const struct buffer *buffer = buffer_at(address);
    bool held = buffer && buffer->view && bytes <= buffer_room(buffer, address);
    void *view = held ? buffer_view(buffer, address) : NULL;

    process_unlock();
    return view;
}
