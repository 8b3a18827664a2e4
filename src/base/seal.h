/* Guards the bytes that users carry between processes: against accidents, not against forgery. */
#ifndef ANVIL_BASE_SEAL_H
#define ANVIL_BASE_SEAL_H

#include "base/error.h"
#include "base/hash.h"

#include <string.h>

/* The first member of a sealed body, which is whole words with no padding. */
struct seal {
    uint32_t magic, version;
    uint64_t checksum;
};

struct sealed_kind {
    uint32_t magic, version;
    size_t body_bytes, public_bytes;
    const char *noun, *maker;
};

static inline uint64_t seal_checksum(const struct sealed_kind *kind, const unsigned char *bytes)
{
    uint64_t sum = kind->magic, word;

    for (size_t at = sizeof(struct seal); at < kind->body_bytes; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        sum = scramble(sum ^ word);
    }
    return sum;
}

static inline void seal_write(const struct sealed_kind *kind, const void *body,
                              unsigned char *bytes)
{
    const struct seal seal = {kind->magic, kind->version, seal_checksum(kind, body)};

    memcpy(bytes, body, kind->body_bytes);
    memcpy(bytes, &seal, sizeof seal);
    memset(bytes + kind->body_bytes, 0, kind->public_bytes - kind->body_bytes);
}

static inline int seal_damaged(const struct sealed_kind *kind)
{
    return fail(EBADMSG, "the %s is damaged: send all %zu of its bytes", kind->noun,
                kind->public_bytes);
}

/* -EBADMSG unless the bytes are of this kind and version, and whole. */
static inline int seal_read(const struct sealed_kind *kind, const unsigned char *bytes, void *body)
{
    const struct seal *seal = memcpy(body, bytes, kind->body_bytes);

    if (seal->magic != kind->magic)
        return fail(EBADMSG, "these bytes are no %s from %s", kind->noun, kind->maker);
    if (seal->version != kind->version)
        return fail(EBADMSG,
                    "the %s is of version %u, and this release of anvil reads version %u: use one "
                    "release on all ranks",
                    kind->noun, seal->version, kind->version);
    return seal->checksum == seal_checksum(kind, body) ? 0 : seal_damaged(kind);
}

#endif
