#include "topology/scratch.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static char folder[PATH_MAX / 2];

static void give_up(const char *path)
{
    perror(path);
    abort();
}

const char *scratch_path(const char *name)
{
    static char path[PATH_MAX];

    if (!*folder) {
        const char *parent = getenv("TMPDIR");

        snprintf(folder, sizeof folder, "%s/anvil-topology-XXXXXX", parent ? parent : "/tmp");
        if (!mkdtemp(folder))
            give_up(folder);
    }
    snprintf(path, sizeof path, "%s/%s", folder, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    return path;
}

const char *scratch_write(const char *name, const void *data, size_t bytes)
{
    const char *path = scratch_path(name);

    /* Truncating makes some file systems flush. */
    remove(path);

    FILE *out = fopen(path, "w");
    if (!out || fwrite(data, 1, bytes, out) != bytes || fclose(out))
        give_up(path);
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void scratch_remove(void)
{
    if (*folder)
        nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    *folder = '\0';
}
