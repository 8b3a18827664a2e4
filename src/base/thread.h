#ifndef ANVIL_BASE_THREAD_H
#define ANVIL_BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>
#include <signal.h>

/* The thread takes none of the program's signals, but for its own faults. */
static inline int start_thread(pthread_t *thread, void *(*run)(void *), void *argument,
                               const char *doing)
{
    sigset_t blocked, before;

    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return fail(EAGAIN, "could not start a thread to %s: raise the limit on threads", doing);
    return 0;
}

#endif
