/* The live machine, through libanvil.so, and so in a process that has loaded HIP. */
#include "topology/support.h"

#include <anvil/sim.h>

#include <errno.h>
#include <link.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

TestSuite(live, .fini = clean_up);

static int is_hip(struct dl_phdr_info *library, size_t size, void *user)
{
    (void)size, (void)user;
    return strstr(library->dlpi_name, "libamdhip64") != NULL;
}

static const char *environment(void)
{
    const char *all = "";

    for (char **entry = environ; *entry; entry++)
        all = text("%s%s\n", all, *entry);
    return all;
}

Test(live, files_load_beside_hip_and_leave_the_environment_alone)
{
    const char *before = environment();

    cr_assert(dl_iterate_phdr(is_hip, NULL));
    cr_assert_gt(anvil_topology_gpu_count(load(NULL, NULL)), 0);
    assert_text(all_gpu_rails(load(FIXTURES "/hwloc.xml", NULL)), "bnxt_re0 | mlx5_0");
    assert_text(all_gpu_rails(load(FIXTURES "/rccl.xml", NULL)), "bond0 | bond0 | bnxt_re1");
    cr_assert_str_eq(environment(), before);
}

static void assert_connect_agrees(void)
{
    const struct anvil_topology *topology = load(NULL, NULL);
    struct anvil_context *context;
    unsigned from, pairs = 0;
    anvil_gpu_t local;

    cr_assert_eq(anvil_open(NULL, &context), 0, "%s", anvil_last_error());
    cr_assert_eq(anvil_gpu_from_hip(context, 0, &local), 0, "%s", anvil_last_error());
    cr_assert_eq(anvil_topology_find_gpu(topology, local, &from), 0);
    for (unsigned to = 0; to < anvil_topology_gpu_count(topology); to++) {
        struct anvil_channel_info info = {.size = sizeof info};
        struct anvil_channel *channel;

        if (to == from || !link_of(topology, from, to).engine_count)
            continue;
        cr_assert_eq(
            anvil_connect(context, local, anvil_topology_gpu(topology, to)->id, NULL, 1, &channel),
            0, "%s", anvil_last_error());
        cr_assert_eq(anvil_channel_query(channel, &info), 0);
        cr_assert_eq(info.engine, link_of(topology, from, to).engines[0]);
        assert_text(anvil_engine_reason_text(info.reason), link_of(topology, from, to).reason);
        cr_assert_eq(anvil_disconnect(channel), 0);
        pairs++;
    }
    cr_assert_eq(anvil_close(context), 0);
    if (!pairs && !anvil_sim_present())
        cr_skip_test("this machine has no pair of GPUs whose engines can be known");
    cr_assert_gt(pairs, 0);
}

Test(live, connect_takes_the_engine_that_was_foretold)
{
    assert_connect_agrees();
}

Test(live, so_it_does_without_masks)
{
    if (!anvil_sim_present())
        cr_skip_test("this needs the simulator");
    cr_assert_eq(anvil_sim_boot("mi300x-no-masks", NULL), 0);
    assert_connect_agrees();
}

static void enter_network(const char *commands)
{
    if (unshare(CLONE_NEWNET))
        cr_skip_test("no network namespace can be made: %s", strerror(errno));

    // NOLINTNEXTLINE(bugprone-command-processor)
    int status = system(text("unset LD_PRELOAD; ip -batch '%s'", write_text("commands", commands)));
    if (WEXITSTATUS(status) == 127)
        cr_skip_test("iproute2 is not installed");
    cr_assert_eq(status, 0);
}

Test(live, veths_in_a_namespace_are_rails_for_all_memory)
{
    enter_network(
        "link add name b type veth peer name b-far\n"
        "link add name a type veth peer name a-far\n"
        "link add name cut type veth peer name cut-far\n"
        "address add 192.0.2.130/25 dev a\n"
        "address add 2001:db8::1/48 dev a nodad\n"
        "address add 192.0.2.1/25 dev b label b:1\n"
        "address add 198.51.100.1/24 dev cut\n"
        "link set dev a up\nlink set dev a-far up\nlink set dev b up\nlink set dev b-far up\n"
        "link set dev cut up\nlink set dev lo up\n");

    const struct anvil_topology *topology = load(NULL, OPTIONS(.include = "a,b,cut"));
    assert_text(rail_order(topology), "b a");
    assert_text(gpu_rails(topology, 0), "b a");
    assert_text(host_rails(topology, 0, 0), "b a");
    assert_text(warnings_of(topology, ANVIL_WARNING_PORT_DOWN), "the port of NIC cut is down\n");

    const struct anvil_gpu_info *gpu = anvil_topology_gpu(topology, 0);
    const struct anvil_nic_info *nic = anvil_topology_nic(topology, gpu->rails[1]);
    cr_assert(nic->kind == ANVIL_NIC_VIRTUAL && nic->state == ANVIL_PORT_UP &&
              nic->port_gbit == 10);
    cr_assert(nic->numa == ANVIL_NUMA_UNKNOWN && nic->place == anvil_topology_root(topology));
    cr_assert_eq(nic->address_count, 2);
    cr_assert(nic->addresses[0].family == AF_INET && nic->addresses[0].prefix_bits == 25);
    cr_assert_arr_eq(nic->addresses[0].bytes, ((uint8_t[]){192, 0, 2, 130}), 4);
    cr_assert(nic->addresses[1].family == AF_INET6 && nic->addresses[1].prefix_bits == 48);

    assert_text(rail_order(load(NULL, OPTIONS(.exclude = "*[0-9]"))), "b a");
    assert_text(rail_order(load(NULL, OPTIONS(.exclude = "*[0-9],a,b"))), "lo");
}

Test(live, a_capture_keeps_names_as_text_but_no_address)
{
    enter_network("link add name enx0200deadbeef type veth peer name <a&b>\n"
                  "address add 192.0.2.1/25 dev <a&b>\n"
                  "address add 192.0.2.129/25 dev enx0200deadbeef\n"
                  "link set dev enx0200deadbeef up\nlink set dev <a&b> up\n");
    cr_assert_eq(anvil_topology_capture(scratch_path("capture")), 0, "%s", anvil_last_error());

    const struct anvil_topology *topology =
        load(scratch_path("capture"), OPTIONS(.include = "<a&b>,enx*"));
    const char *rails = rail_order(topology);
    cr_assert(strstr(rails, "<a&b> enx") == rails && !strstr(rails, "dead"), "%s", rails);
    cr_assert_eq(anvil_topology_nic(topology, 0)->address_count, 0);
}

Test(live, a_buffer_is_on_a_node_that_exists_and_is_not_touched)
{
    size_t page = (size_t)getpagesize();
    char *buffer = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char resident = 1;

    cr_assert_neq(buffer, MAP_FAILED);
    cr_assert_geq(anvil_numa_node_of(buffer), 0);
    cr_assert(mincore(buffer, page, &resident) == 0 && !(resident & 1));
    *buffer = 1;
    cr_assert_eq(access(text("/sys/devices/system/node/node%d", anvil_numa_node_of(buffer)), F_OK),
                 0);
    munmap(buffer, page);
}
