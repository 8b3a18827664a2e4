/*
 * With shared virtual memory, which the simulated driver lacks, ROCr lists no allocation for
 * registered or managed memory. These stand-ins for two of its calls answer as it then does.
 */
#include "support/node.h"

#include <hsa/hsa_ext_amd.h>

#include <dlfcn.h>

static uint64_t registered[8], pageable[8];

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void *value)
{
    __typeof__(hsa_system_get_info) *real;

    if (attribute == HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED && context) {
        *(bool *)value = true;
        return HSA_STATUS_SUCCESS;
    }
    *(void **)&real = dlsym(RTLD_NEXT, __func__);
    return real(attribute, value);
}

hsa_status_t hsa_amd_svm_attributes_get(void *ptr, size_t size,
                                        hsa_amd_svm_attribute_pair_t *attribute_list,
                                        size_t attribute_count)
{
    cr_assert(size && attribute_count == 1 && attribute_list->value &&
              attribute_list->attribute == HSA_AMD_SVM_ATTRIB_ACCESS_QUERY);
    attribute_list->attribute = ptr == registered ? HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE_IN_PLACE
                                                  : HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS;
    return HSA_STATUS_SUCCESS;
}

TestSuite(shared_pages, .fini = close_node, .timeout = 120);

Test(shared_pages, pass_validation_where_the_gpu_has_access)
{
    struct anvil_batch *batch;

    simulate(NULL, NULL);
    open_node(&(struct anvil_options){sizeof(struct anvil_options), .validate = true});
    unsigned char *buffer = new_buffer(0, KiB);

    /* The batch stops at its first error, so the simulated engine sees neither copy. */
    assert_ok(anvil_batch_create(open_channel(0, HOST, NULL), &batch));
    anvil_batch_copy(batch, registered, buffer, sizeof registered);
    anvil_batch_copy(batch, buffer, pageable, sizeof pageable);
    assert_error(anvil_batch_submit(batch, NULL), EFAULT, "the source");
    anvil_batch_destroy(batch);
}

Test(shared_pages, take_no_signal_over_a_link_without_atomics)
{
    simulate(NULL, "pcie_atomics no");
    open_node(NULL);
    assert_error(anvil_signal(open_channel(0, 1, NULL), registered, 1, NULL), ENOTSUP, "atomics");
}
