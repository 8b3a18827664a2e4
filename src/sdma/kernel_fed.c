#include "sdma/kernel_fed.h"

int kernel_feed_attach(struct anvil_channel *channel)
{
    return fail(ENOTSUP, "kernels cannot feed %s", channel->name);
}

int kernel_feed_drain(struct anvil_channel *channel)
{
    return kernel_feed_attach(channel);
}

int kernel_feed_failure(struct anvil_channel *channel)
{
    return kernel_feed_attach(channel);
}

int kernel_feed_detach(struct anvil_channel *channel)
{
    return kernel_feed_attach(channel);
}
