/* Ranges of the node's file, which back buffers for as long as some process holds them. */
#include "node/node.h"

#include <fcntl.h>

#define MAX_HOST_BYTES BIT(40)

static member_set bit_of(const struct member *member)
{
    return (member_set)1 << member_index(member);
}

uint64_t vram_available(unsigned gpu)
{
    return (node->machine.settings.vram_gib << 30) - node->vram_used[gpu];
}

static bool fits(unsigned place, uint64_t bytes)
{
    return (node->first_free || node->allocation_count < MAX_ALLOCATIONS) &&
           bytes <= (place == HOST ? MAX_HOST_BYTES : vram_available(place));
}

struct allocation *allocation_create(const struct member *member, unsigned place, uint64_t bytes)
{
    struct allocation *allocation;

    if (!fits(place, bytes))
        members_reap();
    if (!fits(place, bytes))
        return NULL;
    if (node->first_free) {
        allocation = &node->allocations[node->first_free - 1];
        node->first_free = allocation->next_free;
    } else {
        allocation = &node->allocations[node->allocation_count++];
    }
    *allocation = (struct allocation){
        .holders = bit_of(member),
        .offset = node->next_offset,
        .bytes = bytes,
        .place = place,
    };
    node->next_offset += bytes;
    if (place != HOST)
        node->vram_used[place] += bytes;
    return allocation;
}

void allocation_hold(struct allocation *allocation, const struct member *member)
{
    allocation->holders |= bit_of(member);
}

void allocation_release(struct allocation *allocation, const struct member *member)
{
    if (!(allocation->holders & bit_of(member)))
        return;
    allocation->holders &= ~bit_of(member);
    if (allocation->holders)
        return;
    fallocate(node_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)allocation->offset,
              (off_t)allocation->bytes);
    if (allocation->place != HOST)
        node->vram_used[allocation->place] -= allocation->bytes;
    allocation->next_free = node->first_free;
    node->first_free = (unsigned)(allocation - node->allocations) + 1;
}
