/*
 * Reads an archive into a pack. libarchive is loaded only then: it brings the system's libxml2 and
 * libstdc++, which must not come ahead of ROCm's in every program that links anvil.
 */
#include "base/error.h"
#include "topology/pack.h"

#include <archive.h>
#include <archive_entry.h>

#include <dlfcn.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_UNPACKED_BYTES = 256 << 20,
    BYTES_AN_ENTRY = 512, /* counted for each, as in a tar, which bounds their number */
    BLOCK_BYTES = 1 << 16,
};

struct libarchive {
    __typeof__(archive_read_new) *read_new;
    __typeof__(archive_read_support_filter_by_code) *read_support_filter_by_code;
    __typeof__(archive_read_support_format_by_code) *read_support_format_by_code;
    __typeof__(archive_read_open_filename) *read_open_filename;
    __typeof__(archive_read_next_header) *read_next_header;
    __typeof__(archive_read_data) *read_data;
    __typeof__(archive_read_free) *read_free;
    __typeof__(archive_error_string) *error_string;
    __typeof__(archive_entry_pathname) *entry_pathname;
    __typeof__(archive_entry_filetype) *entry_filetype;
    __typeof__(archive_entry_hardlink) *entry_hardlink;
};

struct unpacker {
    struct libarchive calls;
    struct archive *archive;
    const char *path;
    struct pack *pack;
    size_t capacity, unpacked_bytes;
    char *data; /* room for the largest file, and a byte more */
};

bool names_archive(const char *path)
{
    return fnmatch("*.@(tar|tgz|gz|bz2|xz|zst|zip)", path, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

#define BIND(call) (calls->call = dlsym(library, "archive_" #call))

static bool load_libarchive(struct libarchive *calls)
{
    void *library = dlopen("libarchive.so.13", RTLD_NOW);

    return library && BIND(read_new) && BIND(read_support_filter_by_code) &&
           BIND(read_support_format_by_code) && BIND(read_open_filename) &&
           BIND(read_next_header) && BIND(read_data) && BIND(read_free) && BIND(error_string) &&
           BIND(entry_pathname) && BIND(entry_filetype) && BIND(entry_hardlink);
}

static int fail_to_read(const struct unpacker *unpacker)
{
    const char *cause = unpacker->calls.error_string(unpacker->archive);

    return fail(EINVAL, "%s: the archive cannot be read: %s", unpacker->path,
                cause ? cause : "it is damaged");
}

/* Only these are named, as libarchive would start other programs for some of the rest. */
static int open_archive(struct unpacker *unpacker)
{
    static const int filters[] = {ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_BZIP2, ARCHIVE_FILTER_XZ,
                                  ARCHIVE_FILTER_ZSTD};
    static const int formats[] = {ARCHIVE_FORMAT_TAR, ARCHIVE_FORMAT_ZIP, ARCHIVE_FORMAT_RAW};

    if (!load_libarchive(&unpacker->calls))
        return fail(ELIBACC, "%s: unpack it, or install libarchive 3.5 or newer: %s",
                    unpacker->path, dlerror());
    if (!(unpacker->data = malloc(MAX_FILE_BYTES + 1)) ||
        !(unpacker->archive = unpacker->calls.read_new()))
        return fail_no_memory(unpacker->path);
    for (size_t i = 0; i < sizeof filters / sizeof *filters; i++)
        unpacker->calls.read_support_filter_by_code(unpacker->archive, filters[i]);
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        unpacker->calls.read_support_format_by_code(unpacker->archive, formats[i]);
    if (unpacker->calls.read_open_filename(unpacker->archive, unpacker->path, BLOCK_BYTES))
        return fail_to_read(unpacker);
    return 0;
}

/* Under the archive's own path, and without the steps that lead nowhere: `//` and `./`. */
static int place_name(const struct unpacker *unpacker, const char *name, bool is_folder,
                      char path[static PATH_MAX])
{
    int rc = format_path(path, "%s/%s%s", unpacker->path, name, is_folder ? "/" : "");
    if (rc)
        return rc;

    char *out = path + strlen(unpacker->path);
    for (const char *in = out; *in; in++)
        if (in[0] == '/' && in[1] == '.' && in[2] == '/')
            in++;
        else if (in[0] != '/' || in[1] != '/')
            *out++ = *in;
    *out = '\0';
    return 0;
}

static int read_data(struct unpacker *unpacker, const char *path, size_t *bytes)
{
    for (*bytes = 0; *bytes <= MAX_FILE_BYTES;) {
        la_ssize_t got = unpacker->calls.read_data(unpacker->archive, unpacker->data + *bytes,
                                                   MAX_FILE_BYTES + 1 - *bytes);
        if (got <= 0)
            return got ? fail_to_read(unpacker) : 0;
        *bytes += (size_t)got;
    }
    return fail_too_large(path);
}

static int add_file(struct unpacker *unpacker, const char *path, bool has_data, size_t bytes)
{
    struct pack *pack = unpacker->pack;

    if (pack->count == unpacker->capacity) {
        unpacker->capacity = 2 * unpacker->capacity + 64;
        struct packed_file *files = realloc(pack->files, unpacker->capacity * sizeof *files);
        if (!files)
            return fail_no_memory(path);
        pack->files = files;
    }

    struct packed_file file = {arena_text(&pack->arena, path, strlen(path)), .bytes = bytes,
                               .serial = pack->count};
    if (!file.path || (has_data && !(file.data = arena_text(&pack->arena, unpacker->data, bytes))))
        return -ENOMEM;
    pack->files[pack->count++] = file;
    return 0;
}

static int read_entry(struct unpacker *unpacker, struct archive_entry *entry)
{
    const char *name = unpacker->calls.entry_pathname(entry);
    const mode_t type = unpacker->calls.entry_filetype(entry);
    char path[PATH_MAX];
    size_t bytes;
    int rc;

    if (!name)
        return fail_to_read(unpacker);
    if ((rc = place_name(unpacker, name, type == AE_IFDIR, path)) ||
        (rc = read_data(unpacker, path, &bytes)))
        return rc;
    if ((unpacker->unpacked_bytes += BYTES_AN_ENTRY + strlen(path) + bytes) > MAX_UNPACKED_BYTES)
        return fail(EFBIG, "%s: it unpacks to more than the limit of %d MiB", unpacker->path,
                    MAX_UNPACKED_BYTES >> 20);
    return add_file(unpacker, path, type == AE_IFREG && !unpacker->calls.entry_hardlink(entry),
                    bytes);
}

int pack_read(const char *path, struct pack *pack)
{
    struct unpacker unpacker = {.path = path, .pack = pack};
    struct archive_entry *entry;
    int status;

    *pack = (struct pack){0};
    int rc = open_archive(&unpacker);
    while (!rc &&
           (status = unpacker.calls.read_next_header(unpacker.archive, &entry)) != ARCHIVE_EOF)
        rc = status == ARCHIVE_OK || status == ARCHIVE_WARN ? read_entry(&unpacker, entry)
                                                            : fail_to_read(&unpacker);
    if (unpacker.archive)
        unpacker.calls.read_free(unpacker.archive);
    free(unpacker.data);
    if (!rc && !pack->count)
        rc = fail(EINVAL, "%s: the archive is empty", path);
    if (!rc)
        pack_sort(pack);
    return rc;
}
