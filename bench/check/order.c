/* Whether the engines keep the order, and move the amounts, that anvil relies on. */
#include "check/check.h"

#include "frame/must.h"
#include "frame/pattern.h"

#include <anvil/sim.h>

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    LEAD_BYTES = 256 << 10, /* keeps the engine busy, so that what follows could overtake it */
    TAIL_BYTES = 64,
};

/* Hardware races are rare, and simulated ones are forced. */
static unsigned race_rounds(void)
{
    return anvil_sim_present() ? 32 : 2000;
}

/* Each round sends new bytes to the peer, and at once fetches the last of them. */
struct finding ask_fence_barrier(const struct node *node)
{
    const struct gpu_pair gpus = node_first_pair(node);
    const size_t rounds = race_rounds(), tail = LEAD_BYTES - TAIL_BYTES;
    const size_t source_bytes = LEAD_BYTES + rounds * TAIL_BYTES;
    char *source = gpu_alloc(gpus.from.device, source_bytes), *model = must_alloc(source_bytes, 1);
    char *tails = gpu_alloc(gpus.from.device, rounds * TAIL_BYTES);
    char *middle = gpu_alloc(gpus.to.device, LEAD_BYTES);
    struct probe probe = probe_open(node, gpus.from.id, gpus.to.id, NULL);
    struct finding found = finding(PASS, "%zu dependent copies", rounds);

    pattern_fill(model, source_bytes, 1);
    gpu_write(gpus.from.device, source, model, source_bytes);
    gpu_fill(gpus.from.device, tails, rounds * TAIL_BYTES, 2);
    for (size_t at = 0; at < rounds * TAIL_BYTES && probe_ok(&probe); at += TAIL_BYTES) {
        probe_note(&probe, anvil_copy(probe.channel, middle, source + at, LEAD_BYTES, NULL));
        probe_note(&probe, anvil_copy(probe.channel, tails + at, middle + tail, TAIL_BYTES, NULL));
    }
    if (probe_drain(&probe) &&
        !gpu_equals(gpus.from.device, tails, model + tail, rounds * TAIL_BYTES))
        found = finding(FAIL, "a copy read bytes that the copy before the fence had not written");

    found = probe_close(&probe, found);
    gpu_free(middle);
    gpu_free(tails);
    gpu_free(source);
    free(model);
    return found;
}

/* The host reads the end of the data the moment that it sees the signal. */
struct finding ask_signal_order(const struct node *node)
{
    const struct node_gpu gpu = node->gpus[0];
    const size_t tail = LEAD_BYTES - TAIL_BYTES;
    char *source = gpu_alloc(gpu.device, LEAD_BYTES), *landing = pinned_alloc(LEAD_BYTES);
    char *model = must_alloc(LEAD_BYTES, 1);
    uint64_t *counter = counter_near(node, ANVIL_HOST);
    struct probe probe = probe_open(node, gpu.id, ANVIL_HOST, NULL);
    struct finding found = finding(PASS, "%u signals", race_rounds());

    pattern_fill(model, LEAD_BYTES, 1);
    gpu_write(gpu.device, source, model, LEAD_BYTES);
    for (unsigned round = 1; round <= race_rounds() && probe_ok(&probe); round++) {
        memset(landing + tail, 0, TAIL_BYTES);
        if (probe_note(&probe, anvil_copy_signal(probe.channel, landing, source, LEAD_BYTES,
                                                 counter, 1, NULL)) &&
            probe_note(&probe,
                       anvil_counter_wait(node->context, counter, round, CHECK_TIMEOUT_NS)) &&
            memcmp(landing + tail, model + tail, TAIL_BYTES) != 0)
            probe.outcome = finding(FAIL, "signal %u arrived ahead of its data", round);
    }
    if (probe.error == -ENOTSUP)
        probe.outcome.verdict = SKIP;

    found = probe_close(&probe, found);
    must(anvil_counter_destroy(node->context, counter));
    pinned_free(landing);
    gpu_free(source);
    free(model);
    return found;
}

struct finding ask_shared_counter(const struct node *node)
{
    const uint64_t expected = (uint64_t)node->count * race_rounds();
    struct probe *probes = must_alloc(node->count, sizeof *probes);
    struct finding found =
        finding(PASS, "%" PRIu64 " additions from %u GPUs", expected, node->count);
    uint64_t *counter = counter_near(node, node->gpus[0].id);

    for (unsigned i = 0; i < node->count; i++)
        probes[i] = probe_open(node, node->gpus[i].id, node->gpus[0].id, NULL);
    for (unsigned round = 0; round < race_rounds(); round++)
        for (struct probe *probe = probes; probe < probes + node->count; probe++)
            if (probe_ok(probe))
                probe_note(probe, anvil_signal(probe->channel, counter, 1, NULL));
    for (unsigned i = 0; i < node->count; i++) {
        probe_drain(&probes[i]);
        found = probe_close(&probes[i], found);
    }

    uint64_t sum = __atomic_load_n(counter, __ATOMIC_ACQUIRE);
    if (found.verdict == PASS && sum != expected)
        found = finding(FAIL, "%" PRIu64 " of %" PRIu64 " additions arrived", sum, expected);
    must(anvil_counter_destroy(node->context, counter));
    free(probes);
    return found;
}

/* Counters are the GPU memory that the CPU is sure to reach. */
struct finding ask_cpu_stores(const struct node *node)
{
    const anvil_gpu_t gpu = node->gpus[0].id;
    uint64_t *source;

    if (anvil_counter_create(node->context, gpu, TAIL_BYTES / sizeof *source, &source) < 0)
        return finding(SKIP, "%s", anvil_last_error());

    char *landing = pinned_alloc(TAIL_BYTES);
    struct probe probe = probe_open(node, gpu, ANVIL_HOST, NULL);

    for (unsigned round = 1; round <= race_rounds() && probe_ok(&probe); round++) {
        pattern_fill(source, TAIL_BYTES, round);
        anvil_batch_flush_hdp(probe.batch);
        anvil_batch_copy(probe.batch, landing, source, TAIL_BYTES);
        if (probe_submit(&probe) && probe_drain(&probe) &&
            !pattern_verify(landing, TAIL_BYTES, round))
            probe.outcome = finding(FAIL, "copy %u missed the CPU's stores", round);
    }

    struct finding found = probe_close(&probe, finding(PASS, "%u flushes", race_rounds()));
    must(anvil_counter_destroy(node->context, source));
    pinned_free(landing);
    return found;
}

/* Copies `bytes` in pieces of `piece`, and verifies them. */
static struct finding copy_in_pieces(const struct node *node, size_t bytes, size_t piece,
                                     size_t ring_bytes, struct finding found)
{
    const struct gpu_pair gpus = node_first_pair(node);
    const struct anvil_channel_options options = {sizeof options, .ring_bytes = ring_bytes};
    char *src = gpu_alloc(gpus.from.device, bytes), *dst = gpu_alloc(gpus.to.device, bytes);
    struct probe probe = probe_open(node, gpus.from.id, gpus.to.id, &options);
    anvil_ticket_t ticket;

    gpu_fill(gpus.from.device, src, bytes, 1);
    gpu_spoil(gpus.to.device, dst, bytes, 1);

    /* Tickets at random vary where in the ring the packets end. */
    for (size_t at = 0; at < bytes && probe_ok(&probe); at += piece)
        probe_note(&probe, anvil_copy(probe.channel, dst + at, src + at, piece,
                                      pattern_word(0, at) % 2 ? &ticket : NULL));
    if (probe_drain(&probe) && !gpu_verify(gpus.to.device, dst, bytes, 1))
        found = finding(FAIL, "wrong bytes");

    found = probe_close(&probe, found);
    gpu_free(dst);
    gpu_free(src);
    return found;
}

/* On GPUs it fills the whole count field, and spills into a second packet. */
struct finding ask_long_copy(const struct node *node)
{
    const size_t bytes = (anvil_sim_present() ? 8 << 20 : 1 << 30) + 4096;

    return copy_in_pieces(node, bytes, bytes, 0, finding(PASS, "one copy of %zu bytes", bytes));
}

struct finding ask_ring_wrap(const struct node *node)
{
    const size_t copies = 4000, piece = 24;

    return copy_in_pieces(node, copies * piece, piece, 4096,
                          finding(PASS, "%zu copies through a ring of 4K", copies));
}
