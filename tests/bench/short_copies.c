/* Stands in front of libanvil, and loses the last byte of each copy, list and routed copy. */
#include <anvil/route.h>

#include <dlfcn.h>

#define NEXT(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))

int anvil_copy(struct anvil_channel *channel, void *dst, const void *src, size_t bytes,
               anvil_ticket_t *ticket)
{
    return NEXT(anvil_copy)(channel, dst, src, bytes - 1, ticket);
}

int anvil_copy_list(struct anvil_channel *channel, const struct anvil_range *ranges, size_t count,
                    anvil_ticket_t *ticket)
{
    const struct anvil_range *last = &ranges[count - 1];
    int status = NEXT(anvil_copy_list)(channel, ranges, count - 1, NULL);

    return status ? status : anvil_copy(channel, last->dst, last->src, last->bytes, ticket);
}

int anvil_route_copy(struct anvil_mesh *mesh, unsigned to, void *dst, unsigned from,
                     const void *src, size_t bytes, const struct anvil_route_options *options,
                     struct anvil_plan **plan)
{
    return NEXT(anvil_route_copy)(mesh, to, dst, from, src, bytes - 1, options, plan);
}
