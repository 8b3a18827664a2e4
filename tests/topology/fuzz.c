/* A target for libFuzzer, which docs/topology.md shows how to run; mutations.c drives it too. */
#include "topology/fuzz.h"
#include "topology/scratch.h"

#include <anvil/topology.h>

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define require(condition) ((condition) ? (void)0 : broken(#condition))

enum {
    MOST_NICS = 4096
};

unsigned fuzz_loads;

__attribute__((noreturn)) static void broken(const char *condition)
{
    fprintf(stderr, "broken: %s; the last error was: %s\n", condition, anvil_last_error());
    abort();
}

static void check_rails(const struct anvil_topology *topology, const unsigned *rails,
                        unsigned count)
{
    bool seen[MOST_NICS] = {0};

    for (unsigned i = 0; i < count; i++) {
        require(rails[i] < anvil_topology_nic_count(topology) && !seen[rails[i]]);
        require(!anvil_topology_nic(topology, rails[i])->unused);
        seen[rails[i]] = true;
    }
}

static void check_gpu(const struct anvil_topology *topology, unsigned index, bool has_rails)
{
    const struct anvil_gpu_info *gpu = anvil_topology_gpu(topology, index);

    require(gpu->place->kind == ANVIL_PLACE_GPU && (gpu->rail_count > 0) == has_rails);
    require(anvil_topology_gpu(topology, gpu->device)->device == gpu->device);
    check_rails(topology, gpu->rails, gpu->rail_count);
    for (unsigned to = 0; to < anvil_topology_gpu_count(topology); to++) {
        struct anvil_link_info link = {.size = sizeof link};

        require(to == index ||
                (anvil_topology_link(topology, index, to, &link) == 0 && *link.reason));
    }
}

static void check(const char *path)
{
    struct anvil_topology *topology;
    unsigned rails[MOST_NICS], usable = 0;

    int rc = anvil_topology_load(path, NULL, &topology);
    if (rc) {
        require(rc == -EINVAL || rc == -EFBIG || rc == -ENOTSUP);
        require(strncmp(anvil_last_error(), path, strlen(path)) == 0);
        return;
    }
    fuzz_loads++;
    for (unsigned i = 0; i < anvil_topology_nic_count(topology); i++)
        usable += !anvil_topology_nic(topology, i)->unused;
    for (unsigned i = 0; i < anvil_topology_gpu_count(topology); i++)
        check_gpu(topology, i, usable);
    for (int numa = -1; numa < 4; numa++) {
        unsigned count = anvil_topology_host_rails(topology, numa, 0, rails, MOST_NICS);

        require((count > 0) == (usable > 0));
        check_rails(topology, rails, count);
        count = anvil_topology_host_rails(topology, numa, INFINITY, rails, MOST_NICS);
        require(count == usable);
        check_rails(topology, rails, count);
    }
    anvil_topology_free(topology);
}

/* The bytes are cut at each form feed, and what they lack is left as a sound capture has it. */
static void write_capture(const uint8_t *data, size_t bytes)
{
    static const struct {
        const char *name, *sound;
    } files[] = {
        {"c/machine.xml", "<anvil-capture version='1'/>"},
        {"c/kfd/nodes/1/properties", "simd_count 1\nlocation_id 256\nnum_sdma_engines 2"},
        {"c/kfd/nodes/1/io_links/0/properties", "type 11\nnode_to 2"},
        {"c/kfd/nodes/2/properties", "simd_count 1\nlocation_id 257\nnum_sdma_engines 2"},
        {"c/kfd/nodes/2/io_links/0/properties", "type 11\nnode_to 1"},
        {"c/kfd/nodes/1/xgmi_physical_id", "0"},
        {"c/kfd/nodes/0/properties", "simd_count 0"},
    };

    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        const uint8_t *cut = memchr(data, '\f', bytes);
        size_t length = cut ? (size_t)(cut - data) : bytes;

        if (length)
            scratch_write(files[i].name, data, length);
        else
            scratch_write(files[i].name, files[i].sound, strlen(files[i].sound));
        data += length + (cut != NULL);
        bytes -= length + (cut != NULL);
    }
}

__attribute__((destructor)) static void remove_files(void)
{
    scratch_remove();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    if (memchr(data, '\f', bytes)) {
        write_capture(data, bytes);
        check(scratch_path("c"));
    } else {
        check(scratch_write("file.xml", data, bytes));
    }
    return 0;
}
