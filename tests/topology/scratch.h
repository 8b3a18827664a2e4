/* A folder of files that lasts as long as the process. */
#ifndef ANVIL_TESTS_TOPOLOGY_SCRATCH_H
#define ANVIL_TESTS_TOPOLOGY_SCRATCH_H

#include <stddef.h>

/* Valid until the next call of any of these. The folders on the way are created. */
const char *scratch_path(const char *name);

/* Returns scratch_path(name). */
const char *scratch_write(const char *name, const void *data, size_t bytes);

void scratch_remove(void);

#endif
