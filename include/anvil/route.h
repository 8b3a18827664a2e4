/*
 * Builds plans (anvil/plan.h) for a copy, a broadcast, an all-gather and an all-to-all. A large
 * transfer is spread over the xGMI links that would otherwise be idle; a cost model says when.
 *
 * A mesh is a set of GPUs, numbered as ranks, with the queues and the staging memory that all its
 * plans share. A rank that relays only lends memory: it runs nothing, and its process need neither
 * build nor launch the plan. No GPU outside the mesh is touched.
 */
#ifndef ANVIL_ROUTE_H
#define ANVIL_ROUTE_H

#include <anvil/anvil.h>
#include <anvil/plan.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The cost model ---- */

/*
 * The sizes for each peer up to which fewer engines are faster. 0 means never. They apply to a mesh
 * of one process: between processes, one engine would make every peer's handshakes in turn.
 */
struct anvil_small_limits {
    size_t one_engine_bytes;
    size_t two_destinations_bytes;
};

/* Each field counts as it stands: start from anvil_costs_default or `anvil-bench calibrate`. */
struct anvil_costs {
    size_t size;
    double link_gb_per_s; /* one xGMI link, one way */
    double copy_ns;       /* what a copy takes besides its bytes */
    double packet_ns;     /* what a wait or a signal takes */
    double queue_ns;      /* what each queue adds to a launch */
    struct anvil_small_limits broadcast, allgather, alltoall;
};

/* The published figures for that kind of GPU. Set `costs->size` first. */
int anvil_costs_default(struct anvil_context *context, anvil_gpu_t gpu, struct anvil_costs *costs);

/* ---- Meshes ---- */

#define ANVIL_MAX_RANKS 64

struct anvil_mesh;

struct anvil_mesh_options {
    size_t size;
    const struct anvil_costs *costs; /* read now */
    size_t staging_bytes;            /* on each GPU, from 1 MiB to 1 GiB; the default is 32 MiB */
    bool no_staging;                 /* allocate none, and so relay through no rank */

    /*
     * A process's meshes each take engines of their own, since a queue that waits might hold up
     * its engine's others. Once none is left they share, if a trial shows that it does not. Set
     * this to share from the start, with no trial, and so have each link's best engine.
     */
    bool share_engines;
};

/* A mesh of GPUs that this process sees: gpus[r] is rank r. It is safe from many threads. */
int anvil_mesh_open(struct anvil_context *context, const anvil_gpu_t gpus[], unsigned count,
                    const struct anvil_mesh_options *options, struct anvil_mesh **mesh);

/* Complete and versioned: send it as bytes. */
struct anvil_mesh_card {
    unsigned char bytes[256];
};

/*
 * With one process for each GPU: all `count` of them join, with the same options, gather their
 * cards by any means, and connect. The owner of cards[r] is rank r.
 */
int anvil_mesh_join(struct anvil_context *context, anvil_gpu_t gpu, unsigned count,
                    const struct anvil_mesh_options *options, struct anvil_mesh **mesh,
                    struct anvil_mesh_card *card);

/* -EBADMSG: a damaged card. -EINVAL: the cards do not agree. It may then be called again. */
int anvil_mesh_connect(struct anvil_mesh *mesh, const struct anvil_mesh_card cards[]);

/*
 * Its plans stay usable, and the last of them releases it. Close it only once the other processes
 * have connected. anvil_close closes the meshes that are left. NULL is ignored.
 */
int anvil_mesh_close(struct anvil_mesh *mesh);

/* ---- Routes ---- */

enum anvil_strategy {
    ANVIL_STRATEGY_AUTO,
    ANVIL_STRATEGY_DIRECT,           /* an engine for each peer */
    ANVIL_STRATEGY_ONE_ENGINE,       /* to all peers, back to back */
    ANVIL_STRATEGY_TWO_DESTINATIONS, /* a packet for two peers; for a broadcast or all-gather */
    ANVIL_STRATEGY_RELAYED,          /* directly, and through the ranks that take no part */
    ANVIL_STRATEGY_FORWARDED,        /* a broadcast's receivers pass their parts to each other */
};

/* "auto", "direct", "one-engine", "two-destinations", "relayed" or "forwarded"; else NULL. */
const char *anvil_strategy_name(enum anvil_strategy strategy);

/* What was chosen. anvil_plan_query gives the reasons, in words. */
struct anvil_route_info {
    size_t size; /* set by the caller */
    enum anvil_strategy strategy;
    uint64_t helpers;   /* bit r: data passes through rank r's staging */
    double modelled_ns; /* the engines' time for one launch, by the cost model */
};

/* In a set of ranks, bit r stands for rank r. */
struct anvil_route_options {
    size_t size;
    enum anvil_strategy strategy;  /* one that has no links or no bytes to use becomes direct */
    uint64_t ranks;                /* those that take part in a collective; 0 means all */
    uint64_t busy;                 /* those of the rest that must not relay */
    struct anvil_route_info *info; /* filled in, unless NULL */
};

/*
 * Each call gives a finished plan, to launch on the host or a stream and to destroy. Building one
 * opens the queues that the mesh still lacks, and moves nothing. Sizes and alignments are free.
 *
 * Arrays have an entry for each rank of the mesh; those of ranks that take no part are ignored.
 *
 * With one process for each GPU, each rank that takes part builds the plan, with the same sizes,
 * ranks and options, and launches it. All ranks must follow one order of the mesh's launches. A
 * process names the others' destinations by its imports of them (anvil_import). It never uses
 * their sources, nor a destination that it does not send to: those may be NULL. Nothing is written
 * before its owner has launched, and a launch has landed once that rank's own buffers are done.
 *
 * -EINVAL: a rank that the mesh lacks, a missing buffer, buffers that overlap, or a strategy that
 * is not for this job. -ENOSPC: a GPU has no engine left for this mesh.
 */

int anvil_route_copy(struct anvil_mesh *mesh, unsigned to, void *dst, unsigned from,
                     const void *src, size_t bytes, const struct anvil_route_options *options,
                     struct anvil_plan **plan);

/* From buffers[root] to the others. */
int anvil_route_broadcast(struct anvil_mesh *mesh, void *const buffers[], unsigned root,
                          size_t bytes, const struct anvil_route_options *options,
                          struct anvil_plan **plan);

/*
 * The i-th rank's input of `bytes` becomes block i of every output, counting the ranks that take
 * part. An input may be that very block of its own output.
 */
int anvil_route_allgather(struct anvil_mesh *mesh, void *const outputs[], void *const inputs[],
                          size_t bytes, const struct anvil_route_options *options,
                          struct anvil_plan **plan);

/* Block j of the i-th rank's input becomes block i of the j-th's output. Blocks are of `bytes`. */
int anvil_route_alltoall(struct anvil_mesh *mesh, void *const outputs[], void *const inputs[],
                         size_t bytes, const struct anvil_route_options *options,
                         struct anvil_plan **plan);

#ifdef __cplusplus
}
#endif

#endif
