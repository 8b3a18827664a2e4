/* Reads a copy of KFD's sysfs tree, whole or trimmed to the nodes' and links' properties. */
#include "machine/machine.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* The shared-virtual-memory interface is not simulated, so no GPU may claim it. */
#define CAPABILITY_SVM BIT(27)

#define MAX_ENCLOSING_FOLDERS 16

enum outcome {
    FOUND,
    MISSING,
    BROKEN,
};

static enum outcome read_file(const char *folder, const char *name, char text[PAGE_BYTES])
{
    char path[PATH_MAX];

    errno = ENAMETOOLONG;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path &&
        read_text(path, text, PAGE_BYTES))
        return FOUND;
    if (errno == ENOENT)
        return MISSING;
    complain("cannot read %s: %s", path, strerror(errno));
    return BROKEN;
}

static enum outcome read_properties(const char *folder, const char *name,
                                    struct properties *properties)
{
    char text[PAGE_BYTES];
    enum outcome outcome = read_file(folder, name, text);
    char *rest = text;

    properties->count = 0;
    for (unsigned number = 1; outcome == FOUND && rest; number++) {
        char *words;
        const char *key = strtok_r(strsep(&rest, "\n"), " \t\r", &words);
        uint64_t value;

        if (key && !(parse_number(strtok_r(NULL, " \t\r", &words), &value) &&
                     property_set(properties, key, value))) {
            complain("%s/%s:%u: expected a name and a number", folder, name, number);
            outcome = BROKEN;
        }
    }
    return outcome;
}

/* Leaves `number` alone if the file is missing. */
static bool read_number(const char *folder, const char *name, uint64_t *number)
{
    char text[PAGE_BYTES];
    enum outcome outcome = read_file(folder, name, text);

    if (outcome != FOUND)
        return outcome == MISSING;
    text[strcspn(text, " \r\n")] = '\0';
    return (parse_number(text, number) && *number <= INT32_MAX) ||
           complain("%s/%s: expected a number", folder, name);
}

static bool read_links(struct topology_node *node, const char *folder, bool direct)
{
    for (unsigned i = 0;; i++) {
        struct properties link;
        char name[64];

        snprintf(name, sizeof name, "%s_links/%u/properties", direct ? "io" : "p2p", i);

        enum outcome outcome = read_properties(folder, name, &link);

        if (outcome != FOUND)
            return outcome == MISSING;
        if (node->link_count == COUNT(node->links))
            return complain("%s has more than %zu links", folder, COUNT(node->links));
        node->before_masks = !property_exists(&link, "recommended_sdma_engine_id_mask");
        node->links[node->link_count++] = (struct link){
            .direct = direct,
            .to = (uint32_t)property_get(&link, "node_to"),
            .type = (uint32_t)property_get(&link, "type"),
            .weight = (uint32_t)property_get(&link, "weight"),
            .min_bandwidth = (uint32_t)property_get(&link, "min_bandwidth"),
            .max_bandwidth = (uint32_t)property_get(&link, "max_bandwidth"),
            .mask = (uint32_t)property_get(&link, "recommended_sdma_engine_id_mask"),
            .flags = (uint32_t)property_get(&link, "flags"),
        };
    }
}

static bool read_node(struct topology_node *node, const char *folder)
{
    uint64_t capability = property_get(&node->properties, "capability");
    uint64_t gpu_id = 0;
    uint64_t physical_id = UINT64_MAX;

    if (capability)
        property_set(&node->properties, "capability", capability & ~CAPABILITY_SVM);
    if (!read_number(folder, "gpu_id", &gpu_id) ||
        !read_number(folder, "xgmi_physical_id", &physical_id))
        return false;
    node->gpu_id = (uint32_t)gpu_id;
    node->physical_id = physical_id == UINT64_MAX ? -1 : (int)physical_id;
    return read_links(node, folder, true) && read_links(node, folder, false);
}

/* Replaces `folder` by the one folder in it, if it holds no other. */
static bool enter_lone_folder(char folder[PATH_MAX])
{
    char path[PATH_MAX], lone[PATH_MAX];
    DIR *entries = opendir(folder);
    unsigned count = 0;

    if (!entries)
        return false;
    for (const struct dirent *entry; count < 2 && (entry = readdir(entries));)
        if (entry->d_name[0] != '.' &&
            snprintf(path, sizeof path, "%s/%s/", folder, entry->d_name) < (int)sizeof path &&
            access(path, F_OK) == 0 && count++ == 0)
            memcpy(lone, path, sizeof lone);
    closedir(entries);
    if (count == 1)
        snprintf(folder, PATH_MAX, "%.*s", (int)strlen(lone) - 1, lone);
    return count == 1;
}

/* Unpacking an archive leaves the tree inside other folders. */
static bool find_nodes(const char *capture, char *nodes, size_t capacity)
{
    static const char *const places[] = {"nodes", "kfd/nodes", "topology/nodes"};
    char folder[PATH_MAX];
    unsigned depth = 0;

    snprintf(folder, sizeof folder, "%s", capture);
    do {
        for (size_t i = 0; i < COUNT(places); i++)
            if (snprintf(nodes, capacity, "%s/%s", folder, places[i]) < (int)capacity &&
                access(nodes, F_OK) == 0)
                return true;
    } while (depth++ < MAX_ENCLOSING_FOLDERS && enter_lone_folder(folder));
    return complain("%s is no capture of KFD: it has no nodes/, kfd/nodes/ or topology/nodes/",
                    capture);
}

/* A capture may have been cut short of nodes that its links still name. */
static void drop_dangling_links(struct machine *machine)
{
    for (unsigned n = 0; n < machine->node_count; n++) {
        struct topology_node *node = &machine->nodes[n];
        unsigned kept = 0;

        for (unsigned i = 0; i < node->link_count; i++)
            if (node->links[i].to < machine->node_count)
                node->links[kept++] = node->links[i];
        node->link_count = kept;
    }
}

bool capture_load(struct machine *machine, const char *folder)
{
    char nodes[PATH_MAX - 16];

    if (!find_nodes(folder, nodes, sizeof nodes))
        return false;
    for (;; machine->node_count++) {
        struct properties properties;
        char path[PATH_MAX];

        snprintf(path, sizeof path, "%s/%u", nodes, machine->node_count);

        enum outcome outcome = read_properties(path, "properties", &properties);

        if (outcome == BROKEN)
            return false;
        if (outcome == MISSING)
            break;
        if (machine->node_count == MAX_NODES)
            return complain("%s has more than %d nodes", folder, MAX_NODES);
        machine->nodes[machine->node_count].properties = properties;
        if (!read_node(&machine->nodes[machine->node_count], path))
            return false;
    }
    drop_dangling_links(machine);
    machine->captured = true;
    return machine->node_count > 0 || complain("%s/0/properties is missing", nodes);
}
