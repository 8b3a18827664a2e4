#include "check/check.h"

#include "frame/must.h"

#include <stdarg.h>
#include <stdio.h>

struct finding finding(enum verdict verdict, const char *format, ...)
{
    struct finding found = {.verdict = verdict};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(found.detail, sizeof found.detail, format, arguments);
    va_end(arguments);
    return found;
}

bool probe_note(struct probe *probe, int status)
{
    if (status < 0 && probe_ok(probe)) {
        probe->outcome = finding(FAIL, "%s", anvil_last_error());
        probe->error = status;
    }
    return probe_ok(probe);
}

struct probe probe_open(const struct node *node, anvil_gpu_t local, anvil_gpu_t peer,
                        const struct anvil_channel_options *options)
{
    struct probe probe = {0};

    if (!probe_note(&probe, anvil_connect(node->context, local, peer, options, 1, &probe.channel)))
        probe.channel = NULL;
    else if (!options || !options->kernel_fed)
        probe_note(&probe, anvil_batch_create(probe.channel, &probe.batch));
    return probe;
}

bool probe_submit(struct probe *probe)
{
    if (!probe_ok(probe))
        return false;
    probe_note(probe, anvil_batch_submit(probe->batch, NULL));
    anvil_batch_reset(probe->batch);
    return probe_ok(probe);
}

bool probe_drain(struct probe *probe)
{
    anvil_ticket_t ticket;

    return probe_ok(probe) && probe_note(probe, anvil_flush(probe->channel, &ticket)) &&
           probe_note(probe, anvil_wait(probe->channel, ticket, CHECK_TIMEOUT_NS));
}

struct finding probe_close(struct probe *probe, struct finding otherwise)
{
    if (probe->batch)
        anvil_batch_destroy(probe->batch);
    if (probe->channel)
        probe_note(probe, anvil_disconnect(probe->channel));
    return probe_ok(probe) ? otherwise : probe->outcome;
}

struct anvil_channel_info probe_info(struct probe *probe)
{
    struct anvil_channel_info info = {.size = sizeof info, .engine = ANVIL_ENGINE_UNKNOWN};

    if (probe_ok(probe))
        probe_note(probe, anvil_channel_query(probe->channel, &info));
    return info;
}

uint64_t *counter_near(const struct node *node, anvil_gpu_t gpu)
{
    uint64_t *counter;

    if (anvil_counter_create(node->context, gpu, 1, &counter) < 0)
        must(anvil_counter_create(node->context, ANVIL_HOST, 1, &counter));
    return counter;
}
