/* Picks the readers for a saved machine: an XML file, a folder, or an archive of a folder. */
#include "topology/file.h"
#include "topology/readers.h"
#include "topology/xml.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_ENCLOSING_FOLDERS = 16
};

static int read_root(struct anvil_topology *topology, const struct xml_element *root)
{
    if (xml_is(root, "topology"))
        return read_hwloc_file(topology, root);
    if (xml_is(root, "system"))
        return read_rccl_file(topology, root);
    return xml_locate(root, fail(EINVAL,
                                 "<%.40s> is neither hwloc's <topology> nor RCCL's <system>; for a "
                                 "capture, name its folder",
                                 root->name));
}

static int read_xml(struct anvil_topology *topology, const char *path, char *text, size_t bytes,
                    int (*read)(struct anvil_topology *, const struct xml_element *))
{
    struct arena arena = {0};
    const struct xml_element *root;
    int rc = xml_parse(path, text, bytes, &arena, &root);

    topology->knows_nics = true;
    if (!rc)
        rc = read(topology, root);
    arena_free(&arena);
    return rc;
}

/* Whether the folder holds `name`, whose path it leaves in `path`. */
static bool holds(const struct archive *archive, const char *folder, const char *name,
                  bool (*is_kind)(const struct archive *, const char *), char path[static PATH_MAX])
{
    return !format_path(path, "%s/%s", folder, name) && is_kind(archive, path);
}

static int read_capture(struct anvil_topology *topology, const struct archive *archive,
                        const char *folder, const char *xml_path)
{
    char nodes[PATH_MAX], *text;
    size_t bytes;
    int rc = read_whole_file(archive, xml_path, &text, &bytes);

    if (!rc)
        rc = read_xml(topology, xml_path, text, bytes, read_capture_file);
    free(text);
    if (rc)
        return rc;
    topology->knows_oam_ids = true;
    return holds(archive, folder, "kfd/nodes", is_folder, nodes)
               ? read_kfd_nodes(topology, archive, nodes)
               : settle_pci_gpus(topology);
}

struct subfolders {
    const struct archive *archive;
    const char *parent;
    unsigned count;
    char first[PATH_MAX];
};

/* Ends the walk at the second. */
static int count_subfolder(const char *name, void *user)
{
    struct subfolders *found = user;
    char path[PATH_MAX];

    if (*name == '.' || !holds(found->archive, found->parent, name, is_folder, path))
        return 0;
    return found->count++ ? 1 : format_path(found->first, "%s", path);
}

/* Unpacking leaves a machine inside other folders, so a lone subfolder is looked into. */
static int read_folder(struct anvil_topology *topology, const struct archive *archive,
                       const char *top)
{
    static const char *const trees[] = {"nodes", "topology/nodes", "kfd/nodes"};
    char folder[PATH_MAX], path[PATH_MAX];
    int rc = format_path(folder, "%s", top);

    for (unsigned depth = 0; !rc && depth <= MAX_ENCLOSING_FOLDERS; depth++) {
        struct subfolders below = {.archive = archive, .parent = folder};

        if (holds(archive, folder, CAPTURE_FILE, is_file, path))
            return read_capture(topology, archive, folder, path);
        for (size_t i = 0; i < COUNT_OF(trees); i++)
            if (holds(archive, folder, trees[i], is_folder, path))
                return read_kfd_nodes(topology, archive, path);
        if (holds(archive, folder, "0/properties", is_file, path))
            return read_kfd_nodes(topology, archive, folder);
        if ((rc = walk_folder(archive, folder, count_subfolder, &below)) < 0)
            return rc;
        rc = below.count == 1 ? format_path(folder, "%s", below.first) : -EINVAL;
    }
    return fail(EINVAL,
                "%s: neither a capture (with " CAPTURE_FILE ") nor a KFD tree (with nodes/)", top);
}

static int read_machine(struct anvil_topology *topology, const struct archive *archive,
                        const char *folder)
{
    int rc = read_folder(topology, archive, folder);

    if (!rc && !topology->root.next && !topology->gpu_count)
        rc = fail(EINVAL, "%s: it describes no node", folder);
    return rc;
}

static int read_archive(struct anvil_topology *topology, const char *path, const char *data,
                        size_t bytes)
{
    struct arena arena = {0};
    struct archive archive;
    int rc = index_archive(path, data, bytes, &arena, &archive);

    if (!rc)
        rc = archive.count ? read_machine(topology, &archive, path)
                           : fail(EINVAL, "%s: the archive holds no file", path);
    arena_free(&arena);
    return rc;
}

static int refuse_other_packing(const char *path, const char *data, size_t bytes)
{
    static const struct {
        const char *name, *magic;
    } formats[] = {
        {"zip", "PK\3\4"}, {"xz", "\3757zXZ"}, {"zstd", "\x28\xb5\x2f\xfd"}, {"bzip2", "BZh"}};

    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (bytes >= strlen(formats[i].magic) &&
            memcmp(data, formats[i].magic, strlen(formats[i].magic)) == 0)
            return fail(EINVAL, "%s: packed with %s; unpack it first, or use tar and gzip", path,
                        formats[i].name);
    return 0;
}

int read_saved(struct anvil_topology *topology, const char *path)
{
    if (is_folder(NULL, path))
        return read_machine(topology, NULL, path);

    char *data;
    size_t bytes;
    int rc = read_whole_file(NULL, path, &data, &bytes);

    if (!rc && is_tar(data, bytes))
        rc = read_archive(topology, path, data, bytes);
    else if (!rc && !(rc = refuse_other_packing(path, data, bytes)))
        rc = read_xml(topology, path, data, bytes, read_root);
    free(data);
    return rc;
}
