/* Makes one of the library's own calls to libc, HIP or ROCr fail, on whichever thread it comes. */
#ifndef ANVIL_TESTS_INJECT_H
#define ANVIL_TESTS_INJECT_H

#include <stdbool.h>

/* 1 is the next call; 0 disarms. */
void inject_failure(unsigned nth);
bool injection_pending(void);

#endif
