#include "topology/archive.h"

#include "base/error.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* POSIX's. GNU's has other things in place of the prefix, and a blank at the end of its magic. */
struct tar_header {
    char name[100], mode_and_owner[24], size[12], time_and_checksum[20];
    char type, link[100], magic[6], version_owner_and_device[82], prefix[155], padding[12];
};

enum {
    BLOCK_BYTES = 512,
    TYPE_FILE = '0',
    TYPE_FOLDER = '5',
    TYPE_GNU_NAME = 'L', /* these two hold the name of the next member */
    TYPE_PAX_RECORDS = 'x',
};

_Static_assert(sizeof(struct tar_header) == BLOCK_BYTES, "a header is one block");

bool is_tar(const char *data, size_t bytes)
{
    return bytes >= BLOCK_BYTES &&
           memcmp(data + offsetof(struct tar_header, magic), "ustar", 5) == 0;
}

static size_t size_of(const struct tar_header *header)
{
    char digits[sizeof header->size + 1] = "";

    return strtoull(memcpy(digits, header->size, sizeof header->size), NULL, 8);
}

static void set_name(char name[static PATH_MAX], const char *text, size_t length)
{
    snprintf(name, PATH_MAX, "%.*s", (int)length, text);
}

/* Each record is a line "LENGTH KEY=VALUE". */
static void read_pax_name(const char *records, size_t bytes, char name[static PATH_MAX])
{
    static const char key[] = " path=";
    const char *found = memmem(records, bytes, key, strlen(key));
    const char *end = found ? memchr(found, '\n', (size_t)(records + bytes - found)) : NULL;

    if (end)
        set_name(name, found + strlen(key), (size_t)(end - found) - strlen(key));
}

/* `name` is empty unless an earlier header gave it. */
static int add_member(struct archive *archive, struct arena *arena, const struct tar_header *header,
                      char name[static PATH_MAX])
{
    if (!*name)
        snprintf(name, PATH_MAX, "%.*s/%.*s", header->magic[5] ? 0 : (int)sizeof header->prefix,
                 header->prefix, (int)sizeof header->name, header->name);

    const char *start = name;
    while (*start == '/' || strncmp(start, "./", 2) == 0)
        start++;

    struct archive_member *member = &archive->members[archive->count++];
    member->name = arena_text(arena, start, strlen(start));
    member->data = (const char *)(header + 1);
    member->bytes = size_of(header);
    return member->name ? 0 : -ENOMEM;
}

static int compare_members(const void *left, const void *right)
{
    return strcmp(((const struct archive_member *)left)->name,
                  ((const struct archive_member *)right)->name);
}

int index_archive(const char *path, const char *data, size_t bytes, struct arena *arena,
                  struct archive *archive)
{
    char name[PATH_MAX] = "";
    size_t at = 0;

    *archive = (struct archive){.path = path};
    if (!(archive->members = arena_array(arena, bytes / BLOCK_BYTES, sizeof *archive->members)))
        return -ENOMEM;
    while (at < bytes && is_tar(data + at, bytes - at)) {
        const struct tar_header *header = (const struct tar_header *)(data + at);
        const char *contents = data + at + BLOCK_BYTES;
        size_t size = size_of(header);

        if (size > bytes - at - BLOCK_BYTES)
            break;
        at += BLOCK_BYTES + (size + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
        if (header->type == TYPE_GNU_NAME) {
            set_name(name, contents, size);
        } else if (header->type == TYPE_PAX_RECORDS) {
            read_pax_name(contents, size, name);
        } else {
            if ((header->type == TYPE_FILE || header->type == TYPE_FOLDER) &&
                add_member(archive, arena, header, name))
                return -ENOMEM;
            *name = '\0';
        }
    }

    /* Without its block of zeros, half an archive would pass for a smaller machine. */
    if (at + BLOCK_BYTES > bytes || memcmp(data + at, &(struct tar_header){0}, BLOCK_BYTES) != 0)
        return fail(EINVAL, "%s: the archive is cut short or damaged at byte %zu", path, at);
    qsort(archive->members, archive->count, sizeof *archive->members, compare_members);
    return 0;
}

static const char *name_within(const struct archive *archive, const char *path)
{
    const char *name = path + strlen(archive->path);

    return name + (*name == '/');
}

const struct archive_member *archive_file(const struct archive *archive, const char *path)
{
    const struct archive_member key = {.name = name_within(archive, path)};

    return bsearch(&key, archive->members, archive->count, sizeof key, compare_members);
}

/* The members below a folder: those from `next` on whose names begin with `prefix`. */
struct listing {
    const struct archive_member *next, *end;
    char prefix[PATH_MAX + 1];
};

static void start_listing(const struct archive *archive, const char *path, struct listing *listing)
{
    const char *name = name_within(archive, path);
    size_t low = 0, high = archive->count;

    snprintf(listing->prefix, sizeof listing->prefix, "%s%s", name, *name ? "/" : "");
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(archive->members[middle].name, listing->prefix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    listing->next = archive->members + low;
    listing->end = archive->members + archive->count;
}

/* What follows the prefix in the next name, or NULL. */
static const char *next_below(struct listing *listing)
{
    size_t length = strlen(listing->prefix);

    if (listing->next == listing->end || strncmp(listing->next->name, listing->prefix, length) != 0)
        return NULL;
    return listing->next++->name + length;
}

bool archive_has_folder(const struct archive *archive, const char *path)
{
    struct listing listing;

    start_listing(archive, path, &listing);
    return next_below(&listing);
}

int archive_walk(const struct archive *archive, const char *path, visit_fn *visit, void *user)
{
    char entry[PATH_MAX] = "";
    struct listing listing;
    int rc = 0;

    start_listing(archive, path, &listing);
    for (const char *rest; !rc && (rest = next_below(&listing));) {
        size_t length = strcspn(rest, "/");

        if (length && (strncmp(entry, rest, length) != 0 || entry[length])) {
            set_name(entry, rest, length);
            rc = visit(entry, user);
        }
    }
    return rc;
}
