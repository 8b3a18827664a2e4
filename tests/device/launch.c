/* The stress kernel, launched through HIP: on real GPUs, this runs the real code. */
#include "stress.h"
#include "support/node.h"

#include <hip/hip_runtime_api.h>

const void *kernel_code(void);

TestSuite(launch, .fini = close_node, .timeout = 240);

static const struct anvil_channel_options options = {sizeof options, 4 * KiB, .kernel_fed = true};

static void *new_zeros(int device, size_t bytes)
{
    void *memory = new_buffer(device, bytes);

    cr_assert_eq(hipMemset(memory, 0, bytes), hipSuccess);
    return memory;
}

static hipModule_t launch(const char *name, unsigned blocks, unsigned threads, struct stress stress)
{
    hipModule_t module;
    hipFunction_t kernel;

    cr_assert_eq(hipModuleLoadData(&module, kernel_code()), hipSuccess);
    cr_assert_eq(hipModuleGetFunction(&kernel, module, name), hipSuccess);
    cr_assert_eq(hipModuleLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, NULL,
                                       (void *[]){&stress}, NULL),
                 hipSuccess);
    return module;
}

Test(launch, every_call_works_and_disconnect_waits_for_the_kernel)
{
    const unsigned blocks = anvil_sim_present() ? 2 : 128, rounds = anvil_sim_present() ? 3 : 24;
    const size_t threads = (size_t)blocks * STRESS_BLOCK_THREADS;
    const size_t cell_bytes = threads * rounds * STRESS_CELL_WORDS * sizeof(uint32_t);
    struct anvil_channel *channels[STRESS_CHANNELS];

    open_node(NULL);
    struct stress stress = {
        .channels = new_zeros(HOST, STRESS_CHANNELS * sizeof(void *)),
        .src = new_zeros(0, cell_bytes),
        .dst = new_zeros(HOST, cell_bytes),
        .counters = new_counters(0, threads + 1),
        .statuses =
            (int *)memset(new_buffer(HOST, threads * sizeof(int)), 1, threads * sizeof(int)),
        .threads = (uint32_t)threads,
        .rounds = rounds,
    };
    for (unsigned i = 0; i < STRESS_CHANNELS; i++) {
        channels[i] = open_channel(0, HOST, &options);
        assert_ok(anvil_device_channel_of(channels[i], &stress.channels[i]));
    }

    hipModule_t module = launch("stress_kernel", blocks, STRESS_BLOCK_THREADS, stress);
    for (unsigned i = 0; i < STRESS_CHANNELS; i++)
        assert_ok(anvil_disconnect(channels[i]));
    cr_assert_eq(stress_count_wrong(&stress), 0);
    cr_assert_eq(hipModuleUnload(module), hipSuccess);
}

Test(launch, a_kernel_that_outlasts_disconnect_ends_its_call_and_is_refused_the_next)
{
    open_node(
        &(struct anvil_options){sizeof(struct anvil_options), .timeout_ns = 1000 * MILLISECOND});
    struct anvil_channel *channel = open_channel(0, 0, &options);
    struct stress stress = {.channels = new_zeros(HOST, sizeof(void *)),
                            .counters = new_counters(0, 1),
                            .statuses = new_zeros(HOST, sizeof(int))};

    assert_ok(anvil_device_channel_of(channel, stress.channels));
    hipModule_t module = launch("linger", 1, 1, stress);
    assert_error(anvil_disconnect(channel), ETIMEDOUT, "kernels outlasted the deadline");
    cr_assert_eq(stress.statuses[0], -EIO);
    cr_assert_eq(hipModuleUnload(module), hipSuccess);
}
