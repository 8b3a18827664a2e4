#include "frame/trace.h"

#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>
#include <x86intrin.h>

#define TRAP_FLAG 0x100ULL

static volatile struct trace counted;
static volatile uint64_t most_instructions;
static volatile uintptr_t previous;

static bool is_allocator(uintptr_t code)
{
    return code == (uintptr_t)malloc || code == (uintptr_t)calloc || code == (uintptr_t)realloc ||
           code == (uintptr_t)aligned_alloc || code == (uintptr_t)posix_memalign;
}

static bool is_system_call(const unsigned char *code)
{
    return code[0] == 0x0f && code[1] == 0x05;
}

/* Sees each instruction before it runs, but for the one that follows a system call. */
static void on_step(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t next = (uintptr_t)registers[REG_RIP];

    (void)signal;
    (void)info;
    if (next == previous)
        return;
    previous = next;

    bool system_call = is_system_call((const unsigned char *)next);
    counted.instructions += 1 + system_call;
    counted.system_calls += system_call;
    counted.allocations += is_allocator(next);
    if (counted.instructions > most_instructions)
        registers[REG_EFL] &= ~(greg_t)TRAP_FLAG;
}

__attribute__((noinline)) static struct trace step_through(void (*volatile work)(void *),
                                                           void *state)
{
    counted = (struct trace){0};
    previous = 0;
    __writeeflags(__readeflags() | TRAP_FLAG);
    work(state);
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    return counted;
}

static void do_nothing(void *state)
{
    (void)state;
}

bool trace_call(void (*work)(void *), void *state, uint64_t limit, struct trace *trace)
{
    struct sigaction stepping = {.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, before;

    sigaction(SIGTRAP, &stepping, &before);
    most_instructions = UINT64_MAX;
    uint64_t overhead = step_through(do_nothing, NULL).instructions;
    most_instructions = overhead + limit;
    *trace = step_through(work, state);
    sigaction(SIGTRAP, &before, NULL);

    trace->instructions -= overhead;
    return trace->instructions <= limit;
}

#else

bool trace_call(void (*work)(void *), void *state, uint64_t limit, struct trace *trace)
{
    (void)limit;
    work(state);
    *trace = (struct trace){0};
    return false;
}

#endif
