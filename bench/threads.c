#include "commands.h"

#include "frame/clock.h"
#include "frame/must.h"
#include "frame/progress.h"
#include "workload/flow.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    COPY_BYTES = 64,
    RING_BYTES_A_COPY = 64, /* a COPY and a FENCE, with room to spare */
    MAX_COPIES = 1 << 22,
    MAX_THREADS = 256,
};

struct threads_options {
    unsigned threads; /* 0: one, two and eight in turn */
    unsigned copies, rounds;
};

struct producer {
    pthread_t thread;
    pthread_barrier_t *start;
    struct anvil_channel *channel;
    const struct anvil_range *first, *end;
    uint64_t start_ns, end_ns, cpu_ns;
};

struct round {
    double ns, cpu_ns; /* from the first thread's start to the last one's end; of all threads */
};

static void *produce(void *state)
{
    struct producer *producer = state;
    anvil_ticket_t ticket;

    pthread_barrier_wait(producer->start);
    uint64_t cpu_ns = thread_cpu_ns();
    producer->start_ns = wall_ns();
    for (const struct anvil_range *range = producer->first; range < producer->end; range++)
        must(anvil_copy(producer->channel, range->dst, range->src, range->bytes, &ticket));
    producer->end_ns = wall_ns();
    producer->cpu_ns = thread_cpu_ns() - cpu_ns;
    return NULL;
}

static struct round run_round(struct copier *copier, unsigned threads)
{
    struct producer producers[MAX_THREADS];
    pthread_barrier_t start;
    uint64_t first_ns = UINT64_MAX, last_ns = 0, cpu_ns = 0;

    pthread_barrier_init(&start, NULL, threads);
    hold_engines();
    for (unsigned i = 0; i < threads; i++) {
        producers[i] = (struct producer){
            .start = &start,
            .channel = copier->channels[0],
            .first = copier->ranges + copier->count * i / threads,
            .end = copier->ranges + copier->count * (i + 1) / threads,
        };
        int error = pthread_create(&producers[i].thread, NULL, produce, &producers[i]);
        if (error)
            die("cannot start a thread: %s", strerror(error));
    }
    for (const struct producer *producer = producers; producer < producers + threads; producer++) {
        pthread_join(producer->thread, NULL);
        first_ns = producer->start_ns < first_ns ? producer->start_ns : first_ns;
        last_ns = producer->end_ns > last_ns ? producer->end_ns : last_ns;
        cpu_ns += producer->cpu_ns;
    }
    release_engines();
    pthread_barrier_destroy(&start);

    copier_drain(copier);
    return (struct round){(double)(last_ns - first_ns), (double)cpu_ns};
}

static void measure(struct report *report, const struct node *node,
                    const struct threads_options *options, unsigned threads)
{
    const struct gpu_pair pair = node_first_pair(node);
    const struct copier_options copier = {
        LIBRARY_ANVIL, pair.from, pair.to,
        .ring_bytes = ring_bytes_for((size_t)options->copies * RING_BYTES_A_COPY)};
    double *ns = must_alloc(options->rounds, 2 * sizeof *ns), *cpu_ns = ns + options->rounds;
    struct flow flow;

    progress_step("%u threads", threads);
    flow_open(&flow, node, &copier, COPY_BYTES, options->copies);
    flow_warm_up(&flow);
    for (unsigned i = 0; i < options->rounds; i++) {
        struct round round = run_round(&flow.copier, threads);

        ns[i] = round.ns / options->copies;
        cpu_ns[i] = round.cpu_ns / options->copies;
    }
    report_row(report, "{si sf sf sb}", "threads", (int)threads, "million_copies_per_s",
               1000 / percentile(ns, options->rounds, 50), "cpu_ns",
               percentile(cpu_ns, options->rounds, 50), "verified", flow_close(&flow));
    free(ns);
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct threads_options *options = state->input;

    switch (key) {
    case 't':
        options->threads = parse_count(state, text, 1, MAX_THREADS);
        return 0;
    case 'c':
        options->copies = parse_count(state, text, 1, MAX_COPIES);
        return 0;
    default:
        return parse_shared_option(key, text, state, NULL, &options->rounds, NULL);
    }
}

int threads_main(int argc, char **argv)
{
    static const struct argp_option own[] = {
        {"threads", 't', "N", 0, "How many threads (1, 2 and 8 in turn)", 0},
        {"copies", 'c', "N", 0, "Copies in a round, shared among the threads (131072)", 0},
        {"samples", 'n', "N", 0, "Timed rounds (5)", 0},
        {0},
    };
    static const struct argp argp = {
        own,
        parse_option,
        .doc = "Measure how fast threads that share one channel can start copies, each with a "
               "ticket. The ring holds a whole round, so no thread waits for the engine.",
    };
    static const struct column columns[] = {
        {.key = "threads", .heading = "threads"},
        {"million_copies_per_s", "million copies/s", .decimals = 1},
        {"cpu_ns", "CPU ns a copy", .decimals = 1},
        COLUMN_VERIFIED,
        {0},
    };
    static const unsigned usual[] = {1, 2, 8};
    struct threads_options options = {.copies = 131072, .rounds = 5};
    struct common_options common;
    struct node node;

    parse_command(&argp, argc, argv, &options, &common);
    node_open(&node, &common, 1);

    struct report report = report_begin(common.format, columns, "Threads on one channel");
    size_t runs = options.threads ? 1 : sizeof usual / sizeof *usual;

    progress_begin(runs);
    for (size_t i = 0; i < runs; i++)
        measure(&report, &node, &options, options.threads ? options.threads : usual[i]);
    report_note(&report, "Measured medians. CPU time that grows with the threads is time spent "
                         "spinning or passing cache lines.");
    note_missing_doorbell(&report);
    node_close(&node);
    return report_end(&report);
}
