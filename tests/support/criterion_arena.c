#include <stdlib.h>

#ifdef __SANITIZE_THREAD__
/*
 * Criterion maps its shared arena at an address drawn from rand_r, and nearly always picks one
 * that ThreadSanitizer forbids. These values steer it into the application's range.
 */
int rand_r(unsigned *seed)
{
    return (int)(0x350000 + (++*seed & 0xfff));
}
#endif
