/*
 * SDMA queues through libhsakmt alone, with packets spelled as dwords. Nothing of the library is
 * used here, so that the simulator and the library can vouch for each other.
 */
#ifndef ANVIL_TESTS_SIM_BARE_H
#define ANVIL_TESTS_SIM_BARE_H

#include <anvil/sim.h>
#include <criterion/criterion.h>
#include <hsakmt/hsakmt.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/types.h>

#define KIB        ((size_t)1 << 10)
#define MIB        ((size_t)1 << 20)
#define RING_BYTES (16 * KIB)

/* Where a GPU's index is asked for. */
#define HOST (-1)

#define SPLIT(value) (uint32_t)(uint64_t)(value), (uint32_t)((uint64_t)(value) >> 32)

#define COPY(to, from, bytes) 0x1, (uint32_t)(bytes) - 1, 0, SPLIT(from), SPLIT(to)
#define FENCE(address, value) 0x5, SPLIT(address), (value)
#define ADD(address, addend)  0x5e00000a, SPLIT(address), SPLIT(addend), 0, 0, 0
#define TIMESTAMP(address)    0x20d, SPLIT(address)
#define POLL(function, address, value)                                                             \
    0x80000008 | (function) << 28, SPLIT(address), (value), UINT32_MAX, 0x0fff0004
#define POLL_AT_LEAST(address, value) POLL(5u, address, value)

/* Writes dwords to the ring, first padding to its end if they would cross it. */
#define PUT(queue, ...)                                                                            \
    bare_put(queue, (const uint32_t[]){__VA_ARGS__}, sizeof(const uint32_t[]){__VA_ARGS__})

/* Assertions that work in spawned processes too, which Criterion's do not. */
#define REQUIRE(condition) require(condition, #condition)
#define OK(call)           require((call) == 0, #call " == 0")

void require(bool holds, const char *text);

/* Fails unless a condition comes true within 20 s. */
#define AWAIT(condition)                                                                           \
    for (unsigned tries = 0; !(condition); tries++) {                                              \
        require(tries < 200000, #condition);                                                       \
        bare_nap(100);                                                                             \
    }

struct bare_queue {
    HsaQueueResource resource;
    uint32_t *ring;
    uint64_t cursor;
    _Atomic uint32_t *fence;
    uint32_t fences;
};

/* Gives the test a node of its own, or skips it on real GPUs. */
void boot(const char *machine, const char *overrides);

/* Opens libhsakmt on the present node. */
void bare_open(void);

/* Both, for a machine of two GPUs unless `overrides` says otherwise. */
void bare_start(const char *overrides);

uint32_t bare_node(int gpu);
uint32_t bare_gpu_id(int gpu);

/* Zeroed memory that the CPU and every GPU can reach. */
void *bare_alloc(int gpu, size_t bytes);

/* The same, with bytes that depend on `seed`. */
uint8_t *bare_random(int gpu, size_t bytes, uint64_t seed);

bool bare_try_queue(struct bare_queue *queue, int gpu, HSA_QUEUE_TYPE type, unsigned engine);
struct bare_queue bare_queue(int gpu, unsigned engine);

void bare_put(struct bare_queue *queue, const uint32_t *dwords, size_t bytes);
void bare_ring(struct bare_queue *queue);

/* Puts a fence and rings. */
void bare_submit(struct bare_queue *queue);
bool bare_done(const struct bare_queue *queue);

/* Submits, and waits for the fence. */
void bare_finish(struct bare_queue *queue);

/* Long enough that an engine which could run would have. */
void bare_linger(void);
void bare_nap(unsigned microseconds);

struct anvil_sim_counters counters_now(void);

/* Waits for the first violation, which must hold these words. */
void expect_violation(const char *words);

typedef void child_fn(void);

/* Runs `body` in a fresh process of this program, or in a copy of this process. */
pid_t spawn(child_fn *body);
pid_t spawn_by_fork(child_fn *body);
int exit_status(pid_t child);

/* One page, zeroed at first, that a test shares with the processes that it then spawns. */
void *shared_page(void);

#endif
