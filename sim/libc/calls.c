/* The libc calls through which programs reach the driver's files. All others pass straight on. */
#undef _FORTIFY_SOURCE

#include "driver/driver.h"
#include "libc/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's names are reserved. */

static mode_t mode_argument(int flags, va_list arguments)
{
    return (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
}

EXPORT int open(const char *path, int flags, ...)
{
    struct file file;
    va_list arguments;

    va_start(arguments, flags);

    mode_t mode = mode_argument(flags, arguments);

    va_end(arguments);
    return file_find(AT_FDCWD, path, &file) ? file_open(&file, flags)
                                            : HIDDEN(open)(path, flags, mode);
}
ALIAS(open64, open);
ALIAS(__open_2, open);
ALIAS(__open64_2, open);

EXPORT int openat(int folder, const char *path, int flags, ...)
{
    struct file file;
    va_list arguments;

    va_start(arguments, flags);

    mode_t mode = mode_argument(flags, arguments);

    va_end(arguments);
    return file_find(folder, path, &file) ? file_open(&file, flags)
                                          : HIDDEN(openat)(folder, path, flags, mode);
}
ALIAS(openat64, openat);
ALIAS(__openat_2, openat);
ALIAS(__openat64_2, openat);

EXPORT FILE *fopen(const char *path, const char *mode)
{
    struct file file;

    if (!file_find(AT_FDCWD, path, &file))
        return HIDDEN(fopen)(path, mode);

    int descriptor = file_open(&file, O_CLOEXEC | (strpbrk(mode, "wa+") ? O_RDWR : O_RDONLY));
    FILE *stream = descriptor < 0 ? NULL : fdopen(descriptor, mode);

    if (descriptor >= 0 && !stream)
        close(descriptor);
    return stream;
}
ALIAS(fopen64, fopen);

EXPORT int faccessat(int folder, const char *path, int mode, int flags)
{
    struct file file;

    return file_find(folder, path, &file) ? file_access(&file, mode)
                                          : HIDDEN(faccessat)(folder, path, mode, flags);
}

EXPORT int access(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, 0);
}

EXPORT int euidaccess(const char *path, int mode)
{
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS);
}
ALIAS(eaccess, euidaccess);

EXPORT int fstatat(int folder, const char *path, struct stat *status, int flags)
{
    struct file file;

    if (file_find(folder, path, &file))
        return file_status(&file, status);
    if (HIDDEN(fstatat)(folder, path, status, flags) != 0)
        return -1;
    descriptor_disguise(status);
    return 0;
}
ALIAS(fstatat64, fstatat);

EXPORT int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, 0);
}
ALIAS(stat64, stat);

EXPORT int lstat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(lstat64, lstat);

EXPORT int fstat(int descriptor, struct stat *status)
{
    return fstatat(descriptor == AT_FDCWD ? -1 : descriptor, "", status, AT_EMPTY_PATH);
}
ALIAS(fstat64, fstat);

/* Libraries built on a glibc before 2.33 call these, with the version of the struct first. */
#define OLD_STAT(call, type)                                                                       \
    EXPORT int old_##call(int version, type file, struct stat *status) __asm__(OLD_NAME_##call);   \
    int old_##call(int version, type file, struct stat *status)                                    \
    {                                                                                              \
        (void)version;                                                                             \
        return call(file, status);                                                                 \
    }
#define OLD_NAME_stat  "__xstat"
#define OLD_NAME_fstat "__fxstat"

OLD_STAT(stat, const char *)
OLD_STAT(fstat, int)
ALIAS(__xstat64, __xstat);
ALIAS(__fxstat64, __fxstat);

EXPORT int statx(int folder, const char *path, int flags, unsigned mask, struct statx *extended)
{
    struct file file;
    struct stat status;

    if (!file_find(folder, path, &file))
        return HIDDEN(statx)(folder, path, flags, mask, extended);
    if (file_status(&file, &status) != 0)
        return -1;
    *extended = (struct statx){
        .stx_mask = STATX_BASIC_STATS,
        .stx_blksize = PAGE_BYTES,
        .stx_nlink = 1,
        .stx_mode = (uint16_t)status.st_mode,
        .stx_ino = status.st_ino,
        .stx_size = (uint64_t)status.st_size,
        .stx_rdev_major = major(status.st_rdev),
        .stx_rdev_minor = minor(status.st_rdev),
    };
    return 0;
}

static bool is_device(const struct descriptor *descriptor)
{
    return descriptor->kind == FILE_KFD || descriptor->kind == FILE_RENDER;
}

EXPORT int ioctl(int number, unsigned long request, ...)
{
    struct descriptor descriptor = descriptor_identify(number);
    va_list arguments;

    va_start(arguments, request);

    void *argument = va_arg(arguments, void *);

    va_end(arguments);
    if (!is_device(&descriptor))
        return HIDDEN(ioctl)(number, request, argument);

    int rc = descriptor.kind == FILE_KFD
                 ? driver_ioctl((int)descriptor.value, (uint32_t)request, argument)
                 : render_ioctl(descriptor.value, (uint32_t)request, argument);

    if (rc == 0)
        return 0;
    errno = -rc;
    return -1;
}

EXPORT void *mmap(void *address, size_t bytes, int protection, int flags, int number, off_t offset)
{
    struct descriptor descriptor = descriptor_identify(flags & MAP_ANONYMOUS ? -1 : number);

    if (!is_device(&descriptor))
        return HIDDEN(mmap)(address, bytes, protection, flags, number, offset);

    struct mapping mapping = {address, bytes, protection, flags, (uint64_t)offset};
    int rc = driver_mmap(descriptor.kind == FILE_KFD, &mapping);

    if (rc == 0)
        return mapping.address;
    errno = -rc;
    return MAP_FAILED;
}
ALIAS(mmap64, mmap);

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/*
 * AddressSanitizer wants to be loaded first, lest its malloc be hidden. Nothing here hides that,
 * and each call above is handed on to the sanitizer's own.
 */
EXPORT const char *sanitizer_options(void) __asm__("__asan_default_options");

const char *sanitizer_options(void)
{
    return ASAN_ANY_ORDER;
}
