/*
 * Channels to other nodes, over libfabric. Link with anvil::net.
 *
 * Each process opens a net and hands its address to its peers, by whatever means it hands them its
 * handles. anvil_net_connect then stands in for anvil_connect, and every other call is unchanged.
 *
 * With a net open, anvil_export also takes host memory, and anvil_import also takes handles from
 * other nodes. Such an import is a reserved range that only a net channel to its exporter can use:
 * the CPU and kernels fault on it. Local memory needs no export, but saves a staging copy with one.
 *
 * Traffic is neither encrypted nor signed. docs/network.md has the trust model.
 */
#ifndef ANVIL_NET_H
#define ANVIL_NET_H

#include <anvil/anvil.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ANVIL_NET_MAX_RAILS 16

struct anvil_net;
struct anvil_nic_info;
struct fi_info;
struct fid_ep;

/* What a cloud or a vendor may have to adjust. Each hook may be NULL; none may call anvil. */
struct anvil_net_platform {
    size_t size;
    void *user;

    /* Before providers are sought. It may edit the hints. A negative errno fails the open. */
    int (*start)(void *user, struct fi_info *hints);

    /* Whether a rail may use this offer of a provider. */
    bool (*accept_provider)(void *user, const struct fi_info *offer);

    /* For fi_setopt, before each endpoint is enabled; on any thread. 0 or a negative errno. */
    int (*configure_endpoint)(void *user, const struct fi_info *info, struct fid_ep *endpoint);

    /* As for qsort. Rails that share no subnet with the peer's are paired in this order. */
    int (*compare_rails)(void *user, const struct anvil_nic_info *a,
                         const struct anvil_nic_info *b);

    /* True gives each thread that connects its own domains and rail engine. */
    bool (*domain_per_thread)(void *user);
};

struct anvil_net_options {
    size_t size;
    const char *rails;        /* NICs to use, and */
    const char *exclude;      /* to leave out, as in struct anvil_topology_options */
    const char *provider;     /* such as "verbs" or "tcp;ofi_rxm"; the default is each NIC's best */
    uint64_t rail_timeout_ns; /* of silence, after which a rail is dead; the default is 1 s */
    const struct anvil_net_platform *platform;
};

/*
 * Listens on the rails, and serves peers from a thread of its own. A context has one net at most.
 * -ELIBACC: no libfabric. -ENETDOWN: no NIC has a provider that will do.
 */
int anvil_net_open(struct anvil_context *context, const struct anvil_net_options *options,
                   struct anvil_net **net);

/*
 * Disconnects the channels on its rails, and cuts off its peers. anvil_close does this too. No
 * other thread may be in a call on the context: even a wait on a counter drives the net.
 */
int anvil_net_close(struct anvil_net *net);

/* Complete and versioned: send it as bytes. Whoever holds it can connect. */
struct anvil_net_address {
    unsigned char bytes[2048];
};

/* Where peers reach `gpu`, or ANVIL_HOST, of this process: they favour the rails nearest to it. */
int anvil_net_address(struct anvil_net *net, anvil_gpu_t gpu, struct anvil_net_address *address);

/*
 * Opens `count` channels, or none, from `local` (a GPU or ANVIL_HOST) to the peer, which need not
 * call anything. One channel fills all its rails. It fails for good once the peer has been silent
 * for the context's timeout, or when work names memory that the peer has not exported.
 *
 * Between two GPUs of one node this is anvil_connect, so a program need not tell near from far.
 *
 * -EBADMSG: a damaged address. -ENETUNREACH: no rails fit together. -ETIMEDOUT: no answer.
 * -EMFILE: too few file descriptors.
 */
int anvil_net_connect(struct anvil_net *net, anvil_gpu_t local,
                      const struct anvil_net_address *peer,
                      const struct anvil_channel_options *options, unsigned count,
                      struct anvil_channel *channels[]);

/* One of a channel's pairs of rails. The strings live as long as the net. */
struct anvil_net_lane_info {
    size_t size; /* set by the caller */
    const char *nic, *provider;
    unsigned rail, peer_rail; /* their places in each side's order */
    bool spare;               /* used only while no other lane is up */
    bool up;
    uint64_t bytes;    /* that it has delivered */
    uint64_t failures; /* times that it was given up */
};

/* -ENOENT past the last lane. */
int anvil_net_lane_query(struct anvil_channel *channel, unsigned index,
                         struct anvil_net_lane_info *info);

#ifdef __cplusplus
}
#endif

#endif
