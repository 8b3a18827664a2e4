/* Machines as libhsakmt and libc show them. */
#include "bare.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOPOLOGY "/sys/class/kfd/kfd/topology"

TestSuite(machines, .timeout = 60);

static void start(const char *machine, const char *overrides)
{
    boot(machine, overrides);
    bare_open();
}

static HsaNodeProperties properties_of(int gpu)
{
    HsaNodeProperties properties;

    OK(hsaKmtGetNodeProperties(bare_node(gpu), &properties));
    return properties;
}

static HsaIoLinkProperties link_of(int from, int to)
{
    HsaIoLinkProperties links[80];
    uint32_t count = properties_of(from).NumIOLinks;

    OK(hsaKmtGetNodeIoLinkProperties(bare_node(from), count, links));
    for (uint32_t i = 0; i < count; i++)
        if (links[i].NodeTo == bare_node(to))
            return links[i];
    cr_assert_fail("no link from %d to %d", from, to);
    return (HsaIoLinkProperties){0};
}

static uint32_t mask_of(int from, int to)
{
    return link_of(from, to).RecSdmaEngIdMask;
}

#define MACHINE(test, name, gpus, xgmi_engines, mask)                                              \
    Test(machines, test)                                                                           \
    {                                                                                              \
        struct bare_queue queue;                                                                   \
                                                                                                   \
        start(name, NULL);                                                                         \
        cr_assert_eq(anvil_sim_gpus(NULL, 0), gpus);                                               \
        cr_assert_eq(properties_of(1).NumSdmaXgmiEngines, xgmi_engines);                           \
        cr_assert_eq(mask_of(0, 1), mask);                                                         \
        cr_assert(bare_try_queue(&queue, (gpus) - 1, HSA_QUEUE_SDMA, 0));                          \
        bare_finish(&queue);                                                                       \
    }

/* GPUs 0 and 1 have the OAM ids 5 and 4. */
MACHINE(mi300x, "mi300x", 8, 14, 1 << 12)
MACHINE(no_masks, "mi300x-no-masks", 8, 14, 0)
MACHINE(old_driver, "mi300x-old-driver", 8, 14, 0)
MACHINE(vm, "mi300x-vm", 8, 14, 0xfffc)
MACHINE(cpx, "mi300x-cpx", 64, 0, 0x3)
MACHINE(mi308x, "mi308x", 8, 6, 1 << 6)
MACHINE(mi210, "mi210", 8, 3, 0x1c)
MACHINE(mi355x, "mi355x", 8, 14, 1 << 12)

Test(machines, each_link_of_a_gpu_has_an_even_engine_of_its_own)
{
    start("mi300x", NULL);
    for (int from = 0; from < 8; from++) {
        uint32_t all = 0;

        for (int to = 0; to < 8; to++)
            all += from == to ? 0 : mask_of(from, to);
        cr_assert_eq(all, 0x5554);
    }
    cr_assert_eq(mask_of(1, 0), 1 << 10);
    cr_assert_eq(mask_of(0, HOST), 0x3);
}

Test(machines, pcie_joins_two_hives)
{
    start("mi210", NULL);
    cr_assert_eq(link_of(0, 3).IoLinkType, HSA_IOLINK_TYPE_XGMI);
    cr_assert_eq(link_of(0, 4).IoLinkType, HSA_IOLINKTYPE_PCIEXPRESS);
    cr_assert_neq(properties_of(0).HiveID, properties_of(4).HiveID);
}

Test(machines, overrides_change_the_present_machine)
{
    boot("mi308x", "gpus 2");
    start(NULL,
          "mask 0x8 # a comment; not a line\r\npci 0000:05:00.0 0001:05:00.0; pcie_atomics no");
    cr_assert_eq(properties_of(0).DeviceId, 0x74a2);
    cr_assert_eq(mask_of(0, 1), 0x8);
    cr_assert_eq(properties_of(0).LocationId, properties_of(1).LocationId);
    cr_assert_eq(properties_of(1).Domain, 1);
    cr_assert(link_of(0, HOST).Flags.ui32.NoAtomics64bit);
}

static const char *first_line(int folder, const char *path)
{
    static char line[64];
    int file = openat(folder, path, O_RDONLY);

    if (file < 0)
        return strerrorname_np(errno);
    memset(line, 0, sizeof line);
    cr_assert_gt(read(file, line, sizeof line - 1), 0);
    close(file);
    return line;
}

Test(machines, sysfs_can_be_walked_in_each_way)
{
    struct dirent **entries;
    struct stat status;

    boot("mi300x", "gpus 2");

    DIR *nodes = opendir("/sys/devices/virtual/kfd/kfd/topology//nodes/");
    int folder = nodes ? dirfd(nodes) : -1;

    cr_assert_geq(folder, 0);
    cr_assert_str_eq(readdir(nodes)->d_name, "0");
    cr_assert_eq(strtoul(first_line(folder, "2/../3/./gpu_id"), NULL, 10), bare_gpu_id(1));
    cr_assert_str_eq(first_line(folder, "4/gpu_id"), "ENOENT");
    cr_assert(fstatat(folder, "2", &status, 0) == 0 && S_ISDIR(status.st_mode));
    closedir(nodes);

    cr_assert_eq(scandir(TOPOLOGY "/nodes/2/io_links", &entries, NULL, alphasort), 2);
    cr_assert_str_eq(entries[1]->d_name, "1");
    free(entries[0]);
    free(entries[1]);
    free(entries);

    cr_assert(stat(TOPOLOGY "/generation_id", &status) == 0 && S_ISREG(status.st_mode));
    cr_assert(!fopen(TOPOLOGY "/generation_id", "w") && errno == EACCES);
}

Test(machines, files_can_be_taken_away)
{
    const char *physical_id = "/sys/bus/pci/devices/0000:26:00.0/xgmi_physical_id";

    boot("mi300x", NULL);
    cr_assert_str_eq(first_line(AT_FDCWD, physical_id), "4\n");
    boot(NULL, "xgmi_physical_id no; kfd forbidden");
    cr_assert_str_eq(first_line(AT_FDCWD, physical_id), "ENOENT");
    cr_assert_str_eq(first_line(AT_FDCWD, "/dev/kfd"), "EACCES");
    boot(NULL, "kfd absent");
    cr_assert_str_eq(first_line(AT_FDCWD, "/dev/kfd"), "ENOENT");
    cr_assert_neq(access(TOPOLOGY, F_OK), 0);
}
