/*
 * A tar archive in memory, whose members are named as if the archive were a folder. Nothing is
 * unpacked to disk. libarchive is not used: it loads a libxml2 that breaks beside HIP's.
 */
#ifndef ANVIL_TOPOLOGY_ARCHIVE_H
#define ANVIL_TOPOLOGY_ARCHIVE_H

#include "topology/arena.h"

#include <stdbool.h>

struct archive_member {
    const char *name; /* within the archive; a folder's ends in a slash */
    const char *data;
    size_t bytes;
};

struct archive {
    const char *path;
    struct archive_member *members; /* by name */
    size_t count;
};

/* A result other than 0 ends the walk, and is its result. */
typedef int visit_fn(const char *name, void *user);

bool is_tar(const char *data, size_t bytes);

/* The index lives in the arena, and points to `path` and `data`. */
int index_archive(const char *path, const char *data, size_t bytes, struct arena *arena,
                  struct archive *archive);

/* The paths of these begin with the archive's own. NULL where there is no such file. */
const struct archive_member *archive_file(const struct archive *archive, const char *path);
bool archive_has_folder(const struct archive *archive, const char *path);
int archive_walk(const struct archive *archive, const char *path, visit_fn *visit, void *user);

#endif
