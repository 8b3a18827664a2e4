/* Finds files and folders in a pack. */
#include "topology/pack.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int compare_files(const void *left, const void *right)
{
    const struct packed_file *a = left, *b = right;
    int order = strcmp(a->path, b->path);

    return order ? order : (a->serial < b->serial) - (a->serial > b->serial);
}

void pack_sort(struct pack *pack)
{
    qsort(pack->files, pack->count, sizeof *pack->files, compare_files);
}

void pack_free(struct pack *pack)
{
    free(pack->files);
    arena_free(&pack->arena);
}

/* The position of the first file that does not sort before `path`. */
static size_t seek(const struct pack *pack, const char *path)
{
    size_t low = 0, high = pack->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(pack->files[middle].path, path) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

const struct packed_file *pack_find(const struct pack *pack, const char *path)
{
    size_t at = seek(pack, path);

    return at < pack->count && strcmp(pack->files[at].path, path) == 0 ? &pack->files[at] : NULL;
}

static int fail_absent(const char *path)
{
    errno = ENOENT;
    return fail_on_path(path);
}

int pack_open(const struct pack *pack, const char *path, const struct packed_file **file)
{
    if (!(*file = pack_find(pack, path)))
        return fail_absent(path);
    if (!(*file)->data)
        return fail(EINVAL, "%s: a link or a device; pack with tar -h --hard-dereference", path);
    return 0;
}

const struct packed_file *pack_lone_file(const struct pack *pack)
{
    const struct packed_file *found = NULL;

    for (size_t i = 0; i < pack->count; i++) {
        if (pack->files[i].data && found)
            return NULL;
        if (pack->files[i].data)
            found = &pack->files[i];
    }
    return found;
}

/* What follows `prefix` in the path of the file at a position, or NULL if it is not there. */
static const char *beyond(const struct pack *pack, size_t at, const char *prefix)
{
    size_t length = strlen(prefix);

    if (at == pack->count || strncmp(pack->files[at].path, prefix, length) != 0)
        return NULL;
    return pack->files[at].path + length;
}

bool pack_has_folder(const struct pack *pack, const char *path)
{
    char prefix[PATH_MAX];

    return !format_path(prefix, "%s/", path) && beyond(pack, seek(pack, prefix), prefix);
}

int pack_walk(const struct pack *pack, const char *folder, visit_fn *visit, void *user)
{
    char prefix[PATH_MAX], name[PATH_MAX] = "";
    const char *rest;

    if (!pack_has_folder(pack, folder))
        return fail_absent(folder);

    int rc = format_path(prefix, "%s/", folder);
    for (size_t at = seek(pack, prefix); !rc && (rest = beyond(pack, at, prefix)); at++) {
        size_t length = strcspn(rest, "/");

        /* All that lies under one name stands together. */
        if (strncmp(name, rest, length) != 0 || name[length]) {
            snprintf(name, sizeof name, "%.*s", (int)length, rest);
            rc = visit(name, user);
        }
    }
    return rc;
}
