/*
 * Order between the engine threads of several processes. They run freely, since a hand-over for
 * each packet is slow, except from the release of a hold until the node is idle: then they take
 * turns in the order of modelled time, so that the results do not depend on the host.
 */
#include "engine/engine.h"

/* A process that sits on its turn for longer, as under a debugger, ends the lockstep. */
#define PATIENCE (5 * SECOND)

static struct member *earliest(void)
{
    struct member *first = process.member;

    for (unsigned i = 0; i < node->member_count; i++)
        if (node->members[i].has_engines && node->members[i].next_event < first->next_event)
            first = &node->members[i];
    return first;
}

static bool is_stuck(const struct member *first)
{
    static uint64_t last_event, last_turns, since;

    if (since == 0 || first->next_event != last_event || first->turns != last_turns) {
        last_event = first->next_event;
        last_turns = first->turns;
        since = host_time();
    }
    return host_time() - since > PATIENCE;
}

bool lockstep_my_turn(uint64_t event, uint64_t watched, uint32_t seen)
{
    struct member *self = process.member;
    bool mine = false;

    if (!node->lockstep) {
        if (self->watched != watched)
            self->watched = watched;
        return true;
    }
    node_lock();

    /* After a wake-up `event` may be out of date, and the caller looks again at once. */
    if (self->wakeups == seen) {
        bool changed = self->next_event != event;

        /* Together: a writer that finds a queue no longer watching must also find its event. */
        self->next_event = event;
        self->watched = watched;

        struct member *first = earliest();

        mine = first == self;
        if (first->next_event == NEVER || (!mine && is_stuck(first)))
            node->lockstep = false;
        else if (!mine && changed)
            member_wake(first);

        /* No one may start on what this turn writes before it is over. */
        if (mine && event != NEVER)
            self->next_event = 0;
    }
    node_unlock();
    return mine;
}

void lockstep_announce(uint64_t address, uint64_t bytes)
{
    uint64_t written = 0;

    for (uint64_t at = address & ~UINT64_C(7); at < address + bytes && ~written; at += 8)
        written |= watch_bit(at);

    for (unsigned i = 0; i < node->member_count; i++) {
        struct member *other = &node->members[i];

        if (other == process.member || !(other->watched & written))
            continue;

        /* The clock must not move on before that process has looked. */
        node_lock();
        other->next_event = 0;
        member_wake(other);
        node_unlock();
    }
}
