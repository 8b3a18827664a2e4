/*
 * The baseline for anvil-bench net: a bare loop of fi_write on one rail, with both sides spinning.
 * It copies the same memory in the same order, and each write waits for delivery as a ticket does.
 */
#include "frame/clock.h"
#include "frame/must.h"
#include "frame/pattern.h"
#include "net/meeting.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <stdlib.h>
#include <string.h>

enum {
    CHUNK_BYTES = 1 << 20,
    IN_FLIGHT = 4,
    WORD = sizeof(uint64_t),
};

#define must_fabric(call) must_succeed((int)(call), die_of_fabric, #call)

struct card {
    char name[64];
    uint64_t key, base;
};

static struct fid_ep *endpoint;
static struct fid_cq *queue;
static struct fid_mr *region;
static fi_addr_t peer;
static struct card theirs;
static unsigned in_flight;

static void die_of_fabric(int status, const char *call)
{
    die("%s: %s", call, fi_strerror(-status));
}

static void open_rail(const struct meeting_options *options, int socket, char *memory, size_t bytes)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    struct card ours = {0};

    if (!hints || !options->rails || !options->provider)
        die("give one rail with --rails, and --provider");
    hints->caps = FI_MSG | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    hints->domain_attr->name = (char *)options->rails;
    hints->fabric_attr->prov_name = (char *)options->provider;
    must_fabric(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
    must_fabric(fi_fabric(info->fabric_attr, &fabric, NULL));
    must_fabric(fi_domain(fabric, info, &domain, NULL));
    must_fabric(
        fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &queue, NULL));
    must_fabric(fi_av_open(domain, &(struct fi_av_attr){0}, &addresses, NULL));
    must_fabric(fi_endpoint(domain, info, &endpoint, NULL));
    must_fabric(fi_ep_bind(endpoint, &addresses->fid, 0));
    must_fabric(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV));
    must_fabric(fi_enable(endpoint));
    must_fabric(
        fi_mr_reg(domain, memory, bytes, FI_WRITE | FI_REMOTE_WRITE, 0, 1, 0, &region, NULL));
    must_fabric(fi_getname(&endpoint->fid, ours.name, &(size_t){sizeof ours.name}));
    ours.key = fi_mr_key(region);
    ours.base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
    meeting_swap(socket, &ours, &theirs, sizeof ours);
    must_fabric(fi_av_insert(addresses, theirs.name, 1, &peer, 0, NULL) - 1);
}

static void progress(void)
{
    struct fi_cq_entry entries[IN_FLIGHT];
    ssize_t count = fi_cq_read(queue, entries, IN_FLIGHT);

    if (count > 0)
        in_flight -= (unsigned)count;
    else if (count != -FI_EAGAIN)
        die("a write has failed");
}

static void copy(const char *source, size_t bytes)
{
    for (size_t done = 0; done < bytes || in_flight; progress())
        while (done < bytes && in_flight < IN_FLIGHT) {
            size_t chunk = bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES;
            const struct fi_msg_rma write = {
                .msg_iov = &(struct iovec){(char *)source + done, chunk},
                .desc = &(void *){fi_mr_desc(region)},
                .iov_count = 1,
                .addr = peer,
                .rma_iov = &(struct fi_rma_iov){theirs.base + done, chunk, theirs.key},
                .rma_iov_count = 1,
            };
            /* Plain fi_write does not wait for delivery in every provider, whatever the hints. */
            ssize_t status = fi_writemsg(endpoint, &write, FI_COMPLETION | FI_DELIVERY_COMPLETE);

            if (status == -FI_EAGAIN)
                break;
            must_fabric(status);
            in_flight++;
            done += chunk;
        }
}

static void run_test(const struct meeting_options *options, int socket, char *memory, size_t bytes,
                     struct report *report)
{
    static double samples[MAX_SAMPLES];
    uint64_t start_ns = 0, now_ns = 0, rounds = 0, their_rounds, verified;

    if (options->listens) {
        while (!meeting_is_over(socket, 0))
            for (int i = 0; i < 1000; i++)
                progress();
    } else {
        pattern_fill(memory, bytes, 0);
        pattern_fill(memory + bytes, bytes, 1);
        copy(memory + bytes, bytes);
        start_ns = now_ns = wall_ns();
        do {
            const uint64_t before_ns = now_ns;

            copy(memory + rounds % 2 * bytes, bytes);
            now_ns = wall_ns();
            samples[rounds++ % MAX_SAMPLES] = (double)(now_ns - before_ns);
        } while (now_ns - start_ns < options->seconds * UINT64_C(1000000000));
    }
    meeting_swap(socket, &rounds, &their_rounds, sizeof rounds);
    verified = options->listens && pattern_verify(memory, bytes, (their_rounds - 1) % 2);
    meeting_swap(socket, &(uint64_t){verified}, &verified, sizeof verified);
    if (options->listens)
        return;

    json_t *row = meeting_row(report, bytes == WORD ? "latency" : "put", bytes, (double)rounds,
                              (double)(now_ns - start_ns), verified);
    if (bytes == WORD)
        json_object_set_new(
            row, "p50_us",
            json_real(percentile(samples, rounds < MAX_SAMPLES ? rounds : MAX_SAMPLES, 50) / 1000));
}

int main(int argc, char **argv)
{
    struct meeting_options options;
    struct common_options common;

    parse_command(&meeting_argp, argc, argv, &options, &common);

    const int socket = meet(&options);
    const size_t bytes = 2 * (options.bytes + WORD);
    char *memory = must_alloc(1, bytes);
    struct report report = report_begin(common.format, meeting_columns, "Raw fi_write");

    open_rail(&options, socket, memory, bytes);
    run_test(&options, socket, memory, options.bytes, &report);
    run_test(&options, socket, memory, WORD, &report);
    free(memory);
    return options.listens ? EXIT_SUCCESS : report_end(&report);
}
