anvil_add_test(encoding NO_GPU SOURCES encoding.c ${PROJECT_SOURCE_DIR}/src/sdma/ranges.c
               LIBRARIES anvil_base)

set(libraries anvil_test_node anvil rocm::hsa)
anvil_add_test(conformance ADVERSARIAL SOURCES copy.c batch.c programs.c LIBRARIES ${libraries})
anvil_add_test(share ADVERSARIAL SOURCES share.c LIBRARIES ${libraries})
anvil_add_test(engines SOURCES engines.c LIBRARIES ${libraries})
anvil_add_test(errors SOURCES errors.c stalls.c LIBRARIES ${libraries})
anvil_add_test(soak SLOW SOURCES soak.c LIBRARIES ${libraries})
