#include "report.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

unsigned choose_host_rails(const struct report *report, int numa)
{
    return anvil_topology_host_rails(report->topology, numa, report->rail_gbit, report->rails,
                                     report->nic_count);
}

struct anvil_link_info link_between(const struct report *report, unsigned from, unsigned to)
{
    struct anvil_link_info link = {.size = sizeof link};

    if (anvil_topology_link(report->topology, from, to, &link))
        die(anvil_last_error());
    return link;
}

const struct anvil_place *skip_bridges(const struct report *report, const struct anvil_place *place,
                                       double *gbit)
{
    for (*gbit = 0;; place = place->first_child) {
        if (place->link_gbit && (!*gbit || place->link_gbit < *gbit))
            *gbit = place->link_gbit;
        if ((place->kind != ANVIL_PLACE_BRIDGE && place->kind != ANVIL_PLACE_ROOT_COMPLEX) ||
            !place->first_child || place->first_child->next_sibling ||
            next_nic_at(report, place, 0) < report->nic_count)
            return place;
    }
}

const char *junction_noun(const struct anvil_place *place)
{
    if (place->kind == ANVIL_PLACE_ROOT_COMPLEX)
        return "root complex";
    for_each_child(child, place)
        if (child->kind == ANVIL_PLACE_BRIDGE ||
            strncmp(child->pci, place->first_child->pci, strcspn(child->pci, ".")) != 0)
            return "switch";
    return "card";
}

unsigned next_gpu_at(const struct report *report, const struct anvil_place *place, unsigned first)
{
    while (first < report->gpu_count && anvil_topology_gpu(report->topology, first)->place != place)
        first++;
    return first;
}

unsigned next_nic_at(const struct report *report, const struct anvil_place *place, unsigned first)
{
    while (first < report->nic_count && anvil_topology_nic(report->topology, first)->place != place)
        first++;
    return first;
}

const char *nic_kind_name(enum anvil_nic_kind kind)
{
    static const char *const names[] = {
        [ANVIL_NIC_RDMA] = "rdma",         [ANVIL_NIC_UNKNOWN] = "unknown",
        [ANVIL_NIC_ETHERNET] = "ethernet", [ANVIL_NIC_VIRTUAL] = "virtual",
        [ANVIL_NIC_LOOPBACK] = "loopback",
    };

    return names[kind];
}

const char *format_address(const struct anvil_address *address, char text[ADDRESS_TEXT_BYTES])
{
    char host[INET6_ADDRSTRLEN] = "";

    inet_ntop(address->family, address->bytes, host, sizeof host);
    snprintf(text, ADDRESS_TEXT_BYTES, "%s/%u", host, address->prefix_bits);
    return text;
}

void print_safely(FILE *out, const char *text, const char *const escapes[128])
{
    for (size_t left = strlen(text), bytes; left; text += bytes, left -= bytes) {
        wchar_t character;

        bytes = mbrtowc(&character, text, left, &(mbstate_t){0});
        bool valid = bytes <= left;
        if (!valid)
            bytes = 1;
        if (!valid || !iswprint((wint_t)character))
            fputc('?', out);
        else if (escapes && character < 128 && escapes[character])
            fputs(escapes[character], out);
        else
            fwrite(text, 1, bytes, out);
    }
}

void die(const char *message)
{
    fputs("anvil-topo: ", stderr);
    print_safely(stderr, message, NULL);
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}
