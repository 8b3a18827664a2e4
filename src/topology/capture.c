/* Saves the live machine: KFD's tree with its serial numbers replaced, and machine.xml. */
#include "base/error.h"
#include "topology/file.h"
#include "topology/readers.h"

#include <dirent.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    MAX_SERIALS = 2 * MAX_GPUS,
    OPEN_FOLDERS = 8,
};

struct capture {
    const char *folder;
    const struct anvil_topology *topology;
    uint64_t serials[MAX_SERIALS]; /* each is replaced by its position, from 1 */
    unsigned serial_count;
    struct small_file file;
    char path[PATH_MAX];
};

/* Creates the folders on the way, too. */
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

static void write_without_serials(struct capture *capture, FILE *out)
{
    for (const char *line = capture->file.text; *line;) {
        int name = (int)strcspn(line, " \n"), length = (int)strcspn(line, "\n");

        if (strncmp(line, "unique_id ", 10) == 0 || strncmp(line, "hive_id ", 8) == 0)
            fprintf(out, "%.*s %u\n", name, line,
                    stand_in_for(capture, strtoull(line + name, NULL, 10)));
        else
            fprintf(out, "%.*s\n", length, line);
        line += length + (line[length] == '\n');
    }
}

/* What is missing or hidden from this process is left out. */
static int unless_absent(int rc)
{
    return rc == -ENOENT || rc == -EPERM || rc == -EACCES ? 0 : rc;
}

/* `name` is relative to the top of KFD's tree. */
static int copy_file(struct capture *capture, const char *name)
{
    FILE *out;
    int rc = read_small_file(&capture->file, LIVE_KFD_TREE "/%s", name);

    if (rc)
        return unless_absent(rc);
    if ((rc = create_file(capture, "kfd", name, &out)))
        return rc;
    write_without_serials(capture, out);
    return close_file(capture, out);
}

static int copy_node_list(struct capture *capture, unsigned node, const char *list)
{
    char path[PATH_MAX];
    struct numbers entries = {0};

    snprintf(path, sizeof path, LIVE_KFD_TREE "/nodes/%u/%s", node, list);
    int rc = unless_absent(list_numbered(path, &entries));
    for (unsigned i = 0; !rc && i < entries.count; i++) {
        snprintf(path, sizeof path, "nodes/%u/%s/%u/properties", node, list, entries.values[i]);
        rc = copy_file(capture, path);
    }
    free(entries.values);
    return rc;
}

/* capture->file holds the node's gpu_id. */
static int write_oam_id(struct capture *capture, unsigned node)
{
    char name[64];
    uint64_t id;
    FILE *out;

    if (parse_lone_number(&capture->file, UINT32_MAX, &id))
        return 0;

    const struct gpu *gpu = topology_find_gpu(capture->topology, (anvil_gpu_t)id);
    if (!gpu || gpu->oam_id == NONE)
        return 0;
    snprintf(name, sizeof name, "nodes/%u/xgmi_physical_id", node);

    int rc = create_file(capture, "kfd", name, &out);
    if (rc)
        return rc;
    fprintf(out, "%d\n", gpu->oam_id);
    return close_file(capture, out);
}

static int copy_node(struct capture *capture, unsigned node)
{
    static const char *const files[] = {"properties", "name", "gpu_id"};
    static const char *const lists[] = {"mem_banks", "caches", "io_links", "p2p_links"};
    char name[64];

    int rc = read_small_file(&capture->file, LIVE_KFD_TREE "/nodes/%u/gpu_id", node);
    if (rc)
        return unless_absent(rc);
    rc = write_oam_id(capture, node);
    for (size_t i = 0; !rc && i < COUNT_OF(files); i++) {
        snprintf(name, sizeof name, "nodes/%u/%s", node, files[i]);
        rc = copy_file(capture, name);
    }
    for (size_t i = 0; !rc && i < COUNT_OF(lists); i++)
        rc = copy_node_list(capture, node, lists[i]);
    return rc;
}

static int write_all(struct capture *capture)
{
    struct numbers nodes;
    FILE *out;
    int rc = unless_absent(list_numbered(LIVE_KFD_TREE "/nodes", &nodes));

    for (unsigned i = 0; !rc && i < nodes.count; i++)
        rc = copy_node(capture, nodes.values[i]);
    free(nodes.values);
    if (rc || (rc = copy_file(capture, "system_properties")) ||
        (rc = copy_file(capture, "generation_id")) ||
        (rc = create_file(capture, ".", CAPTURE_FILE, &out)))
        return rc;
    write_capture_file(out, capture->topology);
    return close_file(capture, out);
}

static int claim_folder(const char *folder)
{
    if (mkdir(folder, 0777) && errno != EEXIST)
        return fail_on_path(folder);

    DIR *stream = opendir(folder);
    if (!stream)
        return fail_on_path(folder);

    const struct dirent *entry;
    do
        entry = readdir(stream);
    while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
    int rc = entry ? fail(EEXIST, "%s is not empty: capture into a new folder", folder) : 0;
    closedir(stream);
    return rc;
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
