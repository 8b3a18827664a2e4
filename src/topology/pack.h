/*
 * The files of an archive, in memory. The archive stands as a folder: what it holds as `a/b` has
 * the path `machine.tgz/a/b`. Nothing is written to disk, so no name in it can do harm.
 */
#ifndef ANVIL_TOPOLOGY_PACK_H
#define ANVIL_TOPOLOGY_PACK_H

#include "topology/arena.h"
#include "topology/file.h"

struct packed_file {
    const char *path; /* a folder's ends in a slash */
    const char *data; /* NULL for all but a plain file */
    size_t bytes;
    size_t serial; /* of two with one path, the later stands */
};

struct pack {
    struct packed_file *files; /* sorted by path */
    size_t count;
    struct arena arena;
};

/* ---- unpack.c ---- */

bool names_archive(const char *path);

/* Call pack_free, also after a failure. */
int pack_read(const char *path, struct pack *pack);

/* ---- pack.c ---- */

void pack_sort(struct pack *pack);
void pack_free(struct pack *pack);

/* NULL if there is none. */
const struct packed_file *pack_find(const struct pack *pack, const char *path);

/* The same with a sentence, and only for a file that has data. */
int pack_open(const struct pack *pack, const char *path, const struct packed_file **file);

/* The one file that has data, or NULL if there are none or several. */
const struct packed_file *pack_lone_file(const struct pack *pack);

/* A folder need have no entry of its own. */
bool pack_has_folder(const struct pack *pack, const char *path);
int pack_walk(const struct pack *pack, const char *folder, visit_fn *visit, void *user);

#endif
