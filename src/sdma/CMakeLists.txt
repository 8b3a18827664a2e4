add_library(anvil_sdma OBJECT
            batch.c check.c connect.c context.c counter.c driver.c export.c handle.c holding.c
            import.c inspect.c kernel_fed.c lease.c list.c placement.c queue.c ranges.c remote.c
            runtime_hip.c runtime_hsa.c script.c slab.c spans.c submit.c wait.c)
target_compile_definitions(anvil_sdma PRIVATE ANVIL_VERSION="${PROJECT_VERSION}")
target_link_libraries(anvil_sdma PUBLIC anvil_base Threads::Threads rocm::hip rocm::hsa rocm::hsakmt)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(anvil_sdma PRIVATE -mprfchw) # prefetch for writing
endif()
