/* The sentence behind anvil_last_error(). */
#ifndef ANVIL_BASE_ERROR_H
#define ANVIL_BASE_ERROR_H

#include <errno.h>

enum {
    ERROR_TEXT_BYTES = 512
};

/* The arguments may include anvil_last_error(), to put a cause in its context. */
__attribute__((cold, format(printf, 1, 2))) void anvil_set_error(const char *format, ...);

/* Records what failed and what to do, and yields the negative errno to return. */
#define fail(code, ...) (anvil_set_error(__VA_ARGS__), -(code))

#define fail_no_memory(what) fail(ENOMEM, "out of host memory for %s", what)

#endif
