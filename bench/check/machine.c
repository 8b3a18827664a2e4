/* What a bug report needs to know of the machine. It holds no host name and no serial number. */
#include "check/check.h"

#include "workload/thunk.h"

#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <sys/utsname.h>

static json_t *describe_links(const struct node *node, anvil_gpu_t from)
{
    json_t *links = json_array();

    for (const struct node_gpu *peer = node->gpus; peer < node->gpus + node->count; peer++) {
        const HsaIoLinkProperties link = thunk_link(from, peer->id);

        if (link.IoLinkType != HSA_IOLINKTYPE_UNDEFINED)
            json_array_append_new(links, json_pack("{si si si si so}", "to", peer->device, "type",
                                                   link.IoLinkType, "weight", link.Weight, "flags",
                                                   link.Flags.LinkProperty, "mask",
                                                   json_sprintf("0x%x", link.RecSdmaEngIdMask)));
    }
    return links;
}

static json_t *describe_gpu(const struct node *node, struct node_gpu gpu)
{
    const HsaNodeProperties p = thunk_node_of(gpu.id).properties;

    return json_pack("{si so so so si si si si so}", "device", gpu.device, "pci",
                     json_sprintf("%04x:%02x:%02x.%x", p.Domain, p.LocationId >> 8 & 0xff,
                                  p.LocationId >> 3 & 0x1f, p.LocationId & 7),
                     "device_id", json_sprintf("0x%04x", p.DeviceId), "arch",
                     json_sprintf("gfx%u%x%x", p.EngineId.ui32.Major, p.EngineId.ui32.Minor,
                                  p.EngineId.ui32.Stepping),
                     "sdma_firmware", p.uCodeEngineVersions.uCodeSDMA, "general_engines",
                     p.NumSdmaEngines, "xgmi_engines", p.NumSdmaXgmiEngines, "queues_per_engine",
                     p.NumSdmaQueuesPerEngine, "links", describe_links(node, gpu.id));
}

/* Those that change how ROCm copies, or which GPUs it shows. */
static json_t *describe_environment(void)
{
    static const char *const names[] = {
        "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES",
        "HSA_ENABLE_SDMA",     "HSA_ENABLE_PEER_SDMA", "HSA_ENABLE_INTERRUPT",
        "HSA_XNACK",           "GPU_MAX_HW_QUEUES",    "ANVIL_VALIDATE",
    };
    json_t *environment = json_object();

    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (getenv(names[i]))
            json_object_set_new(environment, names[i], json_string(getenv(names[i])));
    return environment;
}

json_t *describe_machine(const struct node *node)
{
    json_t *gpus = json_array();
    struct utsname system;
    HsaVersionInfo kfd;
    int hip;

    for (unsigned i = 0; i < node->count; i++)
        json_array_append_new(gpus, describe_gpu(node, node->gpus[i]));
    uname(&system);
    must_thunk(hsaKmtGetVersion(&kfd));
    must_hip(hipRuntimeGetVersion(&hip));
    return json_pack(
        "{ss ss so si so so}", "anvil", anvil_version(), "kernel", system.release, "kfd",
        json_sprintf("%u.%u", kfd.KernelInterfaceMajorVersion, kfd.KernelInterfaceMinorVersion),
        "hip", hip, "environment", describe_environment(), "gpus", gpus);
}
