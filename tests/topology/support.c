#include "topology/support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_RAILS = 64
};

struct kept {
    struct kept *next;
    char *text;
    struct anvil_topology *topology;
};

static struct kept *kept;

static void keep(char *words, struct anvil_topology *topology)
{
    struct kept *entry = malloc(sizeof *entry);

    if (!entry)
        abort();
    *entry = (struct kept){kept, words, topology};
    kept = entry;
}

void clean_up(void)
{
    while (kept) {
        struct kept *entry = kept;

        kept = entry->next;
        free(entry->text);
        anvil_topology_free(entry->topology);
        free(entry);
    }
    scratch_remove();
}

void assert_text_at(const char *actual, const char *expected, int line)
{
    cr_assert_str_eq(actual, expected, "line %d: got \"%s\", not \"%s\"", line, actual, expected);
}

char *text(const char *format, ...)
{
    char *result;
    va_list arguments;

    va_start(arguments, format);
    if (vasprintf(&result, format, arguments) < 0)
        abort();
    va_end(arguments);
    keep(result, NULL);
    return result;
}

char *replaced(const char *original, const char *from, const char *to)
{
    const char *done = "", *found;

    cr_assert(strstr(original, from), "there is no \"%s\" to replace", from);
    for (; (found = strstr(original, from)); original = found + strlen(from))
        done = text("%s%.*s%s", done, (int)(found - original), original, to);
    return text("%s%s", done, original);
}

char *read_fixture(const char *name)
{
    FILE *in = fopen(text(FIXTURES "/%s", name), "r");
    char *contents = NULL;
    size_t capacity = 0;

    if (!in || getdelim(&contents, &capacity, '\0', in) < 0)
        abort();
    fclose(in);
    keep(contents, NULL);
    return contents;
}

const char *write_text(const char *name, const char *contents)
{
    return text("%s", scratch_write(name, contents, strlen(contents)));
}

const struct anvil_topology *load(const char *path, const struct anvil_topology_options *options)
{
    struct anvil_topology *topology = NULL;
    int rc = anvil_topology_load(path, options, &topology);

    cr_assert_eq(rc, 0, "%s", anvil_last_error());
    keep(NULL, topology);
    return topology;
}

const struct anvil_topology *load_xml(const char *xml, const struct anvil_topology_options *options)
{
    return load(write_text("machine.xml", xml), options);
}

void assert_refused(const char *path, int code, const char *message)
{
    struct anvil_topology *topology = NULL;
    int rc = anvil_topology_load(path, NULL, &topology);

    cr_assert_eq(rc, -code, "for \"%s\": %d, %s", message, rc, rc ? anvil_last_error() : "loaded");
    cr_assert(strstr(anvil_last_error(), message), "\"%s\" lacks \"%s\"", anvil_last_error(),
              message);
    cr_assert_null(topology);
}

struct anvil_link_info link_of(const struct anvil_topology *topology, unsigned from, unsigned to)
{
    struct anvil_link_info link = {.size = sizeof link};

    if (anvil_topology_link(topology, from, to, &link))
        cr_assert_fail("%s", anvil_last_error());
    return link;
}

static const char *names(const struct anvil_topology *topology, const unsigned *nics,
                         unsigned count)
{
    const char *all = "";

    for (unsigned i = 0; i < count; i++)
        all = text("%s%s%s", all, i ? " " : "", anvil_topology_nic(topology, nics[i])->name);
    return all;
}

const char *gpu_rails(const struct anvil_topology *topology, unsigned gpu)
{
    const struct anvil_gpu_info *info = anvil_topology_gpu(topology, gpu);

    return names(topology, info->rails, info->rail_count);
}

const char *host_rails(const struct anvil_topology *topology, int numa, double gbit)
{
    unsigned rails[MOST_RAILS];

    return names(topology, rails,
                 anvil_topology_host_rails(topology, numa, gbit, rails, MOST_RAILS));
}

const char *rail_order(const struct anvil_topology *topology)
{
    unsigned rails[MOST_RAILS], count = 0;

    for (unsigned i = 0; i < anvil_topology_nic_count(topology) && count < MOST_RAILS; i++)
        if (!anvil_topology_nic(topology, i)->unused)
            rails[count++] = i;
    return names(topology, rails, count);
}

const char *all_gpu_rails(const struct anvil_topology *topology)
{
    const char *all = "";

    for (unsigned i = 0; i < anvil_topology_gpu_count(topology); i++)
        all = text("%s%s%s", all, i ? " | " : "", gpu_rails(topology, i));
    return all;
}

const char *warnings_of(const struct anvil_topology *topology, enum anvil_warning_kind kind)
{
    const char *all = "";

    for (const struct anvil_warning *each = anvil_topology_warnings(topology); each;
         each = each->next)
        if (each->kind == kind)
            all = text("%s%s\n", all, each->text);
    return all;
}

const char *summary(const struct anvil_topology *topology)
{
    unsigned count = anvil_topology_gpu_count(topology);
    const char *all = text("rails: %s\n", rail_order(topology));

    for (unsigned from = 0; from < count; from++) {
        const struct anvil_gpu_info *gpu = anvil_topology_gpu(topology, from);

        all = text("%s%s on %d: %s;", all, gpu->pci, gpu->numa, gpu_rails(topology, from));
        for (unsigned to = 0; to < count; to++) {
            if (to == from)
                continue;

            struct anvil_link_info link = link_of(topology, from, to);
            all = text("%s %c%s", all, "?px"[link.type],
                       link.engine_count ? text("%u", link.engines[0]) : "");
        }
        all = text("%s\n", all);
    }
    for (const struct anvil_place *node = anvil_topology_root(topology)->first_child;
         node && node->kind == ANVIL_PLACE_NUMA_NODE; node = node->next_sibling)
        all = text("%snode %d: %s\n", all, node->numa, host_rails(topology, node->numa, 0));
    return all;
}
