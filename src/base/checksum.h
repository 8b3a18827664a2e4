/* FNV-1a: against accidents to bytes that users carry about, not against forgery. */
#ifndef ANVIL_BASE_CHECKSUM_H
#define ANVIL_BASE_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t checksum_of(const void *bytes, size_t count)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);

    for (size_t i = 0; i < count; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

#endif
