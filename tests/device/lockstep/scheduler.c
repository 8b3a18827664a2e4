/* Each lane is a coroutine. A step of a wave moves all its lanes that can move by one primitive. */
#include "machine.h"

#include "support/random.h"

#include <err.h>
#include <sanitizer/asan_interface.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum {
    STACK_BYTES = 128 << 10,
    /* In steps. A pause in which nothing changes must outlast any sleep to mean anything. */
    MAX_SLEEP = 400,
    IDLE_STEPS = 2 * MAX_SLEEP,
    DEADLOCK_STEPS = 4 * IDLE_STEPS,
    IDLE_SLEEP_US = 50,
};

#define BIT(lane) ((anvil_lanes_t)1 << (lane))

_Thread_local struct machine *machine;

/* swapcontext would make a system call at each switch, and sanitizers take longjmp for an exit. */
#define UNSEEN __attribute__((noinline, no_sanitize("address", "thread", "undefined")))

UNSEEN static void jump(struct place *to)
{
    __builtin_longjmp(to->words, 1);
}

UNSEEN static void switch_to(struct place *to, struct place *from)
{
    if (!__builtin_setjmp(from->words))
        jump(to);
}

UNSEEN static void enter(const ucontext_t *context)
{
    if (!__builtin_setjmp(machine->scheduler.words))
        setcontext(context);
}

void lane_stop(enum next next, const void *site)
{
    struct lane *lane = machine->lane;

    lane->next = next;
    lane->site = site;
    switch_to(&machine->scheduler, &lane->place);
}

static void lane_main(void)
{
    lane_stop(NEXT_EFFECT, NULL);
    machine->launch->kernel(machine->launch->arguments);
    lane_stop(NEXT_NOTHING, NULL);
}

static anvil_lanes_t lanes_before(const struct wave *wave, enum next next)
{
    anvil_lanes_t lanes = 0;

    for (unsigned i = 0; i < WAVE_LANES; i++)
        lanes |= wave->lanes[i].next == next ? BIT(i) : 0;
    return lanes;
}

static void settle_vote(struct wave *wave, anvil_lanes_t partners, anvil_lanes_t from)
{
    uint64_t outcome = 0;

    for (unsigned i = 0; i < WAVE_LANES; i++) {
        const struct lane *lane = &wave->lanes[i];

        if (!(partners & BIT(i)))
            continue;
        if (lane->next != NEXT_VOTE || lane->partners != partners)
            return;
        outcome |= lane->value ? BIT(i) : 0;
    }
    if (from)
        outcome = wave->lanes[__builtin_ctzll(from)].value;
    for (unsigned i = 0; i < WAVE_LANES; i++) {
        if (partners & BIT(i)) {
            wave->lanes[i].value = outcome;
            wave->lanes[i].next = NEXT_EFFECT;
        }
    }
}

/* The lanes at one call go on together, once no lane that is not waiting could still join them. */
static void settle_cohort(struct wave *wave)
{
    anvil_lanes_t arrived = lanes_before(wave, NEXT_ACTIVE_LANES), cohort = 0;

    for (unsigned i = 0; i < WAVE_LANES; i++)
        if (wave->lanes[i].next <= NEXT_EFFECT && !wave->lanes[i].waiting)
            return;
    for (unsigned i = 0; i < WAVE_LANES; i++)
        if (arrived & BIT(i) && wave->lanes[i].site == wave->lanes[__builtin_ctzll(arrived)].site)
            cohort |= BIT(i);
    for (unsigned i = 0; i < WAVE_LANES; i++) {
        if (cohort & BIT(i)) {
            wave->lanes[i].cohort = cohort;
            wave->lanes[i].next = NEXT_EFFECT;
        }
    }
}

static void settle_barrier(unsigned block)
{
    struct wave *const end = machine->waves + machine->wave_count;

    for (struct wave *wave = machine->waves; wave < end; wave++)
        if (wave->block == block &&
            ~(lanes_before(wave, NEXT_BARRIER) | lanes_before(wave, NEXT_NOTHING)))
            return;
    for (struct wave *wave = machine->waves; wave < end; wave++)
        for (unsigned i = 0; i < WAVE_LANES; i++)
            if (wave->block == block && wave->lanes[i].next == NEXT_BARRIER)
                wave->lanes[i].next = NEXT_EFFECT;
}

/* Of the lanes that made one test together, those that go on to pause hold up the others. */
static void note_loops(struct wave *wave, const void *const tested_at[WAVE_LANES])
{
    for (unsigned i = 0; i < WAVE_LANES; i++) {
        struct lane *lane = &wave->lanes[i];

        if (lane->next > NEXT_PAUSE) {
            lane->waiting = false;
            lane->holds_up = 0;
        }
        if (lane->next != NEXT_PAUSE)
            continue;
        lane->waiting = true;
        for (unsigned j = 0; j < WAVE_LANES && tested_at[i]; j++)
            if (tested_at[j] == tested_at[i] && wave->lanes[j].next != NEXT_PAUSE &&
                wave->lanes[j].cohort == lane->cohort)
                lane->holds_up |= BIT(j);
    }
}

static void step(struct wave *wave)
{
    const void *tested_at[WAVE_LANES] = {0};
    anvil_lanes_t held = 0;

    for (unsigned i = 0; i < WAVE_LANES; i++) {
        const struct lane *lane = &wave->lanes[i];

        held |= lane->holds_up;
        if (lane->next == NEXT_VOTE && (unsigned)__builtin_ctzll(lane->partners) == i)
            settle_vote(wave, lane->partners, lane->from);
    }
    settle_cohort(wave);
    if (lanes_before(wave, NEXT_BARRIER))
        settle_barrier(wave->block);

    machine->wave = wave;
    for (unsigned i = 0; i < WAVE_LANES && machine->stalled != wave; i++) {
        struct lane *lane = machine->lane = &wave->lanes[i];

        if (lane->next > NEXT_EFFECT || held & BIT(i))
            continue;
        if (lane->next == NEXT_LOAD)
            tested_at[i] = lane->site;
        if (lane->next == NEXT_EFFECT)
            machine->last_effect = machine->steps;
        switch_to(&lane->place, &machine->scheduler);
    }
    note_loops(wave, tested_at);
    wave->done = !~lanes_before(wave, NEXT_NOTHING) && !wave->store_count;
}

static bool one_in(uint64_t odds)
{
    return random_below(&machine->random, odds) == 0;
}

static enum lockstep_result schedule(void)
{
    for (unsigned left = machine->wave_count; left && !machine->stopped; machine->steps++) {
        struct wave *wave = &machine->waves[random_below(&machine->random, machine->wave_count)];
        uint64_t idle = machine->steps - machine->last_effect;

        if (idle > DEADLOCK_STEPS && machine->steps - machine->last_outlook > DEADLOCK_STEPS)
            return LOCKSTEP_DEADLOCK;
        if (idle > IDLE_STEPS)
            machine->stalled = NULL;
        if (idle > IDLE_STEPS && idle % machine->wave_count == 0)
            usleep(IDLE_SLEEP_US); /* the engines need a processor too */
        if (wave->done || wave == machine->stalled || wave->asleep_until > machine->steps)
            continue;

        if (wave->store_count && one_in(4))
            wave_land_store(wave, (unsigned)random_below(&machine->random, wave->store_count));
        step(wave);
        left -= wave->done;
        if (one_in(32))
            wave->asleep_until = machine->steps + random_below(&machine->random, MAX_SLEEP);
    }
    return machine->stopped ? LOCKSTEP_STOPPED : LOCKSTEP_DONE;
}

static void lane_init(struct lane *lane, char *stack)
{
    ucontext_t context;

    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    context.uc_link = NULL;
    makecontext(&context, lane_main, 0);
    machine->lane = lane;
    enter(&context);
}

enum lockstep_result lockstep_run(const struct lockstep_launch *launch)
{
    const unsigned block_waves = (unsigned)anvil_pieces(launch->block_threads, WAVE_LANES);
    struct machine state = {
        .launch = launch, .wave_count = launch->blocks * block_waves, .random = launch->seed};

    if (!state.wave_count)
        errx(EXIT_FAILURE, "a launch needs at least one thread");

    const size_t all_stacks = (size_t)state.wave_count * WAVE_LANES * STACK_BYTES;
    char *stacks = mmap(NULL, all_stacks, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);

    state.waves = calloc(state.wave_count, sizeof *state.waves);
    if (stacks == MAP_FAILED || !state.waves)
        err(EXIT_FAILURE, "no memory for %u waves", state.wave_count);
    machine = &state;
    for (size_t w = 0; w < state.wave_count; w++) {
        struct wave *wave = &state.waves[w];

        wave->block = (unsigned)(w / block_waves);
        wave->first_thread = (unsigned)(w % block_waves * WAVE_LANES);
        for (unsigned i = 0; i < WAVE_LANES; i++) {
            if (wave->first_thread + i < launch->block_threads)
                lane_init(&wave->lanes[i], stacks + (w * WAVE_LANES + i) * STACK_BYTES);
            else
                wave->lanes[i].next = NEXT_NOTHING;
        }
    }

    enum lockstep_result result = schedule();
    machine = NULL;
    ASAN_UNPOISON_MEMORY_REGION(stacks, all_stacks); /* the lanes never left their frames */
    munmap(stacks, all_stacks);
    free(state.waves);
    return result;
}

static void run_dispatch(const struct anvil_sim_dispatch *dispatch)
{
    const struct lockstep_launch launch = {
        .kernel = (void (*)(const void *))dispatch->user,
        .arguments = dispatch->kernarg,
        .blocks = dispatch->grid[0],
        .block_threads = dispatch->block[0],
        .seed = anvil_sim_adversary() + dispatch->gpu,
        .gpu = dispatch->gpu,
    };

    if (lockstep_run(&launch) != LOCKSTEP_DONE)
        errx(EXIT_FAILURE, "a kernel has deadlocked");
}

void lockstep_stand_in(const char *name, void (*kernel)(const void *arguments))
{
    if (anvil_sim_present() && anvil_sim_register_kernel(name, run_dispatch, (void *)kernel))
        errx(EXIT_FAILURE, "no memory for a stand-in for %s", name);
}
