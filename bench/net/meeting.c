#include "net/meeting.h"

#include "frame/clock.h"
#include "frame/must.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    OPTION_LISTEN = 0x300,
    OPTION_CONNECT,
    OPTION_RAILS,
    OPTION_PROVIDER,
    OPTION_SIZE,
    OPTION_SECONDS,

    PATIENCE_S = 10,
};

const struct column meeting_columns[] = {
    {.key = "test", .heading = "test"},
    COLUMN_BYTES,
    {"gb_per_s", "GB/s", .decimals = 3},
    {"gbit_per_s", "Gbit/s", .decimals = 2},
    {"copies_per_s", "copies/s", .decimals = 0},
    {"p50_us", "p50 us", .decimals = 1},
    {"cpu_percent", "CPU %", .decimals = 2},
    {"peer_cpu_percent", "peer CPU %", .decimals = 2},
    COLUMN_VERIFIED,
    {0},
};

static void parse_place(struct argp_state *state, char *text, struct meeting_options *options)
{
    char *colon = strrchr(text, ':');

    if (options->host)
        argp_error(state, "give --listen or --connect once");
    if (!colon || colon == text) {
        argp_error(state, "'%s' is not HOST:PORT, such as 10.0.0.1:7000 or [fd00::1]:7000", text);
        return;
    }
    parse_count(state, colon + 1, 1, UINT16_MAX);
    *colon = '\0';
    if (*text == '[' && colon[-1] == ']') {
        colon[-1] = '\0';
        text++;
    }
    options->host = text;
    options->port = colon + 1;
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
    struct meeting_options *options = state->input;

    switch (key) {
    case ARGP_KEY_INIT:
        *options = (struct meeting_options){.bytes = 64 << 20, .seconds = 2};
        break;
    case OPTION_LISTEN:
    case OPTION_CONNECT:
        parse_place(state, text, options);
        options->listens = key == OPTION_LISTEN;
        break;
    case OPTION_RAILS:
        options->rails = text;
        break;
    case OPTION_PROVIDER:
        options->provider = text;
        break;
    case OPTION_SIZE:
        options->bytes = parse_size(state, text);
        break;
    case OPTION_SECONDS:
        options->seconds = parse_count(state, text, 0, 86400);
        break;
    case ARGP_KEY_END:
        if (!options->host)
            argp_error(state, "give --listen HOST:PORT on one node and --connect on the other");
        break;
    default:
        return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

const struct argp meeting_argp = {
    .options =
        (const struct argp_option[]){
            {"listen", OPTION_LISTEN, "HOST:PORT", 0, "Serve one run, then exit", 0},
            {"connect", OPTION_CONNECT, "HOST:PORT", 0, "Measure against that listener", 0},
            {"rails", OPTION_RAILS, "IF,IF", 0, "The NICs to use (the topology's rails)", 0},
            {"provider", OPTION_PROVIDER, "NAME", 0, "libfabric's provider (each NIC's best)", 0},
            {"size", OPTION_SIZE, "SIZE", 0, "Bytes in a large copy (64M)", 0},
            {"seconds", OPTION_SECONDS, "N", 0, "How long each test runs (2)", 0},
            {0},
        },
    .parser = parse_option,
};

static int accept_one(const struct addrinfo *place)
{
    int listener = socket(place->ai_family, SOCK_STREAM, 0), connected = -1;

    if (listener < 0)
        return -1;
    if (!setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
        !bind(listener, place->ai_addr, place->ai_addrlen) && !listen(listener, 1))
        connected = accept(listener, NULL, NULL);
    close(listener);
    return connected;
}

/* The listener may not be there yet. */
static int keep_calling(const struct addrinfo *place)
{
    const uint64_t end_ns = wall_ns() + PATIENCE_S * UINT64_C(1000000000);

    for (int fd; (fd = socket(place->ai_family, SOCK_STREAM, 0)) >= 0; usleep(50000)) {
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &(struct timeval){PATIENCE_S, 0},
                   sizeof(struct timeval));
        if (!connect(fd, place->ai_addr, place->ai_addrlen))
            return fd;
        errno = errno == EINPROGRESS ? ETIMEDOUT : errno;
        close(fd);
        if (wall_ns() > end_ns)
            break;
    }
    return -1;
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

int meet(struct meeting_options *options)
{
    struct addrinfo *place;
    int error = getaddrinfo(options->host, options->port,
                            &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &place);

    if (error)
        die("cannot resolve %s: %s", options->host, gai_strerror(error));
    if (!options->rails && is_loopback(place->ai_addr))
        options->rails = "lo";

    int fd = options->listens ? accept_one(place) : keep_calling(place);
    if (fd < 0)
        die("cannot %s %s port %s: %s", options->listens ? "listen on" : "connect to",
            options->host, options->port, strerror(errno));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){BENCH_TIMEOUT_NS / 1000000000, 0},
               sizeof(struct timeval));
    freeaddrinfo(place);
    return fd;
}

/* On a socket with a timeout, even a stop of the process interrupts the call. */
static bool receive(int socket, char *buffer, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t count = TEMP_FAILURE_RETRY(recv(socket, buffer + done, bytes - done, 0));

        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

void meeting_swap(int socket, const void *ours, void *theirs, size_t bytes)
{
    if (send(socket, ours, bytes, MSG_NOSIGNAL) != (ssize_t)bytes ||
        !receive(socket, theirs, bytes))
        die("the other side has gone, or is not this benchmark: see what it printed");
}

bool meeting_is_over(int socket, int timeout_ms)
{
    return poll(&(struct pollfd){socket, POLLIN, 0}, 1, timeout_ms) > 0;
}

json_t *meeting_row(struct report *report, const char *test, size_t bytes, double copies, double ns,
                    bool verified)
{
    double rate = gb_per_s(copies * (double)bytes, ns);

    return report_row(report, "{ss sI sf sf sf sb}", "test", test, "bytes", (json_int_t)bytes,
                      "gb_per_s", rate, "gbit_per_s", 8 * rate, "copies_per_s", copies / ns * 1e9,
                      "verified", verified);
}
