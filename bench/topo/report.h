/* What the three forms of anvil-topo's output share. */
#ifndef ANVIL_TOPO_REPORT_H
#define ANVIL_TOPO_REPORT_H

#include <anvil/topology.h>

#include <stdio.h>

struct report {
    const struct anvil_topology *topology;
    unsigned gpu_count, nic_count;
    double rail_gbit;
    unsigned *rails; /* room for every NIC */
};

void print_text(const struct report *report);
void print_json(const struct report *report);
void print_dot(const struct report *report);

#define for_each_child(child, place)                                                               \
    for (const struct anvil_place *(child) = (place)->first_child; (child);                        \
         (child) = (child)->next_sibling)

/* Fills report->rails. Each call moves the rotation on, so ask once for each node. */
unsigned choose_host_rails(const struct report *report, int numa);

struct anvil_link_info link_between(const struct report *report, unsigned from, unsigned to);

/*
 * Passes down through bridges that lead to one thing only, and gives the slowest link on the way.
 * What is left is a device, or a place where ways part.
 */
const struct anvil_place *skip_bridges(const struct report *report, const struct anvil_place *place,
                                       double *gbit);

/* "switch", "card" or "root complex". */
const char *junction_noun(const struct anvil_place *place);

/* The index of the next GPU or NIC at a place, from `first` on; the count if there is none. */
unsigned next_gpu_at(const struct report *report, const struct anvil_place *place, unsigned first);
unsigned next_nic_at(const struct report *report, const struct anvil_place *place, unsigned first);

const char *nic_kind_name(enum anvil_nic_kind kind);

enum {
    ADDRESS_TEXT_BYTES = 64
};

/* As 10.0.0.1/24. Returns `text`. */
const char *format_address(const struct anvil_address *address, char text[ADDRESS_TEXT_BYTES]);

/*
 * Prints text that came from a file or a user, with ? for whatever could steer a terminal or is
 * not UTF-8. `escapes`, which may be NULL, has what to print in place of each ASCII character.
 */
void print_safely(FILE *out, const char *text, const char *const escapes[128]);

/* Ends the program with a message. */
__attribute__((noreturn)) void die(const char *message);

#endif
