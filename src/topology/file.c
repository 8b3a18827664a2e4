#include "topology/file.h"

#include "base/error.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

__attribute__((format(printf, 2, 0))) static int vformat_path(char path[static PATH_MAX],
                                                              const char *format, va_list arguments)
{
    if (vsnprintf(path, PATH_MAX, format, arguments) >= PATH_MAX)
        return fail(ENAMETOOLONG, "the path %.200s... is too long", path);
    return 0;
}

int format_path(char path[static PATH_MAX], const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    int rc = vformat_path(path, format, arguments);
    va_end(arguments);
    return rc;
}

int fail_on_path(const char *path)
{
    int cause = errno ? errno : EIO;

    return fail(cause, "%s: %s", path, strerror(cause));
}

int read_small_file(struct small_file *file, const char *path_format, ...)
{
    va_list arguments;

    va_start(arguments, path_format);
    int rc = vformat_path(file->path, path_format, arguments);
    va_end(arguments);
    if (rc)
        return rc;

    /* One read gives all of such a file. A FIFO in its place must not hold us. */
    int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return fail_on_path(file->path);

    ssize_t length = read(fd, file->text, sizeof file->text);
    rc = length < 0 ? fail_on_path(file->path) : 0;
    close(fd);
    if (length < 0)
        return rc;
    if (length > MAX_SMALL_FILE_BYTES)
        return fail(EFBIG, "%s: larger than the limit of %d bytes", file->path,
                    MAX_SMALL_FILE_BYTES);
    file->text[length] = '\0';
    if (strlen(file->text) < (size_t)length)
        return fail(EINVAL, "%s:1: not plain text; save it as ASCII or UTF-8", file->path);
    return 0;
}

bool scan_hex(const char **text, uint64_t limit, const char *follower, uint64_t *value)
{
    char *rest;

    if (!isxdigit((unsigned char)**text))
        return false;
    *value = strtoull(*text, &rest, 16);
    if (*value > limit || strncmp(rest, follower, strlen(follower)) != 0)
        return false;
    *text = rest + strlen(follower);
    return true;
}

/* Not strtod, which follows the program's locale. Some writers did, and left a comma. */
bool scan_decimal(const char **text, double limit, double *value)
{
    const char *at = *text + strspn(*text, BLANKS);
    double number = 0, unit = 1;

    if (!isdigit((unsigned char)*at))
        return false;
    for (; isdigit((unsigned char)*at); at++)
        number = number * 10 + (*at - '0');
    if (*at == '.' || *at == ',')
        for (at++; isdigit((unsigned char)*at); at++) {
            unit /= 10;
            number += unit * (*at - '0');
        }
    if (number > limit)
        return false;
    *text = at;
    *value = number;
    return true;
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
        const char *end = at + strcspn(at, "\r\n");
        const char *name = at + strspn(at, " \t");
        size_t length = strcspn(name, BLANKS);

        for (size_t i = 0; i < count; i++) {
            const struct property *property = &properties[i];

            if (*name != *property->name || strncmp(property->name, name, length) != 0 ||
                property->name[length])
                continue;
            if (!parse_number(name + length, strcspn(name + length, "#\r\n"), property->limit,
                              property->value))
                return fail(EINVAL, "%s:%u: %s must be a number from 0 to %" PRIu64, file->path,
                            line, property->name, property->limit);
            seen |= UINT64_C(1) << i;
        }
        at = end + (*end == '\r');
        at += *at == '\n';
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
            return errno ? fail_on_path(folder) : 0;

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
        return fail_on_path(folder);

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

int find_number(const struct numbers *numbers, unsigned number)
{
    const unsigned *found = numbers->count ? bsearch(&number, numbers->values, numbers->count,
                                                     sizeof number, compare_numbers)
                                           : NULL;

    return found ? (int)(found - numbers->values) : -1;
}
