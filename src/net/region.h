/*
 * Memory that NICs may touch: an export, or staging. It is registered on a rail at its first use
 * there, and found again by the export's name, never by its address. All calls need the lock.
 */
#ifndef ANVIL_NET_REGION_H
#define ANVIL_NET_REGION_H

#include "net/worker.h"

struct region {
    struct exported memory; /* first: trees of regions are searched by name */
    enum reach reach;
    bool for_peers;
    bool leaving;   /* withdrawn, and waiting for its users to let go */
    unsigned users; /* sessions that know it, and the jobs and chunks that are at work on it */
    SLIST_HEAD(, region_registration) registrations;
    LIST_ENTRY(region) listed, listed_leaving;
};

/* For tsearch, over structs that begin with a struct export_name. */
int compare_names(const void *left, const void *right);

int region_create(struct worker *worker, const struct exported *memory, bool for_peers,
                  struct region **region);
void region_destroy(struct worker *worker, struct region *region);

/* NULL unless the worker has had to do with the export. */
struct region *region_known(struct worker *worker, const struct export_name *name);

/* -ESTALE unless it is known, or the context has such an export. */
int region_of_export(struct worker *worker, const struct export_name *name, struct region **region);

int region_register(struct region *region, const struct endpoint *endpoint,
                    const struct registration **registration);

/* Drops the registrations that are bound to an endpoint. */
void regions_unbind(struct worker *worker, const struct endpoint *endpoint);
void regions_close(struct worker *worker);

#endif
