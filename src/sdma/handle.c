#include "sdma/handle.h"

#include "base/checksum.h"
#include "sdma/context.h"

#include <stdio.h>
#include <string.h>
#include <sys/random.h>

enum {
    HANDLE_MAGIC = 0x4c564e41, /* "ANVL" */
    HANDLE_VERSION = 1,
};

_Static_assert(sizeof(struct handle_body) == sizeof(struct anvil_handle), "every byte is checked");

int handle_random(void *bytes, size_t count)
{
    if (getentropy(bytes, count))
        return fail(EIO, "the kernel gave no random bytes: %s", strerror(errno));
    return 0;
}

static int read_origin(struct origin *origin)
{
    static const char path[] = "/proc/sys/kernel/random/boot_id";
    FILE *file = fopen(path, "re");
    bool read = file && fgets(origin->boot_id, sizeof origin->boot_id, file);

    if (file)
        fclose(file);
    if (!read)
        return fail(EIO, "could not read %s, which tells nodes apart: mount /proc", path);
    return handle_random(&origin->process, sizeof origin->process);
}

int handle_origin(struct origin *origin)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static struct origin ours;
    static unsigned generation;
    int rc = 0;

    pthread_mutex_lock(&mutex);
    if ((!ours.process || generation != fork_generation) && !(rc = read_origin(&ours)))
        generation = fork_generation;
    *origin = ours;
    pthread_mutex_unlock(&mutex);
    return rc;
}

static uint64_t checksum(const struct handle_body *body)
{
    return checksum_of(body, offsetof(struct handle_body, checksum));
}

void handle_seal(struct handle_body body, struct anvil_handle *handle)
{
    body.magic = HANDLE_MAGIC;
    body.version = HANDLE_VERSION;
    body.checksum = checksum(&body);
    memcpy(handle, &body, sizeof body);
}

int handle_open(const struct anvil_handle *handle, struct handle_body *body)
{
    if (!handle)
        return fail(EINVAL, "the handle is NULL");
    memcpy(body, handle, sizeof *body);
    if (body->magic != HANDLE_MAGIC)
        return fail(EBADMSG, "these bytes are not a handle from anvil_export");
    if (body->version != HANDLE_VERSION)
        return fail(EBADMSG,
                    "the handle is of version %u, and this libanvil reads version %d: use one "
                    "release on all ranks",
                    body->version, HANDLE_VERSION);
    if (body->checksum != checksum(body))
        return fail(EBADMSG, "the handle is damaged: send all %zu of its bytes", sizeof *handle);
    return 0;
}
