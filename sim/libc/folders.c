/* Directory streams over the simulator's folders. */
#include "libc/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */

/* libc's streams begin with their descriptor, which is never negative. */
#define STREAM_MARK (-0x51a7d0)

struct stream {
    int mark;
    int descriptor;
    size_t position;
    struct dirent entry;
    struct file folder;
};

static struct stream *ours(DIR *directory)
{
    struct stream *volatile stream = (struct stream *)directory;

    return stream && stream->mark == STREAM_MARK ? stream : NULL;
}

EXPORT DIR *fdopendir(int descriptor)
{
    struct file folder;

    if (!file_find(descriptor, ".", &folder))
        return HIDDEN(fdopendir)(descriptor);

    struct stream *stream = malloc(sizeof *stream);

    if (stream)
        *stream = (struct stream){.mark = STREAM_MARK, .descriptor = descriptor, .folder = folder};
    return (DIR *)stream;
}

EXPORT DIR *opendir(const char *path)
{
    struct file folder;

    if (!file_find(AT_FDCWD, path, &folder))
        return HIDDEN(opendir)(path);

    int descriptor = file_open(&folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *directory = descriptor < 0 ? NULL : fdopendir(descriptor);

    if (descriptor >= 0 && !directory)
        close(descriptor);
    return directory;
}

EXPORT struct dirent *readdir(DIR *directory)
{
    struct stream *stream = ours(directory);

    if (!stream)
        return HIDDEN(readdir)(directory);
    if (stream->position == stream->folder.bytes)
        return NULL;

    const char *name = stream->folder.text + stream->position;
    size_t length = strcspn(name, "/\n");

    stream->position += strcspn(name, "\n") + 1;
    stream->entry = (struct dirent){
        .d_ino = stream->position,
        .d_reclen = sizeof stream->entry,
        .d_type = name[length] == '/' ? DT_DIR : DT_UNKNOWN,
    };
    memcpy(stream->entry.d_name, name, length);
    return &stream->entry;
}
ALIAS(readdir64, readdir);

EXPORT void rewinddir(DIR *directory)
{
    struct stream *stream = ours(directory);

    if (stream)
        stream->position = 0;
    else
        HIDDEN(rewinddir)(directory);
}

EXPORT int dirfd(DIR *directory)
{
    struct stream *stream = ours(directory);

    return stream ? stream->descriptor : HIDDEN(dirfd)(directory);
}

EXPORT int closedir(DIR *directory)
{
    struct stream *stream = ours(directory);

    if (!stream)
        return HIDDEN(closedir)(directory);
    close(stream->descriptor);
    free(stream);
    return 0;
}

typedef int filter_fn(const struct dirent *);
typedef int order_fn(const struct dirent **, const struct dirent **);

static int compare_entries(const void *a, const void *b, void *order)
{
    return (*(order_fn **)order)((const struct dirent **)a, (const struct dirent **)b);
}

/* Returns how many entries it copied, or -1. */
static int copy_entries(DIR *directory, filter_fn *filter, struct dirent **list)
{
    int count = 0;

    for (const struct dirent *entry; (entry = readdir(directory));) {
        if (filter && !filter(entry))
            continue;
        if (!(list[count] = malloc(sizeof *entry))) {
            while (count > 0)
                free(list[--count]);
            return -1;
        }
        *list[count++] = *entry;
    }
    return count;
}

EXPORT int scandir(const char *path, struct dirent ***entries, filter_fn *filter, order_fn *order)
{
    struct file folder;

    if (!file_find(AT_FDCWD, path, &folder))
        return HIDDEN(scandir)(path, entries, filter, order);

    DIR *directory = opendir(path);

    if (!directory)
        return -1;

    /* An entry takes at least two bytes of the listing. */
    struct dirent **list = calloc(folder.bytes / 2 + 1, sizeof(struct dirent *));
    int count = list ? copy_entries(directory, filter, list) : -1;

    closedir(directory);
    if (count < 0) {
        free(list);
        errno = ENOMEM;
        return -1;
    }
    if (order)
        qsort_r(list, (size_t)count, sizeof(struct dirent *), compare_entries, &order);
    *entries = list;
    return count;
}
ALIAS(scandir64, scandir);

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
