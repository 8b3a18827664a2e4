/* A picture for Graphviz. Nodes are named by numbers, so that names from a file are only labels. */
#include "report.h"

#include <stdlib.h>

#define XGMI_COLOUR "\"#c0392b\""

struct picture {
    const struct report *report;
    unsigned junctions;
    unsigned *meshes; /* for each GPU: the number of its full mesh, or 0 */
};

static bool devices_linked(const struct report *report, unsigned a, unsigned b)
{
    if (a == b || anvil_topology_gpu(report->topology, a)->device != a ||
        anvil_topology_gpu(report->topology, b)->device != b)
        return false;

    struct anvil_link_info link = link_between(report, a, b);
    return link.type == ANVIL_LINK_XGMI && link.hops == 1;
}

/* Whether `first` and its xGMI peers, at least three in all, are linked to each other alone. */
static bool starts_mesh(const struct report *report, unsigned first)
{
    unsigned peers = 0;

    for (unsigned a = 0; a < report->gpu_count; a++) {
        if (!devices_linked(report, first, a))
            continue;
        peers++;
        for (unsigned b = 0; b < report->gpu_count; b++)
            if (devices_linked(report, a, b) !=
                (b == first || (b != a && devices_linked(report, first, b))))
                return false;
    }
    return peers > 1;
}

static void find_meshes(const struct picture *picture)
{
    const struct report *report = picture->report;

    for (unsigned first = 0; first < report->gpu_count; first++) {
        if (picture->meshes[first] || !starts_mesh(report, first))
            continue;
        for (unsigned i = first; i < report->gpu_count; i++)
            if (i == first || devices_linked(report, first, i))
                picture->meshes[i] = first + 1;
    }
}

static void print_name(const char *text)
{
    static const char *const escapes[128] = {['"'] = "\\\"", ['\\'] = "\\\\", ['&'] = "&amp;"};

    print_safely(stdout, text, escapes);
}

static void print_nic_names(const struct report *report, const char *label, const unsigned *nics,
                            unsigned count, unsigned per_line)
{
    for (unsigned i = 0; i < count; i++) {
        fputs(!i ? label : i % per_line ? " " : "\\n", stdout);
        print_name(anvil_topology_nic(report->topology, nics[i])->name);
    }
}

static void draw_edge(unsigned junction, const char *noun, unsigned index, double gbit)
{
    printf("  junction%u -- %s%u:w", junction, noun, index);
    if (gbit)
        printf(" [label=\"%.0f\"]", gbit);
    puts(";");
}

/* One box for all the partitions of a device. */
static void draw_gpu(const struct picture *picture, unsigned index)
{
    const struct report *report = picture->report;
    const struct anvil_gpu_info *gpu = anvil_topology_gpu(report->topology, index);
    unsigned partitions = 0, peers = 0;

    for (unsigned i = index; i < report->gpu_count; i++)
        partitions += anvil_topology_gpu(report->topology, i)->device == index;
    printf("  gpu%u [fillcolor=\"#fadbd8\", label=\"GPU %u %s\\n%s", index, index, gpu->arch,
           gpu->pci);
    if (partitions > 1)
        printf("\\n%u partitions", partitions);
    for (unsigned i = 0; !picture->meshes[index] && i < report->gpu_count; i++)
        if (devices_linked(report, index, i))
            printf(peers++ ? " %u" : "\\nxGMI to %u", i);
    print_nic_names(report, "\\nuses ", gpu->rails, gpu->rail_count, 2);
    puts("\"];");
}

static void draw_nic(const struct report *report, unsigned index)
{
    const struct anvil_nic_info *nic = anvil_topology_nic(report->topology, index);

    printf("  nic%u [%s, label=\"", index,
           nic->unused ? "style=\"rounded,dashed\", fontcolor=gray40" : "fillcolor=\"#d5f5e3\"");
    print_name(nic->name);
    if (nic->port_gbit)
        printf(", %g Gbit/s", nic->port_gbit);
    if (*nic->place->pci)
        printf("\\n%s", nic->place->pci);
    if (nic->state == ANVIL_PORT_DOWN)
        fputs("\\ndown", stdout);
    puts("\"];");
}

static void draw_junction(const struct report *report, const struct anvil_place *place,
                          unsigned junction)
{
    printf("  junction%u [", junction);
    if (place->kind == ANVIL_PLACE_MACHINE) {
        fputs("label=\"machine", stdout);
    } else if (place->kind == ANVIL_PLACE_NUMA_NODE) {
        printf("fillcolor=\"#d6eaf8\", label=\"NUMA node %d", place->numa);
        print_nic_names(report, "\\nuses ", report->rails, choose_host_rails(report, place->numa),
                        2);
    } else {
        printf("label=\"%s\\n%s", junction_noun(place), place->pci);
    }
    puts("\"];");
}

/* `above` is the junction that the place hangs from. */
static void draw_place(struct picture *picture, const struct anvil_place *place, unsigned above)
{
    const struct report *report = picture->report;
    double gbit;

    place = skip_bridges(report, place, &gbit);
    if (place->kind != ANVIL_PLACE_GPU && place->kind != ANVIL_PLACE_NIC) {
        unsigned junction = picture->junctions++;

        draw_junction(report, place, junction);
        if (place->kind == ANVIL_PLACE_NUMA_NODE)
            printf("  subgraph numa_nodes {rank=same; junction%u}\n", junction);
        if (place->parent)
            draw_edge(above, "junction", junction, gbit);
        above = junction;
        gbit = 0;
    }
    for (unsigned i = 0; (i = next_gpu_at(report, place, i)) < report->gpu_count; i++)
        if (anvil_topology_gpu(report->topology, i)->device == i) {
            draw_gpu(picture, i);
            draw_edge(above, "gpu", i, gbit);
        }
    for_each_child(child, place)
        draw_place(picture, child, above);
    for (unsigned i = 0; (i = next_nic_at(report, place, i)) < report->nic_count; i++) {
        draw_nic(report, i);
        draw_edge(above, "nic", i, gbit);
    }
}

/* The 28 lines of a full mesh would hide all else, so it is drawn as a hub. */
static void draw_xgmi(const struct picture *picture)
{
    const struct report *report = picture->report;

    puts("  edge [color=" XGMI_COLOUR "];");
    for (unsigned a = 0; a < report->gpu_count; a++) {
        if (picture->meshes[a] == a + 1)
            printf("  mesh%u [shape=ellipse, style=solid, color=" XGMI_COLOUR
                   ", label=\"xGMI\\nfull mesh\"];\n",
                   a + 1);
        if (picture->meshes[a])
            printf("  gpu%u:e -- mesh%u;\n", a, picture->meshes[a]);
        for (unsigned b = a + 1; !picture->meshes[a] && b < report->gpu_count; b++)
            if (devices_linked(report, a, b))
                printf("  gpu%u:e -- gpu%u:e [constraint=false];\n", a, b);
    }
}

static void align_devices(const struct report *report)
{
    fputs("  {rank=same;", stdout);
    for (unsigned i = 0; i < report->gpu_count; i++)
        if (anvil_topology_gpu(report->topology, i)->device == i)
            printf(" gpu%u;", i);
    for (unsigned i = 0; i < report->nic_count; i++)
        printf(" nic%u;", i);
    puts("}");
}

void print_dot(const struct report *report)
{
    struct picture picture = {.report = report};

    if (!(picture.meshes = calloc(report->gpu_count + 1, sizeof *picture.meshes)))
        die("out of memory");
    find_meshes(&picture);
    puts("graph machine {\n"
         "  graph [rankdir=LR, nodesep=0.12, ranksep=0.5, fontname=Helvetica, fontsize=10,\n"
         "         label=\"Grey: PCIe, in Gbit/s. Red: xGMI. Dashed: a NIC that is no rail.\"];\n"
         "  node [shape=box, style=\"rounded,filled\", fillcolor=gray95, color=gray50,\n"
         "        fontname=Helvetica, fontsize=10];\n"
         "  edge [color=gray50, fontcolor=gray30, fontname=Helvetica, fontsize=9];");
    draw_place(&picture, anvil_topology_root(report->topology), 0);
    align_devices(report);
    draw_xgmi(&picture);
    puts("}");
    free(picture.meshes);
}
