/* How the two sides of a network benchmark find each other: options, and a TCP connection. */
#ifndef ANVIL_BENCH_MEETING_H
#define ANVIL_BENCH_MEETING_H

#include "frame/report.h"

struct meeting_options {
    bool listens;
    char *host, *port;
    const char *rails, *provider;
    size_t bytes;
    unsigned seconds;
};

/* --listen, --connect, --rails, --provider, --size and --seconds, into a struct meeting_options. */
extern const struct argp meeting_argp;

extern const struct column meeting_columns[];

/* Returns the connected socket. Where no rails are named and the host is loopback, so are they. */
int meet(struct meeting_options *options);

void meeting_swap(int socket, const void *ours, void *theirs, size_t bytes);

/* Whether the other side has hung up, or does so within the time. */
bool meeting_is_over(int socket, int timeout_ms);

/* A row for `copies` of `bytes` each, made in `ns`. */
json_t *meeting_row(struct report *report, const char *test, size_t bytes, double copies, double ns,
                    bool verified);

#endif
