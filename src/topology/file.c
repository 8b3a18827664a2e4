#include "topology/file.h"

#include "base/error.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS          " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

int format_path(char path[static PATH_MAX], const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    return length < PATH_MAX ? 0 : fail(ENAMETOOLONG, "the path %.200s... is too long", path);
}

static int fail_to_read(const char *path)
{
    int cause = errno ? errno : EIO;

    return fail(cause, "%s: %s", path, strerror(cause));
}

int read_small_file(struct small_file *file)
{
    FILE *stream = fopen(file->path, "re");
    if (!stream)
        return fail_to_read(file->path);

    setvbuf(stream, NULL, _IONBF, 0);
    size_t length = fread(file->text, 1, sizeof file->text, stream);
    int rc = ferror(stream) ? fail_to_read(file->path) : 0;
    fclose(stream);
    if (rc)
        return rc;
    if (length > MAX_SMALL_FILE_BYTES)
        return fail(EFBIG, "%s: larger than the limit of %d bytes", file->path,
                    MAX_SMALL_FILE_BYTES);
    file->text[length] = '\0';
    return 0;
}

bool parse_number(const char *text, size_t length, uint64_t limit, uint64_t *value)
{
    const char *end = text + length;
    const char *digits = text + strspn(text, BLANKS);
    if (digits >= end || !isdigit((unsigned char)*digits))
        return false;

    char *rest;
    errno = 0;
    uint64_t number = strtoull(digits, &rest, tolower((unsigned char)digits[1]) == 'x' ? 16 : 10);
    if (errno || number > limit || rest + strspn(rest, BLANKS) < end)
        return false;
    *value = number;
    return true;
}

static const char *text_of(const struct small_file *file)
{
    size_t mark = strlen(BYTE_ORDER_MARK);

    return file->text + (strncmp(file->text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0);
}

int parse_properties(const struct small_file *file, const struct property *properties, size_t count)
{
    uint64_t seen = 0;
    unsigned line = 1;

    for (const char *at = text_of(file); *at; line++) {
        const char *end = strchrnul(at, '\n');
        const char *name = at + strspn(at, " \t");
        size_t length = strcspn(name, BLANKS);

        for (size_t i = 0; i < count; i++) {
            const struct property *property = &properties[i];

            if (strncmp(property->name, name, length) != 0 || property->name[length])
                continue;
            if (!parse_number(name + length, strcspn(name + length, "#\n"), property->limit,
                              property->value))
                return fail(EINVAL, "%s:%u: %s must be a number from 0 to %" PRIu64, file->path,
                            line, property->name, property->limit);
            seen |= UINT64_C(1) << i;
        }
        at = *end ? end + 1 : end;
    }
    for (size_t i = 0; i < count; i++)
        if (properties[i].required && !(seen >> i & 1))
            return fail(EINVAL, "%s:%u: the file ends without %s", file->path, line,
                        properties[i].name);
    return 0;
}

int parse_lone_number(const struct small_file *file, uint64_t limit, uint64_t *value)
{
    const char *text = text_of(file);

    if (!parse_number(text, strlen(text), limit, value))
        return fail(EINVAL, "%s:1: expected one number from 0 to %" PRIu64, file->path, limit);
    return 0;
}

int compare_numbers(const void *left, const void *right)
{
    unsigned a = *(const unsigned *)left, b = *(const unsigned *)right;

    return (a > b) - (a < b);
}

static int collect_numbered(DIR *stream, const char *folder, struct numbers *numbers)
{
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno ? fail_to_read(folder) : 0;

        const char *name = entry->d_name;
        uint64_t number;
        if ((name[0] == '0' && name[1]) || !parse_number(name, strlen(name), INT_MAX, &number))
            continue;
        if (numbers->count == MAX_NUMBERED_ENTRIES)
            return fail(EFBIG, "%s: more than the limit of %d entries", folder,
                        MAX_NUMBERED_ENTRIES);
        numbers->values[numbers->count++] = (unsigned)number;
    }
}

int list_numbered(const char *folder, struct numbers *numbers)
{
    *numbers = (struct numbers){0};

    DIR *stream = opendir(folder);
    if (!stream)
        return fail_to_read(folder);

    numbers->values = malloc(MAX_NUMBERED_ENTRIES * sizeof *numbers->values);
    int rc = numbers->values ? collect_numbered(stream, folder, numbers)
                             : fail_no_memory("a folder's entries");
    closedir(stream);
    if (rc) {
        free(numbers->values);
        *numbers = (struct numbers){0};
        return rc;
    }
    qsort(numbers->values, numbers->count, sizeof *numbers->values, compare_numbers);
    return 0;
}
