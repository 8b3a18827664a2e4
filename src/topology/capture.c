/*
 * Saves the live machine: KFD's tree, and machine.xml. Serial numbers are replaced, and what a
 * container hides leaves no gap in the numbering.
 */
#include "base/error.h"
#include "topology/file.h"
#include "topology/readers.h"

#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MAX_SERIALS = 2 * MAX_GPUS,
    NAME_BYTES = 128,
    OPEN_FOLDERS = 8,
};

struct capture {
    const char *folder;
    const struct anvil_topology *topology;
    uint64_t serials[MAX_SERIALS]; /* each is replaced by its position, from 1 */
    unsigned serial_count;
    struct numbers nodes; /* those that show; each is saved under its position */
    struct small_file file;
    char path[PATH_MAX];
};

/* Creates the folders on the way, too. *out stays NULL on failure. */
static int create_file(struct capture *capture, const char *part, const char *name, FILE **out)
{
    char *path = capture->path;
    int rc = format_path(path, "%s/%s/%s", capture->folder, part, name);
    if (rc)
        return rc;

    for (char *slash = path + strlen(capture->folder); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, 0777) && errno != EEXIST)
            return fail_on_path(path);
        *slash = '/';
    }
    *out = fopen(path, "wxe");
    return *out ? 0 : fail_on_path(path);
}

static int close_file(const struct capture *capture, FILE *out)
{
    bool failed = ferror(out);

    return fclose(out) || failed ? fail_on_path(capture->path) : 0;
}

/* Equal numbers stay equal, and 0 stays 0: readers tell devices and hives apart by them. */
static unsigned stand_in_for(struct capture *capture, uint64_t serial)
{
    unsigned i = 0;

    if (!serial)
        return 0;
    while (i < capture->serial_count && capture->serials[i] != serial)
        i++;
    if (i == capture->serial_count && i < MAX_SERIALS)
        capture->serials[capture->serial_count++] = serial;
    return i + 1;
}

/* Links to hidden nodes stay, since they tell the size of a hive, and point past the last node. */
static unsigned position_of(const struct capture *capture, unsigned node)
{
    int position = find_number(&capture->nodes, node);

    return position == NONE ? capture->nodes.count + node : (unsigned)position;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static void write_line(struct capture *capture, FILE *out, const char *line)
{
    int name = (int)strcspn(line, " ");
    uint64_t value = strtoull(line + name, NULL, 10);

    if (starts_with(line, "unique_id ") || starts_with(line, "hive_id "))
        fprintf(out, "%.*s %u\n", name, line, stand_in_for(capture, value));
    else if (starts_with(line, "node_from ") || starts_with(line, "node_to "))
        fprintf(out, "%.*s %u\n", name, line, position_of(capture, (unsigned)value));
    else
        fprintf(out, "%s\n", line);
}

/* Saves what capture->file holds. */
static int save_file(struct capture *capture, const char *part, const char *name)
{
    FILE *out = NULL;
    int rc = create_file(capture, part, name, &out);
    if (!out)
        return rc;

    for (char *rest = capture->file.text; rest && *rest;)
        write_line(capture, out, strsep(&rest, "\n"));
    return close_file(capture, out);
}

/* What is missing, or hidden from this process, is left out. */
static int unless_absent(int rc)
{
    return rc == -ENOENT || rc == -EPERM || rc == -EACCES ? 0 : rc;
}

static int copy_file(struct capture *capture, const char *from, const char *part, const char *name)
{
    int rc = read_small_file(&capture->file, "%s/%s", from, name);

    return rc ? unless_absent(rc) : save_file(capture, part, name);
}

/* Lists the numbered folders whose properties can be read. */
static int list_readable(struct capture *capture, const char *folder, struct numbers *entries)
{
    int rc = unless_absent(list_numbered(NULL, folder, entries));
    unsigned kept = 0;

    for (unsigned i = 0; !rc && i < entries->count; i++) {
        rc = read_small_file(&capture->file, "%s/%u/properties", folder, entries->values[i]);
        if (!rc)
            entries->values[kept++] = entries->values[i];
        rc = unless_absent(rc);
    }
    entries->count = kept;
    return rc;
}

static int copy_list(struct capture *capture, unsigned position, const char *list)
{
    char folder[NAME_BYTES], from[2 * NAME_BYTES], part[NAME_BYTES];
    struct numbers entries;

    snprintf(folder, sizeof folder, LIVE_KFD_TREE "/nodes/%u/%s", capture->nodes.values[position],
             list);
    int rc = list_readable(capture, folder, &entries);
    for (unsigned i = 0; !rc && i < entries.count; i++) {
        snprintf(from, sizeof from, "%s/%u", folder, entries.values[i]);
        snprintf(part, sizeof part, "kfd/nodes/%u/%s/%u", position, list, i);
        rc = copy_file(capture, from, part, "properties");
    }
    free(entries.values);
    return rc;
}

static int save_oam_id(struct capture *capture, const char *from, const char *part)
{
    uint64_t id;

    if (read_small_file(&capture->file, "%s/gpu_id", from) ||
        parse_lone_number(&capture->file, UINT32_MAX, &id))
        return 0;

    const struct gpu *gpu = topology_find_gpu(capture->topology, (anvil_gpu_t)id);
    if (!gpu || gpu->oam_id == NONE)
        return 0;
    snprintf(capture->file.text, sizeof capture->file.text, "%d", gpu->oam_id);
    return save_file(capture, part, "xgmi_physical_id");
}

static int copy_node(struct capture *capture, unsigned position)
{
    static const char *const files[] = {"properties", "name", "gpu_id"};
    static const char *const lists[] = {"mem_banks", "caches", "io_links", "p2p_links"};
    char from[NAME_BYTES], part[NAME_BYTES];

    snprintf(from, sizeof from, LIVE_KFD_TREE "/nodes/%u", capture->nodes.values[position]);
    snprintf(part, sizeof part, "kfd/nodes/%u", position);

    int rc = save_oam_id(capture, from, part);
    for (size_t i = 0; !rc && i < COUNT_OF(files); i++)
        rc = copy_file(capture, from, part, files[i]);
    for (size_t i = 0; !rc && i < COUNT_OF(lists); i++)
        rc = copy_list(capture, position, lists[i]);
    return rc;
}

static int write_all(struct capture *capture)
{
    FILE *out = NULL;
    int rc = list_readable(capture, LIVE_KFD_TREE "/nodes", &capture->nodes);

    for (unsigned i = 0; !rc && i < capture->nodes.count; i++)
        rc = copy_node(capture, i);
    free(capture->nodes.values);
    capture->nodes = (struct numbers){0};
    if (rc || (rc = copy_file(capture, LIVE_KFD_TREE, "kfd", "system_properties")) ||
        (rc = copy_file(capture, LIVE_KFD_TREE, "kfd", "generation_id")))
        return rc;
    rc = create_file(capture, ".", CAPTURE_FILE, &out);
    if (!out)
        return rc;
    write_capture_file(out, capture->topology);
    return close_file(capture, out);
}

static int refuse_entry(const char *name, void *folder)
{
    (void)name;
    return fail(EEXIST, "%s is not empty: capture into a new folder", (const char *)folder);
}

static int claim_folder(const char *folder)
{
    if (mkdir(folder, 0777) && errno != EEXIST)
        return fail_on_path(folder);
    return walk_folder(NULL, folder, refuse_entry, (void *)folder);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

/* Half a capture would pass for a smaller machine. */
static void remove_written(const char *folder)
{
    static const char *const entries[] = {"kfd", CAPTURE_FILE};
    char path[PATH_MAX];

    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if (snprintf(path, sizeof path, "%s/%s", folder, entries[i]) < PATH_MAX)
            nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

int anvil_topology_capture(const char *folder)
{
    if (!folder)
        return fail(EINVAL, "anvil_topology_capture needs a folder");

    struct capture *capture = calloc(1, sizeof *capture);
    if (!capture)
        return fail_no_memory("a capture");

    struct anvil_topology *topology = NULL;
    int rc = anvil_topology_load(NULL, NULL, &topology);
    capture->folder = folder;
    capture->topology = topology;
    if (!rc && !(rc = claim_folder(folder)) && (rc = write_all(capture)))
        remove_written(folder);
    anvil_topology_free(topology);
    free(capture);
    return rc;
}
