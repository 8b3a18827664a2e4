/*
 * Which rails each GPU gets. A GPU's home is the nearest place above it with a rail below. A rail
 * goes to the nearest home above it, and the GPUs of a home are dealt its rails in equal runs.
 */
#include "base/error.h"
#include "topology/answers.h"
#include "topology/file.h"

#include <stdlib.h>

/* A whole device: its partitions share what it is dealt. */
struct player {
    const struct gpu *gpu;
    const struct place *home;
};

struct table {
    struct anvil_topology *topology;
    struct nic **rails;
    const struct place **claims; /* for each rail, its home or NULL */
    unsigned *hand;              /* the rails of the home that is being dealt */
};

/* Where some NUMA nodes with rails are nearer than others, GPUs take turns among the nearest. */
static const struct place *nearest_node(const struct anvil_topology *topology,
                                        const struct gpu *gpu)
{
    const struct place *own = topology->numa_nodes[gpu->place->info.numa];
    uint16_t nearest[MAX_NUMA_NODES];
    unsigned least = UINT_MAX, ties = 0, rails = 0;

    for (int id = 0; id < MAX_NUMA_NODES; id++) {
        const struct place *node = topology->numa_nodes[id];

        if (!node || !node->rails_below || numa_distance(own, id) > least)
            continue;
        if (numa_distance(own, id) < least)
            ties = rails = 0;
        least = numa_distance(own, id);
        nearest[ties++] = (uint16_t)id;
        rails += node->rails_below;
    }
    if (!ties || rails == topology->root.rails_below)
        return &topology->root;
    return topology->numa_nodes[nearest[gpu->device % ties]];
}

const struct place *home_of(const struct anvil_topology *topology, const struct gpu *gpu)
{
    const struct place *home = gpu->place;

    while (home->parent && !home->rails_below)
        home = home->parent;
    return home == &topology->root && gpu->place->info.numa != NONE ? nearest_node(topology, gpu)
                                                                    : home;
}

static bool is_below(const struct place *place, const struct place *ancestor)
{
    while (place && place != ancestor)
        place = place->parent;
    return place;
}

/* A home whose rails have all gone to nearer GPUs shares theirs. */
static unsigned gather_hand(const struct table *table, const struct place *home)
{
    unsigned count = 0, rails = table->topology->root.rails_below;

    for (unsigned i = 0; i < rails; i++)
        if (table->claims[i] == home)
            table->hand[count++] = table->rails[i]->index;
    if (count)
        return count;
    for (unsigned i = 0; i < rails; i++)
        if (is_below(table->rails[i]->place, home))
            table->hand[count++] = table->rails[i]->index;
    return count;
}

static int deal_home(const struct table *table, const struct player *players, unsigned count)
{
    struct anvil_topology *topology = table->topology;
    unsigned rails = gather_hand(table, players->home), nowhere = 0;
    unsigned *hand = arena_array(&topology->arena, rails, sizeof *hand);
    if (!hand)
        return -ENOMEM;

    for (unsigned i = 0; i < rails; i++) {
        hand[i] = table->hand[i];
        nowhere += topology->nics[hand[i]]->place == &topology->root;
    }
    for (unsigned i = 0; i < count; i++) {
        struct anvil_gpu_info *gpu = &topology->gpu_infos[gpu_index(topology, players[i].gpu)];
        unsigned first = i * rails / count, end = (i + 1) * rails / count;

        /* Rails that have no place, such as veths, are as much one GPU's as another's. */
        if (nowhere == rails) {
            first = 0;
            end = rails;
        }
        gpu->rails = hand + first;
        gpu->rail_count = end > first ? end - first : 1;
        qsort(hand + first, gpu->rail_count, sizeof *hand, compare_numbers);
    }
    return 0;
}

static int compare_players(const void *left, const void *right)
{
    const struct player *a = left, *b = right;

    if (a->home != b->home)
        return ORDER_OF(a->home->serial, b->home->serial);
    return ORDER_OF(a->gpu->address, b->gpu->address);
}

static int deal_all(struct table *table, struct player *players, bool *is_home)
{
    struct anvil_topology *topology = table->topology;
    unsigned count = 0;
    int rc = 0;

    for (unsigned i = 0; i < topology->gpu_count; i++)
        if (topology->gpus[i].device == i) {
            players[count] =
                (struct player){&topology->gpus[i], home_of(topology, &topology->gpus[i])};
            is_home[players[count++].home->serial] = true;
        }
    for (unsigned i = 0; i < topology->root.rails_below; i++) {
        const struct place *claim = table->rails[i]->place;

        while (claim && !is_home[claim->serial])
            claim = claim->parent;
        table->claims[i] = claim;
    }
    qsort(players, count, sizeof *players, compare_players);
    for (unsigned first = 0, end = 0; !rc && first < count; first = end) {
        while (end < count && players[end].home == players[first].home)
            end++;
        rc = deal_home(table, players + first, end - first);
    }
    for (unsigned i = 0; i < topology->gpu_count; i++) {
        struct anvil_gpu_info *gpu = &topology->gpu_infos[i];

        gpu->rails = topology->gpu_infos[gpu->device].rails;
        gpu->rail_count = topology->gpu_infos[gpu->device].rail_count;
    }
    return rc;
}

int deal_gpu_rails(struct anvil_topology *topology)
{
    unsigned rails = topology->root.rails_below;
    if (!rails)
        return 0;

    struct arena scratch = {0};
    struct table table = {
        .topology = topology,
        .claims = arena_array(&scratch, rails, sizeof(struct place *)),
        .hand = arena_array(&scratch, rails, sizeof *table.hand),
    };
    struct player *players = arena_array(&scratch, topology->gpu_count, sizeof *players);
    bool *is_home = arena_array(&scratch, topology->last_place->serial + 1, sizeof *is_home);

    int rc = table.claims && table.hand && players && is_home ? list_rails(topology, &table.rails)
                                                              : -ENOMEM;
    if (!rc)
        rc = deal_all(&table, players, is_home);
    arena_free(&scratch);
    return rc;
}
